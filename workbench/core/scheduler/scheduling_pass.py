"""The scheduling pass: start what is due, slide bookings back, then offer what is free to the queue."""

from collections import Counter
from collections.abc import Collection, Iterable
from itertools import islice

from workbench.core.calendar.host_capacity import HostCapacity
from workbench.core.scheduler.explain import host_obstacle
from workbench.core.scheduler.lease_lifecycle import advance, begin, next_wake, release
from workbench.core.scheduler.ledger import Ledger
from workbench.core.scheduler.offer_log import Offer
from workbench.core.scheduler.placement import find_plan, needs_copies, shortest_slot_s
from workbench.core.scheduler.queue import Domain, FitFilter, ShapeClass, domain, position
from workbench.core.scheduler.quotas import exceeded_quota
from workbench.core.scheduler.replanning import apply_plan, continue_sooner
from workbench.core.scheduler.segment_plans import Plan, wanted_s
from workbench.model.lease import Lease
from workbench.model.request import LARGEST

DUE_TIMEOUT_S = 15
"""How long a booking that is due keeps its place while the work before it is confirmed gone."""
FILTERED_HOSTS = 32
"""With more freed hosts than this, working out what fits them costs more than it saves."""
SAMPLED_HOSTS = 5
OFFERS_NOTED = 4
"""How many hosts' offers go into the history for one decision."""
DECLINES_NOTED = 20
"""The same for one pass, so that a long queue cannot flood it."""


def schedule(ledger: Ledger) -> None:
    usurpers: set[int] = set()
    while True:
        settle(ledger)
        _Pass(ledger, usurpers).run()
        wake = next_wake(ledger)
        if not ledger.needs_replan and (wake is None or wake > ledger.now):
            return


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
    if len(booked) == 1 and _stays_put(ledger, booked[0]):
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
        if not _quota_in_the_way(ledger, lease):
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


def _stays_put(ledger: Ledger, lease: Lease) -> bool:
    """Whether a lone booking has nothing to gain from the room that came free. It spares most passes a search."""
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


def _quota_in_the_way(ledger: Ledger, lease: Lease) -> str | None:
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
    if starts and ledger.offers is not None:
        _note_offers(ledger, lease, islice(ledger.calendar.vectors(lease, plan.slots), OFFERS_NOTED), accepted=True)
    ledger.queue.discard(lease)
    lease.state = "booked"
    apply_plan(ledger, lease, plan)
    if starts:
        begin(ledger, lease)
    return True


def _note_offers(
    ledger: Ledger, lease: Lease, capacities: Iterable[HostCapacity], *, accepted: bool, quota: str | None = None
) -> int:
    assert ledger.offers is not None
    log, noted = ledger.offers, 0
    for capacity in capacities:
        free = capacity.free(capacity.in_use, lease.role)
        reason = (
            None if accepted else quota or host_obstacle(ledger, lease, capacity) or "too few other hosts are ready"
        )
        repeated = not accepted and any(
            (old.job, old.host, old.reason) == (lease.job, capacity.name, reason)
            for old in islice(reversed(log.recent), 40)
        )
        if free.cpus_milli and not repeated:
            until = ledger.calendar.free_until(capacity)
            log.recent.append(
                Offer(
                    log.next_id(),
                    capacity.name,
                    lease.role,
                    free,
                    until,
                    ledger.now,
                    "accepted" if accepted else "declined",
                    reason,
                    lease.job,
                    share=ledger.shares.dominant(lease.role),
                )
            )
            noted += 1
    return noted


def _needs_only_time(ledger: Ledger, lease: Lease, eligible: Iterable[HostCapacity]) -> bool:
    """Whether the hosts that take work could hold the lease once they are empty."""
    shape, capacities = lease.shape, [capacity for capacity in eligible if capacity.host.can_book]
    if lease.saved_on and not ledger.settings.migration:
        return {slot.host for slot in lease.saved_on} <= {capacity.name for capacity in capacities}
    if not shape.pack or len(capacities) >= shape.nodes:
        return len(capacities) >= shape.nodes
    return sum(capacity.count(shape, lease.role, 0, shape.nodes) for capacity in capacities) >= shape.nodes


class _Pass:
    """One round of offers. Groups that found no room before are shown only the hosts that have gained some."""

    def __init__(self, ledger: Ledger, usurpers: set[int]) -> None:
        self.ledger = ledger
        self.usurpers = usurpers
        """The leases that took a nicer one's booking in this round. One that cannot use it would do so for ever."""
        calendar = ledger.calendar
        if ledger.passed_layout != calendar.layout:
            ledger.passed_layout = calendar.layout
            ledger.queue.try_all_again()
        self.freed = [capacity for capacity in calendar.freed if capacity.has_room]
        calendar.freed = {}
        self.stopped: set[Domain] = set()
        """Without backfilling, where a lease that cannot start keeps all behind it waiting."""
        self.declines = 0

    def run(self) -> None:
        ledger = self.ledger
        if not ledger.queue.waiting:
            return
        fit_filter = FitFilter() if ledger.settings.backfilling != 0 else None
        if not self._look_again(fit_filter):
            return
        for shape_class in ledger.queue.in_turn(ledger.shares, fit_filter):
            lease = shape_class.leases[0][1]
            if shape_class.domain in self.stopped and not lease.shape.needs_no_resources:
                continue
            if (self._serve(shape_class, lease) or fit_filter is None) and not self._look_again(fit_filter):
                return

    def _look_again(self, fit_filter: FitFilter | None) -> bool:
        """Bring the sieve up to date. Return whether any group could still gain by a turn."""
        ledger, calendar, waiting = self.ledger, self.ledger.calendar, self.ledger.queue.waiting
        if fit_filter is None or not waiting:
            return not self.stopped.issuperset(waiting) or bool(ledger.queue.untried)
        self.freed = [capacity for capacity in self.freed if capacity.has_room]
        fit_filter.cpus = fit_filter.mem_mb = fit_filter.gpus = 0 if len(self.freed) <= FILTERED_HOSTS else LARGEST
        for capacity in self.freed if len(self.freed) <= FILTERED_HOSTS else ():
            cpus, mem_mb, gpus = capacity.most_free()
            fit_filter.cpus, fit_filter.mem_mb, fit_filter.gpus = (
                max(fit_filter.cpus, cpus),
                max(fit_filter.mem_mb, mem_mb),
                max(fit_filter.gpus, gpus),
            )
        fit_filter.total_cpus = calendar.all_cpus.capacity - calendar.all_cpus.at(ledger.now)
        fit_filter.may_book, fit_filter.layout = [where for where in waiting if ledger.may_book(where)], calendar.layout
        return bool(self.freed or ledger.queue.untried or fit_filter.may_book)

    def _serve(self, shape_class: ShapeClass, lease: Lease) -> bool:
        ledger, untried = self.ledger, self.ledger.queue.untried
        if lease.offered:
            return self._serve_bidder(lease)
        if quota := _quota_in_the_way(ledger, lease):
            untried.add(shape_class)
            self._note_quota(lease, quota)
            return False
        eligible = ledger.calendar.eligible(lease.shape, lease.role)
        is_new = shape_class in untried or ledger.settings.backfilling == 0
        if self._is_conceivable(lease) and (candidates := self._candidates(lease, eligible, is_new)):
            plan = self._plan_on_a_few(lease, candidates) or find_plan(ledger, lease, candidates, later=False)
            if plan is not None:
                return accept(ledger, lease, plan)
            if ledger.offers is not None and self.declines < DECLINES_NOTED:
                offered = islice((capacity for capacity in candidates if capacity.host.can_start), OFFERS_NOTED)
                self.declines += _note_offers(ledger, lease, offered, accepted=False) or 1
        if not lease.shape.is_relative:  # A peer that ends may open up hosts where nothing was freed.
            untried.discard(shape_class)
        if ledger.settings.backfilling == 0:
            if _needs_only_time(ledger, lease, eligible):
                self.stopped.add(domain(lease))
            return False
        return shape_class.unbookable_in != ledger.calendar.layout and self._book_ahead(
            shape_class, lease, eligible, is_new
        )

    def _note_quota(self, lease: Lease, quota: str) -> None:
        ledger = self.ledger
        if ledger.offers is not None and self.declines < DECLINES_NOTED:
            eligible = ledger.calendar.eligible(lease.shape, lease.role)
            offered = (
                capacity for capacity in ledger.calendar.with_room if capacity in eligible and capacity.host.can_start
            )
            self.declines += _note_offers(ledger, lease, islice(offered, 1), accepted=False, quota=quota) or 1

    def _plan_on_a_few(self, lease: Lease, candidates: Collection[HostCapacity]) -> Plan | None:
        """Where very many hosts have room, the best of the next few that nothing speaks against will do."""
        ledger, shape = self.ledger, lease.shape
        if (
            len(candidates) <= FILTERED_HOSTS
            or shape.nodes > 1
            or ledger.overheads.simulated
            or needs_copies(ledger, lease)
        ):
            return None
        plain = [
            capacity
            for capacity in candidates
            if not capacity.guarantees and (shape.gpus_milli or not capacity.gpu_lanes)
        ]
        first = ledger.sampled_up_to % len(plain) if plain else 0
        ledger.sampled_up_to += SAMPLED_HOSTS
        plan = find_plan(ledger, lease, plain[first : first + SAMPLED_HOSTS], later=False)
        return plan if plan is not None and [each.kind for each in plan.segments] == ["run", "shutdown"] else None

    def _is_conceivable(self, lease: Lease) -> bool:
        """A quick refusal. A single task skips it where offers are noted, so that its declines are."""
        ledger = self.ledger
        if (ledger.offers is not None and lease.shape.nodes == 1) or lease.image is not None or lease.saved_on:
            return True
        now = ledger.now
        return ledger.calendar.earliest_start_bound(lease, now, shortest_slot_s(ledger, lease, now)) == now

    def _serve_bidder(self, bid: Lease) -> bool:
        ledger = self.ledger
        if not ledger.bidders[bid.id](
            [
                capacity
                for capacity in ledger.calendar.with_room
                if ledger.calendar.capacities.get(capacity.name) is capacity
            ]
        ):
            return False
        ledger.queue.discard(bid)
        bid.order += 1  # A later place in the queue gives it another turn, after any role whose share is now lower.
        ledger.queue.add(bid)
        return True

    def _candidates(self, lease: Lease, eligible: dict[HostCapacity, None], is_new: bool) -> Collection[HostCapacity]:
        if needs_copies(self.ledger, lease) or lease.shape.needs_no_resources:
            return eligible
        if not is_new:
            gained = [capacity for capacity in self.freed if capacity in eligible]
            if lease.shape.nodes == 1 or not gained:
                return gained
        with_room = self.ledger.calendar.with_room
        few, many = (with_room, eligible) if len(with_room) < len(eligible) else (eligible, with_room)
        return [capacity for capacity in few if capacity in many]

    def _book_ahead(
        self, shape_class: ShapeClass, lease: Lease, eligible: Collection[HostCapacity], is_new: bool
    ) -> bool:
        ledger = self.ledger
        if not ledger.may_book(domain(lease)):
            if not is_new or lease.id in self.usurpers or (nicer := self._nicer_booking(lease)) is None:
                return False
            self.usurpers.add(lease.id)
            ledger.unbook(nicer)
            ledger.requeue(nicer)
            ledger.needs_replan = True
        plan = find_plan(ledger, lease, eligible, later=True)
        if plan is None:
            shape_class.unbookable_in = ledger.calendar.layout
            return False
        ledger.grant_booking(lease)
        if not accept(ledger, lease, plan):
            ledger.revoke_booking(lease)
            return False
        return True

    def _nicer_booking(self, lease: Lease) -> Lease | None:
        """A booking that its own user, by `nice`, wants to come after this lease."""
        ledger = self.ledger
        return max(
            (
                other
                for other in ledger.bookings.get(domain(lease), {}).values()
                if other.nice > lease.nice
                and (not ledger.queue.fair or (other.role, other.user) == (lease.role, lease.user))
            ),
            key=position,
            default=None,
        )
