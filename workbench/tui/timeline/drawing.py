"""The timeline's glyphs, and its lines as rows of one-column cells."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len

from workbench.protocol.views import Host, Lease
from workbench.tui.cells import Line, is_endless, is_live, number, shortened, width_of
from workbench.tui.hosts.gauges import LEVELS
from workbench.tui.owners import tone_of
from workbench.tui.timeline.bars import Bar, Piece, amount_on, is_at_risk, is_reservation, share_of
from workbench.tui.timeline.scale import Scale

LOOKS: dict[str, tuple[str, str]] = {
    "active": ("█", "busy"),
    "part held": ("▂▄▆", "busy"),
    "booked": ("▒", "accent"),
    "partly booked": ("░", "accent"),
    "series": ("↻", "accent"),
    "maintenance": ("▚", "warning"),
    "free": ("·", "border"),
    "ran": ("━", "muted"),
    "assumed": ("~", "busy"),
    "at risk": ("!", "bad"),
    "transfer": ("»", "good"),
    "migrate": ("↔", "good"),
    "resume": ("▲", "good"),
    "suspend": ("▼", "warning"),
    "parked": ("═", "warning"),
    "shutdown": ("×", "muted"),
}
"""The glyph and tone of all that a column can show, in the legend's order."""
_IN_OWNERS_COLOUR = ("active", "booked", "partly booked", "assumed")

Columns = list[list[tuple[Bar, Piece]]]
"""What lies in each column of a lane, topmost first."""


class Dot(NamedTuple):
    """One column. The one after a wide character has no text."""

    text: str
    tone: str
    ground: str | None = None


def legend(width: int) -> list[Line]:
    """As few lines as will do, of about equal length."""
    entries = [[look, (f" {name}  ", "muted")] for name, look in LOOKS.items()]
    for lines in range(1, len(entries) + 1):
        each = -(-len(entries) // lines)
        rows = [[span for entry in entries[at : at + each] for span in entry] for at in range(0, len(entries), each)]
        if all(width_of(row) - 2 <= width for row in rows):
            break
    return rows


def write(dots: list[Dot], column: int, text: str, tone: str, ground: str | None = None) -> None:
    for character in text:
        if width := cell_len(character):
            if column >= 0 and column + width <= len(dots):
                dots[column : column + width] = [Dot(character, tone, ground), Dot("", tone, ground)][:width]
            column += width


def axis(scale: Scale, now: float, cursor: int) -> tuple[list[Dot], list[Dot]]:
    """The labels, and the rule below them."""
    labels, rule = [Dot(" ", "muted")] * scale.width, [Dot("─", "border")] * scale.width
    for column, label in scale.ticks():
        rule[column] = Dot("┴", "muted")
        if column + len(label) <= scale.width:
            write(labels, column, label, "muted" if ":" in label else "text")
    now_column = scale.column(now)
    if 0 <= now_column < scale.width:
        write(rule, now_column, "┬", "warning")
        write(rule, now_column - 4 if now_column >= 4 and cursor >= now_column else now_column + 1, " now", "warning")
    else:
        write(rule, 0 if now_column < 0 else scale.width - 6, "◂ now " if now_column < 0 else " now ▸", "warning")
    if cursor != now_column:
        write(rule, cursor, "▾", "accent")
    return labels, rule


def full_columns(host: Host, bars: Sequence[Bar], width: int) -> list[bool]:
    """Where the leases together take all of the host's CPUs, memory or GPUs."""
    full = [False] * width
    for field, total in (("cpus", host.cpus), ("mem_mb", host.mem_mb), ("gpus", host.gpus)):
        if not total:
            continue
        changes = [0.0] * (width + 1)
        for lease, pieces in bars:
            amount = amount_on(host, lease, field)
            for segment, left, right in pieces:
                holds = segment.kind not in ("transfer", "migrate") and (segment.kind, field) != ("parked", "cpus")
                if holds and is_live(lease) and lease.within is None and right > 0 and left < width:
                    changes[max(left, 0)] += amount
                    changes[min(right, width)] -= amount
        held = 0.0
        for column in range(width):
            held += changes[column]
            full[column] |= held >= total - 1e-6
    return full


def stack(bars: Sequence[Bar], width: int) -> Columns:
    columns: Columns = [[] for _ in range(width)]
    layers = [(bar, piece) for bar in bars for piece in bar.pieces]
    for layer in sorted(layers, key=lambda layer: _depth(layer[0].lease, layer[1])):
        for column in range(max(layer[1].left, 0), min(layer[1].right, width)):
            columns[column].append(layer)
    return columns


def _depth(lease: Lease, piece: Piece) -> tuple[object, ...]:
    """Short bars lie on long ones, so that both show."""
    parked = piece.segment.kind == "parked"
    is_booking = is_reservation(lease) or lease.kind == "maintenance"
    return not is_live(lease), not is_at_risk(lease), parked, not is_booking, piece.right - piece.left


def lane(
    host: Host, stacked: Columns, full: Sequence[bool], scale: Scale, now: float, chosen: int | None, *, owners: bool
) -> list[Dot]:
    """The `chosen` lease is drawn over any others, and its name stands out."""
    now_column = scale.column(now)
    dots = [Dot(*LOOKS["free"])] * scale.width
    write(dots, now_column, "│", "warning")
    stretches: list[tuple[Lease, Piece, list[int]]] = []
    level, measured = "", None
    for column, layers in enumerate(stacked):
        if not layers:
            continue
        bar, piece = next((it for it in layers if it[0].lease.id == chosen), layers[0]) if chosen else layers[0]
        look = _look(bar.lease, piece, now, column > now_column, full[column])
        glyph, tone = LOOKS[look]
        if look == "active":
            if layers != measured:
                level, measured = _level(host, layers), layers
            glyph = level
        dots[column] = Dot(glyph, tone_of(bar.lease.user) if look in _IN_OWNERS_COLOUR else tone)
        if stretches and stretches[-1][1] is piece:
            stretches[-1][2].append(column)
        else:
            stretches.append((bar.lease, piece, [column]))
    for lease, piece, columns in stretches:
        if piece.segment.kind == "run" or (piece.segment.kind == "parked" and len(columns) > len(lease.name) + 8):
            hidden = sum(is_live(bar.lease) and bar.lease.within is None for bar, _ in stacked[columns[-1]]) - 1
            more = f" +{hidden}" * (hidden > 0 and lease.state == "active")
            _name(dots, lease, [label + more for label in _labels(host, lease, owners)], columns, lease.id == chosen)
    return dots


def _level(host: Host, layers: Sequence[tuple[Bar, Piece]]) -> str:
    """As high as what the leases of this line take of the host. Work in a reservation adds nothing to it."""
    leases = [bar.lease for bar, piece in layers if is_live(bar.lease) and piece.segment.kind == "run"]
    share = share_of(host, [lease for lease in leases if lease.within is None] or leases)
    return LEVELS[7 if share >= 1 - 1e-6 else max(0, min(5, round(share * 8) - 1))]


def _look(lease: Lease, piece: Piece, now: float, ahead: bool, full: bool) -> str:
    segment = piece.segment
    if segment.kind != "run":
        return segment.kind
    goes_on = segment is _last_run(lease) and lease.state != "queued" and set(segment.hosts) <= set(lease.hosts)
    if not is_live(lease) or (segment.end.timestamp() <= now and not goes_on):
        return "ran"
    if lease.kind == "maintenance":
        return "maintenance"
    if is_at_risk(lease):
        return "at risk"
    if lease.open_ended and not is_endless(lease) and ahead and segment is _last_run(lease):
        return "assumed"
    if lease.state == "active" and segment.start.timestamp() <= now + 1:
        return "active"
    return "booked" if full else "partly booked"


def _last_run(lease: Lease) -> object:
    return next(segment for segment in reversed(lease.segments) if segment.kind == "run")


def _labels(host: Host, lease: Lease, owners: bool) -> Iterator[str]:
    """From the fullest to the shortest."""
    mark = LOOKS["series"][0] * (lease.series is not None)
    if not owners or lease.kind == "maintenance":
        who, both = "", mark + lease.name
    else:
        who, both = mark + lease.user, f"{mark}{lease.user}: {lease.name}"
    field, unit = ("gpus", "gpu") if lease.gpus else ("cpus", "cpu")
    if is_live(lease) and not lease.exclusive and (total := getattr(host, field)):
        amount = f"{number(amount_on(host, lease, field))}/{number(total)} {unit}"
        yield f"{both}, {amount}"
        yield from [f"{who} {amount}"] * bool(who and lease.gpus)
    yield both
    yield from [who] * bool(who)


def _name(dots: list[Dot], lease: Lease, labels: list[str], columns: list[int], chosen: bool) -> None:
    """One glyph stays at each end, to show what kind of bar it is."""
    room = len(columns) - 2
    label = next((label for label in labels if cell_len(label) + 2 <= room), labels[-1])
    if room < min(4, len(label)) or (not is_live(lease) and room < len(label) + 2):
        if lease.series is not None and is_live(lease):
            write(dots, columns[0], LOOKS["series"][0], dots[columns[0]].tone)
        return
    name = shortened(label, room)
    name = f" {name} " if cell_len(name) + 2 <= room else name
    first = dots[columns[0]]
    if chosen:
        write(dots, columns[1], name, "background", "text")
    elif first.text == LOOKS["active"][0]:
        write(dots, columns[1], name, "background", first.tone)
    else:
        write(dots, columns[1], name, first.tone)
