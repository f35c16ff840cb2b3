"""Turn plans into bookings, start those that are due, and move the others up when room comes free."""

from collections import Counter

from workbench.core.scheduler.booking_index import BookingIndex
from workbench.core.scheduler.budget import PLAN_STEPS, TURN_STEPS, Moves
from workbench.core.scheduler.lease_lifecycle import advance, begin, release
from workbench.core.scheduler.ledger import Ledger
from workbench.core.scheduler.offer_history import note_accepted
from workbench.core.scheduler.placement import find_plan
from workbench.core.scheduler.pruning import stays_put
from workbench.core.scheduler.queue import SERVICES, domain, position
from workbench.core.scheduler.quotas import exceeded_quota
from workbench.core.scheduler.replanning import apply_plan, continue_sooner
from workbench.core.scheduler.segment_plans import Plan, wanted_s
from workbench.model.lease import Lease

DUE_TIMEOUT_S = 15
"""How long a booking that is due keeps its place while the work before it is confirmed gone."""


def settle(ledger: Ledger) -> None:
    """Bring the bookings up to date. Whatever is decided next comes after them."""
    has_moved = False
    while True:
        advance(ledger, ledger.now)
        for lease in sorted(ledger.due.values(), key=_guaranteed_first) if ledger.due else ():
            if lease.id in ledger.due:
                _start_due(ledger, lease)
        if ledger.needs_replan:
            replan_bookings(ledger)
        elif ledger.moves is not None and not (has_moved and ledger.is_spent):
            _move_up_next(ledger, ledger.moves)
            has_moved = True
        else:
            return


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
    elif lease.shape.maintenance or (
        not lease.paused
        and calendar.can_hold(lease)
        and (lease.is_reservation or all(capacity.admits(lease.shape, starting=True) for capacity in capacities))
    ):
        begin(ledger, lease)
    else:
        ledger.wake(lease, lease.run.end)


def replan_bookings(ledger: Ledger) -> None:
    """Book again, in order, every lease that holds a future booking. The first can only gain by it."""
    ledger.needs_replan, ledger.moves, ledger.booked_last = False, None, {}
    for lease in [lease for lease in ledger.handling.values() if lease.phase == "parked"] if ledger.handling else ():
        continue_sooner(ledger, lease)
    if ledger.has_many_bookings:
        booked = _set_jobs_aside(ledger)
    else:
        ledger.booking_index, booked = None, _movable(ledger, _all_bookings(ledger))
        if (len(booked) == 1 and stays_put(ledger, booked[0])) or not (booked or ledger.calendar.kept):
            return
    # Under the fair order a booking keeps the rank at which it was made, so that nobody newer can push it back.
    booked.sort(key=(lambda lease: (lease.booking,)) if ledger.queue.fair else position)
    booked.sort(key=lambda lease: (not lease.shape.per_host, not lease.shape.service))
    for lease in booked:
        if lease.plan:
            ledger.unbook(lease)
    # Among very many, only services are planned here, and `backfilling` does not count them.
    kept = Counter(domain(lease) for lease in (() if ledger.moves else _all_bookings(ledger)) if lease.plan)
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


def _all_bookings(ledger: Ledger) -> list[Lease]:
    return [lease for bookings in ledger.bookings.values() for lease in bookings.values()]


def _movable(ledger: Ledger, booked: list[Lease]) -> list[Lease]:
    return [lease for lease in booked if lease.phase is None and lease.id not in ledger.due]


def _set_jobs_aside(ledger: Ledger) -> list[Lease]:
    """Return the services. Too many jobs to plan together move up one by one, so that any round can stop halfway.

    Those are the ones that lost their place, the next to start, and any that might start now in the room that came
    free. The others keep their times until they are among the next.
    """
    if services := _movable(ledger, ledger.waiting_services()):  # They are placed before any job.
        for lease in _movable(ledger, _all_bookings(ledger)):
            if lease.plan:
                ledger.unbook(lease)
    index = ledger.booking_index = ledger.booking_index or BookingIndex(_all_bookings(ledger))
    index.refresh()
    free = [capacity.most_free() for capacity in ledger.calendar.with_room]
    cpus, mem_mb, gpus = map(max, zip(*free, (0, 0, 0), strict=True))
    # The rest of the budget is for the queue.
    next_ones = [lease for _, _, lease in index.by_start[: ledger.bookings_replanned // 2]]
    small = [
        iter(entries)
        for (shape, _), entries in index.by_length.items()
        if cpus and shape.cpus_milli <= cpus and shape.mem_mb <= mem_mb and shape.gpus_milli <= gpus
    ]
    unplaced = sorted(index.unplaced.values(), key=lambda lease: lease.booking or 0)
    ledger.moves = Moves([*_surplus(ledger), *unplaced, *next_ones], small)
    return services


def _surplus(ledger: Ledger) -> list[Lease]:
    """The latest bookings beyond what `backfilling` allows, as after that was lowered."""
    allowed = ledger.settings.backfilling
    crowded = [
        each
        for where, each in ledger.bookings.items()
        if allowed is not None and len(each) > allowed and where != SERVICES
    ]
    return [lease for each in crowded for lease in list(each.values())[allowed:][::-1]]


def _move_up_next(ledger: Ledger, moves: Moves) -> None:
    if moves.to_any_time:
        _move_up(ledger, moves.to_any_time.popleft())
    elif moves.to_now:
        # If the shortest of a shape cannot start now, none can.
        entries = moves.to_now.popleft()
        ledger.calendar.steps += TURN_STEPS
        if (entry := next(entries, None)) and (entry[2].booking is None or _could_start_now(ledger, entry[2])):
            _move_up(ledger, entry[2])
            moves.to_now.append(entries)
    else:
        ledger.moves = None


def _move_up(ledger: Ledger, lease: Lease) -> None:
    """It can only gain, since its own place is still there to take."""
    if lease.booking is None or lease.phase is not None or lease.id in ledger.due:
        return
    if (allowed := ledger.settings.backfilling) is not None and len(ledger.bookings[domain(lease)]) > allowed:
        ledger.calendar.steps += TURN_STEPS
        ledger.unbook(lease)
        ledger.requeue(lease)
        return
    ledger.unbook(lease)
    eligible, plan = ledger.calendar.eligible(lease.shape, lease.role), None
    if not quota_in_the_way(ledger, lease):
        plan = find_plan(ledger, lease, eligible, later=True)
    if plan is None or not accept(ledger, lease, plan):
        ledger.requeue(lease)


def _could_start_now(ledger: Ledger, lease: Lease) -> bool:
    hosts = [each for each in ledger.calendar.eligible(lease.shape, lease.role) if each.has_room]
    return find_plan(ledger, lease, hosts, later=False) is not None


def quota_in_the_way(ledger: Ledger, lease: Lease) -> str | None:
    """The quota that keeps the lease from starting now."""
    if not ledger.shares.has_quota(lease.role) or lease.shape.delegated:
        return None
    return exceeded_quota(ledger, lease, ledger.now, ledger.now + wanted_s(ledger, lease, ledger.now))


def accept(ledger: Ledger, lease: Lease, plan: Plan) -> bool:
    """Turn the offers behind a plan into the lease's claims, and start it if its time is now."""
    first = plan.segments[0]
    starts = first.start == ledger.now and first.kind in ("resume", "run") and not lease.paused
    if lease.shape.exclusive and exceeded_quota(ledger, lease, ledger.now, plan.segments[-1].end, plan.slots):
        return False
    if starts:
        note_accepted(ledger, lease, plan)
    ledger.calendar.steps += PLAN_STEPS + len(plan.slots)
    ledger.queue.discard(lease)
    lease.state = "booked"
    if starts:  # It needs no timer for its start.
        lease.phase = first.kind
    apply_plan(ledger, lease, plan)
    if starts:
        begin(ledger, lease)
    return True
