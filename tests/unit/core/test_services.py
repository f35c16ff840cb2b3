import pytest

from tests.unit.core.harness import START, Sim
from workbench.core.scheduler import explain
from workbench.core.services import deployment
from workbench.model.cluster import Amounts
from workbench.model.constraints import make_constraint
from workbench.model.errors import Conflict, InputError, Refused
from workbench.model.service import Definition
from workbench.model.service_instance import Check, Port

CHECKED = {"health_checks": (Check(),)}


def lab(hosts=3, **settings):
    sim = Sim(**settings)
    for number in range(1, hosts + 1):
        sim.add_host(f"n{number}", attributes={"rack": "ab"[number % 2]})
    return sim


def versions(sim):
    return [version for _, version in sim.instances()]


def attempts_of(sim, version):
    return [each for each in sim.alive() if sim.jobs[each.job].request.command == (version,)]


def pass_checks(sim, version):
    for attempt in attempts_of(sim, version):
        sim.check(attempt, True)


def crash(sim, attempt):
    sim.end(attempt, "exited", 1)
    sim.decide()


def roll_back(sim):
    deployment.rollback(sim.state, sim.state.services["/web"], "ada", sim.token())
    sim.decide()


@pytest.mark.parametrize(
    ("wanted", "minimum", "over", "bounds"),
    [
        (4, 1, 1, (4, 8)),
        (4, 0.5, 0, (2, 4)),
        (3, 0.7, 0, (3, 4)),
        (10, 0.8, 0.2, (8, 12)),
        (1, 0, 0, (0, 1)),
        (25, 0.28, 0, (7, 25)),
    ],
)
def test_the_floor_and_ceiling_of_an_upgrade(cluster, wanted, minimum, over, bounds):
    assert Definition(request=cluster.request(), min_health=minimum, max_over=over).bounds(wanted) == bounds


def test_a_per_host_service_follows_hosts_and_their_attributes():
    sim = lab()
    sim.apply(count=None, constraints=(make_constraint("rack", "IS", "b"),))
    assert sim.instances() == [("n1", "v1"), ("n3", "v1")]
    first, second, third = sim.cluster.hosts
    sim.configure(hosts=(first, type(second)(name="n2", attributes={"rack": "b"})))
    sim.decide()
    assert sim.instances() == [("n1", "v1"), ("n2", "v1")] and third.name not in sim.state.hosts


def test_a_per_host_service_cannot_be_scaled_or_spread():
    sim = lab()
    sim.apply(count=None, constraints=(make_constraint("hostname", "UNIQUE"),))
    with pytest.raises(Refused, match="cannot be scaled"):
        deployment.scale(sim.state, sim.state.services["/web"], 2, "ada")
    with pytest.raises(InputError, match="only choose hosts"):
        sim.apply(count=None, constraints=(make_constraint("rack", "GROUP_BY"),))


def test_it_gets_a_new_host_and_the_next_free_room_before_waiting_jobs():
    sim = lab(hosts=1)
    job = sim.submit(array="0-99")
    sim.apply(count=None, cpus=2)
    (lease,) = sim.ledger.waiting_services()
    assert explain.waiting_reason(sim.ledger, lease).text.startswith("waiting for 2 CPUs; free: 0 CPUs")
    sim.add_host("n2")
    assert sim.instances() == [("n2", "v1")] and sim.hosts_of(job) == {"n1": 4, "n2": 2}
    sim.finish(job, 0)
    sim.finish(job, 1)
    assert sim.instances() == [("n1", "v1"), ("n2", "v1")]


def test_it_preempts_only_work_that_chose_a_mode():
    sim = lab(hosts=2, shutdown_time_s=5)
    guaranteed, willing = sim.submit(cpus=4), sim.submit(cpus=4, preempt="requeue")
    sim.apply(count=None)
    sim.run_until(5)
    assert (sim.instances(), sim.state_of(guaranteed), sim.state_of(willing)) == ([("n2", "v1")], "running", "waiting")


def test_it_leaves_exclusive_jobs_and_whole_host_bookings_possible():
    sim = Sim()
    sim.add_host("n1", cpus=1)
    sim.apply(count=None, cpus=0.25)
    job = sim.submit(exclusive=True, time_s=10)
    booking = sim.reserve(at=50, time_s=100, exclusive=True)
    assert sim.state_of(job) == "running"
    with pytest.raises(Conflict) as conflict:
        sim.reserve(at=60, time_s=100, exclusive=True)
    assert conflict.value.leases == [booking]
    inside = sim.submit(within=booking, cpus=0.25, array="0-9")
    sim.run_until(50)
    assert sim.running(inside) == [0, 1, 2] and sim.instances() == [("n1", "v1")]


def test_it_uses_its_roles_reserve_on_a_full_host():
    sim = Sim()
    sim.add_host("n1", reserved={"ops": Amounts(500, 0)})
    sim.submit(cpus=3.5)
    sim.apply(count=None, cpus=0.5, role="ops")
    assert sim.instances() == [("n1", "v1")]


def test_it_stays_on_a_draining_host_until_the_other_work_has_left():
    sim = lab(hosts=1)
    job = sim.submit()
    sim.apply(count=None)
    sim.drain("n1")
    assert sim.instances()
    sim.finish(job)
    assert not sim.instances()


def test_a_crashed_instance_keeps_its_room_through_a_growing_backoff():
    sim = lab(hosts=1)
    sim.apply(count=None, cpus=4, strategy={"backoff_s": 10, "backoff_factor": 2})
    job = sim.submit()
    for restart_at in (10, 30, 70):
        crash(sim, sim.alive()[0])
        sim.run_until(restart_at - 1)
        assert not sim.alive()
        sim.run_until(restart_at)
        assert sim.instances() == [("n1", "v1")]
    assert sim.state_of(job) == "waiting"


def test_a_per_host_upgrade_goes_host_by_host_halts_and_rolls_back():
    sim = lab()
    sim.apply(count=None, instance=CHECKED)
    sim.apply(count=None, instance=CHECKED, command=("v2",))
    assert versions(sim) == ["v2", "v1", "v1"]
    pass_checks(sim, "v2")
    assert versions(sim) == ["v2", "v2", "v1"]
    sim.check(attempts_of(sim, "v2")[-1], False, "HTTP 500")
    untouched = attempts_of(sim, "v1")
    sim.restart()
    sim.run_until(100)
    assert versions(sim) == ["v2", "v2", "v1"] and "HTTP 500" in sim.state.services["/web"].halted
    roll_back(sim)
    for _ in range(2):
        pass_checks(sim, "v1")
    assert versions(sim) == ["v1", "v1", "v1"] and untouched[0] in sim.alive()


def test_a_counted_upgrade_keeps_its_floor_and_its_ceiling():
    sim, strategy = lab(), {"min_health": 0.5, "max_over": 0}
    sim.apply(count=4, instance=CHECKED, strategy=strategy)
    pass_checks(sim, "v1")
    sim.apply(count=4, instance=CHECKED, strategy=strategy, command=("v2",))
    assert sorted(versions(sim)) == ["v1", "v1", "v2", "v2"]
    sim.check(attempts_of(sim, "v2")[0], True)
    assert sorted(versions(sim)) == ["v1", "v2", "v2", "v2"]
    for _ in range(2):
        pass_checks(sim, "v2")
    assert versions(sim) == ["v2"] * 4 and sim.state.services["/web"].stable is None


def test_a_version_that_exits_at_once_replaces_nothing_and_the_old_one_is_kept_up():
    sim = lab()
    sim.apply(count=2)
    sim.run_until(10)
    sim.apply(count=2, command=("v2",))
    crash(sim, attempts_of(sim, "v1")[0])
    for second in range(11, 40):
        for attempt in attempts_of(sim, "v2"):
            crash(sim, attempt)
        sim.run_until(second)
    assert len(attempts_of(sim, "v1")) == 2


def test_scaling_down_takes_from_the_fullest_rack_and_the_same_file_changes_nothing():
    sim, spread = lab(hosts=2), (make_constraint("rack", "GROUP_BY", "2"),)
    sim.apply(count=5, constraints=spread)
    before = sim.alive()
    sim.apply(count=5, constraints=spread)
    assert sim.alive() == before
    sim.apply(count=2, constraints=spread)
    assert sim.instances() == [("n1", "v1"), ("n2", "v1")]


def test_a_fixed_port_is_one_to_a_host():
    sim = lab(hosts=2)
    sim.apply(count=3, instance={"ports": (Port(8080),), "require_ports": True})
    (lease,) = sim.ledger.waiting_services()
    assert len(sim.alive()) == 2 and "port 8080" in explain.waiting_reason(sim.ledger, lease).text


def test_an_instance_on_a_silent_host_is_replaced_when_its_strategy_says_so():
    sim = lab(hosts=2)
    sim.apply(strategy={"inactive_after_s": 60, "expunge_after_s": 600})
    sim.cut("n1")
    sim.run_until(59)
    assert len(sim.alive()) == 1
    sim.run_until(60)
    assert len(sim.alive()) == 2
    sim.reconnect("n1")
    assert sim.instances() == [("n1", "v1")]


def test_a_counted_instance_leaves_a_draining_host_once_its_replacement_is_up():
    sim = lab(hosts=2)
    sim.apply()
    sim.drain("n1")
    assert len(sim.alive()) == 2
    sim.run_until(3)
    assert sim.instances() == [("n2", "v1")]


def test_bookings_plan_around_a_service():
    sim = lab(hosts=1)
    sim.apply(cpus=2)
    with pytest.raises(Conflict, match="service /web"):
        sim.reserve(at=10**7, time_s=60, cpus=3)
    job = sim.submit(cpus=3)
    assert not sim.ledger.leases[sim.jobs[job].next_lease].plan
    deployment.remove(sim.state, sim.state.services["/web"], "ada")
    sim.decide()
    assert sim.jobs[job].started_at == START and not sim.state.services
