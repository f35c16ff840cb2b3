"""The SQLite store. Records are JSON, with columns only for what is searched by."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from workbench.controller.store import (
    database_file,
    logins,
    outbox,
    recent_use,
    retention,
    samples,
    task_metrics,
    thinning,
    usage,
)
from workbench.controller.store.holdings import Account, Period
from workbench.controller.store.policy_records import SUBMISSIONS_KEPT, VERSIONS_KEPT, Submission, Version
from workbench.controller.store.secrets import Secrets
from workbench.core.state import Changes, State
from workbench.model.effects import Event
from workbench.model.errors import Refused
from workbench.model.host import Host, StaleAttempt
from workbench.model.job import UNSUCCESSFUL, Job, Task
from workbench.model.lease import Lease
from workbench.model.request import JobRequest
from workbench.model.samples import Samples
from workbench.model.service import Service

SCHEMA_VERSION = 2
"""Release 0.1 must not open what this one wrote: it would run jobs without their environments, images and data."""
EVENTS_KEPT = 200_000
PROBE_BYTES = 64 * 2**10

SCHEMA = """
CREATE TABLE meta (key TEXT PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE hosts (name TEXT PRIMARY KEY, record BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE services (id TEXT PRIMARY KEY, record BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE requests (job INTEGER PRIMARY KEY, token TEXT NOT NULL UNIQUE, request BLOB NOT NULL);
CREATE TABLE jobs (id INTEGER PRIMARY KEY, ended_at REAL, record BLOB NOT NULL);
CREATE INDEX jobs_by_end ON jobs (ended_at);
CREATE TABLE tasks (
    job INTEGER, idx INTEGER, live INTEGER NOT NULL, state TEXT NOT NULL, record BLOB NOT NULL, PRIMARY KEY (job, idx)
) WITHOUT ROWID;
CREATE INDEX live_tasks ON tasks (live) WHERE live;
CREATE TABLE owed_output (job INTEGER, idx INTEGER, attempt INTEGER, PRIMARY KEY (job, idx, attempt)) WITHOUT ROWID;
CREATE TABLE leases (id INTEGER PRIMARY KEY, ended_at REAL, record BLOB NOT NULL);
CREATE INDEX leases_by_end ON leases (ended_at);
CREATE TABLE events (id INTEGER PRIMARY KEY, job INTEGER, record BLOB NOT NULL);
CREATE INDEX events_by_job ON events (job);
CREATE TABLE submissions (id INTEGER PRIMARY KEY, token TEXT NOT NULL UNIQUE, record BLOB NOT NULL);
CREATE TABLE policies (version INTEGER PRIMARY KEY, applied_at REAL NOT NULL, user TEXT, record BLOB NOT NULL);
"""

ADDED_SCHEMAS = [
    outbox.SCHEMA,
    logins.SCHEMA,
    task_metrics.SCHEMA,
    samples.SCHEMA,
    usage.SCHEMA,
    thinning.RECEIPTS_SCHEMA,
    f"PRAGMA user_version = {SCHEMA_VERSION};",
]
"""What a store of format 1 lacks. It is added when that is opened."""

JOBS = "SELECT record, request FROM jobs JOIN requests ON requests.job = jobs.id"
NOT_OF_A_SERVICE = "json_extract(CAST(record AS TEXT), '$.shape.service') IS NOT 1"
NO_REQUEST = JobRequest(command="")
"""Stands in a job's record for the request, which is large and is written once."""

encode = msgspec.json.Encoder().encode
decode_job = msgspec.json.Decoder(Job).decode
decode_request = msgspec.json.Decoder(JobRequest).decode
decode_task = msgspec.json.Decoder(Task).decode
decode_lease = msgspec.json.Decoder(Lease).decode


class Store:
    """It can only be read until `open_to_write`, so that one which turns out to be damaged stays as it is."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            if not path.exists():
                identity = f"INSERT INTO meta VALUES ('id', '{os.urandom(6).hex()}');"
                tables = SCHEMA + usage.SCHEMA_OF_0_1 + retention.SCHEMA + "".join(ADDED_SCHEMAS)
                database_file.create(path, f"{tables} {identity}")
            self._db = database_file.open_to_read(path)
            database_file.check(path, self._db, SCHEMA_VERSION)
            self.id = str(self.meta("id"))
        except (sqlite3.Error, OSError, UnicodeError) as error:
            raise self.refusal(error) from None
        self.secrets = Secrets(path.with_name("secrets"))
        self.retention = retention.Retention(self._db)
        self._is_alone = False
        self.metrics = task_metrics.TaskMetrics(self._rows)
        self.outbox, self.logins = outbox.Outbox(self._rows), logins.Logins(self._rows)
        self._events_since_pruning = 0
        self._submissions: list[Submission] = []
        self.unsaved_samples: dict[tuple[int, int], Samples] = {}
        """By job and index. They are written with the next commit."""
        self.unsaved_periods: list[Period] = []
        """Of idle time. They are kept until a commit succeeds."""
        self.periods_of_round: list[Period] = []
        """Those that follow from hosts' reports, which come again if the next commit fails."""

    def open_to_write(self) -> None:
        self._db.close()
        try:
            try:
                self._db, self._is_alone = database_file.open_to_write(self.path, alone=False), False
            except sqlite3.OperationalError:  # On a full disk there is no room for the index that readers share.
                self._db, self._is_alone = database_file.open_to_write(self.path, alone=True), True
        except sqlite3.Error as error:
            raise self.refusal(error) from None
        self.retention = retention.Retention(self._db, self.retention.unrecorded)
        with suppress(sqlite3.OperationalError):  # On a full disk, `has_room` makes them later.
            self._db.executescript("".join(ADDED_SCHEMAS))

    def refusal(self, error: Exception) -> Refused:
        if isinstance(error, OSError) or (isinstance(error, sqlite3.Error) and database_file.is_disk_trouble(error)):
            return Refused(f"Cannot use {self.path}: {error}. Check that its disk has room and can be written to.")
        return database_file.damaged(self.path, error)

    def has_room(self) -> bool:
        """Find out by writing, since quotas and read-only disks do not show in the free space."""
        try:
            self._db.execute("INSERT OR REPLACE INTO meta VALUES ('probe', randomblob(?))", (PROBE_BYTES,))
            self._db.execute("DELETE FROM meta WHERE key = 'probe'")
            self._db.executescript("".join(ADDED_SCHEMAS))
        except sqlite3.Error:
            return False
        if self._is_alone:
            self.open_to_write()
        return True

    def close(self) -> None:
        self._db.close()

    def meta(self, key: str) -> Any:
        row = self._db.execute("SELECT value FROM meta WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def dead_hosts(self) -> dict[str, list[StaleAttempt]]:
        return msgspec.json.decode(self.meta("dead_hosts") or b"{}", type=dict[str, list[StaleAttempt]])

    @property
    def has_unsaved(self) -> bool:
        return self.metrics.are_due or bool(self.unsaved_samples or self.unsaved_periods)

    def commit(self, state: State, changes: Changes) -> None:
        """All of it or none."""
        submissions, self._submissions = self._submissions, []
        periods, self.periods_of_round = self.periods_of_round, []
        if not (
            changes.jobs
            or changes.tasks
            or changes.leases
            or changes.hosts
            or changes.services
            or changes.events
            or submissions
            or self.has_unsaved
        ):
            return
        self._db.execute("BEGIN IMMEDIATE")
        try:
            self._write_work(state, changes)
            usage.record(self._db, state, changes, [*periods, *self.unsaved_periods])
            recent_use.save(self._db, state.ledger)
            self._write_owed_output(state, changes)
            self._write_hosts_and_events(changes)
            self.outbox.write(self._db, state, changes)
            self._write_submissions(submissions)
            self.metrics.write(self._db)
            samples.write(self._db, self.unsaved_samples)
            self._db.execute("COMMIT")
        except BaseException:
            if self._db.in_transaction:
                self._db.execute("ROLLBACK")
            raise
        self.unsaved_samples.clear()
        self.unsaved_periods.clear()
        for job in changes.jobs.values():
            if job.request.secret and job.ended_at is not None:
                self.secrets.erase(job.token)

    def _write_work(self, state: State, changes: Changes) -> None:
        write = self._db.executemany
        write(
            "INSERT OR REPLACE INTO requests VALUES (?, ?, ?)",
            [(job.id, job.token, encode(job.request)) for job in changes.new_jobs.values()],
        )
        write(
            "INSERT OR REPLACE INTO jobs VALUES (?, ?, ?)",
            [
                # The column counts from when the end was known, so that a long outage hides and clears nothing.
                (
                    job.id,
                    None if job.ended_at is None else state.clock,
                    encode(msgspec.structs.replace(job, request=NO_REQUEST)),
                )
                for job in changes.jobs.values()
            ],
        )
        write(
            "INSERT OR REPLACE INTO tasks VALUES (?, ?, ?, ?, ?)",
            [
                (job, index, index in state.tasks.get(job, ()), task.state, encode(task))
                for (job, index), task in changes.tasks.items()
            ],
        )
        kept, unused = [], []
        for lease in changes.leases.values():
            is_live = lease.id in state.ledger.leases
            if is_live or (lease.past and not lease.shape.delegated) or lease.is_guaranteed:
                kept.append((lease.id, None if is_live else state.clock, encode(lease)))
            else:
                unused.append((lease.id,))
        write("INSERT OR REPLACE INTO leases VALUES (?, ?, ?)", kept)
        write("DELETE FROM leases WHERE id = ?", unused)
        if changes.receipts:
            write("INSERT INTO receipts VALUES (?, ?, ?)", [(*each, state.clock) for each in changes.receipts.items()])
        if changes.has_dead_hosts:
            write("INSERT OR REPLACE INTO meta VALUES (?, ?)", [("dead_hosts", msgspec.json.encode(state.dead_hosts))])
        if changes.leases or changes.new_jobs:
            counters = [("last_job", state.last_job_id), ("last_lease", state.ledger.last_id)]
            counters += [("last_task", state.last_task_id)] * bool(changes.new_jobs)
            write("INSERT OR REPLACE INTO meta VALUES (?, ?)", counters)

    def _write_owed_output(self, state: State, changes: Changes) -> None:
        alive = [(state.jobs[task.job], task) for task in changes.tasks.values() if task.order is not None]
        rows = [
            (job.id, task.index, task.attempt)
            for job, task in alive
            if job.request.has_output_files and not job.is_idle_rank(task.index)
        ]
        self._db.executemany("INSERT OR IGNORE INTO owed_output VALUES (?, ?, ?)", rows)

    def tasks_owing_output(self) -> list[tuple[int, int]]:
        return self._db.execute("SELECT DISTINCT job, idx FROM owed_output").fetchall()

    def attempts_owing_output(self, job_id: int, index: int) -> list[int]:
        return list(self._column("SELECT attempt FROM owed_output WHERE job = ? AND idx = ? ORDER BY 1", job_id, index))

    def settle_output(self, job_id: int, index: int, attempt: int) -> None:
        self._db.execute("DELETE FROM owed_output WHERE job = ? AND idx = ? AND attempt = ?", (job_id, index, attempt))

    def _write_hosts_and_events(self, changes: Changes) -> None:
        for name, service in changes.services.items():
            if service is None:
                self._db.execute("DELETE FROM services WHERE id = ?", (name,))
            else:
                self._db.execute("INSERT OR REPLACE INTO services VALUES (?, ?)", (name, encode(service)))
        for name, host in changes.hosts.items():
            if host is None:
                self._db.execute("DELETE FROM hosts WHERE name = ?", (name,))
            else:
                self._db.execute("INSERT OR REPLACE INTO hosts VALUES (?, ?)", (name, encode(host)))
        if changes.hosts and any(event.kind == "cluster.restored" for event in changes.events):
            self._db.execute("DELETE FROM meta WHERE key = 'restored'")
        rows = [(event.job, encode(event)) for event in changes.events]
        self._db.executemany("INSERT INTO events (job, record) VALUES (?, ?)", rows)
        self._events_since_pruning += len(rows)
        if self._events_since_pruning > 1000:
            self._events_since_pruning = 0
            self._db.execute("DELETE FROM events WHERE id <= (SELECT max(id) FROM events) - ?", (EVENTS_KEPT,))

    # The policy

    def add_submission(self, submission: Submission) -> None:
        """It is written with the next commit, which also holds its job."""
        self._submissions.append(submission)

    def _write_submissions(self, submissions: list[Submission]) -> None:
        if submissions:
            rows = [(each.token, encode(each)) for each in submissions]
            self._db.executemany("INSERT OR IGNORE INTO submissions (token, record) VALUES (?, ?)", rows)
            self._db.execute(
                "DELETE FROM submissions WHERE id <= (SELECT max(id) FROM submissions) - ?", (SUBMISSIONS_KEPT,)
            )

    def submission(self, token: str) -> Submission | None:
        """None once it is no longer among the recent ones."""
        row = self._db.execute("SELECT record FROM submissions WHERE token = ?", (token,)).fetchone()
        return msgspec.json.decode(row[0], type=Submission) if row else None

    def submissions(self, limit: int) -> list[tuple[int | None, Submission]]:
        """The last ones, oldest first, each with the job that it became."""
        query = "SELECT job, record FROM submissions LEFT JOIN requests USING (token) ORDER BY id DESC LIMIT ?"
        rows = self._db.execute(query, (limit,)).fetchall()
        return [(job, msgspec.json.decode(record, type=Submission)) for job, record in reversed(rows)]

    def save_policy(self, version: Version) -> None:
        row = (version.number, version.applied_at, version.user, encode(version))
        self._db.execute("DELETE FROM policies WHERE version <= ?", (version.number - VERSIONS_KEPT,))
        self._db.execute("INSERT OR REPLACE INTO policies VALUES (?, ?, ?, ?)", row)

    def policy(self, number: int) -> Version | None:
        record = next(self._column("SELECT record FROM policies WHERE version = ?", number), None)
        return None if record is None else msgspec.json.decode(record, type=Version)

    def latest_policy(self) -> Version | None:
        return self.policy(next(self._column("SELECT max(version) FROM policies")) or 0)

    def policy_history(self) -> list[tuple[int, float, str | None]]:
        return self._db.execute("SELECT version, applied_at, user FROM policies ORDER BY version").fetchall()

    # What is live

    def hosts(self) -> list[Host]:
        return [msgspec.json.decode(record, type=Host) for record in self._column("SELECT record FROM hosts")]

    def services(self) -> list[Service]:
        return [msgspec.json.decode(record, type=Service) for record in self._column("SELECT record FROM services")]

    def live_jobs(self) -> list[Job]:
        return self._jobs("WHERE ended_at IS NULL ORDER BY id")

    def live_tasks(self) -> list[Task]:
        return list(map(decode_task, self._column("SELECT record FROM tasks INDEXED BY live_tasks WHERE live")))

    def live_leases(self) -> list[Lease]:
        return list(map(decode_lease, self._column("SELECT record FROM leases WHERE ended_at IS NULL ORDER BY id")))

    def restore_recent_use(self, state: State) -> None:
        try:
            recent_use.load(self._db, state.ledger)
        except (sqlite3.Error, msgspec.DecodeError) as error:
            raise self.refusal(error) from None

    # Looking things up

    def job(self, job_id: int) -> Job | None:
        return next(iter(self._jobs("WHERE id = ?", job_id)), None)

    def job_with_token(self, token: str) -> int | None:
        return next(self._column("SELECT job FROM requests WHERE token = ?", token), None)

    def has_token(self, token: str) -> bool:
        return self.job_with_token(token) is not None or self.receipt(token) is not None

    def receipt(self, token: str) -> int | None:
        lease_id: int | None = next(self._column("SELECT lease FROM receipts WHERE token = ?", token), None)
        return lease_id or self.meta(f"receipt {token}")  # Release 0.1 kept them there.

    def thin(self, now: float, before: float | None) -> bool:
        return thinning.step(self._db, now, before)

    def ids(self, table: str, after: int, limit: int) -> list[int]:
        listed = NOT_OF_A_SERVICE if table == "jobs" else "1"
        return list(self._column(f"SELECT id FROM {table} WHERE id > ? AND {listed} ORDER BY id LIMIT ?", after, limit))

    def ids_ended_since(self, table: str, since: float, limit: int) -> list[int]:
        query = f"SELECT id FROM {table} WHERE ended_at >= ? AND {NOT_OF_A_SERVICE} ORDER BY ended_at DESC LIMIT ?"
        return list(self._column(query, since, limit))

    def lease(self, lease_id: int) -> Lease | None:
        return next(map(decode_lease, self._column("SELECT record FROM leases WHERE id = ?", lease_id)), None)

    def leases_since(self, since: int, after: int, limit: int) -> list[Lease]:
        """Those that are live, or ended after an instant."""
        if not after:  # Or the first page would read through all that is older.
            first = "SELECT min(id) FROM leases INDEXED BY leases_by_end WHERE ended_at"
            found = (*self._column(f"{first} IS NULL"), *self._column(f"{first} >= ?", since))
            after = min(filter(None, found), default=2**62) - 1
        query = "SELECT record FROM leases WHERE id > ? AND coalesce(ended_at >= ?, 1) ORDER BY id LIMIT ?"
        return list(map(decode_lease, self._column(query, after, since, limit)))

    def tasks(self, job_id: int, first: int, last: int, limit: int = -1) -> dict[int, Task]:
        query = "SELECT idx, record FROM tasks WHERE job = ? AND idx BETWEEN ? AND ? ORDER BY idx LIMIT ?"
        return {index: decode_task(record) for index, record in self._rows(query, job_id, first, last, limit)}

    def array_with_task_id(self, number: int) -> Job | None:
        """The latest array whose `task_ids` may hold it. The search starts at the newest job, where it usually ends."""
        first = "json_extract(CAST(record AS TEXT), '$.first_task_id')"
        size = "(SELECT sum(value) FROM json_each(CAST(record AS TEXT), '$.counts'))"
        return next(
            iter(self._jobs(f"WHERE {first} <= ?1 AND ?1 < {first} + {size} ORDER BY id DESC LIMIT 1", number)), None
        )

    def samples(self, job_id: int, index: int) -> Samples | None:
        return self.unsaved_samples.get((job_id, index)) or samples.read(self._db, job_id, index)

    def unsuccessful_tasks(self, job_id: int) -> list[Task]:
        query = "SELECT record FROM tasks WHERE job = ? AND NOT live AND state IN (?, ?, ?) ORDER BY idx"
        return list(map(decode_task, self._column(query, job_id, *UNSUCCESSFUL)))

    def events(self, *, job: int | None, after: int | None, limit: int) -> list[tuple[int, Event]]:
        """The first ones after an id, or without one the last ones."""
        where, values = ("job = ?", [job]) if job is not None else ("1", [])
        order = "DESC" if after is None else "ASC"
        query = f"SELECT id, record FROM events WHERE {where} AND id > ? ORDER BY id {order} LIMIT ?"
        rows = sorted(self._rows(query, *values, after or 0, limit))
        return [(number, msgspec.json.decode(record, type=Event)) for number, record in rows]

    def used(self, since: int, until: int, live: Iterable[Period]) -> dict[Account, usage.Sums]:
        return usage.summed(self._db, since, until, [*live, *self.unsaved_periods])

    def last_event_id(self) -> int:
        return next(self._column("SELECT max(id) FROM events")) or 0

    def _jobs(self, clause: str, *values: object) -> list[Job]:
        jobs = []
        for record, request in self._rows(f"{JOBS} {clause}", *values):
            jobs.append(decode_job(record))
            jobs[-1].request = decode_request(request)
        return jobs

    def _column(self, query: str, *values: object) -> Iterator[Any]:
        return (row[0] for row in self._rows(query, *values))

    def _rows(self, query: str, *values: object) -> list[Any]:
        try:
            return self._db.execute(query, values).fetchall()
        except sqlite3.DatabaseError as error:  # Damage in a large store's history is found only when it is read.
            raise self.refusal(error) from None
