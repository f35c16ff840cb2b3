"""What users do to jobs that are in the queue. Whatever can be refused is checked before anything changes."""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from workbench.core.jobs.admission import check_can_ever_run, check_is_no_service
from workbench.core.jobs.dependencies import bind, check_has_succeeded
from workbench.core.jobs.executor import stop_job, stop_tasks
from workbench.core.jobs.job_lifecycle import drop_lease, drop_task, reconcile_job, withdraw
from workbench.core.state import State
from workbench.model.effects import Signal
from workbench.model.errors import Refused
from workbench.model.index_ranges import Indexes
from workbench.model.job import UNSUCCESSFUL, HoldCause, Job, Task
from workbench.model.reasons import Reason


def cancel(state: State, job: Job, index: int | None, user: str) -> None:
    """Cancel a job, or one task of it. What has ended stays as it is."""
    if job.id not in state.jobs:
        return
    reason = Reason("cancelled", f"cancelled by {user}")
    if index is None or not job.has_separate_tasks:
        state.note("job.cancelling", f"{job.name} {reason}", user=user, job=job.id)
        stop_job(state, job, "cancelled", reason)
        return
    task = state.tasks[job.id].get(index)
    if task is not None and task.lease is not None:
        lease = state.ledger.leases[task.lease]
        if lease.has_started:
            stop_tasks(state, lease, "cancelled", reason)
        else:
            drop_lease(state, job, lease, reason)
    elif index in job.pending or index in job.gated:
        (job.gated if index in job.gated else job.pending).remove(index)
        state.tasks[job.id].setdefault(index, Task(job.id, index))
        drop_task(state, job, index, reason)
    else:
        return
    state.note("job.cancelling", f"task {job.id}.{index} of {job.name} {reason}", user=user, job=job.id)
    reconcile_job(state, job)


def requeue(state: State, job: Job, index: int, attempt: int, user: str) -> None:
    """Stop that attempt, and run the task again from its start however the attempt ends. It uses no retry."""
    check_is_no_service(job)
    task = state.tasks.get(job.id, {}).get(index)
    if job.request.requeue is False:
        raise Refused(f"Job {job.id} asked not to be requeued.")
    if job.shape.delegated:
        raise Refused(f"Job {job.id} is with the scheduler of {job.shape.partition}, where it cannot be requeued.")
    if task is not None and (task.attempt > attempt or task.reason_code == "requeue_asked"):
        return
    if task is None or task.lease is None or task.order is None or task.order == "stop":
        raise Refused(f"Job {job.id} is not running, or is already being stopped.")
    stop_tasks(state, state.ledger.leases[task.lease], "waiting", Reason("requeue_asked", f"requeued by {user}"))


def check_can_hold(state: State, job: Job) -> None:
    check_is_no_service(job)
    if job.id not in state.jobs:
        raise Refused(f"Job {job.id} has ended as {job.state}.")
    leases = state.job_leases[job.id].values()
    if "waiting" not in job.counts and all(lease.has_started for lease in leases):
        raise Refused(f"Job {job.id} has no task that waits. To stop what runs, cancel it.")
    if any(lease.is_guaranteed for lease in leases):
        raise Refused(f"Job {job.id} is booked for a fixed time, so it cannot be held. Cancel it instead.")


def set_held(
    state: State, job: Job, held: bool, user: str | None, *, by_admin: bool = False, held_for: HoldCause | None = None
) -> None:
    if job.id not in state.jobs or (job.held == held and not job.held_for and (job.held_by_admin or not by_admin)):
        return
    cause = "it was found running" if job.held_for == "restore" else f"{job.user} is back"
    job.held, job.held_by_admin, job.held_for = held, by_admin, held_for
    state.changes.jobs[job.id] = job
    if held and not any(lease.is_guaranteed for lease in state.job_leases[job.id].values()):
        withdraw(state, job)
    for lease in state.job_leases[job.id].values():
        if lease.is_guaranteed and not lease.has_started:  # It keeps its booking, and may miss it.
            lease.paused, state.ledger.changed[lease.id], state.ledger.needs_replan = held, lease, True
        elif not lease.has_started:
            with state.ledger.dequeued(lease):
                lease.paused = held
    for task in state.tasks[job.id].values() if job.shape.delegated else ():
        if task.state == "waiting" and task.order == "run":
            state.changes.effects.append(Signal(job, task, "hold" if held else "release"))
    verb = "held" if held else "released"
    words = f"{verb} by {user}" if user else f"is {job.hold_words}" if held else f"released, since {cause}"
    state.note(f"job.{verb}", f"{job.name} {words}", user=user, job=job.id)
    state.changes.whole_jobs.add(job.id)
    reconcile_job(state, job)


class Retry(Struct):
    job: Job
    tasks: Sequence[Task]
    """The stored tasks that are to run again."""
    indexes: set[int] | None
    """Which of those that were cancelled before any launch are to run. None for all."""
    ended: Mapping[int, Job]
    """The ended jobs that it had to follow."""


def retry(state: State, retries: Sequence[Retry], user: str) -> None:
    """`retries` ascend by job, so that a chain of jobs can be retried in one go."""
    revived = {each.job.id for each in retries}
    for each in retries:
        _check_can_retry(state, each, revived)
    for each in retries:
        _queue_again(state, each, user)


def _check_can_retry(state: State, retry: Retry, revived: set[int]) -> None:
    job, skipped = retry.job, retry.job.skipped
    check_is_no_service(job)
    if not retry.tasks and not (skipped if retry.indexes is None else any(index in skipped for index in retry.indexes)):
        raise Refused(
            f"There is nothing to retry in job {job.id}: only what failed, timed out or was cancelled runs again."
        )
    within = job.shape.within
    if within is not None and (within not in state.ledger.leases or state.ledger.leases[within].phase == "shutdown"):
        raise Refused(f"Job {job.id} ran in reservation {within}, which has ended. Submit it again.")
    check_can_ever_run(state, job.shape, job.role)
    if job.id not in state.jobs:
        # Jobs that are retried along with it will be live again, so they count as not having ended.
        ended = {
            number: replace(other, ended_at=None) if number in revived else other
            for number, other in retry.ended.items()
        }
        bind(state, replace(job), ended, again=True)
    elif job.paired_with is not None and (other := state.jobs.get(job.paired_with) or retry.ended.get(job.paired_with)):
        unlaunched = (index for index in skipped if retry.indexes is None or index in retry.indexes)
        check_has_succeeded(state, job, other, [*unlaunched, *(task.index for task in retry.tasks)])


def _queue_again(state: State, retry: Retry, user: str) -> None:
    job = retry.job
    if job.id not in state.jobs:
        bind(state, job, retry.ended, again=True)
        job.ended_at = None
        state.adopt_job(job)
    revived = job.skipped
    if retry.indexes is not None:
        revived = Indexes([(index, index + 1, 1) for index in sorted(retry.indexes) if index in job.skipped])
        for index in revived:
            job.skipped.remove(index)
    job.recount("cancelled", "waiting", len(revived))
    job.pending.take_all(revived)
    for task in retry.tasks:
        state.tasks[job.id][task.index] = task
        task.failures, task.resumes, task.why, task.failed_on = 0, 0, None, []
        if task.index in job.unsuccessful:
            job.unsuccessful.remove(task.index)
        state.move(task, "waiting")
        job.pending.add(task.index)
    if job.counts.keys().isdisjoint(UNSUCCESSFUL):
        job.why = job.exit_code = job.failed_index = job.advice = None
    state.changes.whole_jobs.add(job.id)
    state.note("job.retried", f"{job.name} queued again by {user}", user=user, job=job.id)
    reconcile_job(state, job)
