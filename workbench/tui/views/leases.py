"""Leases: who holds or has booked what, as a timeline or a table."""

import time
from collections.abc import Hashable, Sequence
from datetime import UTC, datetime
from typing import Any

from textual.binding import Binding

from workbench.protocol.views import Changes, Lease
from workbench.tui import cells
from workbench.tui.details.pane import Details, Facts, FactsTab
from workbench.tui.dialogs.booking import BookingForm, time_text, whole_hosts
from workbench.tui.feed import Subscription
from workbench.tui.settings.hints import with_keys
from workbench.tui.timeline.chart import Lane, Timeline
from workbench.tui.timeline.pane import TimelinePane
from workbench.tui.view import TableView
from workbench.tui.views.lease_rows import LEASE_ACTIONS, LEASES, describe_lease
from workbench.tui.widgets.pane import Pane
from workbench.tui.widgets.rows import natural

MAX_LISTED = 4


class LeasesView(TableView):
    TITLE = "Leases"
    KEY = "3"
    ACTIONS = LEASE_ACTIONS
    KEYS_OF_PARTS = Timeline.BINDINGS
    BINDINGS = [
        Binding("n", "book", "book", tooltip="book the marked hosts, or this one", id="leases.book"),
        Binding("t", "switch", "table/chart", tooltip="switch timeline and table", id="leases.switch"),
        *(action.binding for action in ACTIONS),
    ]

    def __init__(self) -> None:
        self._chart, self._list = TimelinePane(), Pane(LEASES)
        self._timeline = self._chart.timeline
        self._awaited: Hashable = None
        """The id of a lease that the cursor goes to once the feed brings it."""
        super().__init__([self._chart, self._list], Details(FactsTab("Lease", self._describe)))

    def subscription(self) -> Subscription:
        return Subscription(("leases", "hosts"))

    def receive(self, changes: Changes) -> None:
        if changes.leases or changes.complete:
            self._list.table.update(changes.leases, complete=changes.complete)
        self._timeline.receive(changes)
        self._point_at_awaited()

    def visible_panes(self) -> Sequence[Pane[Any]]:
        return [self.pane]

    @property
    def _lease(self) -> Lease | None:
        return self._timeline.lease if self.pane is self._chart else self._list.table.selected

    @property
    def targets(self) -> Sequence[Lease]:
        if self.pane is self._list:
            return self._list.table.targets
        return [lease] if (lease := self._lease) else []

    def _describe(self, row: Lease | Lane) -> Facts:
        if isinstance(row, Lease):
            return [*describe_lease(row), *self._describe_series(row)]
        if (lease := self._lease) is None:
            return self._describe_gap(row)
        others = [f"{other.id} {other.name}" for other in self._timeline.leases_here if other is not lease]
        more = f" and {len(others) - MAX_LISTED:,} more" if len(others) > MAX_LISTED else ""
        first, *rest = describe_lease(lease)
        return [first, ("Also here", ", ".join(others[:MAX_LISTED]) + more), *self._describe_series(lease), *rest]

    def _describe_series(self, lease: Lease) -> Facts:
        if lease.series is None:
            return []
        leases = self._list.table.rows.by_id.values()
        starts = sorted(it.start for it in leases if it.series == lease.series and it.state == "booked" and it.start)
        shown = ", ".join(map(cells.clock, starts[:MAX_LISTED])) + " …" * (len(starts) > MAX_LISTED)
        return [("Series", f"{len(starts):,} to come: {shown}" if starts else "no more are booked")]

    def _describe_gap(self, lane: Lane) -> Facts:
        host, instant = lane.host, self._timeline.instant
        later = sorted(
            (it for it in self._timeline.leases_on(host.name) if it.segments[-1].end.timestamp() > instant),
            key=lambda lease: lease.segments[0].start,
        )
        has = "" if host.cpus is None else cells.resources(host.cpus, host.mem_mb, host.gpus or 0)
        return [
            ("Host", [(f"{host.name}  ", "text"), *cells.state(host.state), (f"  {has}", "muted")]),
            ("Reason", cells.short_times(host.reason or "")),
            *(
                ("Meanwhile" if it.segments[0].start.timestamp() <= instant else "Later", cells.lease_summary(it))
                for it in later[:MAX_LISTED]
            ),
            ("Free", None if later else with_keys(self.app, "from here on. Press {leases.book} to book it.")),
        ]

    def action_switch(self) -> None:
        """The selected lease stays selected."""
        lease = self._lease
        self.pane = self._list if self.pane is self._chart else self._chart
        self.zoom_to(None)
        if lease and lease != self._lease:
            self._point_at(lease)

    def reveal(self, row_id: Hashable) -> None:
        self.pane.clear_filter()
        self._awaited = row_id
        self._point_at_awaited()

    def _point_at(self, lease: Lease) -> None:
        if self.pane is self._chart:
            self._timeline.point_at(lease)
        else:
            self._list.table.select(lease.id)

    def _point_at_awaited(self) -> None:
        if lease := self._list.table.rows.by_id.get(self._awaited):
            self._awaited = None
            self._point_at(lease)

    def action_book(self) -> None:
        form: dict[str, str | bool] = {"at": "now", "for": "1h"}
        timeline = self._timeline
        if self.pane is self._chart and (lane := timeline.selected):
            hosts = sorted(timeline.marked_hosts, key=natural) or [lane.host.name]
            form = whole_hosts(hosts)
            if timeline.instant > time.time():
                form["at"] = time_text(datetime.fromtimestamp(timeline.instant, UTC))

        def booked(lease: Lease | None) -> None:
            if lease:
                timeline.clear_marks()
                self._awaited = lease.id
                self._point_at_awaited()

        self.app.push_screen(BookingForm(form), booked)
