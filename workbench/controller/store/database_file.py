"""Make the store's file, and look at one without changing a byte of it."""

import sqlite3
from contextlib import closing
from pathlib import Path

from workbench.controller.store.durable import flush
from workbench.model.errors import Refused

FULLY_CHECKED_BYTES = 16 * 2**20
"""Of a larger store only the first row of each table is read, so that history does not slow the start."""


def create(path: Path, script: str) -> None:
    """It gets its name only when it is whole, so an empty or half-made store is always a damaged one."""
    if _size(_log_of(path)):
        raise damaged(path, f"it is missing, but {_log_of(path).name} is still there")
    draft = path.with_name(f"{path.name}.new")
    draft.unlink(missing_ok=True)
    try:
        with closing(sqlite3.connect(draft, isolation_level=None)) as db:
            db.executescript(f"PRAGMA journal_mode = OFF; BEGIN; {script} COMMIT;")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    flush(path.parent)


def open_to_read(path: Path) -> sqlite3.Connection:
    """It makes no file and needs no room. It takes no lock either, so the caller must hold the controller's."""
    if not _size(path):
        raise damaged(path, "it is empty")
    options = "vfs=unix-none" if _size(_log_of(path)) else "immutable=1"
    db = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro&{options}", uri=True, isolation_level=None)
    db.execute("PRAGMA locking_mode = EXCLUSIVE")
    return db


def check(path: Path, db: sqlite3.Connection, newest_version: int) -> None:
    tables = [name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
    version = db.execute("PRAGMA user_version").fetchone()[0]
    if version < 1 or not {"meta", "jobs"} <= set(tables):
        raise Refused(
            f"{path} is not a Workbench store. Move it away, or choose another state_dir; it was not touched."
        )
    if version > newest_version:
        raise Refused(f"{path} was written by a newer Workbench. Upgrade this one; the store was not touched.")
    # A checkpoint that ran out of room may leave part of a page, whose whole is still in the log.
    if _size(path) % db.execute("PRAGMA page_size").fetchone()[0] and not _size(_log_of(path)):
        raise damaged(path, "it was cut short")
    if _size(path) > FULLY_CHECKED_BYTES:
        for table in tables:
            name = table.replace('"', '""')
            db.execute(f'SELECT * FROM "{name}" LIMIT 1').fetchall()
    elif (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
        raise damaged(path, verdict.splitlines()[-1])


def open_to_write(path: Path, *, alone: bool) -> sqlite3.Connection:
    """With `alone`, the log's index stays in memory, which needs no room but keeps other readers out."""
    db = sqlite3.connect(path, isolation_level=None)
    try:
        db.execute(f"PRAGMA locking_mode = {'EXCLUSIVE' if alone else 'NORMAL'}")
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")
        db.execute("SELECT 1 FROM meta LIMIT 1").fetchall()
    except sqlite3.Error:
        db.close()
        raise
    return db


def is_disk_trouble(error: sqlite3.Error) -> bool:
    """As opposed to something wrong inside the file."""
    codes = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY)
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in codes


def damaged(path: Path, why: object) -> Refused:
    return Refused(
        f"{path} is damaged: {why}. It was not touched. Restore it from a backup, "
        f"or move {path.name}* away to start afresh, which forgets every job."
    )


def _log_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-wal")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
