"""The store's record of whose results were collected, whose files were cleared, and which hosts have caught up."""

import sqlite3
from collections.abc import Iterable
from datetime import UTC, datetime

from workbench.model.errors import Refused

SCHEMA = """
CREATE TABLE collected (job INTEGER, idx INTEGER, attempt INTEGER, PRIMARY KEY (job, idx, attempt)) WITHOUT ROWID;
CREATE TABLE cleared (number INTEGER PRIMARY KEY, job INTEGER NOT NULL UNIQUE, at REAL NOT NULL);
CREATE TABLE swept (host TEXT PRIMARY KEY, through INTEGER NOT NULL) WITHOUT ROWID;
"""

_KEPT_JOBS = "jobs JOIN requests ON requests.job = jobs.id WHERE jobs.id NOT IN (SELECT job FROM cleared)"
_OWES_OUTPUT = "EXISTS (SELECT 1 FROM owed_output WHERE job = jobs.id)"
_UNCOLLECTED = """json_extract(CAST(request AS TEXT), '$.collect') IS NOT NULL AND EXISTS (
    SELECT 1 FROM tasks WHERE job = jobs.id AND json_extract(CAST(tasks.record AS TEXT), '$.started_at') IS NOT NULL
    AND NOT EXISTS (
        SELECT 1 FROM collected WHERE job = tasks.job AND idx = tasks.idx
        AND attempt = json_array_length(CAST(tasks.record AS TEXT), '$.hosts')
    )
)"""


class Retention:
    def __init__(self, db: sqlite3.Connection, unrecorded: dict[int, float] | None = None) -> None:
        self._db = db
        self.unrecorded = {} if unrecorded is None else unrecorded
        """The jobs that count as cleared, and since when, though the disk was too full to say so."""

    def mark_collected(self, attempts: Iterable[tuple[int, int, int]]) -> None:
        """Each is a job, an index and an attempt."""
        self._write("INSERT OR IGNORE INTO collected VALUES (?, ?, ?)", attempts)

    def ended_before(self, instant: float) -> tuple[list[int], dict[int, str]]:
        """Of the jobs that still have their files: those that can be cleared, and why each other one cannot."""
        query = f"""SELECT jobs.id, CASE
            WHEN {_OWES_OUTPUT} THEN 'its output has not been returned'
            WHEN {_UNCOLLECTED} THEN 'its results have not been collected'
        END FROM {_KEPT_JOBS} AND ended_at <= ? ORDER BY jobs.id"""
        rows = self._db.execute(query, (instant,)).fetchall()
        return [job for job, why in rows if why is None], {job: why for job, why in rows if why is not None}

    def logins(self, first_job: int, last_job: int) -> list[tuple[str, str]]:
        """Each host and member's account under which these jobs have had a task."""
        query = """SELECT DISTINCT used.value, json_extract(CAST(jobs.record AS TEXT), '$.account') AS account
            FROM jobs JOIN tasks ON tasks.job = jobs.id, json_each(CAST(tasks.record AS TEXT), '$.hosts') AS used
            WHERE jobs.id BETWEEN ? AND ? AND account IS NOT NULL
            AND json_extract(CAST(tasks.record AS TEXT), '$.started_at') IS NOT NULL"""
        return self._db.execute(query, (first_job, last_job)).fetchall()

    def mark_cleared(self, jobs: Iterable[int], at: float) -> None:
        """They count as cleared even if this raises, and are recorded by the next call that does not."""
        self.unrecorded.update(dict.fromkeys(jobs, at))
        self._write("INSERT OR IGNORE INTO cleared (job, at) VALUES (?, ?)", self.unrecorded.items())
        self.unrecorded.clear()

    def cleared_at(self, job: int) -> float | None:
        row = self._db.execute("SELECT at FROM cleared WHERE job = ?", (job,)).fetchone()
        return row[0] if row else self.unrecorded.get(job)

    def check_kept(self, job: int, consequence: str) -> None:
        if (at := self.cleared_at(job)) is not None:
            when = datetime.fromtimestamp(at, UTC).astimezone().isoformat(timespec="minutes")
            raise Refused(f"The files of job {job} were cleared by gc at {when}, so {consequence}.")

    def token(self, job: int) -> str | None:
        row = self._db.execute("SELECT token FROM requests WHERE job = ?", (job,)).fetchone()
        return row[0] if row else None

    def manifests(self, without: set[int]) -> set[str]:
        """Those of the jobs that still have their files."""
        query = f"""SELECT jobs.id, json_extract(CAST(request AS TEXT), '$.staged.manifest') FROM {_KEPT_JOBS}
            UNION ALL
            SELECT jobs.id, json_extract(CAST(jobs.record AS TEXT), '$.gathered.manifest') FROM {_KEPT_JOBS}"""
        return {manifest for job, manifest in self._db.execute(query) if manifest and job not in without}

    def last_clearing(self) -> int:
        return self._db.execute("SELECT max(number) FROM cleared").fetchone()[0] or 0

    def hosts_behind(self, hosts: Iterable[str]) -> list[str]:
        last, swept = self.last_clearing(), dict(self._db.execute("SELECT host, through FROM swept"))
        return [host for host in hosts if swept.get(host, 0) < last]

    def mark_swept(self, host: str, through: int) -> None:
        self._write("INSERT OR REPLACE INTO swept VALUES (?, ?)", [(host, through)])

    def _write(self, statement: str, rows: Iterable[tuple[object, ...]]) -> None:
        try:
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                self._db.executemany(statement, rows)
        except sqlite3.Error as error:
            raise Refused(f"The controller cannot write to its store: {error}.") from None
