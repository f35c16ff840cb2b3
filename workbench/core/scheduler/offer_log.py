"""The recent offers: a host's free resources and how long they stay free, as made to one role."""

from collections import deque
from typing import Literal

from msgspec import Struct

from workbench.model.cluster import Amounts
from workbench.model.reasons import Code, Explained

OFFERS_KEPT = 500

OfferState = Literal["open", "accepted", "declined", "rescinded"]


class Offer(Explained, Struct, gc=False):
    id: int
    host: str
    role: str
    free: Amounts
    until: int | None
    made_at: int
    state: OfferState
    reason: str | None = None
    job: int | None = None
    expires_at: int | None = None
    share: float | None = None
    """The role's dominant share over its weight, when the offer was made."""
    reason_code: Code | None = None


class OfferLog:
    def __init__(self) -> None:
        self.recent: deque[Offer] = deque(maxlen=OFFERS_KEPT)
        self.last_id = 0
        self._standing: dict[tuple[str, str], Offer] = {}

    def next_id(self) -> int:
        self.last_id += 1
        return self.last_id

    def rescind_standing(self, host: str, free: Amounts, now: int, reason: str) -> None:
        offer = self._standing.pop((host, "*"), None)
        if free.cpus_milli:
            number = offer.id if offer is not None and offer.free == free else self.next_id()
            self.recent.append(Offer(number, host, "*", free, None, now, "rescinded", reason, reason_code="rescinded"))

    def standing(self, host: str, free: Amounts, until: int | None, now: int, role: str = "*") -> Offer:
        """What is free on a host and that no waiting work wants. It keeps its id for as long as it stays the same."""
        offer = self._standing.get((host, role))
        if offer is None or (offer.free, offer.until) != (free, until):
            offer = self._standing[host, role] = Offer(self.next_id(), host, role, free, until, now, "open")
        return offer
