"""The bounds of a report. They lie in the past, so `14:00` and `mon 9:00` mean the last such time."""

import re
from datetime import datetime, timedelta

from workbench.formats.text.sanitize import quoted
from workbench.formats.text.times import parse_time
from workbench.formats.text.units import parse_duration
from workbench.model.errors import InputError

Bound = str | datetime | timedelta | None
"""A `timedelta` means that long ago."""


def read_period(since: Bound, until: Bound, name: str = "since") -> tuple[int | None, int | None]:
    now = datetime.now().astimezone()
    start, end = _seconds(name, since, now), _seconds("until", until, now)
    if start is not None and start > (now.timestamp() if end is None else end):
        raise InputError(f"`{name}` is later than {'now' if end is None else '`until`'}. Give an earlier time.")
    return start, end


def _seconds(name: str, bound: Bound, now: datetime) -> int | None:
    if bound is None:
        return None
    try:
        if isinstance(bound, timedelta):
            return int((now - abs(bound)).timestamp())
        return int((bound if isinstance(bound, datetime) else _parse_past(str(bound), now)).timestamp())
    except (InputError, OverflowError, ValueError):
        raise InputError(
            f"{name}: {quoted(str(bound))} is not a time. Write it like 7d (ago), 14:00, mon 9:00, yesterday "
            "or 2030-01-31."
        ) from None


def _parse_past(text: str, now: datetime) -> datetime:
    word = " ".join(text.lower().split())
    if ago := re.fullmatch(r"-?([0-9.]+ ?[a-z][0-9a-z. ]*?)(?: ago)?", word):
        return now - timedelta(seconds=parse_duration(ago[1]))
    word += " 0:00" * (word.isalpha() and word != "now")
    clock = re.fullmatch(r"(?:([a-z]+) )?([0-9]{1,2}:[0-9:]+)", word)
    if clock is None or clock[1] in ("today", "tomorrow"):
        return parse_time(word, now)
    if clock[1] == "yesterday":
        return parse_time(f"today {clock[2]}", (now - timedelta(days=1)).astimezone())
    return parse_time(word, (now - timedelta(days=7 if clock[1] else 1, minutes=-1)).astimezone())
