"""Staged files, kept by the SHA-256 of their content."""

import hashlib
import os
import shutil
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from workbench.core.errors import InputError, Refused

Hash = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
Size = Annotated[int, Meta(ge=0)]


class Piece(Struct):
    hash: Hash
    offset: Size
    size: Size
    total: Size


class Content:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._incoming = folder / "incoming"
        shutil.rmtree(self._incoming, ignore_errors=True)
        self._incoming.mkdir(parents=True, exist_ok=True)

    def path(self, digest: str) -> Path:
        return self.folder / digest

    def missing(self, digests: list[str]) -> list[str]:
        return [digest for digest in digests if not self.path(digest).exists()]

    def put(self, sender: int, pieces: list[Piece], blob: bytes) -> None:
        """A file appears under its hash only when it is whole, verified and on disk."""
        position = 0
        try:
            for piece in pieces:
                self._append(sender, piece, blob[position : position + piece.size])
                position += piece.size
            folder = os.open(self.folder, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
        except OSError as error:
            raise Refused(f"The controller cannot store staged files in {self.folder}: {error.strerror}.") from None

    def discard_partial(self, sender: int) -> None:
        for partial in self._incoming.glob(f"{sender}-*"):
            partial.unlink(missing_ok=True)

    def _append(self, sender: int, piece: Piece, data: bytes) -> None:
        partial = self._incoming / f"{sender}-{piece.hash}"
        with partial.open("a+b" if piece.offset else "w+b") as file:
            if file.tell() != piece.offset:
                raise Refused("The controller restarted while files were being staged. Submit again.")
            file.write(data)
            if file.tell() < piece.total:
                return
            file.flush()
            os.fsync(file.fileno())
            file.seek(0)
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        if digest != piece.hash:
            partial.unlink()
            raise InputError("A file changed while it was being staged. Submit again.")
        partial.replace(self.path(digest))
