"""Bounds the bulk data that is in flight on a link, so that whatever is sent next does not wait long behind it."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from functools import partial

_LEAST_BYTES = 16 << 10
_MOST_BYTES = 4 << 20
_QUEUE_S = 0.08
_MOST_GROWTH = 4
_SLOWED_S = 30.0
_TYPING_S = 3.0
_QUEUE_WHILE_TYPING_S = 0.002
_LEAST_BYTES_WHILE_TYPING = 128 << 10

Step = tuple[int, Callable[[], Coroutine[None, None, None]]]
"""A call, with the bytes that it moves."""


class Window:
    """For one direction. It holds what the link was seen to carry in one round trip and `_QUEUE_S` more."""

    def __init__(self, round_trip_s: Callable[[], float]) -> None:
        self._least_round_trip_s = round_trip_s
        self._slowed_round_trip_s = self._slowed_until = 0.0
        """The way may grow longer, or the host busier. The least window would then be all that a round trip carries."""
        self._size = 2 * _LEAST_BYTES
        self._in_flight = self._carried = 0
        self._narrow_until = 0.0
        self._turn = asyncio.Lock()
        self._freed = asyncio.Event()

    @property
    def step_bytes(self) -> int:
        """How much one call should move."""
        return max(_LEAST_BYTES // 2, self._room() // 4)

    @property
    def makes_way(self) -> bool:
        return time.monotonic() < self._narrow_until

    def make_way(self) -> None:
        """Someone is typing on this link, and would feel the usual queue."""
        self._narrow_until = time.monotonic() + _TYPING_S

    async def run(self, steps: AsyncIterator[Step]) -> None:
        """Begin the calls in order, several at a time. Copies that share the window take turns."""
        try:
            async with asyncio.TaskGroup() as calls:
                async for size, call in steps:
                    async with self._turn:
                        while self._in_flight and self._in_flight + size > self._room():
                            self._freed.clear()
                            await self._freed.wait()
                    task = calls.create_task(self._measure(size, call))
                    self._in_flight += size
                    task.add_done_callback(partial(self._free, size))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    def _round_trip_s(self) -> float:
        return max(self._least_round_trip_s(), self._slowed_round_trip_s * (time.monotonic() < self._slowed_until))

    def _room(self) -> int:
        if not self.makes_way:
            return self._size
        way_s = 1.25 * self._round_trip_s()
        narrow = int(self._size * (way_s + _QUEUE_WHILE_TYPING_S) / (way_s + _QUEUE_S))
        return min(self._size, max(_LEAST_BYTES_WHILE_TYPING, narrow))

    def _free(self, size: int, _: object) -> None:
        self._in_flight -= size
        self._freed.set()

    async def _measure(self, size: int, call: Callable[[], Coroutine[None, None, None]]) -> None:
        clock = asyncio.get_running_loop().time
        began, carried_before, is_unqueued = clock(), self._carried, self._in_flight <= _LEAST_BYTES == self._size
        await call()
        self._carried += size
        if is_unqueued and clock() - began > self._round_trip_s() + _QUEUE_S:
            self._slowed_round_trip_s, self._slowed_until = clock() - began, time.monotonic() + _SLOWED_S
        slack = (1.25 * self._round_trip_s() + _QUEUE_S) / max(clock() - began, 1e-6)
        fitting = int((self._carried - carried_before) * min(slack, _MOST_GROWTH))
        # A quick call that carried little says nothing against a large window.
        self._size = min(_MOST_BYTES, max(_LEAST_BYTES, fitting, self._size if slack >= 1 else 0))
