"""A set of array indexes, kept as ranges so that a large array costs no more than a small one."""

from bisect import bisect_right
from collections.abc import Iterator
from heapq import merge

from msgspec import Struct


class Indexes(Struct, array_like=True):
    ranges: list[tuple[int, int, int]] = []
    """Arguments for `range`, none of them empty, in order of their starts."""

    def __bool__(self) -> bool:
        return bool(self.ranges)

    def __len__(self) -> int:
        return sum(len(range(*each)) for each in self.ranges)

    def __contains__(self, index: int) -> bool:
        return any(index in range(*each) for each in self.ranges)

    def __iter__(self) -> Iterator[int]:
        return self.after(-1)

    def after(self, index: int) -> Iterator[int]:
        """The indexes above `index`, ascending."""
        rest = (range(*each)[max(0, (index - each[0]) // each[2] + 1) :] for each in self.ranges if each[1] > index)
        return merge(*rest)

    def add(self, index: int) -> None:
        at = bisect_right(self.ranges, (index,))
        start, stop = index, index + 1
        if at < len(self.ranges) and self.ranges[at][::2] == (stop, 1):
            stop = self.ranges.pop(at)[1]
        if at and self.ranges[at - 1][1:] == (start, 1):
            at -= 1
            start = self.ranges.pop(at)[0]
        self.ranges.insert(at, (start, stop, 1))

    def take_all(self, other: "Indexes") -> None:
        self.ranges = sorted(self.ranges + other.ranges)
        other.ranges = []

    def remove(self, index: int) -> None:
        at = next(at for at, each in enumerate(self.ranges) if index in range(*each))
        start, stop, step = self.ranges.pop(at)
        for piece in ((start, index, step), (index + step, stop, step)):
            if piece[0] < piece[1]:
                self.ranges.insert(bisect_right(self.ranges, piece), piece)

    def pop_lowest(self) -> int:
        lowest = self.ranges[0][0]
        self.remove(lowest)
        return lowest
