"""The notices that wait to be sent, and where each member wants theirs."""

import sqlite3
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import msgspec

from workbench.core.state import Changes, State
from workbench.model.notices import Route

SCHEMA = """
CREATE TABLE IF NOT EXISTS outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT, user TEXT NOT NULL, address TEXT NOT NULL, at REAL NOT NULL, text TEXT
);
CREATE INDEX IF NOT EXISTS outbox_by_address ON outbox (user, address);
CREATE TABLE IF NOT EXISTS notice_routes (user TEXT PRIMARY KEY, record BLOB NOT NULL) WITHOUT ROWID;
"""
MOST_WAITING = 1000
"""For one address. Beyond it, the oldest are dropped."""


class Recipient(NamedTuple):
    user: str
    """Empty for an address of the cluster file."""
    address: str


class Notice(NamedTuple):
    recipient: Recipient
    at: float
    text: str


class Outbox:
    def __init__(self, rows: Callable[..., list[Any]]) -> None:
        self._rows = rows
        self.notices_for: Callable[[State, Changes], list[Notice]] = lambda *_: []

    def write(self, db: sqlite3.Connection, state: State, changes: Changes) -> None:
        """In the transaction of the events that they tell of, so that a crash loses none and invents none."""
        if notices := self.notices_for(state, changes):
            rows = [(*each.recipient, each.at, each.text) for each in notices]
            db.executemany("INSERT INTO outbox (user, address, at, text) VALUES (?, ?, ?, ?)", rows)
            db.executemany(
                "DELETE FROM outbox WHERE id IN "
                "(SELECT id FROM outbox WHERE user = ? AND address = ? ORDER BY id DESC LIMIT -1 OFFSET ?)",
                [(*each, MOST_WAITING) for each in {notice.recipient for notice in notices}],
            )

    def counts(self) -> dict[Recipient, int]:
        rows = self._rows("SELECT user, address, count(*) FROM outbox GROUP BY 1, 2")
        return {Recipient(user, address): count for user, address, count in rows}

    def waiting(self, recipient: Recipient) -> list[tuple[int, float, str]]:
        return self._rows("SELECT id, at, text FROM outbox WHERE user = ? AND address = ? ORDER BY id", *recipient)

    def remove(self, recipient: Recipient, ids: Iterable[int]) -> None:
        """With all that are older."""
        self._rows("DELETE FROM outbox WHERE user = ? AND address = ? AND id <= ?", *recipient, max(ids))

    def routes(self) -> dict[str, Route]:
        rows = self._rows("SELECT user, record FROM notice_routes")
        return {user: msgspec.json.decode(record, type=Route) for user, record in rows}

    def set_route(self, user: str, route: Route) -> None:
        self._rows("INSERT OR REPLACE INTO notice_routes VALUES (?, ?)", user, msgspec.json.encode(route))

    def discard(self, recipient: Recipient) -> None:
        self._rows("DELETE FROM outbox WHERE user = ? AND address = ?", *recipient)
