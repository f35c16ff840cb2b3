"""Bound what one user's connections can make the controller hold. Whoever exceeds a bound loses their own stalest."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

CONNECTIONS_PER_USER = 512
BYTES_PER_USER = 64 * 2**20
"""Of calls that have not fully arrived, and of replies that have not been read."""


class ConnectionLimits:
    def __init__(self) -> None:
        self._connections: dict[int, dict[asyncio.WriteTransport, None]] = defaultdict(dict)
        """By uid, with the one that was used longest ago first."""
        self._held: dict[int, dict[asyncio.WriteTransport, int]] = defaultdict(dict)

    def touch(self, uid: int, transport: asyncio.WriteTransport) -> None:
        """A client whose idle connection was dropped makes a new one, so the newest command always gets in."""
        connections = self._connections[uid]
        connections.pop(transport, None)
        connections[transport] = None
        if len(connections) > CONNECTIONS_PER_USER:
            self._drop(uid, next(iter(connections)))

    def forget(self, uid: int, transport: asyncio.WriteTransport) -> None:
        self._connections[uid].pop(transport, None)

    @contextmanager
    def holding(self, uid: int, transport: asyncio.WriteTransport, size: int) -> Iterator[None]:
        held = self._held[uid]
        while size and held and sum(held.values()) + size > BYTES_PER_USER:
            self._drop(uid, next(iter(held)))
        held[transport] = size
        try:
            yield
        finally:
            held.pop(transport, None)

    def _drop(self, uid: int, transport: asyncio.WriteTransport) -> None:
        self.forget(uid, transport)
        self._held[uid].pop(transport, None)
        transport.abort()
