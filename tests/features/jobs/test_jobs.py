import sys

import pytest

from tests.lab import is_alive, until
from workbench.model.errors import Refused

# A child, a child in its own session, and an orphan that ignores SIGTERM. Each prints its pid.
TREE = "sleep 600 & echo $!; setsid sleep 600 & echo $!; (trap '' TERM; sleep 600 & echo $!); echo $$"


@pytest.fixture
def lab(common_lab):
    return common_lab


def start_tree(lab, then="wait", **flags):
    job = lab.client.submit(f"{TREE}; {then}", **flags)
    pids = until(lambda: len(words := lab.log(job.id).split()) == 4 and words)
    return job, pids


def test_cancel_ends_the_whole_tree(lab):
    job, pids = start_tree(lab)
    assert all(map(is_alive, pids))
    lab.client.cancel(job.id)
    ended = lab.wait(job)
    assert (ended.state, ended.reason) == ("cancelled", f"cancelled by {job.user}")
    assert not any(map(is_alive, pids))


def test_a_time_limit_ends_the_whole_tree(lab):
    job, pids = start_tree(lab, time="1s")
    ended = lab.wait(job)
    assert (ended.state, ended.reason) == ("timed_out", "reached its time limit of 1s")
    assert not any(map(is_alive, pids))


def test_a_memory_limit_ends_the_whole_tree(lab):
    hog = f"""{sys.executable} -c 'import time; held = b"x" * (100 << 20); time.sleep(600)'; true"""
    job, pids = start_tree(lab, hog, mem="50M")
    ended = lab.wait(job)
    assert ended.state == "failed" and "memory limit" in ended.reason
    assert not any(map(is_alive, pids))


def test_retries_stop_at_the_first_success_and_keep_each_log(lab):
    job = lab.wait(lab.client.submit("echo try $WORKBENCH_ATTEMPT; [ $WORKBENCH_ATTEMPT = 3 ]", retries=5))
    assert (job.state, lab.client.tasks(job.id)[0].attempt) == ("succeeded", 3)
    assert [lab.log(job.id, attempt=attempt) for attempt in (1, 3)] == ["try 1\n", "try 3\n"]


def test_retry_runs_only_the_tasks_that_failed(lab):
    job = lab.client.submit('[ "$WORKBENCH_TASK_INDEX.$WORKBENCH_ATTEMPT" != 1.1 ]', array="0-2")
    assert lab.wait(job).counts == {"succeeded": 2, "failed": 1}
    lab.client.retry(job.id)
    assert lab.wait(job).state == "succeeded"
    assert [task.attempt for task in lab.client.tasks(job.id)] == [1, 2, 1]


def test_after_waits_for_a_held_job_to_be_released_and_succeed(lab):
    order = lab.scratch / "order"
    first = lab.client.submit(f"echo first >> {order}", hold=True)
    second = lab.client.submit(f"echo second >> {order}; false", after=[first.id])
    third = lab.client.submit(f"echo third >> {order}", after=[second.id])
    assert str(first.id) in lab.client.why(second.id).reason
    lab.client.release(first.id)
    never = lab.wait(third)
    assert never.state == "cancelled" and str(second.id) in never.reason
    assert order.read_text().split() == ["first", "second"]


def test_hold_lets_a_running_task_end_and_starts_no_other(lab):
    job = lab.until_state(lab.client.submit(lab.gate("hold"), array="0-2%1"), "running")
    lab.client.hold(job.id)
    lab.open_gate("hold")
    until(lambda: lab.client.show(job.id).counts.get("succeeded"))
    lab.wait(lab.client.submit(["true"]))
    assert [task.attempt for task in lab.client.tasks(job.id)] == [1, 0, 0]
    lab.client.release(job.id)
    assert lab.wait(job).counts == {"succeeded": 3}


def test_a_drained_host_finishes_its_task_and_takes_no_other(lab):
    running = lab.until_state(lab.client.submit(lab.gate("drain"), host="n1"), "running")
    assert lab.client.drain("n1", reason="new disk")[0].state == "draining"
    waiting = lab.client.submit(["true"], host="n1")
    lab.open_gate("drain")
    assert lab.wait(running).state == "succeeded"
    lab.kill_controller()
    lab.up()
    assert (lab.host("n1").state, lab.host("n1").reason) == ("drained", "new disk")
    assert lab.client.show(waiting.id).started_at is None
    lab.client.undrain("n1")
    assert lab.wait(waiting).state == "succeeded"


def test_a_job_that_no_host_could_run_is_refused_with_the_reason(lab):
    with pytest.raises(Refused, match="3 CPUs"):
        lab.client.submit(["true"], cpus=3)


def test_a_job_for_an_idle_host_is_launched_before_submit_returns(lab):
    job = lab.client.submit(["true"])
    assert job.counts.keys() <= {"starting", "running", "succeeded"}
    lab.wait(job)
