"""A script on a Slurm partition gets what plain `sbatch` gives it, and Slurm's limits only delay it."""

import pytest

from tests.features.slurm.test_partition import calls, slurm_id
from tests.lab import until
from workbench.hosts.slurm.attempt import Attempt
from workbench.hosts.slurm.commands import Entry

pytestmark = pytest.mark.slow

SHOWN = "^(SLURM_(N[TPN]|TASKS|CPUS|GPU|MEM|DIST|JOB_(CPUS|NUM))|MASTER_|NODE_RANK|CUDA_VIS)"
CAP = (
    "echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; echo 'sbatch: error: Batch job submission failed: "
    "Job violates accounting/QOS policy (job submit limit, user size and/or time limits)' >&2; exit 1"
)


@pytest.mark.parametrize(
    "header",
    [
        "-J plain",
        "-N 2 --ntasks-per-node=2",
        "-n 6 --mem-per-cpu=50 -m cyclic",
        "-N 1-2 -c 2 --mem 300 --mail-type=END",
        "--gres=gpu:2 --exclusive",
        "--gpus-per-node=2 --cpus-per-gpu=2",
        "-n 2 --gpus-per-task=1",
    ],
)
def test_a_script_sees_what_it_sees_under_plain_sbatch(lab, slurm, header):
    body = f"env | grep -E '{SHOWN}' | sort\nsrun sh -c 'echo $SLURM_PROCID $CUDA_VISIBLE_DEVICES $NODE_RANK' | sort"
    script = lab.project / "same.sbatch"
    script.write_text(f"#!/bin/sh\n#SBATCH {header}\n{body}\n")
    slurm.ask("sbatch", "-W", "-o", f"{lab.project}/theirs", str(script))
    assert lab.wait(lab.client.sbatch(script, partition="campus", output="ours")).state == "succeeded"
    assert "SLURM_NNODES" in (theirs := (lab.project / "theirs").read_text())
    assert (lab.project / "ours").read_text() == theirs


def test_the_early_signal_reaches_the_steps_or_the_script(lab):
    """Slurm looks every 30 s, and signals up to as much too soon. That must not be before the steps have begun."""
    waits = "trap 'echo warned; exit 0' {}; while :; do sleep 0.1; done"
    steps = lab.client.sbatch(
        wrap=f'srun sh -c "{waits.format("USR1")}"', ntasks=2, time=2, signal="USR1@75", partition="campus"
    )
    # The script's TERM must not be taken for the end of the job.
    script = lab.client.sbatch(wrap=waits.format("TERM"), time=2, signal="B:TERM@75", partition="campus")
    until(lambda: all(lab.client.show(job.id).ended_at for job in (steps, script)), 90)
    assert [lab.log(job.id).count("warned") for job in (steps, script)] == [2, 1]
    assert [lab.wait(job).state for job in (steps, script)] == ["succeeded"] * 2


def test_scancel_from_outside_signals_or_cancels_a_script_and_a_waiting_task(lab, slurm):
    wrap = "trap 'echo got' USR1; srun sh -c 'echo up; sleep 600' & wait; wait"
    wide = lab.client.sbatch(wrap=wrap, nodes=2, cpus_per_task=4, partition="campus")
    until(lambda: lab.client.show(wide.id).state == "running" and lab.log(wide.id) == "up\nup\n")
    array = lab.client.submit(["true"], array="0-2", partition="campus")
    slurm.ask("scancel", slurm_id(lab, array).replace("_0", "_1"))
    slurm.ask("scancel", "--batch", "--signal=USR1", slurm_id(lab, wide))
    until(lambda: "got" in lab.log(wide.id))
    slurm.ask("scancel", slurm_id(lab, wide))
    assert lab.wait(wide).state == "cancelled"
    assert lab.wait(array).counts == {"succeeded": 2, "cancelled": 1}


@pytest.mark.usefixtures("fresh")
def test_an_array_above_max_array_size_is_split_and_keeps_its_throttle(lab):
    log = lab.scratch / "runs"
    wrap = f"echo + $SLURM_ARRAY_TASK_ID >> {log}; sleep 0.3; echo - >> {log}"
    assert lab.wait(lab.client.sbatch(wrap=wrap, array="5-15%3", partition="campus")).counts == {"succeeded": 11}
    lines = log.read_text().splitlines()
    assert sorted(int(line[2:]) for line in lines if line != "-") == list(range(5, 16))
    assert max(end - 2 * lines[:end].count("-") for end in range(len(lines))) <= 3
    assert calls(lab, "sbatch") == 2


@pytest.mark.usefixtures("fresh")
def test_at_a_submit_cap_jobs_wait_and_run_once_even_across_a_restart(lab):
    instead, runs = lab.scratch / "sbatch.instead", lab.scratch / "runs"
    instead.write_text(CAP)  # A real cap needs Slurm's accounting.
    command = f"echo $WORKBENCH_JOB_ID.$WORKBENCH_TASK_INDEX >> {runs}"
    array = lab.client.submit(command, array="0-5", partition="campus")
    single, unwanted = (lab.client.submit(command, partition="campus") for _ in range(2))
    assert "limit on submitted jobs" in lab.client.tasks(single.id)[0].reason
    lab.client.cancel(unwanted.id)
    until(lambda: len(list(lab.ssh.hosts["login"].home.rglob("1-*.handover"))) == 3)
    lab.kill_controller()
    instead.unlink()
    assert [lab.wait(job).state for job in (array, single, unwanted)] == ["succeeded", "succeeded", "cancelled"]
    assert sorted(runs.read_text().split()) == [*(f"1.{index}" for index in range(6)), "2.0"]


def test_a_revoked_job_is_as_the_cluster_that_took_it_says():
    attempt, revoked = Attempt(), Entry("7", "REVOKED", "None", None)
    for _ in range(3):
        attempt.see([revoked])
    assert (attempt.verdict, attempt.ids) == (None, ["7"])
    attempt.see([revoked, Entry("7", "TIMEOUT", "None", None)])
    assert attempt.verdict == ("time_limit", "Slurm says TIMEOUT")
