"""Jobs whose hosts, partitions or controller change under them."""

import pytest
from msgspec.structs import replace

from tests.unit.core.harness import START, Sim
from workbench.model.cluster import Partition
from workbench.model.errors import Refused


@pytest.fixture
def pair(cluster):
    cluster.add_host("n2")
    return cluster


def test_modify_takes_the_time_limit_of_the_partition_that_the_job_is_in(pair):
    partitions = {
        "long": Partition(hosts=("n1",), max_time_s=36_000),
        "short": Partition(hosts=("n3",), max_time_s=3600),
    }
    pair.add_host("n3", cpus=8)
    pair.configure(partitions=partitions)
    job = pair.submit(partition="long,short", cpus=8, time_s=600)
    assert pair.jobs[job].shape.partition == "short"
    with pytest.raises(Refused, match="allows 1h"):
        pair.modify(job, time_s=9 * 3600)


def test_a_job_can_be_modified_once_a_host_that_it_excluded_has_left(pair):
    job = pair.submit(exclude=("n2",), hold=True, name="old", command=("fit.py",))
    pair.configure(hosts=pair.cluster.hosts[:1])
    pair.modify(job, cpus_milli=2000, name=None)
    assert (pair.jobs[job].shape.cpus_milli, pair.jobs[job].name) == (2000, "fit.py")


def test_an_idle_host_takes_work_after_another_has_shrunk_under_a_job(pair):
    pair.check_round = lambda changes: None  # The host is overcommitted on purpose.
    pair.submit(cpus=4, hosts=("n1",))
    pair.configure(hosts=(replace(pair.cluster.hosts[0], cpus_milli=1000), pair.cluster.hosts[1]))
    pair.restart()
    assert pair.hosts_of(pair.submit(cpus=2)) == {"n2": 1}


def test_elapsed_time_leaves_out_the_controllers_downtime(cluster):
    job = cluster.submit()
    cluster.silent.add("n1")
    cluster.now += 10
    cluster.end(cluster.alive()[0], "exited", 0)
    cluster.silent.clear()
    cluster.restart(down_s=1000)
    assert cluster.jobs[job].ended_at == START + 10


def test_a_task_whose_checkpoint_is_on_a_dead_host_starts_afresh():
    cluster = Sim()
    cluster.add_host("n1")
    job = cluster.submit(cpus=4, time_s=5000, preempt="checkpoint")
    cluster.reserve(at=500, time_s=50_000, cpus=4)
    cluster.run_until(600)
    assert cluster.state_of(job) == "suspended"
    cluster.cut("n1")
    cluster.declare_dead("n1")
    cluster.add_host("n2", cpus=8)
    cluster.run_until(700)
    assert [(attempt.host, attempt.resumed) for attempt in cluster.alive()] == [("n2", False)]


def test_a_reservation_of_gpus_runs_a_job_on_each():
    cluster = Sim()
    cluster.add_host("n1", gpus=2)
    request = replace(cluster.request(command=(), gpus=2, now=True, time_s=600), cpus_milli=None)
    cluster.request, usual = lambda **_: request, cluster.request
    reservation = cluster.reserve()
    cluster.request = usual
    assert cluster.running(cluster.submit(array="0-1", gpus=1, within=reservation)) == [0, 1]
