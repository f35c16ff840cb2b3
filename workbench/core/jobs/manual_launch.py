"""Start a job on chosen hosts now, ahead of the queue."""

from collections.abc import Sequence

from workbench.core.calendar.host_capacity import HostCapacity
from workbench.core.jobs.admission import check_is_no_service
from workbench.core.jobs.commands import set_held
from workbench.core.jobs.job_lifecycle import new_lease, reconcile_job
from workbench.core.jobs.reservations import refuse_if_delegated
from workbench.core.scheduler.bookings import accept, settle
from workbench.core.scheduler.explain import host_obstacle
from workbench.core.scheduler.host_search import Search
from workbench.core.scheduler.placement import plan_at
from workbench.core.scheduler.quotas import exceeded_quota
from workbench.core.scheduler.replanning import displace_bookings
from workbench.core.scheduler.segment_plans import Plan, wanted_s
from workbench.core.state import State
from workbench.model.errors import Refused
from workbench.model.job import Job
from workbench.model.lease import Lease
from workbench.model.wording import counted, listed, no_such


def launch(state: State, job: Job, hosts: Sequence[str], user: str) -> None:
    """An array starts one task on each host that has room. Only bookings from backfilling give way."""
    settle(state.ledger)
    lease, capacities = _waiting_lease(state, job), state.ledger.calendar.capacities_for(job.shape)
    for host in hosts:
        if host not in state.hosts:
            raise Refused(no_such("host", host, state.hosts))
        if host not in capacities:
            raise Refused(f"Job {job.id} runs in reservation {job.shape.within}, which does not hold {host} now.")
    chosen = [capacities[host] for host in dict.fromkeys(hosts)]
    if plan_now(state, lease, chosen) is None:
        raise Refused(f"Job {job.id} cannot start there now: {why_not(state, lease, chosen)}.")
    state.note("job.launched", f"{job.name} launched on {listed(hosts)} by {user}", user=user, job=job.id)
    job.begin_at = None
    set_held(state, job, False, user)
    state.changes.jobs[job.id] = job
    for group in [[capacity] for capacity in chosen] if job.has_separate_tasks else [chosen]:
        start_now(state, job, group)


def start_now(state: State, job: Job, capacities: Sequence[HostCapacity]) -> bool:
    """Start one of the job's waiting leases on these hosts, if one fits."""
    reconcile_job(state, job)
    for lease in [lease for lease in state.job_leases[job.id].values() if not lease.has_started]:
        if (plan := plan_now(state, lease, capacities)) is not None:
            state.ledger.unbook(lease)
            accept(state.ledger, lease, plan)
            displace_bookings(state.ledger, state.ledger.calendar.claims[lease.id])
            state.ledger.needs_replan = True
            return True
    return False


def plan_now(state: State, lease: Lease, capacities: Sequence[HostCapacity]) -> Plan | None:
    ledger, calendar = state.ledger, state.ledger.calendar
    eligible = calendar.eligible(lease.shape, lease.role)
    usable = [capacity for capacity in capacities if capacity in eligible]
    if lease.saved_on and not ledger.settings.migration:
        usable = [capacity for capacity in usable if any(slot.host == capacity.name for slot in lease.saved_on)]
    plan = plan_at(
        ledger, Search(calendar, lease, usable, lambda capacity, _: (calendar.worst_case(capacity),)), ledger.now
    )
    if plan is None or plan.segments[0].start != ledger.now:
        return None
    return None if exceeded_quota(ledger, lease, ledger.now, plan.segments[-1].end, plan.slots) else plan


def why_not(state: State, lease: Lease, capacities: Sequence[HostCapacity]) -> str:
    ledger = state.ledger
    if quota := exceeded_quota(ledger, lease, ledger.now, ledger.now + wanted_s(ledger, lease, ledger.now)):
        return quota
    causes = [
        f"{capacity.name}: {cause}" for capacity in capacities if (cause := host_obstacle(ledger, lease, capacity))
    ]
    return "; ".join(causes) or f"it needs {counted(lease.shape.nodes, 'node')}, and these hosts have room for fewer"


def _waiting_lease(state: State, job: Job) -> Lease:
    check_is_no_service(job)
    refuse_if_delegated(job.shape, "Launching on chosen hosts")
    if job.id not in state.jobs:
        raise Refused(f"Job {job.id} has ended as {job.state}.")
    if job.lacks_inputs:
        raise Refused(f"Job {job.id} does not have the files of its --from yet.")
    if job.awaiting or (job.gated and not job.pending):
        raise Refused(f"Job {job.id} has to wait for job {listed(job.follows)}.")
    if job.pinned:
        raise Refused(f"Job {job.id} has a task for each host, so its hosts cannot be chosen.")
    leases = state.job_leases[job.id].values()
    lease = next((lease for lease in leases if not lease.has_started), None)
    if lease is not None and lease.is_guaranteed:
        raise Refused(f"Job {job.id} is booked for a fixed time.")
    if lease is None and (not job.pending or job.is_throttled(len(leases))):
        raise Refused(f"Job {job.id} has no task that could start now.")
    return lease or new_lease(state, job)
