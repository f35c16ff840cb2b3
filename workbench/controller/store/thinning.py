"""Drop old records from the store, a few at a time. What `usage` adds up stays."""

import sqlite3

from workbench.controller.store import usage

RECEIPTS_SCHEMA = """
CREATE TABLE IF NOT EXISTS receipts (token TEXT PRIMARY KEY, lease INTEGER NOT NULL, at REAL NOT NULL) WITHOUT ROWID;
"""
RECEIPT_S = 7 * 24 * 3600
"""A client repeats a call only while it waits for the answer."""
ROWS_A_STEP = 2000
JOBS_A_STEP = 200

_OF_A_JOB = ("tasks", "samples", "task_metrics", "collected")
"""The tables whose rows go with their job."""


def step(db: sqlite3.Connection, now: float, before: float | None) -> bool:
    """One short transaction. False once nothing is left to drop. With no `before`, only receipts expire."""
    with db:
        db.execute("BEGIN IMMEDIATE")
        db.execute("DELETE FROM receipts WHERE at < ?", (now - RECEIPT_S,))
        if before is None:
            return False
        db.execute("DELETE FROM meta WHERE key GLOB 'receipt *'")  # Those of release 0.1, which have no date.
        leases = "DELETE FROM leases WHERE id IN (SELECT id FROM leases WHERE ended_at < ? LIMIT ?)"
        return bool(
            db.execute(leases, (before, ROWS_A_STEP)).rowcount
            or _drop_jobs(db, before)
            or usage.thin(db, int(before), ROWS_A_STEP)
        )


def _drop_jobs(db: sqlite3.Connection, before: float) -> bool:
    """Only those whose files were cleared. Each leaves its token, by which a host that was away is cleared later."""
    query = "SELECT id FROM jobs WHERE ended_at < ? AND EXISTS (SELECT 1 FROM cleared WHERE job = jobs.id) LIMIT ?"
    jobs, dropped = db.execute(query, (before, JOBS_A_STEP)).fetchall(), 0
    for (job,) in jobs:
        dropped += sum(db.execute(f"DELETE FROM {table} WHERE job = ?", (job,)).rowcount for table in _OF_A_JOB)
        db.execute("DELETE FROM jobs WHERE id = ?", (job,))
        db.execute("UPDATE requests SET request = '{}' WHERE job = ?", (job,))
        if dropped >= ROWS_A_STEP:
            break
    return bool(jobs)
