"""A result as lines of text: how busy the site was, and what each lease did when."""

from collections.abc import Iterator
from itertools import accumulate

from workbench.formats.text.units import format_duration
from workbench.simulator.results import Outcome, Result

CHART_ROWS = 4
MARGIN = 7
_EIGHTHS = " ▁▂▃▄▅▆▇█"
_MARKS = {"run": "█", "transfer": "t", "migrate": "m", "resume": "r", "suspend": "s", "shutdown": "x"}
_WAITING = "·"


def utilisation_by_column(result: Result, columns: int) -> list[float]:
    """The share of CPU time that went to runs, in each of some equal slices of the simulation."""
    origin, length = result.summary.start, result.summary.end - result.summary.start
    # Each end of a run changes its own slice in part, and all later slices in full.
    partly, from_here_on = [0.0] * (columns + 2), [0.0] * (columns + 2)
    for lease in result.leases:
        for span in lease.segments:
            if span.kind == "run":
                for time, cpus in ((span.start, lease.cpus), (span.end, -lease.cpus)):
                    column, into = divmod((time - origin) * columns, length)
                    partly[column] += cpus * (1 - into / length)
                    from_here_on[column + 1] += cpus
    busy = zip(partly[:columns], accumulate(from_here_on), strict=False)
    return [(part + whole) / result.site.cpus for part, whole in busy]


def utilisation_chart(result: Result, width: int) -> Iterator[str]:
    heights = [round(share * CHART_ROWS * 8) for share in utilisation_by_column(result, width - MARGIN)]
    for row in reversed(range(CHART_ROWS)):
        bars = "".join(_EIGHTHS[min(8, max(0, height - row * 8))] for height in heights)
        yield f"{(row + 1) / CHART_ROWS:>5.0%} │{bars}".rstrip()
    yield _axis(result, width - MARGIN)


def timeline(result: Result, width: int) -> Iterator[str]:
    for lease in result.leases:
        row = "rejected" if lease.state == "rejected" else _row(lease, result, width - MARGIN)
        yield f"{lease.id:>5} │{row}".rstrip()
    yield _axis(result, width - MARGIN)
    kinds = {span.kind for lease in result.leases for span in lease.segments}
    legend = [f"{_WAITING} waiting", *(f"{mark} {kind}" for kind, mark in _MARKS.items() if kind in kinds)]
    yield " " * MARGIN + "  ".join(legend)


def _row(lease: Outcome, result: Result, columns: int) -> str:
    """Every segment gets a cell at least. Where several fall into one, a run wins only if it would vanish."""
    origin, length = result.summary.start, result.summary.end - result.summary.start

    def cells_of(start: int, end: int) -> range:
        first = min(columns - 1, (start - origin) * columns // length)
        return range(first, max(first + 1, (end - origin) * columns // length))

    cells = dict.fromkeys(cells_of(lease.submitted, lease.segments[-1].end), _WAITING)
    runs = [span for span in lease.segments if span.kind == "run"]
    for span in (*runs, *(span for span in lease.segments if span.kind != "run")):
        cells |= dict.fromkeys(cells_of(span.start, span.end), _MARKS[span.kind])
    for span in runs:
        covered = cells_of(span.start, span.end)
        cells[covered[len(covered) // 2]] = _MARKS["run"]
    return "".join(cells.get(column, " ") for column in range(columns))


def _axis(result: Result, columns: int) -> str:
    first, last = format_duration(result.summary.start), format_duration(result.summary.end)
    return " " * MARGIN + first + last.rjust(columns - len(first))
