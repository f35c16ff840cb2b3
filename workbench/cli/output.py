"""Tables, lists of fields and JSON on standard output; notes on standard error."""

import json
import shlex
import shutil
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime
from itertools import chain, islice, zip_longest
from typing import TypeVar

import msgspec

from workbench.client.output.exit_status import standing
from workbench.client.output.status_line import StatusLine
from workbench.formats.text.sanitize import plain
from workbench.formats.text.units import format_duration, format_size
from workbench.protocol import views

T = TypeVar("T")
Columns = Mapping[str, Callable[[T], object]]

WIDEST_CELL = 40
"""On a terminal, for every column but the last."""
BATCH_ROWS = 2000


def note(message: str) -> None:
    StatusLine().say(message)


def print_json(value: object, *, one_line: bool = False) -> None:
    print(_json(value, one_line))


def _json(value: object, one_line: bool) -> str:
    builtins = msgspec.to_builtins(value, builtin_types=(datetime,))
    text = json.dumps(builtins, default=lambda instant: instant.astimezone().isoformat(timespec="milliseconds"))
    if one_line:
        return text
    try:
        return msgspec.json.format(text, indent=2)
    except msgspec.DecodeError:  # A path of this machine that is not UTF-8.
        return json.dumps(json.loads(text), indent=2)


def report(rows: Iterable[T], columns: Columns[T], *, as_json: bool, if_empty: str) -> None:
    """Print rows as they come, however many there are."""
    rest = iter(rows)
    first = list(islice(rest, 1))
    if not first:
        print_json([]) if as_json else note(if_empty)
    elif as_json:
        for number, batch in enumerate(_batches(chain(first, rest))):
            print(",\n" if number else "[\n", _json(batch, False)[2:-2], sep="", end="")
        print("\n]")
    else:
        print_table(chain([list(columns)], ([read(row) for read in columns.values()] for row in chain(first, rest))))


def _batches(rows: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(rows)
    while batch := list(islice(rest, BATCH_ROWS)):
        yield batch


def print_fields(fields: Mapping[str, object]) -> None:
    """One line for each field that has a value."""
    print_table([[f"{name}:", value] for name, value in fields.items() if value not in (None, "")])


def print_table(rows: Iterable[Sequence[object]]) -> None:
    """In a very long table, a column widens from the batch on that needs it."""
    widths: list[int] = []
    for batch in _batches(rows):
        cells = [["-" if value is None else plain(str(value)) for value in row] for row in batch]
        if sys.stdout.isatty():
            widest = max(WIDEST_CELL, shutil.get_terminal_size().columns // 3)
            cells = [[*(_cut(cell, widest) for cell in row[:-1]), row[-1]] for row in cells]
        needed = (max(map(_width, column)) for column in zip(*cells, strict=True))
        widths = [max(pair) for pair in zip_longest(widths, needed, fillvalue=0)]
        for row in cells:
            padded = (cell + " " * (width - _width(cell)) for cell, width in zip(row[:-1], widths, strict=False))
            print("  ".join([*padded, row[-1]]).rstrip())
    sys.stdout.flush()  # In a pipe that both streams share, a note that follows would otherwise come first.


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    visible = (character for character in text if unicodedata.category(character) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in visible)


def _cut(text: str, width: int) -> str:
    if _width(text) <= width:
        return text
    text = text[:width]
    while _width(text) > width - 3:
        text = text[:-1]
    return text + "..."


def when(instant: datetime | None) -> str | None:
    if instant is None:
        return None
    local = instant.astimezone()
    wall = local.replace(tzinfo=None)
    comes_twice = wall.replace(fold=0).timestamp() != wall.replace(fold=1).timestamp()
    return f"{local:{'%H:%M:%S' if local.date() == date.today() else '%Y-%m-%d %H:%M'}{' %Z' * comes_twice}}"


def elapsed(start: datetime | None, end: datetime | None) -> str | None:
    if start is None:
        return None
    return format_duration(((end or datetime.now().astimezone()) - start).total_seconds())


def time_left(end: datetime | None, start: datetime | None = None) -> str | None:
    """Until a time limit or, for what waits, its expected start."""
    if end is not None:
        return format_duration(max(0, end.timestamp() - datetime.now().timestamp()))
    return None if start is None else f"starts {when(start)}"


def cpus_used(task: views.Task) -> str | None:
    """The mean over its run."""
    if task.used is None or task.used.cpu_s is None or task.started_at is None:
        return None
    ran_s = (task.ended_at or datetime.now()).timestamp() - task.started_at.timestamp()
    return f"{task.used.cpu_s / ran_s:.2f}" if ran_s >= 1 else None


def load(per_cent: float | None) -> str | None:
    return None if per_cent is None else f"{per_cent:.0f}%"


def amount(number: float | None) -> str | None:
    return None if number is None else f"{number:.3f}".rstrip("0").rstrip(".")


def percent(fraction: float | None) -> str | None:
    return None if fraction is None else "<1%" if 0 < fraction < 0.005 else f"{fraction:.0%}"


def size(mb: int | None) -> str | None:
    return None if mb is None else format_size(mb)


def counts(by_state: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in by_state.items())


def command_line(job: views.Job) -> str:
    return job.command if isinstance(job.command, str) else shlex.join(job.command)


def outcome(job: views.Job) -> str:
    """A sentence on where a job stands."""
    return standing(job.id, job.state, job.reason, counts(job.counts) if sum(job.counts.values()) > 1 else "")
