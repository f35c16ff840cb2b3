"""One file that names every attempt which has begun in a host's folder, after a first line that names the file itself.

Users and cleaners delete folders, whole or in part. An attempt without a record has never begun only if this is still
the journal that its launch was meant for, and does not name it. One file holds both facts, so they are lost together.
"""

from __future__ import annotations

import errno
import fcntl
import os
from contextlib import suppress
from typing import BinaryIO, Callable, Iterable

from .messages import Report

INHERITED = "0.1"
"""The identity in a folder that release 0.1 made, and of the attempts that it launched. It kept no journal."""
NO_RECORD = "its host has no record of it"


def lost(key: str) -> Report:
    return {"key": key, "state": "ended", "cause": "lost", "detail": NO_RECORD}


def note_begun(root: str, identity: str, *keys: str) -> None:
    """Raise OSError if that cannot be noted. The attempt must then not begin."""
    with open(os.open(f"{root}/journal", os.O_RDWR | os.O_APPEND), "r+b") as file:
        _lock(file, fcntl.LOCK_SH)
        if os.pread(file.fileno(), len(identity) + 1, 0) != f"{identity}\n".encode():
            raise OSError(errno.ESTALE, "it was deleted and made again", root)
        file.write("".join(f"{key}\n" for key in keys).encode())


class Journal:
    """The runner holds it open, and so can read it even once it is deleted."""

    def __init__(self, root: str, *, is_inherited: bool) -> None:
        self._path = f"{root}/journal"
        self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        if not os.fstat(self._descriptor).st_size:
            os.write(self._descriptor, f"{INHERITED if is_inherited else os.urandom(6).hex()}\n".encode())
            with suppress(OSError):
                os.fsync(self._descriptor)
        self.identity = os.pread(self._descriptor, 32, 0).partition(b"\n")[0].decode(errors="replace")

    def is_in_place(self) -> bool:
        return os.path.exists(self._path)

    def begun(self, keys: Iterable[str]) -> set[str]:
        wanted = set(keys)
        return wanted.intersection(self._read().decode(errors="replace").split()) if wanted else wanted

    def put_back(self) -> None:
        """Then the next runner can vouch that the launches which this one had to turn away never began."""
        import tempfile  # Supervisors start without it.

        if self.is_in_place():
            return
        root = os.path.dirname(self._path)
        with suppress(OSError):
            os.makedirs(root, 0o700, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=root) as copy:
                copy.write(self._read())
                copy.flush()
                os.link(copy.name, self._path)

    def forget(self, is_over: Callable[[str], bool]) -> None:
        """In place, so that it needs no room. If it is cut short, the file only names more than it has to."""
        with suppress(FileNotFoundError), open(self._path, "r+b") as file:
            _lock(file, fcntl.LOCK_EX)
            first = file.readline()
            kept = [key for key in file if not is_over(key.decode(errors="replace"))]
            file.seek(len(first))
            file.writelines(kept)
            file.truncate()

    def _read(self) -> bytes:
        return os.pread(self._descriptor, os.fstat(self._descriptor).st_size, 0)


def _lock(file: BinaryIO, kind: int) -> None:
    with suppress(OSError):  # Some file systems have no locks.
        fcntl.flock(file, kind)
