"""A task's log: its tail at once, then whatever it writes."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rich.text import Text
from textual.geometry import Size
from textual.strip import Strip

from workbench.api.views import LogPosition
from workbench.client import Client
from workbench.formats.plain import plain
from workbench.tui.background import FAILURES, REPAINT_S, WAIT_S, Watch
from workbench.tui.cells import Line
from workbench.tui.details.log_text import MAX_LINES, LogDecoder
from workbench.tui.details.pane import SETTLE_S, Tab
from workbench.tui.shell import shell_of

TAIL_BYTES = 128 * 1024
RETRY_S = 1.0


@dataclass(frozen=True)
class Piece:
    position: LogPosition
    fresh: bool
    """True if it replaces all that came before."""
    lines: list[Text] = field(default_factory=list)
    unfinished: Text = field(default_factory=Text)


class LogReader(Watch):
    """Follows one stream of one task through its attempts, and ends when the task has."""

    def __init__(self, tab: "LogTab", task: str, stderr: bool) -> None:
        super().__init__(shell_of(tab).background, tab)
        self._tab = tab
        self._task = task
        self._stderr = stderr
        self._decoder = LogDecoder()
        self._last: LogPosition | None = None
        self._offset = 0

    def run(self, client: Client) -> None:
        pause_s = SETTLE_S
        while self.rest(pause_s):
            try:
                position = self._read(client)
            except FAILURES as error:
                self.report(self._tab.set_error, str(error))
                pause_s = RETRY_S
                continue
            drained = self._offset >= position.size
            if drained and position.task_ended:
                self.report(self._tab.finish, position)
                return
            pause_s = RETRY_S if drained and position.ended else REPAINT_S

    def _read(self, client: Client) -> LogPosition:
        last = self._last
        if last is None or not last.attempt or last.size - self._offset > TAIL_BYTES:
            return self._read_tail(client)
        if last.ended and self._offset >= last.size:
            latest, _ = client.read_log(self._task, stderr=self._stderr, offset=-1, limit=1)
            return latest if latest.attempt == last.attempt else self._read_tail(client)
        position, data = client.read_log(
            self._task, stderr=self._stderr, attempt=last.attempt, offset=self._offset, limit=TAIL_BYTES, timeout=WAIT_S
        )
        self._last, self._offset = position, position.offset + len(data)
        self.report(self._tab.extend, Piece(position, False, *self._decoder.feed(data)))
        return position

    def _read_tail(self, client: Client) -> LogPosition:
        wait_s = WAIT_S if self._last and not self._last.attempt else 0
        position, data = client.read_log(
            self._task, stderr=self._stderr, offset=-TAIL_BYTES, limit=TAIL_BYTES, timeout=wait_s
        )
        self._last, self._offset, self._decoder = position, position.offset + len(data), LogDecoder()
        lines, unfinished = self._decoder.feed(data)
        if position.offset or len(lines) == MAX_LINES:  # The first line may be only the end of one.
            lines[:1] = [Text(f"… earlier output: workbench logs {self._task}", style="italic")]
        self.report(self._tab.extend, Piece(position, True, lines, unfinished))
        return position


class LogTab(Tab):
    """`task_of` names a row's task. A log that has ended is read again once the row's `outcome_of` changes."""

    def __init__(self, title: str, task_of: Callable[[Any], str], outcome_of: Callable[[Any], object]) -> None:
        super().__init__(title)
        self._outcome_of = outcome_of
        self._task_of = task_of
        self._row: Any = None
        self._stderr = False
        self._source: tuple[str, bool] | None = None
        self._reader: LogReader | None = None
        self._outcome: object = None
        self._lines: deque[Text] = deque(maxlen=MAX_LINES)
        self._unfinished = Text()
        self._widest = 0
        self._position: LogPosition | None = None
        self._error = ""
        self._following = True
        self._caption: Line = []

    def show(self, row: Any) -> None:
        self._row = row
        source = None if row is None else (self._task_of(row), self._stderr)
        if source != self._source:
            self._source, self._position, self._error, self._following = source, None, "", True
            self._clear()
            self._restart()
            self._redraw()
        elif row is not None and self._reader is None and self._outcome_of(row) != self._outcome:
            self._restart()

    def switch_stream(self) -> None:
        self._stderr = not self._stderr
        self.show(self._row)

    def _restart(self) -> None:
        if self._reader:
            self._reader.stop()
        self._reader = self._source and LogReader(self, *self._source)
        if self._reader:
            self._reader.start()

    def _clear(self) -> None:
        self._lines.clear()
        self._unfinished, self._widest = Text(), 0

    def extend(self, piece: Piece) -> None:
        if piece.position == self._position and not piece.lines and piece.unfinished == self._unfinished:
            self.set_error("")
            return
        if piece.fresh:
            self._clear()
        dropped = max(0, len(self._lines) + len(piece.lines) - MAX_LINES)
        self._lines.extend(piece.lines)
        self._unfinished, self._position, self._error = piece.unfinished, piece.position, ""
        self._widest = max(self._widest, piece.unfinished.cell_len, *(line.cell_len for line in piece.lines))
        if dropped and not self._following:  # Keep the reader's place.
            self.scroll_to(y=self.scroll_y - dropped, animate=False, immediate=True)
        self._redraw()

    def finish(self, position: LogPosition) -> None:
        self._reader, self._position, self._outcome = None, position, self._outcome_of(self._row)
        self._redraw()

    def set_error(self, message: str) -> None:
        if message != self._error:
            self._error = message
            self._redraw()

    def _redraw(self) -> None:
        self.virtual_size = Size(self._widest, len(self._lines) + bool(self._unfinished))
        self._keep_to_end()
        self._recaption()
        self.refresh()

    def _keep_to_end(self) -> None:
        if self._following:
            self.scroll_to(y=self.max_scroll_y, animate=False, force=True, immediate=True)

    def on_resize(self) -> None:
        self._keep_to_end()

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self.vertical_scrollbar.position = new_value  # Textual skips a bar that is only about to appear.
        self._following = new_value >= self.max_scroll_y
        self._recaption()

    def _recaption(self) -> None:
        caption: Line = []
        if self._source:
            attempt = self._position.attempt if self._position else 0
            words = [f"task {self._source[0]}", *([f"try {attempt}"] if attempt > 1 else [])]
            caption = [(" · ".join([*words, "stderr" if self._stderr else "stdout", ""]), "muted"), self._progress()]
        if caption != self._caption:
            self._caption = caption
            self.set_caption(caption)

    def _progress(self) -> tuple[str, str]:
        if self._error:
            return "unavailable", "bad"
        if self._reader is None:
            return "ended", "muted"
        return ("following", "busy") if self._following else ("scrolled; End follows", "warning")

    def render_line(self, y: int) -> Strip:
        left, top = self.scroll_offset
        index = top + y
        if index < len(self._lines):
            line = self._lines[index]
        elif index == len(self._lines):
            line = self._unfinished if index or self._unfinished else self._notice()
        else:
            line = Text()
        strip = Strip(line.render(self.app.console)).apply_style(self.rich_style)
        return strip.crop_extend(left, left + self.size.width, self.rich_style)

    def _notice(self) -> Text:
        if self._error or self._position is None:
            words = plain(self._error)
        elif not self._position.attempt:
            words = "It never started." if self._position.task_ended else "Not started yet. Press w to see why."
        else:
            stream, other = ("stderr", "stdout") if self._stderr else ("stdout", "stderr")
            words = f"Nothing on {stream}{'' if self._position.ended else ' yet'}. Press e for {other}."
        return Text.assemble((words, self.app.current_theme.variables["tone-muted"]))
