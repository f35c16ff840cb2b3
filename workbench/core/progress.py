"""Move a job on: keep a lease in the queue for its waiting tasks, and end it when none are left."""

from workbench.core.job import Job
from workbench.core.lease import Image, Kind, Lease
from workbench.core.lifecycle import release
from workbench.core.state import State


def new_lease(state: State, job: Job, kind: Kind = "best-effort") -> Lease:
    """Not yet in the ledger. It is bound to tasks when it starts."""
    staged = job.request.staged
    return Lease(
        id=state.ledger.last_id + 1,
        kind=kind,
        shape=job.shape,
        duration_s=job.time_s,
        preempt=job.request.preempt or "never",
        image=Image(staged.manifest, -(-staged.size_bytes // 2**20)) if staged else None,
        name=job.name,
        user=job.user,
        role=job.role,
        nice=job.nice,
        order=job.id,
        job=job.id,
    )


def move_on(state: State, job: Job) -> None:
    state.changes.jobs[job.id] = job
    leases = state.job_leases[job.id]
    if not job.pending:
        withdraw(state, job)
        if not leases:
            _end(state, job)
        return
    throttle = job.request.array.throttle if job.request.array else None
    if job.next_lease is None and not job.held and not job.awaiting and (throttle is None or len(leases) < throttle):
        lease = new_lease(state, job)
        job.next_lease = lease.id
        state.adopt_lease(lease)


def withdraw(state: State, job: Job) -> None:
    """Take the lease that stands for the waiting tasks out of the queue or the calendar."""
    if job.next_lease is not None:
        end_lease(state, state.ledger.leases[job.next_lease], cancelled=True)


def end_lease(state: State, lease: Lease, *, cancelled: bool = False) -> None:
    forget_lease(state, lease)
    release(state.ledger, lease, state="cancelled" if cancelled else "done")
    if lease.shape.within is not None and (reservation := state.ledger.leases.get(lease.shape.within)):
        release_if_vacated(state, reservation)


def forget_lease(state: State, lease: Lease) -> None:
    if lease.job is not None:
        del state.job_leases[lease.job][lease.id]
        if state.jobs[lease.job].next_lease == lease.id:
            state.jobs[lease.job].next_lease = None


def release_if_vacated(state: State, reservation: Lease) -> None:
    """A reservation that is over frees its resources once the last job in it has gone."""
    spaces = state.ledger.calendar.inner.get(reservation.id, {}).values()
    if reservation.phase == "shutdown" and not any(space.leases for space in spaces):
        release(state.ledger, reservation, state="cancelled" if reservation.reason else "done")


def drop_waiting_tasks(state: State, job: Job, reason: str) -> None:
    """Cancel every task that holds nothing on a host. The caller moves the job on."""
    tasks = state.tasks[job.id]
    state.changes.whole_jobs.add(job.id)
    for task in tasks.values():
        if task.lease is None:
            job.pending.remove(task.index)
    if job.pending:
        job.recount("waiting", "cancelled", len(job.pending))
        job.skipped.take_all(job.pending)
        job.reason = job.reason or reason
    for task in list(tasks.values()):
        if task.lease is None:
            drop_task(state, job, task.index, reason)
    for lease in list(state.job_leases[job.id].values()):
        if not lease.has_started:
            drop_lease(state, job, lease, reason)


def drop_lease(state: State, job: Job, lease: Lease, reason: str) -> None:
    for index in lease.tasks:
        drop_task(state, job, index, reason)
    end_lease(state, lease, cancelled=True)


def drop_task(state: State, job: Job, index: int, reason: str) -> None:
    task = state.tasks[job.id].pop(index)
    task.reason, task.ended_at, task.lease = reason, state.clock, None
    task.checkpoint_on = None  # A retry runs from the start.
    state.move(task, "cancelled")
    job.reason = job.reason or reason


def _end(state: State, first: Job) -> None:
    """End a job, and those that waited for it in vain. A loop, since a chain of jobs may be long."""
    ending = [first]
    while ending:
        job = ending.pop()
        job.ended_at, job.held = state.clock, False
        if job.state == "succeeded":
            job.exit_code, job.reason = 0, None
        state.changes.jobs[job.id] = job
        state.note(f"job.{job.state}", f"{job.name}: {job.reason or 'succeeded'}", job=job.id)
        del state.jobs[job.id], state.tasks[job.id], state.job_leases[job.id]
        for dependent_id in sorted(state.dependents.pop(job.id, ())):
            dependent = state.jobs.get(dependent_id)
            if dependent is None or job.id not in dependent.awaiting or dependent in ending:
                continue
            dependent.awaiting.remove(job.id)
            if job.state == "succeeded":
                move_on(state, dependent)
            else:
                drop_waiting_tasks(state, dependent, f"job {job.id}, which it had to follow, did not succeed")
                ending.append(dependent)
