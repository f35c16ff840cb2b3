"""The tabs that plot: the metrics of a sweep's runs, and what a task uses against what it asked for."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from workbench.client.client import Client
from workbench.protocol.views import ENDED_STATES, Job, MetricHistory, Sample, Task
from workbench.tui import cells
from workbench.tui.cells import Line
from workbench.tui.details.charts import Chart, ChartTab, Curve, Sheet, notice
from workbench.tui.details.job import logged_task
from workbench.tui.settings.hints import key_of
from workbench.tui.settings.themes import OWNER_TONES

MOST_CURVES = len(OWNER_TONES)
CHART_WIDTH = 48
_NO_METRICS = (
    'No metrics yet. A task reports them by appending lines such as {"step": 1, "loss": 0.5} to $WORKBENCH_METRICS.'
)


class Runs(NamedTuple):
    tasks: tuple[str, ...]
    of: int
    """How many there were to choose from."""
    is_live: bool
    first_metric: str | None = None


class CurvesTab(ChartTab):
    def __init__(self, title: str, runs_of: Callable[[Job | Task], Runs]) -> None:
        super().__init__(title)
        self._runs_of = runs_of
        self._turns = 0

    def next_metric(self) -> None:
        self._turns += 1
        self.show(self._row)

    def subject_of(self, row: Job | Task) -> tuple[Hashable, bool]:
        runs = self._runs_of(row)
        return (runs, self._turns, key_of(self.app, "jobs.curves")), runs.is_live

    def sheet(self, client: Client, subject: tuple[Runs, int, str], width: int) -> Sheet:
        runs, turns, key = subject
        histories = client.metric_history(*runs.tasks)
        metrics = list(dict.fromkeys(name for each in histories for name in each.series if name != each.axis))
        if not metrics:
            return notice(_NO_METRICS)
        start = (turns + (metrics.index(runs.first_metric) if runs.first_metric in metrics else 0)) % len(metrics)
        chosen = (metrics[start:] + metrics[:start])[: max(1, width // CHART_WIDTH)]
        parts = [f"{len(runs.tasks)} of {runs.of:,} runs"] * (len(runs.tasks) < runs.of)
        parts += [f"{len(chosen)} of {len(metrics)} metrics; {key} turns"] * (len(chosen) < len(metrics))
        legend = [_legend(each, tone) for each, tone in zip(histories, OWNER_TONES, strict=False)]
        charts = [_metric_chart(name, histories) for name in chosen]
        return Sheet(charts, legend if runs.of > 1 else [], cells.muted(" · ".join(parts)) if parts else [])


def _label(history: MetricHistory) -> str:
    return history.task


def _legend(history: MetricHistory, tone: str) -> Line:
    values = " ".join(f"{name}={value}" for name, value in history.params.items())
    return [(f"━ {_label(history)} ", tone), (f"{cells.shortened(values, 40)}  ", "muted")]


def _metric_chart(name: str, histories: Sequence[MetricHistory]) -> Chart:
    curves = [
        Curve(
            [(x, y) for x, y in each.series.get(name, ()) if y is not None], tone, _label(each) * (len(histories) > 1)
        )
        for each, tone in zip(histories, OWNER_TONES, strict=False)
    ]
    axis = next(each.axis for each in histories if name in each.series) or "line"
    return Chart([(name, "text"), (f" by {axis}", "muted")], curves)


class _Asked(NamedTuple):
    task: str
    state: str
    cpus: float
    mem_mb: int
    gpus: float
    gpu_mem_mb: int


class UseTab(ChartTab):
    def __init__(self, title: str, job_of: Callable[[Any], Job]) -> None:
        super().__init__(title)
        self._job_of = job_of

    def subject_of(self, row: Job | Task) -> tuple[Hashable, bool]:
        job = self._job_of(row)
        asked = _Asked(logged_task(row), row.state, job.cpus, job.mem_mb or 0, job.gpus, job.gpu_mem_mb or 0)
        return asked, row.started_at is not None and row.state not in ENDED_STATES

    def sheet(self, client: Client, asked: _Asked, width: int) -> Sheet:
        samples = client.samples(asked.task)
        wanted = [
            ("CPUs", "cpus", asked.cpus, _cpus),
            ("Memory", "mem_mb", asked.mem_mb, _size),
            ("GPU", "gpu_utilisation", 100, _per_cent),
            ("GPU memory", "gpu_mem_mb", asked.gpu_mem_mb, _size),
        ]
        charts = [chart for each in wanted if (chart := _use_chart(samples, *each))]
        if not charts:
            return notice("Nothing has been measured. The plots begin a few seconds after the task starts.")
        return Sheet(charts, caption=cells.muted(f"task {asked.task} · ╌ asked for"))


def _cpus(value: float) -> str:
    return cells.number(round(value, 1 if value >= 1 else 2))


def _size(mem_mb: float) -> str:
    return f"{mem_mb / 1024:.3g}G" if 1000 <= mem_mb < 999 * 1024 else cells.size(round(mem_mb))


def _per_cent(value: float) -> str:
    return f"{value:.0f}%"


def _use_chart(
    samples: Sequence[Sample], title: str, field: str, limit: float, write: Callable[[float], str]
) -> Chart | None:
    measured = [(each.at, value) for each in samples if (value := getattr(each, field)) is not None]
    if not measured:
        return None
    points = [(cells.seconds_between(samples[0].at, at), value) for at, value in measured]
    values = [value for _, value in points]
    word, summary = ("peak", max(values)) if field.endswith("_mb") else ("mean", sum(values) / len(values))
    of = f" of {write(limit)}" if limit and write is not _per_cent else ""
    heading = [(title, "text"), (f" {word} ", "muted"), (write(summary), "busy"), (of, "muted")]
    return Chart(heading, [Curve(points, "busy")], cells.span, write, limit)
