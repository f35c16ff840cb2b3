"""The two kinds of table: `%.8j` and `name:.8` of squeue and sinfo, and `JobName%8` of sacct and sacctmgr."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Generic, NamedTuple, TypeVar

from workbench.formats.text.sanitize import plain
from workbench.slurm_commands.invocation import Invocation, Options

T = TypeVar("T")
_WIDEST = 10_000
MOST_COLUMNS = 200


class Field(NamedTuple, Generic[T]):
    letter: str
    names: str
    """For `--Format`."""
    header: str
    value: Callable[[T], object]
    is_cut: bool = True
    """Where it is wider than its column."""


class Column(NamedTuple, Generic[T]):
    field: Field[T]
    width: int
    """0 is as wide as each value, and -1 as wide as the widest."""
    is_right: bool
    suffix: str


class Layout(NamedTuple, Generic[T]):
    prefix: str
    columns: list[Column[T]]

    def print(self, run: Invocation, rows: Sequence[T], *, header: bool) -> None:
        """A line at a time, so that output which has a limit stops there."""
        cells = []
        for field, width, is_right, suffix in self.columns:
            title = field.header[: width if width > 0 else None]
            if width < 0:
                width = max([len(title), *(len(plain(str(field.value(row)))) for row in rows)])
            shape = f"{'>' if is_right else '<'}{width}" + f".{width}" * field.is_cut if width else ""
            cells.append((title, field.value, shape, suffix))
        if header:
            run.print(self.prefix + "".join(format(title, shape) + suffix for title, _, shape, suffix in cells))
        for row in rows:
            line = [format(plain(str(value(row))), shape) + suffix for _, value, shape, suffix in cells]
            run.print(self.prefix + "".join(line))


def read_layout(run: Invocation, options: Options, default: str, fields: Sequence[Field[T]], noun: str) -> Layout[T]:
    """From `--Format`, or else `--format`."""
    if "Format" in options:
        by_name = {name: field for field in fields for name in field.names.split()}
        items = [re.fullmatch(r"([^:]*)(:)?(\.?)([0-9]{0,9})(.*)", each, re.S) for each in options["Format"].split(",")]
        found = [(item[1].lower(), item[3], item[4] or ("" if item[2] else "20"), item[5]) for item in items if item]
        prefix, found = "", [each for each in found if each[0]]
    else:
        by_name = {field.letter: field for field in fields if field.letter}
        text = options.get("format", default)
        text = "|".join(f"%{letter}" for letter in by_name) if text == "%all" else text.replace("%%", "\0")
        prefix = text.partition("%")[0].replace("\0", "%")
        items_of = re.findall(r"%(\.?)(#|[0-9]{0,9})([^%0-9#]?)([^%]*)", text)
        found = [(letter, dot, width, suffix.replace("\0", "%")) for dot, width, letter, suffix in items_of]
    _check_count(run, found)
    columns = []
    for name, dot, width, suffix in found:
        if name not in by_name:
            raise run.error(f"Invalid {noun} format specification: {name}")
        columns.append(Column(by_name[name], -1 if width == "#" else min(int(width or 0), _WIDEST), bool(dot), suffix))
    return Layout(prefix, columns)


def _check_count(run: Invocation, fields: Sequence[object]) -> None:
    if len(fields) > MOST_COLUMNS:
        raise run.error(f"{len(fields):,} fields are named. The most is {MOST_COLUMNS}")


def sort(run: Invocation, rows: list[T], text: str, keys: Mapping[str, Callable[[T], object]]) -> None:
    """By a list such as `P,-t`."""
    _check_count(run, order := re.findall(r"([+-]?)([^,+#-])", text))
    for sign, letter in reversed(order):
        if letter not in keys:
            raise run.error(f"Invalid sort specification: {letter}")
        rows.sort(key=keys[letter], reverse=sign == "-")  # type: ignore[arg-type]


Report = Mapping[str, tuple[int, Callable[[T], object]]]
"""By header: its width, negative to align it left, and its value."""


def print_report(
    run: Invocation, options: Options, wanted: Sequence[str], report: Report[T], rows: Sequence[T]
) -> None:
    """A name may be shortened, and the first field that starts so is meant."""
    _check_count(run, wanted)
    columns = []
    for word in wanted:
        name, _, width = word.partition("%")
        short = name.lower().replace(" ", "")
        matches = [header for header in report if header.lower().replace(" ", "").startswith(short)]
        if not name or not matches or not re.fullmatch("(-?[0-9]{1,4})?", width):
            raise run.error(f'Invalid field requested: "{name}"')
        header = next((each for each in matches if len(each.replace(" ", "")) == len(short)), matches[0])
        columns.append((header, int(width or 0) or report[header][0], report[header][1]))
    lines = ([plain(str(value(row))) for _, _, value in columns] for row in rows)
    has_header = "noheader" not in options
    if "parsable" in options or "parsable2" in options:
        mark = options.get("delimiter", "|")
        for line in chain([[header for header, _, _ in columns]] * has_header, lines):
            run.print(mark.join(line) + mark * ("parsable2" not in options))
        return
    widths = [width for _, width, _ in columns]
    top = [[header[: abs(width)] for header, width, _ in columns], ["-" * abs(width) for width in widths]]
    for line in chain(top * has_header, lines):
        run.print("".join(map(_cell, line, widths)))


def _cell(text: str, width: int) -> str:
    room = abs(width)
    text = text if len(text) <= room else f"{text[: room - 1]}+"
    return f"{text.ljust(room) if width < 0 else text.rjust(room)} "
