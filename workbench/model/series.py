"""A history of bounded size that always reaches back to its start."""

from collections.abc import Callable
from typing import Generic, TypeVar

from msgspec import Struct

P = TypeVar("P")


class Series(Struct, Generic[P], omit_defaults=True):
    """When it is full, neighbours are merged, so each point stands for twice as many as before."""

    points: list[P] = []
    stride: int = 1
    """How many of the added points each one stands for."""
    in_last: int = 0
    """How many the last one stands for so far."""

    def add(self, point: P, most: int, merge: Callable[[P, P, float], P]) -> None:
        """`most` is even. `merge` gets an earlier point, a later one, and the later one's part of their weight."""
        if self.points and self.in_last < self.stride:
            self.in_last += 1
            self.points[-1] = merge(self.points[-1], point, 1 / self.in_last)
            return
        if len(self.points) >= most:
            self.points = [merge(*pair, 0.5) for pair in zip(self.points[::2], self.points[1::2], strict=True)]
            self.stride *= 2
        self.points.append(point)
        self.in_last = 1
