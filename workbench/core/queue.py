"""The leases that wait, kept so that requests of one shape are tried once."""

from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Hashable, Iterator

from workbench.core.lease import Lease
from workbench.core.shares import Shares

Position = tuple[int, int, int]
Domain = str | int | None
"""What future bookings are counted for: a partition, or the reservation that the lease runs in."""
SERVICES = -1
"""The domain of services' leases. They always hold a booking, and never stand in the queue."""


def position(lease: Lease) -> Position:
    return lease.nice, lease.order, lease.id


def domain(lease: Lease) -> Domain:
    if lease.shape.service:
        return SERVICES
    return lease.shape.partition if lease.shape.within is None else lease.shape.within


class Group:
    """Leases that fit in the same places. If the first cannot start, none can."""

    __slots__ = ("key", "leases", "line", "reason", "unbookable_in")

    def __init__(self, key: Hashable, line: "Line") -> None:
        self.key = key
        self.line = line
        self.leases: list[tuple[Position, Lease]] = []
        self.unbookable_in: int | None = None
        """The calendar layout in which no future time had room for it."""
        self.reason: tuple[tuple[int, int], str] | None = None


class Line:
    """One user's groups under one role, ordered by their first leases."""

    __slots__ = ("heads", "role", "user")

    def __init__(self, role: str, user: str) -> None:
        self.role = role
        self.user = user
        self.heads: list[tuple[Position, Group]] = []


class Queue:
    def __init__(self, fair: bool) -> None:
        self.fair = fair
        self.lines: dict[tuple[str, str], Line] = {}
        self.group_of: dict[int, Group] = {}
        self.waiting: Counter[Domain] = Counter()
        self.untried: set[Group] = set()
        """The groups that may fit on hosts where nothing has changed."""
        self._groups: dict[Hashable, Group] = {}

    def add(self, lease: Lease) -> None:
        own = lease.id if lease.saved_on or lease.prepared_on or lease.offered else None
        own = own or (-lease.order if lease.shape.is_relative else None)
        key = (lease.role, lease.user, lease.shape, lease.duration_s, lease.preempt, lease.image, own)
        group = self._groups.get(key)
        if group is None:
            owner = (lease.role, lease.user) if self.fair else ("", "")
            line = self.lines.get(owner) or self.lines.setdefault(owner, Line(*owner))
            group = self._groups[key] = Group(key, line)
            self.untried.add(group)
        else:
            self._unlist(group)
        insort(group.leases, (position(lease), lease))
        insort(group.line.heads, (group.leases[0][0], group))
        self.group_of[lease.id] = group
        self.waiting[domain(lease)] += 1

    def discard(self, lease: Lease) -> None:
        group = self.group_of.pop(lease.id, None)
        if group is None:
            return
        self._unlist(group)
        del group.leases[bisect_left(group.leases, (position(lease),))]
        if group.leases:
            insort(group.line.heads, (group.leases[0][0], group))
        else:
            del self._groups[group.key]
            self.untried.discard(group)
        self.waiting[domain(lease)] -= 1
        if not self.waiting[domain(lease)]:
            del self.waiting[domain(lease)]

    def try_all_again(self) -> None:
        self.untried.update(self._groups.values())
        for group in self._groups.values():
            group.unbookable_in = None

    def in_turn(self, shares: Shares) -> Iterator[Group]:
        """Each group when its turn comes: by role's share, user's share, nice and age.

        The caller may change the queue between turns. A group whose first lease left gets another turn.
        """
        passed: dict[Line, Position] = {}
        while True:
            turns = []
            for line in self.lines.values():
                if (head := self._next(line, passed.get(line))) is not None:
                    share = (shares.dominant(line.role), shares.dominant(line.role, line.user)) if self.fair else ()
                    turns.append((share, head[0][1:], line))
            if not turns:
                return
            for _, _, line in sorted(turns):
                while (head := self._next(line, passed.get(line))) is not None:
                    passed[line] = head[0]
                    lease = head[1].leases[0][1]
                    yield head[1]
                    if self.fair and self.group_of.get(lease.id) is not head[1]:
                        break  # Shares have changed, and with them the order.
                else:
                    continue
                break

    @staticmethod
    def _next(line: Line, after: Position | None) -> tuple[Position, Group] | None:
        index = 0 if after is None else bisect_right(line.heads, after, key=lambda head: head[0])
        return line.heads[index] if index < len(line.heads) else None

    @staticmethod
    def _unlist(group: Group) -> None:
        del group.line.heads[bisect_left(group.line.heads, (group.leases[0][0],))]
