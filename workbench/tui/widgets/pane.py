"""A table in its frame: breadcrumb, filter and count."""

from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.widgets import Input

from workbench.tui.cells import Line, to_content
from workbench.tui.context import TakesTyping
from workbench.tui.widgets.rows import Listing
from workbench.tui.widgets.table import Table

R = TypeVar("R")


class FilterInput(Input):
    BINDINGS = [
        Binding("enter", "submit", "keep the filter", id="filter.keep"),
        Binding("down", "submit", "go to the rows", show=False, id="filter.leave"),
        Binding("escape", "drop", "clear it", id="filter.clear"),
    ]

    async def action_drop(self) -> None:
        self.value = ""
        await self.action_submit()

    def on_blur(self) -> None:
        self.display = False


class _RowFilter(FilterInput, TakesTyping):
    """Keeps its keys in order, so that one typed straight after Enter reaches the table and not the filter."""

    def __init__(self, finish: Callable[[], None], fields: Iterable[str]) -> None:
        hint = ", ".join(["words to look for", "!word to leave out", *(f"{field}:…" for field in fields)])
        super().__init__(placeholder=hint, compact=True, select_on_focus=False)
        self._finish = finish

    def take_typing(self, event: events.Key | events.Paste) -> bool:
        if len(self.app.screen_stack) > 1:  # In a dialog all keys take Textual's own route.
            return False
        if isinstance(event, events.Paste):
            self.replace(" ".join(event.text.splitlines()), *self.selection)
        elif event.is_printable and event.character:
            self.replace(event.character, *self.selection)
        else:
            return False
        return True

    async def action_submit(self) -> None:
        self._finish()


class Pane(Vertical, Generic[R]):
    BINDINGS = [Binding("slash", "filter", "filter", tooltip="show the rows that hold some words", id="table.filter")]

    def __init__(self, listing: Listing[R], *, id: str | None = None, table: Table[R] | None = None) -> None:
        super().__init__(id=id)
        self.table = table or Table(listing)
        self._filter = _RowFilter(self._finish_filter, listing.fields)
        self._filter.display = False
        self._filter.cursor_blink = False
        self._breadcrumb = [listing.title]
        self._remark = ""
        self._title: Line = []

    def compose(self) -> ComposeResult:
        yield self.table
        yield self._filter

    def on_mount(self) -> None:
        self._retitle()

    def set_breadcrumb(self, *names: str) -> None:
        self._breadcrumb = list(names)
        self._retitle()

    def set_remark(self, remark: str) -> None:
        self._remark = remark
        self._retitle()

    def back_out(self) -> bool:
        """Drop the marks, else the filter. Return whether there was either."""
        if self.table.mark_count:
            self.table.clear_marks()
        elif self.table.rows.query:
            self.clear_filter()
        else:
            return False
        return True

    def clear_filter(self) -> None:
        self.set_filter("")

    def set_filter(self, query: str) -> None:
        self._filter.value = query
        self._filter.cursor_position = len(query)
        self.table.filter(query)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return action != "filter" or self.screen.focused is not self._filter

    def action_filter(self) -> None:
        self._filter.display = True
        self.screen.set_focus(self._filter)

    def on_input_changed(self, event: Input.Changed) -> None:
        # Skip the keystrokes that later ones, or Enter, have overtaken.
        if event.value == self._filter.value and self.screen.focused is self._filter:
            self.table.filter_as_typed(event.value)

    def _finish_filter(self) -> None:
        self.table.filter(self._filter.value)
        self.screen.set_focus(self.table)

    def on_table_changed(self) -> None:
        self._retitle()

    def _retitle(self) -> None:
        rows = self.table.rows
        title: Line = [(f"{name} › ", "muted") for name in self._breadcrumb[:-1]]
        title.append((self._breadcrumb[-1], "accent"))
        notes = [
            (f"/{rows.query}" if rows.query else "", "warning"),
            (self.table.tally(), "muted"),
            (f"{self.table.mark_count:,} marked" if self.table.mark_count else "", "accent"),
            (self._remark, "warning"),
        ]
        for note in notes:
            if note[0]:
                title += [(" ── ", "border"), note]
        if title != self._title:
            self._title = title
            self.border_title = to_content(title)
