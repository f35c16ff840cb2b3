"""Remembers the hashes of files on this machine, so that what has not changed is not read again."""

import os
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress

from workbench.formats.locations import cache_folder

_KEPT_DAYS = 90


def recall(keys: Sequence[bytes]) -> dict[bytes, list[str]]:
    found: dict[bytes, list[str]] = {}
    with suppress(OSError, sqlite3.Error), _opened() as db:
        for key in keys:
            if row := db.execute("SELECT hashes, day FROM known WHERE key = ?", [key]).fetchone():
                found[key] = row[0].split()
                if row[1] != _today():
                    db.execute("UPDATE known SET day = ? WHERE key = ?", [_today(), key])
    return found


def remember(hashes: Mapping[bytes, Sequence[str]]) -> None:
    with suppress(OSError, sqlite3.Error), _opened() as db:
        db.execute("DELETE FROM known WHERE day < ?", [_today() - _KEPT_DAYS])
        rows = ((key, " ".join(each), _today()) for key, each in hashes.items())
        db.executemany("INSERT OR REPLACE INTO known VALUES (?, ?, ?)", rows)


def forget(digest: str) -> None:
    with suppress(OSError, sqlite3.Error), _opened() as db:
        db.execute("DELETE FROM known WHERE instr(hashes, ?)", [digest])


def _today() -> int:
    return int(time.time() // 86400)


@contextmanager
def _opened() -> Iterator[sqlite3.Connection]:
    folder = cache_folder()
    os.makedirs(folder, mode=0o700, exist_ok=True)
    with closing(sqlite3.connect(f"{folder}/hashes.db", timeout=1)) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS known (key BLOB PRIMARY KEY, hashes TEXT, day INTEGER) WITHOUT ROWID")
        yield db
