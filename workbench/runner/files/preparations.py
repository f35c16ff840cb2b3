"""What a host makes once and its tasks share: an environment, a data tree, an image.

Each has a folder `prepared/KEY`. It is made in a subfolder of a new name, which never moves, since an environment
knows its own path. The link `whole` is put there last. Tasks hold `use` shared, and its maker also holds `make`.
"""

from __future__ import annotations

import fcntl
import os
import time
from contextlib import suppress
from typing import Callable, Generator, Iterator, Optional

from ..records import Folder, checked_name
from .removal import remove

Steps = Iterator[Optional[float]]
"""Work in small steps, between which orders are heard. Each gives the seconds to wait, unless a child exits sooner."""

_TURN_S = 0.02
_OWN_NAMES = ("use", "make", "whole", "failure")


UNFIT = "\0"
"""Begins the text of a failure that another host may not have."""


class PreparationFailed(Exception):
    """The inputs are at fault, so the tasks that were waiting for it fail too, and do not each try again."""


class Holds:
    """The preparations that one attempt uses. None is evicted before `release`, or the end of this process."""

    def __init__(self, folder: Folder) -> None:
        self._root = _root(folder)
        self._held: list[int] = []
        self._kept: list[int] = []

    def obtain(
        self, key: str, make: Callable[[str], Steps], is_sound: Callable[[str], bool] = os.path.isdir
    ) -> Generator[float | None, None, str]:
        """Return its path, as in `path = yield from holds.obtain(...)`. `make` fills the empty folder that it is given.

        One that is no longer sound is made anew. The old one stays, for the tasks that are using it.
        """
        home, asked_at = f"{self._root}/{checked_name(key)}", time.time()
        while (use := _lock(home, "use", fcntl.LOCK_SH)) is None:
            yield _TURN_S
        self._held.append(use)
        os.utime(use)
        while True:
            path = _whole(home)
            if path and is_sound(path):
                return path
            while (making := _lock(home, "make", fcntl.LOCK_EX)) is None:
                yield _TURN_S
            try:
                if _whole(home) == path:
                    _raise_failure(home, asked_at)
                    return (yield from _make(home, make))
            finally:
                os.close(making)

    def were_deleted(self) -> bool:
        return any(os.fstat(descriptor).st_nlink == 0 for descriptor in self._held)

    def keep(self, descriptor: int) -> None:
        """One more lock, to be let go with the others."""
        self._kept.append(descriptor)

    def release(self) -> None:
        while self._kept:
            os.close(self._kept.pop())
        while self._held:
            descriptor = self._held.pop()
            with suppress(OSError):
                os.utime(descriptor)
            os.close(descriptor)


def _root(folder: Folder) -> str:
    return f"{folder.root}/prepared"


def _lock(home: str, name: str, kind: int) -> int | None:
    """None if it is taken. Where the file system has no locks, things may be made twice, and nothing is evicted."""
    os.makedirs(home, exist_ok=True)
    try:
        descriptor = os.open(f"{home}/{name}", os.O_RDWR | os.O_CREAT, 0o600)
    except FileNotFoundError:  # It was evicted this very moment.
        return None
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        is_ours = os.fstat(descriptor).st_nlink > 0
    except OSError as error:
        is_ours = not isinstance(error, BlockingIOError) and (name, kind) != ("use", fcntl.LOCK_EX)
    if is_ours:
        return descriptor
    os.close(descriptor)
    return None


def _whole(home: str) -> str | None:
    try:
        return f"{home}/{os.readlink(f'{home}/whole')}"
    except FileNotFoundError:
        return None


def _raise_failure(home: str, since: float) -> None:
    with suppress(FileNotFoundError, ValueError), open(f"{home}/failure", errors="replace") as file:
        if float(file.readline()) >= since:
            raise PreparationFailed(file.read())


def _make(home: str, make: Callable[[str], Steps]) -> Generator[float | None, None, str]:
    name = os.urandom(4).hex()
    path = f"{home}/{name}"
    os.mkdir(path)
    try:
        yield from make(path)
        os.symlink(name, f"{path}.link")
        os.rename(f"{path}.link", f"{home}/whole")
    except BaseException as error:
        with suppress(OSError):
            remove(path)
            if isinstance(error, PreparationFailed):
                with open(f"{home}/failure", "w", errors="replace") as file:
                    file.write(f"{time.time()}\n{error}")
        raise
    return path


def path_of(folder: Folder, key: str) -> str | None:
    """Of one that is whole. Nothing holds it."""
    return _whole(f"{_root(folder)}/{checked_name(key)}")


def is_known(folder: Folder, key: str) -> bool:
    return os.path.isdir(f"{_root(folder)}/{checked_name(key)}")


def exists(folder: Folder, key: str) -> bool:
    """Whether it is whole, or is being made."""
    home = f"{_root(folder)}/{checked_name(key)}"
    if not os.path.exists(f"{home}/make") or _whole(home):
        return bool(_whole(home))
    if (making := _lock(home, "make", fcntl.LOCK_SH)) is None:
        return True
    os.close(making)
    return bool(_whole(home))


def keys(folder: Folder) -> list[str]:
    """Of those that are whole."""
    return [key for _, key in by_last_use(folder) if _whole(f"{_root(folder)}/{key}")]


def by_last_use(folder: Folder) -> list[tuple[float, str]]:
    """The time and the key of each, the least recently used first."""
    found = []
    for key in os.listdir(_root(folder)) if os.path.isdir(_root(folder)) else ():
        try:
            found.append((os.stat(f"{_root(folder)}/{key}/use").st_mtime, key))
        except OSError:
            found.append((0.0, key))
    return sorted(found)


def discard(folder: Folder, key: str, dry_run: bool = False) -> int:
    """Remove one unless it is in use, and return the bytes that it held."""
    home = f"{_root(folder)}/{checked_name(key)}"
    if (use := _lock(home, "use", fcntl.LOCK_EX)) is None:
        return 0
    try:
        if not dry_run:
            remove(f"{home}/whole")
        freed = sum(remove(f"{home}/{name}", dry_run) for name in os.listdir(home) if name not in _OWN_NAMES)
        if not dry_run:
            for name in reversed(_OWN_NAMES):
                remove(f"{home}/{name}")
            with suppress(OSError):  # A task has asked for it again.
                os.rmdir(home)
        return freed
    finally:
        os.close(use)
