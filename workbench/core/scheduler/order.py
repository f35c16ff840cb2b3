"""The order in which the classes of waiting leases get their turns.

The queue orders each user's own. Between users, overdue work goes first, by age, and the rest by its time limit times
its role's standing. Neither age nor shortness may win anyone more than an equal share, so both can be forfeited.
"""

from collections.abc import Iterator
from heapq import heapify, heappop, heappush

from workbench.core.calendar.calendar import Calendar
from workbench.core.calendar.recent_use import Owner
from workbench.core.scheduler.queue import OVERDUE, FitFilter, Place, Queue, ShapeClass, UserQueue
from workbench.model.lease import Lease

BASE_STANDING = 0.2
"""Added to every standing, so that a sliver of use does not outweigh any difference in length."""
PAUSE_S = 60
"""Work that is queued this soon after its owner's last start continues that owner's backlog."""

Rank = tuple[float, ...]


class Backlog:
    """An unbroken time in which a role or a user has had work waiting."""

    __slots__ = ("last_start", "served_before", "since")

    def __init__(self, now: int, served_before: tuple[float, float]) -> None:
        self.since = self.last_start = now
        self.served_before = served_before


class Order:
    def __init__(self, calendar: Calendar) -> None:
        self.calendar = calendar
        self.backlogs: dict[Owner, Backlog] = {}
        self.served_at_meeting: dict[str, float] = {}
        """By role: all that it had had when the latest role began to wait."""
        self._waiting: set[Owner] = set()
        self._waiting_users: set[tuple[str, str]] = set()

    def note_waiting(self, queue: Queue) -> None:
        """Call it before and after each pass."""
        if queue.fair:
            queue.promote_overdue(self.calendar.now)
            self.note_backlogs(queue)

    def note_backlogs(self, queue: Queue) -> None:
        if queue.user_queues.keys() == self._waiting_users:
            return
        now, self._waiting_users = self.calendar.now, set(queue.user_queues)
        waiting: set[Owner] = {*queue.user_queues, *[(role, None) for role, _ in queue.user_queues]}
        for owner in waiting - self._waiting:
            if owner not in self.backlogs or now > self.backlogs[owner].last_start + PAUSE_S:
                self.backlogs[owner] = Backlog(now, self._served_ever(owner))
                if owner[1] is None:
                    self.served_at_meeting = {role: self._served_ever((role, None))[0] for role, _ in waiting}
        self._waiting = waiting

    def note_start(self, lease: Lease) -> None:
        for owner in ((lease.role, None), (lease.role, lease.user)) if self.backlogs else ():
            if (backlog := self.backlogs.get(owner)) is not None:
                backlog.last_start = self.calendar.now

    def served(self, owner: Owner) -> tuple[float, float]:
        """In seconds of the whole lab: what it has had in its backlog, and what its role has, or else all there was."""
        own, whole = self._served_ever(owner)
        own_before, whole_before = self.backlogs[owner].served_before
        return own - own_before, whole - whole_before

    def served_beside_rivals(self, role: str) -> float:
        """What it has had, over its weight, since the latest role began to wait."""
        served_s = self._served_ever((role, None))[0]
        return (served_s - self.served_at_meeting.setdefault(role, served_s)) / self.calendar.shares.weight(role)

    def _served_ever(self, owner: Owner) -> tuple[float, float]:
        (role, user), shares, now = owner, self.calendar.shares, self.calendar.now
        return shares.served_s(owner, now), now if user is None else shares.served_s((role, None), now)

    def in_turn(self, queue: Queue, fit_filter: FitFilter | None) -> Iterator[ShapeClass]:
        """The caller may change the queue between turns. A class whose first lease left gets another turn."""
        user_queues = list(queue.user_queues.values())
        if len(user_queues) == 1:
            return _in_own_order(queue, user_queues[0], fit_filter)
        return self._in_ranked_order(queue, user_queues, fit_filter)

    def _in_ranked_order(
        self, queue: Queue, user_queues: list[UserQueue], fit_filter: FitFilter | None
    ) -> Iterator[ShapeClass]:
        passed: dict[UserQueue, Place] = {}
        while True:
            heads = [head for each in user_queues if (head := queue.next_class(each, passed.get(each), fit_filter))]
            user_queues = [head.user_queue for head in heads]
            rank = _Ranking(self, queue).rank if len(heads) > 1 else _unranked
            turns = [(rank(head), head.place, head) for head in heads]
            heapify(turns)
            while turns:
                _, place, shape_class = heappop(turns)
                user_queue, lease = shape_class.user_queue, shape_class.leases[0][1]
                passed[user_queue] = user_queue.listed_first = place
                yield shape_class
                if queue.class_of.get(lease.id) is not shape_class:
                    if user_queue.listed_first < place:  # The lease that follows it is overdue, or shorter.
                        del passed[user_queue]
                    break  # Shares have changed, and with them the order.
                if head := queue.next_class(user_queue, place, fit_filter):
                    heappush(turns, (rank(head), head.place, head))
            else:
                return


def _in_own_order(queue: Queue, user_queue: UserQueue, fit_filter: FitFilter | None) -> Iterator[ShapeClass]:
    """The same turns, for a user who has no rival to be ranked against."""
    passed: Place | None = None
    while shape_class := queue.next_class(user_queue, passed, fit_filter):
        passed = user_queue.listed_first = shape_class.place
        lease = shape_class.leases[0][1]
        yield shape_class
        if user_queue.listed_first < passed and queue.class_of.get(lease.id) is not shape_class:
            passed = None


def _unranked(shape_class: ShapeClass) -> Rank:
    return ()


class _Ranking:
    """It holds for as long as nothing starts."""

    def __init__(self, order: Order, queue: Queue) -> None:
        self.order, self.queue, self.shares, self.now = order, queue, order.calendar.shares, order.calendar.now
        if not all(owner in order.backlogs for owner in queue.user_queues):  # It lost a booking in this pass.
            order.note_backlogs(queue)
        self.longest_s = max([queue.length_s(each.heads[0][1].leases[0][1]) for each in queue.user_queues.values()])
        self.users: dict[str, list[str]] = {}
        """Those that wait, by role."""
        for role, user in queue.user_queues:
            self.users.setdefault(role, []).append(user)
        self.weights = sum(map(self.shares.weight, self.users))
        self.served = {role: order.served_beside_rivals(role) for role in self.users}
        self.least_served = min(self.served.values())
        self._parts: dict[Owner, float] = {}
        order.calendar.steps += 2 * len(queue.user_queues)

    def rank(self, shape_class: ShapeClass) -> Rank:
        """The lowest goes first."""
        lease, calendar, shares = shape_class.leases[0][1], self.order.calendar, self.shares
        role, user, is_overdue = lease.role, lease.user, shape_class.place[1] == OVERDUE
        # Work that can use only some of the hosts has its equal share sooner.
        reach = max(1, len(calendar.eligible(lease.shape, role))) / max(1, len(calendar.capacities))
        has_rivals = len(self.users[role]) > 1
        leads_role = is_overdue and not (has_rivals and self._has_had_its_part((role, user), 1))
        if leads_role and not self._has_had_its_part((role, None), reach):
            return 0, lease.queued_at or 0, lease.order
        role_standing = BASE_STANDING + shares.standing(role, None, self.now) / shares.weight(role)
        user_standing = shares.standing(role, user, self.now) if has_rivals else 0
        # A booking is made while the last task still counts as held. Alone, that would favour roles with long tasks.
        is_far_ahead = (self.served[role] - self.least_served) * shares.weight(role) > self.longest_s * reach
        return (
            1 + is_far_ahead,
            self._length_s(lease, reach) * role_standing,
            not leads_role,
            user_standing,
            lease.order,
        )

    def _length_s(self, lease: Lease, reach: float) -> float:
        """Whoever holds an equal share gains nothing by being short, and a stream of starts counts as one long job."""
        shares, role, users = self.shares, lease.role, len(self.users[lease.role])
        length_s, stream_s = self.queue.length_s(lease), self.order.served((role, None))[0] / reach
        if (
            stream_s >= self.longest_s
            or shares.dominant(role) * self.weights >= reach
            or (users > 1 and shares.of_user(role, lease.user) * users > shares.of_user(role, None))
        ):
            return max(length_s, self.longest_s)
        # It counts as ever shorter as it nears `max_wait`, so that little work becomes overdue.
        waited = (self.now - (lease.queued_at or 0)) / (self.queue.settings.max_wait_s or float("inf"))
        return max(length_s, stream_s) * (1 - waited**2 if waited < 1 and not lease.offered else 1)

    def _has_had_its_part(self, owner: Owner, reach: float) -> bool:
        if owner not in self._parts:
            self._parts[owner] = self._part(owner)
        own, whole = self.order.served(owner)
        return own > self._parts[owner] * reach * whole

    def _part(self, owner: Owner) -> float:
        """An equal one among the backlogs that are as old as `max_wait`, and else as against a single rival."""
        (role, user), weight = owner, self.shares.weight
        long_ago = self.now - (self.queue.settings.max_wait_s or 0)
        all_waiting: list[Owner] = (
            [(each, None) for each in self.users] if user is None else [(role, each) for each in self.users[role]]
        )
        rivals = {each: weight(each[0]) for each in all_waiting if each != owner}
        lasting = sum(rivals[each] for each in rivals if self.order.backlogs[each].since <= long_ago)
        return weight(role) / (weight(role) + (lasting or max(rivals.values(), default=0)))
