"""The measurements of tasks that ran for long enough to have a history."""

import sqlite3
import zlib

import msgspec

from workbench.model.samples import Point, Samples

SCHEMA = "CREATE TABLE IF NOT EXISTS samples (job INTEGER, idx INTEGER, record BLOB NOT NULL, PRIMARY KEY (job, idx));"

_decode = msgspec.json.Decoder(Samples).decode


def write(db: sqlite3.Connection, unsaved: dict[tuple[int, int], Samples]) -> None:
    for (job, index), samples in unsaved.items():
        samples.history.points = list(map(Point.rounded, samples.history.points))
        record = zlib.compress(msgspec.json.encode(samples))
        db.execute("INSERT OR REPLACE INTO samples VALUES (?, ?, ?)", (job, index, record))


def read(db: sqlite3.Connection, job: int, index: int) -> Samples | None:
    row = db.execute("SELECT record FROM samples WHERE job = ? AND idx = ?", (job, index)).fetchone()
    return None if row is None else _decode(zlib.decompress(row[0]))
