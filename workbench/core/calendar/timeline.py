"""How much of one host is taken over time."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator

from workbench.core.calendar.packed_resources import LANE_BITS, guards_of_used_lanes
from workbench.model.lease import FOREVER, HORIZON


class Timeline:
    """A step function: `used[i]` is taken from `times[i]` until the next time. Ranges exclude their end."""

    __slots__ = ("capacity", "guards", "times", "used")

    def __init__(self, capacity: int, guards: int, origin: int) -> None:
        self.capacity = capacity
        self.guards = guards
        self.times = [origin]
        self.used = [0]

    def add(self, start: int, end: int, vector: int) -> None:
        """Take `vector` over a range; a negative one gives it back. The part before the origin is ignored."""
        times, used = self.times, self.used
        if start >= end or times[0] >= end or not vector:
            return
        first = bisect_left(times, start) if start > times[0] else 0
        if first and (first == len(times) or times[first] != start):
            times.insert(first, start)
            used.insert(first, used[first - 1])
        last = bisect_left(times, end, first)
        if end < FOREVER and (last == len(times) or times[last] != end):
            times.insert(last, end)
            used.insert(last, used[last - 1])
        for step in range(first, last):
            used[step] += vector
        if last < len(times) and used[last] == used[last - 1]:
            del times[last], used[last]
        if first and used[first] == used[first - 1]:
            del times[first], used[first]

    def forget_before(self, now: int) -> None:
        if now > self.times[0]:
            current = bisect_right(self.times, now) - 1
            del self.times[:current], self.used[:current]
            self.times[0] = now

    def at(self, time: int) -> int:
        return self.used[bisect_right(self.times, time) - 1]

    def peak(self, start: int, end: int) -> int:
        """The most that is taken of each resource at any instant of a range."""
        first = bisect_right(self.times, start)
        peak, guards = self.used[first - 1], self.guards
        if first == len(self.times):
            return peak
        for other in self.used[first : bisect_left(self.times, end, first)]:
            wins = ((peak | guards) - other) & guards  # `vectors.larger`, spelt out in the scheduler's hottest loop.
            peak = other ^ ((peak ^ other) & (wins - (wins >> (LANE_BITS - 1))))
        return peak

    def fits(self, vector: int, used: int) -> bool:
        needed = guards_of_used_lanes(vector, self.guards)
        return ((self.capacity | self.guards) - used - vector) & needed == needed

    def free_until(self, vector: int, start: int) -> int:
        """The first instant from `start` on at which `vector` does not fit."""
        needed = guards_of_used_lanes(vector, self.guards)
        spare = (self.capacity | self.guards) - vector
        for step in range(bisect_right(self.times, start) - 1, len(self.times)):
            if (spare - self.used[step]) & needed != needed:
                return max(start, self.times[step])
        return FOREVER

    def first_fit(self, amount: int, start: int, length: int, free_from: int) -> int:
        """Of a single resource: the first instant from `start` on at which `amount` fits for `length`."""
        spare, times, used, end = self.capacity - amount, self.times, self.used, start + length
        for step in range(bisect_right(times, start) - 1, len(times)):
            if times[step] >= end or times[step] >= free_from:
                break
            if used[step] > spare:
                start = times[step + 1] if step + 1 < len(times) else FOREVER
                end = start + length
        return start if start < free_from else free_from

    def busy_until(self, start: int) -> int:
        """The first instant from `start` on at which nothing is taken but what is taken for ever."""
        times, used = self.times, self.used
        lasting = used[bisect_left(times, HORIZON) - 1]
        return max(start, times[used.index(lasting, bisect_right(times, start) - 1)]) if start < HORIZON else start

    def drops_after(self, time: int) -> Iterator[int]:
        """The instants at which some resource becomes free."""
        guards, used = self.guards, self.used
        for step in range(bisect_right(self.times, time), len(used)):
            if ((used[step] | guards) - used[step - 1]) & guards != guards and self.times[step] < HORIZON:
                yield self.times[step]

    def next_rise(self, time: int) -> int:
        """The first instant after `time` at which more is taken of some resource than is taken at `time`."""
        guards, current = self.guards, self.at(time) | self.guards
        for step in range(bisect_right(self.times, time), len(self.used)):
            if (current - self.used[step]) & guards != guards:
                return self.times[step]
        return FOREVER
