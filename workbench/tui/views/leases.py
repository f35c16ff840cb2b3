"""Leases: who holds or has booked what, and for how long."""

from workbench.api.views import Changes, Lease
from workbench.formats.hostnames import compress
from workbench.tui import cells
from workbench.tui.cells import NOTHING, Cell
from workbench.tui.details.pane import Details, Facts, FactsTab
from workbench.tui.feed import Subscription
from workbench.tui.pane import Pane
from workbench.tui.rows import Column, Listing
from workbench.tui.view import TableView

_ENDED = ("done", "cancelled")


def _holds(lease: Lease) -> str:
    return (f"{lease.nodes} × " if lease.nodes > 1 else "") + cells.resources(lease.cpus, lease.mem_mb, lease.gpus)


def _end(lease: Lease) -> Cell:
    return cells.muted("open-ended") if lease.open_ended and lease.state not in _ENDED else cells.clock(lease.end)


def _work(lease: Lease) -> Cell:
    if len(lease.tasks) == 1:
        return lease.tasks[0]
    return NOTHING if lease.job is None else str(lease.job)


LEASES = Listing[Lease](
    title="Leases",
    columns=[
        Column("ID", 5, lambda lease: str(lease.id), lambda lease: lease.id, right=True),
        Column("NAME", 12, lambda lease: lease.name, lambda lease: lease.name.casefold(), grow=2),
        Column("STATE", 11, lambda lease: cells.state(lease.state), lambda lease: lease.state),
        Column("KIND", 11, lambda lease: cells.muted(lease.kind), lambda lease: lease.kind, minor=4),
        Column("TASK", 7, _work, lambda lease: lease.job or 0, minor=2),
        Column("ROLE", 7, lambda lease: lease.role, lambda lease: lease.role, minor=3),
        Column("HOSTS", 8, lambda lease: compress(lease.hosts) or NOTHING, lambda lease: lease.hosts, grow=1),
        Column("HOLDS", 12, _holds, lambda lease: lease.cpus * lease.nodes, grow=1, minor=1),
        Column(
            "START", 12, lambda lease: cells.clock(lease.start), lambda lease: cells.instant_order(lease.start), minor=1
        ),
        Column("END", 12, _end, lambda lease: cells.instant_order(lease.end)),
    ],
    identify=lambda lease: lease.id,
    words=lambda it: (it.id, it.name, it.state, it.kind, it.user, it.role, *it.tasks[:1], *it.hosts),
    order=lambda lease: (lease.state in _ENDED, -lease.id),
    empty="No leases. Every running task holds one: press n to submit a job.",
    streams=True,
)


def _describe(lease: Lease) -> Facts:
    assumed = " (assumed: the work has no time limit)" if lease.open_ended and lease.state not in _ENDED else ""
    return [
        ("Lease", [(f"{lease.id} {lease.name}  ", "text"), *cells.state(lease.state), (f"  {lease.kind}", "muted")]),
        ("Reason", lease.reason),
        ("Owner", f"{lease.user}, role {lease.role}"),
        ("Holds", _holds(lease) + (f" on {compress(lease.hosts)}" if lease.hosts else "")),
        ("Tasks", ", ".join(lease.tasks)),
        *(
            (
                segment.kind.capitalize(),
                [
                    (f"{cells.clock(segment.start)} to {cells.clock(segment.end)}", "text"),
                    (f"  {cells.elapsed(segment.start, segment.end)}{assumed * (segment.kind == 'run')}", "muted"),
                ],
            )
            for segment in lease.segments
        ),
    ]


class LeasesView(TableView):
    TITLE = "Leases"

    def __init__(self) -> None:
        super().__init__([Pane(LEASES)], Details(FactsTab("Lease", _describe)))

    def subscription(self) -> Subscription:
        return Subscription(("leases",))

    def receive(self, changes: Changes) -> None:
        self.pane.table.update(changes.leases, complete=changes.complete)
