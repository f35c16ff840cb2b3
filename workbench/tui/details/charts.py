"""Line charts side by side, and the kind of tab that shows them."""

import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rich.text import Text
from textual.color import Color
from textual.strip import Strip

from workbench.client.client import Client
from workbench.formats.text.sanitize import plain
from workbench.tui.cells import Line, figure, muted, shortened, width_of
from workbench.tui.details.pane import SETTLE_S, Tab
from workbench.tui.polling import Poll

REDRAW_S = 2.0
GAP = 2
SMALLEST = (20, 4)
_LARGEST_VALUE = 1e150
"""Beyond it the arithmetic of an axis overflows."""


class Curve(NamedTuple):
    points: Sequence[tuple[float, float]]
    tone: str
    label: str = ""
    """Stands beside its end, so that colour is not all that tells it from the others."""


@dataclass(frozen=True)
class Chart:
    title: Line
    curves: Sequence[Curve]
    write_x: Callable[[float], str] = figure
    write_y: Callable[[float], str] = lambda value: f"{value:.3g}"
    limit: float | None = None
    """Drawn as a line, on an axis that starts at 0."""


class Sheet(NamedTuple):
    charts: Sequence[Chart] = ()
    legend: Sequence[Line] = ()
    caption: Line = []


def notice(words: str, tone: str = "muted") -> Sheet:
    return Sheet(legend=[[(f"{word} ", tone)] for word in words.split()])


def _ticks(low: float, high: float, count: int) -> list[float]:
    return [low + (high - low) * step / (count - 1) for step in range(count)]


def _range(values: Sequence[float]) -> tuple[float, float]:
    low, high = min(values, default=0), max(values, default=0)
    return (low, high) if high - low > abs(high) * 1e-9 + 1e-300 else (low, low + (abs(low) or 1))


def _plot(chart: Chart, width: int, height: int, colours: Mapping[str, str]) -> list[Text]:
    from textual_plotext import Plot

    def colour(tone: str) -> tuple[int, int, int]:
        return Color.parse(colours[f"tone-{tone}"]).rgb

    curves = [
        curve._replace(points=points)
        for curve in chart.curves
        if (points := [point for point in curve.points if max(map(abs, point)) < _LARGEST_VALUE])
    ]
    left, right = _range([x for curve in curves for x, _ in curve.points])
    values = [y for curve in curves for _, y in curve.points]
    low, high = _range(values if chart.limit is None else [0, chart.limit, *values])
    plot: Any = Plot()
    plot._limit_size(False, False)  # Else the terminal's size at the import bounds it.
    margin = max((len(curve.label) + 1 for curve in curves if curve.label), default=0)
    plot.plotsize(width - margin, height)
    plot.theme("clear")
    plot.frame(False)
    plot.ticks_color(colour("muted"))
    plot.xlim(left, right)
    plot.ylim(low, high)
    xs = [left, *[(left + right) // 2] * (width >= 40 and right - left >= 4), right]
    ys = _ticks(low, high, next(count for count in (5, 4, 3, 2) if (height - 2) % (count - 1) == 0 or count == 2))
    plot.xticks(xs, list(map(chart.write_x, xs)))
    plot.yticks(ys, [f"{chart.write_y(y)} " for y in ys])
    plot.plot([left, right], [chart.limit or low] * 2, marker="╌" if chart.limit else " ", color=colour("muted"))
    for curve in curves:
        plot.plot(*zip(*curve.points, strict=True), marker="braille", color=colour(curve.tone))
    lines = [Text.from_ansi(line) for line in plot.build().splitlines()]
    for row, curve in _label_rows([curve for curve in curves if curve.label], low, high, len(lines) - 1):
        lines[row].truncate(width - margin, pad=True)
        lines[row].append(f" {curve.label}", colours[f"tone-{curve.tone}"])
    return lines


def _label_rows(curves: Sequence[Curve], low: float, high: float, rows: int) -> Iterator[tuple[int, Curve]]:
    """In the order of their last values, each on a row of its own and as near to its curve's end as may be."""
    ranked, row = sorted(curves, key=lambda curve: -curve.points[-1][1])[: max(0, rows)], -1
    for position, curve in enumerate(ranked):
        wanted = round((high - curve.points[-1][1]) / (high - low) * (rows - 1))
        row = min(max(wanted, row + 1), rows - len(ranked) + position)
        yield row, curve


def _text(line: Line, colours: Mapping[str, str]) -> Text:
    return Text.assemble(*((plain(text), colours[f"tone-{tone}"]) for text, tone in line))


def _flow(entries: Sequence[Line], width: int) -> list[Line]:
    lines: list[Line] = []
    for entry in entries:
        if not lines or width_of(lines[-1]) + width_of(entry) > width:
            lines.append([])
        lines[-1] += entry
    return lines


def draw(sheet: Sheet, width: int, height: int, colours: Mapping[str, str]) -> list[Text]:
    """The charts stand in one row, or in two where there is the height, above the legend."""
    legend = _flow(sheet.legend, width)[: height // 3 if sheet.charts else height]
    room, charts = height - len(legend), sheet.charts
    across = -(-len(charts) // 2) if len(charts) > 2 and room >= 16 else len(charts)
    lines: list[Text] = []
    for start in range(0, len(charts), across or 1):
        each, tall = (width + GAP) // across - GAP, room // -(-len(charts) // across)
        if each < SMALLEST[0] or tall < SMALLEST[1]:
            return [_text(muted(shortened("There is no room for the charts.", width)), colours)]
        row = [Text() for _ in range(tall)]
        for chart in charts[start : start + across]:
            for line, part in zip(
                row, [_text(chart.title, colours), *_plot(chart, each, tall - 1, colours)], strict=False
            ):
                part.truncate(each, overflow="ellipsis", pad=True)
                line.append(part + " " * GAP)
        lines += row
    return [*lines, *(_text(line, colours) for line in legend)]


class ChartTab(Tab):
    """Fetching and drawing both happen off the UI loop, and are repeated only while what is shown is live."""

    def __init__(self, title: str) -> None:
        super().__init__(title)
        self._row: Any = None
        self._question: Any = None
        self._lines: list[Text] = []
        self._drawn: object = None
        self._colours: Mapping[str, str] = {}
        self._asked_at: float | None = None
        self._poll = Poll(self, REDRAW_S, self._fetch, self._answered, self._failed)

    def subject_of(self, row: Any) -> tuple[Hashable, bool]:
        """All that `sheet` needs to know, and whether its answer may still change."""
        raise NotImplementedError

    def sheet(self, client: Client, subject: Any, width: int) -> Sheet:
        raise NotImplementedError

    def show(self, row: Any) -> None:
        self._row = row
        size = self.scrollable_content_region.size
        question = None if row is None or not size else (*self.subject_of(row), size, self.app.theme)
        if question != self._question:
            if question is None or self._question is None:
                self._set_lines([], None)
            self._question, self._colours = question, self.app.current_theme.variables
            if question is not None:
                self._asked_at = asked_at = time.monotonic()
                self.set_timer(SETTLE_S, lambda: self._poll.now() if self._asked_at == asked_at else None)
        elif question is not None and question[1]:
            self._poll.tick()

    def on_resize(self) -> None:
        self.show(self._row)

    def _fetch(self, client: Client) -> tuple[Any, Sheet, list[Text]]:
        if (question := self._question) is None:
            return None, Sheet(), []
        subject, _, size, _ = question
        sheet = self.sheet(client, subject, size.width)
        is_same = (question, sheet) == self._drawn
        return question, sheet, self._lines if is_same else draw(sheet, size.width, size.height, self._colours)

    def _answered(self, answer: tuple[Any, Sheet, list[Text]]) -> None:
        question, sheet, lines = answer
        if question is not None and question == self._question:
            self._set_lines(lines, (question, sheet))
            self.set_caption(sheet.caption)

    def _failed(self, message: str) -> None:
        if self._question is not None:
            size = self._question[2]
            self._set_lines(draw(notice(message), size.width, size.height, self._colours), None)

    def _set_lines(self, lines: list[Text], drawn: object) -> None:
        self._drawn = drawn
        if lines is not self._lines:
            self._lines = lines
            self.refresh()

    def render_line(self, y: int) -> Strip:
        line = self._lines[y] if y < len(self._lines) else Text()
        strip = Strip(line.render(self.app.console)).apply_style(self.rich_style)
        return strip.crop_extend(0, self.size.width, self.rich_style)
