"""Decide on reservations, immediate leases and deadline leases. Each is booked at once or refused for good."""

from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from workbench.core.calendar.host_capacity import HostCapacity
from workbench.core.scheduler import windows
from workbench.core.scheduler.bookings import settle
from workbench.core.scheduler.explain import never_fits
from workbench.core.scheduler.host_search import Search, Timelines
from workbench.core.scheduler.ledger import Ledger
from workbench.core.scheduler.placement import find_plan, plan_at
from workbench.core.scheduler.preemption import (
    Force,
    WorstCase,
    in_the_way,
    may_preempt,
    no_force,
    notice_s,
    preempt_for,
    worst_case_without,
)
from workbench.core.scheduler.quotas import exceeded_quota
from workbench.core.scheduler.replanning import apply_plan, displace_bookings, restore_victims, stretch
from workbench.core.scheduler.segment_plans import Plan, wanted_s
from workbench.core.scheduler.transfers import has_image, latest_copies, needs_transfer
from workbench.model.errors import Conflict, Refused
from workbench.model.lease import FOREVER, HORIZON, PREPARING, Lease, Segment
from workbench.model.reasons import Reason
from workbench.model.wording import listed, span

TIGHT_SLACK = 2
"""A deadline lease whose window is at most this many times its length may preempt."""


def book(ledger: Ledger, lease: Lease, force: Force = no_force) -> None:
    """Take a new guaranteed lease into the ledger, or raise the reason why not and leave the calendar as it was."""
    settle(ledger)
    if obstacle := never_fits(ledger, lease.shape, lease.role):
        raise Refused(f"This could never run: {obstacle}.")
    start = max(ledger.now, lease.not_before or 0)
    if lease.kind == "reservation" and start != lease.not_before:
        raise Refused(f"The start, {ledger.show_time(lease.not_before or 0)}, has passed.")
    if lease.deadline is not None and start + (lease.duration_s or 0) > lease.deadline:
        raise Refused(f"It could not end by {ledger.show_time(lease.deadline)} even if it started at once.")
    end = start + wanted_s(ledger, lease, start)
    if lease.kind != "deadline" and (quota := exceeded_quota(ledger, lease, start, end)):
        raise Refused(f"At that time {quota}, counting its other leases.")
    lease.state = "booked"
    if lease.kind == "reservation":
        booked = _book_at(ledger, lease, start, force)
        if not booked and start > ledger.now:  # Outside processes may be gone by then. Until they are, it is at risk.
            booked = _take(ledger, lease, _plan_exactly(ledger, lease, start, _views(ledger)[1], foreign=False))
            ledger.rescued_layout = -1
    else:
        booked = (
            _book_by_deadline(ledger, lease, start, force) if lease.kind == "deadline" else _book_now(ledger, lease)
        )
    if not booked:
        ledger.forget(lease)
        raise _conflict(ledger, lease, start, end, force)
    ledger.adopt(lease)
    displace_bookings(ledger, ledger.calendar.claims[lease.id])


def guarantee(ledger: Ledger, lease: Lease, start: int) -> None:
    """Turn a service's lease, which is off the calendar, into a reservation if victims can make room by `start`."""
    lease.kind, lease.state = "reservation", "booked"
    if _book_at(ledger, lease, start, no_force):
        ledger.revoke_booking(lease)
        ledger.guaranteed[lease.id] = lease
        displace_bookings(ledger, ledger.calendar.claims[lease.id])
    else:
        ledger.requeue(lease)


def longest_notice_s(ledger: Ledger) -> int:
    """Enough for every running lease to make room, one after the other."""
    return 1 + sum(notice_s(ledger, lease) for lease in ledger.leases.values() if lease.has_started)


def _views(ledger: Ledger) -> tuple[Timelines, Timelines]:
    """First leave every booking alone; then let those of open-ended work, whose times are guesses, give way."""
    calendar = ledger.calendar
    return (
        lambda capacity, _: (capacity.timeline, calendar.worst_case(capacity, bookings=True)),
        lambda capacity, _: (calendar.worst_case(capacity, bookings=True),),
    )


def _eligible(ledger: Ledger, lease: Lease) -> Collection[HostCapacity]:
    return ledger.calendar.eligible(lease.shape, lease.role)


def _take(ledger: Ledger, lease: Lease, plan: Plan | None) -> bool:
    if plan is not None:
        apply_plan(ledger, lease, plan)
    return plan is not None


def _plan_exactly(
    ledger: Ledger, lease: Lease, start: int, timelines: Timelines, *, held: bool = True, foreign: bool = True
) -> Plan | None:
    choices = [_eligible(ledger, lease)]
    if needs_transfer(ledger, lease):
        choices.insert(0, [capacity for capacity in choices[0] if has_image(ledger, lease, capacity.name)])
    for capacities in choices:
        plan = plan_at(ledger, Search(ledger.calendar, lease, capacities, timelines, held=held, foreign=foreign), start)
        if plan is not None and (copies := latest_copies(ledger, lease, plan.slots, start)) is not None:
            plan.segments[:0] = copies
            return None if exceeded_quota(ledger, lease, start, plan.segments[-1].end, plan.slots) else plan
    return None


def _book_at(ledger: Ledger, lease: Lease, start: int, force: Force) -> bool:
    if any(_take(ledger, lease, _plan_exactly(ledger, lease, start, view)) for view in _views(ledger)):
        return True

    def fit(worst_case: WorstCase) -> Plan | None:
        return _plan_exactly(ledger, lease, start, lambda capacity, _: (worst_case(capacity),), held=False)

    end = start + wanted_s(ledger, lease, start)
    return preempt_for(ledger, lease, _eligible(ledger, lease), start, end, fit, force)


def _book_now(ledger: Ledger, lease: Lease) -> bool:
    plans = (find_plan(ledger, lease, _eligible(ledger, lease), later=False, timelines=view) for view in _views(ledger))
    return any(_take(ledger, lease, plan) for plan in plans)


def _book_by_deadline(ledger: Ledger, lease: Lease, start: int, force: Force) -> bool:
    assert lease.deadline is not None and lease.duration_s is not None
    if lease.deadline - start <= TIGHT_SLACK * lease.duration_s and _book_at(ledger, lease, start, force):
        return True
    if _take(ledger, lease, _plan_in_time(ledger, lease)):
        return True
    # Other deadline leases may have slack to spare. All are booked again, the tightest first.
    others = [other for other in ledger.guaranteed.values() if other.kind == "deadline" and other is not lease]
    before = {other: Plan(other.slots, other.plan) for other in others if other.phase is None}
    for other in before:
        ledger.set_plan(other, [], [])
    by_slack = sorted((*before, lease), key=lambda each: ((each.deadline or 0) - ledger.now) / (each.duration_s or 1))
    if before and all(_take(ledger, each, _plan_in_time(ledger, each)) for each in by_slack):
        for other, former in before.items():
            displace_bookings(ledger, ledger.calendar.claims[other.id])
            restore_victims(
                ledger, ledger.calendar.vectors(other, former.slots), former.segments[0].start, former.segments[-1].end
            )
        ledger.needs_replan = True
        return True
    ledger.set_plan(lease, [], [])
    for other, former in before.items():
        apply_plan(ledger, other, former)
    return False


def _plan_in_time(ledger: Ledger, lease: Lease) -> Plan | None:
    capacities, first = _eligible(ledger, lease), lease.not_before or 0
    plan = find_plan(ledger, lease, capacities, later=True, timelines=_views(ledger)[1], not_before=first)
    if plan is None:
        return None
    run = plan.segments[-2]
    in_time = run.end <= (lease.deadline or FOREVER)
    return plan if in_time and not exceeded_quota(ledger, lease, run.start, run.end, plan.slots) else None


def extend(ledger: Ledger, lease: Lease, more_s: int, force: Force = no_force) -> None:
    """Lengthen a lease that is booked or running on the slots that it has, or raise the reason why not."""
    settle(ledger)
    assert lease.duration_s is not None
    if not lease.is_guaranteed and not lease.has_started:
        with ledger.dequeued(lease):
            lease.duration_s += more_s
        return
    if lease.phase == "shutdown" or lease.cut is not None or lease.will_suspend or lease.phase == "parked":
        raise Refused(f"Lease {lease.id} is ending, or making room for a booking, so it cannot be extended now.")
    *head, run, shutdown = lease.plan
    if lease.deadline is not None and run.end + more_s > lease.deadline:
        raise Refused(f"Lease {lease.id} would then end after its deadline, {ledger.show_time(lease.deadline)}.")
    start, end = shutdown.end, shutdown.end + more_s
    if lease.shape.within is not None and run.end + more_s > ledger.leases[lease.shape.within].run.end:
        raise Refused(f"Lease {lease.id} would then outlast reservation {lease.shape.within}. Extend that first.")
    if quota := exceeded_quota(ledger, lease, start, end, lease.slots):
        raise Refused(f"At that time {quota}, counting its other leases.")
    longer = Plan(
        lease.slots, [*head, Segment("run", run.start, run.end + more_s), Segment("shutdown", run.end + more_s, end)]
    )
    vectors = ledger.calendar.vectors(lease, lease.slots)

    def fit(worst_case: WorstCase) -> Plan | None:
        return (
            longer
            if all(worst_case(capacity).free_until(vector, start) >= end for capacity, vector in vectors.items())
            else None
        )

    fitted = _take(ledger, lease, fit(worst_case_without(ledger, (), end, {})))
    if not fitted and not (lease.is_guaranteed and preempt_for(ledger, lease, vectors, start, end, fit, force)):
        blockers = [other for other in in_the_way(ledger, vectors, start, end) if other is not lease]
        free = min(
            ledger.calendar.worst_case(capacity, bookings=True).free_until(v, start) for capacity, v in vectors.items()
        )
        room = f"It can grow by {span(free - start)} at most." if free > start else "It cannot grow at all."
        raise Conflict(f"{_blocked_by(ledger, blockers, force)} {room}", [other.id for other in blockers], None)
    lease.duration_s += more_s
    displace_bookings(ledger, vectors)
    for capacity in ledger.calendar.inner.get(lease.id, {}).values():
        for inner in list(capacity.leases.values()):
            if inner.phase == "run":
                stretch(ledger, inner)
    ledger.needs_replan = True


def rescue(ledger: Ledger) -> list[tuple[Lease, bool]]:
    """Move the guaranteed leases off a drained or silent host, or flag them. Return those that changed."""
    changed = []
    for lease in [each for each in ledger.guaranteed.values() if not (each.shape.service or each.shape.maintenance)]:
        window = None if lease.has_started else windows.met_by(ledger, lease)
        capacities = list(ledger.calendar.claims[lease.id])
        lost = [capacity for capacity in capacities if not capacity.host.can_book]
        shrunk = (
            []
            if lease.has_started or window
            else [capacity for capacity in capacities if not _still_fits(ledger, lease, capacity)]
        )
        taken = [
            capacity
            for capacity, vector in ledger.calendar.vectors(lease, lease.slots).items()
            if not lease.has_started and capacity.foreign and not capacity.timeline.fits(vector, capacity.foreign)
        ]
        is_in_doubt = lost or shrunk or taken or window
        if is_in_doubt and not lease.has_started and lease.phase is None and _move(ledger, lease):
            changed.append((lease, True))
            lost, shrunk, taken, window = [], [], [], None
        causes = [
            f"{capacity.name} is {'unreachable' if capacity.host.link == 'unreachable' else 'drained'}"
            for capacity in lost
        ]
        causes += [f"{capacity.name} has become too small" for capacity in shrunk]
        causes += [f"its GPUs on {capacity.name} are in use outside Workbench" for capacity in taken]
        causes += [f"it overlaps {windows.words(ledger, window)}"] if window else []
        reason = f"at risk: {listed(causes)}" if causes and (lease.is_reservation or not lease.has_started) else None
        if reason != lease.reason and lease.phase != "shutdown":
            lease.why = None if reason is None else Reason("at_risk", reason)
            ledger.changed[lease.id] = lease
            if reason is not None:
                changed.append((lease, False))
    return changed


def _still_fits(ledger: Ledger, lease: Lease, capacity: HostCapacity) -> bool:
    gpus_exist = all(
        share.id in capacity.gpu_lanes for slot in lease.slots if slot.host == capacity.name for share in slot.gpus
    )
    start, end, vector = ledger.calendar.claims[lease.id][capacity][0]
    others = ledger.calendar.worst_case(capacity).peak(max(start, ledger.now), end) - vector if end > ledger.now else 0
    return gpus_exist and (start <= ledger.now or capacity.timeline.fits(vector, others))


def _move(ledger: Ledger, lease: Lease) -> bool:
    former, capacities = Plan(lease.slots, lease.plan), list(ledger.calendar.claims[lease.id])
    start, run_end, duration_s = max(lease.start, ledger.now), lease.run.end, lease.duration_s
    if run_end <= start:
        return False
    ledger.set_plan(lease, [], [])
    lease.duration_s = duration_s and run_end - start  # One that is overdue keeps its end.
    moved = _book_at(ledger, lease, start, no_force) or (
        lease.kind == "deadline" and _take(ledger, lease, _plan_in_time(ledger, lease))
    )
    if not moved:
        lease.duration_s = duration_s
        apply_plan(ledger, lease, former)
        return False
    displace_bookings(ledger, ledger.calendar.claims[lease.id])
    restore_victims(ledger, capacities, start, former.segments[-1].end)
    ledger.needs_replan = True
    return True


def earliest_start(ledger: Ledger, lease: Lease, start: int, force: Force) -> int | None:
    """The first time from `start` on at which the lease would be accepted as a reservation."""
    return slot.start if (slot := next(free_slots(ledger, lease, start, force), None)) else None


class FreeSlot(NamedTuple):
    start: int
    end: int
    """For as long as the same place stays free."""
    hosts: list[str]


def free_slots(ledger: Ledger, lease: Lease, start: int, force: Force) -> Iterator[FreeSlot]:
    """The stretches from `start` on in which the lease would be accepted as a reservation. Nothing is booked."""
    while start < HORIZON and (slot := _first_slot(ledger, lease, start, force)):
        yield slot
        start = max(slot.end, slot.start + 1)


def _first_slot(ledger: Ledger, lease: Lease, start: int, force: Force) -> FreeSlot | None:
    capacities = _eligible(ledger, lease)
    victims = [other for other in in_the_way(ledger, capacities, start, FOREVER) if may_preempt(ledger, other, force)]
    tries: list[tuple[list[Lease], int]] = [([], start)]
    if victims:
        # The victims on a host may have to take turns, and a timed one cannot be cut in its shutdown.
        notice = max(
            sum(notice_s(ledger, victim) for victim in victims if victim.id in capacity.leases)
            for capacity in capacities
        )
        if ledger.settings.suspendresume_exclusion == "global":
            notice = sum(notice_s(ledger, victim) for victim in victims)
        tries.append((victims, max(start, ledger.now + max(1, notice))))

    def first_slot(without: list[Lease], first: int) -> FreeSlot | None:
        worst_case = worst_case_without(ledger, without, FOREVER, {})
        plan = find_plan(
            ledger,
            lease,
            capacities,
            later=True,
            timelines=lambda capacity, _: (worst_case(capacity),),
            not_before=first,
        )
        if plan is None:
            return None
        begins = next(each.start for each in plan.segments if each.kind not in PREPARING)
        vectors = ledger.calendar.vectors(lease, plan.slots)
        ends = min(worst_case(capacity).free_until(vector, begins) for capacity, vector in vectors.items())
        return FreeSlot(begins, ends, [capacity.name for capacity in vectors])

    slots = [found for each in tries if (found := first_slot(*each)) is not None]
    return min(slots, key=lambda slot: (slot.start, -slot.end), default=None)


def _conflict(ledger: Ledger, lease: Lease, start: int, end: int, force: Force) -> Conflict:
    capacities = [capacity for capacity in _eligible(ledger, lease) if capacity.host.can_book]
    blockers = in_the_way(ledger, capacities, start, lease.deadline or end)
    if lease.shape.exclusive:  # It shares its hosts with per-host services, so they count only as a last resort.
        blockers = [other for other in blockers if not other.shape.per_host] or blockers
    earliest = earliest_start(ledger, lease, start, force)
    if blockers:
        cause = _blocked_by(ledger, blockers, force)
    elif needs_transfer(ledger, lease) and earliest is not None:
        cause = "Its files cannot be copied to the hosts in time."
    else:
        cause = "Too few of the hosts that fit are up and undrained."
    advice = "No later start would work as things stand."
    if earliest is not None:
        advice = f"The earliest start that would work is {ledger.show_time(earliest)}."
    when = None if earliest is None else datetime.fromtimestamp(earliest, UTC)
    return Conflict(f"{cause} {advice}", [other.id for other in blockers], when)


def _blocked_by(ledger: Ledger, blockers: list[Lease], force: Force) -> str:
    """Those that cannot be preempted are named first."""
    names = []
    for other in sorted(blockers, key=lambda other: (may_preempt(ledger, other, force), other.id)):
        if other.shape.service:
            names.append(f"lease {other.id} (service {other.name})")
            continue
        if other.shape.maintenance:
            names.append(windows.words(ledger, other))
            continue
        what = f"job {other.job}" if other.job is not None else other.kind
        until = "no time limit" if ledger.calendar.may_go_on(other) else f"until {ledger.show_time(other.plan[-1].end)}"
        names.append(
            f"lease {other.id} ({', '.join(filter(None, (f'{what} {other.name}'.strip(), other.user, until)))})"
        )
    forceable = ledger.settings.preemption and any(
        ledger.calendar.may_go_on(other) and not may_preempt(ledger, other, force) for other in blockers
    )
    hint = " Jobs with no time limit are requeued only with --force, by their owner or an admin." if forceable else ""
    return f"In the way: {listed(names)}.{hint}"
