"""The core's round: `tick`, then any commands and reports from hosts, then `decide`."""

from collections.abc import Callable, Iterable
from heapq import heappop

from workbench.core.jobs import failing_hosts, maintenance, overflow, reservations
from workbench.core.jobs.executor import JobExecutor
from workbench.core.jobs.host_events import configure, drop_removed_hosts
from workbench.core.jobs.job_lifecycle import reconcile_job, resume_telling, tell_followers
from workbench.core.scheduler import lease_lifecycle, scheduling_pass
from workbench.core.services import deployment, per_host
from workbench.core.state import Changes, State
from workbench.model.cluster import Cluster
from workbench.model.effects import is_outdated
from workbench.model.host import Host
from workbench.model.job import Job, Task
from workbench.model.lease import Lease
from workbench.model.service import Service


def restore(
    cluster: Cluster,
    clock: float,
    hosts: Iterable[Host] = (),
    jobs: Iterable[Job] = (),
    tasks: Iterable[Task] = (),
    leases: Iterable[Lease] = (),
    services: Iterable[Service] = (),
    ended_job: Callable[[int], Job | None] = lambda job_id: None,
) -> State:
    """Build the state from stored records. The calendar, queue and timers all follow from the leases."""
    state = State(JobExecutor)
    state.ledger.configure(cluster.scheduling)
    state.clock = clock
    lease_lifecycle.advance(state.ledger, int(clock))
    for host in hosts:
        host.link, host.link_reason = "connecting", None
        state.hosts[host.name] = host
        state.ledger.calendar.set_host(host)
    for job in jobs:
        state.adopt_job(job)
    for task in tasks:
        state.tasks[task.job][task.index] = task
    for lease in sorted(leases, key=lambda lease: lease.shape.within is not None):
        if lease.queued_at is None and lease.job is not None:  # Release 0.1 did not note it.
            job = state.jobs[lease.job]
            if job.started_at is None and not job.request.after:
                lease.queued_at = int(job.submitted_at)
        state.adopt_lease(lease)
    state.ledger.calendar.allow_for_shrunken_hosts(state.ledger.calendar.capacities.values())
    state.services = {service.id: service for service in services}
    resume_telling(state, ended_job)
    state.take_changes()
    configure(state, cluster)
    return state


def tick(state: State, clock: float) -> None:
    state.clock = clock
    lease_lifecycle.advance(state.ledger, int(clock))
    while state.begins and state.begins[0][0] <= state.ledger.now:
        at, job_id = heappop(state.begins)
        if (job := state.jobs.get(job_id)) is not None and job.begin_at == at:
            job.begin_at = None
            reconcile_job(state, job)


def next_wake(state: State) -> int | None:
    """When `tick` next has something to do."""
    if state.ledger.carried.is_unfinished:
        return state.ledger.now
    times = [lease_lifecycle.next_wake(state.ledger), state.begins[0][0] if state.begins else None]
    return min((time for time in times if time is not None), default=None)


def decide(state: State) -> Changes:
    tell_followers(state)
    if not state.untold:  # Or else the first to hear would take room that the order gives to the last.
        _schedule(state)
    state.ledger.carried.is_unfinished |= bool(state.untold)
    state.changes.effects = [effect for effect in state.changes.effects if not is_outdated(effect)]
    return state.take_changes()


def _schedule(state: State) -> None:
    ledger = state.ledger
    ledger.calendar.steps = 0
    maintenance.follow(state)
    reservations.rescue(state)
    deployment.reconcile(state)
    failing_hosts.steer(state)
    scheduling_pass.schedule(ledger)
    # Only a finished pass shows what cannot start.
    if state.may_overflow and not ledger.carried.is_unfinished and overflow.overflow(state):
        scheduling_pass.schedule(ledger)
    if not ledger.carried.is_unfinished:
        follows_room_made, ledger.carried.follows_room_made = ledger.carried.follows_room_made, False
        if state.services and not follows_room_made and per_host.make_room(state):
            scheduling_pass.schedule(ledger)
            ledger.carried.follows_room_made = ledger.carried.is_unfinished
    drop_removed_hosts(state)
