"""CSV in which no text becomes a formula when a spreadsheet opens it."""

import csv
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TextIO

from workbench.formats.text.sanitize import plain

_FORMULA = re.compile(r"\s*[-+=@]")
_NUMBER = re.compile(r"[-+]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


def write_csv(stream: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """None is an empty cell."""
    csv.writer(stream, lineterminator="\n").writerows(map(_cell, row) for row in chain([header], rows))


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = "\n".join(map(plain, value.split("\n")))
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
