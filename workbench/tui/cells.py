"""The vocabulary of every screen: toned text, states, meters and times.

Views describe what to show as `Line`s. Whatever draws a line cleans its text, so none of it is ever markup.
"""

import re
from collections.abc import Iterable
from datetime import UTC, datetime

from rich.cells import cell_len
from textual.content import Content
from textual.style import Style

from workbench.formats.text.hostnames import compress
from workbench.formats.text.sanitize import plain
from workbench.formats.text.units import format_duration, format_size
from workbench.protocol.views import Lease

Span = tuple[str, str]
"""Text and its tone: one of `themes.TONES`."""
Line = list[Span]
Cell = str | Line

_INSTANT = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?[+-]\d\d:\d\d")

NOTHING: Line = [("-", "muted")]
NO_HOSTS = "No hosts. Add some to the cluster file, then run `workbench reload`."

STATES: dict[str, tuple[str, str]] = {
    "held": ("‖", "warning"),
    "waiting": ("○", "warning"),
    "starting": ("◐", "busy"),
    "running": ("●", "busy"),
    "suspended": ("‖", "warning"),
    "stopping": ("◑", "warning"),
    "succeeded": ("✓", "good"),
    "failed": ("✗", "bad"),
    "timed_out": ("✗", "bad"),
    "cancelled": ("⊘", "muted"),
    "connecting": ("◐", "warning"),
    "up": ("●", "good"),
    "unreachable": ("✗", "bad"),
    "draining": ("◑", "warning"),
    "drained": ("‖", "muted"),
    "open": ("○", "busy"),
    "accepted": ("✓", "good"),
    "declined": ("✗", "warning"),
    "rescinded": ("⊘", "muted"),
    "queued": ("○", "warning"),
    "booked": ("◇", "accent"),
    "active": ("●", "busy"),
    "done": ("✓", "good"),
    "idle": ("‖", "muted"),
    "checking": ("◐", "busy"),
    "healthy": ("●", "good"),
    "unhealthy": ("✗", "bad"),
    "backing_off": ("↻", "bad"),
    "degraded": ("!", "warning"),
    "upgrading": ("◐", "busy"),
    "halted": ("✗", "bad"),
    "removing": ("◑", "warning"),
}
"""The glyph and tone of each state of a job, task, host, offer, lease, service or replica."""


def width_of(line: Line) -> int:
    return sum(cell_len(text) for text, _ in line)


def padded(line: Line, width: int) -> Line:
    return [*line, (" " * (width - width_of(line)), "text")]


def shortened(text: str, room: int) -> str:
    text = plain(text[:200])
    if cell_len(text) <= room:
        return text
    while text and cell_len(text) >= room:
        text = text[:-1]
    return text + "…"


def as_line(cell: Cell) -> Line:
    return [(cell, "text")] if isinstance(cell, str) else cell


def muted(text: str) -> Line:
    return [(text, "muted")]


def to_content(cell: Cell) -> Content:
    return Content.assemble(*((plain(text), f"$tone-{tone}") for text, tone in as_line(cell)))


def clickable(content: Content, action: str) -> Content:
    return content.stylize(Style.from_meta({"@click": action}))


def key_hint(key: str, meaning: str, action: str | None = None) -> Content:
    """With an `action`, a click does what the key does."""
    hint = to_content([(key, "accent"), (f" {meaning}", "muted")])
    return clickable(hint, action) if action else hint


def in_a_row(*hints: Content) -> Content:
    return Content("  ").join(hints)


def state_look(name: str) -> tuple[str, str]:
    return STATES.get(name, ("·", "text"))


def state(name: str) -> Line:
    glyph, tone = state_look(name)
    return [(f"{glyph} {name.replace('_', ' ')}", tone)]


def reason(state_name: str, text: str | None) -> Line:
    """A row's reason, which stands out only where the state is one of trouble or waiting."""
    tone = "warning" if state_name == "drained" else state_look(state_name)[1]
    return [(short_times(text or ""), tone if tone in ("bad", "warning") else "muted")]


def bar(parts: Iterable[tuple[float, str, str]], total: float, width: int) -> Line:
    """Amounts with their glyphs and tones, stacked. Even the least shows, and only the whole fills the bar."""
    shown = [part for part in parts if part[0] > 0 and total > 0]
    usable = width if sum(part[0] for part in shown) >= total else width - 1
    line: Line = []
    filled, so_far = 0, 0.0
    for position, (amount, glyph, tone) in enumerate(shown, 1):
        so_far += amount
        end = min(max(round(width * so_far / total), filled + 1), usable - (len(shown) - position))
        line.append((glyph * (end - filled), tone))
        filled = end
    return [*line, ("·" * (width - filled), "muted")]


def meter(used: float, total: float, width: int = 8, tone: str = "accent") -> Line:
    return bar([(used, "■", tone)], total, width)


def percent(used: float, total: float) -> str:
    return f"{used / total:.0%}" if total else "-"


def number(value: float) -> str:
    return f"{value:.3f}".rstrip("0").rstrip(".")


def figure(value: float) -> str:
    """A measured value, of any size, in four digits."""
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e7 else f"{value:.4g}"


def size(mem_mb: int) -> str:
    return format_size(mem_mb) if mem_mb else "0"


def resources(cpus: float, mem_mb: int | None, gpus: float = 0) -> str:
    return " ".join(
        [f"{number(cpus)} cpu", *([size(mem_mb)] if mem_mb else []), *([f"{number(gpus)} gpu"] * bool(gpus))]
    )


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def span(seconds: float) -> str:
    """A length of time in at most two units."""
    whole = max(0, int(seconds))
    return format_duration(whole - whole % (1 if whole < 600 else 60 if whole < 86400 else 3600))


def seconds_between(start: datetime | None, end: datetime | None = None) -> float:
    """Until now if there is no end, and 0 if there is no start."""
    return ((end or datetime.now(UTC)) - start).total_seconds() if start else 0


def elapsed(start: datetime | None, end: datetime | None = None) -> Cell:
    return span(seconds_between(start, end)) if start else NOTHING


def age(instant: datetime | None) -> Line:
    """In one unit, so that an idle screen seldom needs repainting."""
    if instant is None:
        return NOTHING
    seconds = max(0, int(seconds_between(instant)))
    unit = next(unit for unit in (86400, 3600, 60, 1) if seconds >= unit or unit == 1)
    return muted(format_duration(seconds - seconds % unit))


def clock(instant: datetime | None) -> str:
    """Local time, with the date unless it is today."""
    if instant is None:
        return "-"
    local = instant.astimezone()
    return local.strftime("%H:%M:%S" if local.date() == datetime.now().date() else "%b %d %H:%M")


def short_times(message: str) -> str:
    """The controller words instants with their offset, for any reader. Here they are local and short."""

    def shorten(match: re.Match[str]) -> str:
        try:
            return clock(datetime.fromisoformat(match[0])).removesuffix(":00" if _is_today(match[0]) else "")
        except (ValueError, OverflowError):
            return match[0]

    return _INSTANT.sub(shorten, message)


def _is_today(text: str) -> bool:
    return datetime.fromisoformat(text).astimezone().date() == datetime.now().date()


def lease_summary(lease: Lease) -> Line:
    end = "with no time limit" if lease.open_ended or is_endless(lease) else f"to {clock(lease.end)}"
    when = f" on {compress(lease.hosts)}, {clock(lease.start)} {end}" if lease.start and lease.hosts else ""
    return [(f"{lease.id} {lease.name}  ", "text"), (f"{lease.user}, {lease.state}{when}", "muted")]


def instant_order(instant: datetime | None) -> float:
    return instant.timestamp() if instant else float("inf")


_LAST_REAL_YEAR = 9000


def is_endless(lease: Lease) -> bool:
    """True of a service's instance, whose segments end only nominally."""
    return is_live(lease) and bool(lease.segments) and lease.segments[-1].end.year > _LAST_REAL_YEAR


ENDED = ("done", "cancelled")


def is_live(lease: Lease) -> bool:
    return lease.state not in ENDED
