"""A task's log: its tail at once, then whatever it writes, with search, wrapping and earlier output."""

import re
from collections.abc import Callable
from typing import Any

from rich.cells import cell_len
from rich.style import Style
from rich.text import Text
from textual import events
from textual.binding import Binding
from textual.geometry import Size
from textual.strip import Strip

from workbench.formats.text.sanitize import plain
from workbench.protocol.views import LogPosition
from workbench.tui.cells import Line
from workbench.tui.context import TakesTyping, context_of
from workbench.tui.details.log_lines import LogLine, LogLines
from workbench.tui.details.log_reader import LogReader, Piece, Source, read_earlier
from workbench.tui.details.log_text import MAX_LINES
from workbench.tui.details.pane import Tab
from workbench.tui.settings.hints import key_of, with_keys

MAX_SCROLLED_LINES = 4 * MAX_LINES


class LogTab(Tab, TakesTyping):
    """`task_of` names a row's task. A log that has ended is read again once the row's `outcome_of` changes."""

    VIEW_ID = "jobs"
    """How the ids of its view's bindings begin."""
    BINDINGS = [
        Binding("slash", "search", "search", tooltip="in the log: search it", id="log.search"),
        Binding("n", "find(1)", "next", tooltip="in the log: the next match", id="log.next"),
        Binding("N", "find(-1)", "previous", tooltip="in the log: the previous match", id="log.previous"),
        Binding("escape", "end_search", "end search", tooltip="in the log: end the search", id="log.end_search"),
        Binding("W", "wrap", "wrap", tooltip="in the log: wrap long lines", id="log.wrap"),
        Binding("less_than_sign", "attempt(-1)", "earlier try", tooltip="in the log: earlier try", id="log.earlier"),
        Binding("greater_than_sign", "attempt(1)", "later try", tooltip="in the log: later try", id="log.later"),
    ]

    def __init__(self, title: str, task_of: Callable[[Any], str], outcome_of: Callable[[Any], object]) -> None:
        super().__init__(title)
        self._outcome_of = outcome_of
        self._task_of = task_of
        self._row: Any = None
        self._stderr = False
        self._stream_of: tuple[str, bool] | None = None
        """A failed task, and whether it shows standard error: it opens on that, unless nothing is there."""
        self._may_fall_back = False
        self._attempt: int | None = None
        self._last_attempt = 0
        self._source: Source | None = None
        self._reader: LogReader | None = None
        self._outcome: object = None
        self._kept = LogLines()
        self._unfinished: list[LogLine] = []
        self._position: LogPosition | None = None
        self._error = ""
        self._following = True
        self._loading: object = None
        self._caption: Line = []
        self._query = ""
        self._typing = False
        self._match: int | None = None
        """The offset of the line that the search is at."""
        self._missed = False

    # What is shown

    def show(self, row: Any) -> None:
        self._row = row
        task = None if row is None else self._task_of(row)
        if self._source and task != self._source.task:
            self._attempt, self._last_attempt = None, 0
        if task is None or not self._has_failed(row):
            self._stream_of = None
        elif self._stream_of is None or self._stream_of[0] != task:
            self._stream_of, self._may_fall_back = (task, True), True
        source = None if task is None else Source(task, self._shows_stderr, self._attempt)
        if source != self._source:
            self._source, self._position, self._error, self._following = source, None, "", True
            self._clear()
            self._restart()
            self._redraw()
        elif row is not None and self._reader is None and self._outcome_of(row) != self._outcome:
            self._restart()

    def _has_failed(self, row: Any) -> bool:
        return bool(getattr(row, "failed_task", None)) or row.state == "failed"

    @property
    def _shows_stderr(self) -> bool:
        return self._stream_of[1] if self._stream_of else self._stderr

    def switch_stream(self) -> None:
        if self._stream_of:
            self._stream_of, self._may_fall_back = (self._stream_of[0], not self._stream_of[1]), False
        else:
            self._stderr = not self._stderr
        self.show(self._row)

    def action_attempt(self, step: int) -> None:
        wanted = (self._attempt or self._last_attempt) + step
        self._attempt = wanted if wanted < self._last_attempt else None
        self.show(self._row)
        self.refresh_bindings()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if action == "attempt":
            return (self._attempt or self._last_attempt) > 1 if parameters[0] == -1 else self._attempt is not None
        return bool(self._query) if action in ("find", "end_search") else True

    def _restart(self) -> None:
        if self._reader:
            self._reader.stop()
        self._reader = None
        if self._source:
            self._reader = LogReader(self, self._source, self.extend, self.finish, self.set_error, self.refuse)
            self._reader.start()

    def _clear(self) -> None:
        self._kept.splice(0, len(self._kept.lines))
        self._unfinished, self._loading, self._match, self._missed = [], None, None, False

    def extend(self, piece: Piece) -> None:
        if self._stream_of and self._may_fall_back and not piece.position.size:
            self.switch_stream()
            return
        if piece.position == self._position and not piece.fresh and not piece.lines:
            self.set_error("")
            return
        if piece.position.attempt > self._last_attempt:
            self._last_attempt = piece.position.attempt
            self.refresh_bindings()
        if piece.fresh:
            self._clear()
        kept, count = self._kept, len(self._kept.lines)
        kept.splice(count - len(self._unfinished), count, piece.lines + piece.unfinished)
        self._unfinished, self._position, self._error = piece.unfinished, piece.position, ""
        if (excess := len(kept.lines) - (MAX_LINES if self._following else MAX_SCROLLED_LINES)) > 0:
            if not self._following:  # Keep the reader's place.
                self._go_to(self.scroll_offset.y - kept.row_of(excess))
            kept.splice(0, excess)
        self._redraw()

    def finish(self, position: LogPosition) -> None:
        self._reader, self._position, self._outcome = None, position, self._outcome_of(self._row)
        self._redraw()

    def refuse(self, message: str) -> None:
        self._reader, self._error, self._outcome = None, message, self._outcome_of(self._row)
        self._redraw()

    def set_error(self, message: str) -> None:
        if message != self._error:
            self._error = message
            self._redraw()

    # Scrolling

    def _go_to(self, row: float, column: int | None = None) -> None:
        self.scroll_to(column, max(0, row), animate=False, force=True, immediate=True)

    def _redraw(self, top: int | None = None) -> None:
        following = self._following
        self.virtual_size = Size(self._kept.width, self._kept.height)
        if following:
            self._go_to(self.max_scroll_y)
        elif top is not None:
            self._go_to(top)
        self._recaption()
        self.refresh()

    def action_wrap(self) -> None:
        self._wrap(0 if self._kept.wrap_at else self._room)

    @property
    def _room(self) -> int:
        return max(2, self.scrollable_content_region.width)

    def _wrap(self, width: int) -> None:
        top = self._kept.line_at(self.scroll_offset.y)
        self._kept.wrap(width)
        self._redraw(self._kept.row_of(top))

    def on_resize(self) -> None:
        if self.size.width and self._kept.wrap_at not in (0, self._room):
            self._wrap(self._room)
        elif self._following:
            self._go_to(self.max_scroll_y)

    def watch_show_horizontal_scrollbar(self) -> None:
        if self._following:  # The bar comes after the text, and would cover its last line.
            self._go_to(self.max_scroll_y)

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self.vertical_scrollbar.position = new_value  # Textual skips a bar that is only about to appear.
        self._following = new_value >= self.max_scroll_y
        if not new_value and not self._following:
            self._load_earlier()
        self._recaption()

    def action_scroll_end(self) -> None:
        super().action_scroll_end()
        self._following = True
        self._recaption()

    def action_scroll_home(self) -> None:
        super().action_scroll_home()
        self._load_earlier()  # A few very long lines leave nothing to scroll.

    @property
    def _has_earlier(self) -> bool:
        return bool(self._kept.lines and self._kept.lines[0].offset)

    def _load_earlier(self) -> None:
        source, position, kept = self._source, self._position, self._kept
        if self._loading or not (source and position and self._has_earlier) or len(kept.lines) >= MAX_SCROLLED_LINES:
            return
        before, request = kept.lines[0].offset, object()
        self._loading = request

        def answered(lines: list[LogLine], error: str = "") -> None:
            if self._loading is not request:
                return
            self._loading, self._error = None, error
            room = MAX_SCROLLED_LINES - len(kept.lines)
            lines = lines[-room:] if room > 0 and kept.lines[0].offset == before else []
            kept.splice(0, 0, lines)
            self._redraw(self.scroll_offset.y + kept.row_of(len(lines)))

        context_of(self).background.call(
            self,
            lambda client: read_earlier(client, source, position.attempt, before),
            answered,
            lambda error: answered([], error),
        )

    # Searching

    @property
    def _pattern(self) -> re.Pattern[str] | None:
        return re.compile(re.escape(self._query), re.IGNORECASE) if self._query else None

    def action_search(self) -> None:
        self._set_query("", typing=True)

    def action_end_search(self) -> None:
        self._set_query("", typing=False)

    def on_blur(self) -> None:
        if self._typing:
            self._set_query(self._query, typing=False)

    def _set_query(self, query: str, *, typing: bool) -> None:
        self._query, self._typing, self._match, self._missed = query, typing, None, False
        self._recaption()
        self.refresh()
        self.refresh_bindings()

    def take_typing(self, event: events.Key | events.Paste) -> bool:
        if not self._typing:
            return False
        if isinstance(event, events.Paste):
            self._set_query(self._query + event.text.strip("\r\n"), typing=True)
        elif event.is_printable:
            self._set_query(self._query + (event.character or ""), typing=True)
        elif event.key == "backspace":
            self._set_query(self._query[:-1], typing=True)
        elif event.key == "escape":
            self.action_end_search()
        elif event.key == "enter":
            self._set_query(self._query, typing=False)
            self.action_find(-1 if self._following else 1)
        else:
            return False
        return True

    def action_find(self, step: int) -> None:
        kept, pattern, height = self._kept, self._pattern, self.scrollable_content_region.height
        if self._match is None:
            start = kept.line_at(self.scroll_offset.y + (height - 1 if step < 0 else 0))
        else:
            start = kept.index_of(self._match) + step
        found = kept.find(pattern, start, step) if pattern else None
        self._missed = pattern is not None and found is None
        if found:
            index, column = found
            self._match = kept.lines[index].offset
            left = cell_len(kept.lines[index].text.plain[:column])
            in_sight = kept.wrap_at or left + cell_len(self._query) <= self._room
            self._go_to(kept.row_of(index, column) - height // 2, 0 if in_sight else left - self._room // 3)
        self._recaption()
        self.refresh()

    # Drawing

    def _recaption(self) -> None:
        caption: Line = []
        if self._source:
            if self._typing or self._query:
                missed = " is not in what is loaded" if self._has_earlier else " is not found"
                text = f"/{self._query}{'▌' * self._typing}{missed * self._missed}"
                caption += [(text, "bad" if self._missed else "warning"), (" · ", "muted")]
            words = [f"task {self._source.task}"]
            if self._last_attempt > 1:
                words.append(f"try {self._attempt or self._last_attempt} of {self._last_attempt}")
            words += ["stderr" if self._shows_stderr else "stdout", *["wrapped"] * bool(self._kept.wrap_at)]
            caption += [(" · ".join([*words, ""]), "muted"), self._progress()]
        if caption != self._caption:
            self._caption = caption
            self.set_caption(caption)

    def _progress(self) -> tuple[str, str]:
        if self._error:
            return ("unavailable", "bad") if self._reader else ("not shown", "muted")
        if self._has_earlier and not self.scroll_offset.y and len(self._kept.lines) >= MAX_SCROLLED_LINES:
            return "`workbench logs` has the rest", "warning"
        if self._reader is None:
            return "ended", "muted"
        return (
            ("following", "busy")
            if self._following
            else (with_keys(self.app, "scrolled; {details.bottom} follows"), "warning")
        )

    def render_line(self, y: int) -> Strip:
        left, top = self.scroll_offset
        kept, row = self._kept, top + y
        if row < kept.height:
            colours, current = self.app.current_theme.variables, kept.lines[kept.line_at(row)].offset == self._match
            ink, paper = colours["tone-background"], colours["tone-accent" if current else "tone-warning"]
            line = kept.row(row, self._pattern, Style(color=ink, bgcolor=paper, bold=current, underline=True))
        else:
            notice = [] if kept.height else list(self._notice().wrap(self.app.console, self._room))
            line = notice[row] if row < len(notice) else Text()
        strip = Strip(line.render(self.app.console)).apply_style(self.rich_style)
        return strip.crop_extend(left, left + self.size.width, self.rich_style)

    def _notice(self) -> Text:
        if self._error or self._position is None:
            words = plain(self._error)
        elif not self._position.attempt:
            why = key_of(self.app, f"{self.VIEW_ID}.why")
            words = "It never started." if self._position.task_ended else f"Not started yet. Press {why} to see why."
        else:
            stream, other = ("stderr", "stdout") if self._shows_stderr else ("stdout", "stderr")
            key = key_of(self.app, f"{self.VIEW_ID}.stream")
            words = f"Nothing on {stream}{'' if self._position.ended else ' yet'}. Press {key} for {other}."
        return Text.assemble((words, self.app.current_theme.variables["tone-muted"]))
