"""Writes what a manifest lists into a folder."""

from __future__ import annotations

import errno
import json
import os
import time
from typing import BinaryIO, Callable, Container, Generator, Optional

from ..messages import ManifestEntry
from ..records import Folder
from . import manifests
from .preparations import Steps

Ask = Optional[Callable[[str], Steps]]
"""Has the controller send a manifest's content again, and returns when it has."""

_ASKINGS = 3
_TICK_S = 0.012


def read_manifest(folder: Folder, digest: str) -> list[ManifestEntry]:
    return manifests.expand(folder.content, digest)


def split_inside(path: str) -> list[str]:
    """The parts of a relative path that cannot lead out of its folder."""
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if path.startswith("/") or ".." in parts or not parts:
        raise ValueError(f"the path {path!r} does not lie inside the task's folder")
    return parts


def next_tick_ns(folder: str) -> int:
    """Files' times move in ticks. Whatever changes after this call gets a `st_ctime_ns` no lower than the result."""
    os.utime(folder)
    first = now = os.stat(folder).st_ctime_ns
    deadline = time.monotonic() + _TICK_S
    while now == first and time.monotonic() < deadline:
        os.utime(folder)
        if (now := os.stat(folder).st_ctime_ns) == first:
            time.sleep(0.001)
    return now


class Source:
    """One manifest's content on this host. It may be evicted at any moment, and is then asked for again."""

    def __init__(self, folder: Folder, manifest: str, ask: Ask = None) -> None:
        self.manifest = manifest
        self._folder = folder
        self._ask = ask

    def open(self, digest: str) -> Generator[float | None, None, BinaryIO]:
        for _ in range(_ASKINGS):
            try:
                return open(self._folder.content(digest), "rb")
            except FileNotFoundError:
                if self._ask is None:
                    raise
            yield from self._ask(self.manifest)
        return open(self._folder.content(digest), "rb")

    def entries(self) -> Generator[float | None, None, list[ManifestEntry]]:
        with (yield from self.open(self.manifest)) as file:
            entries: list[ManifestEntry] = json.load(file)
        return entries

    def copied(self, digest: str, index: bytes = b"") -> None:
        """One use of this content is over. `index` is a pack's first line."""


class Tree:
    """A folder that is being filled, in small steps, so that the caller can hear orders between them.

    Every file gets the same `mtime`, by which the files that a task changes are told apart afterwards.
    """

    def __init__(self, source: Source, root: str, mtime: int, mode_mask: int = 0o777) -> None:
        self.folders = {""}
        """Those that were made here, so none of them is a link."""
        self.files: dict[str, list[str]] = {"": []}
        """The paths of the files, by the hash of their pack if they have one."""
        self._source = source
        self._root = root
        self._times = mtime, mtime
        self._mode_mask = mode_mask
        self._folder_modes: dict[str, int] = {}

    def write(self, entries: list[ManifestEntry], in_place: Container[str] = ()) -> Steps:
        """The files of the packs that are `in_place` are there already. Datasets are left to the caller."""
        for entry in entries:
            kind = entry.get("kind", "file")
            if kind == "pack":
                yield from self._unpack(entry["hash"], entry["hash"] in in_place)
            elif kind == "file":
                yield from self._copy(entry)
            elif kind not in ("data", "carried"):
                self._make(entry["path"], kind, entry.get("mode", 0o755), entry.get("target", ""))
            yield None
        for path, mode in self._folder_modes.items():
            os.chmod(f"{self._root}/{path}", mode & 0o777 | 0o700)

    def link(self, path: str, target: str) -> None:
        os.symlink(target, self._place(path))

    def _make(self, path: str, kind: str, mode: int, target: str) -> None:
        if kind == "link":
            self.link(path, target)
        else:
            self._folder_modes[self._make_folders(split_inside(path))] = mode

    def _make_folders(self, parts: list[str]) -> str:
        path = ""
        for part in parts:
            path = f"{path}/{part}" if path else part
            # mkdir refuses a name that a staged link has taken, so nothing is ever written through a link.
            if path not in self.folders:
                os.mkdir(f"{self._root}/{path}")
                self.folders.add(path)
        return path

    def _place(self, path: str) -> str:
        parent, _, name = path.rpartition("/")
        if parent not in self.folders or name in ("", ".", "..") or path[0] == "/":
            self._make_folders(split_inside(path)[:-1])
        return f"{self._root}/{path}"

    def _unpack(self, digest: str, is_in_place: bool) -> Steps:
        with (yield from self._source.open(digest)) as file:
            index, data = file.readline(), memoryview(b"" if is_in_place else file.read())
        rows, offset = json.loads(index), 0
        self.files[digest] = [row[0] for row in rows if row[1] == "file"]
        for path, kind, mode, size, target in rows:
            if kind != "file":
                self._make(path, kind, mode, target)
            elif not is_in_place:
                rest, offset = data[offset : offset + size], offset + size
                if offset > len(data):
                    raise _damaged(digest)
                descriptor = self._create(path)
                try:
                    while rest:
                        rest = rest[os.write(descriptor, rest) :]
                    self._finish(descriptor, mode)
                finally:
                    os.close(descriptor)
        self._source.copied(digest, index)

    def _copy(self, entry: ManifestEntry) -> Steps:
        descriptor = self._create(entry["path"])
        self.files[""].append(entry["path"])
        try:
            for digest, offset, size in manifests.extents(entry):
                with (yield from self._source.open(digest)) as source:
                    while size:
                        if not (copied := _clone(source.fileno(), descriptor, offset, min(size, 8 << 20))):
                            raise _damaged(digest)
                        offset, size = offset + copied, size - copied
                        if copied >= 1 << 20:
                            yield None
                self._source.copied(digest)
            self._finish(descriptor, entry.get("mode", 0o644))
        finally:
            os.close(descriptor)

    def _create(self, path: str) -> int:
        return os.open(self._place(path), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)

    def _finish(self, descriptor: int, mode: int) -> None:
        os.fchmod(descriptor, mode & self._mode_mask)
        os.utime(descriptor, self._times)


def _damaged(digest: str) -> ValueError:
    return ValueError(f"the content {digest[:12]} is cut short")


def _clone(source: int, target: int, offset: int, size: int) -> int:
    """XFS, Btrfs and ZFS share the blocks. Elsewhere the kernel copies them, if it and the C library are new enough."""
    try:
        return os.copy_file_range(source, target, size, offset)
    except (AttributeError, OSError) as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise
        return os.write(target, os.pread(source, size, offset))
