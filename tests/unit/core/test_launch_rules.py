"""Who is blamed for an attempt that never started, and what becomes of its task."""

import pytest

from tests.unit.core.harness import Attempt, Sim
from workbench.core.jobs.task_reports import on_task_reported
from workbench.model.cluster import Access
from workbench.model.effects import Launch, TaskReported


class Troubled(Sim):
    """Every launch on a host in `faults` fails."""

    def __init__(self, *hosts, **faults):
        super().__init__()
        self.faults = faults
        for host in hosts:
            self.add_host(host, cpus=2)

    def _carry_out(self, order, task):
        if not isinstance(order, Launch) or task.host not in self.faults:
            return super()._carry_out(order, task)
        assert task.attempt < 20, "it loops"
        attempt = self.attempts[task.job, task.index, task.attempt] = Attempt(order, self.now)
        attempt.state, fault = "ended", self.faults[task.host]
        report = TaskReported(attempt=task.attempt, state="ended", cause="launch_failed", detail="no room", fault=fault)
        return on_task_reported(self.state, task.job, task.index, report)

    def drained(self):
        return [name for name, host in self.state.hosts.items() if host.drain_reason]

    def finish_all(self):
        while alive := self.alive():
            self.finish(alive[0].job, alive[0].index)


@pytest.mark.parametrize(("fault", "drained"), [("host", ["n1"]), ("account", ["n1"]), ("job", [])])
@pytest.mark.parametrize("fields", [{}, {"array": "0-29"}, {"nodes": 2}, {"time_s": 60, "array": "0-9%3"}])
def test_work_leaves_a_failing_host_without_using_a_retry(fault, drained, fields):
    cluster = Troubled("n1", "n2", "n3", n1=fault)
    job = cluster.submit(**fields)
    cluster.restart()
    cluster.finish_all()
    assert (cluster.state_of(job), cluster.drained()) == ("succeeded", drained)
    assert not any(task.failures for task in cluster.tasks.values())


@pytest.mark.parametrize("fields", [{}, {"array": "0-29"}, {"nodes": 2}, {"each_host": True}, {"retries": 2}])
def test_a_job_that_can_start_nowhere_fails_and_its_retry_tries_every_host(fields):
    cluster = Troubled("n1", "n2", "n3", n1="job", n2="job", n3="job")
    job = cluster.submit(**fields)
    assert (cluster.state_of(job), cluster.drained()) == ("failed", [])
    assert "could not start: no room" in cluster.jobs[job].reason
    cluster.faults = {}
    cluster.retry(job)
    assert "n1" in cluster.hosts_of(job)


def test_one_members_quota_drains_no_host_where_each_has_an_account():
    cluster = Troubled("n1", "n2", n1="account")
    cluster.configure(access=Access(group="lab", owner="ops", socket="", run_as="submitter"))
    jobs = [cluster.submit(array="0-4") for _ in range(4)]
    cluster.finish_all()
    assert ({cluster.state_of(job) for job in jobs}, cluster.drained()) == ({"succeeded"}, [])


def test_the_queue_waits_when_every_host_has_drained_itself():
    cluster = Troubled("n1", "n2", n1="host", n2="host")
    job = cluster.submit(array="0-99")
    assert (cluster.jobs[job].counts, cluster.drained()) == ({"waiting": 100}, ["n1", "n2"])
    cluster.faults = {}
    cluster.drain("n1", None)
    assert cluster.hosts_of(job) == {"n1": 2}


def test_a_start_between_failures_keeps_the_host_in_use_and_a_booking_is_not_moved():
    cluster = Troubled("n1")
    for _ in range(3):
        cluster.faults = {"n1": "host"}
        assert [cluster.state_of(cluster.submit(now=True, time_s=60)) for _ in range(2)] == ["failed"] * 2
        cluster.faults = {}
        cluster.finish(cluster.submit())
    assert cluster.drained() == []


def test_a_failed_launch_keeps_the_checkpoint():
    cluster = Troubled("n1")
    job = cluster.submit(cpus=2, time_s=5000, preempt="checkpoint")
    cluster.reserve(cpus=2, at=1000, time_s=100)
    cluster.faults = {"n1": "host"}
    cluster.run_until(2000)
    assert (cluster.state_of(job), cluster.drained()) == ("suspended", ["n1"])
    cluster.faults = {}
    cluster.drain("n1", None)
    [attempt] = cluster.alive()
    assert attempt.resumed and attempt.limit_s < 4200
