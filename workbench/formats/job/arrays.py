"""Job arrays in Slurm's syntax: `0-99`, `1,3,5`, `0-20:5`, each with an optional `%8` throttle."""

import re
from itertools import pairwise

from workbench.formats.text.sanitize import quoted
from workbench.model.errors import InputError
from workbench.model.request import Array

MAX_TASKS = 1_000_000
MOST_NAMED = 4 * MAX_TASKS
"""Counting an index each time that it is named."""


def parse_array(text: str) -> Array:
    """An index that is named twice runs once."""
    word = re.sub(r" ?([-,:%]) ?", r"\1", " ".join(text.split()))
    indexes, percent, throttle = word.partition("%")
    if percent and not (re.fullmatch(r"[0-9]{1,12}", throttle) and int(throttle)):
        raise InputError(f"{quoted(text)} has a bad throttle. After % comes how many may run at once, like 0-99%8.")
    spans = sorted({_span(piece, text) for piece in indexes.split(",")}, key=lambda span: span.start)
    if any(earlier[-1] >= later.start for earlier, later in pairwise(spans)):
        spans = _untangle(spans, text)
    _check_count(sum(map(len, spans)), text)
    ranges = tuple((span.start, span[-1] + 1, span.step) for span in spans)
    return Array(word, ranges, int(throttle) if percent else None)


def _span(piece: str, text: str) -> range:
    span = re.fullmatch(r"([0-9]{1,12})(?:-([0-9]{1,12})(?::([0-9]{1,12}))?)?", piece)
    if span is None:
        raise InputError(f"{quoted(text)} is not an array. Write it like 0-99, 1,3,5, 0-20:5 or 0-99%8.")
    first, last, step = int(span[1]), int(span[2] or span[1]), int(span[3] or 1)
    if last < first or step == 0:
        raise InputError(f"{quoted(piece)} is empty. A range runs from low to high, in steps of 1 or more.")
    return range(first, last + 1, step)


def _untangle(spans: list[range], text: str) -> list[range]:
    """The same indexes as ascending ranges that do not overlap."""
    indexes: set[int] = set()
    named = 0
    for span in spans:
        _check_count(len(span), text)
        if (named := named + len(span)) > MOST_NAMED:
            raise InputError(f"{quoted(text)} names the same indexes too often. Remove the ranges that overlap.")
        indexes.update(span)
        _check_count(len(indexes), text)
    merged: list[range] = []
    for index in sorted(indexes):
        last = merged[-1] if merged else None
        if last is not None and (len(last) == 1 or index - last[-1] == last.step):
            merged[-1] = range(last.start, index + 1, index - last[-1])
        else:
            merged.append(range(index, index + 1))
    return merged


def _check_count(count: int, text: str) -> None:
    if count > MAX_TASKS:
        raise InputError(f"{quoted(text)} has more than {MAX_TASKS:,} tasks. Split it into several jobs.")
