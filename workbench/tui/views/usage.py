"""Usage: shares, hours held, how much of them was used, and waits."""

from collections.abc import Callable

from textual.binding import Binding

from workbench.client.client import Client
from workbench.protocol.views import Changes, Usage
from workbench.tui import cells
from workbench.tui.cells import NOTHING, Cell, Line
from workbench.tui.details.pane import Details, Facts, FactsTab
from workbench.tui.owners import tone_of
from workbench.tui.views.polled import PolledView
from workbench.tui.widgets.rows import Column, Listing, natural

GROUPINGS = {"user": "by user", "role": "by role", "host": "by host", "gpu-model": "by GPU model"}
PERIODS = {"7d": "last 7 days", "30d": "last 30 days", "365d": "last year", None: "all time", "24h": "last 24 hours"}
POORLY_USED = 0.5


def _hours(hours: float) -> Line:
    if not hours:
        return NOTHING
    return [(f"{hours:,.0f}" if hours >= 100 else f"{hours:.1f}" if hours >= 1 else f"{hours:.2f}", "text")]


def _share(share: float | None, width: int = 0) -> Line:
    if share is None:
        return NOTHING
    figure = "<1%" if 0 < share < 0.005 else f"{share:.0%}"
    return [*cells.meter(share, 1, width), (f"{figure:>5}", "text")] if width else [(figure, "text")]


def _used(hours: float, idle_hours: float) -> Line:
    if not hours:
        return NOTHING
    used = 1 - idle_hours / hours
    return [(f"! {used:.0%}", "warning")] if used < POORLY_USED else [(f"{used:.0%}", "text")]


def _wait(seconds: float | None) -> Cell:
    return NOTHING if seconds is None else cells.span(seconds)


def _held(row: Usage) -> Cell:
    held = row.held
    return cells.resources(round(held.cpus, 1), held.mem_mb, held.gpus) if held.cpus or held.gpus else NOTHING


def _figure(
    title: str, cell: Callable[[Usage], Cell], size: Callable[[Usage], float | None], minor: int = 0
) -> Column[Usage]:
    """It sorts with the largest first."""
    return Column(title, len(title) + 1, cell, lambda row: -(size(row) or 0), minor=minor, right=True, is_id=True)


_OF_PEOPLE = (
    _figure("SHARE NOW", lambda row: _share(row.share, 6), lambda row: row.share),
    _figure("RECENT", lambda row: _share(row.recent_share), lambda row: row.recent_share, 1),
)
_OF_GPUS = (
    _figure("GPU-H", lambda row: _hours(row.gpu_hours), lambda row: row.gpu_hours),
    _figure("OF ALL", lambda row: _share(row.gpu_share), lambda row: row.gpu_share, 7),
    _figure("IDLE", lambda row: _hours(row.idle_gpu_hours), lambda row: row.idle_gpu_hours, 2),
    _figure(
        "USED",
        lambda row: _used(row.gpu_hours, row.idle_gpu_hours),
        lambda row: row.gpu_hours and row.idle_gpu_hours / row.gpu_hours,
    ),
)
_OF_CPUS = (
    _figure("CPU-H", lambda row: _hours(row.cpu_hours), lambda row: row.cpu_hours),
    _figure("OF ALL", lambda row: _share(row.cpu_share), lambda row: row.cpu_share, 9),
    _figure("IDLE", lambda row: _hours(row.idle_cpu_hours), lambda row: row.idle_cpu_hours, 6),
    _figure(
        "USED",
        lambda row: _used(row.cpu_hours, row.idle_cpu_hours),
        lambda row: row.cpu_hours and row.idle_cpu_hours / row.cpu_hours,
        3,
    ),
)


def _describe(row: Usage) -> Facts:
    def hours(held: float, idle: float, share: float | None) -> Line | None:
        if not held:
            return None
        part = [] if share is None else [(", ", "muted"), *_share(share), (" of all that there was", "muted")]
        return [
            *_hours(held),
            (" hours held", "muted"),
            *part,
            ("; ", "muted"),
            *(_hours(idle) if idle else [("none", "text")]),
            (" idle", "muted"),
        ]

    quotas = [
        *([f"{cells.number(row.max_cpus)} cpu"] if row.max_cpus is not None else []),
        *([cells.size(row.max_mem_mb)] if row.max_mem_mb is not None else []),
        *([f"{cells.number(row.max_gpus)} gpu"] if row.max_gpus is not None else []),
    ]
    role = ", ".join(row.roles) + (f"; weight {cells.number(row.weight)}" if row.weight else "")
    decay = f", in which use counts half after {cells.span(row.half_life_s or 0)}"
    waits = f", which waited {_wait(row.mean_wait_s)} on average and {_wait(row.longest_wait_s)} at most"
    return [
        ("Holds", _held(row)),
        ("Roles", role + (f"; at most {' '.join(quotas)}" if quotas else "")),
        ("Recent", [*_share(row.recent_share), (f" of the lab{decay}", "muted")] if row.half_life_s else None),
        ("GPUs", hours(row.gpu_hours, row.idle_gpu_hours, row.gpu_share)),
        ("CPUs", hours(row.cpu_hours, row.idle_cpu_hours, row.cpu_share)),
        ("Started", [(cells.count(row.jobs, "job"), "text"), (waits, "muted")] if row.jobs else None),
    ]


class UsageView(PolledView[Usage]):
    TITLE = "Usage"
    KEY = "8"
    ROOMY = (60, 24)
    EVERY_S = 10
    BINDINGS = [
        Binding("b", "group", "group by", tooltip="by user, role, host or GPU model", id="usage.group"),
        Binding("p", "period(1)", "period", tooltip="a longer period", id="usage.longer"),
        Binding("P", "period(-1)", "a shorter period", show=False, id="usage.shorter"),
    ]

    def __init__(self) -> None:
        self._by = "user"
        self._since: str | None = "7d"
        listing = Listing[Usage](
            title="Usage",
            columns=[
                Column("NAME", 6, self._name_cell, lambda row: natural(row.name), is_id=True),
                *_OF_PEOPLE,
                *_OF_GPUS,
                *_OF_CPUS,
                _figure("JOBS", lambda row: f"{row.jobs:,}", lambda row: row.jobs, 5),
                _figure("WAIT", lambda row: _wait(row.mean_wait_s), lambda row: row.mean_wait_s),
                _figure("LONGEST", lambda row: _wait(row.longest_wait_s), lambda row: row.longest_wait_s, 4),
                Column("HOLDS NOW", 9, _held, lambda row: (-row.held.gpus, -row.held.cpus), minor=8, is_id=True),
                Column(
                    "ROLES", 8, lambda row: cells.muted(", ".join(row.roles)), lambda row: row.roles, grow=1, minor=10
                ),
            ],
            identify=lambda row: row.name,
            name=lambda row: row.name,
            words=lambda row: (row.name, *row.roles),
            order=lambda row: (-row.gpu_hours, -row.cpu_hours, natural(row.name)),
            empty="Nothing was used in this time. Press {usage.longer} for another period.",
            streams=True,
        )
        super().__init__(listing, Details(FactsTab("Usage", _describe)))

    def _name_cell(self, row: Usage) -> Line:
        return [(row.name, tone_of(row.name) if self._by == "user" else "text")]

    def on_mount(self) -> None:
        self._retitle()

    def _retitle(self) -> None:
        self.pane.set_breadcrumb("Usage", f"{GROUPINGS[self._by]}, {PERIODS[self._since]}")

    def fetch(self, client: Client) -> list[Usage]:
        return client.usage(by=self._by, since=self._since)

    def receive(self, changes: Changes) -> None:
        """Events do not hurry it: sums over a period hardly move with each."""
        if changes.complete:
            self.poll.now()

    def show_rows(self, rows: list[Usage]) -> None:
        has_gpus = any(row.gpu_hours or row.gpu_share is not None for row in rows)
        self.pane.table.hide_columns(*_OF_PEOPLE * (self._by not in ("user", "role")), *_OF_GPUS * (not has_gpus))
        super().show_rows(rows)

    def _ask_again(self) -> None:
        self._retitle()
        self.pane.table.reset()
        self.poll.now()

    def action_group(self) -> None:
        groupings = list(GROUPINGS)
        self._by = groupings[(groupings.index(self._by) + 1) % len(groupings)]
        self._ask_again()

    def action_period(self, step: int) -> None:
        periods = list(PERIODS)
        self._since = periods[(periods.index(self._since) + step) % len(periods)]
        self._ask_again()
