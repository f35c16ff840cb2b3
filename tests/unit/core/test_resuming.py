"""`--resume`, and the advice for a task that has died of a limit."""

import pytest

from tests.unit.core.harness import Sim
from workbench import InputError


@pytest.fixture
def sim():
    sim = Sim()
    sim.add_host("n1")
    sim.add_host("n2")
    return sim


def test_each_task_has_the_whole_limit_again_until_its_resumptions_are_spent(sim):
    job = sim.submit(time_s=100, resume=2, array="0-1")
    sim.run_until(150)
    sim.finish(job, 1)
    sim.restart()
    sim.run_until(1000)
    assert [each.resumed for each in sim.attempts.values() if each.index == 0] == [False, True, True]
    assert all(each.limit_s >= 100 for each in sim.attempts.values())
    assert sim.jobs[job].counts == {"timed_out": 1, "succeeded": 1}
    assert sim.jobs[job].advice.endswith(f"`workbench rerun {job} --failed --resume 5`.")


def test_a_rank_that_has_saved_leaves_the_others_their_time_to_save(sim):
    job = sim.submit(time_s=100, resume=1, nodes=2)
    first, second = sim.alive()
    sim.end(first, "time_limit", 0)
    sim.decide()
    assert sim.alive() == [second]
    sim.finish(job, 1, exit_code=1)  # It has lost its peer.
    sim.run_until(10)
    assert [(each.number, each.resumed) for each in sim.alive()] == [(2, True)] * 2


def test_a_failure_or_a_cancellation_is_not_resumed(sim):
    failing, cancelled = (sim.submit(time_s=100, resume=5) for _ in range(2))
    sim.finish(failing, exit_code=1)
    sim.slow = True
    sim.cancel(cancelled)
    sim.run_until(1000)
    assert (sim.jobs[failing].state, sim.jobs[cancelled].state, len(sim.attempts)) == ("failed", "cancelled", 2)
    with pytest.raises(InputError, match="needs --time"):
        sim.submit(resume=1)


@pytest.mark.parametrize(
    ("fields", "cause", "ending"),
    [
        ({"mem_mb": 1024}, "memory_limit", "`workbench rerun 1 --mem 2G`."),
        ({"mem_mb": 6000}, "memory_limit", "`workbench rerun 1 --mem 8G`."),
        ({"mem_mb": 8192}, "memory_limit", "No host has more."),
        ({"time_s": 1800}, "time_limit", "`workbench rerun 1 --time 1h`."),
    ],
)
def test_advice_asks_for_no_more_than_a_host_has(sim, fields, cause, ending):
    job = sim.submit(**fields)
    sim.end(sim.alive()[0], cause, 143)
    sim.decide()
    assert sim.jobs[job].advice.endswith(ending)
