"""How Slurm writes times, sizes and lists."""

import grp
import pwd
import time
from collections.abc import Iterable
from functools import cache

from workbench.formats.text import hostnames


def instant(at: float | None, unknown: str = "N/A") -> str:
    return unknown if at is None else time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(min(at, 2**37)))


def short_span(seconds: float | None, unlimited: str = "UNLIMITED") -> str:
    """As `squeue` has it: 0:15, 1:00:00 or 2-00:00:00."""
    if seconds is None:
        return unlimited
    minutes, rest = divmod(max(0, int(seconds)), 60)
    if minutes >= 1440:
        return span(seconds)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


def span(seconds: float | None, unlimited: str = "UNLIMITED") -> str:
    """As `sacct` has it: 00:00:15 or 2-00:00:00."""
    if seconds is None:
        return unlimited
    days, rest = divmod(max(0, int(seconds)), 86400)
    return f"{days}-" * bool(days) + f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"


def cpu_span(seconds: float | None) -> str:
    if not seconds or seconds >= 3600:
        return span(seconds or 0)
    minutes, milliseconds = divmod(int(seconds * 1000), 60_000)
    return f"{minutes:02}:{milliseconds / 1000:06.3f}"


def size(mb: int, unit: str = "") -> str:
    """In `unit`, or else in the largest that leaves a whole or a half."""
    units = "KMGTP"
    value, place = (mb * 1024 / 1024 ** units.index(unit), units.index(unit)) if unit else (mb, 1)
    while not unit and value >= 1024 and value % 512 == 0 and place < 4:
        value, place = value / 1024, place + 1
    return "0" if not mb else f"{value:.{0 if value == int(value) else 2}f}{units[place]}"


def indexes(ranges: Iterable[tuple[int, int, int]], throttle: int | None = None) -> str:
    """Such as `1-4,9%2`. Only a long run is written with its step."""
    words: list[str] = []
    for run in (range(*each) for each in ranges):
        is_spelt_out = len(run) == 1 or (run.step > 1 and (len(run) <= 5 or run[-1] - run[0] <= 10))
        words += map(str, run) if is_spelt_out else [f"{run[0]}-{run[-1]}" + f":{run.step}" * (run.step > 1)]
    return ",".join(words) + f"%{throttle}" * bool(throttle)


def host_list(names: Iterable[str]) -> str:
    names = list(names)
    return hostnames.compress(names) if len(names) > 1 else "".join(names)


@cache
def account_ids(user: str) -> tuple[str, str, str]:
    """The uid, the group and the gid, as this machine knows them."""
    try:
        entry = pwd.getpwnam(user)
        return str(entry.pw_uid), grp.getgrgid(entry.pw_gid).gr_name, str(entry.pw_gid)
    except KeyError:
        return "65534", "nobody", "65534"
