"""Notes and a progress bar, sharing standard error."""

import contextlib
import os
import sys
import time
from collections.abc import Callable
from typing import Self

from workbench.formats.text.sanitize import plain
from workbench.formats.text.units import format_bytes

REDRAW_S = 0.1
BAR_CELLS = 24


class StatusLine:
    """The bar is drawn only on a terminal, and leaves no trace."""

    def __init__(self) -> None:
        self.visible = sys.stderr is not None and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._drawn_at: float | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def say(self, message: str) -> None:
        self.clear()
        _write(plain(message) + "\n")

    def draw(self, label: str, done: int, total: int, detail: str) -> None:
        if self._drawn_at is None or time.monotonic() - self._drawn_at >= REDRAW_S:
            filled = min(BAR_CELLS, BAR_CELLS * done // max(total, 1))
            self.show(f"{label} [{'#' * filled}{'-' * (BAR_CELLS - filled)}] {detail}")

    def show(self, text: str) -> None:
        if not self.visible:
            return
        self._drawn_at, line = time.monotonic(), plain(text)
        with contextlib.suppress(OSError):
            line = line[: (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1]
        _write(f"\r{line}\x1b[K")

    def transfer(self, label: str) -> Callable[[int, int], None]:
        """A callback that draws bytes done of bytes in all."""
        return lambda done, total: self.draw(label, done, total, f"{format_bytes(done)} of {format_bytes(total)}")

    def clear(self) -> None:
        if self._drawn_at is not None:
            self._drawn_at = None
            _write("\r\x1b[K")


def _write(text: str) -> None:
    # A note that nobody can read is no reason to abandon the work that it is about.
    with contextlib.suppress(OSError):
        if sys.stderr is not None:
            sys.stderr.write(text)
            sys.stderr.flush()
