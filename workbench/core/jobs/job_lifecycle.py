"""Move a job on: keep a lease in the queue for its waiting tasks, and end it when none are left."""

from collections.abc import Callable

from msgspec.structs import replace

from workbench.core.jobs.dependencies import follow_namesake, in_vain, reconsider
from workbench.core.scheduler.budget import ROUND_JOBS
from workbench.core.scheduler.lease_lifecycle import release
from workbench.core.state import State
from workbench.model.job import Job, Task
from workbench.model.lease import ENDLESS_S, Image, Kind, Lease, Shape
from workbench.model.reasons import Reason
from workbench.model.request import Dependency


def new_lease(state: State, job: Job, kind: Kind = "best-effort") -> Lease:
    """Not yet in the ledger. It is bound to tasks when it starts."""
    lease = Lease(
        id=state.ledger.last_id + 1,
        kind=kind,
        shape=job.shape,
        duration_s=job.time_s,
        preempt=job.request.preempt or "never",
        image=Image.of(replace(job.request, staged=job.gathered) if job.gathered else job.request),
        name=job.name,
        user=job.user,
        role=job.role,
        nice=job.rank,
        order=job.id,
        job=job.id,
    )
    if job.shape.delegated:
        lease.shape = Shape(
            cpus_milli=0, nodes=job.shape.nodes, pack=True, partition=job.shape.partition, delegated=True
        )
        lease.duration_s, lease.preempt, lease.image = ENDLESS_S, "never", None
    return lease


def reconcile_job(state: State, job: Job) -> None:
    state.changes.jobs[job.id] = job
    leases = state.job_leases[job.id]
    if not job.pending:
        withdraw(state, job)
        if not leases and not job.gated and not job.is_kept:
            _end(state, job)
        return
    if job.held or job.awaiting or job.lacks_inputs or job.begin_at is not None:
        return
    while job.pinned and job.pending:  # Each task waits for a host of its own, so each needs a lease of its own.
        index, lease = job.pending.pop_lowest(), new_lease(state, job)
        lease.shape, lease.tasks = replace(job.shape, hosts=(job.pinned[index],)), [index]
        task = state.tasks[job.id].setdefault(index, Task(job.id, index))
        task.lease = lease.id
        state.touch(task)
        state.adopt_lease(lease)
    if job.pending and job.next_lease is None and not job.is_throttled(len(leases)):
        lease = new_lease(state, job)
        job.next_lease = lease.id
        state.adopt_lease(lease)


def queue_retry(state: State, job: Job, tasks: list[Task]) -> None:
    """Under a lease of its own, which knows where they have failed."""
    lease = new_lease(state, job)
    lease.tasks = [task.index for task in tasks]
    lease.failed_on, lease.paused = sorted({host for task in tasks for host in task.failed_on}), job.held
    for task in tasks:
        task.lease = lease.id
    state.adopt_lease(lease)
    state.jobs_to_steer.add(job.id)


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
    capacities = state.ledger.calendar.inner.get(reservation.id, {}).values()
    if reservation.phase == "shutdown" and not any(capacity.leases for capacity in capacities):
        release(state.ledger, reservation, state="cancelled" if reservation.reason else "done")


def drop_waiting_tasks(state: State, job: Job, reason: Reason) -> None:
    """Cancel every task that holds nothing on a host. The caller moves the job on."""
    tasks = state.tasks[job.id]
    state.changes.whole_jobs.add(job.id)
    job.pending.take_all(job.gated)
    for task in tasks.values():
        if task.lease is None:
            job.pending.remove(task.index)
    if job.pending:
        job.recount("waiting", "cancelled", len(job.pending))
        job.skipped.take_all(job.pending)
        job.why = job.why or reason
    for task in list(tasks.values()):
        if task.lease is None:
            drop_task(state, job, task.index, reason)
    for lease in list(state.job_leases[job.id].values()):
        if not lease.has_started:
            drop_lease(state, job, lease, reason)


def drop_lease(state: State, job: Job, lease: Lease, reason: Reason) -> None:
    for index in lease.tasks:
        drop_task(state, job, index, reason)
    end_lease(state, lease, cancelled=True)


def drop_task(state: State, job: Job, index: int, reason: Reason) -> None:
    task = state.tasks[job.id].pop(index)
    task.why, task.ended_at, task.lease = reason, state.clock, None
    task.checkpoint_on = None  # A retry runs from the start.
    state.move(task, "cancelled")
    job.unsuccessful.add(index)
    job.why = job.why or reason


def on_task_over(state: State, job: Job, index: int, *, succeeded: bool) -> None:
    """Let the tasks that follow this one by its index go, or cancel them."""
    for follower in map(state.jobs.get, sorted(state.pairs.get(job.id, ()))):
        if follower is not None and follower.paired_with == job.id and index in follower.gated:
            follower.gated.remove(index)
            (follower.pending if succeeded else follower.skipped).add(index)
            if not succeeded:
                follower.recount("waiting", "cancelled")
                text = f"task {job.id}.{index}, which it had to follow, did not succeed"
                follower.why = follower.why or Reason("dependency_failed", text)
                state.changes.whole_jobs.add(follower.id)
            reconcile_job(state, follower)


def on_job_started(state: State, job: Job) -> None:
    state.untold.extend((follower_id, job) for follower_id in sorted(state.dependents.get(job.id, ())))
    tell_followers(state)


def _end(state: State, job: Job) -> None:
    job.ended_at, job.held, job.held_for = state.clock, False, None
    if job.shape.avoid or job.strikes:  # A retry tries every host afresh.
        job.shape, job.strikes, job.failing_hosts = replace(job.shape, avoid=()), {}, []
    state.proven_hosts.pop(job.id, None)
    if job.state == "succeeded":
        job.exit_code, job.why = 0, None
    state.changes.jobs[job.id] = job
    if job.shape.service:
        state.service_jobs[job.name].remove(job.id)
        state.changes.services[job.name] = state.services[job.name]
    else:
        state.note(f"job.{job.state}", f"{job.name}: {job.reason or 'succeeded'}", job=job.id)
    del state.jobs[job.id], state.tasks[job.id], state.job_leases[job.id]
    state.unlist_name(job)
    state.pairs.pop(job.id, None)
    if followers := state.dependents.pop(job.id, None):
        state.untold.extend((follower_id, job) for follower_id in sorted(followers))
        tell_followers(state)


def resume_telling(state: State, ended_job: Callable[[int], Job | None]) -> None:
    """After a restart, which may have come before all the followers of a job had heard of it."""
    for job_id, followers in list(state.dependents.items()):
        if (job := state.jobs.get(job_id) or ended_job(job_id)) is None:
            continue
        if job.ended_at is not None:
            del state.dependents[job_id]
            state.pairs.pop(job_id, None)
        if job.ended_at is not None or job.started_at is not None:
            state.untold.extend((follower_id, job) for follower_id in sorted(followers))


def tell_followers(state: State) -> None:
    """As many as the round can afford. Ends that this causes join the line, since a chain of jobs may be long."""
    if state.is_telling:
        return
    state.is_telling = True
    while state.untold and len(state.changes.jobs) < ROUND_JOBS:
        follower_id, job = state.untold.popleft()
        if (follower := state.jobs.get(follower_id)) is not None and job.id in follower.follows:
            _tell(state, follower, state.jobs.get(job.id, job))  # It may have been retried meanwhile.
    state.is_telling = False


def _tell(state: State, follower: Job, job: Job) -> None:
    has_ended = job.ended_at is not None
    if has_ended and follower.paired_with == job.id and follower.gated:  # Their counterparts were cancelled unlaunched.
        follower.recount("waiting", "cancelled", len(follower.gated))
        follower.skipped.take_all(follower.gated)
        follower.why = follower.why or in_vain(Dependency(job.id))
        state.changes.whole_jobs.add(follower.id)
    if failure := reconsider(follower, job):
        follower.awaiting = []
        drop_waiting_tasks(state, follower, failure)
    elif has_ended and follower.started_at is None:
        follow_namesake(state, follower)
    state.watch_dependencies(follower)
    if not has_ended or follower.pending or follower.gated or state.job_leases[follower.id]:
        reconcile_job(state, follower)
    else:
        follower.awaiting = []
        _end(state, follower)
