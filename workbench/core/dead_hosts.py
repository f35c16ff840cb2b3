"""Give up on a silent host's tasks when an operator says so, and remember them in case it comes back."""

from collections.abc import Callable

from workbench.core.effects import TaskReported
from workbench.core.host import StaleAttempt
from workbench.core.job import Job, Task
from workbench.core.outcomes import on_task_reported
from workbench.core.state import State
from workbench.core.words import counted


def declare_dead(state: State, name: str, user: str, key_of: Callable[[Job, Task], str]) -> None:
    """`key_of` gives the name by which the host knows a task's current attempt."""
    tasks = list({task.id: task for task in state.tasks_on(name)}.values())
    stale = [StaleAttempt(key_of(state.jobs[task.job], task), state.jobs[task.job].account or "") for task in tasks]
    state.dead_hosts[name] = [*state.dead_hosts.get(name, ()), *stale]
    _changed(state, name)
    state.note("host.dead", f"{name} was declared dead, with {counted(len(tasks), 'task')}", user=user, host=name)
    for task in tasks:
        news = TaskReported(attempt=task.attempt, state="ended", cause="lost", detail=f"{user} declared {name} dead")
        on_task_reported(state, task.job, task.index, news)


def on_cleared(state: State, name: str) -> None:
    """The host has confirmed that nothing is left of its stale attempts."""
    stale = state.dead_hosts.pop(name)
    _changed(state, name)
    state.note("host.returned", f"{name} is back, and clear of {counted(len(stale), 'stale task')}", host=name)


def _changed(state: State, name: str) -> None:
    state.changes.has_dead_hosts = True
    state.changes.hosts[name] = state.hosts[name]
