"""The event feed: what happened in the cluster, newest first."""

from collections.abc import Iterable

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Static

from workbench.protocol.views import Event
from workbench.tui import cells
from workbench.tui.alerts import FAILURES, WARNINGS
from workbench.tui.frame import Footer
from workbench.tui.widgets.pane import Pane
from workbench.tui.widgets.rows import Column, Listing

KEPT_EVENTS = 2000
_TROUBLE = FAILURES | {"job.failed", "job.timed_out", "task.unhealthy", "policy.broken", "lease.missed"}
_WARNINGS = WARNINGS | {"job.warned", "task.suspended", "task.requeued", "task.output_missing", "host.draining"}


def _kind(event: Event) -> cells.Line:
    if event.kind in _TROUBLE:
        return [(f"✗ {event.kind}", "bad")]
    if event.kind in _WARNINGS:
        return [(f"! {event.kind}", "warning")]
    return [(f"✓ {event.kind}", "good")] if event.kind.endswith(".succeeded") else cells.muted(f"· {event.kind}")


EVENTS = Listing[Event](
    "Events",
    [
        Column("TIME", 12, lambda event: cells.muted(cells.clock(event.at)), lambda event: event.id),
        Column("KIND", 19, _kind, lambda event: event.kind),
        Column(
            "JOB",
            8,
            lambda event: str(event.task or event.job or ""),
            lambda event: event.job or 0,
            minor=1,
            is_id=True,
        ),
        Column("WHAT", 40, lambda event: cells.short_times(event.message), grow=1),
    ],
    identify=lambda event: event.id,
    words=lambda event: (event.kind, event.message, event.task or event.job, event.host, event.user),
    order=lambda event: -event.id,
    empty="Nothing has happened yet.",
    streams=True,
)


class EventFeed(ModalScreen[Event]):
    """Closes with the event to go to, if one was chosen."""

    AUTO_FOCUS = "Table"
    BINDINGS = [
        Binding("enter", "go", "go to it", id="events.go"),
        Binding("escape,q,E", "back", "close", id="events.close"),
    ]

    def __init__(self, events: Iterable[Event]) -> None:
        super().__init__()
        self._first = list(events)
        self._pane = Pane(EVENTS)
        self._whole = Static(id="whole", markup=False)

    def compose(self) -> ComposeResult:
        with Vertical():
            yield self._pane
            yield self._whole
        yield Footer()

    def on_mount(self) -> None:
        self.show(self._first)

    def show(self, events: Iterable[Event]) -> None:
        self._first = list(events)
        if self._pane.is_attached:
            self._pane.table.update(self._first, complete=True)

    def on_table_changed(self) -> None:
        event = self._pane.table.selected
        self._whole.update(cells.to_content(cells.short_times(event.message) if event else ""), layout=False)

    def on_table_opened(self) -> None:
        self.action_go()

    def action_go(self) -> None:
        self.dismiss(self._pane.table.selected)

    def action_back(self) -> None:
        if not self._pane.back_out():
            self.dismiss()
