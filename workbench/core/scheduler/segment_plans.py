"""Lay out the segments of a lease on given slots, up to the time when others need them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from msgspec import Struct

from workbench.core.calendar.host_capacity import HostCapacity
from workbench.core.calendar.timeline import Timeline
from workbench.core.scheduler.ledger import Ledger
from workbench.model.lease import FOREVER, Lease, Segment, SegmentKind, Slot

Others = Callable[[HostCapacity], Sequence[Timeline]]
"""What everyone else has of a host."""


class Plan(Struct):
    slots: list[Slot]
    segments: list[Segment]
    yield_at: int = FOREVER
    cut: Literal["requeue", "window"] | None = None


def remaining_s(ledger: Ledger, lease: Lease) -> int:
    if lease.duration_s is not None:
        return lease.duration_s - lease.done_s if lease.duration_s > lease.done_s else 1
    return ledger.settings.assumed_time_s if lease.shape.within is None else FOREVER


def window_end(ledger: Ledger, lease: Lease) -> int:
    """When the reservation that it runs in ends."""
    if lease.shape.within is None:
        return FOREVER
    reservation = ledger.leases[lease.shape.within]
    return reservation.run.end if reservation.phase != "shutdown" else ledger.now


def wanted_s(ledger: Ledger, lease: Lease, start: int) -> int:
    """The length of a slot that takes the lease to its end."""
    resume = ledger.overheads.resume_s(lease) if lease.saved_on else 0
    run = remaining_s(ledger, lease)
    if lease.shape.within is not None:
        run = min(run, window_end(ledger, lease) - start)
    return resume + run + ledger.overheads.shutdown_s(lease.shape.nodes)


def free_until(
    ledger: Ledger, lease: Lease, slots: list[Slot], others: Others, start: int, *, parked: bool = False
) -> int:
    vectors = ledger.calendar.vectors(lease, slots, parked=parked)
    return min(
        timeline.free_until(vector, start) for capacity, vector in vectors.items() for timeline in others(capacity)
    )


def plan_run(ledger: Ledger, lease: Lease, slots: list[Slot], start: int, limit: int, others: Others) -> Plan | None:
    """A whole run from `start` if it ends by `limit`, else a partial one that ends in a suspension."""
    head = [_resumption(ledger, lease, slots, start)] if lease.saved_on else []
    run_start = head[0].end if head else start
    wanted_end = run_start + remaining_s(ledger, lease)
    end = min(wanted_end, window_end(ledger, lease))
    shutdown = ledger.overheads.shutdown_s(lease.shape.nodes)
    if run_start < end <= limit - shutdown:
        segments = [*head, Segment("run", run_start, end), Segment("shutdown", end, end + shutdown)]
        return Plan(slots, segments, cut="window" if end < wanted_end else None)
    if end <= limit or not ledger.overheads.can_suspend(lease):
        return None
    return _suspended(ledger, lease, slots, head, run_start, run_start + 1, limit, others)


def replan_run(ledger: Ledger, lease: Lease, limit: int, others: Others, *, to_the_limit: bool = False) -> Plan | None:
    """Plan a running lease anew, to be off its resources by `limit`. None if that is too soon.

    Open-ended work is planned `assumed_time` ahead, or with `to_the_limit` for as long as it may run.
    """
    overheads, run, now = ledger.overheads, lease.run, ledger.now
    head = lease.plan[: lease.plan.index(run)]
    shutdown = overheads.shutdown_s(lease.shape.nodes)
    can_suspend = overheads.can_suspend(lease)
    if lease.is_open_ended:
        wanted_end = max(now, run.start) + ledger.settings.assumed_time_s
        margin = overheads.suspend_s(lease) if can_suspend else 0
        fits = limit == FOREVER or (not to_the_limit and wanted_end + shutdown + margin <= limit)
    else:
        wanted_end = max(now, run.start + lease.late_s + remaining_s(ledger, lease))
        fits = min(wanted_end, window_end(ledger, lease)) + shutdown <= limit

    def ending_at(end: int) -> list[Segment]:
        return [*head, Segment("run", run.start, end), Segment("shutdown", end, end + shutdown)]

    if fits:
        end = min(wanted_end, window_end(ledger, lease))
        yield_at = limit if lease.is_open_ended else FOREVER
        return Plan(lease.slots, ending_at(end), yield_at, "window" if end < wanted_end else None)
    earliest = max(now, run.start)
    if can_suspend and overheads.worth_saving(lease, limit - run.start):
        plan = _suspended(ledger, lease, lease.slots, head, run.start, earliest, limit, others)
        if plan is not None or not overheads.simulated:  # In a trace, a victim with no time to be saved is requeued.
            return plan
    if limit - shutdown < earliest:
        return None
    again = lease.is_open_ended or (lease.preempt != "never" and not lease.is_guaranteed)
    return Plan(lease.slots, ending_at(limit - shutdown), limit, "requeue" if again else "window")


def replan_parked(ledger: Ledger, lease: Lease, others: Others) -> Plan | None:
    """Find the rest of its run anew for a lease that is stopped, or being stopped, in place."""
    current = lease.plan[0]
    head, since = ([current], current.end) if lease.phase == "suspend" else ([], current.start)
    return _continued(ledger, lease, lease.slots, head, since, remaining_s(ledger, lease), others)


def _suspended(
    ledger: Ledger,
    lease: Lease,
    slots: list[Slot],
    head: list[Segment],
    run_start: int,
    earliest: int,
    limit: int,
    others: Others,
) -> Plan | None:
    if not lease.is_open_ended:  # A run is never planned for longer than is left of it.
        last_moment = run_start + lease.late_s + remaining_s(ledger, lease) - 1
        limit = min(limit, last_moment + ledger.overheads.suspend_s(lease, slots))
    suspension = _suspension(ledger, lease, slots, limit)
    if suspension.start < earliest:
        return None
    segments = [*head, Segment("run", run_start, suspension.start), suspension]
    if lease.preempt != "suspend":
        return Plan(slots, segments, limit)
    left_s = remaining_s(ledger, lease) - (0 if lease.is_open_ended else suspension.start - run_start - lease.late_s)
    return _continued(ledger, lease, slots, segments, suspension.end, left_s, others, not_before=limit)


def _continued(
    ledger: Ledger,
    lease: Lease,
    slots: list[Slot],
    head: list[Segment],
    parked_since: int,
    left_s: int,
    others: Others,
    not_before: int = 0,
) -> Plan | None:
    """Follow `head` with parked time and further runs on the same slots, until the work is done."""
    overheads, segments = ledger.overheads, list(head)
    shutdown = overheads.shutdown_s(lease.shape.nodes)
    margin = overheads.suspend_s(lease) if lease.is_open_ended else 0
    first = max(parked_since, ledger.now, not_before)
    capacities = ledger.calendar.vectors(lease, slots)
    drops = {time for capacity in capacities for timeline in others(capacity) for time in timeline.drops_after(first)}
    for start in sorted({first, *drops}):
        if start < parked_since:
            continue
        if free_until(ledger, lease, slots, others, max(parked_since, ledger.now), parked=True) < start:
            return None
        limit = free_until(ledger, lease, slots, others, start)
        resume = _resumption(ledger, lease, slots, start)
        lead = [Segment("parked", parked_since, resume.start), resume]
        end = resume.end + left_s
        if end + shutdown + margin <= limit:
            ending = [Segment("run", resume.end, end), Segment("shutdown", end, end + shutdown)]
            return Plan(slots, segments + lead + ending, limit if lease.is_open_ended else FOREVER)
        suspension = _suspension(ledger, lease, slots, limit)
        is_partial = resume.end < suspension.start and (lease.is_open_ended or suspension.start < end)
        if is_partial and limit - start >= overheads.threshold_s(lease, resuming=True):
            segments += [*lead, Segment("run", resume.end, suspension.start), suspension]
            left_s -= 0 if lease.is_open_ended else suspension.start - resume.end
            parked_since = suspension.end
    return None


def _suspension(ledger: Ledger, lease: Lease, slots: list[Slot], limit: int) -> Segment:
    """As late as possible, between the suspensions and resumptions of other leases."""
    length, end = ledger.overheads.suspend_s(lease, slots), limit
    for taken in sorted(_turns_of_others(ledger, lease, slots), key=lambda turn: -turn.end) if length else ():
        if taken.start < end and taken.end > end - length:
            end = taken.start
    return Segment("suspend", end - length, end)


def _resumption(ledger: Ledger, lease: Lease, slots: list[Slot], start: int) -> Segment:
    return first_gap("resume", start, ledger.overheads.resume_s(lease, slots), _turns_of_others(ledger, lease, slots))


def first_gap(kind: SegmentKind, start: int, length: int, taken: Iterator[Segment]) -> Segment:
    for other in sorted(taken, key=lambda segment: segment.start) if length else ():
        if other.start < start + length and other.end > start:
            start = other.end
    return Segment(kind, start, start + length)


def _turns_of_others(ledger: Ledger, lease: Lease, slots: list[Slot]) -> Iterator[Segment]:
    hosts = {slot.host for slot in slots}
    everywhere = ledger.settings.suspendresume_exclusion == "global"
    for other in ledger.handling.values():
        if other is not lease and (everywhere or not hosts.isdisjoint(other.hosts)):
            yield from (turn for turn in other.plan if turn.kind in ("suspend", "resume") and turn.end > turn.start)
