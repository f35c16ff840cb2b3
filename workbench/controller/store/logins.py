"""How each member's last login to each host went."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from workbench.model.errors import Refused

SCHEMA = (
    "CREATE TABLE IF NOT EXISTS logins (user TEXT, host TEXT, problem TEXT, PRIMARY KEY (user, host)) WITHOUT ROWID;"
)


class Logins:
    def __init__(self, rows: Callable[..., list[Any]]) -> None:
        self._rows = rows

    def note(self, user: str, host: str, problem: str | None) -> None:
        with suppress(Refused):  # It is only shown, so a full disk must not fail the login.
            if self._rows("SELECT problem FROM logins WHERE user = ? AND host = ?", user, host) != [(problem,)]:
                self._rows("INSERT OR REPLACE INTO logins VALUES (?, ?, ?)", user, host, problem)

    def of(self, user: str) -> dict[str, str | None]:
        """By host: what went wrong, or None."""
        return dict(self._rows("SELECT host, problem FROM logins WHERE user = ?", user))
