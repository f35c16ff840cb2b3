"""The rows of `results`: fetched a page at a time, sorted, and laid out as columns."""

import math
import re
from collections.abc import Iterator, Sequence

from workbench.client.connection.connection import Connection
from workbench.formats.text.located_values import suggest
from workbench.formats.text.sanitize import plain, quoted
from workbench.model.errors import InputError
from workbench.protocol import calls, views

_PAGE_ROWS = 1000
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_OWN = ("index", "task", "state")


def fetch_results(connection: Connection, job: int) -> Iterator[views.Result]:
    after = -1
    while True:
        page = connection.call(calls.Results(job, after, _PAGE_ROWS))
        yield from page
        if len(page) < _PAGE_ROWS:
            return
        after = page[-1].index


def columns_of(rows: Sequence[views.Result]) -> dict[str, tuple[str, str]]:
    """The kind and key of each parameter and metric, by its heading. A name that is taken gets its kind in front."""
    columns: dict[str, tuple[str, str]] = {}
    for kind in ("params", "metrics"):
        for key in dict.fromkeys(key for row in rows for key in getattr(row, kind)):
            columns[f"{kind}.{key}" if key in columns or key in _OWN else key] = kind, key
    return columns


def sort_results(rows: list[views.Result], sort: str) -> list[views.Result]:
    """Numbers come before text, and rows without a value come last, in either direction."""
    name, columns = sort.removeprefix("-"), columns_of(rows)
    known = {f"{kind}.{key}": (kind, key) for kind, key in columns.values()} | columns
    if name not in known and name not in _OWN:
        if not any(row.metrics or row.state in views.ENDED_STATES for row in rows):
            return rows  # It may be a metric that is still to come.
        raise InputError(f"No result has {quoted(name)} to sort by. {plain(suggest(name, [*columns, *_OWN]))}")
    numbers: list[tuple[float, views.Result]] = []
    texts: list[tuple[str, views.Result]] = []
    blanks = []
    for row in rows:
        if name in _OWN:
            value = getattr(row, "index" if name == "task" else name)
        else:
            value = getattr(row, known[name][0]).get(known[name][1])
        if isinstance(value, str) and _NUMBER.fullmatch(value.strip()):
            value = float(value)
        if isinstance(value, str):
            texts.append((value, row))
        elif value is None or math.isnan(value):
            blanks.append(row)
        else:
            numbers.append((value, row))
    numbers.sort(key=lambda each: each[0], reverse=name != sort)
    texts.sort(key=lambda each: each[0], reverse=name != sort)
    return [row for _, row in (*numbers, *texts)] + blanks
