"""Which rows changed in recent rounds, and a way to wait for the next one."""

import asyncio
import os
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

ROUNDS_KEPT = 2000


@dataclass
class Touched:
    jobs: set[int] = field(default_factory=set)
    whole_jobs: set[int] = field(default_factory=set)
    tasks: set[tuple[int, int]] = field(default_factory=set)
    leases: set[int] = field(default_factory=set)
    everything: bool = False
    """Hosts came or went, which may change the reason of any waiting job."""

    @classmethod
    def union(cls, rounds: Iterable["Touched"]) -> "Touched":
        total = cls()
        for each in rounds:
            total.jobs |= each.jobs
            total.whole_jobs |= each.whole_jobs
            total.tasks |= each.tasks
            total.leases |= each.leases
            total.everything |= each.everything
        return total


class ChangeFeed:
    def __init__(self) -> None:
        self.run = os.urandom(4).hex()
        """Tells this controller's cursors from those of the one before."""
        self.revision = 0
        self._rounds: deque[Touched] = deque(maxlen=ROUNDS_KEPT)
        self._grew = asyncio.Event()

    def add(self, touched: Touched) -> None:
        self.revision += 1
        self._rounds.append(touched)
        self._grew.set()
        self._grew = asyncio.Event()

    def since(self, revision: int) -> Touched:
        behind = self.revision - revision
        if not 0 <= behind <= len(self._rounds):
            return Touched(everything=True)
        return Touched.union(islice(reversed(self._rounds), behind))

    async def wait(self, deadline: float) -> bool:
        """Return after the next round, or false once the loop's clock has reached `deadline`."""
        if asyncio.get_running_loop().time() >= deadline:
            return False
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                await self._grew.wait()
        return True


def deadline_in(wait_s: float) -> float:
    return asyncio.get_running_loop().time() + min(wait_s, 300)
