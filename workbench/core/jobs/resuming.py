"""`--resume`: tasks that were checkpointed at their time limit wait again, to go on from there."""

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
    """Under a new lease, with the whole time limit again."""
    slots, is_delegated = lease.slots, job.shape.delegated
    for task in tasks:
        task.resumes += 1
        task.checkpoint_on, task.lease = task.host, None
        words = f"checkpointed at its time limit, for resumption {task.resumes} of {job.request.resume}"
        task.why = Reason("checkpointed", words)
        state.move(task, "waiting")
        state.note("task.checkpointed", f"{job.name} was {words}", task=task)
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
