"""GPUs as rows of a table, and in detail."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from workbench.protocol.views import Gpu
from workbench.tui import cells
from workbench.tui.cells import NOTHING, Line
from workbench.tui.details.pane import Facts
from workbench.tui.hosts import gauges, names
from workbench.tui.hosts.census import Use
from workbench.tui.owners import owner
from workbench.tui.widgets.rows import Column, Listing, natural

CHART_LINES = 3
_NOT_OFFERED = {"unknown": "? use unknown", "mig": "÷ split by MIG"}


def _users(gpu: Gpu) -> list[str]:
    return list(dict.fromkeys([*(holder.user for holder in gpu.holders), *filter(None, [gpu.reserved_by])]))


def standing(gpu: Gpu) -> str:
    """The word that the summary counts it under, and that the filter finds it by."""
    if _users(gpu):
        return "idle" if gpu.is_wasted else "held"
    if gpu.state == "outside":
        return "outside"
    return "free" if gpu.state == "free" and gpu.host_state == "up" else "unavailable"


def summary(gpus: Sequence[Gpu]) -> Line:
    counts = Counter(map(standing, gpus))
    tones = {"free": "good", "held": "text", "idle": "warning", "outside": "bad", "unavailable": "muted"}
    shown = [(f"{counts[word]:,} {word}", tone) for word, tone in tones.items() if counts[word] or word == "free"]
    return [span for each in shown for span in ((" · ", "border"), each)][1:]


def _history(gpu: Gpu, width: int) -> Line:
    minutes, line = len(gpu.load_history) // width or 1, Line()
    for first in range(0, len(gpu.load_history), minutes):
        known = [each for each in gpu.load_history[first : first + minutes] if each is not None]
        load = sum(known) / len(known) if known else None
        line.append(("·", "border") if load is None else (gauges.load_glyph(load), "busy" if load else "muted"))
    return line


def _load(gpu: Gpu) -> Line:
    if gpu.utilisation is None:
        return NOTHING
    return [(f"{gpu.utilisation}%", "text" if gpu.utilisation else "warning" if _users(gpu) else "muted")]


def _memory(gpu: Gpu) -> Line:
    return gauges.figures(Use(gpu.used_mem_mb, gpu.mem_mb), memory=True) if gpu.mem_mb else NOTHING


def _held_by(gpu: Gpu) -> Line:
    if gpu.holders:
        first, more = gpu.holders[0], len(gpu.holders) - 1
        return [owner(first.user), (f" #{first.job}" + f" +{more}" * bool(more), "muted")]
    if gpu.reserved_by:
        return [owner(gpu.reserved_by), (" booked", "muted")]
    if gpu.state == "outside":
        return [("!" + next((each.user for each in gpu.outside if each.user), "unknown"), "bad")]
    return [("free", "good")] if standing(gpu) == "free" else NOTHING


def _until(gpu: Gpu) -> Line:
    if gpu.until is None:
        return [("∞", "text")] if _users(gpu) else NOTHING
    return [(gauges.short_clock(gpu.until), "text" if _users(gpu) else "muted")]


def _idle_for(gpu: Gpu) -> str:
    """In whole minutes after the first, so that the row is seldom repainted."""
    idle_s = gpu.idle_s or 0
    return cells.span(idle_s if idle_s < 60 else idle_s - idle_s % 60)


def _note(gpu: Gpu) -> Line:
    if gpu.is_wasted:
        return [(f"! idle {_idle_for(gpu)}", "warning")]
    if gpu.host_state != "up":
        return cells.state(gpu.host_state)
    if gpu.state == "outside":
        return [("! outside use", "bad")]
    if gpu.state in _NOT_OFFERED:
        return [(_NOT_OFFERED[gpu.state], "warning")]
    if _users(gpu) and (gpu.idle_s or 0) >= 60:
        return cells.muted(f"idle {_idle_for(gpu)}")
    part = f"{gpu.reserved:.0%} held: " if 0 < gpu.reserved < 1 else ""
    return cells.muted(part + ", ".join(holder.name for holder in gpu.holders))


def _mean_load(gpu: Gpu) -> float:
    known = [each for each in gpu.load_history if each is not None]
    return sum(known) / len(known) if known else -1


def _words(gpu: Gpu) -> list[object]:
    jobs = [word for holder in gpu.holders for word in (f"#{holder.job}", holder.name)]
    outsiders = [each.user for each in gpu.outside]
    return [gpu.host, gpu.model, standing(gpu), gpu.host_state, *_users(gpu), *jobs, *outsiders]


def _host(gpu: Gpu, is_short: bool) -> Line:
    return [
        (names.shown(gpu.host, is_short), "muted" if gpu.index else "text"),
        (" sim" * gpu.simulated, "muted" if gpu.index else "warning"),
    ]


HOSTS = {
    is_short: Column[Gpu]("HOST", 5, partial(_host, is_short=is_short), lambda gpu: natural(gpu.host), is_id=True)
    for is_short in (False, True)
}
HISTORIES = {
    width: Column[Gpu]("LAST HOUR" if width > 8 else "HOUR", width, partial(_history, width=width), _mean_load, minor=2)
    for width in (30, 20, 12, 6)
}
"""Of these and of `HOSTS`, the view shows the one that suits its width."""

GPUS = Listing[Gpu](
    title="GPUs",
    columns=[
        *HOSTS.values(),
        Column("GPU", 3, lambda gpu: str(gpu.index), right=True),
        Column(
            "MODEL",
            6,
            lambda gpu: cells.muted(gauges.short_model(gpu.model) or "-"),
            lambda gpu: gpu.model or "",
            minor=4,
            is_id=True,
        ),
        *HISTORIES.values(),
        Column("LOAD", 4, _load, lambda gpu: gpu.utilisation or 0, right=True),
        Column("MEMORY", 7, _memory, lambda gpu: gpu.used_mem_mb or 0, minor=3, right=True, is_id=True),
        Column("HELD BY", 8, _held_by, lambda gpu: (not _users(gpu), _users(gpu)), is_id=True),
        Column("UNTIL", 5, _until, lambda gpu: cells.instant_order(gpu.until), minor=1, is_id=True),
        Column("NOTE", 12, _note, lambda gpu: -(gpu.idle_s or 0) * bool(_users(gpu)), grow=1),
    ],
    identify=lambda gpu: (gpu.host, gpu.index),
    name=lambda gpu: f"{gpu.host} GPU {gpu.index}",
    words=_words,
    fields={"user": _users, "host": lambda gpu: [gpu.host], "state": lambda gpu: [standing(gpu)]},
    is_fitted=True,
    order=lambda gpu: (natural(gpu.host), gpu.index),
    empty="No host has a GPU. `workbench doctor` says what each host's nvidia-smi reports.",
)


def _chart(gpu: Gpu) -> Facts:
    """A column for each minute."""

    def column(load: int | None, line: int) -> cells.Span:
        eighths = -(-(load or 0) * 8 * CHART_LINES // 100) - 8 * line
        if eighths > 0:
            return gauges.LEVELS[min(8, eighths) - 1], "busy"
        return (" ", "text") if line else ("·", "border") if load is None else ("▁", "muted")

    labels = {CHART_LINES - 1: "100%", 0: "Last hour"}
    lines = reversed(range(CHART_LINES))
    return [(labels.get(at, ""), [("│", "border"), *(column(load, at) for load in gpu.load_history)]) for at in lines]


def describe_gpu(gpu: Gpu) -> Facts:
    model = ", ".join(filter(None, [gpu.model, "simulated" * gpu.simulated]))
    holders = [[owner(it.user), (f"  job {it.job} {it.name}", "text")] for it in gpu.holders]
    holders += [[owner(gpu.reserved_by), (f"  reservation {gpu.reservation}", "text")]] if gpu.reserved_by else []
    until = f"  until {cells.clock(gpu.until)}" if gpu.until else "  with no time limit"
    free = f"until {cells.clock(gpu.until)}" if gpu.until else "and nothing is booked on it"
    idle = f"  idle for {_idle_for(gpu)}" if gpu.idle_s else ""
    return [
        ("GPU", [(f"{gpu.host} {gpu.index}  ", "text"), (model, "muted")]),
        ("Host", cells.state(gpu.host_state) if gpu.host_state != "up" else None),
        *(("Held by", [*line, (until * (len(holders) == 1), "muted")]) for line in holders),
        ("Free", free if standing(gpu) == "free" else None),
        ("Outside", [(", ".join(map(str, gpu.outside)), "bad")] if gpu.outside else None),
        ("Now", [*_load(gpu), ("  memory ", "muted"), *_memory(gpu), (idle, "warning" if gpu.is_wasted else "muted")]),
        *_chart(gpu),
        ("Id", cells.muted(gpu.id)),
    ]
