"""The one table. It formats only the lines in sight, so its cost does not grow with its rows."""

import asyncio
from collections.abc import Hashable, Iterable
from functools import cache
from typing import Generic, TypeVar

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from workbench.formats.text.sanitize import plain
from workbench.tui.cells import NOTHING, Line, as_line, muted
from workbench.tui.settings.hints import with_keys
from workbench.tui.widgets.rows import GAP, SLICE_ROWS, Column, Listing, Rows, fit_columns, share_width

R = TypeVar("R")

TYPING_PAUSE_S = 0.08
GUTTER = 2
"""Cells before the first column: the cursor and the mark."""


class Table(ScrollView, Generic[R], can_focus=True, inherit_bindings=False):
    HEADING_LINES = 1
    BINDINGS = [
        Binding("up,k", "move(-1)", "previous row", show=False, id="table.up"),
        Binding("down,j", "move(1)", "next row", show=False, id="table.down"),
        Binding("pageup", "page(-1)", "previous page", show=False, id="table.page_up"),
        Binding("pagedown", "page(1)", "next page", show=False, id="table.page_down"),
        Binding("home,g", "jump(0)", "first row", show=False, id="table.first"),
        Binding("end,G", "jump(-1)", "last row", show=False, id="table.last"),
        Binding("space", "mark", "mark", show=False, tooltip="mark the row; actions take all marked", id="table.mark"),
        Binding("A", "mark_all", "mark all", show=False, tooltip="mark all rows shown, or none", id="table.mark_all"),
        Binding("s", "sort", "sort", show=False, tooltip="sort by the next column", id="table.sort"),
        Binding("S", "reverse", "reverse the sort", show=False, id="table.reverse"),
    ]

    class Changed(Message):
        """The rows, the selection, the marks or the order changed."""

        def can_replace(self, message: Message) -> bool:
            return isinstance(message, Table.Changed)

    class Opened(Message):
        """The selected row was double-clicked."""

    def __init__(self, listing: Listing[R]) -> None:
        super().__init__()
        self.listing = listing
        self.rows = Rows(listing)
        self.marked: set[Hashable] = set()
        self._loaded = False
        self._when_empty: str | None = None
        self._chosen = False
        self._cursor = 0
        self._selected_id: Hashable = None
        self._columns: list[tuple[Column[R], int]] = []
        self._widened: dict[Column[R], int] = {}
        self._hidden: tuple[Column[R], ...] = ()
        self._drawn: dict[int, list[Line]] = {}
        self._fitted_to = Size(0, 0)
        self._pending_query: str | None = None
        self._marked_rows: list[R] | None = None
        self._measured: list[Hashable] = []

    @property
    def selected(self) -> R | None:
        return self.rows.by_id[self.rows.shown[self._cursor]] if self.rows.shown else None

    @property
    def targets(self) -> list[R]:
        """What an action applies to: the marked rows that the filter shows, else the selected one."""
        rows = self.rows
        if self._marked_rows is None:  # Each key asks several times, and all the rows may be marked.
            marked = [rows.by_id[row] for row in self.marked if row in rows.by_id and rows.matches(row)]
            self._marked_rows = sorted(marked, key=self.listing.order)
        return self._marked_rows or ([] if (selected := self.selected) is None else [selected])

    @property
    def rows_in_sight(self) -> list[R]:
        top = self.scroll_offset.y
        return [self.rows.by_id[row] for row in self.rows.shown[top : top + self._page]]

    @property
    def mark_count(self) -> int:
        return len(self.marked)

    def tally(self) -> str:
        rows = self.rows
        return f"{len(rows.shown):,} of {len(rows.by_id):,}" if rows.query else f"{len(rows.by_id):,}"

    def update(self, rows: Iterable[R], *, complete: bool) -> None:
        before, is_over = self._in_sight(), self.listing.is_over
        showed_live = is_over is not None and not all(map(is_over, self.rows_in_sight))
        self._loaded, self._marked_rows, self._measured = True, None, []
        self.rows.update(rows, complete=complete)
        if complete:
            self.marked &= self.rows.by_id.keys()
        if showed_live and self._would_leave_the_live():
            self._selected_id = self.rows.shown[0]
        self._follow_selected()
        if self._drawn and self.size.height and before == self._in_sight():
            self._repaint_changed(self._drawn)
        else:
            self.refresh()

    def _would_leave_the_live(self) -> bool:
        """With the focus elsewhere, someone is reading about the selected row, so it stays selected."""
        rows, is_over, top = self.rows, self.listing.is_over, self.scroll_offset.y
        if not (is_over and self.size.height and self.screen.focused in (self, None)):
            return False
        position = rows.position(self._selected_id)
        if position is None or not top <= self._cursor < top + self._page <= position:
            return False
        first, next_top, selected = (rows.by_id[rows.shown[at]] for at in (0, position - self._page + 1, position))
        return is_over(selected) and not is_over(first) and (not top or is_over(next_top))

    def relist(self, listing: Listing[R]) -> None:
        """Take other columns for the same rows."""
        title = self.rows.sorted_by and self.rows.sorted_by.title
        self.listing = self.rows.listing = listing
        self._widened, self._measured = {}, []
        column = next((column for column in listing.columns if column.title == title), None)
        self.rows.set_sort(column, descending=self.rows.descending and column is not None)
        self._fit_columns()
        self._rearranged()

    def reread(self) -> None:
        """The cells draw on figures that are kept beside the rows, and those have changed."""
        if self.rows.sorted_by:
            self.rows.set_sort(self.rows.sorted_by, descending=self.rows.descending)
        self.update([], complete=False)

    def _in_sight(self) -> list[Hashable]:
        """Each row's id and whether it has the cursor: what the lines show besides their cells."""
        top = self.scroll_offset.y
        return [(row, at == self._cursor) for at, row in enumerate(self.rows.shown[top : top + self._page], top)]

    def say_when_empty(self, notice: str | None) -> None:
        """In place of the listing's own words."""
        if notice != self._when_empty:
            self._when_empty = notice
            self.refresh()

    def reset(self) -> None:
        """Forget the rows and the selection, until the next update."""
        self._selected_id, self._cursor, self._widened = None, 0, {}
        self.update([], complete=True)
        self._loaded = False

    def filter(self, query: str) -> None:
        self._pending_query = None
        self.workers.cancel_group(self, "filter")
        self.rows.set_query(query)
        self._filtered()

    def _filtered(self) -> None:
        self._marked_rows = None
        if self.listing.is_fitted and self.rows.shown:
            self._widened, self._measured = {}, []
        self._rearranged(reveal=True)

    def filter_as_typed(self, query: str) -> None:
        """A long table is filtered in a pause of the typing, in slices between which keys are handled."""
        if len(self.rows.by_id) <= SLICE_ROWS or not query.strip():
            self.filter(query)
            return
        self._pending_query = query
        self.run_worker(self._filter_in_steps, group="filter", exclusive=True)  # type: ignore[arg-type]

    async def _filter_in_steps(self) -> None:
        await asyncio.sleep(TYPING_PAUSE_S)
        for _ in self.rows.set_query_in_steps(self._pending_query or ""):
            await asyncio.sleep(0)
        self._pending_query = None
        self._filtered()

    def finish_filtering(self) -> None:
        """Before any action, which must not take rows that the typed filter hides."""
        if self._pending_query is not None:
            self.filter(self._pending_query)

    def select(self, row_id: Hashable) -> None:
        self._selected_id, self._chosen = row_id, True
        self._rearranged(reveal=True)

    def keep_selection(self) -> None:
        self._chosen = True

    def toggle_mark(self, row_id: Hashable) -> None:
        self.marked ^= {row_id}
        self._marked_rows = None

    def clear_marks(self) -> None:
        self.marked, self._marked_rows = set(), None
        self._rearranged()

    def tick(self) -> None:
        """Called every second, after which ages are no longer right."""
        self._repaint_changed(self._drawn)

    def _repaint_changed(self, lines: Iterable[int]) -> None:
        for y in lines:
            if self._drawn[y] != self._cells(y):
                self.refresh(Region(0, y, self.size.width, 1))

    def _rearranged(self, *, reveal: bool = False) -> None:
        self._follow_selected(reveal=reveal)
        self.refresh()

    def _follow_selected(self, *, reveal: bool = False) -> None:
        shown, before = self.rows.shown, self._cursor
        reveal = reveal or 0 <= before // self._across - self.scroll_offset.y < self._page
        if self.listing.streams and not self._chosen:
            self._cursor = 0
        elif before >= len(shown) or shown[before] != self._selected_id:
            position = self.rows.position(self._selected_id)
            self._cursor = max(0, min(before, len(shown) - 1)) if position is None else position
        if shown:
            self._selected_id = shown[self._cursor]
        self._measure()
        if reveal:
            self._reveal_cursor()
        self._fit_to_rows()
        self.post_message(self.Changed())

    def _fit_to_rows(self) -> None:
        """Columns only ever widen for the rows in sight, so that they hold still."""
        top = self.scroll_offset.y
        ids = self.rows.shown[top : top + self._page]
        if not self.listing.is_fitted or not self.size.height or ids == self._measured:
            return
        rows = [self.rows.by_id[row] for row in set(ids).difference(self._measured)]
        self._measured, before = ids, self._widened.copy()
        for column in self.listing.columns:
            if column not in self._hidden:
                self._widen(column, max((_needed(as_line(column.cell(row))) for row in rows), default=0))
        if before != self._widened:
            self._fit_columns()

    def _widen(self, column: Column[R], needed: int) -> bool:
        if is_wider := needed > self._widened.get(column, 0):
            self._widened[column] = needed
        return is_wider

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._fit_to_rows()

    @property
    def _across(self) -> int:
        """How many rows share a line."""
        return 1

    def _measure(self) -> None:
        self.virtual_size = Size(0, -(-len(self.rows.shown) // self._across) + self.HEADING_LINES)

    # Keys and mouse

    @property
    def _page(self) -> int:
        return max(1, self.size.height - self.HEADING_LINES)

    def _move_to(self, index: int) -> None:
        if self.rows.shown:
            self._cursor = max(0, min(index, len(self.rows.shown) - 1))
            self.select(self.rows.shown[self._cursor])

    def _reveal_cursor(self) -> None:
        line = self._cursor // self._across
        top = min(line, max(self.scroll_offset.y, line - self._page + 1))
        if self.size.height and top != self.scroll_offset.y:
            self.scroll_to(y=top, animate=False, force=True, immediate=True)

    def action_move(self, step: int) -> None:
        across = self._across
        if across == 1 or 0 <= self._cursor // across + step <= (len(self.rows.shown) - 1) // across:
            self._move_to(self._cursor + step * across)

    def action_page(self, step: int) -> None:
        self._move_to(self._cursor + step * self._page * self._across)

    def action_jump(self, index: int) -> None:
        self._move_to(index % max(1, len(self.rows.shown)))

    def action_mark(self) -> None:
        if self.rows.shown:
            self.toggle_mark(self._selected_id)
            self._move_to(self._cursor + 1)

    def action_mark_all(self) -> None:
        shown = set(self.rows.shown)
        self.marked, self._marked_rows = self.marked - shown if shown <= self.marked else self.marked | shown, None
        self._rearranged()

    def action_sort(self) -> None:
        choices = [None, *(column for column, _ in self._columns if column.sort)]
        current = choices.index(self.rows.sorted_by) if self.rows.sorted_by in choices else 0
        self._sort(choices[(current + 1) % len(choices)], descending=False)

    def action_reverse(self) -> None:
        column = self.rows.sorted_by or next((column for column, _ in self._columns if column.sort), None)
        self._sort(column, descending=not self.rows.descending)

    def _sort(self, column: Column[R] | None, *, descending: bool) -> None:
        self.rows.set_sort(column, descending=descending)
        self._fit_columns()
        self._rearranged(reveal=True)

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is None:
            return
        if offset.y < self.HEADING_LINES:
            self._click_heading(offset.x)
        elif (index := self.scroll_offset.y + offset.y - self.HEADING_LINES) < len(self.rows.shown):
            self._move_to(index)
            if event.chain == 2:
                self.post_message(self.Opened())

    def _click_heading(self, x: int) -> None:
        edge = GUTTER
        for column, width in self._columns:
            edge += width + GAP
            if x < edge:
                if column.sort:
                    self._sort(column, descending=column is self.rows.sorted_by and not self.rows.descending)
                return

    def hide_columns(self, *columns: Column[R]) -> None:
        """Hide these, and show any that were hidden before."""
        if columns != self._hidden:
            self._hidden, self._measured = columns, []
            if self.is_mounted:
                self._fit_to_rows()
                self._fit_columns()

    def _fit_columns(self) -> None:
        columns = [each for each in self.listing.columns if each not in self._hidden]
        room, widths = self.scrollable_content_region.width - GUTTER, self._widened
        if self.listing.is_fitted:
            held = [each for each in columns if each in widths or not each.minor]
            needs = {each: max(widths.get(each, 0), cell_len(each.title) + self._is_sorted_by(each)) for each in held}
            self._columns = share_width(needs, room)
        else:
            self._columns = fit_columns({each: max(each.width, widths.get(each, 0)) for each in columns}, room)
        self._drawn.clear()
        self.refresh()

    def _is_sorted_by(self, column: Column[R]) -> bool:
        return column is self.rows.sorted_by

    def on_resize(self) -> None:
        self._fit_to_rows()
        self._fit_columns()
        if self.size != self._fitted_to:  # More rows count as a resize too.
            self._fitted_to = self.size
            self._reveal_cursor()

    def on_focus(self) -> None:
        self.finish_filtering()
        self.refresh()

    def on_blur(self) -> None:
        self.refresh()

    # Drawing

    def render_line(self, y: int) -> Strip:
        index = self.scroll_offset.y + y - 1
        ground, bold = "background", y == 0
        if y == 0:
            parts = [(muted(""), GUTTER, False)]
            parts += [(self._heading(column), width, column.right) for column, width in self._columns]
        elif index < len(self.rows.shown):
            at_cursor, marked = index == self._cursor, self.rows.shown[index] in self.marked
            if at_cursor:
                ground = "selection" if self.has_focus else "surface"
            parts = [([("▌" if at_cursor else " ", "accent"), ("◆" if marked else " ", "accent")], GUTTER, False)]
            self._drawn[y], bold = self._cells(y), marked
            for cell, (column, width) in zip(self._drawn[y], self._columns, strict=True):
                parts.append((cell, width, column.right))
                if (column.is_id or self.listing.is_fitted) and self._widen(column, _needed(cell)):
                    self.call_later(self._fit_columns)
        else:
            self._drawn.pop(y, None)
            notice = self._notice() if y == min(2, self.size.height - 1) and not self.rows.shown else ""
            parts = [(muted(""), GUTTER, False), (muted(notice), self.size.width - GUTTER, False)]
        return self._paint(parts, ground, bold)

    def _cells(self, y: int) -> list[Line]:
        index = self.scroll_offset.y + y - 1
        if index >= len(self.rows.shown):
            return []
        row = self.rows.by_id[self.rows.shown[index]]
        return [as_line(column.cell(row)) for column, _ in self._columns]

    def _heading(self, column: Column[R]) -> Line:
        if column is self.rows.sorted_by:
            return [(column.title + ("▼" if self.rows.descending else "▲"), "accent")]
        return muted(column.title)

    def _notice(self) -> str:
        if self.rows.by_id:
            return f"Nothing matches “{self.rows.query}”. " + with_keys(
                self.app, "Press {view.back} to clear the filter."
            )
        if not self._loaded:
            return "Waiting for the controller…"
        return self._when_empty or with_keys(self.app, self.listing.empty)

    def _paint(self, parts: list[tuple[Line, int, bool]], ground: str, bold: bool) -> Strip:
        colours = self.app.current_theme.variables
        styles = {tone: colours[f"tone-{tone}"] for line, _, _ in parts for _, tone in line}
        paper = colours[f"tone-{ground}"]
        blank = text_style(colours["tone-text"], paper, False)
        segments: list[Segment] = []
        for position, (line, width, right) in enumerate(parts):
            pieces = [Segment(plain(text[:1000]), text_style(styles[tone], paper, bold)) for text, tone in line]
            segments += _fit(pieces, width, right, blank)
            if position:
                segments.append(Segment(" " * GAP, blank))
        return Strip(segments).adjust_cell_length(self.size.width, blank)


def _needed(cell: Line) -> int:
    """A placeholder needs no room: a column that holds nothing else can go."""
    return 0 if cell == NOTHING else sum(cell_len(plain(text[:1000])) for text, _ in cell)


@cache
def text_style(colour: str, paper: str, bold: bool = False) -> Style:
    return Style(color=colour, bgcolor=paper, bold=bold)


def _fit(pieces: list[Segment], width: int, right: bool, blank: Style) -> list[Segment]:
    spare = width - sum(cell_len(piece.text) for piece in pieces)
    if spare < 0:
        return [*Segment.adjust_line_length(pieces, max(0, width - 1), blank), Segment("…", pieces[-1].style)]
    padding = Segment(" " * spare, blank)
    return [padding, *pieces] if right else [*pieces, padding]
