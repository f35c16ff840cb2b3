"""The details pane, and the two plain kinds of tab: facts of the row itself, and facts fetched for it."""

import time
from collections.abc import Callable, Hashable, Sequence
from itertools import zip_longest
from typing import Any

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.content import Content
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.timer import Timer
from textual.visual import Visual

from workbench.client.client import Client
from workbench.tui.cells import Cell, Line, as_line, clickable, muted, to_content
from workbench.tui.context import context_of

SETTLE_S = 0.1
"""How long the selection must rest on a row before anything is fetched for it."""
REFETCH_S = 2.0

Facts = Sequence[tuple[Cell, Cell | None]]
"""Labels and values. Those without a value are left out."""


class Tab(ScrollView, can_focus=True, inherit_bindings=False):
    BINDINGS = [
        Binding("up,k", "scroll_up", "scroll up", show=False, id="details.up"),
        Binding("down,j", "scroll_down", "scroll down", show=False, id="details.down"),
        Binding("left", "scroll_left", "scroll left", show=False, id="details.left"),
        Binding("right", "scroll_right", "scroll right", show=False, id="details.right"),
        Binding("pageup", "page_up", "previous page", show=False, id="details.page_up"),
        Binding("pagedown", "page_down", "next page", show=False, id="details.page_down"),
        Binding("home,g", "scroll_home", "top", show=False, id="details.top"),
        Binding("end,G", "scroll_end", "bottom", show=False, tooltip="bottom; follow a log", id="details.bottom"),
    ]

    def __init__(self, title: str) -> None:
        super().__init__()
        self.title = title

    def show(self, row: Any) -> None:
        """Called often, also with the same row. With None, stop all work: no row is selected, or the tab is hidden."""
        raise NotImplementedError

    # Textual's own two ignore a key that arrives before the scrollbar has been laid out.

    def action_scroll_home(self) -> None:
        self.scroll_to(0, 0, animate=False, force=True, immediate=True)

    def action_scroll_end(self) -> None:
        self.scroll_to(0, self.max_scroll_y, animate=False, force=True, immediate=True)

    def set_caption(self, caption: Line) -> None:
        assert isinstance(self.parent, Details)
        self.parent.border_subtitle = to_content(caption) if caption else None


class FactsTab(Tab):
    def __init__(self, title: str, describe: Callable[[Any], Facts]) -> None:
        super().__init__(title)
        self._describe = describe
        self._facts: Facts = []
        self._lines: list[Content] = []

    def show(self, row: Any) -> None:
        self.set_facts([] if row is None else self._describe(row))

    def set_facts(self, facts: Facts) -> None:
        if facts != self._facts:
            self._facts, before = facts, self._lines
            self._wrap()
            for index, (old, new) in enumerate(zip_longest(before, self._lines)):
                if old is None or new is None or not old.is_same(new):
                    self.refresh_line(index)

    def on_resize(self) -> None:
        self._wrap()
        self.refresh()

    def _wrap(self) -> None:
        facts = [
            (to_content(muted(label) if isinstance(label, str) else label), to_content(as_line(value)))
            for label, value in self._facts
            if value
        ]
        widest = max((label.cell_length for label, _ in facts), default=0)
        indent = widest + 2 if widest else 0
        room = max(10, self.scrollable_content_region.width - indent)
        self._lines = []
        for label, value in facts:
            for number, piece in enumerate(value.wrap(room)):
                start = Content() if number else label
                self._lines.append(start.pad_right(indent - start.cell_length) + piece)
        self.virtual_size = Size(0, len(self._lines))

    def render_line(self, y: int) -> Strip:
        index = self.scroll_offset.y + y
        if index >= len(self._lines):
            return Strip.blank(self.size.width, self.rich_style)
        return Visual.to_strips(self, self._lines[index], self.size.width, 1, self.visual_style, pad=True)[0]


class FetchedTab(FactsTab):
    """Facts that take a call to the controller. One call is in flight at a time, and it is repeated while in sight."""

    def __init__(self, title: str, fetch: Callable[[Client, Any], Facts], identify: Callable[[Any], Hashable]) -> None:
        super().__init__(title, lambda row: [])
        self._fetch = fetch
        self._identify = identify
        self._row: Any = None
        self._asked_about: Any = None
        self._asked_at = 0.0
        self._pending: Timer | None = None

    def show(self, row: Any) -> None:
        if not self._is_about(row):
            self._asked_about = None
            self.set_facts([])
        self._row = row
        due = row != self._asked_about or time.monotonic() - self._asked_at > REFETCH_S
        if row is not None and due and self._pending is None:
            self._pending = self.set_timer(SETTLE_S, self._ask)

    def _is_about(self, row: Any) -> bool:
        return row is not None and self._row is not None and self._identify(row) == self._identify(self._row)

    def _ask(self) -> None:
        row = self._asked_about = self._row
        self._asked_at = time.monotonic()

        def answered(facts: Facts) -> None:
            self._pending = None
            if self._is_about(row):
                self.set_facts(facts)
            self.show(self._row)

        if row is None:
            self._pending = None
        else:
            context_of(self).background.call(
                self,
                lambda client: self._fetch(client, row),
                answered,
                lambda error: answered([("", [(error, "bad")])]),
            )


class Details(Vertical):
    def __init__(self, *tabs: Tab) -> None:
        super().__init__()
        self.auto_links = False
        self.tabs = tabs
        self.tab = tabs[0]
        self._row: Any = None
        self._active = False
        self._subject = ""

    def compose(self) -> ComposeResult:
        yield from self.tabs

    def on_mount(self) -> None:
        self.action_choose(self.tab.title)

    def set_active(self, active: bool) -> None:
        self._active = active
        self.show(self._row)

    def show(self, row: Any) -> None:
        self._row = row
        self.tab.show(row if self._active else None)

    def turn(self, step: int) -> None:
        self.action_choose(self.tabs[(self.tabs.index(self.tab) + step) % len(self.tabs)].title)

    def action_choose(self, title: str) -> None:
        previous, self.tab = self.tab, next(tab for tab in self.tabs if tab.title == title)
        had_focus = self.screen.focused is previous
        for tab in self.tabs:
            tab.display = tab is self.tab
        if previous is not self.tab:
            previous.show(None)
            self.border_subtitle = None
        if had_focus:
            self.screen.set_focus(self.tab)
        self._retitle()
        self.show(self._row)

    def set_subject(self, subject: str) -> None:
        if subject != self._subject:
            self._subject = subject
            self._retitle()

    def _retitle(self) -> None:
        tabs = Content(" ").join(clickable(self._label(tab), f"choose({tab.title!r})") for tab in self.tabs)
        self.border_title = tabs + to_content([(" ── ", "border"), (self._subject, "text")] if self._subject else [])

    def _label(self, tab: Tab) -> Content:
        if len(self.tabs) == 1:
            return to_content([(tab.title, "accent")])
        return to_content([(f"[{tab.title}]", "accent")] if tab is self.tab else muted(f" {tab.title} "))
