"""Maintenance windows and series of reservations."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from tests.unit.core.harness import START, Sim
from workbench.core.jobs import admission, commands, holds, host_events, maintenance, series
from workbench.core.scheduler.explain import waiting_reason, yield_warning
from workbench.formats.job.reading import read_reservation
from workbench.model.cluster import Amounts
from workbench.model.errors import Conflict, InputError

HOUR, DAY = 3600, 86400


def lab(*hosts, **scheduling):
    sim = Sim(**scheduling)
    for name in hosts:
        sim.add_host(name)
    return sim


def window(sim, hosts, at, length, force=False):
    lease, overlaps = maintenance.book(sim.state, hosts, START + at, START + at + length, None, "ops", force=force)
    sim.decide()
    return lease, {each.lease.job or -each.lease.id: each.fate for each in overlaps}


def repeat(sim, count, at=HOUR, **fields):
    repeats = tuple((START + at + number * DAY, 0) for number in range(1, count))
    request = sim.request(command=(), at=at, repeats=repeats, **{"time_s": HOUR} | fields)
    try:
        return series.reserve(sim.state, request, admission.shape_of(sim.state, request), "ada", lambda _: True)
    finally:
        sim.decide()


def test_a_window_moves_backfill_places_keeps_long_work_out_and_ends_by_itself():
    sim = lab("a")
    sim.submit(cpus=3, time_s=HOUR)
    wide = sim.submit(cpus=4, time_s=2 * HOUR)
    assert sim.lease_of(wide).start == START + HOUR
    lease, overlaps = window(sim, ["a"], 2 * HOUR, HOUR)
    assert overlaps == {} and sim.lease_of(wide).start == START + 3 * HOUR
    short, long = sim.submit(time_s=HOUR), sim.submit(time_s=150 * 60)
    sim.run_until(HOUR + 10)
    assert (sim.state_of(short), sim.state_of(long)) == ("timed_out", "waiting")
    assert waiting_reason(sim.ledger, sim.lease_of(wide)).code == "maintenance"
    sim.run_until(2 * HOUR)
    sim.restart(10)
    assert sim.state.hosts["a"].window == lease.id and not sim.alive()
    sim.run_until(3 * HOUR)
    assert sim.state.hosts["a"].window is None and sim.state_of(wide) == "running"
    assert sim.leases[lease.id].state == "done" and sim.leases[lease.id].charged is None
    kinds = [each.kind for each in sim.events if each.lease == lease.id]
    assert kinds == ["maintenance.booked", "maintenance.started", "maintenance.ended"]


@pytest.mark.parametrize("force", [False, True])
def test_running_work_meets_the_fate_that_was_announced(force):
    sim = lab("a")
    saves, timed = sim.submit(preempt="checkpoint", time_s=DAY), sim.submit(time_s=DAY)
    endless, brief = sim.submit(), sim.submit(time_s=60)
    _, overlaps = window(sim, ["a"], HOUR, HOUR, force)
    fate = "requeued" if force else "runs_on"
    assert overlaps == {saves: "yields", timed: fate, endless: fate} and brief not in overlaps
    assert {each.job for each in sim.events if each.kind == "job.warned"} == set(overlaps)
    sim.run_until(HOUR + 1)
    state = "waiting" if force else "running"
    assert [sim.state_of(job) for job in (saves, timed, endless)] == ["suspended", state, state]
    sim.run_until(3 * HOUR)
    assert [sim.tasks[job, 0].attempt for job in (saves, timed, endless)] == [2, 1 + force, 1 + force]


def test_bookings_move_or_are_at_risk_until_the_window_is_cancelled():
    sim = lab("a", "b")
    free, pinned = sim.reserve(at=HOUR, time_s=HOUR), sim.reserve(at=HOUR, time_s=HOUR, hosts=("a",))
    job = sim.submit(preempt="requeue", time_s=DAY, hosts=("a",))
    assert sim.leases[free].hosts == ["a"]
    lease, overlaps = window(sim, ["a"], HOUR, HOUR)
    assert overlaps == {-free: "moved", -pinned: "at_risk", job: "yields"}
    with pytest.raises(Conflict, match="maintenance from"):
        sim.reserve(at=HOUR, time_s=60, hosts=("a",), exclusive=True)
    sim.cancel_lease(lease.id)
    assert sim.leases[pinned].reason is None and yield_warning(sim.ledger, sim.lease_of(job)) is None


def test_nothing_starts_in_a_reservation_or_a_pool_during_a_window():
    sim = Sim()
    sim.add_host("a", reserved={"bob": Amounts(1000)})
    booking = sim.reserve(now=True, time_s=DAY)
    assert window(sim, ["a"], HOUR, HOUR)[1] == {-booking: "runs_on"}
    pooled = sim.submit(user="bob", time_s=2 * HOUR)
    sim.run_until(HOUR)
    inside = sim.submit(within=booking)
    assert not sim.alive()
    sim.run_until(2 * HOUR)
    assert sim.running(inside) == sim.running(pooled) == [0]


def test_a_service_starts_before_a_window_and_moves_when_it_begins():
    sim = lab("a", "b")
    window(sim, ["a"], HOUR, HOUR), window(sim, ["b"], DAY, HOUR)
    sim.apply()
    assert sim.instances() == [("a", "v1")]
    sim.run_until(HOUR + 600)
    assert sim.instances() == [("b", "v1")]


def test_a_window_can_grow_and_give_a_host_back_early():
    sim = lab("a", "b")
    lease, _ = window(sim, ["a", "b"], 0, HOUR)
    job, booking = sim.submit(array="0-1", cpus=4, time_s=60), sim.reserve(at=HOUR, time_s=60, hosts=("b",))
    assert [each.fate for each in maintenance.extend(sim.state, lease, HOUR, "ops")] == ["at_risk"]
    maintenance.end_early(sim.state, ["b"], "ops")
    sim.decide()
    assert sim.hosts_of(job) == {"b": 1} and sim.leases[booking].reason is None
    sim.run_until(HOUR + 30)
    assert sim.state.hosts["a"].window == lease.id
    maintenance.end_early(sim.state, ["a"], "ops")
    sim.decide()
    assert not sim.ledger.windows and sim.state.hosts["a"].can_start


def test_a_series_that_does_not_fit_whole_changes_nothing():
    sim = lab("a")
    job = sim.submit(cpus=4, preempt="requeue")
    blocker = sim.reserve(at=HOUR + 3 * DAY, time_s=60)
    before = set(sim.leases), len(sim.events), sim.lease_of(job).yield_at
    with pytest.raises(Conflict, match=r"Nothing was booked, because number 4 of 5") as refusal:
        repeat(sim, 5, cpus=4)
    assert blocker in refusal.value.leases
    assert (set(sim.leases), len(sim.events), sim.lease_of(job).yield_at) == before
    with pytest.raises(InputError, match="last into the next"):
        repeat(sim, 2, time_s=DAY + 1)


def test_one_occurrence_can_be_cancelled():
    sim = lab("a")
    leases = repeat(sim, 3)
    assert [(each.id, each.series, each.start - START) for each in leases] == [
        (number + 1, 1, HOUR + number * DAY) for number in range(3)
    ]
    sim.cancel_lease(2)
    sim.run_until(3 * DAY)
    assert [sim.leases[number].state for number in (1, 2, 3)] == ["done", "cancelled", "done"]


def test_a_series_keeps_its_local_time_when_the_clocks_change():
    zone = ZoneInfo("Europe/Berlin")
    first = datetime(2040, 3, 20, 10, tzinfo=zone)
    request = read_reservation({"at": first, "until": first.replace(hour=12), "repeat": "weekly", "count": 3})
    assert [[datetime.fromtimestamp(each, zone).hour for each in span] for span in request.repeats] == [[10, 12]] * 2
    assert request.repeats[0][0] - request.at == 7 * DAY - HOUR


def test_a_job_without_a_limit_is_told_that_it_will_yield_to_maintenance():
    sim = lab("a")
    window(sim, ["a"], 3 * DAY, HOUR)
    assert yield_warning(sim.ledger, sim.lease_of(sim.submit())).text.endswith(", for maintenance")


def test_the_booked_jobs_of_a_former_member_start_only_if_they_are_back_in_time():
    sim = lab("a")
    missed, late = sim.submit(user="bob", at=60, time_s=60), sim.submit(user="bob", at=60, time_s=HOUR)
    own = sim.submit(user="bob", hold=True)
    holds.follow_membership(sim.state, {"bob"}, set())
    sim.decide()
    sim.run_until(600)
    sim.restart(10)
    assert not sim.alive() and missed not in sim.state.jobs
    holds.follow_membership(sim.state, set(), {"bob"})
    sim.decide()
    assert (sim.state_of(late), sim.state_of(own)) == ("running", "held")


def test_an_admins_hold_outlasts_a_members_return():
    sim = lab("a")
    job = sim.state.jobs[sim.submit(user="bob", begin=START + HOUR)]
    holds.follow_membership(sim.state, {"bob"}, set())
    commands.set_held(sim.state, job, True, "ops", by_admin=True)
    holds.follow_membership(sim.state, set(), {"bob"})
    assert job.held


def test_a_passing_health_check_does_not_end_the_drain_of_a_restore():
    state = lab("a").state
    host_events.set_drained_by(state, "a", "health_check", "bad")
    host_events.set_drained_by(state, "a", "restore", "forgotten tasks")
    host_events.set_drained_by(state, "a", "health_check", None)
    assert state.hosts["a"].drain_reason == "forgotten tasks"


def test_a_restore_launches_nothing_of_an_array_that_its_user_had_held():
    sim = lab("a")
    job = sim.submit(array="0-7")
    sim.hold(job)
    for task in sim.state.tasks[job].values():
        task.started_at = None
    sim.attempts, sim.in_flight = {}, []
    sim.restart(from_backup=True)
    assert not any(task.order == "run" for task in sim.state.tasks[job].values())
