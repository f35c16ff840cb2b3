"""`--read-only`. The connection is what refuses changes; hiding their keys is only a courtesy."""

import re
from typing import Any

from textual.binding import Binding

from workbench.client.client import Client
from workbench.client.connection.connection import Connection
from workbench.model.errors import Refused

REFUSAL = "This is read-only, so nothing was changed. To make changes, start workbench without --read-only."

READS = frozenset(
    {
        *("status", "changes", "events", "hosts", "offers", "leases", "jobs", "tasks", "services", "service_tasks"),
        *("show", "why", "usage", "read_log", "policy_show"),
    }
)
"""Any other operation is refused, so a new one is safe until it is listed. Trying a policy runs it, so it is not."""

_CHANGING_ID = re.compile(
    r"(submit|controller)\..*|policy\.(edit|try|outside|fill|go_back|load|discard)"
    r"|.*[._](apply|book|clone|collect|drain|extend|file|launch|modify|scale|shell|submit)"
)


def makes_changes(binding: Binding) -> bool:
    """Every `Action` does, and so do the keys that open a form or a shell."""
    return binding.action.startswith("act(") or bool(_CHANGING_ID.fullmatch(binding.id or ""))


class _ReadOnlyConnection(Connection):
    def call(
        self, operation: str, arguments: dict[str, Any], blob: bytes = b"", *, repeatable: bool
    ) -> tuple[bytes, bytes]:
        if operation not in READS:
            raise Refused(REFUSAL)
        return super().call(operation, arguments, blob, repeatable=repeatable)

    def ensure_running(self) -> None:
        """A controller that starts launches waiting jobs, which is a change."""
        if not self.is_running():
            raise Refused("No controller is running, and --read-only starts none. `workbench up` does.")


class ReadOnlyClient(Client):
    def __init__(self, cluster: str | None) -> None:
        super().__init__(cluster, start=False)
        self._connection = _ReadOnlyConnection(self._cluster, start=False, tunnel=self._connection.tunnel)
