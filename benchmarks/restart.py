"""Starting the controller on a store with a long history, beside an empty one."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing

from benchmarks.measuring import Row, lab, medians, wall_s
from tests.lab import Lab

JOBS, TASKS_EACH = 10_000, 100
HOST = {"n1": {"transport": "simulated", "cpus": 16}}
COPIES = f"WITH RECURSIVE copy(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copy WHERE n < {JOBS - 1})"


def measure() -> Iterator[Row]:
    with lab(HOST) as empty, lab(HOST) as full:
        _fill(full)
        full_s, empty_s = medians(7, lambda: _restart_s(full), lambda: _restart_s(empty))
    yield Row(
        f"Restart with {JOBS * TASKS_EACH:,} finished tasks", 1000 * full_s, "ms", "an empty store", 1000 * empty_s, 2
    )


def _restart_s(ours: Lab) -> float:
    ours.client.down()
    return wall_s(ours.client.status)


def _fill(ours: Lab) -> None:
    """One job is run, and its rows are copied under other ids."""
    ours.wait(ours.client.submit(["true"], array=f"1-{TASKS_EACH}"))
    ours.client.down()
    with closing(sqlite3.connect(ours.state_dir / "store.db")) as db, db:
        (leases,) = db.execute("SELECT max(id) FROM leases").fetchone()
        shifts = {
            "jobs": {"id": "id + n"},
            "requests": {"job": "job + n", "token": "token || n"},
            "tasks": {"job": "job + n"},
            "leases": {"id": f"id + n * {leases}"},
        }
        for table, shifted in shifts.items():
            columns = ", ".join(shifted.get(row[1], row[1]) for row in db.execute(f"PRAGMA table_info({table})"))
            db.execute(f"{COPIES} INSERT INTO {table} SELECT {columns} FROM copy, {table}")
        db.executemany("UPDATE meta SET value = ? WHERE key = ?", [(JOBS, "last_job"), (JOBS * leases, "last_lease")])
        assert db.execute("SELECT count(*) FROM tasks").fetchone() == (JOBS * TASKS_EACH,)
