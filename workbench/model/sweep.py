"""The parameters of an array's tasks. They are worked out from the index, so a sweep costs what its array does."""

import re
from collections.abc import Mapping, Sequence
from math import prod
from typing import Annotated

from msgspec import Meta, Struct

from workbench.model.errors import InputError

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,63}")
MOST_PARAMETERS = 200
LONGEST_VALUE = 16_384
_LONGEST_LABEL_BYTES = 120

Whole = Annotated[int, Meta(ge=0, le=10**12)]


class Axis(Struct, frozen=True, omit_defaults=True):
    """One `--grid`: a list of values, or a range of whole numbers."""

    name: str
    values: tuple[str, ...] = ()
    span: tuple[Whole, Whole, Annotated[int, Meta(gt=0)]] | None = None
    """Arguments for `range`."""
    digits: Annotated[int, Meta(ge=0, le=12)] = 0
    """A range that was typed as 00-15 keeps its zeros."""

    @property
    def size(self) -> int:
        return len(self.values if self.span is None else range(*self.span))

    def value(self, position: int) -> str:
        return self.values[position] if self.span is None else str(range(*self.span)[position]).zfill(self.digits)

    def __str__(self) -> str:
        if self.span is None:
            return f"{self.name}={','.join(self.values)}"
        return f"{self.name}={self.value(0)}-{self.value(-1)}" + f":{self.span[2]}" * (self.span[2] > 1)


class Table(Struct, frozen=True):
    """The file of `--params`."""

    source: str
    names: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]

    def __str__(self) -> str:
        return self.source


class Swept:
    """For records with the fields `grid` and `params`. Each row of the table is combined with the whole grid."""

    __slots__ = ()
    grid: tuple[Axis, ...]
    params: Table | None

    @property
    def parameter_names(self) -> list[str]:
        return [*(self.params.names if self.params else ()), *(axis.name for axis in self.grid)]

    @property
    def combinations(self) -> int:
        return prod(axis.size for axis in self.grid) * (len(self.params.rows) if self.params else 1)

    def parameters(self, index: int) -> dict[str, str]:
        """The last axis varies fastest."""
        backwards = []
        for axis in reversed(self.grid):
            index, position = divmod(index, axis.size)
            backwards.append((axis.name, axis.value(position)))
        row = zip(self.params.names, self.params.rows[index], strict=True) if self.params else ()
        return dict([*row, *reversed(backwards)])

    def check_sweep(self, ranges: Sequence[tuple[int, int, int]]) -> None:
        """`ranges` are those of its array."""
        names, rows = self.parameter_names, self.params.rows if self.params else ()
        if len(names) > MOST_PARAMETERS:
            raise InputError(f"The sweep has {len(names):,} parameters. The most is {MOST_PARAMETERS}.")
        seen: dict[str, str] = {}
        for name in names:
            if not NAME.fullmatch(name):
                raise InputError(f"{name[:80]!r} cannot name a parameter.")
            if variable(name) in seen:
                raise InputError(f"The parameters {seen[variable(name)]} and {name} have one name. Rename or drop one.")
            seen[variable(name)] = name
        if self.params and any(len(row) != len(self.params.names) for row in rows):
            raise InputError("Each row of the parameters needs a value for each column.")
        for value in (value for values in (*rows, *(axis.values for axis in self.grid)) for value in values):
            if len(value) > LONGEST_VALUE or "\0" in value:
                raise InputError(f"A parameter's value may have {LONGEST_VALUE:,} characters, and none may be NUL.")
        if not ranges or max(stop for _, stop, _ in ranges) > self.combinations:
            raise InputError(f"The sweep has the indexes 0-{self.combinations - 1}, and --array goes beyond them.")


def variable(name: str) -> str:
    return "WORKBENCH_PARAM_" + re.sub(r"[.-]", "_", name).upper()


def spelt_out(parameters: Mapping[str, str]) -> str:
    return " ".join(f"{name}={value}" for name, value in parameters.items())


def folder_name(index: int, parameters: Mapping[str, str]) -> str:
    """Such as `3-lr=0.1,seed=2`. The index keeps it unique, however much of the rest is replaced or cut."""
    label = ",".join(name + "=" + re.sub(r"[^\w.+-]", "_", value) for name, value in parameters.items())
    return "-".join(filter(None, (str(index), label.encode()[:_LONGEST_LABEL_BYTES].decode(errors="ignore"))))
