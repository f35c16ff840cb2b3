"""Tasks that wait again with their whole time limit: by `--resume` at that limit, or because a user requeued them."""

from workbench.core.jobs.job_lifecycle import end_lease, new_lease, reconcile_job
from workbench.core.state import State
from workbench.model.job import Job, Task
from workbench.model.lease import Lease
from workbench.model.reasons import Reason


def is_resuming(job: Job, tasks: list[Task]) -> bool:
    """Whether one has reached the time limit. A gang's other ranks may then fail, having lost their peer."""
    if not job.request.resume or any("cancelled" in (task.state, task.fate) for task in tasks):
        return False
    return any(task.reason_code == "time_limit" and task.resumes < job.request.resume for task in tasks)


def queue_to_resume(state: State, job: Job, lease: Lease, tasks: list[Task]) -> None:
    for task in tasks:
        task.resumes += 1
        task.checkpoint_on = task.host
        words = f"checkpointed at its time limit, for resumption {task.resumes} of {job.request.resume}"
        task.why = Reason("checkpointed", words)
        state.note("task.checkpointed", f"{job.name} was {words}", task=task)
    _queue_again(state, job, lease, tasks)


def requeue(state: State, job: Job, lease: Lease, tasks: list[Task]) -> None:
    """A script counts on finding its files again, so a sandbox that it worked in goes along."""
    has_run = job.request.script is not None and all(task.started_at is not None for task in tasks)
    for task in tasks:
        if has_run and tasks[0].workdir == tasks[0].sandbox:
            task.checkpoint_on, task.keeps_files = task.host, task.workdir == task.sandbox
        elif task.checkpoint_on is not None and task.started_at is not None:
            task.checkpoint_on = task.host
        state.note("task.requeued", f"{job.name} was {task.reason} on {task.host}", task=task)
    _queue_again(state, job, lease, tasks)


def _queue_again(state: State, job: Job, lease: Lease, tasks: list[Task]) -> None:
    slots, is_delegated = (
        lease.slots if tasks[0].checkpoint_on == tasks[0].host else lease.saved_on,
        job.shape.delegated,
    )
    for task in tasks:
        task.lease = None
        state.move(task, "waiting")
        if is_delegated:
            job.pending.add(task.index)
    end_lease(state, lease)
    if not is_delegated:
        following = new_lease(state, job)
        following.tasks, following.saved_on, following.paused = [task.index for task in tasks], slots, job.held
        following.shape = lease.shape if job.pinned else job.shape
        for task in tasks:
            task.lease = following.id
        state.adopt_lease(following)
    reconcile_job(state, job)
