"""What a task has written to `$WORKBENCH_METRICS`, as its host sums it up. The bounds are checked again on arrival."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct

MOST_POINTS = 200

Key = Annotated[str, Meta(max_length=100)]
Number = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | float
Value = Number | bool | Annotated[str, Meta(max_length=200)] | None
"""None for null, and for a number that is not finite."""
Curve = Annotated[list[tuple[Number, Number | None]], Meta(max_length=MOST_POINTS)]


class Metrics(Struct, omit_defaults=True):
    last: Annotated[dict[Key, Value], Meta(max_length=100)] = {}
    history: Annotated[dict[Key, Curve], Meta(max_length=100)] = {}
    axis: Key = ""
    """The key whose values the history is plotted against. Without one, lines are counted."""
    lines: Annotated[int, Meta(ge=0, le=2**62)] = 0
    ignored: Annotated[int, Meta(ge=0, le=2**62)] = 0


def joined(attempts: Sequence[Metrics]) -> Metrics:
    """Of attempts that each went on from the checkpoint of the one before."""
    whole = Metrics()
    for each in attempts:
        for key, curve in each.history.items():
            shift = 0 if each.axis else whole.lines
            whole.history.setdefault(key, []).extend((x + shift, y) for x, y in curve)
        whole.last |= each.last
        whole.axis = whole.axis or each.axis
        whole.lines += each.lines
        whole.ignored += each.ignored
    for key, curve in whole.history.items():
        if (count := len(curve)) > MOST_POINTS:
            whole.history[key] = [curve[at * (count - 1) // (MOST_POINTS - 1)] for at in range(MOST_POINTS)]
    return whole
