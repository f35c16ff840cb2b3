"""Removes whatever a task or a tool has left in a folder."""

from __future__ import annotations

import os
import shutil
import stat
from contextlib import suppress


def remove(path: str, dry_run: bool = False) -> int:
    """Return the bytes that it held. Links are removed, never followed, and read-only folders are no obstacle."""
    size, pending = 0, [path]
    while pending:
        place = pending.pop()
        with suppress(FileNotFoundError, PermissionError):
            found = os.lstat(place)
            if not stat.S_ISDIR(found.st_mode):
                size += found.st_size
                continue
            if not dry_run and found.st_mode & 0o700 != 0o700:
                os.chmod(place, 0o700)
            pending += [f"{place}/{name}" for name in os.listdir(place)]
    if not dry_run:
        with suppress(FileNotFoundError):
            if stat.S_ISDIR(os.lstat(path).st_mode):
                shutil.rmtree(path)
            else:
                os.unlink(path)
    return size
