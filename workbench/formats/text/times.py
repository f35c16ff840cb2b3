"""Instants as people write them."""

import re
from datetime import UTC, datetime, time, timedelta, timezone, tzinfo

from workbench.formats.text.sanitize import quoted
from workbench.formats.text.units import parse_duration
from workbench.model.errors import InputError

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


def parse_time(text: str, now: datetime) -> datetime:
    """An aware instant from ISO 8601, `14:00`, `fri 18:00`, `tomorrow 9:00`, `+2h` or `now`.

    `14:00` and `fri 18:00` mean the next such time. Clock times are in the zone of `now` if that zone has rules.
    A bare offset, as `datetime.now().astimezone()` gives, knows no clock changes, so this machine's zone stands in.
    """
    word = " ".join(text.lower().split())
    zone = _zone_of(now)
    try:
        if word == "now" or word.startswith("+"):
            elapsed = timedelta(seconds=0 if word == "now" else parse_duration(word[1:]))
            return (now.astimezone(UTC) + elapsed).astimezone(zone)
        if clock := re.fullmatch(r"(?:([a-z]+) )?([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))?", word):
            return _next_time(clock[1], time(int(clock[2]), int(clock[3]), int(clock[4] or 0)), now, zone)
        stated = datetime.fromisoformat(word.upper())
        stated.astimezone(UTC)  # Years at the very ends of the range overflow here.
        return stated if stated.tzinfo else on_the_clock(stated, zone)
    except (ValueError, OverflowError):
        raise InputError(
            f"{quoted(text)} is not a time. Write it like 14:00, fri 18:00, tomorrow 9:00, +2h or 2030-01-31T14:00."
        ) from None


def _zone_of(now: datetime) -> tzinfo | None:
    """None stands for this machine's zone."""
    if isinstance(now.tzinfo, timezone) and now.utcoffset() == now.astimezone().utcoffset() and now.tzinfo is not UTC:
        return None
    return now.tzinfo


def _next_time(day: str | None, clock: time, now: datetime, zone: tzinfo | None) -> datetime:
    today = now.astimezone(zone).date()
    if day is None:
        ahead, period = 0, 1
    elif day in ("today", "tomorrow"):
        ahead, period = int(day == "tomorrow"), 0
    else:
        [weekday] = [number for number, name in enumerate(_WEEKDAYS) if len(day) >= 3 and name.startswith(day)]
        ahead, period = (weekday - today.weekday()) % 7, 7
    wall = datetime.combine(today + timedelta(days=ahead), clock)
    if wall.replace(tzinfo=zone).timestamp() + 60 <= now.timestamp():  # It is 14:00 for a whole minute.
        wall += timedelta(days=period)
    return on_the_clock(wall, zone)


def on_the_clock(wall: datetime, zone: tzinfo | None) -> datetime:
    """A time that the clocks pass twice means the first."""
    instant = wall.replace(tzinfo=zone).astimezone(UTC).astimezone(zone)
    if instant.replace(tzinfo=None) != wall:
        raise InputError(f"The clocks skip {wall:%H:%M} on {wall:%Y-%m-%d}. Choose another time.")
    return instant
