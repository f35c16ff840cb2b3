"""Change a job that is in the queue, or the time limit of one that runs."""

from collections.abc import Mapping

from workbench.core.jobs import admission, dependencies, reservations
from workbench.core.jobs.job_lifecycle import reconcile_job, withdraw
from workbench.core.scheduler.replanning import guarantees_of_others, needed_at, stretch
from workbench.core.state import State
from workbench.model.effects import Signal
from workbench.model.errors import Refused
from workbench.model.job import Job
from workbench.model.lease import Lease
from workbench.model.request import ChangeRules, JobRequest
from workbench.model.request_limits import check_bounds
from workbench.model.wording import listed


def modify(
    state: State, job: Job, request: JobRequest, user: str, ended: Mapping[int, Job], rules: ChangeRules
) -> None:
    """Make `request` the job's own, or refuse and change nothing."""
    labels, fixed = rules
    admission.check_is_no_service(job)
    if job.id not in state.jobs:
        raise Refused(f"Job {job.id} has ended as {job.state}.")
    changed = {name for name in request.__struct_fields__ if getattr(request, name) != getattr(job.request, name)}
    leases = [lease for lease in state.job_leases[job.id].values() if lease.tasks or lease.is_guaranteed]
    if changed & fixed:
        raise Refused(f"A job's {listed(sorted(changed & fixed))} cannot change. Cancel it and submit it again.")
    if leases and job.shape.delegated and changed - labels:
        raise Refused(f"Job {job.id} is with the scheduler of {job.shape.partition}. Cancel it and submit it again.")
    if (leases or job.pinned or job.started_at is not None) and changed - labels - {"time_s"}:
        raise Refused(f"Job {job.id} has started or is booked, so only its time limit and labels can change.")
    if both := request.env.keys() & request.secret:
        raise Refused(f"{min(both)} is a secret of job {job.id}, which cannot change. Cancel it and submit it again.")
    check_bounds(request)
    time_s = job.time_s
    # A new time limit may suit another partition of its list, for as long as the job can still move.
    may_move = "," in (request.partition or "") and not (leases or job.pinned or job.started_at is not None)
    if changed - labels - {"time_s"} or ("time_s" in changed and may_move):
        named = {*job.request.hosts, *job.request.exclude}
        fresh = admission.admit(
            state, request, job.user, job.token, ended, job_id=job.id, again=True, former_hosts=named
        )
        if changed & {"time_s", "partition"} or fresh.shape.partition != job.shape.partition:
            time_s = fresh.time_s
        if fresh.shape.nodes != job.shape.nodes and state.tasks[job.id]:
            raise Refused(f"Job {job.id} has been tried, so its number of nodes cannot change. Submit it again.")
        if changed & {"after", "after_any_one", "singleton", "begin"}:
            dependencies.check_no_cycle(state, fresh)
            dependencies.rebind(job, fresh)
        if fresh.shape.nodes != job.shape.nodes:
            job.pending, job.counts = fresh.pending, fresh.counts
        job.shape, job.role, job.fallback = fresh.shape, fresh.role, fresh.fallback
        job.strikes, job.failing_hosts = {}, []
        state.may_overflow.add(job.id)
    elif "time_s" in changed:
        time_s = admission.time_limit(state, job.shape.partition, request.time_s)
        if time_s != job.time_s and time_s is not None:
            _set_time_limits(state, job, leases, time_s, user)
    job.request, job.time_s = request, time_s
    state.unlist_name(job)
    job.name, job.nice = request.name or admission.default_name(request.command), request.nice or 0
    state.list_name(job)
    state.watch_dependencies(job)
    _relabel(state, job, requeue=bool(changed - labels or changed & {"nice", "priority"}))
    state.changes.new_jobs[job.id] = job
    state.changes.whole_jobs.add(job.id)
    state.note("job.modified", f"{job.name}: {listed(sorted(changed)) or 'nothing'} changed", user=user, job=job.id)
    reconcile_job(state, job)


def _relabel(state: State, job: Job, *, requeue: bool) -> None:
    for lease in list(state.job_leases[job.id].values()):
        lease.name = job.name
        state.ledger.changed[lease.id] = lease
        if requeue and not lease.is_guaranteed and not lease.has_started:
            if lease.id == job.next_lease:
                withdraw(state, job)
            else:
                with state.ledger.dequeued(lease):
                    lease.nice = job.rank


def _set_time_limits(state: State, job: Job, leases: list[Lease], time_s: int, user: str) -> None:
    """If one task of an array cannot have the new limit, the others go back to the old one."""
    done: list[tuple[Lease, int | None]] = []
    try:
        for lease in leases:
            former = lease.duration_s
            if lease.phase != "shutdown" and former != time_s:
                _set_time_limit(state, job, lease, time_s, user)
                done.append((lease, former))
    except Refused:
        for lease, former in done:
            _replan(state, job, lease, former)
        raise


def _set_time_limit(state: State, job: Job, lease: Lease, time_s: int, user: str) -> None:
    ledger = state.ledger
    if lease.duration_s is not None and time_s > lease.duration_s:
        reservations.extend(state, lease, time_s - lease.duration_s, user)
        return
    if lease.has_started and lease.phase not in ("resume", "run"):
        raise Refused(f"Job {job.id} is suspended. Change its time limit once it runs again.")
    if lease.has_started and lease.duration_s is None and lease.preempt == "never":
        end = lease.run.start + time_s + ledger.overheads.shutdown_s(lease.shape.nodes)
        if (limit := needed_at(ledger, lease, guarantees_of_others(ledger, lease))) < end:
            raise Refused(f"A booking needs the resources of job {job.id} at {ledger.show_time(limit)}.")
    _replan(state, job, lease, time_s)


def _replan(state: State, job: Job, lease: Lease, time_s: int | None) -> None:
    ledger, former = state.ledger, lease.duration_s
    if not lease.has_started and not lease.is_guaranteed:
        with ledger.dequeued(lease):
            lease.duration_s = time_s
        return
    lease.duration_s = time_s
    stretch(ledger, lease)
    ledger.needs_replan = True
    for task in state.tasks_under(lease):
        if task.order is not None:
            # What earlier attempts used, and what loading a checkpoint was allowed, stay as they were.
            used_s = (
                lease.done_s * bool(lease.saved_on) if former is None or task.time_s is None else former - task.time_s
            )
            task.time_s = None if time_s is None else max(1, time_s - used_s)
            state.touch(task)
            state.changes.effects.append(Signal(job, task, "set_time_limit"))
