"""Whose turn it is: by recent use, by length, and by age once overdue."""

import pytest

from tests.unit.core.harness import START, Sim
from workbench.model.cluster import Role

HOUR, DAY = 3600, 24 * 3600


def one_cpu(**settings):
    """Without backfilling no job holds a place, so the order alone decides."""
    sim = Sim(**{"backfilling": 0} | settings)
    sim.add_host("n1", cpus=1)
    return sim


def order_of_starts(sim, *jobs):
    while any(sim.jobs[job].started_at is None for job in jobs):
        sim.run_until(sim.now - START + 1)
        sim.finish(sim.alive()[0].job, sim.alive()[0].index)
    return sorted(jobs, key=lambda job: sim.jobs[job].started_at)


@pytest.mark.parametrize(("half_life_s", "first"), [(7 * DAY, "new"), (None, "heavy")])
@pytest.mark.parametrize("role", [None, "shared"])
def test_a_newcomer_goes_before_whoever_had_the_lab_last_week(half_life_s, first, role):
    sim = one_cpu(fair_share_half_life_s=half_life_s)
    sim.submit(user="heavy", role=role, time_s=7 * DAY)
    sim.run_until(8 * DAY)
    sim.submit(user="other")
    jobs = [sim.submit(user=user, role=role, time_s=HOUR) for user in ("heavy", "new")]
    assert sim.jobs[order_of_starts(sim, *jobs)[0]].user == first


def test_use_counts_half_after_a_half_life():
    sim = one_cpu(fair_share_half_life_s=DAY)
    sim.submit(time_s=DAY)
    sim.run_until(DAY)
    assert sim.ledger.shares.standing("ada", None, sim.now) == pytest.approx(0.5)
    assert sim.ledger.shares.standing("ada", None, sim.now + DAY) == pytest.approx(0.25)


@pytest.mark.parametrize("users", [("a", "a"), ("a", "b")])
@pytest.mark.parametrize(
    ("settings", "is_short_first"), [({}, True), ({"shortest_first": False}, False), ({"order": "fifo"}, False)]
)
def test_short_work_goes_first(users, settings, is_short_first):
    sim = one_cpu(**settings)
    sim.submit(user="other")
    long, short = sim.submit(user=users[0], time_s=DAY), sim.submit(user=users[1], time_s=60)
    assert order_of_starts(sim, long, short) == ([short, long] if is_short_first else [long, short])


def test_nice_rules_over_length_and_age_and_like_jobs_keep_their_order():
    sim = one_cpu(max_wait_s=100)
    sim.submit(user="other")
    nicest = sim.submit(time_s=10, nice=5)
    sim.run_until(200)
    first, second = sim.submit(time_s=DAY), sim.submit(time_s=DAY)
    assert order_of_starts(sim, nicest, first, second) == [first, second, nicest]


@pytest.mark.parametrize("streamer", ["ada", "bo"])
def test_a_stream_of_short_work_keeps_nothing_waiting_past_max_wait(streamer):
    sim = one_cpu(max_wait_s=1000, fair_share_half_life_s=DAY)
    sim.submit(time_s=DAY)
    sim.run_until(DAY - 1)
    sim.submit(user=streamer, array="0-99", time_s=100)
    long = sim.submit(time_s=DAY)
    sim.run_until(DAY + 1200)
    assert DAY < sim.jobs[long].started_at - START <= DAY + 1100


def test_overdue_work_goes_by_age_also_after_a_restart():
    sim = one_cpu(max_wait_s=100)
    sim.submit(user="other")
    oldest = sim.submit(user="a", time_s=DAY)
    sim.run_until(10)
    old = sim.submit(user="b", time_s=HOUR)
    sim.run_until(200)
    sim.restart()
    new = sim.submit(user="c", time_s=10)
    assert order_of_starts(sim, new, old, oldest) == [oldest, old, new]


def test_an_overdue_backlog_that_has_had_the_lab_does_not_lock_a_newcomer_out():
    sim = one_cpu(max_wait_s=1000)
    for _ in range(40):
        sim.submit(time_s=100)
    sim.run_until(1550)
    new = sim.submit(user="new", time_s=100)
    sim.run_until(1600)
    assert sim.state_of(new) == "running"


def test_the_rest_of_an_array_follows_a_first_task_that_was_given_more_time():
    sim = Sim()
    sim.add_host("n1")
    blocker, job = sim.submit(cpus=4), sim.submit(array="0-2", time_s=100)
    with sim.ledger.dequeued(first := sim.lease_of(job)):
        first.duration_s = 200
    with sim.one_round():
        sim.finish(blocker)
    assert sim.running(job) == [0, 1, 2]


def held_s(sim, role):
    leases = [lease for lease in sim.leases.values() if lease.role == role]
    runs = [run for lease in leases for run in lease.past + lease.plan if run.kind == "run"]
    return sum(max(0, min(run.end, sim.now) - run.start) for run in runs)


@pytest.mark.parametrize("backfilling", [0, 1])
@pytest.mark.parametrize(("cpus", "max_wait_s"), [(1, 2 * DAY), (1, 500), (4, 2 * DAY), (5, 500)])
def test_endless_work_gets_equal_shares_whatever_its_length(cpus, max_wait_s, backfilling):
    sim = Sim(max_wait_s=max_wait_s, backfilling=backfilling, fair_share_half_life_s=HOUR)
    sim.check_round = lambda changes: None  # Too slow for so long a history.
    sim.add_host("n1", cpus=cpus)
    lengths = {"short": 30, "medium": 100, "long": 300}
    for _ in range(40 * cpus):
        sim.submit(user="long", time_s=lengths["long"])
    for role in ("short", "medium"):
        sim.submit(user=role, array="0-9999", time_s=lengths[role])
    sim.run_until(15_000)
    assert [held_s(sim, role) for role in lengths] == pytest.approx([5000 * cpus] * 3, rel=0.1)


def test_shortness_wins_no_more_of_a_small_part_of_the_lab():
    sim = Sim(roles={"long": Role(weight=3)})
    sim.add_host("n1", cpus=8)
    for number in range(2, 6):
        sim.add_host(f"n{number}", cpus=8)
    with sim.one_round():
        jobs = [
            sim.submit(user=user, array="0-99", hosts=("n1",), time_s=s) for user, s in (("short", 9), ("long", DAY))
        ]
    assert [len(sim.running(job)) for job in jobs] == [2, 6]
