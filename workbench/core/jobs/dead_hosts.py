"""Give up on a silent host's tasks when an operator says so, and remember them in case it comes back."""

from collections.abc import Callable

from workbench.core.jobs import gangs
from workbench.core.jobs.executor import stop_tasks
from workbench.core.jobs.task_reports import on_task_reported
from workbench.core.state import State
from workbench.model.effects import TaskReported
from workbench.model.host import StaleAttempt
from workbench.model.job import Job, Task
from workbench.model.lease import Lease
from workbench.model.reasons import Reason
from workbench.model.wording import counted


def declare_dead(state: State, name: str, user: str, key_of: Callable[[Job, Task], str]) -> None:
    """`key_of` gives the name by which the host knows a task's current attempt."""
    tasks = list({task.id: task for task in state.tasks_on(name)}.values())
    stale = [StaleAttempt(key_of(state.jobs[task.job], task), state.jobs[task.job].account or "") for task in tasks]
    state.dead_hosts[name] = [*state.dead_hosts.get(name, ()), *stale]
    _changed(state, name)
    state.note("host.dead", f"{name} was declared dead, with {counted(len(tasks), 'task')}", user=user, host=name)
    for task in tasks:
        report = TaskReported(attempt=task.attempt, state="ended", cause="lost", detail=f"{user} declared {name} dead")
        on_task_reported(state, task.job, task.index, report)
    for lease in resuming_from(state, name):
        _start_afresh(
            state, lease, Reason("checkpoint_lost", f"its checkpoint was lost with {name}, so it starts afresh")
        )


def on_checkpoint_deleted(state: State, name: str, job: int, index: int) -> None:
    reason = Reason("checkpoint_lost", f"its checkpoint was deleted on {name}, so it starts afresh")
    for lease in resuming_from(state, name):
        if any((task.job, task.index) == (job, index) for task in state.tasks_under(lease)):
            _start_afresh(state, lease, reason)


def resuming_from(state: State, name: str) -> list[Lease]:
    """The leases that cannot run until a checkpoint has come from this host."""
    return [
        lease
        for lease in state.ledger.leases.values()
        if lease.saved_on
        and any(
            task.checkpoint_on == name and (task.order is None or task.started_at is None)
            for task in state.tasks_under(lease)
        )
    ]


def _start_afresh(state: State, lease: Lease, reason: Reason) -> None:
    """All the ranks of a gang do, since their checkpoints belong together."""
    tasks = state.tasks_under(lease)
    for task in tasks:
        task.checkpoint_on = None
    state.note("job.restarting", f"{lease.name}: {reason}", job=lease.job, lease=lease.id)
    if not lease.has_started:
        with state.ledger.dequeued(lease):
            lease.saved_on, lease.done_s = [], 0
        for task in tasks:
            task.why = reason
            state.move(task, "waiting")
        return
    lease.saved_on, lease.done_s = [], 0
    if gangs.is_staging(lease):
        gangs.unstage(state, lease, reason)
    else:
        stop_tasks(state, lease, "waiting", reason)


def on_cleared(state: State, name: str) -> None:
    """The host has confirmed that nothing is left of its stale attempts."""
    stale = state.dead_hosts.pop(name)
    _changed(state, name)
    state.note("host.returned", f"{name} is back, and clear of {counted(len(stale), 'stale task')}", host=name)


def _changed(state: State, name: str) -> None:
    state.changes.has_dead_hosts = True
    state.changes.hosts[name] = state.hosts.get(name)
