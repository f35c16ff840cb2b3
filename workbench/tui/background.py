"""Keep every call to the controller off the UI loop."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Callable
from typing import TypeVar

from textual.message_pump import MessagePump

from workbench.client.client import Client
from workbench.model.errors import WorkbenchError

T = TypeVar("T")

FAILURES = (WorkbenchError, OSError)
"""What a call may raise through no fault of this program's."""
WAIT_S = 5.0
"""The longest that a call waits for changes, and so the longest that an abandoned one keeps its thread."""
REPAINT_S = 0.25


class Background:
    """Daemon threads, so that quitting never waits for a call. They are reused, since each keeps a socket."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._loop = asyncio.get_running_loop()
        self._idle: list[queue.SimpleQueue[Callable[[], None] | None]] = []
        self.closed = False

    def call(
        self,
        owner: MessagePump,
        work: Callable[[Client], T],
        done: Callable[[T], object],
        failed: Callable[[str], object],
    ) -> None:
        """Run `work` on a thread, then one of the callbacks on the UI loop, if `owner` is still there."""

        def attempt(client: Client) -> None:
            try:
                self.deliver(owner, done, work(client))
            except FAILURES as error:
                self.deliver(owner, failed, str(error))

        self.start(owner, attempt)

    def start(self, owner: MessagePump, work: Callable[[Client], None]) -> None:
        def guarded() -> None:
            try:
                work(self._client)
            except Exception as error:  # A dead thread would leave a screen that only looks live.
                self.deliver(owner, _raise, error)

        if self._idle:
            inbox = self._idle.pop()
        else:
            inbox = queue.SimpleQueue()
            threading.Thread(target=self._serve, args=(inbox,), daemon=True, name="workbench-tui").start()
        inbox.put(guarded)

    def deliver(self, owner: MessagePump, callback: Callable[[T], object], value: T) -> None:
        """From any thread, have `owner` run the callback."""
        if not self.closed:
            with contextlib.suppress(RuntimeError):  # The loop closed just now.
                self._loop.call_soon_threadsafe(owner.call_later, callback, value)

    def close(self) -> None:
        self.closed = True
        self._client.close()
        while self._idle:
            self._idle.pop().put(None)

    def _serve(self, inbox: "queue.SimpleQueue[Callable[[], None] | None]") -> None:
        while (work := inbox.get()) is not None:
            work()
            self._idle.append(inbox)
            if self.closed:
                self._client.close()  # The work may have opened a socket since.
                return


class Watch:
    """A loop on a background thread whose results stop arriving the moment that it is stopped."""

    def __init__(self, background: Background, owner: MessagePump) -> None:
        self._background = background
        self._owner = owner
        self._stopped = threading.Event()

    def start(self) -> None:
        self._background.start(self._owner, self.run)

    def stop(self) -> None:
        self._stopped.set()

    def run(self, client: Client) -> None:
        raise NotImplementedError

    def rest(self, seconds: float) -> bool:
        """Pause, and return whether to go on."""
        return not self._stopped.wait(seconds) and not self._background.closed

    def report(self, callback: Callable[[T], object], value: T) -> None:
        self._background.deliver(self._owner, lambda notice: self._stopped.is_set() or callback(notice), value)


def _raise(error: Exception) -> None:
    raise error
