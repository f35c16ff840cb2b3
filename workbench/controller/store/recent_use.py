"""Keep each user's recent use across restarts, and work it out for a store that has none."""

import sqlite3
from collections import defaultdict

import msgspec

from workbench.controller.store import holdings, usage
from workbench.core.calendar.recent_use import UseRecord
from workbench.core.scheduler.ledger import Ledger

HALF_LIVES_SEEDED = 10
SLICES_A_HALF_LIFE = 8


def save(db: sqlite3.Connection, ledger: Ledger) -> None:
    encode = msgspec.json.encode
    rows = [
        (f"use {encode((record.role, record.user)).decode()}", encode(record))
        for record in ledger.shares.recent.take_unsaved()
    ]
    db.executemany("INSERT OR REPLACE INTO meta VALUES (?, ?)", rows)


def load(db: sqlite3.Connection, ledger: Ledger) -> None:
    rows = db.execute("SELECT value FROM meta WHERE key GLOB 'use *'").fetchall()
    records = [msgspec.json.decode(value, type=UseRecord) for (value,) in rows]
    ledger.shares.restore_use(records or _from_history(db, ledger), ledger.now)


def _from_history(db: sqlite3.Connection, ledger: Ledger) -> list[UseRecord]:
    """The history of use has CPUs and GPUs, but no memory."""
    now, half_life_s = ledger.now, ledger.settings.fair_share_half_life_s
    if half_life_s is None:
        return []
    width_s = max(1, half_life_s // SLICES_A_HALF_LIFE)
    live = [each for lease in ledger.leases.values() for each in holdings.held(lease, ledger.calendar.capacities, now)]
    cpus: dict[tuple[str, str], float] = defaultdict(float)
    gpus: dict[tuple[str, str], float] = defaultdict(float)
    for end in range(now, max(0, now - HALF_LIVES_SEEDED * half_life_s), -width_s):
        start = max(0, end - width_s)
        weight = (0.5 ** ((now - end) / half_life_s) - 0.5 ** ((now - start) / half_life_s)) / (end - start)
        for account, sums in usage.summed(db, start, end, live).items():
            if account.user:
                cpus[account.role, account.user] += sums.cpus * weight
                gpus[account.role, account.user] += sums.gpus * weight
    return [UseRecord(*owner, now, (max(0, cpus[owner]), 0, max(0, gpus[owner]))) for owner in cpus]
