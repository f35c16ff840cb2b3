"""The barrier before a gang starts: no rank is launched until every host has its files."""

from workbench.core.scheduler.lease_lifecycle import release
from workbench.core.state import State
from workbench.model.effects import Launch
from workbench.model.lease import Lease
from workbench.model.reasons import Reason


def is_staging(lease: Lease) -> bool:
    """While this holds, nothing of the gang has been launched anywhere."""
    is_gang = lease.job is not None and lease.shape.nodes > 1 and not lease.shape.delegated
    return is_gang and lease.port is None and lease.phase in ("resume", "run")


def on_gang_staged(state: State, lease_id: int, attempt: int, port: int, address: str | None = None) -> None:
    """`port` is free on the first rank's host. It is stored before any rank hears of it."""
    lease = state.ledger.leases.get(lease_id)
    if lease is None or lease.job is None or not is_staging(lease) or state.tasks_under(lease)[0].attempt != attempt:
        return
    lease.port, lease.address = port, address
    state.ledger.changed[lease.id] = lease
    state.changes.effects += [Launch(state.jobs[lease.job], task, lease) for task in state.tasks_under(lease)]


def unstage(state: State, lease: Lease, reason: Reason) -> None:
    """Put a gang that is still staging back in the queue. No host need confirm it, since none has started anything."""
    assert lease.job is not None
    for task in state.tasks_under(lease):
        task.order, task.why = None, reason
        state.move(task, "suspended" if task.checkpoint_on else "waiting")
    lease.paused = state.jobs[lease.job].held
    state.note("job.requeued", f"{lease.name} waits again: {reason}", job=lease.job, lease=lease.id)
    release(state.ledger, lease, again=True)
