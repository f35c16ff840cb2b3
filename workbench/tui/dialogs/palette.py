"""The command palette: type a few letters of an action, a view, a theme, a host, a job or a service."""

import heapq
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content
from textual.widgets import Static

from workbench.tui.cells import clickable, in_a_row, key_hint, muted, to_content
from workbench.tui.context import TakesTyping
from workbench.tui.dialogs.popup import Popup

MOST_MATCHES = 500
_STEPS = {"up": -1, "down": 1, "shift+tab": -1, "tab": 1, "ctrl+p": -1, "ctrl+n": 1, "pageup": -10, "pagedown": 10}


@dataclass(frozen=True)
class Command:
    kind: str
    name: str
    about: str
    run: Callable[[], object]
    key: str = ""


def search(commands: Sequence[Command], query: str) -> list[Command]:
    """Those that hold every word. Whole words of the name come first, then their beginnings, then any part."""
    terms = query.casefold().split()

    def holds_all(command: Command) -> bool:
        text = f"{command.kind} {command.name} {command.about}".casefold()
        return all(term in text for term in terms)

    def distance(command: Command) -> int:
        name = f" {command.name.casefold()} "
        return sum((f" {term} " not in name) + (f" {term}" not in name) + (term not in name) for term in terms)

    return heapq.nsmallest(MOST_MATCHES, filter(holds_all, commands), key=distance)


class Palette(Popup[Command], TakesTyping):
    """It reads the keys itself, so that none typed straight after `:` is lost while it opens."""

    def __init__(self, commands: Iterable[Command], hint: str = "an action, view, theme, host, job or service") -> None:
        super().__init__()
        self._hint = hint
        self._commands = list(commands)
        self._matches = self._commands
        self._query = ""
        self._cursor = self._top = 0
        self._complete = self._entered = False
        self._body = Static(markup=False)
        self._body.auto_links = False

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as dialog:
            dialog.border_title = to_content([("Go", "accent")])
            dialog.border_subtitle = in_a_row(key_hint("enter", "choose"), key_hint("esc", "close", "screen.dismiss"))
            yield self._body

    def complete(self, places: Iterable[Command]) -> None:
        """Add what had to be fetched. An Enter that came too early to match anything takes effect now."""
        chosen = self._matches[self._cursor] if self._cursor else None
        self._commands, self._complete = [*self._commands, *places], True
        self._search(self._query)
        if chosen in self._matches:
            self._move(self._matches.index(chosen))
        if self._entered:
            self.action_choose(self._cursor)

    def take_typing(self, event: events.Key | events.Paste) -> bool:
        if isinstance(event, events.Paste):
            self._search(self._query + " ".join(event.text.splitlines()))
        elif event.key == "escape":
            self.dismiss()
        elif event.key == "enter":
            # A host called `can` must not lose to `cancel` only because the hosts are still on their way.
            self._entered = bool(self._query) and not self._complete
            if not self._entered:
                self.action_choose(self._cursor)
        elif event.key in _STEPS:
            self._move(_STEPS[event.key])
        elif event.key in ("backspace", "ctrl+u"):
            self._search(self._query[:-1] if event.key == "backspace" else "")
        elif event.is_printable and event.character:
            self._search(self._query + event.character)
        else:
            return False
        return True

    def action_choose(self, index: int) -> None:
        if index < len(self._matches) and self.is_active:
            self.dismiss(self._matches[index])

    def on_mouse_scroll_down(self) -> None:
        self._move(1)

    def on_mouse_scroll_up(self) -> None:
        self._move(-1)

    def on_mount(self) -> None:
        self._move(0)

    def on_resize(self) -> None:
        self._move(0)

    def _search(self, query: str) -> None:
        self._query, self._matches = query, search(self._commands, query)
        self._move(-self._cursor)

    def _move(self, step: int) -> None:
        self._cursor = max(0, min(self._cursor + step, len(self._matches) - 1))
        if not self._body.is_attached:
            return
        height, width = max(1, min(20, self.app.size.height - 9)), min(self.app.size.width, 78) - 4
        self._top = min(self._cursor, max(self._top, self._cursor - height + 1))
        end = min(len(self._matches), self._top + height)
        hint = "" if self._query else self._hint
        lines = [to_content([(": ", "accent"), (self._query, "text"), ("▏", "accent"), (hint, "muted")]), Content()]
        lines += [self._line(index, width) for index in range(self._top, end)]
        if not self._matches:
            lines.append(to_content(muted("  Nothing matches." if self._complete else "  Looking…")))
        elif end < len(self._matches):
            lines.append(to_content(muted(f"  ↓ {len(self._matches) - end:,} more")))
        self._body.update(Content("\n").join(lines))

    def _line(self, index: int, width: int) -> Content:
        command, at_cursor = self._matches[index], index == self._cursor
        start = [("▌ " if at_cursor else "  ", "accent"), (f"{command.kind:<8}", "muted")]
        key = to_content([(f" {command.key} ", "accent")])
        line = to_content([*start, (f"{command.name:<18}  ", "text"), (command.about, "muted")])
        line = line.truncate(max(1, width - key.cell_length), ellipsis=True, pad=True) + key
        return clickable(line.stylize("on $tone-selection") if at_cursor else line, f"screen.choose({index})")
