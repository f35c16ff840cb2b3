"""Sends and receives a task's checkpoint folder, in bounded chunks. These calls may block, so they run in threads.

A copy that has arrived whole carries a stamp, which names the attempt that it follows. A copy with the stamp that is
asked for is never replaced, so repeating a migration cannot touch the folder of a task that has resumed.
"""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from typing import Iterator, List, Tuple

from ..frames import Message
from ..messages import CheckpointPiece
from ..records import Folder
from .removal import remove
from .sandbox import split_inside

_CHUNK_BYTES = 1 << 20
_CHUNK_PIECES = 256

Chunk = Tuple[List[CheckpointPiece], bytes]


class Checkpoints:
    """Each try at a copy has an id, so that late calls of an abandoned one do no harm. Only one thread may `write`."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._leaving: dict[str, tuple[str, Iterator[Chunk]]] = {}
        self._arriving: dict[str, _Arrival] = {}

    def has(self, task: str, stamp: str | None) -> bool:
        """Without a stamp, any will do."""
        place = self._folder.checkpoint(task)
        try:
            if stamp is None:
                return stat.S_ISDIR(os.stat(place).st_mode)
            with open(f"{place}.stamp") as file:
                return file.read() == stamp and os.path.isdir(place)
        except FileNotFoundError:
            return False

    def read(self, call: Message) -> Chunk:
        """The next chunk. One with no pieces is the end."""
        task = call["task"]
        if call["first"]:
            self._leaving[task] = call["copy"], _chunks(self._folder.checkpoint(task))
        copy, chunks = self._leaving.get(task, (None, iter(())))
        if copy != call["copy"]:
            raise ValueError("the copy was interrupted")
        chunk = next(chunks, None)
        if chunk is None:
            del self._leaving[task]
        return chunk or ([], b"")

    def write(self, call: Message, blob: bytes) -> int:
        """Return the bytes stored. A chunk with no pieces ends the copy, which then replaces any older one."""
        task = call["task"]
        if call["first"]:
            self._arriving[task] = _Arrival(call["copy"], self._folder.checkpoint(task))
        arrival = self._arriving.get(task)
        if arrival is None or arrival.copy != call["copy"]:
            raise ValueError("the copy was interrupted")
        try:
            if call["pieces"]:
                arrival.add(call["pieces"], blob)
                return len(blob)
            if not self.has(task, call["stamp"]):
                arrival.install(call["stamp"])
        except (OSError, ValueError):
            self._forget(task)
            raise
        self._forget(task)
        return 0

    def _forget(self, task: str) -> None:
        remove(self._arriving.pop(task).root)


class _Arrival:
    def __init__(self, copy: str, place: str) -> None:
        self.copy = copy
        self.root = f"{place}.incoming"
        self._place = place
        self._folder_modes: dict[str, int] = {}
        remove(self.root)
        os.mkdir(self.root)

    def add(self, pieces: list[CheckpointPiece], blob: bytes) -> None:
        rest = memoryview(blob)
        for piece in pieces:
            path = "/".join([self.root, *split_inside(piece["path"])])
            parent = os.path.dirname(path)
            if parent != self.root and parent not in self._folder_modes:  # So nothing is written through a link.
                raise ValueError(f"the path {piece['path']!r} does not lie inside the checkpoint")
            if piece["kind"] == "folder":
                os.mkdir(path)
                self._folder_modes[path] = piece["mode"]
            elif piece["kind"] == "link":
                os.symlink(piece["target"], path)
            else:
                _append(path, piece, rest[: piece["length"]])
                rest = rest[piece["length"] :]

    def install(self, stamp: str) -> None:
        """The stamp comes last, so a crash on the way leaves a folder that is copied again before it is used."""
        for path in sorted(self._folder_modes, reverse=True):
            os.chmod(path, self._folder_modes[path])
        older = f"{self._place}.older"
        remove(older)
        with suppress(FileNotFoundError):
            os.rename(self._place, older)
        os.rename(self.root, self._place)
        with open(f"{self._place}.stamp", "w") as file:
            file.write(stamp)
        remove(older)


def _append(path: str, piece: CheckpointPiece, data: memoryview) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600), "ab") as file:
        file.write(data)
        if piece["last"]:
            file.flush()
            os.fchmod(file.fileno(), piece["mode"])
            os.utime(file.fileno(), ns=(piece["mtime_ns"], piece["mtime_ns"]))  # Programs pick the newest file.


def _chunks(root: str) -> Iterator[Chunk]:
    """Small files share a chunk, and a large one spans many."""
    pieces: list[CheckpointPiece] = []
    blob = bytearray()
    for piece, data in _pieces(root, ""):
        if len(pieces) == _CHUNK_PIECES or len(blob) + len(data) > _CHUNK_BYTES:
            yield pieces, bytes(blob)
            pieces, blob = [], bytearray()
        pieces.append(piece)
        blob += data
    if pieces:
        yield pieces, bytes(blob)


def _pieces(root: str, prefix: str) -> Iterator[tuple[CheckpointPiece, bytes]]:
    """Sockets, pipes and devices hold nothing to carry."""
    for name in os.listdir(f"{root}/{prefix}"):
        path = prefix + name
        status = os.lstat(f"{root}/{path}")
        mode = status.st_mode & 0o777
        if stat.S_ISLNK(status.st_mode):
            yield {"path": path, "kind": "link", "target": os.readlink(f"{root}/{path}")}, b""
        elif stat.S_ISDIR(status.st_mode):
            yield {"path": path, "kind": "folder", "mode": mode}, b""
            yield from _pieces(root, f"{path}/")
        elif stat.S_ISREG(status.st_mode):
            whole: CheckpointPiece = {"path": path, "kind": "file", "mode": mode, "mtime_ns": status.st_mtime_ns}
            with open(f"{root}/{path}", "rb") as file:
                last = False
                while not last:
                    data = file.read(_CHUNK_BYTES)
                    last = len(data) < _CHUNK_BYTES
                    yield {**whole, "length": len(data), "last": last}, data
