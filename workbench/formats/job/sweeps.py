"""Reading `--grid` and `--params`, and the array that they make."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from workbench.formats.job.arrays import MAX_TASKS, parse_array
from workbench.formats.job.placeholders import names_used
from workbench.formats.text.located_values import Node
from workbench.formats.text.sanitize import plain, quoted, typesetting
from workbench.formats.text.textfile import read_text
from workbench.model.errors import InputError
from workbench.model.request import Array, JobRequest
from workbench.model.sweep import LONGEST_VALUE, MOST_PARAMETERS, NAME, Axis, Table, variable

_RANGE = r"([0-9]{1,12})-([0-9]{1,12})(?::([0-9]{1,12}))?"
_NAME_RULE = "Use up to 64 letters, digits and _ . -, with a letter first."
_DELIMITERS = ",;\t"
_OTHER_RANGE = r"\{?[0-9]+(?:\.\.\.?|[\u2013\u2014]|:| - )[0-9]+(?:(?:\.\.|:)[0-9]+)?\}?|range\(.*\)"
_OTHER_LIST = r"[\[({].*,.*[\])}]|(?:[0-9][0-9.e+-]*[; ]+)+[0-9][0-9.e+-]*"
_DECIMAL_COMMA = r"\s*-?[0-9]+,[0-9]+(?:[eE][-+]?[0-9]+)?\s*"


def read_array(node: Node) -> Array:
    """A throttle alone, as in `%8`, has no indexes until a sweep gives them."""
    if (text := node.text().strip()).startswith("%"):
        return replace(node._replace(value=f"0{text}").parse(parse_array), text=text, ranges=())
    return node.parse(parse_array)


def read_grid(node: Node) -> tuple[Axis, ...]:
    if len(axes := tuple(_axis(name, values) for name, values in _entries(node))) > MOST_PARAMETERS:
        raise node.error(f"the sweep has {len(axes):,} parameters. The most is {MOST_PARAMETERS}.")
    return axes


def _entries(node: Node) -> Iterator[tuple[str, Node]]:
    for entry in node.one_or_more():
        if isinstance(entry.value, dict):
            yield from entry.value.items()
            continue
        name, equals, values = entry.text().partition("=")
        if not equals:
            raise entry.error(f"{quoted(name)} has no values. Write it like lr=0.1,0.01 or seed=0-4.")
        yield name.strip(), entry._replace(value=values)


def _axis(name: str, values: Node) -> Axis:
    if not NAME.fullmatch(name):
        raise values.error(f"{quoted(name)} cannot name a parameter. {_NAME_RULE}")
    if not values.value:
        raise values.error(f"{name} has no values. Write it like {name}=0.1,0.01 or {name}=0-4.")
    if isinstance(values.value, list):
        return Axis(name, tuple(each.text() for each in values.value))
    if (span := re.fullmatch(_RANGE, values.text().strip())) is None:
        return Axis(name, tuple(values.text().split(",")))
    first, last, step = int(span[1]), int(span[2]), int(span[3] or 1)
    if last < first or step == 0:
        raise values.error(f"{quoted(span[0])} is empty. A range runs from low to high, in steps of 1 or more.")
    return Axis(name, span=(first, last + 1, step), digits=len(span[1]) if span[1].startswith("0") else 0)


def grid_notes(node: Node) -> Iterator[str]:
    for name, values in _entries(node):
        listed = values.value.split(",") if isinstance(values.value, str) and "," in values.value else []
        text = values.value.strip() if isinstance(values.value, str) else ""
        if re.fullmatch(_OTHER_RANGE, text) or re.fullmatch(_OTHER_LIST, text):
            first = quoted(text.partition(",")[0])
            yield values.located(
                f"{name} gets the text {first}. Write a list as {name}=0.1,0.01, a range as {name}=0-4."
            )
        if ranged := next((each for each in listed if re.fullmatch(_RANGE, each)), None):
            yield values.located(f"in a list, {name} is the text {ranged}. Only {name}={ranged} alone is a range.")
        if odd := [value for value in listed if not value or value != value.strip()]:
            yield values.located(f"values are taken as typed, so one of {name} is {quoted(odd[0])}.")


def read_params(node: Node) -> Table:
    """A header of names, then a row for each task. Empty rows, and empty columns without a name, count for nothing."""
    path = node.path()
    rows = _rows(path, read_text(path))
    if len(rows) < 2:
        raise InputError(f"{path} needs a line of parameter names, and below it a line of values for each task.")
    (first, header), body = rows[0], rows[1:]
    names = {column: cell.strip() for column, cell in enumerate(header) if cell.strip()}
    _check_names(Node("", "", path, first), list(names.values()))
    needed = max(names) + 1
    for line, row in body:
        if max(map(len, row)) > LONGEST_VALUE:
            raise Node("", "", path, line).error(f"a value has {LONGEST_VALUE:,} characters at most.")
        if len(row) < needed:
            raise Node("", "", path, line).error(
                f"this has no value for {names[max(names)]}. Give one for each column."
            )
        if stray := [column for column, cell in enumerate(row) if column not in names and cell.strip()]:
            raise Node("", "", path, line).error(
                f"{quoted(row[stray[0]])} is in column {stray[0] + 1}, which line {first} does not name. "
                f"Name the column, or put quotes around a value that holds the separator.{typesetting(''.join(row))}"
            )
    return Table(path, tuple(names.values()), tuple(tuple(row[column] for column in names) for _, row in body))


def _check_names(place: Node, names: list[str]) -> None:
    if len(names) > MOST_PARAMETERS:
        raise place.error(f"this names {len(names):,} parameters. The most is {MOST_PARAMETERS}.")
    seen: dict[str, int] = {}
    for column, name in enumerate(names):
        if not NAME.fullmatch(name):
            raise place.error(f"the first line names the parameters, and {quoted(name)} cannot. {_NAME_RULE}")
        if (other := seen.setdefault(variable(name), column)) != column:
            raise place.error(f"the parameters {names[other]} and {name} have one name. Rename or drop one.")


def table_notes(table: Table) -> Iterator[str]:
    """What a spreadsheet or a hand adds to a value reaches the program."""
    for is_odd, advice in (
        (lambda value: re.fullmatch(_DECIMAL_COMMA, value), "If that is a number, save it with a decimal point."),
        (lambda value: value != value.strip(), "Take out the spaces, unless they belong to it."),
    ):
        cells = (cell for row in table.rows for cell in zip(table.names, row, strict=True))
        if odd := next((cell for cell in cells if is_odd(cell[1])), None):
            yield f"{plain(table.source)}: values are taken as typed, so one of {odd[0]} is {quoted(odd[1])}. {advice}"


def _rows(path: str, text: str) -> list[tuple[int, list[str]]]:
    """Each with its line. No name holds a separator, so the header tells which one the file uses."""
    if stated := re.match(r'"?sep=([^"\n])"?\n', text, re.IGNORECASE):
        delimiter, text = stated[1], text[stated.end() - 1 :]
    else:
        header = next((line for line in text.split("\n") if line.strip(f'{_DELIMITERS} "')), "")
        delimiter = max(_DELIMITERS, key=header.count)
    spaced = f"{delimiter} " in text.lstrip().partition("\n")[0]
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True, skipinitialspace=spaced)
    try:
        return [(reader.line_num, row) for row in reader if any(map(str.strip, row))]
    except csv.Error as error:
        advice = "Check its quotes, and that no space follows a closing one."
        raise Node("", "", path, reader.line_num).error(f"this is not CSV ({plain(str(error))}). {advice}") from None


def with_array(request: JobRequest, *, may_choose: bool = False) -> JobRequest:
    """Give a sweep its indexes. Only with `may_choose` can its array leave some out."""
    array = request.array
    if not request.grid and request.params is None:
        if array is not None and not array.ranges:
            raise InputError(f"--array {array.text} only limits a sweep. Without one, give indexes: 0-99{array.text}.")
        return request
    if request.each_host or (request.nodes or 1) > 1:
        raise InputError("A sweep is an array, so it cannot be combined with --nodes or --each-host.")
    if (count := request.combinations) > MAX_TASKS:
        raise InputError(
            f"The sweep has {count:,} combinations. The most is {MAX_TASKS:,}: split it into several jobs."
        )
    whole = parse_array(f"0-{count - 1}" + (f"%{array.throttle}" if array and array.throttle else ""))
    if array is None or not array.ranges:
        array = whole
    elif array.ranges != whole.ranges and not may_choose:
        raise InputError(
            "A sweep makes its own array. To repeat each combination, add --grid seed=0-4. "
            "To run eight tasks at a time, write --array %8."
        )
    request.check_sweep(array.ranges)
    return replace(request, array=array)


def changed_sweep(old: JobRequest, new: JobRequest, stated: Mapping[str, Any]) -> JobRequest:
    """For a rerun. The old indexes stay only while they stand for the same parameters."""
    axes = {axis.name: axis for axis in (*new.grid, *stated.get("grid", ()))}
    new = replace(new, grid=tuple(axes.values()), params=stated.get("params", new.params))
    array: Array | None = stated.get("array", new.array)
    is_same = (new.grid, new.params) == (old.grid, old.params)
    if array is not None and "array" not in stated and not is_same:
        array = replace(array, ranges=()) if new.parameter_names else None
    elif array is not None and not array.ranges and is_same and old.array is not None:
        array = replace(old.array, text=old.array.text.partition("%")[0] + array.text, throttle=array.throttle)
    keeps_indexes = is_same and array is not None and old.array is not None and array.ranges == old.array.ranges
    return replace(new, array=array, completes=new.completes if keeps_indexes else None)


def unused_parameters(request: JobRequest) -> Iterator[str]:
    if not (names := request.parameter_names):
        return
    if request.params:
        yield from table_notes(request.params)
    used, words = names_used(request), [request.command] if isinstance(request.command, str) else request.command
    text = " ".join([*words, request.script or "", request.setup or ""])
    if unused := [name for name in names if name not in used and variable(name) not in text]:
        braces, variables = (", ".join(map(form, unused[:3])) for form in ("{{{}}}".format, variable))
        more = f" and {len(unused) - 3} more" * (len(unused) > 3)
        yield plain(f"The command does not use {braces}{more}. A task can still read {variables} from its environment.")
