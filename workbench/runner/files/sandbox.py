"""Fills a sandbox from a manifest."""

from __future__ import annotations

import errno
import os
from typing import Container, Iterator

from ..messages import ManifestEntry
from ..records import Folder
from . import manifests


def read_manifest(folder: Folder, digest: str) -> list[ManifestEntry]:
    return manifests.expand(folder.content, digest)


def split_inside(path: str) -> list[str]:
    """The parts of a relative path that cannot lead out of its folder."""
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if path.startswith("/") or ".." in parts or not parts:
        raise ValueError(f"the path {path!r} does not lie inside the task's folder")
    return parts


def fill(folder: Folder, digest: str, sandbox: str, mtime: int) -> Iterator[None]:
    """Copy in small steps, so that the caller can hear orders between them.

    Every file gets the same `mtime`, by which the files that the task changes are told apart afterwards.
    """
    entries = manifests.load(folder.content, digest)
    folder.check_room(sum(entry.get("size", 0) for entry in entries))
    yield from Tree(folder.content, sandbox, mtime).write(entries)


class Tree:
    """A folder that is being filled. `folders` are those in it that were made here, so none of them is a link."""

    def __init__(self, path_of: manifests.PathOf, root: str, mtime: int, mode_mask: int = 0o777) -> None:
        self.folders = {""}
        self._path_of = path_of
        self._root = root
        self._times = mtime, mtime
        self._mode_mask = mode_mask
        self._folder_modes: dict[str, int] = {}

    def write(self, entries: list[ManifestEntry], in_place: Container[str] = ()) -> Iterator[None]:
        """The files of the packs that are `in_place` are there already."""
        for entry in entries:
            kind = entry.get("kind", "file")
            if kind == "pack":
                self._unpack(entry["hash"], entry["hash"] in in_place)
            elif kind == "file":
                yield from self._copy(entry)
            else:
                self._make(entry["path"], kind, entry.get("mode", 0o755), entry.get("target", ""))
            yield
        for path, mode in self._folder_modes.items():
            os.chmod(f"{self._root}/{path}", mode & 0o777 | 0o700)

    def _make(self, path: str, kind: str, mode: int, target: str) -> None:
        if kind == "link":
            os.symlink(target, self._place(path))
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

    def _unpack(self, digest: str, is_in_place: bool) -> None:
        rows, offset = manifests.pack_index(self._path_of, digest)
        with open(self._path_of(digest), "rb") as file:
            data = memoryview(b"" if is_in_place else file.read())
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

    def _copy(self, entry: ManifestEntry) -> Iterator[None]:
        descriptor = self._create(entry["path"])
        try:
            for digest, offset, size in manifests.extents(entry):
                with open(self._path_of(digest), "rb", buffering=0) as source:
                    while size:
                        if not (copied := _clone(source.fileno(), descriptor, offset, min(size, 8 << 20))):
                            raise _damaged(digest)
                        offset, size = offset + copied, size - copied
                        if copied >= 1 << 20:
                            yield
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
