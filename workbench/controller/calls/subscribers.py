"""Tie each subscription to the client that made it, so that none outlives its scheduler."""

import asyncio
import os
from dataclasses import dataclass, field

from workbench.controller.engine import Engine
from workbench.core import subscriptions
from workbench.core.scheduler.offer_log import Offer
from workbench.core.state import Subscription
from workbench.core.subscriptions import EXPIRY_FILTER_S


@dataclass
class Subscriber:
    subscription: Subscription
    connection: int
    timer: asyncio.TimerHandle | None = None
    told: dict[int, Offer] = field(default_factory=dict)
    """The offers that the client knows of. They are kept so that it can hear why one was closed."""


class Subscribers:
    """Keys are random, since the ids of subscriptions and offers come round again after a restart."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._by_key: dict[str, Subscriber] = {}

    def add(self, subscription: Subscription, connection: int) -> str:
        key = os.urandom(12).hex()
        self._by_key[key] = Subscriber(subscription, connection)
        self.heard_from(key)
        return key

    def user_of(self, key: str) -> str | None:
        subscriber = self._by_key.get(key)
        return None if subscriber is None else subscriber.subscription.bid.user

    def heard_from(self, key: str) -> Subscriber | None:
        """None if the subscription has ended."""
        subscriber = self._by_key.get(key)
        if subscriber is None or not self._is_live(subscriber.subscription):
            return None
        if subscriber.timer is not None:
            subscriber.timer.cancel()
        # A stalled scheduler is dropped before the offers that it let expire would be made to it again.
        timeout_s = subscriber.subscription.timeout_s + EXPIRY_FILTER_S - 1
        subscriber.timer = asyncio.get_running_loop().call_later(timeout_s, self.end, key)
        return subscriber

    def end(self, key: str) -> None:
        if (subscriber := self._by_key.pop(key, None)) is None:
            return
        if subscriber.timer is not None:
            subscriber.timer.cancel()
        if self._is_live(subscriber.subscription):
            with self._engine.changing() as state:
                subscriptions.unsubscribe(state, subscriber.subscription)

    def connection_closed(self, connection: int) -> None:
        for key in [key for key, each in self._by_key.items() if each.connection == connection]:
            self.end(key)

    def _is_live(self, subscription: Subscription) -> bool:
        """A round that cannot be stored takes the state back to the store, which holds no subscriptions."""
        return self._engine.state.subscriptions.get(subscription.id) is subscription
