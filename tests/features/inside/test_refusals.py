"""Jobs into which no stream can lead."""

import subprocess

import pytest

from tests.features.chaos.chaoslab import RELEASE, REPOSITORY
from tests.lab import until
from workbench import Refused


@pytest.mark.slow
def test_a_slurm_partition_takes_no_shell_and_no_port(make_lab):
    lab = make_lab(0, ssh=True)
    lab.ssh.add_host("login").stop()
    lab.rewrite(partitions={"campus": {"slurm": {"login": "login", "partition": "main"}}})
    client = lab.client
    job = client.submit(["true"], partition="campus", hold=True).id
    for enter in (lambda: client.shell(job=job), lambda: client.forward(job, 8888)):
        with pytest.raises(Refused, match=r"is in the Slurm partition campus.* `srun --jobid` or `ssh -L`"):
            enter()
    for flags in ({}, {"keep": True}):
        with pytest.raises(Refused, match=r"A shell needs .* another scheduler runs partition campus"):
            client.shell(partition="campus", **flags)
    with pytest.raises(Refused, match=r"A job with --port needs .* another scheduler runs partition campus"):
        client.submit(["true"], partition="campus", port="auto")
    assert [each.id for each in client.jobs()] == [job]


@pytest.mark.slow
def test_a_task_that_the_first_release_started_lets_no_shell_in_and_goes_on(make_lab, tmp_path):
    archive = subprocess.run(["git", "archive", RELEASE, "workbench"], cwd=REPOSITORY, capture_output=True)
    if archive.returncode:
        pytest.skip("release 0.1 is not in this checkout's history")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=tmp_path, check=True)
    lab, old = make_lab(), {"PYTHONPATH": str(tmp_path)}
    assert "0.1" in lab.wb("--version", env=old).out
    job = int(lab.wb("submit", "--", "sh", "-c", f"touch {lab.scratch}/began; {lab.gate()}", env=old).out)
    until((lab.scratch / "began").exists)
    assert lab.wb("down", env=old).status == 0
    lab.up().until_state(job, "running")
    outcome = lab.wb("shell", "--job", job, "--", "touch", lab.scratch / "entered")
    assert outcome.status == 1 and "started by an earlier release" in outcome.err
    lab.open_gate()
    assert lab.wait(job).state == "succeeded" and not (lab.scratch / "entered").exists()
