"""Reads an attempt's logs. These calls may block, so they run in threads."""

from __future__ import annotations

import os
import threading
import time

from ..messages import LogPiece
from ..services import rotation


def read_log(path: str, offset: int, limit: int, wait_s: float, ended: threading.Event) -> tuple[LogPiece, bytes]:
    deadline = time.monotonic() + wait_s
    pause_s = 0.005
    while True:
        was_over = ended.is_set()  # Asked first, so that `ended` never comes with a size that is out of date.
        start, size, data = _read_log_now(path, offset, limit)
        left_s = deadline - time.monotonic()
        if size > start or was_over or left_s <= 0:
            piece: LogPiece = {"offset": start, "size": size, "ended": was_over}
            if not os.path.exists(path):
                piece["is_missing"] = True
            return piece, data
        ended.wait(min(pause_s, left_s))
        pause_s = min(pause_s * 2, 0.05)


def _read_log_now(path: str, offset: int, limit: int) -> tuple[int, int, bytes]:
    try:
        if os.path.isdir(path):
            return rotation.read(path, offset, limit)
        with open(path, "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            start = max(0, size + offset) if offset < 0 else min(offset, size)
            return start, size, os.pread(file.fileno(), max(0, min(limit, size - start)), start)
    except FileNotFoundError:
        return 0, 0, b""


def sees_file(path: str, content: str) -> bool:
    expected = os.fsencode(content)
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            return file.read(len(expected) + 1) == expected
    except OSError:
        return False
