"""What a simulation found. Times are seconds from the start of the trace."""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

from workbench.formats.traces.workload import Request, Skipped
from workbench.model.lease import PREPARING, Kind, Lease, SegmentKind
from workbench.simulator.engine import Engine, Entry, Progress

SHORTEST_RUN_S = 10
"""The bound in bounded slowdown, which keeps very short runs from ruling the mean."""


class Span(Struct, frozen=True, gc=False):
    kind: SegmentKind
    start: int
    end: int


class Outcome(Struct, frozen=True, kw_only=True, gc=False):
    id: int
    kind: Kind
    state: Literal["done", "rejected"]
    user: str | None
    nodes: int
    cpus: float
    """Of all its nodes together."""
    submitted: int
    start: int | None = None
    """Of the run that counted: a rerun resets it, a resumption does not."""
    end: int | None = None
    """Of its last run."""
    wait_s: int | None = None
    bounded_slowdown: float | None = None
    preemptions: int = 0
    hosts: tuple[str, ...] = ()
    """Those of its last run."""
    reason: str | None = None
    segments: tuple[Span, ...] = ()
    gpus: float = 0
    """Of all its nodes together."""


class Summary(Struct, frozen=True, kw_only=True):
    done: int
    rejected: int
    skipped: int
    mean_wait_s: float | None
    """Of best-effort leases, as are the next two."""
    max_wait_s: int | None
    mean_bounded_slowdown: float | None
    utilisation: float
    """The share of CPU time that went to runs, from the first arrival until the last lease was gone."""
    occupancy: float
    """The same, with suspensions, resumptions and shutdowns counted as busy."""
    preemptions: int
    start: int
    end: int


class Site(Struct, frozen=True):
    hosts: int
    cpus: float
    source: str


class Reality(Struct, frozen=True, kw_only=True):
    """What really happened to the best-effort leases of a replayed history, and how far the replay is from it."""

    mean_wait_s: float
    max_wait_s: int
    mean_start_error_s: float
    """The mean distance between a lease's real start and its simulated one."""
    starts_within_a_minute: float
    """The fraction of leases for which that distance is at most 60 seconds."""


class Result(Struct, frozen=True, kw_only=True):
    summary: Summary
    site: Site
    skipped: list[Skipped]
    notes: list[str]
    leases: list[Outcome]
    real: Reality | None = None


def replay(engine: Engine, requests: Sequence[Request], progress: Progress | None) -> list[Outcome]:
    """Run the requests, and return their outcomes in the same order."""
    outcomes = {entry.request.id: _outcome(entry) for entry in engine.run(requests, progress)}
    return [outcomes[request.id] for request in requests]


def _outcome(entry: Entry) -> Outcome:
    request, lease, reason = entry.request, entry.lease, entry.rejection
    start, end, run_s = (None, None, 0) if reason else _extent(lease)
    waits = request.kind == "best-effort"
    return Outcome(
        id=request.id,
        kind=request.kind,
        state="rejected" if reason else "done",
        user=request.user or None,
        nodes=request.shape.nodes,
        cpus=request.shape.nodes * request.shape.cpus_milli / 1000,
        gpus=request.shape.nodes * request.shape.gpus_milli / 1000,
        submitted=request.arrival,
        start=start,
        end=end,
        wait_s=start - request.arrival if waits and start is not None else None,
        bounded_slowdown=max(1.0, (end - request.arrival) / max(run_s, SHORTEST_RUN_S)) if waits and end else None,
        preemptions=lease.preemptions,
        hosts=tuple(lease.hosts),
        reason=reason,
        segments=tuple([Span(each.kind, each.start, each.end) for each in lease.past if each.end > each.start]),
    )


def _extent(lease: Lease) -> tuple[int, int, int]:
    """When the work that counted began and ended, and how long it ran."""
    start = end = 0
    previous, last_s = None, 0
    for segment in lease.past:
        if segment.kind == "run":
            start = start if previous == "resume" else segment.start
            end, last_s = segment.end, segment.end - segment.start
        previous = segment.kind
    return start, end, lease.done_s + last_s


def summarise(leases: Sequence[Outcome], cpus: float, skipped: int) -> Summary:
    done = [lease for lease in leases if lease.state == "done"]
    waits = [lease.wait_s for lease in done if lease.wait_s is not None]
    start = min((lease.submitted for lease in leases), default=0)
    end = max((lease.segments[-1].end for lease in done), default=start)
    capacity = cpus * (end - start) or 1
    held = [
        (span.kind, lease.cpus * (span.end - span.start))
        for lease in done
        for span in lease.segments
        if span.kind not in PREPARING
    ]
    return Summary(
        done=len(done),
        rejected=len(leases) - len(done),
        skipped=skipped,
        mean_wait_s=_mean(waits),
        max_wait_s=max(waits, default=None),
        mean_bounded_slowdown=_mean(lease.bounded_slowdown for lease in done if lease.bounded_slowdown is not None),
        utilisation=sum(cpu_s for kind, cpu_s in held if kind == "run") / capacity,
        occupancy=sum(cpu_s for _, cpu_s in held) / capacity,
        preemptions=sum(lease.preemptions for lease in done),
        start=start,
        end=end,
    )


def _mean(values: Iterable[float]) -> float | None:
    numbers = list(values)
    return sum(numbers) / len(numbers) if numbers else None
