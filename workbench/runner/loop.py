"""The runner's event loop. asyncio would nearly double the runner's memory and its time to start."""

from __future__ import annotations

import os
import select
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Callable

from . import frames
from .frames import Message


class Loop:
    def __init__(self) -> None:
        self._poll = select.poll()
        self._handlers: dict[int, Callable[[], object]] = {}
        self._posted: deque[Callable[[], None]] = deque()
        self.unflushed: set[Peer] = set()
        self.flush_at: dict[Peer, float] = {}
        self._wake, self._waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.watch(self._wake, select.POLLIN, self._run_posted)

    def watch(self, descriptor: int, events: int, handler: Callable[[], object]) -> None:
        self._handlers[descriptor] = handler
        self._poll.register(descriptor, events)

    def unwatch(self, descriptor: int) -> None:
        if self._handlers.pop(descriptor, None):
            self._poll.unregister(descriptor)

    def post(self, action: Callable[[], None]) -> None:
        """Run an action on the loop. This is the only method that other threads may call."""
        self._posted.append(action)
        with suppress(BlockingIOError):
            os.write(self._waker, b".")

    def turn(self, wait_s: float) -> None:
        for peer, at in self.flush_at.items():
            if (left_s := at - time.monotonic()) > 0:
                wait_s = min(wait_s, left_s)
            else:
                self.unflushed.add(peer)
        while self.unflushed:
            self.unflushed.pop().flush()
        for descriptor, _ in self._poll.poll(max(0.0, wait_s) * 1000):
            handler = self._handlers.get(descriptor)
            if handler:
                handler()

    def _run_posted(self) -> None:
        os.read(self._wake, 4096)
        while self._posted:
            self._posted.popleft()()


def in_background(action: Callable[[], None]) -> None:
    threading.Thread(target=action, daemon=True).start()


class Peer:
    """Frames in and out, without ever blocking. What is sent in one turn of the loop goes in one write."""

    def __init__(
        self,
        loop: Loop,
        reading: int,
        writing: int,
        received: Callable[[Message, bytes], None],
        gone: Callable[[], None],
    ) -> None:
        self._loop = loop
        self._reading, self._writing = reading, writing
        self._received, self._gone = received, gone
        self._decoder = frames.Decoder()
        self._outbox = bytearray()
        self._open = True
        self.held_back = 0
        os.set_blocking(reading, False)
        os.set_blocking(writing, False)
        loop.watch(reading, select.POLLIN, self._read)

    def send(self, message: Message, blob: bytes = b"") -> None:
        self._outbox += frames.encode(message, blob)
        self._loop.unflushed.add(self)

    def send_soon(self, message: Message, within_s: float) -> None:
        """It goes with the next message that is sent, or by itself after `within_s`."""
        self._outbox += frames.encode(message)
        self.held_back += 1
        self._loop.flush_at.setdefault(self, time.monotonic() + within_s)

    def flush(self) -> None:
        self.held_back = 0
        self._loop.flush_at.pop(self, None)
        if not self._open:
            return
        try:
            del self._outbox[: os.write(self._writing, self._outbox)]
        except BlockingIOError:
            pass
        except OSError:  # Reading finds the end, after whatever the peer said last.
            self._outbox.clear()
        if self._outbox:
            self._loop.watch(self._writing, select.POLLOUT, self.flush)
        else:
            self._loop.unwatch(self._writing)

    def close(self) -> None:
        if self._open:
            self.flush()
            self._open = False
            for descriptor in (self._reading, self._writing):
                self._loop.unwatch(descriptor)
                os.close(descriptor)

    def _read(self) -> None:
        try:
            data = os.read(self._reading, 120 << 10)  # Less than what malloc would map afresh.
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self.close()
            self._gone()
        for message, blob in self._decoder.feed(data):
            if self._open:
                self._received(message, blob)
