"""Which host work is put on."""

import pytest

from tests.unit.core.harness import Sim
from workbench.core.jobs import host_events
from workbench.model.constraints import Constraint
from workbench.model.host import Gpu, Inventory
from workbench.model.request import Dataset, Staged


def gpu_lab(*gpus, **settings):
    sim = Sim(**settings)
    for number, count in enumerate(gpus, 1):
        sim.add_host(f"n{number}", cpus=16, mem_mb=65536, gpus=count)
    return sim


def host_of(sim, job):
    (host,) = sim.hosts_of(job)
    return host


@pytest.mark.parametrize(("placement", "hosts", "state"), [("pack", 3, "running"), ("spread", 12, "waiting")])
def test_small_tasks_leave_the_large_host_whole(placement, hosts, state):
    sim = gpu_lab(8, *[4] * 11, placement=placement)
    assert len(sim.hosts_of(sim.submit(gpus=1, array="1-12"))) == hosts
    assert sim.state_of(sim.submit(gpus=8)) == state


@pytest.mark.parametrize("gpus", [0, 1])
def test_very_many_hosts_are_filled_one_by_one_too(gpus):
    sim = gpu_lab(*[4 * gpus] * 40)
    assert sorted(sim.hosts_of(sim.submit(cpus=4, gpus=gpus, array="1-10")).values()) == [2, 4, 4]


def test_a_fraction_joins_a_gpu_that_is_already_split():
    sim = gpu_lab(1, 2)
    sim.submit(gpus=0.5, hosts=("n2",))
    assert host_of(sim, sim.submit(gpus=0.5)) == "n2"


def test_a_job_gets_the_smallest_gpu_that_satisfies_it():
    sim = gpu_lab(1, 2)
    host_events.on_found(sim.state, "n1", Inventory(16000, 65536, (Gpu("large", 0, 81920),)))
    assert host_of(sim, sim.submit(gpus=1)) == "n2"
    assert host_of(sim, sim.submit(gpus=1, gpu_mem_mb=40000)) == "n1"


def test_work_without_gpus_strands_none():
    sim = gpu_lab(4, 4, 0)
    assert [host_of(sim, sim.submit(cpus=cpus)) for cpus in (16, 8, 8, 4)] == ["n3", "n1", "n2", "n1"]


def test_work_that_ends_together_shares_a_host():
    sim = gpu_lab(4, 4)
    sim.submit(gpus=2, cpus=2, time_s=100, hosts=("n1",))
    sim.submit(gpus=1, time_s=9000, hosts=("n2",))
    assert [host_of(sim, sim.submit(gpus=1, time_s=time_s)) for time_s in (8000, 90)] == ["n2", "n1"]


def test_services_and_constrained_work_still_spread():
    sim = gpu_lab(0, 0, 0)
    sim.apply(count=3)
    assert [host for host, _ in sim.instances()] == ["n1", "n2", "n3"]
    job = sim.submit(array="1-3", constraints=(Constraint("hostname", "MAX_PER", "2"),))
    assert len(sim.hosts_of(job)) == 3


@pytest.mark.parametrize("placement", ["pack", "spread"])
@pytest.mark.parametrize("hosts", [3, 60])
def test_among_equal_hosts_one_that_has_the_data_is_chosen(placement, hosts):
    sim = gpu_lab(*[0] * hosts, placement=placement)
    files = {"staged": Staged("a" * 64, 0, 1), "data": (Dataset("/set", "set", "b" * 64, 1),)}
    sim.finish(sim.submit(hosts=(f"n{hosts}",), **files))
    assert host_of(sim, sim.submit(cpus=16, **files)) == f"n{hosts}"
    assert sim.state_of(sim.submit(**files)) == "running"
