"""A partition that runs on a real Slurm, behind a real sshd."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.lab import is_alive, until
from workbench import Refused
from workbench.hosts.slurm import commands

pytestmark = pytest.mark.slow


def calls(lab, name):
    return (lab.scratch / "log").read_text().split().count(name)


def slurm_id(lab, job):
    return until(lambda: (lab.client.tasks(job.id)[0].reason or "").partition("Slurm job ")[2].split(" ")[0])


@pytest.mark.usefixtures("fresh")
def test_one_job_file_gives_the_same_output_results_and_exit_code_in_both_partitions(lab):
    (lab.project / "work.sh").write_text(
        'printf "%s|" "$@" $WORKBENCH_TASK_INDEX "$X"; echo e >&2; echo r > out.txt; exit 3'
    )
    (lab.project / "job.yaml").write_text(
        'command: [sh, work.sh, "a b", "$HOME"]\nenv: {X: "é"}\ncollect: out.txt\nmem: 200M'
    )
    for partition in ("lab", "campus"):
        outcome = lab.wb("run", "job.yaml", "--partition", partition)
        assert (outcome.status, outcome.out) == (3, "a b|$HOME|0|é|") and "e\n" in outcome.err, outcome.err
        assert (lab.project / "out.txt").read_text() == "r\n"
        (lab.project / "out.txt").unlink()
    assert [job.partition for job in lab.client.jobs()] == ["lab", "campus"]
    assert [lease.job for lease in lab.client.leases(all=True)] == [1]
    rows = {host.name: (host.transport, host.cpus) for host in lab.client.hosts()}
    assert rows["node2"] == ("slurm", 4) and rows["n1"] == ("ssh", 2)


@pytest.mark.usefixtures("fresh")
def test_an_array_is_one_submission_and_a_failed_task_can_be_retried_and_followed_in_the_lab(lab):
    client = lab.client
    job = client.submit(
        "echo $WORKBENCH_TASK_INDEX; [ $WORKBENCH_TASK_INDEX$WORKBENCH_ATTEMPT != 31 ]",
        array="1-5:2%2",
        partition="campus",
    )
    assert lab.wait(job).counts == {"succeeded": 2, "failed": 1}
    assert calls(lab, "sbatch") == 1 and lab.log(f"{job.id}.5") == "5\n"
    client.retry(job.id)
    assert lab.wait(client.submit(["true"], after=job.id)).state == "succeeded"
    asked = calls(lab, "squeue")
    assert lab.wait(client.submit(["sleep", "2.5"])).state == "succeeded"
    assert calls(lab, "squeue") == asked


def test_a_gang_has_one_rank_on_each_node(lab):
    job = lab.client.submit(
        "echo $WORKBENCH_RANK $WORKBENCH_HOST $WORKBENCH_HOSTS $MASTER_PORT", nodes=2, partition="campus"
    )
    assert lab.wait(job).state == "succeeded"
    first, second = (lab.log(f"{job.id}.{rank}").split() for rank in (0, 1))
    assert (first[:3], second[:3]) == (["0", "node1", "node1,node2"], ["1", "node2", "node1,node2"])
    assert first[3] == second[3] and first[3].isdecimal()


def test_a_batch_script_gets_slurms_own_srun(lab):
    (lab.project / "a.sbatch").write_text(
        "#!/bin/sh\n#SBATCH -p campus -N 2 -o out.txt\nsrun printenv SLURMD_NODENAME | sort\n"
    )
    assert lab.wait(lab.client.sbatch("a.sbatch")).state == "succeeded"
    assert (lab.project / "out.txt").read_text() == "node1\nnode2\n"


@pytest.mark.usefixtures("fresh")
def test_waiting_holding_and_cancelling(lab, slurm):
    client = lab.client
    wide = client.submit(f"echo $$ > {lab.scratch}/pid; exec sleep 600", nodes=2, cpus=4, partition="campus")
    lab.until_state(wide, "running")
    fills_lab = client.submit(["sleep", "600"], cpus=2, partition="lab,campus")
    waiting, unwanted = (client.submit(["true"], partition="lab,campus") for _ in range(2))
    assert (fills_lab.partition, waiting.partition, waiting.state) == ("lab", "campus", "waiting")
    until(lambda: "Resources" in client.why(waiting.id).reason)
    number = slurm_id(lab, waiting)
    client.hold(waiting.id)
    until(lambda: slurm.ask("squeue", "-h", "-j", number, "-o", "%r") == "JobHeldUser")
    client.cancel(unwanted.id, wide.id)
    assert (lab.wait(wide).state, lab.wait(unwanted).state) == ("cancelled", "cancelled")
    assert not is_alive(int((lab.scratch / "pid").read_text())) and client.show(waiting.id).state == "held"
    client.release(waiting.id)
    assert lab.wait(waiting).state == "succeeded"


def test_refusals_come_in_slurms_words_and_bookings_are_refused_with_the_reason(lab):
    outcome = lab.wb("submit", "--partition", "campus", "--mem", "900G", "--", "true")
    assert outcome.status == 1 and "Memory specification can not be satisfied" in outcome.err
    with pytest.raises(Refused, match="not features:UNLIKE:a100"):
        lab.client.submit(["true"], partition="campus", constraint="features:UNLIKE:a100")
    with pytest.raises(Refused, match="another scheduler"):
        lab.client.reserve(now=True, for_="1h", partition="campus")


@pytest.mark.parametrize("answer", ["kept", "lost"])
@pytest.mark.usefixtures("fresh")
def test_a_controller_killed_in_mid_submission_finds_the_job_again(lab, slurm, answer):
    until(lambda: lab.host("campus").runner_pid)
    runner, name = lab.host("campus").runner_pid, f"once-{answer}"
    forget = f"truncate -s 0 {lab.ssh.hosts['login'].home}/.local/state/workbench/hosts/*/campus/attempts/*.out"
    (lab.scratch / "sbatch.after").write_text(
        f"touch {lab.scratch}/sent; {lab.gate()}; {forget if answer == 'lost' else ':'}"
    )
    job = lab.client.submit(f"echo ran >> {lab.scratch}/runs", name=name, partition="campus", hold=True)
    lab.client.release(job.id)
    until((lab.scratch / "sent").exists)
    lab.kill_controller()
    if is_alive(runner):
        os.kill(runner, signal.SIGKILL)
    until(lambda: lab.host("campus").runner_pid)
    lab.open_gate()
    assert lab.wait(job).state == "succeeded"
    assert (lab.scratch / "runs").read_text() == "ran\n" and calls(lab, "sbatch") == 1
    assert len(slurm.ask("squeue", "-h", "-t", "all", "-n", name).splitlines()) == 1


@pytest.mark.parametrize("deleted", ["*", "*/campus/attempts/*"])
@pytest.mark.usefixtures("fresh")
def test_a_job_that_ran_unheard_is_not_sent_again_when_its_files_are_gone(lab, slurm, deleted):
    remove = ["sh", "-c", f"rm -r {lab.ssh.hosts['login'].home}/.local/state/workbench/hosts/{deleted}"]
    slurm.ask("scontrol", "update", "partition=main", "state=down")
    try:
        job = lab.client.submit(f"echo ran >> {lab.scratch}/runs", partition="campus")
        slurm_id(lab, job)
        lab.kill_controller()
    finally:
        slurm.ask("scontrol", "update", "partition=main", "state=up")
    until(lambda: (lab.scratch / "runs").exists() and not slurm.ask("squeue", "-h").strip())
    subprocess.run(remove, check=True)
    assert lab.wait(job).reason == "lost: its host has no record of it"
    assert (lab.scratch / "runs").read_text() == "ran\n" and calls(lab, "sbatch") == 1
    subprocess.run(remove, check=deleted == "*")
    assert lab.wait(lab.client.submit(["true"], partition="campus")).state == "succeeded"


@pytest.mark.usefixtures("fresh")
def test_jobs_whose_files_are_deleted_are_followed_in_slurm_to_their_ends(lab, slurm):
    tally = lab.scratch / "tally"
    script = f"echo start $WORKBENCH_ATTEMPT >>{tally}; {lab.gate()}; echo end $WORKBENCH_ATTEMPT >>{tally}"
    wanted = lab.client.submit(script, partition="campus", retries=1)
    unwanted = lab.client.submit(["sleep", "600"], partition="campus", array="1-2")
    until(lambda: [job.counts for job in lab.client.jobs()] == [{"running": 1}, {"running": 2}])
    lab.kill_controller()
    shutil.rmtree(lab.ssh.hosts["login"].home / ".local/state/workbench")
    until(lambda: lab.host("campus").runner_pid)
    looks = calls(lab, "squeue")
    until(lambda: calls(lab, "squeue") > looks + 3)
    lab.client.cancel(unwanted.id)
    assert lab.wait(unwanted).state == "cancelled"
    until(lambda: len(slurm.ask("squeue", "-h").splitlines()) == 1)
    lab.open_gate()
    assert lab.wait(wanted).state == "succeeded"
    assert tally.read_text().splitlines() == ["start 1", "end 1", "start 2", "end 2"]


@pytest.mark.usefixtures("fresh")
def test_a_job_cancelled_while_its_sbatch_times_out_is_not_left_in_slurm(lab, slurm):
    (lab.scratch / "sbatch.instead").write_text(
        f'rm {lab.scratch}/sbatch.instead; sbatch "$@" > /dev/null; touch {lab.scratch}/sent; {lab.gate()}; '
        "echo 'sbatch: error: Socket timed out on send/recv operation' >&2; exit 1"
    )
    job = lab.client.submit(["true"], partition="campus", nodes=3, hold=True)  # Too wide ever to start.
    lab.client.release(job.id)
    until((lab.scratch / "sent").exists)
    lab.client.cancel(job.id)
    lab.open_gate()
    assert lab.wait(job).state == "cancelled" and slurm.ask("squeue", "-h", "-t", "pending") == ""


@pytest.mark.usefixtures("fresh")
def test_a_login_node_that_was_declared_dead_comes_back_once_its_jobs_are_cancelled(lab, slurm):
    lab.client.submit(["true"], partition="campus", nodes=3)
    login, runner = lab.ssh.hosts["login"], lab.host("campus").runner_pid
    login.stop()
    if is_alive(runner):
        os.kill(runner, signal.SIGKILL)
    until(lambda: lab.host("campus").state == "unreachable")
    lab.client.declare_dead("campus")
    login.start()
    until(lambda: lab.host("campus").state == "up")
    assert slurm.ask("squeue", "-h", "-t", "pending") == ""


@pytest.mark.usefixtures("fresh")
def test_an_outage_leaves_jobs_as_they_were(lab, slurm):
    running = lab.until_state(lab.client.submit(lab.gate(), partition="campus"), "running")
    slurm.stop_controller()
    try:
        later = lab.client.submit(["true"], partition="campus")
        until(lambda: "Slurm cannot be asked" in (lab.host("campus").reason or ""))
        assert [job.state for job in lab.client.jobs()] == ["running", "waiting"]
    finally:
        slurm.start_controller()
    lab.open_gate()
    assert (lab.wait(running).state, lab.wait(later).state) == ("succeeded", "succeeded")


def test_ends_that_only_slurm_can_explain_even_if_the_task_exits_0_when_signalled(lab, slurm):
    command = f"trap 'exit 0' TERM; touch {lab.scratch}/up$WORKBENCH_JOB_ID; sleep 600 & wait"
    places = (("node1", 1), ("node1", 1), ("node2", 4))
    jobs = [lab.client.submit(command, partition="campus", host=host, cpus=cpus) for host, cpus in places]
    until(lambda: len(list(lab.scratch.glob("up*"))) == 3)
    slurm.ask("scancel", slurm_id(lab, jobs[0]))
    slurm.ask("sbatch", "--partition=urgent", "--nodelist=node2", "--output=/dev/null", "--wrap=true")
    slurm.ask("scontrol", "update", "nodename=node1", "state=down", "reason=test")
    try:
        ends = [(job.state, job.reason) for job in map(lab.wait, jobs)]
    finally:
        slurm.ask("scontrol", "update", "nodename=node1", "state=resume")
    assert ends == [
        ("cancelled", "cancelled in Slurm"),
        ("failed", "lost: Slurm says NODE_FAIL"),
        ("failed", "lost: Slurm says PREEMPTED"),
    ]


@pytest.mark.usefixtures("fresh")
def test_a_job_whose_id_went_to_another_is_forgotten_and_the_other_is_left_alone(lab, slurm):
    forgotten, unwanted = (lab.client.submit(["true"], partition="campus", nodes=3) for _ in range(2))
    rows = "".join(f"{slurm_id(lab, job)}|RUNNING|N/A|None|/home/me|(null)\n" for job in (forgotten, unwanted))
    # Slurm takes many seconds to forget a job and a lost state to reuse its id, so its answer is stood in for.
    (lab.scratch / "squeue.instead").write_text(f"printf '{rows}'")
    lab.kill_controller()
    lab.client.cancel(unwanted.id)
    assert "outcome unknown" in lab.wait(forgotten).reason and lab.wait(unwanted).state == "cancelled"
    assert calls(lab, "scancel") == 0


def test_a_killed_rank_ends_its_gang_and_gpus_are_those_that_slurm_gave(lab, slurm):
    gang = lab.client.submit(
        f"echo $CUDA_VISIBLE_DEVICES; touch {lab.scratch}/rank$RANK; [ $RANK = 0 ] && exec sleep 600; "
        f"{lab.gate('rank0')}; kill -9 $$",
        nodes=2,
        pack=True,
        gpus=1,
        partition="campus",
    )
    assert lab.wait(gang).reason == f"task {gang.id}.1: killed by SIGKILL"
    assert {lab.log(f"{gang.id}.{rank}") for rank in (0, 1)} == {"0\n", "1\n"}
    until(lambda: slurm.ask("squeue", "-h") == "")


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ("TIMEOUT", "time_limit"),
        ("OUT_OF_MEMORY", "memory_limit"),
        ("PREEMPTED", "lost"),
        ("CANCELLED by 0", "stopped_elsewhere"),
    ]
    + [
        (state, None)
        for state in ("PENDING", "CONFIGURING", "COMPLETING", "SUSPENDED", "REQUEUED", "REVOKED", "A_NEW_ONE")
    ],
)
def test_slurms_states(state, cause):
    end = commands.Queue(f"7_1|{state}|N/A|None|/w|a|b\n").entries_of("1-a.0.1", "7", "/w")["1"][0].end
    assert (end and end[0]) == cause


def test_a_kill_for_memory_without_cgroups_is_read_from_slurms_output():
    failed = commands.Entry("7", "FAILED", "JobLaunchFailure", None).end
    assert commands.explained(failed, "slurmstepd-node1: error: Exceeded job memory limit\n")[0] == "memory_limit"
    assert commands.explained(failed, "sh: python3: not found\n")[1].endswith("no record: sh: python3: not found")


@pytest.mark.parametrize(
    ("status", "err", "is_refusal"),
    [
        (255, "sbatch: unrecognized option '--frobnicate'", True),
        (255, 'sbatch: error: Invalid numeric value "x" for --sockets-per-node.', True),
        (1, "sbatch: error: Jobs with a network connection need a QOS, so try again with one", True),
        (1, "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation", False),
        (137, "Killed", False),
        (None, "", False),
    ],
)
def test_a_refusal_is_told_from_an_answer_that_was_lost(status, err, is_refusal):
    assert commands.is_refusal({"out": "", "err": err, "status": status}) == is_refusal


def test_a_time_limit_is_kept_to_the_second(lab):
    job = lab.wait(lab.client.submit(["sleep", "600"], time="1s", partition="campus"))
    assert (job.state, job.reason) == ("timed_out", "reached its time limit of 1s")


def test_data_and_dropped_files_work_through_the_login_node(lab):
    Path("rows").write_text("a row\n")
    Path("big").write_bytes(bytes(range(256)) * 1000)
    job = lab.wait(lab.client.submit("cat rows", data="rows", stage="big", partition="campus", array="0-1"))
    assert job.state == "succeeded" and lab.log(f"{job.id}.1") == "a row\n"
    sandbox = Path(lab.client.tasks(job.id, all=True)[0].sandbox)
    until(lambda: not (sandbox / "big").exists())
    [copy] = lab.client.collect(f"{job.id}.0", "back", collect=["big"])
    assert Path(copy).read_bytes() == Path("big").read_bytes()
