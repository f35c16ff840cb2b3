"""Fetch a task's log in bounded pieces: its tail, whatever follows, and on request what came before."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from textual.dom import DOMNode

from workbench.client.client import Client
from workbench.model.errors import Refused
from workbench.protocol.views import LogPosition
from workbench.tui.background import FAILURES, REPAINT_S, WAIT_S, Watch
from workbench.tui.context import context_of
from workbench.tui.details.log_lines import LogLine
from workbench.tui.details.log_text import LogDecoder
from workbench.tui.details.pane import SETTLE_S

TAIL_BYTES = 128 * 1024
RETRY_S = 1.0


@dataclass(frozen=True)
class Source:
    task: str
    stderr: bool
    attempt: int | None
    """None follows the task from one attempt to the next."""


@dataclass(frozen=True)
class Piece:
    position: LogPosition
    fresh: bool
    """True if it replaces all that came before."""
    lines: list[LogLine]
    unfinished: list[LogLine]
    """The last line so far, if it has any text. The next piece replaces it."""


class _Splitter:
    """Decodes consecutive bytes from `offset` on, and notes where each line starts."""

    def __init__(self, offset: int) -> None:
        self.offset = self._line_start = offset
        self._cut_off = offset
        self._decoder = LogDecoder()

    def feed(self, data: bytes) -> tuple[list[LogLine], list[LogLine]]:
        starts = [self._line_start, *(self.offset + match.end() for match in re.finditer(b"\n", data))]
        texts, rest = self._decoder.feed(data)
        self.offset, self._line_start = self.offset + len(data), starts.pop()
        lines = list(map(LogLine, starts[len(starts) - len(texts) :], texts))
        if len(lines) > 1 and 0 < lines[0].offset == self._cut_off:  # It may be only the end of a line.
            del lines[0]
        self._cut_off = 0
        return lines, [LogLine(self._line_start, rest)] if rest else []


def read_earlier(client: Client, source: Source, attempt: int, before: int) -> list[LogLine]:
    start = max(0, before - TAIL_BYTES)
    _, data = client.read_log(source.task, stderr=source.stderr, attempt=attempt, offset=start, limit=before - start)
    lines, unfinished = _Splitter(start).feed(data)
    return lines + unfinished


class LogReader(Watch):
    """Follows one stream of one task, and ends when the task, or the chosen attempt, has, or on a refusal."""

    def __init__(
        self,
        owner: DOMNode,
        source: Source,
        extend: Callable[[Piece], None],
        finish: Callable[[LogPosition], None],
        failed: Callable[[str], None],
        refused: Callable[[str], None],
    ) -> None:
        super().__init__(context_of(owner).background, owner)
        self._source = source
        self._extend, self._finish, self._failed, self._refused = extend, finish, failed, refused
        self._splitter = _Splitter(0)
        self._last: LogPosition | None = None

    def run(self, client: Client) -> None:
        pause_s = SETTLE_S
        while self.rest(pause_s):
            try:
                position = self._read(client)
            except Refused as refusal:  # Such as another user's log. Asking again would get the same answer.
                self.report(self._refused, str(refusal))
                return
            except FAILURES as error:
                self.report(self._failed, str(error))
                pause_s = RETRY_S
                continue
            drained = self._splitter.offset >= position.size
            if drained and (position.ended if self._source.attempt else position.task_ended):
                self.report(self._finish, position)
                return
            pause_s = RETRY_S if drained and position.ended else REPAINT_S

    def _read(self, client: Client) -> LogPosition:
        last, offset, task, stderr = self._last, self._splitter.offset, self._source.task, self._source.stderr
        if last is None or not last.attempt or last.size - offset > TAIL_BYTES:
            return self._read_tail(client)
        if last.ended and offset >= last.size:
            latest, _ = client.read_log(task, stderr=stderr, offset=-1, limit=1)
            return latest if latest.attempt == last.attempt else self._read_tail(client)
        self._last, data = client.read_log(
            task, stderr=stderr, attempt=last.attempt, offset=offset, limit=TAIL_BYTES, timeout=WAIT_S
        )
        self.report(self._extend, Piece(self._last, False, *self._splitter.feed(data)))
        return self._last

    def _read_tail(self, client: Client) -> LogPosition:
        source, wait_s = self._source, WAIT_S if self._last and not self._last.attempt else 0
        self._last, data = client.read_log(
            source.task,
            stderr=source.stderr,
            attempt=source.attempt,
            offset=-TAIL_BYTES,
            limit=TAIL_BYTES,
            timeout=wait_s,
        )
        self._splitter = _Splitter(self._last.offset)
        self.report(self._extend, Piece(self._last, True, *self._splitter.feed(data)))
        return self._last
