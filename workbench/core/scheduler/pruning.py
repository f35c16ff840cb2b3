"""The scheduling pass's shortcuts, which make its cost follow what has changed. `Ledger.prunes` turns them off.

Without the filter a task costs 4.5 times the CPU in the `scale` benchmark, and without `stays_put` 6 times. Without
the sampling, 500 hosts take 3 times as long to fill.
"""

from bisect import bisect_right
from collections.abc import Collection, Iterator

from workbench.core.calendar.host_capacity import HostCapacity
from workbench.core.scheduler import packing
from workbench.core.scheduler.host_search import Search
from workbench.core.scheduler.ledger import Ledger
from workbench.core.scheduler.placement import find_plan, needs_copies, shortest_slot_s
from workbench.core.scheduler.queue import FitFilter, ShapeClass
from workbench.core.scheduler.segment_plans import Plan, remaining_s
from workbench.model.lease import FOREVER, Lease
from workbench.model.request import LARGEST

FILTERED_HOSTS = 32
"""With more freed hosts than this, working out what fits them costs more than it saves."""
SAMPLED_HOSTS = 5


class Exhaustive:
    """Every class gets its turn, and is tried on every host that it may use."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger, calendar = ledger, ledger.calendar
        if ledger.passed_layout != calendar.layout:
            ledger.passed_layout = calendar.layout
            ledger.queue.try_all_again()
            ledger.carried.start_over()
        self.freed: Collection[HostCapacity] = calendar.freed
        if calendar.freed:  # Those that failed before the budget ran out come first for what has come free since.
            ledger.carried.start_over()
        calendar.freed = {}
        self.fit_filter = FitFilter()

    def turns(self) -> Iterator[ShapeClass]:
        return self.ledger.order.in_turn(self.ledger.queue, None)

    def candidates(self, lease: Lease, eligible: dict[HostCapacity, None], is_new: bool) -> Collection[HostCapacity]:
        return eligible

    def sample(self, lease: Lease, candidates: Collection[HostCapacity]) -> Plan | None:
        return None

    def note_failure(self, shape_class: ShapeClass, tried: Collection[HostCapacity]) -> bool:
        """Return whether the class could come to fit where no room is freed. If not, it counts as tried from now on."""
        ledger, lease = self.ledger, shape_class.leases[0][1]
        # Peers end, and copies and suspensions wait their turns.
        may_fit_anyway = lease.shape.is_relative or needs_copies(ledger, lease)
        if not may_fit_anyway and tried and ledger.overheads.can_suspend(lease):
            end = ledger.now + shortest_slot_s(ledger, lease, ledger.now)
            may_fit_anyway = Search(ledger.calendar, lease, tried).slots_at(ledger.now, end) is not None
        (ledger.queue.untried.add if may_fit_anyway else ledger.queue.mark_tried)(shape_class)
        return may_fit_anyway

    def note_quota(self, shape_class: ShapeClass, role: str) -> None:
        self.ledger.queue.untried.add(shape_class)
        self.fit_filter.headroom[role] = self.ledger.shares.headroom(role)

    def break_off(self) -> None:
        """The classes that have had no turn must not miss the room that this pass was to show them."""
        self.ledger.queue.try_again(self.ledger.carried.failed, None)

    def may_find_a_time(self, shape_class: ShapeClass) -> bool:
        return True

    def no_sooner_than(self, shape_class: ShapeClass) -> int:
        return 0

    def note_booking(self, shape_class: ShapeClass, plan: Plan) -> None:
        pass


class Pruned(Exhaustive):
    """A class that found no room before is shown only the hosts that have gained some."""

    def turns(self) -> Iterator[ShapeClass]:
        ledger, queue, fit_filter = self.ledger, self.ledger.queue, self.fit_filter
        if ledger.settings.backfilling == 0:  # Then a class that does not fit matters too: it stops those behind it.
            yield from super().turns()
        elif self._update(fit_filter):
            for shape_class in ledger.order.in_turn(queue, fit_filter):
                first = shape_class.leases[0]
                yield shape_class
                was_served = not shape_class.leases or shape_class.leases[0] is not first
                if was_served and not self._update(fit_filter):
                    return

    def _update(self, fit_filter: FitFilter) -> bool:
        """Return whether any class could still gain by a turn."""
        ledger, calendar, queue = self.ledger, self.ledger.calendar, self.ledger.queue
        if not queue.waiting:
            return False
        freed = self.freed = [capacity for capacity in self.freed if capacity.has_room] if self.freed else []
        if len(freed) > FILTERED_HOSTS:
            fit_filter.cpus = fit_filter.mem_mb = fit_filter.gpus = LARGEST
        elif len(freed) > 1:
            most = [capacity.most_free() for capacity in freed]
            fit_filter.cpus, fit_filter.mem_mb, fit_filter.gpus = map(max, zip(*most, (0, 0, 0), strict=True))
        else:
            fit_filter.cpus, fit_filter.mem_mb, fit_filter.gpus = freed[0].most_free() if freed else (0, 0, 0)
        fit_filter.total_cpus = calendar.all_cpus.capacity - calendar.all_cpus.at(calendar.now)
        fit_filter.may_book = list(filter(ledger.may_book, queue.waiting))
        fit_filter.layout = calendar.layout
        return bool(freed or queue.untried or fit_filter.may_book)

    def candidates(self, lease: Lease, eligible: dict[HostCapacity, None], is_new: bool) -> Collection[HostCapacity]:
        if needs_copies(self.ledger, lease) or lease.shape.needs_no_resources:
            return eligible
        if not is_new:
            gained = [capacity for capacity in self.freed if capacity in eligible]
            if lease.shape.nodes == 1 or not gained:
                return gained
        with_room = self.ledger.calendar.with_room
        if not with_room:
            return ()
        few, many = (with_room, eligible) if len(with_room) < len(eligible) else (eligible, with_room)
        return [capacity for capacity in few if capacity in many]

    def sample(self, lease: Lease, candidates: Collection[HostCapacity]) -> Plan | None:
        """Where very many hosts have room, the best of a few that nothing speaks against will do."""
        ledger, shape = self.ledger, lease.shape
        if len(candidates) <= FILTERED_HOSTS or ledger.overheads.simulated:
            return None
        if shape.nodes > 1 or lease.failed_on or needs_copies(ledger, lease):
            return None
        plain = [each for each in candidates if not each.guarantees and (shape.gpus_milli or not each.gpu_lanes)]
        if packing.is_packed(ledger.calendar, lease):
            few = packing.likeliest(plain, lease, SAMPLED_HOSTS)
        else:
            first = ledger.sampled_up_to % len(plain) if plain else 0
            ledger.sampled_up_to += SAMPLED_HOSTS
            few = plain[first : first + SAMPLED_HOSTS]
            if lease.image and lease.image.datasets:
                holders = (each for each in plain if each not in few and not packing.lacking(each, lease))
                few += sorted(holders, key=lambda each: len(each.leases))[:SAMPLED_HOSTS]
        plan = find_plan(ledger, lease, few, later=False)
        return plan if plan is not None and [each.kind for each in plan.segments] == ["run", "shutdown"] else None

    def break_off(self) -> None:
        fit_filter = self.fit_filter if self.ledger.settings.backfilling != 0 else None
        self.ledger.queue.try_again(self.ledger.carried.failed, fit_filter)

    def may_find_a_time(self, shape_class: ShapeClass) -> bool:
        return shape_class.unbookable_in != self.ledger.calendar.layout

    def no_sooner_than(self, shape_class: ShapeClass) -> int:
        """Among very many bookings, a lease starts no sooner than one of its shape that was no longer."""
        if not self.ledger.booked_last:
            return 0
        lease = shape_class.leases[0][1]
        steps = self._booked_last(lease)
        return steps[at - 1][1] if (at := bisect_right(steps, (remaining_s(self.ledger, lease), FOREVER))) else 0

    def note_booking(self, shape_class: ShapeClass, plan: Plan) -> None:
        if self.ledger.settings.backfilling == 1:
            return
        lease, start = shape_class.leases[0][1], plan.segments[0].start
        steps, length_s = self._booked_last(lease), remaining_s(self.ledger, lease)
        if start > self.no_sooner_than(shape_class):
            first = last = bisect_right(steps, (length_s, 0))
            while last < len(steps) and steps[last][1] <= start:
                last += 1
            steps[first:last] = [(length_s, start)]

    def _booked_last(self, lease: Lease) -> list[tuple[int, int]]:
        ledger = self.ledger
        if not ledger.has_many_bookings or needs_copies(ledger, lease) or lease.shape.is_relative:
            return []
        return ledger.booked_last.setdefault((lease.shape, lease.role, lease.preempt), [])


def stays_put(ledger: Ledger, lease: Lease) -> bool:
    """Whether a lone booking has nothing to gain from the room that came free. It spares most passes a search.

    It is not exact: about one start in 3,000 comes otherwise than it would.
    """
    if not ledger.prunes:
        return False
    calendar = ledger.calendar
    is_plain = (
        bool(lease.plan) and not needs_copies(ledger, lease) and not lease.will_suspend and not lease.shape.service
    )
    if not is_plain or calendar.layout != ledger.passed_layout or calendar.kept or ledger.shares.has_quota(lease.role):
        return False
    own, length = calendar.claims[lease.id], shortest_slot_s(ledger, lease, ledger.now)
    if lease.shape.nodes == 1 and own.keys().isdisjoint(calendar.freed):
        eligible = calendar.eligible(lease.shape, lease.role)
        sooner = find_plan(ledger, lease, [capacity for capacity in calendar.freed if capacity in eligible], later=True)
        return sooner is None or sooner.segments[0].start >= lease.start
    return calendar.earliest_start_bound(lease, ledger.now, length) >= lease.start and not _could_swap(ledger, lease)


def _could_swap(ledger: Ledger, lease: Lease) -> bool:
    """Whether a booking could leave a host that came free to backfilling, and take one that is busy until then."""
    calendar, shape, start, end = ledger.calendar, lease.shape, lease.start, lease.plan[-1].end
    own = calendar.claims[lease.id]
    if len(calendar.capacities) == 1 or own.keys().isdisjoint(calendar.freed):
        return False
    return any(
        capacity.count(shape, lease.role, capacity.timeline.peak(start, end), 1)
        for capacity in calendar.eligible(shape, lease.role)
        if capacity.held and (capacity not in own or (shape.pack and capacity.inventory.cpus_milli > shape.cpus_milli))
    )
