"""Find the earliest plan for a lease that displaces nobody."""

from collections.abc import Collection, Iterator

from workbench.core.calendar.host_capacity import HostCapacity
from workbench.core.scheduler.host_search import Search, Timelines
from workbench.core.scheduler.ledger import Ledger
from workbench.core.scheduler.overheads import nodes_by_host
from workbench.core.scheduler.segment_plans import Plan, free_until, plan_run, wanted_s, window_end
from workbench.core.scheduler.transfers import earliest_copies, has_image, needs_transfer
from workbench.model.lease import FOREVER, HORIZON, Lease, Segment


def needs_copies(ledger: Ledger, lease: Lease) -> bool:
    return bool(lease.saved_on) or (lease.image is not None and needs_transfer(ledger, lease))


def find_plan(
    ledger: Ledger,
    lease: Lease,
    capacities: Collection[HostCapacity],
    *,
    later: bool,
    timelines: Timelines | None = None,
    not_before: int = 0,
) -> Plan | None:
    """A plan that starts as soon as its copies allow, or with `later` at the first time that has room."""
    first = not_before if not_before > ledger.now else ledger.now
    if not needs_copies(ledger, lease):
        if ledger.prunes and timelines is None:
            soonest = ledger.calendar.earliest_start_bound(lease, first, shortest_slot_s(ledger, lease, first))
            if soonest > first and (not later or soonest >= HORIZON):
                return None
            first = soonest
        return _first_plan(ledger, Search(ledger.calendar, lease, capacities, timelines), first, later)
    plans = (
        _plan_after_copies(ledger, search, first, later) for search in _searches(ledger, lease, capacities, timelines)
    )
    return min((plan for plan in plans if plan is not None), key=_run_start, default=None)


def _searches(
    ledger: Ledger, lease: Lease, capacities: Collection[HostCapacity], timelines: Timelines | None
) -> Iterator[Search]:
    """First the hosts that need no copy, then all of them."""
    if lease.saved_on:
        quota = nodes_by_host(lease.saved_on)
        own = [capacity for capacity in capacities if capacity.name in quota]
        yield Search(ledger.calendar, lease, own, timelines, quota)
        has_nowhere_else = len(capacities) == len(own) == len(quota) == 1
        if has_nowhere_else or not ledger.settings.migration:
            return
    else:
        yield Search(
            ledger.calendar,
            lease,
            [capacity for capacity in capacities if has_image(ledger, lease, capacity.name)],
            timelines,
        )
    yield Search(ledger.calendar, lease, capacities, timelines)


def _plan_after_copies(ledger: Ledger, search: Search, ready: int, later: bool) -> Plan | None:
    """The copies depend on the hosts and the hosts on the start, so move the start until both agree."""
    lease = search.lease
    if search.quota is None and not later:  # Hosts that are busy now may be free by the time that a copy arrives.
        probe = _first_plan(ledger, search, ready, later=True)
        if probe is None:
            return None
        ready = max([ready, *(copy.end for copy in earliest_copies(ledger, lease, probe.slots))])
    while (plan := _first_plan(ledger, search, ready, later)) is not None:
        copies, start = earliest_copies(ledger, lease, plan.slots), plan.segments[0].start
        if copies and copies[0].end > start:
            ready = copies[0].end
            continue
        if (
            copies and copies[0].kind == "migrate"
        ):  # Just in time, so that a booking that moves has copied nothing in vain.
            copies = [Segment("migrate", start - (copies[0].end - copies[0].start), start)]
        former = {slot.host: rank for rank, slot in enumerate(lease.saved_on)}
        plan.slots.sort(key=lambda slot: former.get(slot.host, len(former)))
        plan.segments[:0] = copies
        return plan
    return None


def _run_start(plan: Plan) -> int:
    return next(segment.start for segment in plan.segments if segment.kind == "run")


def _first_plan(ledger: Ledger, search: Search, first: int, later: bool) -> Plan | None:
    plan = plan_at(ledger, search, first)
    if plan is not None or not later:
        return plan
    for start in search.later_starts(first, shortest_slot_s(ledger, search.lease, first)):
        if (plan := plan_at(ledger, search, start)) is not None:
            return plan
    return None


def shortest_slot_s(ledger: Ledger, lease: Lease, start: int) -> int:
    length = wanted_s(ledger, lease, start)
    if ledger.overheads.can_suspend(lease):
        return min(length, ledger.overheads.threshold_s(lease, resuming=bool(lease.saved_on)))
    return length


def plan_at(ledger: Ledger, search: Search, start: int) -> Plan | None:
    """The whole of the lease from `start`, or else a partial slot that is worth the suspension."""
    lease = search.lease
    if lease.shape.within is not None and start >= window_end(ledger, lease):
        return None
    end = start + wanted_s(ledger, lease, start)
    slots = None
    wary = lease.is_open_ended and start == ledger.now and any(capacity.guarantees for capacity in search.capacities)
    if wary:
        slots = search.slots_at(start, end, avoid_guarantees=True)
    slots = slots or search.slots_at(start, end)
    limit = end
    if slots is None:
        if not ledger.overheads.can_suspend(lease):
            return None
        threshold = ledger.overheads.threshold_s(lease, resuming=bool(lease.saved_on))
        if (slots := search.slots_at(start, start + threshold, longest=True)) is None:
            return None
        limit = search.free_until(slots, start)
    elif lease.saved_on:  # Its resumption may have to wait its turn.
        limit = search.free_until(slots, start)
    calendar = ledger.calendar
    plan = plan_run(
        ledger, lease, slots, start, limit, lambda capacity: (capacity.timeline, calendar.worst_case(capacity))
    )
    if plan is not None and wary and plan.segments[-1].kind == "shutdown" and plan.yield_at == FOREVER:
        final_end = plan.segments[-1].end
        plan.yield_at = free_until(ledger, lease, slots, lambda capacity: (calendar.worst_case(capacity),), final_end)
    return plan
