"""What has run, for the simulator to replay."""

from functools import cache

from msgspec.structs import replace

from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import ADMIN
from workbench.controller.calls.context import Controller
from workbench.controller.calls.registry import handles
from workbench.model.history import HistoryPage, Lab, PastRun
from workbench.model.job import Job
from workbench.model.lease import Lease
from workbench.model.request import LARGEST
from workbench.protocol.history import History

PAGE_LEASES = 500


@handles(History, ADMIN)
async def history(controller: Controller, caller: Caller, call: History) -> HistoryPage:
    await controller.links.first_contact(wait_s=1)
    controller.engine.wake()
    state, job_of = controller.engine.state, cache(controller.records.job)
    cluster = state.cluster
    hosts = [state.hosts[config.name] for config in cluster.hosts if not config.delegated]
    leases = controller.engine.store.leases_since(call.since, call.after, PAGE_LEASES)
    return HistoryPage(
        Lab(hosts, cluster.partitions, cluster.roles, cluster.scheduling, state.ledger.now),
        [_past_run(lease, None if lease.job is None else job_of(lease.job)) for lease in leases if _took_hosts(lease)],
        leases[-1].id if len(leases) == PAGE_LEASES else None,
    )


def _took_hosts(lease: Lease) -> bool:
    """What ran in a reservation took only what the reservation had taken."""
    shape = lease.shape
    has_run = lease.has_started or any(segment.kind == "run" for segment in lease.past)
    return has_run and shape.within is None and not (shape.delegated or shape.needs_no_resources or shape.maintenance)


def _past_run(lease: Lease, job: Job | None) -> PastRun:
    if lease.queued_at is None:  # Release 0.1 did not note it.
        began = (*lease.past, *lease.plan)[0].start
        was_free = job is not None and not (lease.failed_on or job.shape.service or _was_kept_back(job))
        lease = replace(lease, queued_at=min(began, int(job.submitted_at)) if job and was_free else began)
    array = job.request.array if job is not None and not lease.failed_on else None
    return PastRun(lease, None if array is None else array.throttle or LARGEST)


def _was_kept_back(job: Job) -> bool:
    request = job.request
    return bool(request.after or request.singleton or request.hold or request.begin)
