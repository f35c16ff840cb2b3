"""A table's rows and columns, apart from any drawing: merging, filtering, sorting and fitting."""

import re
from bisect import bisect_left, insort
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cmp_to_key
from typing import Any, Generic, TypeVar

from workbench.tui.cells import Cell
from workbench.tui.widgets.query import Term, read_query

R = TypeVar("R")
R_contra = TypeVar("R_contra", contravariant=True)

GAP = 2
EXTRA = 5
"""From this `minor` up, a fitted column shows only if those that grow can have twice their `width`."""
SLICE_ROWS = 500
"""Filtering this many rows takes too little time to hold up a key."""


@dataclass(frozen=True)
class Column(Generic[R_contra]):
    title: str
    width: int
    cell: Callable[[R_contra], Cell]
    sort: Callable[[R_contra], Any] | None = None
    """The key that orders rows by this column. It must not depend on the time."""
    grow: int = 0
    """Its share of any spare width."""
    minor: int = 0
    """Where width is short, columns go from the highest `minor` down. Those with 0 stay."""
    right: bool = False
    is_id: bool = False
    """An id that is cut names another row, so the column widens to the longest that it has shown."""


@dataclass(frozen=True)
class Listing(Generic[R]):
    """All that the one table widget needs to know about a kind of row."""

    title: str
    columns: Sequence[Column[R]]
    identify: Callable[[R], Hashable]
    words: Callable[[R], Iterable[object]]
    """What the filter searches."""
    order: Callable[[R], Any]
    """The key that orders rows until a column is chosen, and breaks ties after."""
    empty: str
    """Shown when there are no rows. It says how to get some."""
    streams: bool = False
    """New rows keep arriving on top, so the selection stays on the first until the user chooses one."""
    name: Callable[[R], str] | None = None
    """What details that hide the table call the row, unless they say so themselves."""
    fields: Mapping[str, Callable[[R], Iterable[str | None]]] = field(default_factory=dict)
    """The values that the filter's `name:value` is compared with."""
    is_fitted: bool = False
    """Columns are as wide as what they hold, and go if that is nothing. One that grows can be cut to its `width`."""
    is_over: Callable[[R], bool] | None = None
    """For rows that sink when they end. The cursor follows none so far that the live ones go out of sight."""


def natural(name: str) -> str:
    """A sort key that puts gpu2 before gpu10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name.casefold())


def fit_columns(widths: Mapping[Column[R], int], width: int) -> list[tuple[Column[R], int]]:
    """The columns that fit, each with its width. `widths` has the least that each needs."""
    kept = dict(widths)
    while (spare := width + GAP - sum(needed + GAP for needed in kept.values())) < 0:
        least = max(kept, key=lambda column: column.minor)
        if not least.minor:
            break
        del kept[least]
    shares = sum(column.grow for column in kept) or 1
    return [(column, needed + max(0, spare) * column.grow // shares) for column, needed in kept.items()]


def share_width(needs: Mapping[Column[R], int], width: int) -> list[tuple[Column[R], int]]:
    """As `fit_columns`, but `needs` has the width that would show each in full, and none gets more than that."""
    least = {column: min(needed, column.width) if column.grow else needed for column, needed in needs.items()}
    given: dict[Column[R], int] = {}
    spare = width + GAP
    for column in sorted(least, key=lambda column: column.minor):
        wanted = sum(min(needs[each], 2 * each.width) - least[each] for each in given if each.grow)
        if not column.minor or least[column] + GAP <= spare - wanted * (column.minor >= EXTRA):
            given[column] = least[column]
            spare -= least[column] + GAP
    while spare > 0 and (cut := [column for column in given if given[column] < needs[column]]):
        given[min(cut, key=lambda column: given[column] / column.grow)] += 1
        spare -= 1
    return [(column, given[column]) for column in needs if column in given]


class Rows(Generic[R]):
    """Rows by id, and the plain list of ids on show. A change that moves no row costs nothing for the others."""

    def __init__(self, listing: Listing[R]) -> None:
        self.listing = listing
        self.by_id: dict[Hashable, R] = {}
        self.shown: list[Hashable] = []
        self.query = ""
        self.sorted_by: Column[R] | None = None
        self.descending = False
        self._terms: list[Term] = []
        self._sorted: list[Hashable] = []
        self._texts: dict[Hashable, str] = {}
        self._touched: set[Hashable] | None = None
        """While a query is worked out: the rows that have changed since it began."""
        self._rank = cmp_to_key(self._compare)

    def update(self, rows: Iterable[R], *, complete: bool) -> None:
        """Replace the rows that have the same ids; with `complete`, drop all others."""
        identify = self.listing.identify
        if complete:
            self.by_id, self._texts = {identify(row): row for row in rows}, {}
            self._sort()
            return
        rows = list(rows)
        if self._touched is not None:
            self._touched.update(map(identify, rows))
        if len(rows) * 50 < len(self.by_id):
            for row in rows:
                self._replace(row)
            return
        moved = rematched = False
        for row in rows:
            row_id = identify(row)
            old = self.by_id.get(row_id)
            matched = old is not None and self.matches(row_id)
            self.by_id[row_id] = row
            self._texts.pop(row_id, None)
            moved = moved or old is None or self._place(old) != self._place(row)
            rematched = rematched or matched != self.matches(row_id)
        if moved:
            self._sort()
        elif rematched:
            self._filter()

    def _replace(self, row: R) -> None:
        """Move one row by bisection, where sorting them all again would stall the keys."""
        row_id = self.listing.identify(row)
        old = self.by_id.get(row_id)
        moved = old is None or self._place(old) != self._place(row)
        ordered = [self._sorted] * moved + [self.shown] * bool(self._terms)
        if old is not None:
            for ids in ordered:
                if ids is self._sorted or self.matches(row_id):
                    del ids[self._index(ids, row_id)]
        self.by_id[row_id] = row
        self._texts.pop(row_id, None)
        for ids in ordered:
            if ids is self._sorted or self.matches(row_id):
                insort(ids, row_id, key=self._rank)

    def _compare(self, one: Hashable, other: Hashable) -> int:
        (key, order), (other_key, other_order) = self._place(self.by_id[one]), self._place(self.by_id[other])
        if key != other_key:
            return -1 if (key < other_key) != self.descending else 1
        return 0 if order == other_order else -1 if order < other_order else 1

    def _index(self, ids: list[Hashable], row_id: Hashable) -> int:
        try:
            return ids.index(row_id, bisect_left(ids, self._rank(row_id), key=self._rank))
        except ValueError:  # Its key has changed since it was placed.
            return ids.index(row_id)

    def position(self, row_id: Hashable) -> int | None:
        """Where the row is among those on show."""
        return self._index(self.shown, row_id) if row_id in self.by_id and self.matches(row_id) else None

    def set_query_in_steps(self, query: str) -> Iterator[None]:
        """`set_query`, a slice of rows at each step. Rows may change between steps. Nothing shows until the last."""
        terms, order = read_query(query, self.listing.fields), self._sorted
        ids, found, touched = order.copy(), list[Hashable](), set[Hashable]()
        self._touched = touched
        for start in range(0, len(ids), SLICE_ROWS):
            if self._sorted is not order:
                break
            found += self._matching(ids[start : start + SLICE_ROWS], terms)
            yield
        if self._sorted is not order or not terms or len(touched) > SLICE_ROWS:
            self.set_query(query)
            return
        self.query, self._terms, self._touched = query.strip(), terms, None
        self.shown = [row_id for row_id in found if row_id not in touched] if touched else found
        for row_id in filter(self.matches, touched):
            insort(self.shown, row_id, key=self._rank)

    def set_query(self, query: str) -> None:
        """Show the rows that match every term, in any letter case."""
        self.query, self._terms, self._touched = query.strip(), read_query(query, self.listing.fields), None
        self._filter()

    def set_sort(self, column: Column[R] | None, *, descending: bool = False) -> None:
        self.sorted_by, self.descending = column, descending
        self._sort()

    def _place(self, row: R) -> tuple[Any, Any]:
        key = self.sorted_by and self.sorted_by.sort
        return key(row) if key else None, self.listing.order(row)

    def _sort(self) -> None:
        rows = sorted(self.by_id.values(), key=self.listing.order)
        if self.sorted_by and self.sorted_by.sort:
            rows.sort(key=self.sorted_by.sort, reverse=self.descending)
        self._sorted = list(map(self.listing.identify, rows))
        self._filter()

    def _filter(self) -> None:
        self.shown = self._matching(self._sorted, self._terms)

    def matches(self, row_id: Hashable) -> bool:
        return not self._terms or bool(self._matching([row_id], self._terms))

    def _matching(self, ids: list[Hashable], terms: list[Term]) -> list[Hashable]:
        known, rows = self._texts.get, self.by_id
        for word, is_wanted, name, pattern in terms:
            if pattern:
                values, fits = self.listing.fields[name], pattern.fullmatch
                ids = [it for it in ids if any(fits(v.casefold()) for v in values(rows[it]) if v) == is_wanted]
            else:
                ids = [it for it in ids if (word in (known(it) or self._text(it))) == is_wanted]
        return ids

    def _text(self, row_id: Hashable) -> str:
        if row_id not in self._texts:
            words = self.listing.words(self.by_id[row_id])
            self._texts[row_id] = " ".join([str(word) for word in words if word is not None]).casefold()
        return self._texts[row_id]
