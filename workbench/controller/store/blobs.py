"""Staged files, kept by the SHA-256 of their content."""

import errno
import hashlib
import os
import shutil
import threading
import time
from collections import deque
from collections.abc import Callable, Container, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from workbench.controller.store.durable import flush
from workbench.model.errors import InputError, Refused
from workbench.protocol.calls import Piece
from workbench.runner.files import manifests as manifest_format
from workbench.runner.frames import reuse_memory

UPLOAD_S = 24 * 3600
"""An upload that has led to no job for this long was given up."""
_FLUSHERS = 4
_MOST_UNFLUSHED = 64


class DiskFull(Refused):
    """It may work once someone has made room."""


class _Sender:
    """What one connection is uploading."""

    def __init__(self) -> None:
        self.token = ""
        self.user: str | None = None
        self.added: set[str] = set()
        self.hashers: dict[str, hashlib._Hash] = {}
        """For content that has begun to arrive."""
        self.flushes: deque[Future[None]] = deque()


class Content:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._incoming = folder / "incoming"
        shutil.rmtree(self._incoming, ignore_errors=True)
        self._incoming.mkdir(parents=True, exist_ok=True)
        self._uploads: dict[str, tuple[float, set[str]]] = {}
        """By the token of a submission that is on its way: when it began, and the content that it counts on."""
        self._senders: dict[int, _Sender] = {}
        self._flushers = ThreadPoolExecutor(_FLUSHERS, "flush content")
        self._spared: set[str] | None = None
        self._removing = threading.Lock()

    def path(self, digest: str) -> Path:
        return self.folder / digest

    def missing(self, digests: list[str]) -> list[str]:
        return [digest for digest in digests if not self.path(digest).exists()]

    def expect(self, sender: int, token: str, digests: list[str], is_submitted: Callable[[str], bool]) -> None:
        """Keep this content, whether it is here yet or not, for a submission that is still to come."""
        upload = self._senders.setdefault(sender, _Sender())
        upload.token, upload.added = token, set()
        self._forget_uploads(is_submitted)
        self._uploads.setdefault(token, (time.monotonic(), set()))[1].update(digests)
        with self._removing:
            if self._spared is not None:
                self._spared.update(digests)

    def expects(self, token: str) -> bool:
        return token in self._uploads

    def give_up(self, sender: int) -> set[str]:
        """Count on nothing of this connection's upload any more. Return the content that it has added."""
        upload = self._senders.get(sender) or _Sender()
        self._uploads.pop(upload.token, None)
        self.discard_partial(sender)
        return upload.added

    def _forget_uploads(self, is_submitted: Callable[[str], bool]) -> None:
        for token, (began, _) in list(self._uploads.items()):
            if time.monotonic() - began > UPLOAD_S or is_submitted(token):
                del self._uploads[token]

    def named_by(self, manifests: Iterable[str]) -> set[str]:
        """The manifests and all that they list."""
        named = set(manifests)
        for manifest in list(named):
            # One that cannot be read starts no task, and must not stop the clearing of all the rest.
            with suppress(FileNotFoundError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
                named |= manifest_format.closure(self.path, manifest)
        return named

    def begin_gc(self, is_submitted: Callable[[str], bool]) -> None:
        """Call it before working out what is needed. Whatever an upload counts on from now on survives this gc."""
        self._forget_uploads(is_submitted)
        self._spared = {digest for _, digests in self._uploads.values() for digest in digests}

    def remove_unused(
        self, needed: set[str], before: float, *, dry_run: bool, among: Container[str] | None = None
    ) -> int:
        """Remove what is not needed and came `before` that instant. Return the bytes freed."""
        freed = 0
        for path in self.folder.iterdir():
            if path.name in needed or path == self._incoming or (among is not None and path.name not in among):
                continue
            with self._removing:
                found = path.stat()
                if self._spared is not None and path.name not in self._spared and found.st_mtime <= before:
                    freed += found.st_size
                    if not dry_run:
                        path.unlink()
        with self._removing:
            self._spared = None
        return freed

    def incoming_bytes(self, user: str) -> int:
        """What a member has begun to send. All that is whole has its place when this returns."""
        total = 0
        for sender, upload in list(self._senders.items()):
            if upload.user == user:
                wait(list(upload.flushes))
                for partial in self._incoming.glob(f"{sender}-*"):
                    with suppress(FileNotFoundError):
                        total += partial.stat().st_size
        return total

    def put(
        self, sender: int, pieces: list[Piece], blob: bytes, more: bool = False, user: str | None = None
    ) -> list[str]:
        """Content appears under its hash only when it is whole, verified and on disk. Return what was verified.

        With `more`, it may still be on its way to the disk.
        """
        reuse_memory(8)
        upload, rest, verified = self._senders.setdefault(sender, _Sender()), memoryview(blob), []
        upload.user = user
        try:
            for piece in pieces:
                if self._append(sender, upload, piece, rest[: piece.size]):
                    verified.append(piece.hash)
                    upload.added.add(piece.hash)
                rest = rest[piece.size :]
            while len(upload.flushes) > (_MOST_UNFLUSHED if more else 0):
                upload.flushes.popleft().result()
            if not more:
                flush(self.folder)
        except OSError as error:
            wait(upload.flushes)
            upload.flushes.clear()
            kind = DiskFull if error.errno in (errno.ENOSPC, errno.EDQUOT) else Refused
            raise kind(f"The controller cannot store staged files in {self.folder}: {error.strerror}.") from None
        return verified

    def discard_partial(self, sender: int) -> None:
        self._senders.pop(sender, None)
        for partial in self._incoming.glob(f"{sender}-*"):
            partial.unlink(missing_ok=True)

    def _append(self, sender: int, upload: _Sender, piece: Piece, data: memoryview) -> bool:
        partial = self._incoming / f"{sender}-{piece.hash}"
        if not piece.offset:
            upload.hashers[piece.hash] = hashlib.sha256()
        with partial.open("ab" if piece.offset else "wb") as file:
            if file.tell() != piece.offset or piece.hash not in upload.hashers:
                raise Refused("The controller restarted while files were being staged. Submit again.")
            file.write(data)
        upload.hashers[piece.hash].update(data)
        if piece.offset + len(data) < piece.total:
            return False
        if upload.hashers.pop(piece.hash).hexdigest() != piece.hash:
            partial.unlink()
            wait(upload.flushes)
            raise InputError("A file changed while it was being staged. Submit again.")
        whole = partial.replace(self._incoming / f"whole-{os.urandom(8).hex()}")  # It outlasts the connection.
        upload.flushes.append(self._flushers.submit(self._install, whole, piece.hash))
        return True

    def _install(self, whole: Path, digest: str) -> None:
        try:
            flush(whole)
            whole.replace(self.path(digest))
        except OSError:
            whole.unlink(missing_ok=True)
            raise
