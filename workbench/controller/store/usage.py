"""What was held over time, stored so that a sum over any period reads few rows however many leases there were.

Holding is a step up at its start and a step down at its end. What was used in a period then follows from the level at
its start and the steps within it. Steps are added up in buckets of several widths, and a sum takes the widest that fit.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from workbench.controller.store.holdings import Account, Period, Rates, account_of, held, offered_by
from workbench.core.state import Changes, State

SCHEMA_OF_0_1 = """
CREATE TABLE usage_steps (
    width INTEGER, start INTEGER, user TEXT, role TEXT, cpus INTEGER, gpus INTEGER, cpu_lag INTEGER, gpu_lag INTEGER,
    PRIMARY KEY (width, start, user, role)
) WITHOUT ROWID;
"""
"""It knows no hosts. It is still read, and no longer written."""
WIDTHS_OF_0_1_S = (65536, 256, 1)

_ADDED_UP = (*Rates._fields, *(f"{name}_lag" for name in Rates._fields), "jobs", "wait_s")
"""A lag is the sum of the bucket's steps, each times the seconds by which it comes after the bucket's start."""
SCHEMA = f"""
CREATE TABLE IF NOT EXISTS usage_sums (
    width INTEGER, start INTEGER, user TEXT, role TEXT, host TEXT, model TEXT,
    {" ".join(f"{name} INTEGER," for name in _ADDED_UP)} longest_wait_s INTEGER,
    PRIMARY KEY (width, start, user, role, host, model)
) WITHOUT ROWID;
"""
QUARTER_S = 900
"""In every time zone, each whole hour begins a quarter of an hour."""
WIDTHS_S = (QUARTER_S * 64 * 32, QUARTER_S * 64, QUARTER_S, 1)

_ADD = f"""
INSERT INTO usage_sums VALUES ({", ".join("?" * (7 + len(_ADDED_UP)))})
ON CONFLICT (width, start, user, role, host, model) DO UPDATE SET
{" ".join(f"{name} = {name} + excluded.{name}," for name in _ADDED_UP)}
longest_wait_s = max(longest_wait_s, excluded.longest_wait_s)
"""
_BUCKETS = "WHERE width = :width AND start >= :first AND start < :last"
_SUM = f"""
SELECT user, role, host, model, {" ".join(f"total({name} * (:at - start) - {name}_lag)," for name in Rates._fields)}
total(jobs), total(wait_s), max(longest_wait_s) FROM usage_sums {_BUCKETS} GROUP BY user, role, host, model
"""
_LEVEL = f"""
SELECT user, role, host, model, {", ".join(f"total({name}) * :length" for name in Rates._fields)}
FROM usage_sums {_BUCKETS} GROUP BY user, role, host, model
"""
_SUM_OF_0_1 = f"""
SELECT user, role, total(cpus * (:at - start) - cpu_lag), total(gpus * (:at - start) - gpu_lag)
FROM usage_steps {_BUCKETS} GROUP BY user, role
"""


@dataclass(slots=True)
class Sums:
    """The first four are `Rates` times seconds."""

    cpus: float = 0
    gpus: float = 0
    idle_cpus: float = 0
    idle_gpus: float = 0
    jobs: float = 0
    """Those that started."""
    wait_s: float = 0
    longest_wait_s: float = 0

    def add(self, other: "Sums") -> None:
        for name in Rates._fields:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.jobs, self.wait_s = self.jobs + other.jobs, self.wait_s + other.wait_s
        self.longest_wait_s = max(self.longest_wait_s, other.longest_wait_s)


class Buckets:
    """What is to be added to the table."""

    def __init__(self) -> None:
        self._rows: dict[tuple[int, int, Account], list[int]] = defaultdict(lambda: [0] * (len(_ADDED_UP) + 1))

    def add(self, period: Period) -> None:
        for at, sign in ((period.start, 1), (period.end, -1)):
            if at is None:
                continue
            for width in WIDTHS_S:
                lag = at % width
                row = self._rows[width, at - lag, period.account]
                for place, rate in enumerate(period.rates):
                    if rate:
                        row[place] += sign * rate
                        row[place + len(period.rates)] += sign * rate * lag

    def count_start(self, account: Account, at: int, wait_s: int) -> None:
        for width in WIDTHS_S:
            row = self._rows[width, at - at % width, account]
            row[-3:] = row[-3] + 1, row[-2] + wait_s, max(row[-1], wait_s)

    def write(self, db: sqlite3.Connection) -> None:
        rows = [(width, start, *account, *row) for (width, start, account), row in self._rows.items() if any(row)]
        db.executemany(_ADD, rows)


def record(db: sqlite3.Connection, state: State, changes: Changes, measured: Iterable[Period]) -> None:
    """In the transaction that stores the changes, so that each lease and each start counts once."""
    ledger, capacities, buckets = state.ledger, state.ledger.calendar.capacities, Buckets()
    ended = (lease for lease in changes.leases.values() if lease.id not in ledger.leases)
    periods = (period for lease in ended for period in held(lease, capacities, ledger.now))
    for period in (*periods, *measured, *_capacity_steps(db, state, changes)):
        buckets.add(period)
    for job, lease in changes.first_starts:
        if not job.shape.service and job.started_at is not None:
            at, ready_at = int(job.started_at), max(lease.queued_at or int(job.submitted_at), lease.not_before or 0)
            host = next(iter(lease.hosts), job.shape.partition or "")
            buckets.count_start(account_of(lease, capacities, host), at, max(0, at - ready_at))
    buckets.write(db)


def _capacity_steps(db: sqlite3.Connection, state: State, changes: Changes) -> Iterator[Period]:
    if not changes.hosts:
        return
    hosts, at = list(changes.hosts), state.ledger.now
    if db.execute("SELECT 1 FROM meta WHERE key GLOB 'capacity *'").fetchone() is None:
        # Release 0.1 did not note its hosts' sizes, so those of today stand for all of its time.
        starts = [lease.start for lease in state.ledger.leases.values() if lease.has_started]
        starts += db.execute("SELECT min(start) FROM usage_steps WHERE width = 1").fetchone()
        hosts, at = list(state.hosts), min(filter(None, [at, *starts]), default=at)
    for host in hosts:
        row = db.execute("SELECT value FROM meta WHERE key = ?", (f"capacity {host}",)).fetchone()
        before = msgspec.json.decode(row[0], type=dict[str, Rates]) if row else {}
        if (now := offered_by(state.ledger.calendar.capacities, host)) != before:
            db.execute("INSERT OR REPLACE INTO meta VALUES (?, ?)", (f"capacity {host}", msgspec.json.encode(now)))
            for model in now.keys() | before.keys():
                new, old = now.get(model, Rates()), before.get(model, Rates())
                yield Period(Account("", "", host, model), at, None, Rates(new.cpus - old.cpus, new.gpus - old.gpus))


def summed(db: sqlite3.Connection, since: int, until: int, live: Iterable[Period]) -> dict[Account, Sums]:
    """`live` is what is not stored yet."""
    found: dict[Account, Sums] = defaultdict(Sums)
    for at, sign in ((until, 1), (since, -1)):
        for user, role, cpus, gpus in _query(db, _SUM_OF_0_1, _cover(0, at, WIDTHS_OF_0_1_S), at=at):
            found[Account(user, role, "", "")].add(Sums(sign * cpus, sign * gpus))
    if db.execute("SELECT 1 FROM sqlite_master WHERE name = 'usage_sums'").fetchone():  # Not before an upgrade.
        thinned = db.execute("SELECT value FROM meta WHERE key = 'usage_thinned'").fetchone() or (0,)
        since, until = (at - at % QUARTER_S if at < thinned[0] else at for at in (since, until))
        before = _query(db, _LEVEL, _cover(0, since, WIDTHS_S), length=until - since)
        for row in (*before, *_query(db, _SUM, _cover(since, until, WIDTHS_S), at=until)):
            found[Account(*row[:4])].add(Sums(*row[4:]))
    for period in live:
        if (seconds := min(period.end or until, until) - max(period.start, since)) > 0:
            found[period.account].add(Sums(*(rate * seconds for rate in period.rates)))
    return {account: sums for account, sums in found.items() if sums != Sums()}


def thin(db: sqlite3.Connection, before: int, most: int) -> int:
    """Drop up to about `most` rows of single seconds, and say how many. Bounds up to `before` then go by quarters."""
    before -= before % QUARTER_S
    keep = "INSERT INTO meta VALUES ('usage_thinned', ?1) ON CONFLICT (key) DO UPDATE SET value = max(value, ?1)"
    db.execute(keep, (before,))
    oldest = "SELECT start FROM usage_sums WHERE width = 1 AND start < ? ORDER BY start LIMIT ?"
    delete = f"DELETE FROM usage_sums WHERE width = 1 AND start <= (SELECT max(start) FROM ({oldest}))"
    return db.execute(delete, (before, most)).rowcount


def _query(db: sqlite3.Connection, query: str, cover: Iterable[tuple[int, int, int]], **values: int) -> Iterator[Any]:
    for width, first, last in cover:
        yield from db.execute(query, {"width": width, "first": first, "last": last, **values})


def _cover(start: int, end: int, widths: tuple[int, ...]) -> Iterator[tuple[int, int, int]]:
    """The fewest buckets that make up a period, in runs: a width, the first start and the end."""
    if start >= end:
        return
    width, first, last = widths[0], start + -start % widths[0], end - end % widths[0]
    if first >= last:
        yield from _cover(start, end, widths[1:])
    else:
        yield from (*_cover(start, first, widths[1:]), (width, first, last), *_cover(last, end, widths[1:]))
