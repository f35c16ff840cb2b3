"""The metrics of each attempt. They stay for as long as the job's record does."""

import logging
import sqlite3
import time
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from workbench.model.job import Task
from workbench.model.metrics import Metrics, joined

# The history has a column of its own, so that a table of results need not read it.
SCHEMA = """CREATE TABLE IF NOT EXISTS task_metrics (
    job INTEGER, idx INTEGER, attempt INTEGER, summary BLOB NOT NULL, history BLOB NOT NULL,
    UNIQUE (job, idx, attempt)
);"""
UNWRITTEN_S = 10.0
"""Newer values are not worth a commit of their own. A host sends them again to a controller that has restarted."""

_decode = msgspec.json.Decoder(Metrics).decode

log = logging.getLogger(__name__)


class TaskMetrics:
    """What arrives is written with the next commit, so a task's end and its last values are stored together."""

    def __init__(self, rows: Callable[..., list[Any]]) -> None:
        self._rows = rows
        self.unwritten: dict[tuple[int, int], dict[int, Metrics]] = {}
        self._since = 0.0

    @property
    def are_due(self) -> bool:
        return bool(self.unwritten) and time.monotonic() - self._since >= UNWRITTEN_S

    def note(self, job: int, index: int, attempt: int, reported: object) -> None:
        if not self.unwritten:
            self._since = time.monotonic()
        try:
            self.unwritten.setdefault((job, index), {})[attempt] = msgspec.convert(reported, Metrics)
        except msgspec.ValidationError as error:
            log.warning("the metrics of task %d.%d were dropped: %s", job, index, error)

    def write(self, db: sqlite3.Connection) -> None:
        """Within a transaction. If that fails, the hosts report again."""
        unwritten, self.unwritten = self.unwritten, {}
        if unwritten:
            encode = msgspec.json.encode
            rows = [
                (*task, attempt, encode(replace(each, history={})), encode(Metrics(history=each.history)))
                for task, attempts in unwritten.items()
                for attempt, each in attempts.items()
            ]
            db.executemany("INSERT OR REPLACE INTO task_metrics VALUES (?, ?, ?, ?, ?)", rows)

    def of(self, tasks: list[Task], *, with_history: bool = False) -> list[Metrics]:
        """Each task's since it last ran from the start."""
        query = f"""SELECT attempt, summary, {"history" if with_history else "NULL"} FROM task_metrics
            WHERE job = ? AND idx = ?"""
        found = []
        for task in tasks:
            attempts = {}
            for attempt, summary, history in self._rows(query, task.job, task.index) if task.hosts else ():
                attempts[attempt] = replace(_decode(summary), history=_decode(history or b"{}").history)
            attempts |= self.unwritten.get((task.job, task.index), {})
            found.append(joined([attempts[each] for each in sorted(attempts) if each >= task.fresh_attempt]))
        return found
