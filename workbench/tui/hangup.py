"""Let the app end in good order when its terminal has gone."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class _Forgiving(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data) or 0
        except OSError:
            return len(data)


@contextmanager
def surviving_hang_up() -> Iterator[None]:
    """Textual's writer thread dies at its first failed write, and the app then blocks on that thread's queue."""
    real = sys.__stderr__
    assert real is not None
    forgiving = io.TextIOWrapper(
        io.BufferedWriter(_Forgiving(real.fileno(), "w", closefd=False)), real.encoding, real.errors
    )
    vars(sys)["__stderr__"] = forgiving  # Where Textual writes.
    try:
        yield
    finally:
        vars(sys)["__stderr__"] = real
