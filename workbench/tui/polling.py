"""For figures that the change feed does not carry: ask for them again and again, one call at a time."""

import time
from collections.abc import Callable
from typing import Generic, TypeVar

from textual.dom import DOMNode

from workbench.client.client import Client
from workbench.tui.context import context_of

T = TypeVar("T")

MOST_BUSY = 0.05
"""The part of its time that one poll may take from the controller. A large lab is asked less often."""


class Poll(Generic[T]):
    def __init__(
        self,
        owner: DOMNode,
        every_s: float,
        fetch: Callable[[Client], T],
        done: Callable[[T], object],
        failed: Callable[[str], object] = lambda _: None,
    ) -> None:
        self._owner, self._every_s = owner, every_s
        self._fetch, self._done, self._failed = fetch, done, failed
        self._due_at = self._allowed_at = 0.0
        self._is_asking = self._is_outdated = False

    def tick(self) -> None:
        if not self._is_asking and time.monotonic() >= max(self._due_at, self._allowed_at):
            self._ask()

    def soon(self) -> None:
        """At the next tick that the controller can spare."""
        self._due_at = 0

    def now(self) -> None:
        """The question has changed, so an answer that is on its way is dropped."""
        if self._is_asking:
            self._is_outdated = True
        else:
            self._ask()

    def _ask(self) -> None:
        began = time.monotonic()
        self._is_asking, self._is_outdated, self._due_at = True, False, began + self._every_s

        def answered(tell: Callable[[], object]) -> None:
            self._is_asking = False
            self._allowed_at = began + min(30, (time.monotonic() - began) / MOST_BUSY)
            if self._is_outdated:
                self._ask()
            else:
                tell()

        context_of(self._owner).background.call(
            self._owner,
            self._fetch,
            lambda result: answered(lambda: self._done(result)),
            lambda message: answered(lambda: self._failed(message)),
        )
