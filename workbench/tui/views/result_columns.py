"""A sweep's parameters and latest metrics, as columns of its tasks."""

import math
from collections.abc import Callable, Sequence

from workbench.protocol.views import Result, Task
from workbench.tui.cells import NOTHING, Cell, figure
from workbench.tui.widgets.rows import Column, natural

MOST_COLUMNS = 40
"""Of each kind. No screen has room for more."""
AXES = ("step", "epoch")


class Results:
    def __init__(self, is_descending: Callable[[], bool]) -> None:
        self._is_descending = is_descending
        self._rows: dict[str, Result] = {}
        self._params: list[str] = []
        self.metrics: list[str] = []

    def hear(self, rows: Sequence[Result]) -> None:
        self._rows = {row.task: row for row in rows}
        keys = dict.fromkeys(key for row in rows for key in row.metrics)
        self.metrics = sorted(keys, key=lambda key: key in AXES)[:MOST_COLUMNS]

    def name_parameters(self, names: Sequence[str]) -> None:
        self._params = list(names)[:MOST_COLUMNS]

    @property
    def headings(self) -> tuple[str, ...]:
        """They keep their letter case, which tells them from the table's own."""
        return *self._params, *map(self.heading_of, self.metrics)

    def heading_of(self, metric: str) -> str:
        return f"metrics.{metric}" if metric in self._params else metric

    def columns(self) -> list[Column[Task]]:
        return [*map(self._parameter, self._params), *map(self._metric, self.metrics)]

    def _parameter(self, name: str) -> Column[Task]:
        def cell(task: Task) -> Cell:
            return [(task.params.get(name, ""), "accent")]

        return Column(name, 12, cell, lambda task: self._order(task.params.get(name)), grow=2, minor=1)

    def _metric(self, key: str) -> Column[Task]:
        def value(task: Task) -> float | str | None:
            found = row.metrics if (row := self._rows.get(task.id)) else {}
            return math.nan if found.get(key, 0) is None else found.get(key)

        def cell(task: Task) -> Cell:
            if isinstance(found := value(task), float):
                return [(figure(found), "bad" if math.isnan(found) else "text")]
            return NOTHING if found is None else str(found)

        return Column(self.heading_of(key), 12, cell, lambda task: self._order(value(task)), 2, 1, right=True)

    def _order(self, value: float | str | None) -> tuple[int, float, str]:
        """As in `results`: numbers, then text, then rows without a value, in either direction."""
        sign = -1 if self._is_descending() else 1
        try:
            number = math.nan if value is None else float(value)
        except (ValueError, OverflowError):
            return sign, 0, natural(str(value))
        return (2 * sign, 0, "") if math.isnan(number) else (0, number, "")
