"""Find hosts, and a time, for all the nodes of a lease."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter

from workbench.core.calendar import Calendar
from workbench.core.constraints import spread
from workbench.core.lease import Lease, Slot
from workbench.core.ports import taken_port
from workbench.core.space import SEATS, Space
from workbench.core.timeline import FOREVER, Timeline
from workbench.core.vectors import lane_of, larger

Timelines = Callable[[Space, int], Sequence[Timeline]]
"""The timelines that a lease starting at a given time has to fit into."""

RECHECK_S = 5
"""How soon a host counts as free when it should be by now, but has not said so."""


def best_effort_timelines(calendar: Calendar) -> Timelines:
    """Work that starts must leave room for every promise, however long open-ended work runs. A booking need not."""

    def timelines(space: Space, start: int) -> Sequence[Timeline]:
        if space.promises and space.open_ended and start == calendar.now:
            return space.timeline, calendar.outlook(space)
        return (space.timeline,)

    return timelines


class Search:
    def __init__(
        self,
        calendar: Calendar,
        lease: Lease,
        spaces: Collection[Space],
        timelines: Timelines,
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
        self.timelines = timelines
        self.quota = quota
        self._most = lease.shape.nodes if lease.shape.pack else 1

    def used(self, space: Space, start: int, end: int) -> int:
        first, *others = self.timelines(space, start)
        used = first.peak(start, end)
        for timeline in others:
            used = larger(used, timeline.peak(start, end), space.guards)
        if space.foreign and self.foreign:
            used = larger(used, space.foreign, space.guards)
        if not self.held or start != self.calendar.now:
            return used
        kept = self.calendar.kept.get(space, 0) if not self.lease.shape.background else 0
        return larger(used, space.held + kept, space.guards)

    def slots_at(
        self, start: int, end: int, *, avoid_promises: bool = False, longest: bool = False
    ) -> list[Slot] | None:
        """The best slots for a range. With `longest`, those that stay free for the longest beyond it."""
        lease, calendar = self.lease, self.calendar
        shape, is_now = lease.shape, start == calendar.now
        candidates, nodes = [], 0
        for space in self.spaces:
            if not space.admits(shape, starting=is_now and not lease.is_bare):
                continue
            if shape.ports and taken_port(space, lease) is not None:
                continue
            used = self.used(space, start, end)
            if avoid_promises and space.promises:
                used = larger(used, calendar.outlook(space).peak(start, FOREVER), space.guards)
            if slots := space.take(shape, lease.role, used, self._wanted(space)):
                candidates.append((space, used, slots))
                nodes += sum(slot.nodes for slot in slots)
        if nodes < shape.nodes:
            return None
        if len(candidates) > 1 and nodes > shape.nodes:
            candidates.sort(key=lambda found: self._preference(found[0], found[1], found[2], start, longest))
        if shape.is_relative:
            hosts = [(space.fields, sum(slot.nodes for slot in slots)) for space, _, slots in candidates]
            if (counts := spread(shape.constraints, calendar.peers(lease), hosts, shape.nodes)) is None:
                return None
            taken = (
                candidates[at][0].take(shape, lease.role, candidates[at][1], count) for at, count in counts.items()
            )
            return [slot for slots in taken for slot in slots]
        chosen: list[Slot] = []
        missing = shape.nodes
        for space, used, slots in candidates:
            if sum(slot.nodes for slot in slots) > missing:
                slots = space.take(shape, lease.role, used, missing)
            chosen += slots
            missing -= sum(slot.nodes for slot in slots)
            if not missing:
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

    def _wanted(self, space: Space) -> int:
        return self._most if self.quota is None else self.quota[space.name]

    def _count(self, space: Space, start: int, length: int) -> int:
        used = self.used(space, start, start + length)
        return sum(slot.nodes for slot in space.take(self.lease.shape, self.lease.role, used, self._wanted(space)))

    def _preference(self, space: Space, used: int, slots: list[Slot], start: int, longest: bool) -> tuple[int, ...]:
        """Lower is better: spare GPU hosts for GPU work, spread the rest, and keep clear of bookings."""
        lasts = self.free_until(slots[:1], start) if longest else 0
        wastes_gpus = bool(space.gpu_lanes) and not self.lease.shape.gpus_milli
        leases = lane_of(space.timeline.at(start), SEATS)
        # A booking on hosts that are busy until then leaves the idle ones to backfilling.
        idle_meanwhile = start > self.calendar.now and not self.lease.is_firm and not space.held
        return -lasts, wastes_gpus, min(leases, 4), idle_meanwhile, lane_of(used, SEATS) > leases, space.rank
