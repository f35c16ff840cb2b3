"""A task's staged files, from the filling of its sandbox until those that it left unchanged are dropped.

The attempt's `dropped` file is written before any goes. It lists the staged files that are an exception, and the
controller gives all the others from its own content.
"""

from __future__ import annotations

import json
import os
import stat
import threading
from contextlib import suppress

from ..records import Folder, Record
from . import datasets, eviction, manifests, spares
from .preparations import Holds, Steps
from .removal import remove
from .sandbox import Ask, Source, Tree, next_tick_ns

_BLOCK_BYTES = 4096
_WORTH_DROPPING_BYTES = 64 << 10


class StagedFiles:
    def __init__(self, folder: Folder, key: str, manifest: str, now: int) -> None:
        self._folder = folder
        self._key = key
        self._manifest = manifest
        self._sandbox = folder.attempt(key, "sandbox")
        self._spare = spares.closest(folder, manifest)
        self.mtime = self._spare.mtime if self._spare else now - 2
        """That of every staged file."""
        self.data: list[str] = []
        """The folders that hold the task's `--data`."""
        self._is_filled = False
        self._files: dict[str, list[str]] = {}
        self._inodes: dict[str, int] = {}
        self._filled_ns = 0

    def fill(self, holds: Holds, ask: Ask) -> Steps:
        source = Source(self._folder, self._manifest, ask)
        entries = yield from source.entries()
        tree, own = Tree(source, self._sandbox, self.mtime), {self._manifest, *manifests.hashes(entries)}
        in_place = self._spare.take(self._sandbox, own, tree.folders) if self._spare else set()
        copied = [entry for entry in entries if entry.get("kind") != "data"]
        if ask is not None:
            size = sum(entry.get("size", 0) for entry in copied if entry.get("hash") not in in_place)
            eviction.make_room(self._folder, size, lambda: manifests.closure(self._folder.content, self._manifest))
        else:
            self._folder.check_room(sum(entry.get("size", 0) for entry in copied))
        yield from tree.write(entries, in_place)
        for entry in entries:
            if entry.get("kind") == "data":
                self.data.append((yield from datasets.obtain(self._folder, holds, entry["hash"], ask, own)))
                tree.link(entry["path"], os.path.join(self.data[-1], entry["target"]).rstrip("/"))
        if sum(entry.get("size", 0) + entry.get("items", 1) * _BLOCK_BYTES for entry in copied) > _WORTH_DROPPING_BYTES:
            self._files = tree.files
            self._inodes = {path: os.lstat(f"{self._sandbox}/{path}").st_ino for path in tree.folders}
            self._filled_ns = next_tick_ns(self._sandbox)
        self._is_filled = True

    def drop_in_background(self) -> None:
        """It goes on beside the next task, and the supervisor's exit waits for it."""
        if self._files or not self._is_filled:
            threading.Thread(target=self.drop).start()

    def drop(self) -> None:
        """Once no process of the task is left."""
        with suppress(OSError, RecursionError):  # What stays only takes room, until gc.
            if not self._is_filled:
                remove(self._sandbox)
            elif self._files:
                self._drop_unchanged()

    def _drop_unchanged(self) -> None:
        files, self._files = self._files, {}
        folders = self._unmoved_folders()
        changed = {path for paths in files.values() for path in paths if not self._is_unchanged(path, folders)}
        mark = self._folder.attempt(self._key, "dropped")
        with open(f"{mark}.new", "w") as file:
            json.dump(sorted(changed), file)
            file.flush()
            os.fsync(file.fileno())  # Or a power cut could lose both the files and the word that they were dropped.
        os.rename(f"{mark}.new", mark)
        whole = {pack: paths for pack, paths in files.items() if pack and changed.isdisjoint(paths)}
        moved = spares.give(self._folder, self._sandbox, self._manifest, self.mtime, whole)
        for pack, paths in files.items():
            for path in () if pack in moved else paths:
                if path not in changed:
                    with suppress(FileNotFoundError, PermissionError):
                        os.unlink(f"{self._sandbox}/{path}")
        for path in sorted(spares.folders_of(files) & folders - {""}, reverse=True):
            with suppress(OSError):
                os.rmdir(f"{self._sandbox}/{path}")

    def _unmoved_folders(self) -> set[str]:
        """A file keeps its times when its folder is renamed, so it might stand where another was staged."""
        found: set[str] = set()
        for path, inode in sorted(self._inodes.items()):
            with suppress(OSError):
                status = os.lstat(f"{self._sandbox}/{path}".rstrip("/"))
                is_same = stat.S_ISDIR(status.st_mode) and status.st_ino == inode
                if is_same and (not path or path.rpartition("/")[0] in found):
                    found.add(path)
        return found

    def _is_unchanged(self, path: str, folders: set[str]) -> bool:
        try:
            status = os.lstat(f"{self._sandbox}/{path}")
        except OSError:
            return False
        is_as_made = status.st_ctime_ns < self._filled_ns and status.st_mtime == self.mtime
        return is_as_made and path.rpartition("/")[0] in folders


def exceptions(folder: Folder, record: Record) -> list[str] | None:
    """The staged files that the task changed or removed. None unless the others were dropped."""
    try:
        with open(folder.attempt(record["key"], "dropped"), "rb") as file:
            return list(json.load(file))
    except (FileNotFoundError, ValueError):
        return None
