"""Receives staged content. A file appears under its hash only once all of it has arrived and matches."""

from __future__ import annotations

import os
import threading
from contextlib import suppress
from typing import Any

from ..records import Folder


class ContentStore:
    """Only one thread may call `put`."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._hashers: dict[str, Any] = {}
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
        return [digest for digest, size in sizes.items() if self._size(digest) != size]

    def make_room(self, size: int) -> bool:
        self._folder.check_room(size)
        return True

    def survey(self) -> list[str]:
        with self._removing:
            self._asked = set()
        return [name for name in os.listdir(self._folder.contents) if name != "incoming"]

    def remove(self, digest: str, dry_run: bool) -> int:
        """Return the bytes freed. Content that was asked about since the survey stays."""
        with self._removing:
            size = self._size(digest)
            if size is None or self._asked is None or digest in self._asked:
                return 0
            if not dry_run:
                os.unlink(self._folder.content(digest))
            return size

    def put(self, pieces: list[tuple[str, int, int, bool]], blob: bytes) -> int:
        """Each piece is a hash, an offset, a length and whether it is the file's last. Return the bytes stored."""
        rest = memoryview(blob)
        for digest, offset, length, last in pieces:
            target, partial = self._folder.content(digest), f"{self._incoming}/{digest}"
            try:
                self._append(digest, partial, offset, rest[:length])
                if last:
                    if self._hashers.pop(digest).hexdigest() != digest:
                        raise ValueError(f"the content {digest[:12]} does not match its hash")
                    os.rename(partial, target)
            except (OSError, ValueError):
                self._hashers.pop(digest, None)
                with suppress(OSError):
                    os.unlink(partial)
                raise
            rest = rest[length:]
        return len(blob) - len(rest)

    def _append(self, digest: str, partial: str, offset: int, data: memoryview) -> None:
        import hashlib  # It loads OpenSSL, which a runner that stages nothing can do without.

        if offset == 0:
            self._hashers[digest] = hashlib.sha256()
        elif digest not in self._hashers:
            raise ValueError(f"an earlier part of the content {digest[:12]} was not stored")
        with open(partial, "ab" if offset else "wb") as file:
            file.write(data)
        self._hashers[digest].update(data)

    def _size(self, digest: str) -> int | None:
        try:
            return os.stat(self._folder.content(digest)).st_size
        except FileNotFoundError:
            return None
