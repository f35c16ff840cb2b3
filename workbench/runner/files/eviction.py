"""Keeps a host's disk from filling with what can be had again: spares, content and preparations that nothing uses."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from functools import partial
from typing import Callable, Container

from ..records import Folder
from . import preparations, spares

_RESERVE_BYTES = 2 << 30
_RESERVE_PART = 20
_RECENT_S, _LAST_RESERVE_BYTES = 3600.0, 256 << 20
"""What was used this lately is kept for longer, or a disk that is always nearly full would keep nothing."""


def _disk(folder: Folder) -> tuple[int, int]:
    """The bytes that are free, and those of the whole disk."""
    disk = os.statvfs(folder.root)
    return (disk.f_bavail if os.geteuid() else disk.f_bfree) * disk.f_frsize, disk.f_blocks * disk.f_frsize


def has_room(folder: Folder, size: int) -> bool:
    return _disk(folder)[0] >= size + size // 10


def keep_reserve(folder: Folder) -> None:
    with suppress(OSError):
        make_room(folder, 0)


def make_room(
    folder: Folder,
    size: int,
    spared: Callable[[], Container[str]] = tuple,
    *,
    unused_s: float = 0,
    is_needed: bool = True,
) -> None:
    """Evict, the least recently used first. Raise ValueError if `size` bytes are needed and still do not fit.

    The content that `spared` gives stays, and so does all that was used within `unused_s`.
    """
    free, total = _disk(folder)
    reserve = min(_RESERVE_BYTES, total // _RESERVE_PART)
    if free < size + reserve and size < total:
        kept: Container[str] = ()
        with suppress(FileNotFoundError):
            kept = spared()
        now = time.time()
        for used_at, evict in _candidates(folder, kept):
            wanted = size + (min(reserve, _LAST_RESERVE_BYTES) if now - used_at < _RECENT_S else reserve)
            if now - used_at < unused_s or _disk(folder)[0] >= wanted:
                break
            with suppress(OSError, ValueError, RecursionError):
                evict()
    if is_needed:
        folder.check_room(size)


def _candidates(folder: Folder, kept: Container[str]) -> list[tuple[float, Callable[[], object]]]:
    """Spares come first, since they only save a moment."""
    found: list[tuple[float, Callable[[], object]]] = [
        (used_at, partial(preparations.discard, folder, key)) for used_at, key in preparations.by_last_use(folder)
    ]
    with os.scandir(folder.contents) as listing:
        for entry in listing:
            if entry.name != "incoming" and entry.name not in kept:
                with suppress(FileNotFoundError):
                    found.append((entry.stat().st_mtime, partial(os.unlink, entry.path)))
    found += [(0.0, partial(spares.discard, path)) for _, path in spares.by_age(folder)]
    return sorted(found, key=lambda each: each[0])
