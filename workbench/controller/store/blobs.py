"""Staged files, kept by the SHA-256 of their content."""

import hashlib
import json
import os
import shutil
import threading
import time
from collections.abc import Callable, Container, Iterable
from pathlib import Path

from workbench.model.errors import InputError, Refused
from workbench.protocol.calls import Piece

UPLOAD_S = 24 * 3600
"""An upload that has led to no job for this long was given up."""


class Content:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._incoming = folder / "incoming"
        shutil.rmtree(self._incoming, ignore_errors=True)
        self._incoming.mkdir(parents=True, exist_ok=True)
        self._uploads: dict[str, tuple[float, set[str]]] = {}
        """By the token of a submission that is on its way: when it began, and the content that it counts on."""
        self._senders: dict[int, tuple[str, set[str]]] = {}
        """By connection: the token of its latest upload, and the content that has come with it."""
        self._spared: set[str] | None = None
        self._removing = threading.Lock()

    def path(self, digest: str) -> Path:
        return self.folder / digest

    def missing(self, digests: list[str]) -> list[str]:
        return [digest for digest in digests if not self.path(digest).exists()]

    def expect(self, sender: int, token: str, digests: list[str], is_submitted: Callable[[str], bool]) -> None:
        """Keep this content, whether it is here yet or not, for a submission that is still to come."""
        self._senders[sender] = token, set()
        self._forget_uploads(is_submitted)
        self._uploads.setdefault(token, (time.monotonic(), set()))[1].update(digests)
        with self._removing:
            if self._spared is not None:
                self._spared.update(digests)

    def give_up(self, sender: int) -> set[str]:
        """Count on nothing of this connection's upload any more. Return the content that it has added."""
        token, added = self._senders.get(sender, ("", set()))
        self._uploads.pop(token, None)
        self.discard_partial(sender)
        return added

    def _forget_uploads(self, is_submitted: Callable[[str], bool]) -> None:
        for token, (began, _) in list(self._uploads.items()):
            if time.monotonic() - began > UPLOAD_S or is_submitted(token):
                del self._uploads[token]

    def named_by(self, manifests: Iterable[str]) -> set[str]:
        """The manifests and all that they list."""
        named = set(manifests)
        for manifest in list(named):
            try:
                entries = json.loads(self.path(manifest).read_bytes())
            except FileNotFoundError:
                continue
            named.update(entry["hash"] for entry in entries if "hash" in entry)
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

    def put(self, sender: int, pieces: list[Piece], blob: bytes) -> list[str]:
        """A file appears under its hash only when it is whole, verified and on disk. Return those that did."""
        position, verified = 0, []
        try:
            for piece in pieces:
                if self._append(sender, piece, blob[position : position + piece.size]):
                    verified.append(piece.hash)
                    self._senders.get(sender, ("", set()))[1].add(piece.hash)
                position += piece.size
            folder = os.open(self.folder, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
        except OSError as error:
            raise Refused(f"The controller cannot store staged files in {self.folder}: {error.strerror}.") from None
        return verified

    def discard_partial(self, sender: int) -> None:
        self._senders.pop(sender, None)
        for partial in self._incoming.glob(f"{sender}-*"):
            partial.unlink(missing_ok=True)

    def _append(self, sender: int, piece: Piece, data: bytes) -> bool:
        partial = self._incoming / f"{sender}-{piece.hash}"
        with partial.open("a+b" if piece.offset else "w+b") as file:
            if file.tell() != piece.offset:
                raise Refused("The controller restarted while files were being staged. Submit again.")
            file.write(data)
            if file.tell() < piece.total:
                return False
            file.flush()
            os.fsync(file.fileno())
            file.seek(0)
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        if digest != piece.hash:
            partial.unlink()
            raise InputError("A file changed while it was being staged. Submit again.")
        partial.replace(self.path(digest))
        return True
