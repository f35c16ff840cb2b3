"""`--from`: a job stays out of the queue until the files that it takes from earlier jobs are at hand."""

from workbench.core.jobs.job_lifecycle import drop_waiting_tasks, reconcile_job
from workbench.core.state import State
from workbench.model.job import Job, Task
from workbench.model.reasons import Reason
from workbench.model.request import Staged


def on_inputs_gathered(state: State, job: Job, files: Staged) -> None:
    job.gathered = files
    reconcile_job(state, job)


def on_inputs_failed(state: State, job: Job, reason: Reason, advice: str | None) -> None:
    """As with `--after`, it is cancelled if a source did not succeed. Otherwise its first task fails."""
    if reason.code != "dependency_failed" and job.pending:
        index = job.pending.pop_lowest()
        task = state.tasks[job.id].pop(index, None) or Task(job.id, index)
        task.why, task.ended_at = reason, state.clock
        state.move(task, "failed")
        job.unsuccessful.add(index)
    job.why, job.advice, job.awaiting = reason, advice, []
    drop_waiting_tasks(state, job, reason)
    reconcile_job(state, job)
