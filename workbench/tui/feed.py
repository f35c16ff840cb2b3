"""Stream the visible view's rows from the controller, and find it again when it goes away."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from textual.message_pump import MessagePump

from workbench.client.client import Client
from workbench.protocol.views import Changes
from workbench.tui.background import FAILURES, REPAINT_S, WAIT_S, Background, Watch

RECONNECT_S = 0.5
RELOAD_S = 600
"""Changes only ever add rows. Starting afresh this often drops those that the controller no longer lists."""


@dataclass(frozen=True)
class Subscription:
    kinds: tuple[str, ...]
    tasks_of: int | None = None


class Feed(Watch):
    def __init__(
        self,
        background: Background,
        owner: MessagePump,
        subscription: Subscription,
        changed: Callable[[Changes], None],
        lost: Callable[[Exception], None],
    ) -> None:
        super().__init__(background, owner)
        self._subscription = subscription
        self._changed = changed
        self._lost = lost

    def run(self, client: Client) -> None:
        kinds, tasks_of = self._subscription.kinds, self._subscription.tasks_of
        cursor, reload_at, pause_s = None, 0.0, 0.0
        # The pause lets the controller gather a burst into one reply, which is what limits repainting.
        while self.rest(pause_s):
            if time.monotonic() > reload_at:
                cursor, reload_at = None, time.monotonic() + RELOAD_S
            try:
                changes = client.changes(cursor, kinds=kinds, tasks_of=tasks_of, timeout=WAIT_S)
            except FAILURES as error:
                cursor, pause_s = None, RECONNECT_S
                self.report(self._lost, error)
            else:
                cursor, pause_s = changes.cursor, REPAINT_S
                self.report(self._changed, changes)
