"""Which staged content each member has sent. A hash gives a member nothing that they did not upload themselves."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from workbench.controller.store.blobs import Content
from workbench.model.errors import Refused
from workbench.protocol.calls import Piece
from workbench.runner.files import manifests


class BlobOwners:
    """An empty file for each member and hash. All of it touches the disk, so call it in a thread."""

    def __init__(self, content: Content) -> None:
        self._content = content
        self._folder = content.folder.with_name("holdings")
        self._at_most: dict[str, int] = {}
        """The bytes that a member had when they were last counted, and all that they have sent since."""

    def bytes_of(self, user: str, exact_above: int) -> int:
        """Counting looks at every file, so it is done only when the answer may be above `exact_above`."""
        if self._at_most.get(user, exact_above + 1) > exact_above:
            total = self._content.incoming_bytes(user)
            for mark in self._own(user).glob("*"):
                with suppress(FileNotFoundError):
                    total += self._content.path(mark.name).stat().st_size
            self._at_most[user] = total
        return self._at_most[user]

    def missing(self, user: str, digests: Iterable[str]) -> list[str]:
        own = self._own(user)
        return [each for each in digests if not ((own / each).exists() and self._content.path(each).exists())]

    def put(self, user: str, sender: int, pieces: list[Piece], blob: bytes, more: bool) -> None:
        if user in self._at_most:
            self._at_most[user] += len(blob)
        verified = self._content.put(sender, pieces, blob, more, user)
        try:
            self._own(user).mkdir(parents=True, exist_ok=True)
            for digest in verified:
                (self._own(user) / digest).touch()
        except OSError as error:
            raise Refused(f"The controller cannot store staged files in {self._folder}: {error.strerror}.") from None

    def check_sent(self, user: str, manifest: str) -> None:
        for dataset in self._check_one(user, manifest):
            self._check_one(user, dataset)

    def _check_one(self, user: str, manifest: str) -> list[str]:
        """Return the datasets that it names."""
        if not self.missing(user, [manifest]):
            digests, datasets = self._listed_in(manifest)
            if not self.missing(user, digests):
                return datasets
        raise Refused("The staged files did not reach the controller. Submit again.")

    def forget_cleared(self) -> None:
        for mark in self._folder.glob("*/*"):
            if not self._content.path(mark.name).exists():
                mark.unlink(missing_ok=True)

    def _listed_in(self, manifest: str) -> tuple[list[str], list[str]]:
        try:
            digests = manifests.hashes(entries := manifests.load(self._content.path, manifest))
            if all(len(bytes.fromhex(each)) == 32 and len(each) == 64 for each in digests):
                return digests, list(dict.fromkeys(manifests.datasets(entries) + manifests.carried(entries)))
        except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
            pass
        raise Refused("The list of staged files is damaged. Submit again.")

    def _own(self, user: str) -> Path:
        return self._folder / quote(os.fsencode(user), safe="")
