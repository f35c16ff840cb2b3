"""Fair shares, GPUs, gangs, launching on chosen hosts, and users' own schedulers."""

import pytest

from tests.unit.core.harness import Sim
from workbench.core import subscriptions
from workbench.core.jobs import host_events
from workbench.core.jobs.accept_offer import accept_offer
from workbench.model.cluster import Amounts, Role
from workbench.model.errors import Refused


def gpus_of(sim, job):
    return [share.id for slot in sim.lease_of(job).slots for share in slot.gpus]


def compete(sim, **host):
    jobs = (
        sim.submit(user="a", array="0-99", cpus=1, mem_mb=4096),
        sim.submit(user="b", array="0-99", cpus=3, mem_mb=1024),
    )
    sim.add_host("n1", **host)
    return [len(sim.running(job)) for job in jobs]


def unmeasured(**options):
    """A cluster whose one host is yet to connect, so that jobs can queue before any offer is made."""
    sim = Sim(**options)
    sim.add_host("seed", cpus=100, mem_mb=100_000)
    sim.cut("seed")
    return sim


def test_dominant_shares_come_out_as_in_the_paper():
    assert compete(unmeasured(), cpus=9, mem_mb=18 * 1024) == [3, 2]


def test_weights_and_quotas_shape_the_shares():
    sim = unmeasured(roles={"a": Role(weight=3), "c": Role(max_cpus_milli=1000)})
    jobs = [sim.submit(user=user, array="0-99") for user in "abc"]
    sim.add_host("n1", cpus=13)
    assert [len(sim.running(job)) for job in jobs] == [9, 3, 1]


def test_users_share_their_role():
    sim = unmeasured()
    jobs = [sim.submit(user=user, role=role, array="0-99") for user, role in (("a", "x"), ("b", "x"), ("c", "y"))]
    sim.add_host("n1", cpus=8)
    assert [len(sim.running(job)) for job in jobs] == [2, 2, 4]


def test_reserved_resources_go_to_their_role_alone_even_beside_an_exclusive_job():
    sim = Sim()
    sim.add_host("n1", reserved={"ops": Amounts(1000, 512)})
    with pytest.raises(Refused):
        sim.submit(cpus=4)
    jobs = sim.submit(exclusive=True), sim.submit(role="ops", mem_mb=512), sim.submit(role="ops")
    assert [sim.state_of(job) for job in jobs] == ["running", "running", "waiting"]


def test_fractions_share_one_device_and_leave_the_other_whole():
    sim = Sim()
    sim.add_host("n1", gpus=2)
    jobs = [sim.submit(gpus=0.5, gpu_mem_mb=4000), sim.submit(gpus=0.25), sim.submit(gpus=1)]
    assert [gpus_of(sim, job) for job in jobs] == [["n1-gpu0"], ["n1-gpu0"], ["n1-gpu1"]]
    assert sim.state_of(sim.submit(gpus=0.25, gpu_mem_mb=13000, cpus=0.5)) == "waiting"


def test_a_gpu_that_reports_just_under_its_nominal_memory_satisfies_that_figure():
    sim = Sim()
    sim.add_host("n1", gpus=1)  # Of 16,000 MiB.
    assert sim.state_of(sim.submit(gpus=1, gpu_mem_mb=16 * 1024)) == "running"
    with pytest.raises(Refused, match="could never run"):
        sim.submit(gpus=1, gpu_mem_mb=16 * 1024 + 1)


def test_a_gpu_in_use_outside_is_not_offered_and_puts_its_booking_at_risk():
    sim = Sim()
    sim.add_host("n1", gpus=2)
    booking = sim.leases[sim.reserve(at=500_000, time_s=100, gpus=2)]
    host_events.on_gpus_seen(sim.state, "n1", ("n1-gpu0",))
    first, second = sim.submit(gpus=1, time_s=9), sim.submit(gpus=1, time_s=9)
    assert (gpus_of(sim, first), sim.state_of(second)) == (["n1-gpu1"], "waiting")
    assert "outside Workbench" in booking.reason
    host_events.on_gpus_seen(sim.state, "n1", ())
    sim.decide()
    assert (gpus_of(sim, second), booking.reason) == (["n1-gpu0"], None)


def four_hosts():
    sim = Sim()
    for number in range(1, 5):
        sim.add_host(f"n{number}", cpus=1)
    return sim


def test_a_failed_rank_stops_its_gang_and_a_retry_restarts_all_of_it():
    sim = four_hosts()
    job, other = sim.submit(nodes=3, retries=1), sim.submit(nodes=3)
    sim.finish(job, 0)
    sim.finish(job, 1, exit_code=9)
    assert sim.running(other) == [0, 1, 2]
    for rank in range(3):
        sim.finish(other, rank)
    assert sorted((each.index, each.number) for each in sim.alive()) == [(0, 2), (1, 2), (2, 2)]
    sim.finish(job, 2, exit_code=7)
    assert (sim.state_of(job), sim.jobs[job].exit_code, sim.alive()) == ("failed", 7, [])


def test_a_gang_whose_host_goes_silent_before_the_start_moves_without_running_anywhere():
    sim = four_hosts()
    sim.silent.add("n2")
    job = sim.submit(nodes=3)
    assert not sim.attempts
    sim.cut("n2")
    assert sim.hosts_of(job) == {"n1": 1, "n3": 1, "n4": 1}


def test_one_task_runs_on_each_host_as_it_comes_free_and_one_without_resources_at_once():
    sim = four_hosts()
    busy = sim.submit()
    sim.drain("n4")
    job, command = sim.submit(each_host=True), sim.submit(each_host=True, cpus=0)
    assert (sorted(sim.hosts_of(job)), len(sim.hosts_of(command))) == (["n2", "n3"], 4)
    sim.finish(busy)
    assert sorted(sim.hosts_of(job)) == ["n1", "n2", "n3"]


def test_launch_starts_a_held_job_past_a_booking_or_says_why_not():
    sim = four_hosts()
    sim.submit(time_s=10)
    sim.submit(nodes=4)
    job = sim.submit(hold=True)
    with pytest.raises(Refused, match="n1: waiting for 1 CPU"):
        sim.launch(job, "n1")
    assert sim.state_of(job) == "held"
    sim.launch(job, "n3")
    assert sim.hosts_of(job) == {"n3": 1}


def test_an_offer_is_locked_until_it_is_answered_and_what_is_left_is_filtered(cluster):
    subscription = subscriptions.subscribe(cluster.state, "own", "cy", "own", timeout_s=10)
    cluster.decide()
    (offer_id,) = subscription.open
    waiting = cluster.submit(cpus=3)
    assert cluster.state_of(waiting) == "waiting"
    with pytest.raises(Refused, match="more than offer"):
        accept_offer(cluster.state, subscription, offer_id, [(cluster.request(cpus=3, role="own"), t) for t in "ab"], 5)
    (job,) = accept_offer(cluster.state, subscription, offer_id, [(cluster.request(cpus=0.5, role="own"), "c")], 5)
    cluster.decide()
    assert (job.state, cluster.state_of(waiting), subscription.open) == ("running", "running", {})
    cluster.run_until(6)
    assert [offer.free.cpus_milli for offer, _ in subscription.open.values()] == [500]


@pytest.mark.parametrize("cause", ["not answered in time", "host has gone"])
def test_an_offer_is_rescinded(cluster, cause):
    subscription = subscriptions.subscribe(cluster.state, "own", "cy", "own", timeout_s=10)
    cluster.decide()
    (offer_id,) = subscription.open
    cluster.run_until(10) if "time" in cause else cluster.cut("n1")
    with pytest.raises(Refused, match=f"rescinded.*{cause}"):
        subscriptions.decline(cluster.state, subscription, offer_id, None, 0)
