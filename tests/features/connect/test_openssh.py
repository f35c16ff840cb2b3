"""The `openssh` transport, against real sshd."""

import os
import signal
from pathlib import Path

import pytest

from tests.lab import is_alive, until
from tests.sshlab import free_port, make_key

OPENSSH = {"transport": "openssh"}


def test_it_runs_jobs_and_its_ssh_dies_with_a_killed_controller(make_lab):
    lab = make_lab({"n1": OPENSSH}, ssh=True).up()
    assert lab.log(lab.wait(lab.client.submit(["echo", "hello"])).id) == "hello\n"
    ours = [pid for pid, command in lab.processes().items() if "BatchMode" in command]
    assert "ssh\n" in [Path(f"/proc/{pid}/comm").read_text() for pid in ours]
    for pid in lab.ssh.hosts["n1"].link_pids():  # So that no answer from the host ends ssh.
        os.kill(pid, signal.SIGSTOP)
    lab.kill_controller()
    until(lambda: not any(map(is_alive, ours)), timeout_s=20)


@pytest.mark.slow
def test_keys_are_verified_whatever_the_config_says_and_approved_through_a_jump_host(make_lab):
    lab = make_lab({"n1": OPENSSH}, ssh=True)
    lab.ssh.add_host("gate")
    lab.ssh.known_hosts.write_text("")
    with lab.ssh.ssh_config.open("a") as config:
        config.write("Host n1\n  ProxyJump gate\nHost *\n  StrictHostKeyChecking no\n")
    assert any(finding.unknown_key for finding in lab.client.doctor())
    assert lab.ssh.known_hosts.read_text() == ""
    assert "error" not in [finding.level for finding in lab.client.doctor(accept_host_keys=True)]
    assert all(host.public_key in lab.ssh.known_hosts.read_text() for host in lab.ssh.hosts.values())


def test_failures_have_reasons(make_lab):
    hosts = {"changed": OPENSSH, "denied": OPENSSH, "closed": OPENSSH | {"address": "127.0.0.1", "port": free_port()}}
    lab = make_lab(hosts, ssh=True)
    known = lab.ssh.known_hosts
    known.write_text(known.read_text().replace(lab.ssh.hosts["changed"].public_key, make_key(lab.folder / "other")))
    lab.ssh.authorized_keys.write_text("")
    reasons = {finding.host: finding.message for finding in lab.client.doctor(accept_host_keys=True)}
    assert "has changed" in reasons["changed"]
    assert "authorized_keys" in reasons["denied"]
    assert "sshd is running" in reasons["closed"]
