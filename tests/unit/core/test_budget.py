"""A pass that runs out of budget, very many bookings, and long queues behind a quota."""

import random

import pytest

from tests.unit.core.harness import START, Sim
from tests.unit.core.test_random_events import SEEDS, STEPS, History
from workbench.core import round
from workbench.core.scheduler.ledger import Ledger
from workbench.model.cluster import Role, Scheduling
from workbench.model.lease import Shape


def test_the_next_rounds_start_what_one_could_not_afford():
    sim = Sim()
    sim.add_host("n1", cpus=30)
    gate = sim.submit(hold=True)
    jobs = [sim.submit(time_s=100 + number, after=sim.after(gate, kind="ended")) for number in range(40)]
    sim.ledger.budget = 300
    with sim.one_round():
        sim.cancel(gate)
        changes = round.decide(sim.state)
        assert 0 < len(changes.effects) < 10 and round.next_wake(sim.state) == sim.now
        sim.state.changes = changes
    assert [sim.state_of(job) for job in jobs] == ["running"] * 30 + ["waiting"] * 10


@pytest.mark.parametrize("seed", SEEDS)
def test_random_histories_lose_no_start_to_the_smallest_budget(seed, monkeypatch):
    monkeypatch.setattr(Ledger, "bookings_replanned", 2)
    history = History(seed)
    history.sim.ledger.budget = 1 + seed % 2 * 150
    for _ in range(STEPS):
        history.step()


def test_very_many_bookings_move_up_and_none_moves_back(monkeypatch):
    monkeypatch.setattr(Ledger, "bookings_replanned", 4)
    sim = Sim(backfilling=None)
    sim.add_host("n1", cpus=4)
    blockers = sim.submit(cpus=3, time_s=1000), sim.submit(cpus=1, time_s=1000)
    wide = [sim.submit(cpus=4, time_s=100) for _ in range(20)]
    small = sim.submit(cpus=1, time_s=500)
    promised = {job: sim.lease_of(job).start for job in wide}
    assert sim.lease_of(small).start == START + 3000
    sim.finish(blockers[1])
    assert sim.state_of(small) == "running"
    sim.finish(blockers[0])
    sim.finish(small)
    for job in wide:
        assert sim.state_of(job) == "running"
        assert all(sim.lease_of(other).start <= promised[other] for other in wide if other > job)
        sim.finish(job)


def test_very_many_bookings_are_given_up_when_the_setting_is_lowered(monkeypatch):
    monkeypatch.setattr(Ledger, "bookings_replanned", 4)
    sim = Sim(backfilling=None)
    sim.add_host("n1", cpus=1)
    jobs = [sim.submit(time_s=100) for _ in range(20)]
    sim.configure(scheduling=Scheduling(backfilling=1))
    sim.decide()
    assert [lease.job for lease in sim.ledger.leases.values() if lease.state == "booked"] == [jobs[1]]


def test_a_long_queue_behind_a_quota_adds_no_work_to_a_pass():
    def steps(jobs):
        sim = Sim(roles={"ada": Role(max_cpus_milli=1000)})
        sim.add_host("n1")
        first, second, *_ = [sim.submit(time_s=100 + number) for number in range(jobs)]
        sim.finish(first)
        assert sim.state_of(second) == "running"
        return sim.ledger.calendar.steps

    assert steps(60) == steps(6)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("exit_code", [0, 1])
def test_very_many_followers_hear_of_an_end_over_several_rounds(monkeypatch, exit_code, restarts):
    monkeypatch.setattr("workbench.core.jobs.job_lifecycle.ROUND_JOBS", 3)
    sim = Sim()
    sim.add_host("a", cpus=1)
    first = sim.submit()
    long = [sim.submit(after=sim.after(first), time_s=900) for _ in range(6)]
    short = sim.submit(after=sim.after(first), time_s=60)
    sim.end(sim.alive()[0], "exited", exit_code)
    sim.commit(changes := round.decide(sim.state))
    assert len(changes.jobs) == 3
    sim.restart() if restarts else sim.decide()
    assert {sim.state_of(job) for job in long} == {"cancelled" if exit_code else "waiting"}
    assert sim.state_of(short) == ("cancelled" if exit_code else "running")
    assert not any(job.awaiting for job in sim.state.jobs.values())


def test_counting_whole_gpus_agrees_with_taking_them():
    rng, sim = random.Random(1), Sim()
    sim.add_host("a", cpus=16, gpus=6)
    capacity = sim.ledger.calendar.capacities["a"]
    for _ in range(300):
        used = 0
        for gpus_milli in rng.choices([0, 500, 1000, 2000], k=rng.randrange(5)):
            other = Shape(cpus_milli=rng.choice([1000, 4000]), gpus_milli=gpus_milli, gpu_mem_mb=rng.choice([0, 9000]))
            used += sum(capacity.vector(slot, other, "") for slot in capacity.take(other, "", used, 1))
        gpus_milli, gpu_mem_mb = rng.choice([1000, 2000, 3000]), rng.choice([0, 8000, 20000])
        shape = Shape(cpus_milli=rng.choice([1000, 6000]), gpus_milli=gpus_milli, gpu_mem_mb=gpu_mem_mb)
        wanted = rng.randint(1, 7)
        assert capacity.count(shape, "", used, wanted) == len(capacity.take(shape, "", used, wanted))


def test_an_exclusive_job_starts_when_its_quota_comes_free_on_another_host():
    sim = Sim(roles={"ada": Role(max_cpus_milli=4000)}, backfilling=1)
    sim.add_host("whole", cpus=4)
    sim.add_host("other", cpus=2)
    rival = sim.submit("bob", hosts=("whole",), time_s=100)
    own = sim.submit(hosts=("other",), time_s=100)
    sim.submit("bob", hosts=("other",), time_s=9000)
    sim.submit("bob", hosts=("other",), cpus=2, time_s=100)  # It takes the one place in the calendar.
    exclusive = sim.submit(hosts=("whole",), exclusive=True, time_s=100)
    sim.finish(rival)
    assert sim.state_of(exclusive) == "waiting"
    sim.finish(own)
    assert sim.state_of(exclusive) == "running"
