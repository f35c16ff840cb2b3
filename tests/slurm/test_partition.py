"""A partition that runs on a real Slurm, behind a real sshd."""

import os
import signal

import pytest

from tests.lab import is_alive, until
from tests.slurm.cluster import Slurm
from workbench import Refused
from workbench.hosts.slurm import commands


@pytest.fixture(scope="module")
def slurm():
    cluster = Slurm()
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.close()


@pytest.fixture
def lab(slurm, make_lab):
    lab = make_lab(1, ssh=True)
    slurm.install_commands(lab.ssh.add_host("login"), lab.scratch)
    campus = {"slurm": {"login": "login", "partition": "main", "poll": "1s"}}
    lab.rewrite(partitions={"lab": {"hosts": ["n1"], "default": True}, "campus": campus})
    yield lab
    slurm.ask("scancel", "--me")


def calls(lab, name):
    return (lab.scratch / "log").read_text().split().count(name)


def slurm_id(lab, job):
    return until(lambda: (lab.client.tasks(job.id)[0].reason or "").partition("Slurm job ")[2].split(" ")[0])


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
    with pytest.raises(Refused, match="another scheduler"):
        lab.client.reserve(now=True, for_="1h", partition="campus")


@pytest.mark.parametrize("answer", ["kept", "lost"])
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


def test_ends_that_only_slurm_can_explain(lab, slurm):
    jobs = [
        lab.client.submit(f"echo $PPID > {lab.scratch}/{number}; sleep 600", partition="campus") for number in range(3)
    ]
    cancelled, failed_node, forgotten = (lab.until_state(job, "running") for job in jobs)
    slurm.ask("scancel", slurm_id(lab, cancelled))
    assert (lab.wait(cancelled).state, lab.wait(cancelled).reason) == ("cancelled", "cancelled in Slurm")
    # A node's failure cannot be had on demand, and forgetting takes Slurm minutes, so its answer is stood in for.
    (lab.scratch / "squeue.instead").write_text(f"echo '{slurm_id(lab, failed_node)}|NODE_FAIL|N/A|None|'")
    for number in (1, 2):
        os.kill(int(until((lab.scratch / str(number)).read_text)), signal.SIGKILL)
    assert "NODE_FAIL" in lab.wait(failed_node).reason and "outcome unknown" in lab.wait(forgotten).reason


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ("TIMEOUT", "time_limit"),
        ("OUT_OF_MEMORY", "memory_limit"),
        ("PREEMPTED", "lost"),
        ("CANCELLED by 0", "stopped_elsewhere"),
    ]
    + [(state, None) for state in ("PENDING", "CONFIGURING", "COMPLETING", "SUSPENDED", "REQUEUED", "A_NEW_ONE")],
)
def test_slurms_states(state, cause):
    end = commands.parse_queue(f"7_1|{state}|N/A|None|a|b\n")["7_1"].end
    assert (end and end[0]) == cause


def test_a_time_limit_is_kept_to_the_second(lab):
    job = lab.wait(lab.client.submit(["sleep", "600"], time="1s", partition="campus"))
    assert (job.state, job.reason) == ("timed_out", "reached its time limit of 1s")
