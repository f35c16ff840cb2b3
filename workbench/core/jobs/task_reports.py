"""Take in what hosts report of their tasks."""

import signal
from typing import cast

from workbench.core.jobs import failing_hosts, launch_failures, limit_advice, resuming
from workbench.core.jobs.executor import send_order, stop_tasks
from workbench.core.jobs.gangs import is_staging
from workbench.core.jobs.job_lifecycle import end_lease, on_job_started, on_task_over, queue_retry, reconcile_job
from workbench.core.scheduler.lease_lifecycle import begin_shutdown, confirm_start, confirm_suspension, release
from workbench.core.state import State
from workbench.model.effects import Launch, Signal, Stage, TaskReported
from workbench.model.job import UNSUCCESSFUL, Fate, Job, Task, TaskState
from workbench.model.lease import Lease
from workbench.model.reasons import Reason
from workbench.model.wording import span

_SCRIPT_ENDED = Reason("script_ended", "the script has ended")
_SIGNAL_NAMES = {each.value: each.name for each in signal.Signals if each.value < 32}
CLEARLY_S = 2
"""Times from two hosts that lie further apart than this tell which came first."""


def on_task_reported(state: State, job_id: int, index: int, report: TaskReported, *, resync: bool = False) -> None:
    """With `resync`, the host may have missed orders, so they are given again."""
    task = state.tasks.get(job_id, {}).get(index)
    if task is None or task.order is None or task.lease is None or report.attempt != task.attempt:
        return  # A host that reconnects may repeat an old report.
    job, lease = state.jobs[job_id], state.ledger.leases[task.lease]
    if report.state == "unknown" and task.started_at is not None:
        report = TaskReported(
            attempt=report.attempt, state="ended", cause="lost", detail="its host has no record of it"
        )
    task.workdir, task.sandbox = report.workdir or task.workdir, report.sandbox or task.sandbox
    if task.started_at is None and report.started_ago_s is not None and report.state != "starting":
        task.started_at = state.clock - report.started_ago_s
        launch_failures.note_start(state, task.host)
        if job.started_at is None:
            job.started_at = task.started_at
            state.changes.jobs[job.id] = job
            state.changes.first_starts.append((job, lease))
            on_job_started(state, job)
        state.note("task.started", f"{job.name} started on {task.host}", task=task)
        state.touch(task)
    if report.state == "ended":
        _on_ended(state, job, task, lease, report)
        return
    if report.state in ("running", "suspended") and task.order in ("run", "suspend"):
        _on_alive(state, task, lease, suspended=report.state == "suspended")
    if resync:
        _resync(state, job, task, lease, report)


def _on_alive(state: State, task: Task, lease: Lease, *, suspended: bool) -> None:
    was_starting = task.state in ("starting", "waiting")
    new: TaskState = "suspended" if suspended else "running"
    if task.state != new:
        state.move(task, new)
        if not was_starting:
            kind = "suspended" if suspended else "resumed"
            state.note(f"task.{kind}", f"{lease.name} {kind} on {task.host}", task=task)
    if was_starting and task.order == "suspend" and not suspended:
        send_order(state, task)  # The first one came before there was a process to stop.
    _confirm_step(state, lease)


def _confirm_step(state: State, lease: Lease) -> None:
    if not lease.awaited:
        return
    alive = [task for task in state.tasks_under(lease) if task.order is not None]
    if lease.phase == "suspend":
        if lease.preempt == "suspend" and all(task.state == "suspended" for task in alive):
            confirm_suspension(state.ledger, lease)
    elif all(task.started_at is not None for task in alive):
        confirm_start(state.ledger, lease, int(max(task.started_at or 0 for task in alive)))


def _resync(state: State, job: Job, task: Task, lease: Lease, report: TaskReported) -> None:
    unlaunched = report.state in ("unknown", "starting")
    if report.state == "unknown" and task.order != "stop" and job.held_for == "restore":  # It may have run since.
        stop_tasks(state, lease, "waiting", Reason("requeued", "requeued after a restore, before it had started"))
    elif is_staging(lease):
        state.changes.effects.append(Stage(job, lease))
    elif unlaunched and task.order in ("run", "suspend"):
        state.changes.effects.append(Launch(job, task, lease))
    elif task.order != "run" or report.state == "suspended":
        send_order(state, task)
    _repeat_settings(state, job, task, with_time_limit=not unlaunched)


def repeat_orders(state: State, job: Job, task: Task) -> None:
    """For an attempt that was launched."""
    send_order(state, task)
    _repeat_settings(state, job, task, with_time_limit=True)


def _repeat_settings(state: State, job: Job, task: Task, *, with_time_limit: bool) -> None:
    if job.shape.delegated and task.state == "waiting" and task.order == "run":
        state.changes.effects.append(Signal(job, task, "hold" if job.held else "release"))
    if with_time_limit and task.order != "stop":
        state.changes.effects.append(Signal(job, task, "set_time_limit"))


def _on_ended(state: State, job: Job, task: Task, lease: Lease, report: TaskReported) -> None:
    outcome, reason = _outcome(job, task, report)
    if (outcome, task.fate) == ("succeeded", "cancelled") and _has_broken_off(state, lease):
        outcome, reason = "cancelled", task.why  # It alone still knows that the gang is not to run again.
    task.why, task.used = reason, report.used
    if job.shape.service and task.fate != "cancelled":
        state.failed_instances.append((job, task))
    is_own_end = task.order == "run" and report.cause == "exited"
    task.order = task.fate = None
    task.exit_code, task.ended_at = report.exit_code, max(state.clock - report.ended_ago_s, task.started_at or 0)
    state.move(task, outcome)
    job.last_task_ended_at = max(job.last_task_ended_at or 0, task.ended_at)
    launch_failures.note_failure(state, task, report)
    if is_own_end:
        failing_hosts.note_outcome(state, job, task)
    if not any(other.order is not None for other in state.tasks_under(lease)):
        _finish(state, job, lease)
    elif resuming.is_resuming(job, state.tasks_under(lease)) and job.request.script is None:
        begin_shutdown(state.ledger, lease)  # The other ranks are saving too, and each ends by its own limit.
    elif outcome in UNSUCCESSFUL:
        lease.culprit = task.index if lease.culprit is None else lease.culprit
        state.ledger.changed[lease.id] = lease
        stop_tasks(state, lease, cast(Fate, outcome), Reason("rank_failed", f"rank {task.index}: {task.reason}"))
    elif outcome == "succeeded" and job.request.script is not None and task.index == 0:
        stop_tasks(state, lease, "succeeded", _SCRIPT_ENDED)  # The other ranks only held their hosts.
    else:
        _confirm_step(state, lease)


def _has_broken_off(state: State, lease: Lease) -> bool:
    return any(task.order is None and task.state != "succeeded" for task in state.tasks_under(lease))


def _outcome(job: Job, task: Task, report: TaskReported) -> tuple[TaskState, Reason | None]:
    if task.fate == "waiting" and task.reason_code == "requeue_asked":  # A script may exit at once after asking.
        return task.fate, task.why
    if report.cause == "exited" and report.exit_code == 0:
        return "succeeded", None
    # A rank may fail because another obeyed the same order a moment sooner.
    obeyed = report.cause in ("stopped", "checkpointed") or (report.cause == "exited" and job.shape.nodes > 1)
    if task.fate == "cancelled" or (task.fate is not None and obeyed):
        if task.fate == "waiting" and job.request.requeue is False and task.started_at is not None:
            return "cancelled", Reason("preempted", "a booking needed its resources, and it asked not to be requeued")
        return task.fate, task.why
    if task.order == "checkpoint" and obeyed:
        return "suspended", Reason("checkpointed", "checkpointed to make room for a booking")
    if report.cause == "time_limit":
        limit_s = job.time_s or task.time_s
        words = "reached its time limit" + (f" of {span(limit_s)}" if limit_s else "")
        detail = f": {report.detail}" if job.shape.delegated and report.detail else ""
        return "timed_out", Reason("time_limit", words + detail)
    if report.cause == "memory_limit":
        return "failed", Reason("memory_limit", f"over its memory limit: {report.detail}")
    if report.cause in ("stopped_elsewhere", "failed_elsewhere"):
        outcome: TaskState = "cancelled" if report.cause == "stopped_elsewhere" else "failed"
        return outcome, Reason("ended_elsewhere", report.detail) if report.detail else None
    if report.cause == "launch_failed" and report.fault in ("preparation", "unfit"):
        return "failed", Reason("preparation_failed", report.detail or "")
    if report.cause == "launch_failed":
        return "failed", Reason("launch_failed", f"could not start: {report.detail}")
    if report.cause == "lost":
        return "failed", Reason("lost", f"lost: {report.detail}")
    return "failed", _exit_reason(report)


def _exit_reason(report: TaskReported) -> Reason:
    """A shell turns its child's signal into a status of 128 and more, but a program may also just exit so."""
    status, detail = report.exit_code, f" ({report.detail})" if report.detail else ""
    if (name := _SIGNAL_NAMES.get((status or 0) - 128)) is None:
        return Reason("exit", f"exit {status}{detail}")
    words = f"killed by {name}" if report.signalled else f"ended by {name}, going by its status of {status}"
    return Reason("signal", words + detail)


def _finish(state: State, job: Job, lease: Lease) -> None:
    """Every process under the lease is gone. Its tasks end, or wait to run again, together."""
    tasks = state.tasks_under(lease)
    if all(task.state == "waiting" and task.reason_code == "requeue_asked" for task in tasks):
        if lease.shape.within is None or state.ledger.leases[lease.shape.within].phase != "shutdown":
            resuming.requeue(state, job, lease, tasks)
            return
        for task in tasks:
            task.why = Reason("lease_ended", f"reservation {lease.shape.within} ended")
            state.move(task, "timed_out")
    if job.request.script is not None and tasks[0].state == "succeeded":
        _excuse_idle_ranks(state, *tasks)
    outcomes = {task.state for task in tasks}
    may_run_again = lease.shape.within is None or state.ledger.leases[lease.shape.within].phase != "shutdown"
    if outcomes.isdisjoint(UNSUCCESSFUL) and outcomes != {"succeeded"}:
        _return_to_queue(state, job, lease, tasks, saved="waiting" not in outcomes)
        return
    if may_run_again and resuming.is_resuming(job, tasks):
        resuming.queue_to_resume(state, job, lease, tasks)
        return
    if may_run_again and launch_failures.wait_again(state, job, lease, tasks):
        return
    retry = outcomes.isdisjoint(("cancelled", "timed_out")) and "failed" in outcomes and may_run_again
    unprepared = next((task for task in tasks if task.reason_code == "preparation_failed"), None)
    retry = retry and unprepared is None
    is_free = bool(job.request.requeue) and any(task.reason_code == "lost" for task in tasks)
    retry = retry and (is_free or tasks[0].failures < (job.request.retries or 0))
    cause = min(
        (task for task in tasks if task.state in UNSUCCESSFUL),
        key=lambda task: task.index != lease.culprit,
        default=None,
    )
    may_move = retry and job.started_at is not None and failing_hosts.can_move(job) and len(state.hosts) > 1
    for task in tasks:
        task.lease = task.checkpoint_on = None
        state.touch(task)
        if task.state in ("waiting", "suspended") and cause is not None:
            state.move(task, cause.state)
        words = f"{job.name} {task.state} on {task.host}" + (f": {task.reason}" if task.reason else "")
        state.note(f"task.{task.state}", words + ("; it will be tried again" if retry else ""), task=task)
        if retry:
            task.failures += not is_free
            task.why = Reason("retrying", f"attempt {task.attempt} failed ({task.reason or 'another rank did'})")
            if not may_move:
                job.pending.add(task.index)
            elif task is cause and task.host not in task.failed_on:
                task.failed_on = [*task.failed_on, task.host]
            state.move(task, "waiting")
        else:
            del state.tasks[job.id][task.index]
            if task.state != "succeeded":
                job.unsuccessful.add(task.index)
                job.advice = job.advice or limit_advice.advice(state, job, task)
            on_task_over(state, job, task.index, succeeded=task.state == "succeeded")
    if cause is not None and not retry and (job.reason is None or (cause.state == "failed" and job.exit_code is None)):
        job.why = cause.why and cause.why.after("" if sum(job.counts.values()) == 1 else f"task {cause.id}: ")
        job.exit_code = cause.exit_code if cause.state != "cancelled" else None
        job.failed_index = cause.index
    end_lease(state, lease, cancelled="cancelled" in outcomes)
    if may_move:
        queue_retry(state, job, tasks)
    if unprepared is not None and job.started_at is None:
        launch_failures.give_up(state, job, Reason("preparation_failed", f"task {unprepared.id} could not be prepared"))
    reconcile_job(state, job)
    if job.ended_at is not None:  # The controller may have heard of it much later.
        job.ended_at = job.last_task_ended_at


def _excuse_idle_ranks(state: State, script: Task, *others: Task) -> None:
    """While the script's end goes unheard, the ranks that only hold its hosts may time out or be preempted.

    One that ended sooner may have taken some of the script's work with it, and nobody knows when a lost one did.
    """
    cut_off, since = [task for task in others if task.state != "succeeded"], (script.ended_at or 0) + CLEARLY_S
    if all(task.state in ("timed_out", "waiting", "suspended") and (task.ended_at or 0) > since for task in cut_off):
        for task in cut_off:
            task.why = _SCRIPT_ENDED
            state.move(task, "succeeded")


def _return_to_queue(state: State, job: Job, lease: Lease, tasks: list[Task], *, saved: bool) -> None:
    for task in tasks:
        if saved or (task.checkpoint_on is not None and task.started_at is not None):  # Its newest files are here.
            task.checkpoint_on = task.host
        state.move(task, "suspended" if saved else "waiting")
        kind = "checkpointed" if saved else "requeued"
        state.note(f"task.{kind}", f"{job.name} left {task.host}: {task.reason or kind}", task=task)
    lease.paused = job.held
    if saved and lease.phase == "suspend":
        confirm_suspension(state.ledger, lease)
    else:
        release(state.ledger, lease, again=True)
