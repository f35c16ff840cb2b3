"""The part of a log that is in memory, and how its lines fall on the rows of the screen."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, chain
from typing import NamedTuple

from rich.cells import chop_cells
from rich.style import Style
from rich.text import Text


class LogLine(NamedTuple):
    offset: int
    """Of its first byte in the log."""
    text: Text


class LogLines:
    def __init__(self) -> None:
        self.lines: list[LogLine] = []
        self.wrap_at = 0
        """The width of a row, or 0 for no wrapping."""
        self._cuts: list[list[int]] = []
        self._widths: list[int] = []
        self._first_rows = [0]

    @property
    def height(self) -> int:
        return self._first_rows[-1]

    @property
    def width(self) -> int:
        return 0 if self.wrap_at else max(self._widths, default=0)

    def splice(self, start: int, end: int, lines: Sequence[LogLine] = ()) -> None:
        self.lines[start:end] = lines
        self._widths[start:end] = [line.text.cell_len for line in lines]
        self._cuts[start:end] = [self._cut(line.text) for line in lines]
        self._first_rows = [0, *accumulate(len(cuts) + 1 for cuts in self._cuts)]

    def wrap(self, width: int) -> None:
        self.wrap_at = width
        self.splice(0, len(self.lines), list(self.lines))

    def _cut(self, text: Text) -> list[int]:
        if not self.wrap_at or text.cell_len <= self.wrap_at:
            return []
        return list(accumulate(map(len, chop_cells(text.plain, self.wrap_at))))[:-1]

    def line_at(self, row: int) -> int:
        return max(0, min(bisect_right(self._first_rows, row), len(self.lines)) - 1)

    def row_of(self, index: int, column: int = 0) -> int:
        return self._first_rows[index] + (bisect_right(self._cuts[index], column) if column else 0)

    def index_of(self, offset: int) -> int:
        return bisect_right(self.lines, offset, key=lambda line: line.offset) - 1

    def row(self, row: int, pattern: re.Pattern[str] | None, highlight: Style) -> Text:
        index = self.line_at(row)
        text, cuts = self.lines[index].text.copy(), self._cuts[index]
        for match in pattern.finditer(text.plain) if pattern else ():
            text.stylize(highlight, *match.span())
        return text.divide(cuts)[row - self._first_rows[index]] if cuts else text

    def find(self, pattern: re.Pattern[str], start: int, step: int) -> tuple[int, int] | None:
        """The line and column of the first match from line `start` on, going round at either end."""
        count = len(self.lines)
        start %= max(1, count)
        forward = chain(range(start, count), range(start))
        backward = chain(range(start, -1, -1), range(count - 1, start, -1))
        for index in () if not count else forward if step > 0 else backward:
            if match := pattern.search(self.lines[index].text.plain):
                return index, match.start()
        return None
