"""Find hosts, and a time, for all the nodes of a lease."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from heapq import merge
from itertools import chain, groupby, repeat
from operator import itemgetter
from typing import Literal

from workbench.core.calendar.calendar import Calendar
from workbench.core.calendar.host_capacity import SEATS, HostCapacity
from workbench.core.calendar.packed_resources import LANE_MAX, lane_of, larger
from workbench.core.calendar.ports import taken_port
from workbench.core.calendar.timeline import Timeline
from workbench.core.scheduler import packing
from workbench.model.constraints import spread
from workbench.model.lease import FOREVER, Lease, Slot

Timelines = Callable[[HostCapacity, int], Sequence[Timeline]]
"""The timelines that a lease starting at a given time has to fit into."""

Candidate = tuple[HostCapacity, int, int]
"""A host, what is used of it, and how many nodes fit beside that."""

Refusal = Literal["host_unavailable", "port_taken", "resources"]

LONG_CALENDAR_STEPS = 500
"""Beyond this, reading the timelines only as far as is needed beats sorting all of them."""
RECHECK_S = 5
"""How soon a host counts as free when it should be by now, but has not said so."""


class Search:
    def __init__(
        self,
        calendar: Calendar,
        lease: Lease,
        capacities: Collection[HostCapacity],
        timelines: Timelines | None = None,
        quota: Mapping[str, int] | None = None,
        *,
        held: bool = True,
        foreign: bool = True,
    ) -> None:
        """`quota` limits the nodes on each host, to put a lease back just where it was.

        Without `held`, what is in use now is taken to leave as planned. Without `foreign`, so are outside processes.
        """
        self.held = held
        self.foreign = foreign
        self.calendar = calendar
        self.lease = lease
        self.capacities = capacities
        self._view = timelines
        self.quota = quota
        self._runs_work = not lease.is_reservation
        self._most = lease.shape.nodes if lease.shape.pack else 1

    def timelines(self, capacity: HostCapacity, start: int) -> Sequence[Timeline]:
        """By default, work that starts leaves room for every guaranteed booking, however long open-ended work runs."""
        if self._view is not None:
            return self._view(capacity, start)
        if self.lease.shape.service and (windows := [x for x in capacity.leases.values() if x.shape.maintenance]):
            # An instance has no end, so it would wait for next month's window. It moves when that begins.
            left_out = (*windows, self.lease)
            worst_case = self.calendar.build_worst_case(capacity, bookings=False, without=[x.id for x in left_out])
            return self.calendar.planned_without(capacity, *left_out), worst_case
        if capacity.guarantees and capacity.open_ended and start == self.calendar.now:
            return capacity.timeline, self.calendar.worst_case(capacity)
        return (capacity.timeline,)

    def used(self, capacity: HostCapacity, start: int, end: int) -> int:
        if self._view is None and not capacity.guarantees:
            used = capacity.timeline.peak(start, end)
        else:
            used = 0
            for timeline in self.timelines(capacity, start):
                used = larger(used, timeline.peak(start, end), capacity.guards)
        if capacity.foreign and self.foreign:
            used = larger(used, capacity.foreign, capacity.guards)
        calendar = self.calendar
        if start != calendar.now or not self.held:
            return used
        held = (
            capacity.held
            if not calendar.kept or self.lease.shape.per_host
            else capacity.held + calendar.kept.get(capacity, 0)
        )
        return larger(used, held, capacity.guards) if held and held != used else used

    def fit(self, capacity: HostCapacity, start: int, end: int, avoid_guarantees: bool = False) -> Candidate | Refusal:
        """The one test of a host, for placing a lease and for saying why it waits."""
        lease, shape = self.lease, self.lease.shape
        if not capacity.admits(shape, starting=self._runs_work and start == self.calendar.now):
            return "host_unavailable"
        if shape.ports and taken_port(capacity, lease) is not None:
            return "port_taken"
        used = self.used(capacity, start, end)
        if avoid_guarantees and capacity.guarantees:
            used = larger(used, self.calendar.worst_case(capacity).peak(start, FOREVER), capacity.guards)
        count = capacity.count(shape, lease.role, used, self._most if self.quota is None else self.quota[capacity.name])
        return (capacity, used, count) if count else "resources"

    def slots_at(
        self, start: int, end: int, *, avoid_guarantees: bool = False, longest: bool = False
    ) -> list[Slot] | None:
        """The best slots for a range. With `longest`, those that stay free for the longest beyond it."""
        lease, calendar = self.lease, self.calendar
        shape, role = lease.shape, lease.role
        candidates: list[Candidate] = []
        nodes = 0
        calendar.steps += len(self.capacities)
        for capacity in self.capacities:
            if isinstance(found := self.fit(capacity, start, end, avoid_guarantees), tuple):
                candidates.append(found)
                nodes += found[2]
        if nodes < shape.nodes:
            return None
        if len(candidates) > 1 and nodes > shape.nodes:
            calendar.steps += 2 * len(candidates)
            candidates.sort(key=self._preference(start, end, longest))
        if shape.is_relative:
            hosts = [(capacity.fields, count) for capacity, _, count in candidates]
            if (counts := spread(shape.constraints, calendar.peers(lease), hosts, shape.nodes)) is None:
                return None
            candidates = [(candidates[at][0], candidates[at][1], count) for at, count in counts.items()]
        chosen: list[Slot] = []
        missing = shape.nodes
        for capacity, used, count in candidates:
            chosen += capacity.take(shape, role, used, min(count, missing))
            missing -= count
            if missing <= 0:
                break
        return chosen

    def later_starts(self, after: int, length: int) -> Iterator[int]:
        """The times after `after` at which enough may be free for `length`. Confirm each with `slots_at`."""
        now = self.calendar.now
        gains: list[Iterable[tuple[int, HostCapacity]]] = []
        counts: dict[HostCapacity, int] = {}
        for capacity in self.capacities:
            if capacity.admits(self.lease.shape, starting=False):
                counts[capacity] = self._count(capacity, after + 1, length)
                timeline = self.timelines(capacity, after + 1)[0]
                gains.append(zip(timeline.drops_after(after), repeat(capacity)))
                if after == now and self._is_overdue(capacity):
                    gains.append([(now + RECHECK_S, capacity)])
        is_long = len(self.calendar.all_cpus.times) > LONG_CALENDAR_STEPS
        in_order = merge(*gains, key=itemgetter(0)) if is_long else sorted(chain(*gains), key=itemgetter(0))
        total, wanted = sum(counts.values()), self.lease.shape.nodes
        # A host's count rises only when something ends on it, so the counts of the others are upper bounds.
        for time, gaining in groupby(in_order, key=itemgetter(0)):
            for _, capacity in gaining:
                count = self._count(capacity, time, length)
                total += count - counts[capacity]
                counts[capacity] = count
            if total >= wanted:
                yield time
                for capacity in [capacity for capacity, count in counts.items() if count]:
                    counts[capacity] = self._count(capacity, time, length)
                total = sum(counts.values())

    def free_until(self, slots: list[Slot], start: int) -> int:
        return min(
            timeline.free_until(vector, start)
            for capacity, vector in self.calendar.vectors(self.lease, slots).items()
            for timeline in self.timelines(capacity, start)
        )

    def _is_overdue(self, capacity: HostCapacity) -> bool:
        planned = capacity.timeline.at(self.calendar.now)
        return capacity.host.link != "up" or larger(planned, capacity.held, capacity.guards) != planned

    def _count(self, capacity: HostCapacity, start: int, length: int) -> int:
        self.calendar.steps += 1
        wanted = self._most if self.quota is None else self.quota[capacity.name]
        return capacity.count(self.lease.shape, self.lease.role, self.used(capacity, start, start + length), wanted)

    def _preference(self, start: int, end: int, longest: bool) -> Callable[[Candidate], tuple[object, ...]]:
        """Lower is better: spare GPU hosts for GPU work, pack or spread the rest, and keep clear of bookings."""
        lease, packs = self.lease, packing.is_packed(self.calendar, self.lease)
        wants_gpus, books_ahead = lease.shape.gpus_milli, start > self.calendar.now and not lease.is_guaranteed

        def key(candidate: Candidate) -> tuple[object, ...]:
            capacity, used, _ = candidate
            lasts = self.free_until(capacity.take(lease.shape, lease.role, used, 1), start) if longest else 0
            # A booking on hosts that are busy until then leaves the idle ones to backfilling.
            idle_meanwhile = books_ahead and not capacity.held
            has_failed = capacity.name in lease.failed_on
            if packs and not used and not capacity.gpu_lanes:  # What the general case gives, found quickly.
                looseness = 0, True, end - start, 0, capacity.total & LANE_MAX, start
                return has_failed, -lasts, (0, 0), idle_meanwhile, looseness, capacity.rank
            if packs:
                waste, left = packing.waste(capacity, lease, used), packing.looseness(capacity, used, start, end)
                return has_failed, -lasts, waste, idle_meanwhile, left, capacity.rank
            leases = lane_of(capacity.timeline.at(start), SEATS) if used else 0
            wastes_gpus = not wants_gpus and bool(capacity.gpu_lanes)
            meets_booking = bool(used) and lane_of(used, SEATS) > leases
            return has_failed, -lasts, wastes_gpus, min(leases, 4), idle_meanwhile, meets_booking, capacity.rank

        def with_data(candidate: Candidate) -> tuple[object, ...]:
            *merits, rank = key(candidate)
            return *merits, packing.lacking(candidate[0], lease), rank

        return with_data if lease.image and lease.image.datasets else key
