import pytest

from tests.unit.core.harness import START
from workbench.model.errors import Refused


@pytest.mark.parametrize(
    ("kind", "exit_code", "state"),
    [
        ("ok", 0, "running"),
        ("ok", 1, "cancelled"),
        ("not_ok", 0, "cancelled"),
        ("not_ok", 1, "running"),
        ("ended", 1, "running"),
    ],
)
def test_a_job_follows_the_outcome_that_it_asked_for(cluster, kind, exit_code, state):
    first = cluster.submit()
    second = cluster.submit(after=cluster.after(first, kind=kind))
    assert cluster.state_of(second) == "waiting"
    cluster.finish(first, exit_code=exit_code)
    assert cluster.state_of(second) == state


def test_a_delay_counts_from_the_other_jobs_start_and_survives_a_restart(cluster):
    first = cluster.submit(hold=True)
    second = cluster.submit(after=cluster.after(first, kind="started", delay_s=60))
    cluster.run_until(10)
    cluster.hold(first, False)
    cluster.restart()
    cluster.run_until(69)
    assert cluster.state_of(second) == "waiting"
    cluster.run_until(70)
    assert cluster.state_of(second) == "running"


def test_one_of_several_alternatives_is_enough(cluster):
    first, second, third = cluster.submit(), cluster.submit(), cluster.submit()
    job = cluster.submit(after=cluster.after(first, second, third), after_any_one=True)
    cluster.finish(first, exit_code=1)
    assert cluster.state_of(job) == "waiting"
    cluster.finish(second)
    assert cluster.state_of(job) == "running"


def test_an_array_follows_another_index_by_index(cluster):
    first = cluster.submit(array="0-3", cpus=0.5)
    cluster.finish(first, 3)
    second = cluster.submit(array="0-3", cpus=0.5, after=cluster.after(first, kind="same_index"))
    cluster.finish(first, 1)
    cluster.finish(first, 2, exit_code=1)
    assert cluster.running(second) == [1, 3]
    assert cluster.jobs[second].counts == {"running": 2, "cancelled": 1, "waiting": 1}


def test_a_singleton_waits_for_its_users_namesakes(cluster):
    first = cluster.submit(name="sync")
    cluster.submit(name="sync", user="bo")
    second = cluster.submit(name="sync", singleton=True)
    assert cluster.state_of(second) == "waiting"
    cluster.cancel(first)
    assert cluster.state_of(second) == "running"


def test_singletons_wait_for_one_namesake_at_a_time_and_still_for_all(cluster):
    first, second = cluster.submit(name="sync"), cluster.submit(name="sync")
    third, fourth = (cluster.submit(name="sync", singleton=True) for _ in range(2))
    assert cluster.jobs[fourth].follows == [third]
    cluster.cancel(third)
    cluster.restart()
    cluster.finish(second)
    assert cluster.jobs[fourth].follows == [first]
    cluster.finish(first)
    assert cluster.state_of(fourth) == "running"


def test_a_job_cannot_come_to_wait_for_a_singleton_that_will_wait_for_it(cluster):
    first, _ = cluster.submit(name="sync", hold=True), cluster.submit(name="sync")
    last = cluster.submit(name="sync", singleton=True)
    with pytest.raises(Refused, match="wait for itself"):
        cluster.modify(first, after=cluster.after(last))


def test_modifying_a_waiting_job_lets_it_fit(cluster):
    cluster.submit(cpus=2)
    job = cluster.submit(cpus=4, begin=START + 500)
    with pytest.raises(Refused, match="never run"):
        cluster.modify(job, cpus_milli=9000)
    cluster.modify(job, cpus_milli=2000, begin=None)
    assert cluster.state_of(job) == "running"
    with pytest.raises(Refused, match="only its time limit"):
        cluster.modify(job, cpus_milli=1000)


@pytest.mark.parametrize("before", [None, 50, 500])
def test_a_running_jobs_limit_can_be_set_raised_and_lowered(cluster, before):
    job = cluster.submit(time_s=before)
    cluster.run_until(20)
    cluster.modify(job, time_s=100)
    assert cluster.segments(cluster.lease_of(job)) == [("run", 0, 100)]
    cluster.run_until(100)
    assert (cluster.state_of(job), cluster.attempts[job, 0, 1].ran_s) == ("timed_out", 100)


def test_a_job_cannot_be_made_to_wait_for_itself(cluster):
    first = cluster.submit(hold=True)
    second = cluster.submit(after=cluster.after(first))
    with pytest.raises(Refused, match="wait for itself"):
        cluster.modify(first, after=cluster.after(second))


def test_priority_counts_against_nice(cluster):
    running, plain, favoured = cluster.submit(cpus=4), cluster.submit(cpus=4), cluster.submit(cpus=4, priority=5)
    cluster.finish(running)
    assert (cluster.state_of(plain), cluster.state_of(favoured)) == ("waiting", "running")
