"""Bookings, backfilling and preemption as they go on real hosts. Times are seconds from the start."""

import pytest

from tests.unit.core.harness import START, Sim
from workbench.core.jobs.task_reports import on_task_reported
from workbench.core.scheduler import explain, lease_lifecycle
from workbench.model.cluster import Role
from workbench.model.effects import TaskReported
from workbench.model.errors import Conflict, Refused


def lab(hosts=1, **settings):
    sim = Sim(**settings)
    for number in range(1, hosts + 1):
        sim.add_host(f"n{number}")
    return sim


def offset(conflict):
    return conflict.value.earliest_start.timestamp() - START


def test_reservations_follow_each_other_because_the_shutdown_comes_out_of_the_window():
    sim = lab(shutdown_time_s=10)
    first = sim.reserve(at=100, time_s=100, cpus=4)
    sim.reserve(at=200, time_s=100, cpus=4)
    assert sim.segments(first) == [("run", 100, 190), ("shutdown", 190, 200)]


def test_a_request_that_arrives_late_keeps_its_end_and_is_refused_once_that_has_passed():
    sim = lab(shutdown_time_s=10)
    sim.run_until(30)
    assert sim.segments(sim.reserve(at=0, time_s=60)) == [("run", 30, 50), ("shutdown", 50, 60)]
    with pytest.raises(Refused, match="That time has passed"):
        sim.reserve(at=0, time_s=20)


def test_a_refusal_names_what_is_in_the_way_and_a_start_that_works():
    sim = lab(shutdown_time_s=10)
    job = sim.submit(cpus=4, time_s=500)
    with pytest.raises(Conflict, match=f"job {job}") as conflict:
        sim.reserve(at=100, time_s=60)
    assert (conflict.value.leases, offset(conflict)) == ([sim.lease_of(job).id], 510)
    sim.reserve(at=510, time_s=60)


def test_a_victim_that_needs_more_notice_gives_the_start_that_has_it():
    sim = lab(shutdown_time_s=10, checkpoint_time_s=60)
    sim.submit(cpus=4, time_s=5000, preempt="checkpoint")
    with pytest.raises(Conflict) as conflict:
        sim.reserve(at=30, time_s=60)
    assert offset(conflict) == 70
    sim.reserve(at=70, time_s=60)


def test_jobs_in_a_reservation_share_it_and_end_with_it():
    sim = lab(shutdown_time_s=5)
    booking = sim.reserve(at=100, time_s=105, cpus=2)
    job = sim.submit(within=booking, array="0-4")
    with pytest.raises(Refused, match="in reservation"):
        sim.submit(within=booking, cpus=3)
    sim.run_until(99)
    assert sim.running(job) == []
    sim.run_until(100)
    assert sim.running(job) == [0, 1]
    sim.run_until(200)
    assert sim.jobs[job].counts == {"timed_out": 2, "cancelled": 3} and not sim.ledger.leases


def test_short_work_backfills_and_a_wide_job_keeps_its_booking_under_the_fair_order():
    sim = lab()
    sim.submit(cpus=3, time_s=100)
    wide = sim.submit(cpus=4, time_s=100)
    short, long = sim.submit(user="bo", time_s=100), sim.submit(user="cy", time_s=101)
    assert (sim.state_of(short), sim.state_of(long)) == ("running", "waiting")
    assert explain.expected_start(sim.ledger, sim.lease_of(wide)) == START + 100
    sim.run_until(100)
    assert sim.state_of(wide) == "running"


@pytest.mark.parametrize("backfilling", [0, 1, 3, None])
@pytest.mark.parametrize("time_s", [30, None])
@pytest.mark.parametrize("order", ["fair", "fifo"])
def test_a_stream_of_small_jobs_starves_no_wide_one(backfilling, time_s, order):
    sim = lab(hosts=2, backfilling=backfilling, order=order, assumed_time_s=100)
    sim.reserve(at=100_000, time_s=100, cpus=4, nodes=2)
    for second in range(0, 120, 5):
        sim.run_until(second)
        for attempt in sim.alive():
            if sim.now - attempt.started_at >= 25:
                sim.end(attempt, "exited", 0)
        sim.submit(user=f"user{second}", time_s=time_s)
        if second == 20:
            wide = sim.submit(cpus=4, nodes=2, time_s=10)
    assert sim.jobs[wide].started_at <= START + 60


@pytest.mark.parametrize("event", ["early end", "cancel", "new host"])
def test_bookings_move_up_in_queue_order(event):
    sim = lab(backfilling=None)
    first, second, third = (sim.submit(cpus=4, time_s=100) for _ in range(3))
    sim.run_until(10)
    {"early end": sim.finish, "cancel": sim.cancel, "new host": lambda _: sim.add_host("n2")}[event](first)
    assert sim.state_of(second) == "running"
    assert sim.lease_of(third).start == START + (100 if event == "new host" else 110)


def test_suspension_frees_cpus_keeps_memory_and_does_not_count_against_the_limit():
    sim = lab(suspend_rate=100, resume_rate=200)
    job = sim.submit(cpus=4, mem_mb=1000, time_s=200, preempt="suspend")
    sim.reserve(at=100, time_s=50, cpus=4)
    assert sim.segments(sim.lease_of(job)) == [
        ("run", 0, 90),
        ("suspend", 90, 100),
        ("parked", 100, 150),
        ("resume", 150, 155),
        ("run", 155, 265),
    ]
    sim.run_until(120)
    assert sim.state_of(job) == "suspended"
    sim.run_until(255)
    assert sim.state_of(job) == "running" and sim.tasks[job, 0].attempt == 1


def test_a_job_is_no_victim_if_suspending_it_frees_too_little():
    sim = lab()
    sim.submit(mem_mb=8000, time_s=2000, preempt="suspend")
    with pytest.raises(Conflict):
        sim.reserve(at=500, time_s=50, mem_mb=1000)


def test_a_parked_job_goes_on_as_soon_as_the_reservation_is_cancelled():
    sim = lab()
    job = sim.submit(cpus=4, preempt="suspend")
    booking = sim.reserve(at=100, time_s=500, cpus=4)
    sim.run_until(120)
    sim.cancel_lease(booking)
    assert sim.state_of(job) == "running"


def test_a_checkpointed_job_resumes_on_another_host_with_the_time_that_it_has_left():
    sim = lab(hosts=2, checkpoint_time_s=20)
    blocker, job = sim.submit(cpus=4, time_s=1000), sim.submit(cpus=4, time_s=500, preempt="checkpoint")
    sim.reserve(at=100, time_s=5000, cpus=4)
    sim.run_until(150)
    assert sim.state_of(job) == "suspended"
    sim.finish(blocker)
    (attempt,) = sim.alive()
    assert (attempt.host, attempt.resumed, attempt.limit_s) == ("n1", True, 420)


@pytest.mark.parametrize("mode", ["suspend", "checkpoint", "requeue"])
@pytest.mark.parametrize("time_s", [1000, None])
def test_victims_carry_on_untouched_if_the_reservation_is_cancelled_first(mode, time_s):
    sim = lab(shutdown_time_s=5, checkpoint_time_s=10)
    job = sim.submit(cpus=4, time_s=time_s, preempt=mode)
    booking = sim.reserve(at=100, time_s=50, cpus=4)
    assert "to make room" in explain.yield_warning(sim.ledger, sim.lease_of(job)).text
    sim.run_until(50)
    sim.cancel_lease(booking)
    sim.run_until(999)
    assert [attempt.ran_s for attempt in sim.attempts.values()] == [999]


def test_one_large_victim_is_taken_rather_than_two_newer_small_ones():
    sim = lab()
    jobs = [sim.submit(cpus=cpus, time_s=1000, preempt="requeue") for cpus in (2, 1, 1)]
    sim.reserve(at=100, time_s=50, cpus=2)
    assert [sim.lease_of(job).cut for job in jobs] == ["requeue", None, None]


def test_victims_on_one_host_take_turns():
    sim = lab(suspend_rate=100)
    jobs = [sim.submit(cpus=2, mem_mb=1000, time_s=1000, preempt="suspend") for _ in range(2)]
    sim.reserve(at=100, time_s=50, cpus=4)
    assert sorted(sim.segments(sim.lease_of(job))[1] for job in jobs) == [("suspend", 80, 90), ("suspend", 90, 100)]


def test_open_ended_work_rolls_forward_and_pushes_only_best_effort_bookings():
    sim = lab(assumed_time_s=100)
    job, waiting = sim.submit(cpus=4), sim.submit(time_s=10)
    sim.run_until(250)
    assert sim.running(job) == [0] and sim.lease_of(waiting).start == START + 300


def test_open_ended_work_refuses_a_reservation_however_far_off_unless_forced():
    sim = lab(assumed_time_s=100, shutdown_time_s=10)
    job = sim.submit(cpus=4)
    with pytest.raises(Conflict, match=r"no time limit.*--force"):
        sim.reserve(at=1000, time_s=60)
    booking = sim.reserve(at=1000, time_s=60, force=True)
    sim.run_until(989)
    assert sim.running(job) == [0]
    sim.run_until(1000)
    assert (sim.state_of(job), sim.leases[booking].state) == ("waiting", "active")
    sim.run_until(1060)
    assert sim.tasks[job, 0].attempt == 2


def test_forcing_now_starts_when_the_victims_can_be_gone():
    sim = lab(shutdown_time_s=10)
    sim.submit(cpus=4)
    assert sim.segments(sim.reserve(now=True, time_s=60, force=True))[0] == ("run", 10, 60)


def test_forcing_now_suspends_work_that_needs_no_notice():
    sim = lab()
    job = sim.submit(cpus=4, time_s=500, preempt="suspend")
    sim.reserve(now=True, time_s=60, force=True)
    sim.run_until(1)
    assert sim.state_of(job) == "suspended"


def test_open_ended_work_avoids_what_a_reservation_needs():
    sim = lab(hosts=2, assumed_time_s=100)
    sim.reserve(at=1000, time_s=60, cpus=4)
    safe, exposed = sim.submit(cpus=4), sim.submit(cpus=4)
    assert (sim.hosts_of(safe), sim.hosts_of(exposed)) == ({"n2": 1}, {"n1": 1})
    assert [event.job for event in sim.events if event.kind == "job.warned"] == [exposed]
    sim.run_until(1000)
    assert (sim.state_of(safe), sim.state_of(exposed)) == ("running", "waiting")


def test_open_ended_work_does_not_start_when_the_reservation_is_nearer_than_the_assumed_time():
    sim = lab(assumed_time_s=100)
    sim.reserve(at=99, time_s=60, cpus=4)
    assert sim.state_of(sim.submit()) == "waiting"


def test_a_booking_moves_off_a_lost_host_or_is_flagged():
    sim = lab(hosts=2)
    booking = sim.leases[sim.reserve(at=100, time_s=60, cpus=4)]
    sim.cut("n1")
    assert (booking.hosts, booking.reason, booking.start) == (["n2"], None, START + 100)
    sim.drain("n2")
    assert booking.reason == "at risk: n2 is drained"
    sim.reconnect("n1")
    assert (booking.hosts, booking.reason) == (["n1"], None)


def test_a_restart_across_the_start_begins_the_reservation_late_and_keeps_its_end():
    sim = lab()
    victim = sim.submit(cpus=4, time_s=1000, preempt="suspend")
    job = sim.submit(within=sim.reserve(at=100, time_s=100, cpus=4))
    sim.restart(down_s=150)
    assert (sim.state_of(victim), sim.state_of(job)) == ("suspended", "running")
    sim.run_until(200)
    assert (sim.state_of(victim), sim.state_of(job)) == ("running", "timed_out")


def test_a_restart_across_a_whole_reservation_spares_its_victim():
    sim = lab()
    victim = sim.submit(cpus=4, time_s=1000, preempt="requeue")
    booked = sim.submit(at=100, time_s=50, cpus=4)
    sim.restart(down_s=300)
    assert sim.tasks[victim, 0].attempt == 1 and sim.running(victim) == [0]
    assert sim.state_of(booked) == "cancelled" and "missed" in sim.jobs[booked].reason


def test_a_start_that_staging_delayed_still_gets_all_its_time():
    sim = lab()
    sim.silent.add("n1")
    job = sim.submit(time_s=100)
    sim.run_until(40)
    on_task_reported(sim.state, job, 0, TaskReported(attempt=1, state="running", started_ago_s=0))
    sim.decide()
    assert lease_lifecycle.next_wake(sim.ledger) == START + 140


def test_extending_a_reservation_keeps_its_victim_parked_and_its_jobs_running():
    sim = lab()
    victim = sim.submit(cpus=4, time_s=1000, preempt="suspend")
    booking = sim.reserve(at=100, time_s=100, cpus=4)
    job = sim.submit(within=booking)
    sim.run_until(150)
    sim.extend(booking, 100)
    sim.run_until(299)
    assert (sim.state_of(victim), sim.state_of(job)) == ("suspended", "running")
    sim.run_until(300)
    assert (sim.state_of(victim), sim.state_of(job)) == ("running", "timed_out")


def test_an_extension_into_a_reservation_is_refused_with_what_would_fit():
    sim = lab()
    lease = sim.lease_of(sim.submit(cpus=4, time_s=100))
    sim.reserve(at=160, time_s=60)
    with pytest.raises(Conflict, match="1m at most"):
        sim.extend(lease.id, 61)
    sim.extend(lease.id, 60)
    assert sim.alive()[0].limit_s == 160


def test_a_quota_counts_reservations():
    sim = lab(roles={"ada": Role(max_cpus_milli=2000)})
    sim.reserve(at=100, time_s=100, cpus=2)
    with pytest.raises(Refused, match="2 CPUs at most"):
        sim.reserve(at=150, time_s=100)
    assert [sim.state_of(sim.submit(time_s=time_s)) for time_s in (100, 101)] == ["running", "waiting"]
