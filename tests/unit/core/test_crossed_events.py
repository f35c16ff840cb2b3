"""Commands and reports that cross each other."""

import pytest

from tests.unit.core.harness import START, Sim
from workbench.core import subscriptions
from workbench.core.scheduler import scheduling_pass
from workbench.model.cluster import Role
from workbench.model.constraints import Constraint
from workbench.model.errors import Refused


@pytest.fixture
def pair(cluster):
    cluster.add_host("n2")
    return cluster


def test_a_cancelled_gang_is_not_retried_because_its_last_rank_had_succeeded_unheard(pair):
    job = pair.submit(nodes=2, retries=1)
    pair.cut(pair.tasks[job, 1].host)
    pair.finish(job, 1)
    pair.finish(job, 0, exit_code=1)
    pair.cancel(job)
    pair.reconnect(*pair.silent)
    assert (pair.state_of(job), pair.tasks[job, 0].attempt) == ("failed", 1)


@pytest.mark.parametrize("mode", ["requeue", "checkpoint"])
def test_a_gang_that_is_cancelled_while_it_makes_room_does_not_come_back(pair, mode):
    job = pair.submit(nodes=2, cpus=4, time_s=500, preempt=mode)
    pair.reserve(at=200, time_s=50, cpus=4, nodes=2)
    pair.cut(pair.tasks[job, 1].host)
    pair.finish(job, 1)
    pair.run_until(201)
    pair.cancel(job)
    pair.reconnect(*pair.silent)
    assert pair.state_of(job) == "cancelled"


@pytest.mark.parametrize("mode", ["never", "requeue", "checkpoint"])
def test_a_script_that_finished_unheard_has_succeeded_whatever_befell_its_idle_hosts(pair, mode):
    job = pair.submit(nodes=2, cpus=4, time_s=500, script="true", preempt=mode)
    if mode != "never":
        pair.reserve(at=200, time_s=50, cpus=4, nodes=2)
    pair.cut(pair.tasks[job, 0].host)
    pair.finish(job, 0)
    pair.run_until(600)
    pair.reconnect(*pair.silent)
    assert (pair.state_of(job), pair.tasks[job, 0].attempt) == ("succeeded", 1)


def test_a_script_that_outlived_one_of_its_hosts_runs_again(pair):
    job = pair.submit(nodes=2, cpus=4, time_s=500, script="true", preempt="requeue")
    pair.reserve(at=200, time_s=50, cpus=4, nodes=2)
    pair.cut(pair.tasks[job, 0].host)
    pair.run_until(200)
    pair.finish(job, 0)
    pair.reconnect(*pair.silent)
    assert pair.state_of(job) == "waiting"


def test_a_gang_that_has_been_tried_keeps_its_number_of_ranks(pair):
    pair.in_flight = []
    job = pair.submit(nodes=2, retries=1)
    for attempt in pair.alive():
        attempt.started_at = None
        pair.end(attempt, "launch_failed", None)
    pair.drain("n1")
    pair.deliver()
    with pytest.raises(Refused, match="number of nodes"):
        pair.modify(job, nodes=1)


def test_a_retried_task_does_not_overtake_the_task_that_it_follows(cluster):
    first = cluster.submit(array="0-1")
    second = cluster.submit(array="0-1", after=cluster.after(first, kind="same_index"))
    cluster.finish(first, 0, exit_code=1)
    with pytest.raises(Refused, match=f"follow task {first}.0"):
        cluster.retry(first, second)
    cluster.retry(first)
    cluster.finish(first, 0)
    cluster.retry(second)
    assert cluster.running(second) == [0]


def test_an_array_still_follows_index_by_index_after_its_begin_has_changed(cluster):
    first = cluster.submit(array="0-1")
    second = cluster.submit(array="0-1", after=cluster.after(first, kind="same_index"))
    cluster.modify(second, begin=START)
    cluster.finish(first, 0)
    assert cluster.running(second) == [0]


def test_an_array_that_no_longer_follows_another_starts(cluster):
    first = cluster.submit(array="0-1")
    second = cluster.submit(array="0-1", after=cluster.after(first, kind="same_index"))
    cluster.modify(second, after=())
    assert cluster.running(second) == [0, 1]


def test_a_job_that_takes_a_nicer_ones_booking_and_cannot_use_it_does_not_hang_the_pass(monkeypatch):
    sim = Sim(order="fifo", roles={"capped": Role(max_cpus_milli=4000)})
    sim.add_host("n1")
    sim.add_host("n2")
    sim.submit(role="capped", hosts=("n1",))
    sim.submit(cpus=4, hosts=("n2",), time_s=100)
    nicer = sim.submit(cpus=4, time_s=100, nice=5)
    passes, settle = iter(range(100)), scheduling_pass.settle
    monkeypatch.setattr(scheduling_pass, "settle", lambda ledger: (next(passes), settle(ledger)))
    sim.submit(role="capped", exclusive=True, time_s=50, constraints=(Constraint("hostname", "UNIQUE"),))
    assert sim.lease_of(nicer).start == START + 100


def test_without_backfilling_a_job_that_a_reload_left_no_host_holds_up_no_other():
    sim = Sim(backfilling=0)
    sim.add_host("n1")
    sim.add_host("n2", cpus=2)
    stranded = sim.submit(cpus=4, pack=True, hold=True)
    sim.configure(hosts=sim.cluster.hosts[1:])
    sim.hold(stranded, False)
    assert sim.state_of(sim.submit()) == "running"


def test_without_backfilling_a_checkpoint_that_cannot_move_holds_up_no_other_job():
    sim = Sim(backfilling=0, migration=False)
    sim.add_host("n1")
    saved = sim.submit(cpus=4, time_s=500, preempt="checkpoint")
    sim.reserve(at=200, time_s=50, cpus=4)
    sim.run_until(210)
    sim.add_host("n2")
    sim.drain("n1")
    assert (sim.state_of(saved), sim.state_of(sim.submit())) == ("suspended", "running")


@pytest.mark.parametrize("book", [Sim.reserve, Sim.submit])
def test_a_booking_keeps_its_id_when_the_offers_that_it_rescinds_let_an_array_start(cluster, book):
    subscriptions.subscribe(cluster.state, "own", "cy", "own", timeout_s=20)
    cluster.decide()
    array = cluster.submit(array="0-9", cpus=3, time_s=10)
    book(cluster, at=100, time_s=50)
    (booking,) = cluster.ledger.guaranteed.values()
    assert cluster.running(array) == [0]
    assert booking.id not in cluster.state.job_leases[array]
