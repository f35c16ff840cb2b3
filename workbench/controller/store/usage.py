"""What leases have held over time, stored so that a sum over any period reads few rows however many leases there were.

Holding is a step up at its start and a step down at its end. What was used before an instant is then the sum of each
earlier step times its age. Steps are added up in buckets of several widths, and a sum takes the widest that fit.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from workbench.model.lease import PREPARING, Lease, Segment

USAGE_SCHEMA = """
CREATE TABLE usage_steps (
    width INTEGER, start INTEGER, user TEXT, role TEXT, cpus INTEGER, gpus INTEGER, cpu_lag INTEGER, gpu_lag INTEGER,
    PRIMARY KEY (width, start, user, role)
) WITHOUT ROWID;
"""
"""A lag is the sum of the bucket's steps, each times the seconds by which it comes after the bucket's start."""
WIDTHS_S = (65536, 256, 1)

_ADD = """
INSERT INTO usage_steps VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (width, start, user, role) DO UPDATE SET
cpus = cpus + excluded.cpus, gpus = gpus + excluded.gpus,
cpu_lag = cpu_lag + excluded.cpu_lag, gpu_lag = gpu_lag + excluded.gpu_lag
"""
_SUM = """
SELECT user, role, total(cpus * (:at - start) - cpu_lag), total(gpus * (:at - start) - gpu_lag) FROM usage_steps
WHERE width = :width AND start >= :first AND start < :last GROUP BY user, role
"""


class UsagePeriod(NamedTuple):
    start: int
    end: int
    cpus_milli: int
    gpus_milli: int


class Used(NamedTuple):
    """In thousandths of a CPU or GPU, times seconds. Several may have to be added up for one user and role."""

    user: str
    role: str
    cpu: float
    gpu: float


def periods(lease: Lease, now: int) -> Iterator[UsagePeriod]:
    """A parked lease keeps its GPUs but not its CPUs. Work inside a reservation has no charge of its own."""
    if lease.charged is None or lease.offered:
        return
    current = [Segment(lease.plan[0].kind, lease.plan[0].start, now)] if lease.has_started else []
    is_parked = False
    for segment in (*lease.past, *current):
        is_parked = segment.kind == "parked" or (is_parked and segment.kind == "shutdown")
        if segment.kind not in PREPARING and segment.end > segment.start:
            yield UsagePeriod(
                segment.start, segment.end, 0 if is_parked else lease.charged.cpus_milli, lease.charged.gpus_milli
            )


def used_by_live(leases: Iterable[Lease], since: int, until: int, now: int) -> Iterator[Used]:
    for lease in leases:
        for held in periods(lease, now):
            if (seconds := min(held.end, until) - max(held.start, since)) > 0:
                yield Used(lease.user, lease.role, held.cpus_milli * seconds, held.gpus_milli * seconds)


def record_ended(db: sqlite3.Connection, leases: Iterable[Lease], now: int) -> None:
    """Once for each lease, in the transaction that stores its end."""
    buckets: dict[tuple[int, int, str, str], list[int]] = defaultdict(lambda: [0, 0, 0, 0])
    for lease in leases:
        for held in periods(lease, now):
            for at, sign in ((held.start, 1), (held.end, -1)):
                cpus, gpus = sign * held.cpus_milli, sign * held.gpus_milli
                for width in WIDTHS_S:
                    lag = at % width
                    sums = buckets[width, at - lag, lease.user, lease.role]
                    sums[:] = sums[0] + cpus, sums[1] + gpus, sums[2] + cpus * lag, sums[3] + gpus * lag
    db.executemany(_ADD, [(*key, *sums) for key, sums in buckets.items()])


def used_by_ended(db: sqlite3.Connection, since: int, until: int) -> Iterator[Used]:
    for at, sign in ((until, 1), (since, -1)):
        first = 0
        for width in WIDTHS_S:
            last = at - at % width
            for user, role, cpu, gpu in db.execute(_SUM, {"at": at, "width": width, "first": first, "last": last}):
                yield Used(user, role, sign * cpu, sign * gpu)
            first = last
