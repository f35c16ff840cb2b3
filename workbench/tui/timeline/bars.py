"""Leases as bars of whole columns, and their packing into lanes. Nothing here draws."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from workbench.protocol.views import Host, Lease, Segment
from workbench.tui.cells import is_endless, is_live
from workbench.tui.timeline.scale import HOUR, Scale

_WORTH = ("run", "suspend", "resume", "parked", "migrate", "transfer", "shutdown")
"""Where a bar has fewer columns than segments, those named last go first."""
BRIEF_S = 60
BRIEF_COLUMNS = 3


class Piece(NamedTuple):
    segment: Segment
    left: int
    right: int


class Bar(NamedTuple):
    lease: Lease
    pieces: list[Piece]

    @property
    def left(self) -> int:
        return self.pieces[0].left

    @property
    def right(self) -> int:
        return self.pieces[-1].right


def is_brief(bar: Bar) -> bool:
    """It is over, and lasted only seconds or is a speck at this zoom."""
    if is_live(bar.lease):
        return False
    lasted_s = (bar.pieces[-1].segment.end - bar.pieces[0].segment.start).total_seconds()
    return lasted_s < BRIEF_S or bar.right - bar.left < BRIEF_COLUMNS


def amount_on(host: Host, lease: Lease, field: str) -> float:
    """Of `cpus`, `mem_mb` or `gpus`."""
    if lease.exclusive:
        return getattr(host, field) or 0
    return float(getattr(lease, field) * lease.nodes / (len(lease.hosts) or lease.nodes))


def share_of(host: Host, leases: Sequence[Lease]) -> float:
    """The largest part of the host's CPUs, memory or GPUs that they take together."""
    totals = {field: total for field in ("cpus", "mem_mb", "gpus") if (total := getattr(host, field))}
    return max((sum(amount_on(host, it, field) for it in leases) / total for field, total in totals.items()), default=1)


def is_at_risk(lease: Lease) -> bool:
    return is_live(lease) and lease.at_risk


def is_reservation(lease: Lease) -> bool:
    """Whether jobs can be submitted into it, as opposed to its being a job's own."""
    return lease.job is None and lease.kind not in ("best-effort", "maintenance")


def by_host(lease: Lease) -> dict[str, Lease]:
    """The lease as each host sees it: with only the segments that lie there."""
    segments: dict[str, list[Segment]] = {}
    for segment in lease.segments:
        for host in dict.fromkeys(segment.hosts or lease.hosts):
            segments.setdefault(host, []).append(segment)
    return {
        host: lease if len(own) == len(lease.segments) else replace(lease, segments=own)
        for host, own in segments.items()
    }


def bars_in_sight(leases: Iterable[Lease], scale: Scale) -> list[Bar]:
    """From left to right."""
    bars = [
        Bar(lease, [piece for chain in _chains(lease.segments) for piece in _pieces(chain, scale)])
        for lease in leases
        if lease.segments[0].start.timestamp() < scale.end and lease.segments[-1].end.timestamp() >= scale.start
    ]
    return sorted((bar for bar in bars if bar.right > 0), key=lambda bar: (bar.left, bar.lease.id))


def _chains(segments: Sequence[Segment]) -> list[list[Segment]]:
    """The stretches without a gap."""
    chains: list[list[Segment]] = []
    for segment in segments:
        if chains and chains[-1][-1].end >= segment.start:
            chains[-1].append(segment)
        else:
            chains.append([segment])
    return chains


def _pieces(chain: list[Segment], scale: Scale) -> list[Piece]:
    """A segment shorter than a column borrows one from its neighbours, so the bar as a whole keeps its true length."""
    left = scale.column(chain[0].start.timestamp())
    right = max(left + 1, scale.column(chain[-1].end.timestamp()))
    if len(chain) > right - left:
        ranked = sorted(range(len(chain)), key=lambda index: _WORTH.index(chain[index].kind))
        chain = [chain[index] for index in sorted(ranked[: right - left])]
    edges = [left]
    for index, segment in enumerate(chain[1:], 1):
        edges.append(min(max(scale.column(segment.start.timestamp()), edges[-1] + 1), right - (len(chain) - index)))
    return list(map(Piece, chain, edges, [*edges[1:], right]))


def pack(bars: Sequence[Bar]) -> list[list[Bar]]:
    """Lanes in which only brief bars overlap others, since those never open one.

    Live jobs get the first lanes, then services, since the last may be merged.
    """
    lanes: list[list[Bar]] = [[]]
    taken = [0]
    for bar in sorted(
        bars,
        key=lambda bar: (not is_live(bar.lease), is_brief(bar), is_endless(bar.lease), bar.lease.state == "booked"),
    ):
        columns = (1 << min(bar.right, 4096)) - (1 << max(bar.left, 0))
        lane = next((lane for lane, mask in enumerate(taken) if not mask & columns), len(lanes))
        if lane == len(lanes) and is_brief(bar):
            lane -= 1
        elif lane == len(lanes):
            lanes.append([])
            taken.append(0)
        lanes[lane].append(bar)
        taken[lane] |= columns
    return lanes


def share_lines(wanted: Sequence[int], room: int) -> list[int]:
    """How many lines each host gets: one at least, and the rest in turns."""
    given = [1] * len(wanted)
    spare = room - len(wanted)
    while spare > 0 and (short := [index for index, lines in enumerate(wanted) if given[index] < lines]):
        for index in short[:spare]:
            given[index] += 1
        spare -= len(short)
    return given


def horizon_s(leases: Iterable[Lease], now: float) -> float:
    """How far ahead is worth showing: every booking, the next of each series, and most of the other timed work."""
    guaranteed: dict[int, float] = {}
    others: list[float] = []
    for lease in leases:
        if is_live(lease) and lease.segments and not lease.open_ended and not is_endless(lease):
            ahead_s = lease.segments[-1].end.timestamp() - now
            if lease.kind == "best-effort":
                others.append(ahead_s)
            else:
                first = lease.series or lease.id
                guaranteed[first] = min(ahead_s, guaranteed.get(first, ahead_s))
    most = sorted(others)[len(others) * 9 // 10 :][:1]
    return max([*guaranteed.values(), *most], default=6 * HOUR)
