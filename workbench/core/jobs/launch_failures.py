"""Attempts that never started: drain a host that fails them all, and give their tasks another place."""

from msgspec.structs import replace

from workbench.core.jobs import failing_hosts
from workbench.core.jobs.executor import stop_tasks
from workbench.core.jobs.host_events import set_drained
from workbench.core.jobs.job_lifecycle import drop_waiting_tasks
from workbench.core.scheduler.lease_lifecycle import release
from workbench.core.state import State
from workbench.model.effects import TaskReported
from workbench.model.job import Job, Task
from workbench.model.lease import Lease
from workbench.model.reasons import Reason

FAILURES_TO_DRAIN = 3


def note_start(state: State, name: str) -> None:
    host = state.hosts[name]
    if host.failed_launches:
        host.failed_launches = 0
        state.changes.hosts[name] = host


def note_failure(state: State, task: Task, report: TaskReported) -> None:
    """Decide whose trouble it is. Where all tasks share one account, that account's trouble is the host's."""
    if report.fault == "program":
        task.unstarted = "program"
    if report.cause != "launch_failed" or report.fault is None:
        return
    if report.fault == "preparation" and state.jobs[task.job].started_at is None:
        return  # Any other host would only fail in the same way.
    if report.fault == "deleted":  # The next launch makes the folder again.
        task.unstarted = "host"
        return
    is_everyones = report.fault == "host" or (report.fault == "account" and not state.cluster.runs_as_submitter)
    task.unstarted = "host" if is_everyones else "job"
    host = state.hosts[task.host]
    if is_everyones and host.drain_reason is None:
        host.failed_launches += 1
        state.changes.hosts[host.name] = host
        if host.failed_launches >= FAILURES_TO_DRAIN:
            reason = f"{host.failed_launches} launches in a row failed ({report.detail})"
            set_drained(state, host.name, f"{reason}; mend that, then run `workbench undrain {host.name}`", None)


def wait_again(state: State, job: Job, lease: Lease, tasks: list[Task]) -> bool:
    """Requeue an ended lease if it failed only for where it was put. It keeps its retries, age and checkpoint.

    This cannot go on for ever: each time brings a host nearer to its drain, takes one from the job's choice, or
    needs someone to delete a host's folder again.
    """
    unstarted = [task for task in tasks if task.unstarted]
    if not unstarted or not _may_wait(job, lease, tasks):
        return False
    if any(task.unstarted == "program" for task in unstarted) and not (
        failing_hosts.can_move(job) and failing_hosts.may_start_elsewhere(state, job, lease)
    ):
        return False
    unsuitable = {task.host for task in unstarted if task.unstarted == "job"}
    avoid = tuple(sorted({*job.shape.avoid, *unsuitable}))
    if unsuitable and not _has_other_hosts(state, job, lease, avoid):
        return False
    reason = Reason("launch_failed", f"{unstarted[0].host}: {unstarted[0].reason}")
    for task in tasks:
        task.why, task.unstarted = reason, None
        task.exit_code = task.ended_at = None
        state.move(task, "suspended" if task.checkpoint_on else "waiting")
        state.note("task.requeued", f"{job.name} waits again, since on {reason}", task=task)
    lease.paused = job.held
    release(state.ledger, lease, again=True)
    job.shape = replace(job.shape, avoid=avoid)
    if not job.pinned:  # Those of the job's leases that are under way learn of the host when they come back.
        state.jobs_to_steer.add(job.id)
    return True


def give_up(state: State, job: Job, reason: Reason) -> None:
    """The job's environment or image cannot be made, so its other tasks need not each try. What runs goes on."""
    if job.shape.service or job.request.each_host:
        return
    drop_waiting_tasks(state, job, reason)
    for lease in list(state.job_leases[job.id].values()):
        if all(task.started_at is None for task in state.tasks_under(lease)):
            stop_tasks(state, lease, "cancelled", reason)


def _may_wait(job: Job, lease: Lease, tasks: list[Task]) -> bool:
    """Services back off by a rule of their own. Commands, shells and bookings are for now or not at all."""
    if (
        lease.is_guaranteed
        or job.shape.service
        or job.shape.needs_no_resources
        or job.shape.delegated
        or job.request.terminal
    ):
        return False
    if job.request.requeue is False and any(task.started_at is not None and not task.unstarted for task in tasks):
        return False
    return all(task.state == "failed" for task in tasks)


def _has_other_hosts(state: State, job: Job, lease: Lease, avoid: tuple[str, ...]) -> bool:
    """A host that is away is waited for only if the job has shown that it can start somewhere."""
    if lease.saved_on and not state.ledger.settings.migration:
        return False
    shape = replace(lease.shape, avoid=avoid)
    room = sum(
        capacity.count(shape, lease.role, 0, shape.nodes if shape.pack else 1)
        for capacity in state.ledger.calendar.eligible(shape, lease.role)
        if capacity.host.can_book or (job.started_at is not None and shape.nodes == 1 and not capacity.host.removed)
    )
    return room >= shape.nodes
