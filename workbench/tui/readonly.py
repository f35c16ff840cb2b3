"""`--read-only`. The connection is what refuses changes; hiding their keys is only a courtesy."""

import re
from typing import TypeVar

from textual.binding import Binding

from workbench.client.client import Client
from workbench.client.connection.connection import Connection
from workbench.model.errors import Refused
from workbench.protocol.calls import Call, Query

REFUSAL = "This is read-only, so nothing was changed. To make changes, start workbench without --read-only."

R = TypeVar("R")

_CHANGING_ID = re.compile(
    r"(submit|controller)\..*|policy\.(edit|try|outside|fill|go_back|load|discard)"
    r"|.*[._](apply|book|clone|collect|drain|extend|file|forward|launch|modify|rerun|scale|shell|submit)"
)


def makes_changes(binding: Binding) -> bool:
    """Every `Action` does, and so do the keys that open a form or a shell."""
    return binding.action.startswith("act(") or bool(_CHANGING_ID.fullmatch(binding.id or ""))


class _ReadOnlyConnection(Connection):
    def call_for_bytes(self, call: Call[R], blob: bytes = b"") -> tuple[R, bytes]:
        if not isinstance(call, Query):
            raise Refused(REFUSAL)
        return super().call_for_bytes(call, blob)

    def ensure_running(self) -> None:
        """A controller that starts launches waiting jobs, which is a change."""
        if not self.is_running():
            raise Refused("No controller is running, and --read-only starts none. `workbench up` does.")


class ReadOnlyClient(Client):
    def __init__(self, cluster: str | None) -> None:
        super().__init__(cluster, start=False)
        self._connection = _ReadOnlyConnection(self._cluster, start=False, tunnel=self._connection.tunnel)
