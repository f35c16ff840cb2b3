"""The leases that wait, kept so that requests of one shape are tried once."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Container, Hashable
from operator import attrgetter, itemgetter
from typing import TypeVar

from workbench.model.cluster import Amounts, Scheduling
from workbench.model.lease import FOREVER, Lease, Shape
from workbench.model.reasons import Reason

K = TypeVar("K")
Position = tuple[int, int, int]
Place = tuple[int, int, int, int]
"""Of a class among its user's: nice, time limit or `OVERDUE`, age and id."""
OVERDUE = 0
Demand = tuple[str, int, int, int]
"""A role, and the CPUs, memory and GPUs that a lease counts for in its quota."""
Domain = str | int | None
"""What future bookings are counted for: a partition, or the reservation that the lease runs in."""
SERVICES = -1
"""The domain of services' leases. They always hold a booking, and never stand in the queue."""
NOTHING = Shape(cpus_milli=0)
_PLACE = itemgetter(0)
FEW_UNTRIED = 16
"""Up to this many are quicker to look through than a user's classes."""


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
        "demand",
        "domain",
        "gpus",
        "key",
        "leases",
        "mem_mb",
        "place",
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
        asked = first.shape
        nodes = 0 if asked.within is not None or asked.delegated or first.offered else asked.nodes
        self.demand: Demand = first.role, asked.cpus_milli * nodes, asked.mem_mb * nodes, asked.gpus_milli * nodes
        self.place: Place = 0, 0, 0, 0
        self.domain = domain(first)
        self.key = key
        self.user_queue = user_queue
        self.leases: list[tuple[Position, Lease]] = []
        self.unbookable_in: int | None = None
        """The calendar layout in which no future time had room for it."""
        self.reason: tuple[tuple[int, int], Reason] | None = None


class FitFilter:
    """The most that is free on any one host that gained room, and on all hosts. Larger groups get no turn."""

    __slots__ = ("cpus", "gpus", "headroom", "layout", "may_book", "mem_mb", "total_cpus")

    def __init__(self) -> None:
        self.cpus = self.mem_mb = self.gpus = self.total_cpus = self.layout = 0
        self.may_book: Container[Domain] = ()
        self.headroom: dict[str, Amounts] = {}
        """What is left to the roles that have met their quota in this pass."""

    def admits(self, shape_class: ShapeClass) -> bool:
        return shape_class.cpus <= self.cpus and shape_class.mem_mb <= self.mem_mb and shape_class.gpus <= self.gpus

    def is_capped(self, demand: Demand) -> bool:
        left = self.headroom.get(demand[0])
        return left is not None and (
            demand[1] > left.cpus_milli or demand[2] > left.mem_mb or demand[3] > left.gpus_milli
        )


class UserQueue:
    """One user's classes under one role, ordered by their places."""

    __slots__ = ("demands", "heads", "is_untried", "least_cpus", "least_mem_mb", "listed_first", "role", "user")

    def __init__(self, role: str, user: str) -> None:
        self.role = role
        self.user = user
        self.heads: list[tuple[Place, ShapeClass]] = []
        self.demands: dict[Demand, int] = {}
        """How many of its classes have each."""
        self.listed_first: Place = (0, 0, 0, 0)
        """The earliest place that a class has taken since its last turn, or else the place of that turn."""
        self.is_untried = False
        """True only if all of its classes are."""
        self.least_cpus = self.least_mem_mb = 0
        """None of its classes needs less."""

    def note_class(self, shape_class: ShapeClass) -> None:
        if not self.demands or shape_class.cpus < self.least_cpus:
            self.least_cpus = shape_class.cpus
        if not self.demands or shape_class.mem_mb < self.least_mem_mb:
            self.least_mem_mb = shape_class.mem_mb
        self.demands[shape_class.demand] = self.demands.get(shape_class.demand, 0) + 1


class Queue:
    def __init__(self, settings: Scheduling) -> None:
        self.settings = settings
        self.fair = settings.order == "fair"
        self.user_queues: dict[tuple[str, str], UserQueue] = {}
        """Those in which anything waits."""
        self._all_user_queues: dict[tuple[str, str], UserQueue] = {}
        self.class_of: dict[int, ShapeClass] = {}
        self.waiting: dict[Domain, int] = {}
        self.untried: set[ShapeClass] = set()
        """The classes that may fit on hosts where nothing has changed."""
        self._classes: dict[Hashable, ShapeClass] = {}
        self._overdue_before = -FOREVER
        self._oldest = FOREVER
        """No class that is not yet overdue was queued before this."""

    def add(self, lease: Lease) -> None:
        own = lease.id if lease.saved_on or lease.prepared_on or lease.offered else None
        own = own or (-lease.order if lease.shape.is_relative else None)
        key = (lease.role, lease.user, lease.shape, lease.duration_s, lease.preempt, lease.image, own)
        shape_class = self._classes.get(key)
        if shape_class is None:
            owner = (lease.role, lease.user) if self.fair else ("", "")
            known = self._all_user_queues
            user_queue = self.user_queues[owner] = known.get(owner) or known.setdefault(owner, UserQueue(*owner))
            shape_class = self._classes[key] = ShapeClass(key, user_queue, lease)
            user_queue.note_class(shape_class)
            self.untried.add(shape_class)
        else:
            self._unlist(shape_class)
        insort(shape_class.leases, (position(lease), lease))
        self._list(shape_class)
        self.class_of[lease.id] = shape_class
        self.waiting[shape_class.domain] = self.waiting.get(shape_class.domain, 0) + 1

    def discard(self, lease: Lease) -> None:
        shape_class = self.class_of.pop(lease.id, None)
        if shape_class is None:
            return
        self._unlist(shape_class)
        del shape_class.leases[bisect_left(shape_class.leases, (position(lease),))]
        if shape_class.leases:
            self._list(shape_class)
        else:
            del self._classes[shape_class.key]
            self.untried.discard(shape_class)
            user_queue = shape_class.user_queue
            _count_down(user_queue.demands, shape_class.demand)
            if not user_queue.heads:
                del self.user_queues[user_queue.role, user_queue.user]
        _count_down(self.waiting, shape_class.domain)

    def try_all_again(self) -> None:
        self.untried.update(self._classes.values())
        for shape_class in self._classes.values():
            shape_class.unbookable_in = None

    def try_again(self, but: Container[ShapeClass], fit_filter: FitFilter | None) -> None:
        """Those that may fit into the room that the filter describes."""
        self.untried.update(
            each
            for each in self._classes.values()
            if each not in but and (fit_filter is None or fit_filter.admits(each))
        )

    def mark_tried(self, shape_class: ShapeClass) -> None:
        self.untried.discard(shape_class)
        shape_class.user_queue.is_untried = False

    def length_s(self, lease: Lease) -> int:
        """What the order takes a lease's length to be."""
        counts = self.settings.shortest_first and not lease.offered
        return (counts and lease.duration_s) or self.settings.assumed_time_s

    def promote_overdue(self, now: int) -> None:
        """Move up the classes whose first lease has waited for `max_wait`."""
        if not self.fair or self.settings.max_wait_s is None:
            return
        self._overdue_before = now - self.settings.max_wait_s
        if self._oldest <= self._overdue_before:
            self._oldest = FOREVER
            for shape_class in self._classes.values():
                if self._place(shape_class.leases[0][1]) != shape_class.place:
                    self._unlist(shape_class)
                    self._list(shape_class)

    def next_class(self, user_queue: UserQueue, after: Place | None, fit_filter: FitFilter | None) -> ShapeClass | None:
        heads, untried = user_queue.heads, self.untried
        first = 0 if after is None else bisect_right(heads, after, key=_PLACE)
        if fit_filter is None:
            return heads[first][1] if first < len(heads) else None
        cpus, mem_mb, gpus, total_cpus = fit_filter.cpus, fit_filter.mem_mb, fit_filter.gpus, fit_filter.total_cpus
        may_book, headroom = fit_filter.may_book, fit_filter.headroom
        # A class that its quota keeps back misses the room that has come free, so it counts as untried.
        if headroom and all(map(fit_filter.is_capped, user_queue.demands)):
            if not user_queue.is_untried:
                untried.update(shape_class for _, shape_class in heads)
                user_queue.is_untried = True
            return None
        none_fits = cpus < user_queue.least_cpus or mem_mb < user_queue.least_mem_mb
        if none_fits and not may_book and not headroom and len(untried) <= FEW_UNTRIED:
            own = [each for each in untried if each.user_queue is user_queue and (after is None or each.place > after)]
            return min(own, key=attrgetter("place")) if own else None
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
                if not headroom or not fit_filter.is_capped(shape_class.demand):
                    return shape_class
                untried.add(shape_class)
        return None

    def _place(self, lease: Lease) -> Place:
        if not self.fair:
            return lease.nice, 1, lease.order, lease.id
        if lease.queued_at is not None and not lease.offered:
            if lease.queued_at <= self._overdue_before:
                return lease.nice, OVERDUE, lease.order, lease.id
            self._oldest = min(self._oldest, lease.queued_at)
        return lease.nice, self.length_s(lease), lease.order, lease.id

    def _list(self, shape_class: ShapeClass) -> None:
        shape_class.place = self._place(shape_class.leases[0][1])
        user_queue = shape_class.user_queue
        if shape_class.place < user_queue.listed_first:
            user_queue.listed_first = shape_class.place
        insort(user_queue.heads, (shape_class.place, shape_class))

    @staticmethod
    def _unlist(shape_class: ShapeClass) -> None:
        del shape_class.user_queue.heads[bisect_left(shape_class.user_queue.heads, (shape_class.place,))]


def _count_down(counts: dict[K, int], key: K) -> None:
    counts[key] -= 1
    if not counts[key]:
        del counts[key]
