"""A host that fails a job's tasks while others run them."""

import pytest

from tests.unit.core.harness import Sim


class Uneven(Sim):
    """Tasks fail at once on the `bad` hosts, and take ten seconds on the others."""

    def __init__(self, hosts=4, bad=("n1",)):
        super().__init__()
        self.bad, self.fault = bad, None
        for number in range(1, hosts + 1):
            self.add_host(f"n{number}", cpus=2)

    def run_out(self):
        while alive := self.alive():
            if doomed := [attempt for attempt in alive if attempt.host in self.bad]:
                doomed[0].fault = self.fault
                self.finish(doomed[0].job, doomed[0].index, exit_code=127 if self.fault else 1)
                continue
            self.now += 10
            self.run_until(self.now - 1_000_000)
            for attempt in alive:
                self.finish(attempt.job, attempt.index)

    def tries_on(self, host):
        return sum(attempt.host == host for attempt in self.attempts.values())

    def drained(self):
        return [name for name, host in self.state.hosts.items() if host.drain_reason]


@pytest.mark.parametrize(("fault", "retries"), [("program", 3), ("program", 0), (None, 3), (None, 1)])
def test_one_bad_host_does_not_swallow_an_array(fault, retries):
    cluster = Uneven()
    cluster.fault = fault
    job = cluster.submit(array="1-60", retries=retries)
    cluster.run_out()
    assert cluster.jobs[job].counts == {"succeeded": 60}
    assert cluster.tries_on("n1") <= 5 and not cluster.drained()
    assert any(task.failures for task in cluster.tasks.values()) == (fault is None)


def test_without_retries_a_bad_host_costs_a_few_tasks_also_across_a_restart():
    cluster = Uneven()
    job = cluster.submit(array="1-60")
    while doomed := [attempt for attempt in cluster.alive() if attempt.host == "n1"]:
        cluster.finish(job, doomed[0].index, exit_code=1)
    failed = cluster.jobs[job].counts["failed"]
    cluster.restart()
    cluster.run_out()
    assert cluster.jobs[job].counts["failed"] == failed <= 5


@pytest.mark.parametrize(("comes_back", "outcome"), [(True, "succeeded"), (False, "failed")])
def test_a_job_waits_for_its_good_host_unless_that_leaves_for_good(comes_back, outcome):
    cluster = Uneven(hosts=2)
    job = cluster.submit(array="1-40", retries=3)
    while doomed := [attempt for attempt in cluster.alive() if attempt.host == "n1"]:
        cluster.finish(job, doomed[0].index, exit_code=1)
    cluster.drain("n2")
    cluster.run_out()
    assert cluster.jobs[job].counts == {"succeeded": 2, "waiting": 38}
    if comes_back:
        cluster.drain("n2", None)
    else:
        cluster.configure(hosts=cluster.cluster.hosts[:1])
        cluster.decide()
    cluster.run_out()
    assert cluster.state_of(job) == outcome


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_retry_goes_to_another_host(nodes):
    cluster = Uneven(bad=())
    job = cluster.submit(retries=1, nodes=nodes)
    first = cluster.alive()[0]
    cluster.finish(job, first.index, exit_code=1)
    assert len(cluster.alive()) == nodes and first.host not in cluster.hosts_of(job)


def test_a_retry_stays_where_no_other_host_is_free():
    cluster = Uneven(hosts=2, bad=())
    cluster.submit(cpus=2, hosts=("n2",))
    job = cluster.submit(retries=1)
    cluster.finish(job, exit_code=1)
    assert cluster.hosts_of(job) == {"n1": 1}


def test_a_host_that_fails_several_users_drains_itself_and_says_why():
    cluster = Uneven()
    for user in ("ada", "ada", "bo"):
        assert not cluster.drained()
        job = cluster.submit(user=user, array="1-30", retries=1)
        cluster.run_out()
    assert cluster.drained() == ["n1"]
    assert f"{job} of bo" in cluster.state.hosts["n1"].drain_reason


@pytest.mark.parametrize("fault", ["program", None])
def test_a_job_that_fails_everywhere_fails_at_once_and_drains_nothing(fault):
    cluster = Uneven(bad=("n1", "n2", "n3", "n4"))
    cluster.fault, began = fault, cluster.now
    jobs = [cluster.submit(user=user, array="1-30", retries=1) for user in ("ada", "bo", "cy")]
    cluster.run_out()
    assert [cluster.jobs[job].counts for job in jobs] == [{"failed": 30}] * 3
    assert cluster.now == began and not cluster.drained()
    assert len(cluster.attempts) < 3 * 30 * 3
