"""Brings tasks' files from a host, many in each call. Staged files that it has dropped come from our own content."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from workbench.hosts.session import Session
from workbench.hosts.transports.stream import last_line
from workbench.hosts.window import Step
from workbench.model.errors import Refused
from workbench.runner.files import manifests, results
from workbench.runner.messages import DROPPED, Dropped, FileEntry, ManifestEntry, Results

_PART_BYTES = 40
"""What naming a part takes in a message, beside its key and path."""
_DISK_S = 600.0  # A dead link is noticed by its silence. This only has to catch a stuck disk.

ContentPath = Callable[[str], Path]


class Part(NamedTuple):
    key: str
    path: str
    offset: int
    limit: int


@lru_cache(maxsize=1)
def _staged(content_path: ContentPath, manifest: str) -> dict[str, ManifestEntry]:
    entries = manifests.expand(content_path, manifest)
    return {entry["path"]: entry for entry in entries if entry.get("kind", "file") == "file"}


@lru_cache(maxsize=2)
def _matching(content_path: ContentPath, manifest: str, patterns: tuple[tuple[str, ...], ...]) -> list[ManifestEntry]:
    staged = _staged(content_path, manifest).items()
    return [entry for path, entry in staged if any(results.is_match(path.split("/"), each) for each in patterns)]


def add_dropped(content_path: ContentPath, manifest: str, listed: list[Results]) -> None:
    """It may block."""
    for found in listed:
        if (dropped := found.pop("dropped", None)) is not None:
            try:
                files = {each["path"]: each for each in [*_dropped(content_path, manifest, dropped), *found["files"]]}
                found["files"] = [files[path] for path in sorted(files)]
            except OSError as error:
                found["error"] = f"the controller cannot read the staged files: {error.strerror}"


def _dropped(content_path: ContentPath, manifest: str, dropped: Dropped) -> Iterator[FileEntry]:
    exceptions, mtime = set(dropped["exceptions"]), dropped["mtime"]
    for entry in _matching(content_path, manifest, tuple(map(tuple, dropped["patterns"]))):
        if (path := entry["path"]) not in exceptions:
            yield {"path": path, "size": entry["size"], "mode": entry.get("mode", 0o644), "mtime": mtime, "stamp": 1}


class Reading:
    """One read of many parts, within the link's window."""

    def __init__(self, host: str, session: Session, parts: Sequence[Part], as_hashes: bool) -> None:
        self._host = host
        self._session = session
        self._parts = parts
        self._as_hashes = as_hashes
        self._pieces: list[dict[int, bytes]] = [{} for _ in parts]
        self._problems: dict[int, str] = {}
        self._dropped: set[int] = set()

    async def run(self, content_path: ContentPath, manifest: str | None) -> list[bytes | str]:
        """For each part its bytes, which are fewer than its limit at the end of the file, or what went wrong."""
        await self._session.inward.run(self._steps())
        if self._dropped:
            await asyncio.to_thread(self._read_dropped, content_path, manifest)
        return [self._problems.get(at) or self._joined(at) for at in range(len(self._parts))]

    async def _steps(self) -> AsyncIterator[Step]:
        window = self._session.inward
        asked: list[tuple[int, Part]] = []
        size = 0
        for at, (key, path, offset, left) in enumerate(self._parts):
            while True:
                length = left if self._as_hashes else min(left, max(window.step_bytes - size, 1024))
                asked.append((at, Part(key, path, offset, length)))
                size += _PART_BYTES + len(key) + len(path) + (0 if self._as_hashes else length)
                offset, left = offset + length, left - length
                if size >= window.step_bytes:
                    yield size, partial(self._ask, asked)
                    asked, size = [], 0
                if not left:
                    break
        if asked:
            yield size, partial(self._ask, asked)

    async def _ask(self, asked: list[tuple[int, Part]]) -> None:
        call = {"op": "read_results", "parts": [part for _, part in asked], "as_hashes": self._as_hashes}
        outcomes, blob = await self._session.call(call, deadline_s=_DISK_S)
        if not isinstance(outcomes, list) or len(outcomes) != len(asked):
            raise Refused(f"{self._host}: its answer cannot be read")
        start = 0
        for (at, part), outcome in zip(asked, outcomes, strict=True):
            if outcome == DROPPED:
                self._dropped.add(at)
            elif isinstance(outcome, int) and 0 <= outcome <= max(part.limit, 32):
                self._pieces[at][part.offset], start = blob[start : start + outcome], start + outcome
            else:
                self._problems[at] = f"{self._host}: {last_line(str(outcome))}"

    def _read_dropped(self, content_path: ContentPath, manifest: str | None) -> None:
        for at in self._dropped:
            _, path, offset, limit = self._parts[at]
            try:
                if entry := manifest and _staged(content_path, manifest).get(path):
                    data = manifests.read(content_path, entry, offset, limit)
                    self._pieces[at] = {offset: results.fingerprint(data) if self._as_hashes else data}
                else:
                    self._problems[at] = f"{self._host}: {path}: No such file or directory"
            except OSError as error:
                self._problems[at] = f"the controller cannot read the staged files: {error.strerror}"

    def _joined(self, at: int) -> bytes:
        """Up to the first piece that came short."""
        pieces, offset, joined = self._pieces[at], self._parts[at].offset, []
        while piece := pieces.pop(offset, None):
            joined.append(piece)
            offset += len(piece)
        return b"".join(joined)
