"""The leases that wait, kept so that requests of one shape are tried once."""

from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Container, Hashable, Iterator
from operator import itemgetter

from workbench.core.calendar.fair_share import Shares
from workbench.model.lease import Lease, Shape

Position = tuple[int, int, int]
Domain = str | int | None
"""What future bookings are counted for: a partition, or the reservation that the lease runs in."""
SERVICES = -1
"""The domain of services' leases. They always hold a booking, and never stand in the queue."""
NOTHING = Shape(cpus_milli=0)


def position(lease: Lease) -> Position:
    return lease.nice, lease.order, lease.id


def domain(lease: Lease) -> Domain:
    if lease.shape.service:
        return SERVICES
    return lease.shape.partition if lease.shape.within is None else lease.shape.within


class Group:
    """Leases that fit in the same places. If the first cannot start, none can."""

    __slots__ = ("cpus", "domain", "gpus", "key", "leases", "line", "mem_mb", "reason", "total_cpus", "unbookable_in")

    def __init__(self, key: Hashable, line: "Line", first: Lease) -> None:
        # A lease that needs copies starts after them, so what is free now says nothing about it.
        shape = first.shape if first.image is None and not first.saved_on else NOTHING
        self.cpus, self.mem_mb, self.gpus = 1 if shape.exclusive else shape.cpus_milli, shape.mem_mb, shape.gpus_milli
        self.total_cpus = self.cpus * shape.nodes if shape.within is None else 0
        self.domain = domain(first)
        self.key = key
        self.line = line
        self.leases: list[tuple[Position, Lease]] = []
        self.unbookable_in: int | None = None
        """The calendar layout in which no future time had room for it."""
        self.reason: tuple[tuple[int, int], str] | None = None


class Sieve:
    """The most that is free on any one host that gained room, and on all hosts. Larger groups get no turn."""

    __slots__ = ("cpus", "gpus", "layout", "may_book", "mem_mb", "total_cpus")

    def __init__(self) -> None:
        self.cpus = self.mem_mb = self.gpus = self.total_cpus = self.layout = 0
        self.may_book: Container[Domain] = ()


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
            group = self._groups[key] = Group(key, line, lease)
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

    def in_turn(self, shares: Shares, sieve: Sieve | None) -> Iterator[Group]:
        """Each group when its turn comes: by role's share, user's share, nice and age.

        The caller may change the queue between turns. A group whose first lease left gets another turn.
        """
        passed: dict[Line, Position] = {}
        lines = [line for line in self.lines.values() if line.heads]
        while lines:
            line = (
                min(lines, key=lambda line: self._rank(shares, line, passed.get(line))) if len(lines) > 1 else lines[0]
            )
            while (head := self._next(line, passed.get(line), sieve)) is not None:
                passed[line], group = head
                lease = group.leases[0][1]
                yield group
                if self.group_of.get(lease.id) is not group:
                    break  # Shares have changed, and with them the order.
            else:
                lines.remove(line)

    @staticmethod
    def _rank(shares: Shares, line: Line, after: Position | None) -> tuple[float, float, int]:
        index = 0 if after is None else bisect_right(line.heads, after, key=itemgetter(0))
        age = line.heads[index][0][1] if index < len(line.heads) else 0
        return shares.dominant(line.role), shares.dominant(line.role, line.user), age

    def _next(self, line: Line, after: Position | None, sieve: Sieve | None) -> tuple[Position, Group] | None:
        heads, untried = line.heads, self.untried
        first = 0 if after is None else bisect_right(heads, after, key=itemgetter(0))
        if sieve is None:
            return heads[first] if first < len(heads) else None
        cpus, mem_mb, gpus, total_cpus, may_book = (
            sieve.cpus,
            sieve.mem_mb,
            sieve.gpus,
            sieve.total_cpus,
            sieve.may_book,
        )
        for index in range(first, len(heads)):
            group = heads[index][1]
            if (
                (
                    group.cpus <= cpus
                    and group.total_cpus <= total_cpus
                    and group.mem_mb <= mem_mb
                    and group.gpus <= gpus
                )
                or (untried and group in untried)
                or (may_book and group.domain in may_book and group.unbookable_in != sieve.layout)
            ):
                return heads[index]
        return None

    @staticmethod
    def _unlist(group: Group) -> None:
        del group.line.heads[bisect_left(group.line.heads, (group.leases[0][0],))]
