"""Turn plans into bookings, start those that are due, and move the others up when room comes free."""

from collections import Counter

from workbench.core.scheduler.lease_lifecycle import advance, begin, release
from workbench.core.scheduler.ledger import Ledger
from workbench.core.scheduler.offer_history import note_accepted
from workbench.core.scheduler.placement import find_plan
from workbench.core.scheduler.pruning import stays_put
from workbench.core.scheduler.queue import domain, position
from workbench.core.scheduler.quotas import exceeded_quota
from workbench.core.scheduler.replanning import apply_plan, continue_sooner
from workbench.core.scheduler.segment_plans import Plan, wanted_s
from workbench.model.lease import Lease

DUE_TIMEOUT_S = 15
"""How long a booking that is due keeps its place while the work before it is confirmed gone."""


def settle(ledger: Ledger) -> None:
    """Bring the bookings up to date. Whatever is decided next comes after them."""
    while True:
        advance(ledger, ledger.now)
        for lease in sorted(ledger.due.values(), key=_guaranteed_first) if ledger.due else ():
            if lease.id in ledger.due:
                _start_due(ledger, lease)
        if not ledger.needs_replan:
            return
        replan_bookings(ledger)


def _guaranteed_first(lease: Lease) -> tuple[bool, int]:
    return not lease.is_guaranteed, lease.order


def _start_due(ledger: Ledger, lease: Lease) -> None:
    calendar = ledger.calendar
    capacities = calendar.claims[lease.id]
    if lease.phase == "parked":
        if calendar.can_hold(lease):
            begin(ledger, lease)
    elif not lease.is_guaranteed:
        timeout_at = min(lease.start + DUE_TIMEOUT_S, lease.run.end)
        may_start = ledger.now < timeout_at and all(
            capacity.admits(lease.shape, starting=True) for capacity in capacities
        )
        needs_second_look = ledger.shares.has_quota(lease.role) or any(
            s.guarantees and s.open_ended for s in capacities
        )
        if may_start and not calendar.can_hold(lease):
            ledger.wake(lease, timeout_at)
        elif may_start and not needs_second_look:
            begin(ledger, lease)
        else:
            ledger.unbook(lease)
            ledger.grant_booking(lease)
            ledger.needs_replan = True
    elif lease.run.end <= ledger.now:
        ledger.executor.miss(lease)
        release(ledger, lease, state="cancelled")
    elif calendar.can_hold(lease) and (
        lease.is_reservation or all(capacity.admits(lease.shape, starting=True) for capacity in capacities)
    ):
        begin(ledger, lease)
    else:
        ledger.wake(lease, lease.run.end)


def replan_bookings(ledger: Ledger) -> None:
    """Book again, in order, every lease that holds a future booking. The first can only gain by it."""
    ledger.needs_replan = False
    for lease in [lease for lease in ledger.handling.values() if lease.phase == "parked"]:
        continue_sooner(ledger, lease)
    booked = [lease for bookings in ledger.bookings.values() for lease in bookings.values()]
    booked = [lease for lease in booked if lease.phase is None and lease.id not in ledger.due]
    if len(booked) == 1 and stays_put(ledger, booked[0]):
        return
    # Under the fair order a booking keeps the rank at which it was made, so that nobody newer can push it back.
    booked.sort(key=(lambda lease: (lease.booking,)) if ledger.queue.fair else position)
    booked.sort(key=lambda lease: (not lease.shape.per_host, not lease.shape.service))
    for lease in booked:
        if lease.plan:
            ledger.unbook(lease)
    kept = Counter(where for where, bookings in ledger.bookings.items() for lease in bookings.values() if lease.plan)
    ledger.calendar.freed |= dict.fromkeys(ledger.calendar.kept)
    ledger.calendar.kept = {}
    for lease in booked:
        allowed, where = ledger.settings.backfilling, domain(lease)
        later = allowed is None or kept[where] < allowed or lease.shape.service
        plan = None
        if not quota_in_the_way(ledger, lease):
            eligible = ledger.calendar.eligible(lease.shape, lease.role)
            plan = find_plan(ledger, lease, eligible, later=later, not_before=lease.not_before or 0)
        if plan is None or not accept(ledger, lease, plan):
            if not lease.shape.service:
                ledger.requeue(lease)
        elif not later:
            ledger.revoke_booking(lease)
        kept[where] += lease.booking is not None
        if lease.shape.per_host and not lease.has_started:
            ledger.calendar.keep_room_for(lease)


def quota_in_the_way(ledger: Ledger, lease: Lease) -> str | None:
    """The quota that keeps the lease from starting now."""
    if not ledger.shares.has_quota(lease.role) or lease.shape.delegated:
        return None
    return exceeded_quota(ledger, lease, ledger.now, ledger.now + wanted_s(ledger, lease, ledger.now))


def accept(ledger: Ledger, lease: Lease, plan: Plan) -> bool:
    """Turn the offers behind a plan into the lease's claims, and start it if its time is now."""
    first = plan.segments[0]
    starts = first.start == ledger.now and first.kind in ("resume", "run")
    if lease.shape.exclusive and exceeded_quota(ledger, lease, ledger.now, plan.segments[-1].end, plan.slots):
        return False
    if starts:
        note_accepted(ledger, lease, plan)
    ledger.queue.discard(lease)
    lease.state = "booked"
    apply_plan(ledger, lease, plan)
    if starts:
        begin(ledger, lease)
    return True
