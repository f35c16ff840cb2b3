"""How much a round may search before the controller gets back to its clients, and what it leaves for the next.

The core has no clock, so work is counted in steps. A step is one test of one host.
"""

from collections import deque
from collections.abc import Iterable, Iterator

from workbench.core.scheduler.booking_index import Entry
from workbench.core.scheduler.queue import Domain, ShapeClass
from workbench.model.lease import Lease

ROUND_STEPS = 10_000
TURN_STEPS = 10
PLAN_STEPS = 60
"""For a lease that is booked or started, which the controller also has to store and announce."""
FEWEST_REPLANNED = 8
ROUND_JOBS = 250
"""Once a round has changed this many jobs, further followers of a job hear of its start or end in the next."""


class Carried:
    """What the passes of one scheduling have learnt. It lasts until one of them ends within its budget."""

    def __init__(self) -> None:
        self.is_unfinished = False
        self.follows_room_made = False
        """Per-host services asked for this scheduling. Were they to ask again at its end, it would never end."""
        self.failed: set[ShapeClass] = set()
        """The classes that have had their turn in this pass, and could not start."""
        self.stopped: set[Domain] = set()
        """Without backfilling, where a lease that cannot start keeps all behind it waiting."""
        self.doubted_at: int | None = None
        """The queue's length when a class failed that a later placement might help."""
        self.usurpers: set[int] = set()
        """The leases that took a nicer one's booking. One that cannot use it would do so for ever."""

    def start_over(self) -> None:
        self.failed.clear()
        self.stopped.clear()


class Moves:
    """Of very many bookings, those that have yet to be planned again."""

    def __init__(self, to_any_time: Iterable[Lease], to_now: Iterable[Iterator[Entry]]) -> None:
        self.to_any_time = deque(to_any_time)
        self.to_now = deque(to_now)
        """For each shape, the shortest first. These move only if they can start at once."""
