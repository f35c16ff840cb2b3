"""The seeded random histories, with maintenance windows and members who leave and come back."""

from contextlib import suppress

import pytest

from tests.unit.core.test_random_events import SEEDS, STEPS, History
from workbench.core.jobs import holds, maintenance
from workbench.model.errors import Refused


def operate(history):
    rng, state = history.rng, history.sim.state
    hosts = rng.sample(sorted(state.hosts), rng.randint(1, len(state.hosts)))
    start, windows = history.sim.now + rng.choice([0, 5, 30, 100]), list(state.ledger.windows.values())
    match rng.choice(["book", "book", "extend", "end", "leave", "return"]):
        case "book":
            maintenance.book(state, hosts, start, start + rng.choice([10, 60]), None, "ops", force=rng.random() < 0.5)
        case "extend" if windows:
            maintenance.extend(state, rng.choice(windows), 20, "ops")
        case "end":
            maintenance.end_early(state, hosts, "ops")
        case "leave":
            holds.follow_membership(state, {"bo"}, set())
        case "return":
            holds.follow_membership(state, set(), {"bo"})
    history.sim.decide()


@pytest.mark.parametrize("seed", [*SEEDS[::4], 1493])  # In that one, an offer's tasks would break a quota.
def test_nothing_starts_on_a_closed_host_or_for_a_member_who_has_left(seed):
    history = History(seed)
    sim = history.sim
    for _ in range(STEPS):
        if history.rng.random() < 0.2:
            with suppress(Refused):
                operate(history)
        state = sim.state
        closed = {
            host: each.id for each in state.ledger.windows.values() if each.start <= sim.now for host in each.hosts
        }
        left = {job.id for job in state.jobs.values() if job.held_for}
        before = {(task.job, task.index, task.attempt) for tasks in state.tasks.values() for task in tasks.values()}
        history.step()
        state = sim.state
        for task in (task for tasks in state.tasks.values() for task in tasks.values() if task.order):
            if (task.job, task.index, task.attempt) not in before:
                job, window = state.jobs[task.job], state.ledger.windows.get(closed.get(task.host))
                assert not (job.id in left and job.held_for)
                assert job.shape.per_host or window is None or window.run.end <= sim.now
