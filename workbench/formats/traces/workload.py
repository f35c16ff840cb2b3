"""A workload as the simulator takes it, whichever kind of trace it was read from."""

from msgspec import Struct

from workbench.model.host import Inventory
from workbench.model.lease import Image, Kind, Shape

MOST_NODES = 10_000_000
LINES_NAMED = 5


class Request(Struct, frozen=True, kw_only=True, gc=False):
    """Times are seconds from the start of the trace."""

    id: int
    arrival: int
    shape: Shape
    duration_s: int
    real_s: int
    """How long the work takes. The scheduler is not told, and stops it at `duration_s`."""
    kind: Kind = "best-effort"
    start: int | None = None
    deadline: int | None = None
    preemptible: bool = True
    image: Image | None = None
    user: str = ""
    role: str | None = None
    """By default, its user."""
    nice: int = 0
    is_open_ended: bool = False
    """The scheduler is not told `duration_s` either."""
    saves_work: bool = True
    """If not, a preemption starts it over."""
    shutdown_s: int | None = None
    """How long its processes really took to go, if not all of the time that is planned for that."""
    array: tuple[int, int] | None = None
    """Its array, and how many of that may run at once. Each task joins the queue when the one before has started."""


class Skipped(Struct):
    """The entries of a file that were left out for one reason."""

    file: str
    reason: str
    count: int = 0
    lines: list[int] = []
    """The first few."""


class Trace(Struct, kw_only=True):
    path: str
    requests: list[Request] = []
    entries: int = 0
    """Requests and skipped entries together. A request's id is its place among them."""
    site: list[Inventory] | None = None
    processors: int | None = None
    """The size of the machine, by an SWF's header."""
    skipped: dict[str, Skipped] = {}
    notes: list[str] = []

    def skip(self, line: int, reason: str) -> None:
        skipped = self.skipped.setdefault(reason, Skipped(self.path, reason))
        skipped.count += 1
        if len(skipped.lines) < LINES_NAMED:
            skipped.lines.append(line)
