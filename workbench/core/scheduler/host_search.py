"""Find hosts, and a time, for all the nodes of a lease."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter

from workbench.core.calendar.calendar import Calendar
from workbench.core.calendar.host_capacity import SEATS, Space
from workbench.core.calendar.packed_resources import lane_of, larger
from workbench.core.calendar.ports import taken_port
from workbench.core.calendar.timeline import Timeline
from workbench.model.constraints import spread
from workbench.model.lease import FOREVER, Lease, Slot

Timelines = Callable[[Space, int], Sequence[Timeline]]
"""The timelines that a lease starting at a given time has to fit into."""

Candidate = tuple[Space, int, int]
"""A space, what is used of it, and how many nodes fit beside that."""

RECHECK_S = 5
"""How soon a host counts as free when it should be by now, but has not said so."""


class Search:
    def __init__(
        self,
        calendar: Calendar,
        lease: Lease,
        spaces: Collection[Space],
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
        self.spaces = spaces
        self._view = timelines
        self.quota = quota
        self._most = lease.shape.nodes if lease.shape.pack else 1

    def timelines(self, space: Space, start: int) -> Sequence[Timeline]:
        """By default, work that starts leaves room for every promise, however long open-ended work runs."""
        if self._view is not None:
            return self._view(space, start)
        if space.promises and space.open_ended and start == self.calendar.now:
            return space.timeline, self.calendar.outlook(space)
        return (space.timeline,)

    def used(self, space: Space, start: int, end: int) -> int:
        if self._view is None and not space.promises:
            used = space.timeline.peak(start, end)
        else:
            used = 0
            for timeline in self.timelines(space, start):
                used = larger(used, timeline.peak(start, end), space.guards)
        if space.foreign and self.foreign:
            used = larger(used, space.foreign, space.guards)
        calendar = self.calendar
        if start != calendar.now or not self.held:
            return used
        held = (
            space.held if not calendar.kept or self.lease.shape.background else space.held + calendar.kept.get(space, 0)
        )
        return larger(used, held, space.guards) if held and held != used else used

    def slots_at(
        self, start: int, end: int, *, avoid_promises: bool = False, longest: bool = False
    ) -> list[Slot] | None:
        """The best slots for a range. With `longest`, those that stay free for the longest beyond it."""
        lease, calendar = self.lease, self.calendar
        shape, role, starting = lease.shape, lease.role, start == calendar.now and not lease.is_bare
        candidates: list[Candidate] = []
        nodes = 0
        for space in self.spaces:
            if not space.admits(shape, starting=starting) or (shape.ports and taken_port(space, lease) is not None):
                continue
            used = self.used(space, start, end)
            if avoid_promises and space.promises:
                used = larger(used, calendar.outlook(space).peak(start, FOREVER), space.guards)
            if count := space.count(shape, role, used, self._most if self.quota is None else self.quota[space.name]):
                candidates.append((space, used, count))
                nodes += count
        if nodes < shape.nodes:
            return None
        if len(candidates) > 1 and nodes > shape.nodes:
            candidates.sort(key=self._preference(start, longest))
        if shape.is_relative:
            hosts = [(space.fields, count) for space, _, count in candidates]
            if (counts := spread(shape.constraints, calendar.peers(lease), hosts, shape.nodes)) is None:
                return None
            candidates = [(candidates[at][0], candidates[at][1], count) for at, count in counts.items()]
        chosen: list[Slot] = []
        missing = shape.nodes
        for space, used, count in candidates:
            chosen += space.take(shape, role, used, min(count, missing))
            missing -= count
            if missing <= 0:
                break
        return chosen

    def later_starts(self, after: int, length: int) -> Iterator[int]:
        """The times after `after` at which enough may be free for `length`. Confirm each with `slots_at`."""
        now, gains = self.calendar.now, []
        counts: dict[Space, int] = {}
        for space in self.spaces:
            if space.admits(self.lease.shape, starting=False):
                counts[space] = self._count(space, after + 1, length)
                timeline = self.timelines(space, after + 1)[0]
                gains += [(time, space) for time in timeline.drops_after(after)]
                if after == now and self._is_overdue(space):
                    gains.append((now + RECHECK_S, space))
        gains.sort(key=itemgetter(0))
        total, wanted = sum(counts.values()), self.lease.shape.nodes
        # A host's count rises only when something ends on it, so the counts of the others are upper bounds.
        for time, gaining in groupby(gains, key=itemgetter(0)):
            for _, space in gaining:
                count = self._count(space, time, length)
                total += count - counts[space]
                counts[space] = count
            if total >= wanted:
                yield time
                for space in [space for space, count in counts.items() if count]:
                    counts[space] = self._count(space, time, length)
                total = sum(counts.values())

    def free_until(self, slots: list[Slot], start: int) -> int:
        return min(
            timeline.free_until(vector, start)
            for space, vector in self.calendar.vectors(self.lease, slots).items()
            for timeline in self.timelines(space, start)
        )

    def _is_overdue(self, space: Space) -> bool:
        planned = space.timeline.at(self.calendar.now)
        return space.host.link != "up" or larger(planned, space.held, space.guards) != planned

    def _count(self, space: Space, start: int, length: int) -> int:
        wanted = self._most if self.quota is None else self.quota[space.name]
        return space.count(self.lease.shape, self.lease.role, self.used(space, start, start + length), wanted)

    def _preference(self, start: int, longest: bool) -> Callable[[Candidate], tuple[int, ...]]:
        """Lower is better: spare GPU hosts for GPU work, spread the rest, and keep clear of bookings."""
        lease = self.lease
        wants_gpus, books_ahead = lease.shape.gpus_milli, start > self.calendar.now and not lease.is_firm

        def key(candidate: Candidate) -> tuple[int, ...]:
            space, used, _ = candidate
            lasts = self.free_until(space.take(lease.shape, lease.role, used, 1), start) if longest else 0
            leases = lane_of(space.timeline.at(start), SEATS) if used else 0
            wastes_gpus = not wants_gpus and bool(space.gpu_lanes)
            # A booking on hosts that are busy until then leaves the idle ones to backfilling.
            idle_meanwhile = books_ahead and not space.held
            meets_booking = bool(used) and lane_of(used, SEATS) > leases
            has_failed = space.name in lease.failed_on
            return has_failed, -lasts, wastes_gpus, min(leases, 4), idle_meanwhile, meets_booking, space.rank

        return key
