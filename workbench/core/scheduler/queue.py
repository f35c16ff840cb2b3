"""The leases that wait, kept so that requests of one shape are tried once."""

from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Container, Hashable, Iterator
from operator import itemgetter

from workbench.core.calendar.fair_share import Shares
from workbench.model.lease import Lease, Shape
from workbench.model.reasons import Reason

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


class ShapeClass:
    """Leases that fit in the same places. If the first cannot start, none can."""

    __slots__ = (
        "cpus",
        "domain",
        "gpus",
        "key",
        "leases",
        "mem_mb",
        "reason",
        "total_cpus",
        "unbookable_in",
        "user_queue",
    )

    def __init__(self, key: Hashable, user_queue: "UserQueue", first: Lease) -> None:
        # A lease that needs copies starts after them, so what is free now says nothing about it.
        shape = first.shape if first.image is None and not first.saved_on else NOTHING
        self.cpus, self.mem_mb, self.gpus = 1 if shape.exclusive else shape.cpus_milli, shape.mem_mb, shape.gpus_milli
        self.total_cpus = self.cpus * shape.nodes if shape.within is None else 0
        self.domain = domain(first)
        self.key = key
        self.user_queue = user_queue
        self.leases: list[tuple[Position, Lease]] = []
        self.unbookable_in: int | None = None
        """The calendar layout in which no future time had room for it."""
        self.reason: tuple[tuple[int, int], Reason] | None = None


class FitFilter:
    """The most that is free on any one host that gained room, and on all hosts. Larger groups get no turn."""

    __slots__ = ("cpus", "gpus", "layout", "may_book", "mem_mb", "total_cpus")

    def __init__(self) -> None:
        self.cpus = self.mem_mb = self.gpus = self.total_cpus = self.layout = 0
        self.may_book: Container[Domain] = ()


class UserQueue:
    """One user's groups under one role, ordered by their first leases."""

    __slots__ = ("heads", "role", "user")

    def __init__(self, role: str, user: str) -> None:
        self.role = role
        self.user = user
        self.heads: list[tuple[Position, ShapeClass]] = []


class Queue:
    def __init__(self, fair: bool) -> None:
        self.fair = fair
        self.user_queues: dict[tuple[str, str], UserQueue] = {}
        self.class_of: dict[int, ShapeClass] = {}
        self.waiting: Counter[Domain] = Counter()
        self.untried: set[ShapeClass] = set()
        """The groups that may fit on hosts where nothing has changed."""
        self._classes: dict[Hashable, ShapeClass] = {}

    def add(self, lease: Lease) -> None:
        own = lease.id if lease.saved_on or lease.prepared_on or lease.offered else None
        own = own or (-lease.order if lease.shape.is_relative else None)
        key = (lease.role, lease.user, lease.shape, lease.duration_s, lease.preempt, lease.image, own)
        shape_class = self._classes.get(key)
        if shape_class is None:
            owner = (lease.role, lease.user) if self.fair else ("", "")
            user_queue = self.user_queues.get(owner) or self.user_queues.setdefault(owner, UserQueue(*owner))
            shape_class = self._classes[key] = ShapeClass(key, user_queue, lease)
            self.untried.add(shape_class)
        else:
            self._unlist(shape_class)
        insort(shape_class.leases, (position(lease), lease))
        insort(shape_class.user_queue.heads, (shape_class.leases[0][0], shape_class))
        self.class_of[lease.id] = shape_class
        self.waiting[domain(lease)] += 1

    def discard(self, lease: Lease) -> None:
        shape_class = self.class_of.pop(lease.id, None)
        if shape_class is None:
            return
        self._unlist(shape_class)
        del shape_class.leases[bisect_left(shape_class.leases, (position(lease),))]
        if shape_class.leases:
            insort(shape_class.user_queue.heads, (shape_class.leases[0][0], shape_class))
        else:
            del self._classes[shape_class.key]
            self.untried.discard(shape_class)
        self.waiting[domain(lease)] -= 1
        if not self.waiting[domain(lease)]:
            del self.waiting[domain(lease)]

    def try_all_again(self) -> None:
        self.untried.update(self._classes.values())
        for shape_class in self._classes.values():
            shape_class.unbookable_in = None

    def in_turn(self, shares: Shares, fit_filter: FitFilter | None) -> Iterator[ShapeClass]:
        """Each group when its turn comes: by role's share, user's share, nice and age.

        The caller may change the queue between turns. A group whose first lease left gets another turn.
        """
        passed: dict[UserQueue, Position] = {}
        user_queues = [user_queue for user_queue in self.user_queues.values() if user_queue.heads]
        while user_queues:
            user_queue = (
                min(user_queues, key=lambda user_queue: self._rank(shares, user_queue, passed.get(user_queue)))
                if len(user_queues) > 1
                else user_queues[0]
            )
            while (head := self._next(user_queue, passed.get(user_queue), fit_filter)) is not None:
                passed[user_queue], shape_class = head
                lease = shape_class.leases[0][1]
                yield shape_class
                if self.class_of.get(lease.id) is not shape_class:
                    break  # Shares have changed, and with them the order.
            else:
                user_queues.remove(user_queue)

    @staticmethod
    def _rank(shares: Shares, user_queue: UserQueue, after: Position | None) -> tuple[float, float, int]:
        index = 0 if after is None else bisect_right(user_queue.heads, after, key=itemgetter(0))
        age = user_queue.heads[index][0][1] if index < len(user_queue.heads) else 0
        return shares.dominant(user_queue.role), shares.dominant(user_queue.role, user_queue.user), age

    def _next(
        self, user_queue: UserQueue, after: Position | None, fit_filter: FitFilter | None
    ) -> tuple[Position, ShapeClass] | None:
        heads, untried = user_queue.heads, self.untried
        first = 0 if after is None else bisect_right(heads, after, key=itemgetter(0))
        if fit_filter is None:
            return heads[first] if first < len(heads) else None
        cpus, mem_mb, gpus, total_cpus, may_book = (
            fit_filter.cpus,
            fit_filter.mem_mb,
            fit_filter.gpus,
            fit_filter.total_cpus,
            fit_filter.may_book,
        )
        for index in range(first, len(heads)):
            shape_class = heads[index][1]
            if (
                (
                    shape_class.cpus <= cpus
                    and shape_class.total_cpus <= total_cpus
                    and shape_class.mem_mb <= mem_mb
                    and shape_class.gpus <= gpus
                )
                or (untried and shape_class in untried)
                or (may_book and shape_class.domain in may_book and shape_class.unbookable_in != fit_filter.layout)
            ):
                return heads[index]
        return None

    @staticmethod
    def _unlist(shape_class: ShapeClass) -> None:
        del shape_class.user_queue.heads[bisect_left(shape_class.user_queue.heads, (shape_class.leases[0][0],))]
