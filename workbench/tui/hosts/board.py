"""The hosts as a table or as a grid. It is one widget, so the two share the cursor, marks, filter and order."""

from rich.cells import cell_len, set_cell_size
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.content import Content
from textual.strip import Strip
from textual.widgets import Static

from workbench.formats.text.sanitize import plain
from workbench.protocol.views import Changes
from workbench.tui import cells
from workbench.tui.cells import Line, Span
from workbench.tui.hosts import gauges, names
from workbench.tui.hosts.census import Census, HostRow
from workbench.tui.hosts.columns import Cut, cut_for, host_listing, label
from workbench.tui.widgets.pane import Pane
from workbench.tui.widgets.table import Table

SMALL_CELL = 4
"""The glyph twice, between the cursor's brackets."""

_GRID_LEGEND: list[tuple[Span, str]] = [
    (("··", "good"), "idle"),
    (("▁▄▇", "busy"), "reserved"),
    (("██", "accent"), "full"),
    (("!", "bad"), "outside use"),
    *((cells.state_look(state), state) for state in ("draining", "drained", "connecting", "unreachable")),
    (("S", "muted"), "Slurm's"),
    (("◆", "accent"), "marked"),
]
_TABLE_LEGEND: list[tuple[Span, str]] = [(("→∞", "text"), "no time limit"), (("◇", "accent"), "booked next")]
_GPU_LEGEND: list[tuple[Span, str]] = [
    (("·", "muted"), "free GPU"),
    (("▂▄▇", "accent"), "its load"),
    (("0", "warning"), "idle"),
    (("!", "bad"), "outside"),
]


def glyphs(row: HostRow) -> Span:
    """Two cells that tell the host's state without their colour."""
    if row.host.state != "up":
        glyph, tone = cells.state_look(row.host.state)
        return f"{glyph} ", tone
    full = row.fullness
    glyph, tone = ("█", "accent") if full >= 1 else (gauges.LEVELS[int(full * 7)], "busy") if full else ("·", "good")
    if any(gpu.state == "outside" for gpu in row.host.gpu_devices):
        return f"{glyph}!", "bad"
    return (f"{glyph}S", "muted") if row.is_slurms else (glyph * 2, tone)


class HostBoard(Table[HostRow]):
    BINDINGS = [
        Binding("left,h", "step(-1)", "previous host in the grid", show=False, id="hosts.left"),
        Binding("right,l", "step(1)", "next host in the grid", show=False, id="hosts.right"),
    ]

    def __init__(self) -> None:
        self.cut = Cut()
        super().__init__(host_listing(self.cut))
        self.is_grid = False
        self._census = Census()

    def receive(self, changes: Changes) -> None:
        rows = self._census.receive(changes)
        if rows or changes.complete:
            self._recut()
            self.update(rows, complete=changes.complete)

    def tick(self) -> None:
        """A host that reports on time is looked at again with its next report. The grid's cells hold no ages."""
        if not self.is_grid:
            shown = self.rows.shown[self.scroll_offset.y :][: self._page]
            late = (y for y, name in enumerate(shown, self.HEADING_LINES) if not self.rows.by_id[name].is_fresh)
            self._repaint_changed(self._drawn.keys() & late)

    def switch(self) -> None:
        self.is_grid = not self.is_grid
        self._drawn.clear()
        self._rearranged(reveal=True)

    def _recut(self) -> None:
        cut = cut_for(self._census.hosts.values(), self.app.size.width)
        if cut != self.cut:
            self.cut, self.listing = cut, host_listing(cut)
            if sorted_by := self.rows.sorted_by:
                same = next((column for column in self.listing.columns if column.title == sorted_by.title), None)
                self.rows.set_sort(same, descending=self.rows.descending and same is not None)
            super().on_resize()

    def on_resize(self) -> None:
        self._recut()
        self._measure()

    # The grid

    @property
    def _shape(self) -> tuple[int, int, int]:
        """The left margin, a cell's width and the cells in a line. Cells have names if all then fit in sight."""
        width, named = self.scrollable_content_region.width, self.cut.name_width + SMALL_CELL + 1
        if (width - 1) // named * self._page >= len(self.rows.shown):
            return 1, named, max(1, (width - 1) // named)
        margin = self.cut.name_width + 2
        across = max(1, (width - margin) // SMALL_CELL)
        return margin, SMALL_CELL, across - across % 5 if across > 10 else across

    @property
    def _across(self) -> int:
        return self._shape[2] if self.is_grid else 1

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return self.is_grid if action == "step" else super().check_action(action, parameters)

    def action_step(self, step: int) -> None:
        self._move_to(self._cursor + step)

    def on_click(self, event: events.Click) -> None:
        if not self.is_grid:
            return
        event.prevent_default()
        offset, (margin, width, across) = event.get_content_offset(self), self._shape
        if offset is None or offset.y < self.HEADING_LINES or not 0 <= offset.x - margin < width * across:
            return
        index = (self.scroll_offset.y + offset.y - self.HEADING_LINES) * across + (offset.x - margin) // width
        if index < len(self.rows.shown):
            if event.ctrl or event.button == 3:
                self.toggle_mark(self.rows.shown[index])
            self._move_to(index)
            if event.chain == 2 and event.button == 1 and not event.ctrl:
                self.post_message(self.Opened())

    def render_line(self, y: int) -> Strip:
        if not self.is_grid or self.selected is None:
            return super().render_line(y)
        (line,) = self._drawn[y] = self._cells(y)
        return self._paint([(line, self.size.width, False)], "surface" if y == 0 else "background", False)

    def _cells(self, y: int) -> list[Line]:
        if not self.is_grid or (row := self.selected) is None:
            return super()._cells(y)
        return [self._summary(row) if y == 0 else self._grid_line(self.scroll_offset.y + y - self.HEADING_LINES)]

    def _summary(self, row: HostRow) -> Line:
        gap = ("  ", "text")
        free = [gap, ("free ", "muted"), *gauges.free(row)] if row.host.state == "up" and row.host.free.cpus else []
        held = [("held by ", "muted")] if row.holding else []
        standing = gauges.standing(row) if row.holding or row.booked or row.host.reason else []
        return [gap, *label(row), gap, *cells.state(row.host.state), *free, gap, *held, *standing]

    def _name_of(self, row: HostRow) -> str:
        return plain(names.shown(row.name, self.cut.short_names))

    def _grid_line(self, number: int) -> Line:
        margin, width, across = self._shape
        rows = [self.rows.by_id[name] for name in self.rows.shown[number * across : (number + 1) * across]]
        first = f" {self._name_of(rows[0])}" if rows and width == SMALL_CELL else ""
        line: Line = [(set_cell_size(first, margin), "muted")]
        for index, row in enumerate(rows, number * across):
            at_cursor, marked = index == self._cursor, row.name in self.marked
            line += [("◆" if marked else "[" if at_cursor else " ", "accent" if marked else "warning"), glyphs(row)]
            name = set_cell_size(f" {self._name_of(row)}", width - SMALL_CELL).rstrip()
            line += [(name, "warning" if at_cursor else "text"), ("]" if at_cursor else " ", "warning")]
            line.append((" " * (width - SMALL_CELL - cell_len(name)), "text"))
        return line


class HostsPane(Pane[HostRow]):
    def __init__(self) -> None:
        self.board = HostBoard()
        super().__init__(self.board.listing, table=self.board)
        self._legend = Static(id="legend")
        self._lines: list[Line] = []

    def compose(self) -> ComposeResult:
        yield from super().compose()
        yield self._legend

    def on_resize(self) -> None:
        self._explain()

    def on_table_changed(self) -> None:
        self._explain()

    def _explain(self) -> None:
        entries = _GRID_LEGEND if self.board.is_grid else _GPU_LEGEND * bool(self.board.cut.gpus) + _TABLE_LEGEND
        lines: list[Line] = [[]]
        for look, meaning in entries:
            if cells.width_of(lines[-1]) + len(look[0] + meaning) + 3 > self.size.width:
                lines.append([])
            lines[-1] += [look, (f" {meaning}  ", "muted")]
        if lines != self._lines and self.size.width:
            self._lines = lines
            self._legend.update(Content("\n").join(map(cells.to_content, lines)))
