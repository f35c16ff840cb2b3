"""The recent offers: a host's free resources and how long they stay free, as made to one role."""

from collections import deque
from typing import Literal

from msgspec import Struct

from workbench.core.config import Amounts

OFFERS_KEPT = 500


class Offer(Struct, gc=False):
    id: int
    host: str
    role: str
    free: Amounts
    until: int | None
    made_at: int
    state: Literal["open", "accepted", "declined", "rescinded"]
    reason: str | None = None
    job: int | None = None


class OfferLog:
    def __init__(self) -> None:
        self.recent: deque[Offer] = deque(maxlen=OFFERS_KEPT)
        self.last_id = 0

    def next_id(self) -> int:
        self.last_id += 1
        return self.last_id
