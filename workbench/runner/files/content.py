"""Receives staged content. A file appears under its hash only once all of it has arrived and matches."""

from __future__ import annotations

import os
import threading
import time
from contextlib import suppress
from typing import Any

from ..frames import reuse_memory
from ..records import Folder
from . import datasets, eviction, preparations, spares
from .removal import remove

_CLOCK_TICK_S = 0.02
_GIVEN_UP_S = 600.0


class ContentStore:
    """Only one thread may call `put`."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self.evicts = True
        """False where a waiting task could not ask for its content again."""
        self._evicting = threading.Lock()
        self._hashers: dict[str, Any] = {}
        self._growing_at: dict[str, float] = {}
        """For content that has begun to arrive."""
        self._asked: set[str] | None = None
        """Since the last survey. A launch may count on any of these."""
        self._removing = threading.Lock()
        self._incoming = f"{folder.contents}/incoming"
        os.makedirs(self._incoming, exist_ok=True)
        for name in os.listdir(self._incoming):
            with suppress(OSError):
                os.unlink(f"{self._incoming}/{name}")

    def missing(self, sizes: dict[str, int]) -> list[str]:
        """The size catches a file that a power cut left short."""
        with self._removing:
            if self._asked is not None:
                self._asked.update(sizes)
        for digest in sizes:
            with suppress(OSError):
                os.utime(self._folder.content(digest))  # Its last use.
        return [digest for digest, size in sizes.items() if self._size(digest) != size]

    def has_dataset(self, manifest: str) -> bool:
        return self.evicts and datasets.has(self._folder, manifest)

    def make_room(self, size: int, asked_ago_s: float) -> bool:
        """What was asked about since then stays. Return whether `recover` has any dataset to look in."""
        if self.evicts:
            with self._evicting:
                eviction.make_room(self._folder, size, unused_s=asked_ago_s + _CLOCK_TICK_S)
        else:
            self._folder.check_room(size)
        return bool(datasets.held(self._folder))

    def keep_reserve(self) -> None:
        for digest, at in self._growing_at.copy().items():
            if time.monotonic() - at > _GIVEN_UP_S:  # Its task was cancelled, or found the disk full.
                self._drop_partial(digest)
        if self._evicting.acquire(blocking=False):
            try:
                eviction.keep_reserve(self._folder)
            finally:
                self._evicting.release()

    def survey(self) -> list[str]:
        with self._removing:
            self._asked = set()
        names = {*os.listdir(self._folder.contents), *datasets.held(self._folder)}
        names.update(spares.manifest_of(path) for _, path in spares.by_age(self._folder))
        return sorted(names - {"incoming"})

    def remove(self, digest: str, dry_run: bool) -> int:
        """With the trees made of it. Return the bytes freed. Content that was asked about since the survey stays."""
        with self._removing:
            if self._asked is None or digest in self._asked:
                return 0
            freed = remove(self._folder.content(digest), dry_run)
        if preparations.is_known(self._folder, datasets.key_of(digest)):
            freed += preparations.discard(self._folder, datasets.key_of(digest), dry_run)
        for _, path in spares.by_age(self._folder):
            freed += spares.discard(path, dry_run) if spares.manifest_of(path) == digest else 0
        return freed

    def put(self, pieces: list[tuple[str, int, int, bool]], blob: bytes) -> int:
        """Each piece is a hash, an offset, a length and whether it is the file's last. Return the bytes stored."""
        reuse_memory()
        rest = memoryview(blob)
        for digest, offset, length, last in pieces:
            target, partial = self._folder.content(digest), f"{self._incoming}/{digest}"
            try:
                self._append(digest, partial, offset, rest[:length])
                if last:
                    if self._hashers.pop(digest).hexdigest() != digest:
                        raise ValueError(f"the content {digest[:12]} does not match its hash")
                    os.rename(partial, target)
                    self._growing_at.pop(digest, None)
            except (OSError, ValueError):
                self._drop_partial(digest)
                raise
            rest = rest[length:]
        return len(blob) - len(rest)

    def _drop_partial(self, digest: str) -> None:
        self._hashers.pop(digest, None)
        self._growing_at.pop(digest, None)
        with suppress(OSError):
            os.unlink(f"{self._incoming}/{digest}")

    def _append(self, digest: str, partial: str, offset: int, data: memoryview) -> None:
        import hashlib  # It loads OpenSSL, which a runner that stages nothing can do without.

        if offset == 0:
            self._hashers[digest] = hashlib.sha256()
        self._growing_at[digest] = time.monotonic()
        with open(partial, "ab" if offset else "wb") as file:
            if digest not in self._hashers or file.tell() != offset:
                raise ValueError(f"an earlier part of the content {digest[:12]} was not stored")
            file.write(data)
        self._hashers[digest].update(data)

    def _size(self, digest: str) -> int | None:
        try:
            return os.stat(self._folder.content(digest)).st_size
        except FileNotFoundError:
            return None
