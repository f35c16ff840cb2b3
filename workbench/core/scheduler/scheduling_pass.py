"""The scheduling pass. Each class of waiting leases, in fair order, starts now if it can, or else books ahead.

This is the whole rule, and `order.py` says whose turn it is. `pruning.py` only spares it the work that cannot change
the outcome much.
"""

from collections.abc import Collection, Iterable

from workbench.core.calendar.host_capacity import HostCapacity
from workbench.core.scheduler.bookings import accept, quota_in_the_way, settle
from workbench.core.scheduler.budget import TURN_STEPS
from workbench.core.scheduler.lease_lifecycle import next_wake
from workbench.core.scheduler.ledger import Ledger
from workbench.core.scheduler.offer_history import Declines
from workbench.core.scheduler.placement import find_plan
from workbench.core.scheduler.pruning import Exhaustive, Pruned
from workbench.core.scheduler.queue import ShapeClass, domain, position
from workbench.model.lease import Lease


def schedule(ledger: Ledger) -> None:
    """Pass until nothing more can start. If the budget runs out first, the next call goes on from there."""
    ledger.carried.is_unfinished = True
    while True:
        settle(ledger)
        if ledger.moves is not None:
            return
        ledger.order.note_waiting(ledger.queue)
        if not ledger.queue.waiting:
            ledger.calendar.freed, ledger.passed_layout = {}, ledger.calendar.layout
            is_complete = True
        else:
            is_complete = _Pass(ledger).run()
            ledger.order.note_waiting(ledger.queue)
        if not is_complete:
            return
        carried, wake = ledger.carried, next_wake(ledger)
        could_start_more = carried.doubted_at is not None and len(ledger.queue.class_of) < carried.doubted_at
        carried.doubted_at = None
        carried.start_over()
        if not could_start_more and not ledger.needs_replan and (wake is None or wake > ledger.now):
            carried.is_unfinished = False
            carried.usurpers.clear()
            return


class _Pass:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.carried = ledger.carried
        self.search = Pruned(ledger) if ledger.prunes else Exhaustive(ledger)
        self.declines = Declines(ledger)

    def run(self) -> bool:
        """Return whether every class has had its turn."""
        ledger, queue, carried = self.ledger, self.ledger.queue, self.carried
        has_advanced = False  # However the budget went, each round gets one class further.
        for shape_class in self.search.turns():
            lease = shape_class.leases[0][1]
            if shape_class.domain in carried.stopped and not lease.shape.needs_no_resources:
                if carried.stopped.issuperset(queue.waiting) and not queue.untried:
                    break
            elif shape_class in carried.failed:
                continue
            elif has_advanced and ledger.is_spent:
                self.search.break_off()
                return False
            else:
                self._take_turn(shape_class, lease)
                has_advanced = True
        return True

    def _take_turn(self, shape_class: ShapeClass, lease: Lease) -> None:
        ledger = self.ledger
        ledger.calendar.steps += TURN_STEPS + len(ledger.calendar.with_room) // 10
        if lease.offered:
            self._offer_to_subscriber(lease)
        elif quota := quota_in_the_way(ledger, lease):
            self.search.note_quota(shape_class, lease.role)
            self.declines.over_quota(lease, quota)
        else:
            self._place(shape_class, lease)
        if ledger.queue.class_of.get(lease.id) is shape_class:
            self.carried.failed.add(shape_class)

    def _place(self, shape_class: ShapeClass, lease: Lease) -> None:
        ledger, backfills = self.ledger, self.ledger.settings.backfilling != 0
        eligible = ledger.calendar.eligible(lease.shape, lease.role)
        is_new = shape_class in ledger.queue.untried or not backfills
        if candidates := self.search.candidates(lease, eligible, is_new):
            if plan := self.search.sample(lease, candidates) or find_plan(ledger, lease, candidates, later=False):
                if not accept(ledger, lease, plan):  # Its quota may come free while this host stays as it is.
                    ledger.queue.untried.add(shape_class)
                return
            self.declines.on_hosts(lease, candidates)
        if self.search.note_failure(shape_class, candidates) and self.carried.doubted_at is None:
            self.carried.doubted_at = len(ledger.queue.class_of)
        if not backfills:
            if needs_only_time(ledger, lease, eligible):
                self.carried.stopped.add(shape_class.domain)
        elif self.search.may_find_a_time(shape_class) and (
            ledger.may_book(shape_class.domain) or (is_new and self._take_nicer_booking(lease))
        ):
            self._book_ahead(shape_class, lease, eligible)

    def _book_ahead(self, shape_class: ShapeClass, lease: Lease, eligible: Collection[HostCapacity]) -> None:
        ledger = self.ledger
        not_before = self.search.no_sooner_than(shape_class)
        if (plan := find_plan(ledger, lease, eligible, later=True, not_before=not_before)) is None:
            shape_class.unbookable_in = ledger.calendar.layout
            return
        self.search.note_booking(shape_class, plan)
        ledger.grant_booking(lease)
        if not accept(ledger, lease, plan):
            ledger.revoke_booking(lease)

    def _take_nicer_booking(self, lease: Lease) -> bool:
        """Give up a booking that its own user, by `nice`, wants to come after this lease."""
        ledger = self.ledger
        nicer = [
            other
            for other in ledger.bookings.get(domain(lease), {}).values()
            if other.nice > lease.nice
            and (not ledger.queue.fair or (other.role, other.user) == (lease.role, lease.user))
        ]
        if not nicer or lease.id in self.carried.usurpers:
            return False
        self.carried.usurpers.add(lease.id)
        ledger.unbook(last := max(nicer, key=position))
        ledger.requeue(last)
        ledger.needs_replan = True
        return True

    def _offer_to_subscriber(self, bid: Lease) -> None:
        ledger, calendar = self.ledger, self.ledger.calendar
        if ledger.bidders[bid.id]([each for each in calendar.with_room if calendar.capacities.get(each.name) is each]):
            ledger.queue.discard(bid)
            bid.order += 1  # A later place in the queue gives it another turn, after any role whose share is now lower.
            ledger.queue.add(bid)


def needs_only_time(ledger: Ledger, lease: Lease, eligible: Iterable[HostCapacity]) -> bool:
    """Whether the hosts that take work could hold the lease once they are empty."""
    shape, capacities = lease.shape, [capacity for capacity in eligible if capacity.host.can_book]
    if lease.saved_on and not ledger.settings.migration:
        return {slot.host for slot in lease.saved_on} <= {capacity.name for capacity in capacities}
    if not shape.pack or len(capacities) >= shape.nodes:
        return len(capacities) >= shape.nodes
    return sum(capacity.count(shape, lease.role, 0, shape.nodes) for capacity in capacities) >= shape.nodes
