"""The scheduling pass. Each class of waiting leases, in fair order, starts now if it can, or else books ahead.

This is the whole rule. `pruning.py` only spares it the work that cannot change the outcome much.
"""

from collections.abc import Collection, Iterable

from workbench.core.calendar.host_capacity import HostCapacity
from workbench.core.scheduler.bookings import accept, quota_in_the_way, settle
from workbench.core.scheduler.lease_lifecycle import next_wake
from workbench.core.scheduler.ledger import Ledger
from workbench.core.scheduler.offer_history import Declines
from workbench.core.scheduler.placement import find_plan
from workbench.core.scheduler.pruning import Exhaustive, Pruned
from workbench.core.scheduler.queue import Domain, ShapeClass, domain, position
from workbench.model.lease import Lease


def schedule(ledger: Ledger) -> None:
    usurpers: set[int] = set()
    while True:
        settle(ledger)
        wants_another = _Pass(ledger, usurpers).run()
        wake = next_wake(ledger)
        if not wants_another and not ledger.needs_replan and (wake is None or wake > ledger.now):
            return


class _Pass:
    def __init__(self, ledger: Ledger, usurpers: set[int]) -> None:
        self.ledger = ledger
        self.usurpers = usurpers
        """The leases that took a nicer one's booking in this round. One that cannot use it would do so for ever."""
        self.search = Pruned(ledger) if ledger.prunes else Exhaustive(ledger)
        self.declines = Declines(ledger)
        self.stopped: set[Domain] = set()
        """Without backfilling, where a lease that cannot start keeps all behind it waiting."""
        self.doubted_at: int | None = None
        """The queue's length when a class failed that a later placement might help."""

    def run(self) -> bool:
        """Return whether another pass could start more."""
        queue = self.ledger.queue
        for shape_class in self.search.turns():
            lease = shape_class.leases[0][1]
            if shape_class.domain in self.stopped and not lease.shape.needs_no_resources:
                if self.stopped.issuperset(queue.waiting) and not queue.untried:
                    break
            elif lease.offered:
                self._offer_to_subscriber(lease)
            elif quota := quota_in_the_way(self.ledger, lease):
                queue.untried.add(shape_class)
                self.declines.over_quota(lease, quota)
            else:
                self._place(shape_class, lease)
        return self.doubted_at is not None and len(queue.class_of) < self.doubted_at

    def _place(self, shape_class: ShapeClass, lease: Lease) -> None:
        ledger, backfills = self.ledger, self.ledger.settings.backfilling != 0
        eligible = ledger.calendar.eligible(lease.shape, lease.role)
        is_new = shape_class in ledger.queue.untried or not backfills
        if candidates := self.search.candidates(lease, eligible, is_new):
            if plan := self.search.sample(lease, candidates) or find_plan(ledger, lease, candidates, later=False):
                accept(ledger, lease, plan)
                return
            self.declines.on_hosts(lease, candidates)
        if self.search.note_failure(shape_class, candidates) and self.doubted_at is None:
            self.doubted_at = len(ledger.queue.class_of)
        if not backfills:
            if needs_only_time(ledger, lease, eligible):
                self.stopped.add(shape_class.domain)
        elif self.search.may_find_a_time(shape_class) and (
            ledger.may_book(shape_class.domain) or (is_new and self._take_nicer_booking(lease))
        ):
            self._book_ahead(shape_class, lease, eligible)

    def _book_ahead(self, shape_class: ShapeClass, lease: Lease, eligible: Collection[HostCapacity]) -> None:
        ledger = self.ledger
        if (plan := find_plan(ledger, lease, eligible, later=True)) is None:
            shape_class.unbookable_in = ledger.calendar.layout
            return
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
        if not nicer or lease.id in self.usurpers:
            return False
        self.usurpers.add(lease.id)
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
