"""An instance's logs: a folder of pieces, each named by the offset of its first byte, of which the last few are kept.

Offsets count from the instance's start, so a reader that follows the log needs to know nothing of the rotation.
"""

from __future__ import annotations

import os
import select
import threading
from contextlib import suppress

PIECE_BYTES = 4 << 20
PIECES_KEPT = 4
_CHUNK_BYTES = 1 << 16
_LAST_CHUNKS = 16  # As much as the largest pipe holds.


class RotatingLog:
    """It copies from a pipe in a thread, so that a slow disk never keeps the supervisor from its limits."""

    def __init__(self, place: str) -> None:
        os.mkdir(place)
        self._place = place
        self._starts: list[int] = []
        self._size = 0
        self._piece: int | None = None
        self._source, self.inlet = os.pipe()
        self._finishing, self._finisher = os.pipe()
        os.set_blocking(self._source, False)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def finish(self) -> None:
        """Copy what is in the pipe. A process outside the task may hold it open, so its end is not waited for."""
        os.close(self._finisher)
        self._thread.join()
        for descriptor in (self.inlet, self._source, self._finishing, self._piece):
            if descriptor is not None:
                os.close(descriptor)

    def _run(self) -> None:
        while self._finishing not in select.select([self._source, self._finishing], [], [])[0]:
            self._copy()
        for _ in range(_LAST_CHUNKS):
            self._copy()

    def _copy(self) -> None:
        with suppress(OSError):  # On a full disk the output is dropped, and the instance goes on.
            data = os.read(self._source, _CHUNK_BYTES)
            while data:
                written = os.write(self._current_piece(), data)
                self._size += written
                data = data[written:]

    def _current_piece(self) -> int:
        if self._piece is None or self._size - self._starts[-1] >= PIECE_BYTES:
            while len(self._starts) >= PIECES_KEPT:
                os.unlink(f"{self._place}/{self._starts.pop(0)}")
            fresh = os.open(f"{self._place}/{self._size}", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            if self._piece is not None:
                os.close(self._piece)
            self._piece = fresh
            self._starts.append(self._size)
        return self._piece


def read(place: str, offset: int, limit: int) -> tuple[int, int, bytes]:
    """The offset of the bytes, the size of all that was ever logged, and the bytes. What is gone is skipped."""
    while True:
        starts = sorted(int(name) for name in os.listdir(place) if name.isdecimal())
        with suppress(FileNotFoundError):  # It rotated meanwhile.
            return _read_pieces(place, starts, offset, limit) if starts else (0, 0, b"")


def _read_pieces(place: str, starts: list[int], offset: int, limit: int) -> tuple[int, int, bytes]:
    size = starts[-1] + os.stat(f"{place}/{starts[-1]}").st_size
    first = max(starts[0], size + offset if offset < 0 else min(offset, size))
    data = b""
    for start, end in zip(starts, [*starts[1:], size]):
        position = first + len(data)
        if start <= position < end and len(data) < limit:
            with open(f"{place}/{start}", "rb", buffering=0) as file:
                data += os.pread(file.fileno(), min(limit - len(data), end - position), position - start)
    return first, size, data
