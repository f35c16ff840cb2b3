"""`--data` on a host: one read-only tree for each dataset, as a preparation.

The tree takes the place of its content, which is removed as it is copied. Beside the `files` lie the `manifest` and
the first line of each pack, by which any content can be put together again, and a `seal` that shows changes.
"""

from __future__ import annotations

import fcntl
import json
import os
import stat
import time
from collections import Counter
from contextlib import suppress
from functools import lru_cache
from typing import Container, Generator, Literal

from ..messages import ManifestEntry
from ..records import Folder
from . import eviction, manifests, preparations
from .preparations import Holds, Steps
from .removal import remove
from .sandbox import Ask, Source, Tree, next_tick_ns

_PREFIX = "data-"
_WORKING_BYTES = 16 << 20


def key_of(manifest: str) -> str:
    return _PREFIX + manifest


def held(folder: Folder) -> list[str]:
    """The manifests of the datasets that are here, or are being made."""
    return [key[len(_PREFIX) :] for _, key in preparations.by_last_use(folder) if key.startswith(_PREFIX)]


def has(folder: Folder, manifest: str) -> bool:
    return preparations.exists(folder, key_of(manifest))


class _Consumed(Source):
    def __init__(self, folder: Folder, manifest: str, ask: Ask, home: str, spared: Container[str]) -> None:
        super().__init__(folder, manifest, ask)
        self.uses: Counter[str] = Counter()
        self._home = home
        self._spared = spared

    def copied(self, digest: str, index: bytes = b"") -> None:
        if index:
            with open(f"{self._home}/packs/{digest}", "wb") as file:
                file.write(index)
        self.uses[digest] -= 1
        if self._ask is not None and self.uses[digest] <= 0 and digest not in self._spared:
            with suppress(FileNotFoundError):
                os.unlink(self._folder.content(digest))


def obtain(
    folder: Folder, holds: Holds, manifest: str, ask: Ask, spared: Container[str]
) -> Generator[float | None, None, str]:
    """Return the tree's path. Content that is `spared` stays, and so does all if there is no way to `ask` for it."""

    def make(home: str) -> Steps:
        source = _Consumed(folder, manifest, ask, home, spared)
        entries = yield from source.entries()
        source.uses.update(manifests.hashes(entries))
        size = sum(entry.get("size", 0) for entry in entries)
        _remove_others(home, "unfinished" if eviction.has_room(folder, size) else "all")
        if ask is None:
            folder.check_room(size)
        else:
            eviction.make_room(folder, _WORKING_BYTES, lambda: source.uses, is_needed=False)
        for name in ("files", "packs"):
            os.mkdir(f"{home}/{name}")
        tree = Tree(source, f"{home}/files", int(time.time()) - 2, 0o555)
        yield from tree.write(entries)
        for path in tree.folders:
            os.chmod(f"{home}/files/{path}", 0o555)
        for name, text in (("manifest", json.dumps(entries)), ("seal", _seal(f"{home}/files"))):
            with open(f"{home}/{name}", "w") as file:
                file.write(text)
        next_tick_ns(home)

    while True:
        home = yield from holds.obtain(key_of(manifest), make, _is_sealed)
        with suppress(FileNotFoundError):  # It was spoilt and replaced this very moment.
            if _share(holds, home):
                break
        yield None
    _remove_others(home, "older")
    return f"{home}/files"


def _share(holds: Holds, home: str) -> bool:
    descriptor = os.open(f"{home}/seal", os.O_RDWR)
    holds.keep(descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return os.fstat(descriptor).st_nlink > 0


def _remove_others(home: str, which: Literal["older", "unfinished", "all"]) -> None:
    """Other trees of the dataset, unless a task uses them. Only its maker can tell that one will never be finished.

    A spoilt tree is worth keeping until the next is made, since most of that can be recovered from it.
    """
    with os.scandir(os.path.dirname(home)) as listing:
        others = [each.path for each in listing if each.is_dir(follow_symlinks=False) and each.path != home]
    for other in others:
        with suppress(OSError):
            if which != "older" and not os.path.exists(f"{other}/seal"):
                remove(other)
            elif which == "all" or (which == "older" and _sealed_ns(other) < _sealed_ns(home)):
                with open(f"{other}/seal", "r+b") as seal:
                    fcntl.flock(seal, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    remove(other)


def _sealed_ns(home: str) -> int:
    return os.stat(f"{home}/seal").st_mtime_ns


def _seal(root: str) -> str:
    """No change to a file or a folder leaves its ctime alone. The sum does not depend on the order of a listing."""
    count = size = times = 0
    pending = [root]
    while pending:
        times += os.lstat(folder := pending.pop()).st_ctime_ns
        with os.scandir(folder) as listing:
            for entry in listing:
                found = entry.stat(follow_symlinks=False)
                if stat.S_ISDIR(found.st_mode):
                    pending.append(entry.path)
                else:
                    count, size, times = count + 1, size + found.st_size, times + found.st_ctime_ns + found.st_mtime_ns
    return f"{count} {size} {times}"


def _is_sealed(home: str) -> bool:
    try:
        with open(f"{home}/seal") as file:
            return file.read() == _seal(f"{home}/files")
    except (OSError, ValueError):
        return False


def recover(folder: Folder, digests: list[str]) -> list[str]:
    """Put content together from the trees, so that a changed dataset costs only its changes. Return what was found."""
    import hashlib

    found = []
    homes = [home for each in reversed(held(folder)) if (home := preparations.path_of(folder, key_of(each)))]
    for digest in digests:
        for home in homes:
            with suppress(OSError, ValueError):
                if (data := _reassemble(home, digest)) is not None and hashlib.sha256(data).hexdigest() == digest:
                    partial = f"{folder.contents}/incoming/{os.urandom(8).hex()}"
                    try:
                        with open(partial, "wb") as file:
                            file.write(data)
                        os.rename(partial, folder.content(digest))
                    finally:
                        remove(partial)
                    found.append(digest)
                    break
    return found


def _reassemble(home: str, digest: str) -> bytes | None:
    if (place := _places(home).get(digest)) is None:
        return None
    if place[0]:
        return _read(home, *place)
    with open(f"{home}/packs/{digest}", "rb") as file:
        index = file.read()
    return index + b"".join(_read(home, row[0], 0, row[3]) for row in json.loads(index) if row[1] == "file")


def _read(home: str, path: str, offset: int, size: int) -> bytes:
    descriptor = os.open(f"{home}/files/{path}", os.O_RDONLY | os.O_NONBLOCK)
    try:
        return os.pread(descriptor, size, offset)
    finally:
        os.close(descriptor)


@lru_cache(maxsize=16)
def _places(home: str) -> dict[str, tuple[str, int, int]]:
    """The path, offset and size of each content. A pack has no path."""
    with open(f"{home}/manifest", "rb") as file:
        entries: list[ManifestEntry] = json.load(file)
    places = {}
    for entry in entries:
        offset = 0
        for digest, _, size in manifests.extents(entry) if "size" in entry else ():
            places[digest], offset = (entry.get("path", ""), offset, size), offset + size
    return places
