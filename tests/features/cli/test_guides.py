"""The manual's guides, as written, in one shell each, on sshd hosts that share no disk."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from tests.lab import until

ROOT = Path(__file__).parents[3]
pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture
def lab(make_lab):
    lab = make_lab({name: {"gpus": 2} for name in ("gpu1", "gpu2")}, ssh=True)
    for folder in ("examples", "sample_clusters"):
        shutil.copytree(ROOT / folder, lab.project / folder)
    (programs := lab.home / "programs").mkdir()
    # ssh finds a user's configuration by the account's home, whatever HOME says.
    ssh = [shutil.which("ssh"), "-F", str(lab.ssh.ssh_config)]
    for name, words in {"workbench": [sys.executable, "-m", "workbench"], "ssh": ssh}.items():
        (programs / name).write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        (programs / name).chmod(0o755)
    lab.env["PATH"] = f"{programs}:{lab.env['PATH']}"
    return lab


def follow(lab, page):
    """Run every `sh` block, stopping at the first command that fails. Return the output by heading.

    `pipx` does nothing here: the Workbench under test is already on the PATH.
    """
    parts = re.findall(r"(?ms)^```sh\n(.*?)^```|^(##? [^\n]*)", (ROOT / page).read_text())
    script = "\n".join(block or f"echo {shlex.quote('@@' + heading.lstrip('# '))}" for block, heading in parts)
    process = lab.spawn(f"exec 2>&1; set -e; pipx() {{ :; }}\n{script}", program=["bash", "-c"])
    output = process.communicate()[0]
    print(output)
    assert process.returncode == 0, output[-2000:]
    return dict(each.split("\n", 1) for each in output.split("@@")[1:])


def test_the_readmes_first_result(lab):
    lab.cluster_file.unlink()
    said = follow(lab, "README.md")

    assert len(re.findall(r"(?m)^2\.\d +succeeded +[\d.]+ +0\.\d+", said["A first result in five minutes"])) == 3
    assert re.search(r"accuracy\n2\.1 ", said["A first result in five minutes"])
    assert (lab.project / "examples/digits/best/1-alpha=10/model.joblib").stat().st_size > 10**4


def test_the_researchers_guide(lab):
    said = follow(lab.up(), "docs/guides/researcher.md")

    assert "y = 2." in said["Run something now"]
    assert "slope" in (lab.project / "examples/line/results/out/model.json").read_text()
    assert re.search(r"(?m)^1\.\d+\.\d+$", said["Bring your packages"])
    assert "y = 2." in said["Bring data and tokens"] and "has 10 characters" in said["Bring data and tokens"]
    assert re.search(r"loss\n\d+\.5 +succeeded +0\.5 +200 ", said["Try many settings"])
    assert '"slope"' in said["Use one job's files in the next"]
    assert "invalid float value: 'fast'" in said["Find out why a job failed"]
    assert "data/points.csv" in said["Look inside a running job"]
    assert re.search(r"rank 1 of 2 meets at \S+:\d+", said["Train on several hosts"])
    assert "reservation" in said["Book GPUs ahead of a deadline"]


def test_the_guide_for_people_who_know_slurm(lab):
    said = follow(lab.up(), "docs/guides/from-slurm.md")

    assert "gpu[1-2]" in said["Get the commands"]
    assert "y = 2." in said["Submit a script"] and re.search(r"line +COMPLETED", said["Submit a script"])
    assert '"slope"' in said["Get your files back"]
    assert len(re.findall(r"_[1-4] +COMPLETED", said["Arrays and dependencies"])) == 4
    assert (lab.project / "examples/line/report.out").read_text() == "all four are done\n"
    hosts = re.findall(r"rank \d on (\w+)", said["Several hosts"])
    assert sorted(hosts) == ["gpu1", "gpu1", "gpu2", "gpu2"]
    assert "TimeLimit=00:30:00" in said["Hold, change and cancel"]
    assert "needs a time limit" in lab.wb("submit", "--", "true").err


def test_the_operators_guide(lab):
    said = follow(lab, "docs/guides/operator.md")

    assert "[gpu1] " in said["Set up the lab"] and "[gpu2] " in said["Set up the lab"]
    assert "workbench_" in (lab.home / "lab/workbench.prom").read_text()
    assert "load average" in said["Take a host out"] and "maintenance" in said["Take a host out"]
    assert "Mean wait" in said["Try a change on the lab's past"]
    assert re.search(r"runaway.*cancelled|cancelled.*runaway", said["Back up and restore"])
    until(lambda: lab.processes() == {})
    restored = {"WORKBENCH_CLUSTER": str(lab.home / "lab/lab.yaml")}
    assert "needs --time" in lab.wb("submit", "--nodes", 2, "--", "true", env=restored).err
