import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.sshlab import SshLab, free_port
from workbench.formats.cluster.file import find_cluster


@pytest.fixture
def ssh_lab(tmp_path, offline):
    with SshLab(tmp_path / "lab") as lab:
        yield lab
        offline("down", "--cancel")


def test_init_then_run_carries_the_folder_over_ssh(ssh_lab, offline, monkeypatch):
    ssh_lab.add_host("gpu1")
    ssh_lab.known_hosts.write_text("")

    unapproved = offline("init", "gpu1", "--ssh-config", ssh_lab.ssh_config)
    assert unapproved.status == 1
    assert "SHA256:" in unapproved.err
    assert ssh_lab.known_hosts.read_text() == ""
    assert not find_cluster(None).shared_disk
    assert "--force" in offline("init", "gpu2").err
    assert offline("doctor", "--accept-host-keys").status == 0

    monkeypatch.chdir(ssh_lab.private_folder)
    Path("train.py").write_text("print('trained'); open('model', 'w').write('weights'); exit(3)")
    outcome = offline("run", "--collect", "model", "--", "python3", "train.py")
    assert (outcome.status, outcome.out) == (3, "trained\n")
    assert Path("model").read_text() == "weights"


def test_init_names_a_host_that_does_not_answer(ssh_lab, offline):
    outcome = offline("init", f"127.0.0.1:{free_port()}", "--ssh-config", ssh_lab.ssh_config, "--json")
    assert outcome.status == 1
    assert [finding["host"] for finding in json.loads(outcome.out) if finding["level"] == "error"] == ["127.0.0.1"]


def test_in_one_pipe_init_gives_its_findings_before_its_advice(offline):
    command = [sys.executable, "-m", "workbench", "init", f"127.0.0.1:{free_port()}"]
    env = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    try:
        said = subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
    finally:
        offline("down")
    assert said.startswith("error") and said.splitlines()[-1].startswith("Mend the errors above"), said
