"""Turn files that arrive from hosts into content, and a manifest that lays them over a job's staged files."""

import asyncio
import hashlib
import os
import shutil
from collections.abc import Awaitable, Callable, Iterator
from itertools import count

import msgspec

from workbench.controller.store.blobs import Content, DiskFull
from workbench.formats.text.units import format_bytes
from workbench.model.errors import Refused
from workbench.model.request import Staged
from workbench.protocol.calls import Piece
from workbench.runner.files import manifests
from workbench.runner.messages import FileEntry, ManifestEntry, Results

MOST_FILES = 200_000
_CHUNK_BYTES, _READ_BYTES, _READ_FILES = 2**20, 8 * 2**20, 5000
_senders = count(-1, -1)
"""Connections have the positive numbers."""

Stretch = tuple[str, int, int]
"""A path, an offset and a length."""
Read = Callable[[list[Stretch]], Awaitable[list[bytes | str]]]


class FetchedFiles:
    """Until `close`, gc spares what has arrived."""

    def __init__(self, content: Content, is_submitted: Callable[[str], bool], most_mb: int | None) -> None:
        self._content = content
        self._is_submitted = is_submitted
        self._most_mb = most_mb
        self._sender, self._token = next(_senders), os.urandom(16).hex()
        self._entries: dict[str, ManifestEntry] = {}
        self._size_bytes = 0
        self._turn = asyncio.Lock()

    async def add(self, folder: str, root: str, listed: Results, read: Read) -> list[ManifestEntry]:
        """What a host has `listed` at `root` lands in `folder`. Small files that arrive together are stored as one."""
        entries: dict[str, ManifestEntry] = {
            path: {"path": folder + path, "kind": "link", "target": str(target)}
            for path, target in listed.get("links", {}).items()
        }
        for each in listed["files"]:
            path = each["path"]
            entries[path] = {"path": folder + path, "kind": "file", "mode": each["mode"] & 0o777, "size": each["size"]}
        if any(not f"{path}/".startswith(f"{root}/") or ".." in path.split("/") for path in entries):
            raise Refused("its host listed a file that was not asked for")
        size = sum(each["size"] for each in listed["files"])
        self._check_limits(len(entries), size)
        if size > (disk := shutil.disk_usage(self._content.folder)).free:
            kind = Refused if size > disk.total else DiskFull
            raise kind(f"it has {format_bytes(size)}, and the controller's disk has {format_bytes(disk.free)} free")
        self._size_bytes += size
        try:
            for stretches in _reads(listed["files"]):
                await self._store_all(entries, stretches, await read(stretches))
            await self._flush()
        except BaseException:
            self._size_bytes -= size
            raise
        self._entries |= {entry["path"]: entry for entry in entries.values()}
        return list(entries.values())

    async def adopt(self, entries: list[ManifestEntry]) -> bool:
        """Take what `add` has fetched for another job, if its content is still here."""
        digests, size = list(set(manifests.hashes(entries))), sum(entry.get("size", 0) for entry in entries)
        self._content.expect(self._sender, self._token, digests, self._is_submitted)
        if await asyncio.to_thread(self._content.missing, digests):
            return False
        self._check_limits(len(entries), size)
        self._entries |= {entry["path"]: entry for entry in entries}
        self._size_bytes += size
        return True

    async def finish(self, staged: Staged | None, places: list[str]) -> Staged:
        """What was staged at one of the `places` gives way."""
        kept = await asyncio.to_thread(self._beside, staged.manifest, set(places)) if staged else []
        manifest = await self._store(msgspec.json.encode(kept + [self._entries[at] for at in sorted(self._entries)]))
        await self._flush()
        files, size = (staged.files, staged.size_bytes) if staged else (0, 0)
        return Staged(manifest, files + len(self._entries), size + self._size_bytes)

    def close(self) -> None:
        self._content.give_up(self._sender)

    async def _flush(self) -> None:
        async with self._turn:
            await asyncio.to_thread(self._content.put, self._sender, [], b"")

    def _check_limits(self, files: int, size: int) -> None:
        if len(self._entries) + files > MOST_FILES:
            raise Refused(f"--from brings up to {MOST_FILES:,} files. Have the job put them in an archive")
        if self._most_mb is not None and self._size_bytes + size > self._most_mb * 2**20:
            raise Refused(f"{format_bytes(self._size_bytes + size)} is more than `access.max_staged` allows")

    async def _store_all(
        self, entries: dict[str, ManifestEntry], stretches: list[Stretch], arrived: list[bytes | str]
    ) -> None:
        small, together = bytearray(), []
        for (path, _, length), data in zip(stretches, arrived, strict=True):
            if isinstance(data, str) or len(data) != length:
                raise Refused(data if isinstance(data, str) else f"{path} shrank while it was being copied")
            entry = entries[path]
            if entry["size"] >= _CHUNK_BYTES:
                entry.setdefault("chunks", []).append((await self._store(data), length))
            else:
                entry["offset"] = len(small)
                small += data
                together.append(entry)
        digest = await self._store(bytes(small)) if together else ""
        for entry in together:
            entry["hash"] = digest

    async def _store(self, blob: bytes) -> str:
        digest = await asyncio.to_thread(lambda: hashlib.sha256(blob).hexdigest())
        async with self._turn:
            self._content.expect(self._sender, self._token, [digest], self._is_submitted)
            if self._content.missing([digest]):
                piece = Piece(digest, 0, len(blob), len(blob))
                await asyncio.to_thread(self._content.put, self._sender, [piece], blob, more=True)
        return digest

    def _beside(self, manifest: str, places: set[str]) -> list[ManifestEntry]:
        above = {folder for place in places for folder in _folders_of(place)}

        def is_in_the_way(entry: ManifestEntry) -> bool:
            path, kind = entry.get("path", ""), entry.get("kind")
            overlaps = not places.isdisjoint([path, *_folders_of(path)]) or (path in above and kind != "folder")
            if overlaps and kind == "data":
                raise Refused(f"--from and the data {path} would land on each other")
            return overlaps

        kept = []
        for entry in manifests.load(self._content.path, manifest):
            items = list(manifests.unpack(self._content.path, entry)) if entry.get("kind") == "pack" else [entry]
            free = [item for item in items if not is_in_the_way(item)]
            kept += [entry] if len(free) == len(items) else free
        return kept


def _reads(files: list[FileEntry]) -> Iterator[list[Stretch]]:
    stretches: list[Stretch] = []
    room = _READ_BYTES
    for file in files:
        for offset in range(0, file["size"] or 1, _CHUNK_BYTES):
            stretches.append((file["path"], offset, length := min(_CHUNK_BYTES, file["size"] - offset)))
            room -= length
            if room <= 0 or len(stretches) == _READ_FILES:
                yield stretches
                stretches, room = [], _READ_BYTES
    if stretches:
        yield stretches


def _folders_of(path: str) -> list[str]:
    return [path[:at] for at, letter in enumerate(path) if letter == "/"]
