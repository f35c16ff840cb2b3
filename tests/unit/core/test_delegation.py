import pytest

from tests.unit.core.harness import Sim
from workbench.model.cluster import Partition
from workbench.model.errors import Refused


@pytest.fixture
def sim():
    sim = Sim(partitions={"lab": Partition(hosts=("n1",), default=True), "campus": Partition(hosts=("campus",))})
    sim.add_host("n1")
    sim.add_host("campus", delegated=True)
    return sim


def test_tasks_are_handed_over_at_once_and_wait_there(sim):
    array, gang = sim.submit(partition="campus", cpus=64, array="0-9%2"), sim.submit(partition="campus", nodes=3)
    assert (sim.hosts_of(array), sim.hosts_of(gang)) == ({"campus": 10}, {"campus": 3})
    assert sim.jobs[array].counts == {"waiting": 10}
    sim.restart()
    sim.hold(array)
    assert all(attempt.held for attempt in sim.alive() if attempt.job == array)
    sim.cancel(array)
    assert sim.state_of(array) == "cancelled"


def test_a_job_runs_in_the_lab_if_it_can_start_now_and_otherwise_goes_on(sim):
    first, second, too_large = (sim.submit(partition="lab,campus", cpus=cpus) for cpus in (3, 3, 9))
    follower = sim.submit(partition="lab,campus", cpus=3, after=sim.after(first))
    assert [sim.jobs[job].shape.partition for job in (first, second, too_large)] == ["lab", "campus", "campus"]
    sim.finish(first)
    assert sim.hosts_of(follower) == {"n1": 1}


def test_a_job_with_a_port_waits_for_the_lab_where_it_can_be_reached(sim):
    sim.submit(cpus=3)
    assert sim.jobs[sim.submit(partition="lab,campus", cpus=3, ports=("auto",))].shape.partition == "lab"


def test_what_needs_the_calendar_is_refused(sim):
    for request in (sim.reserve, sim.submit):
        with pytest.raises(Refused, match="another scheduler runs partition campus"):
            request(partition="campus", at=100, time_s=100)
    with pytest.raises(Refused, match="A service"):
        sim.apply(partition="campus")
    sim.apply(count=None)
    assert sim.instances() == [("n1", "v1")]
