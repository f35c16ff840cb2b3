"""The values of live jobs' secrets. They lie beside the store, whose log, free pages and backups would keep them."""

import os
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

import msgspec

from workbench.controller.store.durable import flush
from workbench.model.errors import Refused


class Secrets:
    """A file for each job, named by its token."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def keep(self, token: str, values: dict[str, str]) -> None:
        """They are on disk when this returns, so that the job can be committed."""
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            with open(self._folder / token, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(msgspec.json.encode(values))
                file.flush()
                os.fsync(file.fileno())
            flush(self._folder)
        except OSError as error:
            self.erase(token)
            raise Refused(f"The controller cannot keep secrets in {self._folder}: {error.strerror}.") from None

    def of(self, token: str) -> dict[str, str]:
        try:
            return msgspec.json.decode((self._folder / token).read_bytes(), type=dict[str, str])
        except (OSError, msgspec.DecodeError):
            return {}

    def erase(self, token: str) -> None:
        with suppress(OSError):
            (self._folder / token).unlink()

    def erase_all_but(self, tokens: Container[str]) -> None:
        """A crash may fall between a commit and what goes with it here."""
        for path in self._folder.glob("*"):
            if path.name not in tokens:
                self.erase(path.name)
