"""Durations, sizes and counts as people write them."""

import re

from workbench.formats.text.sanitize import quoted
from workbench.model.errors import InputError
from workbench.model.request import LARGEST

LONGEST_S = 100 * 365 * 86400

_NUMBER = r"(?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})"
_SECONDS = {
    name: seconds
    for names, seconds in (
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
        ("w week weeks", 7 * 86400),
    )
    for name in names.split()
}
_BYTES = {"": 2**20, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40, "p": 2**50}


def parse_duration(text: str) -> int:
    """Seconds, rounded up, from `90s`, `1h30m`, `2d`, `1:30:00` or `2-12:00:00`."""
    word = text.strip().lower()
    if word == "0":
        return 0
    if re.fullmatch(_NUMBER, word):
        raise InputError(f"{quoted(text)} has no unit. Write {word}s, {word}m or {word}h.")
    if pair := re.fullmatch(r"([0-9]{1,9}):([0-9]{2})", word):
        large, small = int(pair[1]), int(pair[2])
        raise InputError(f"{quoted(text)} is ambiguous. Write {large}h{small}m or {large}m{small}s.")
    seconds = _clock_seconds(word) if ":" in word else _unit_seconds(word)
    if seconds is None:
        raise InputError(f"{quoted(text)} is not a duration. Write it like 90s, 1h30m, 2d, 1:30:00 or 2-12:00:00.")
    if seconds > LONGEST_S:
        raise InputError(f"{quoted(text)} is too long. The most is 100 years.")
    return seconds


def _clock_seconds(word: str) -> int | None:
    clock = re.fullmatch(r"(?:([0-9]{1,30})-)?([0-9]{1,30}):([0-5]?[0-9]):([0-5]?[0-9])", word)
    if clock is None:
        return None
    days, hours, minutes, seconds = map(int, clock.groups("0"))
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _unit_seconds(word: str) -> int | None:
    part = rf"({_NUMBER}) ?([a-z]+) ?"
    if not re.fullmatch(f"(?:{part})+", word):
        return None
    parts = [(number, _SECONDS.get(unit, 0)) for number, unit in re.findall(part, word)]
    units = {unit for _, unit in parts}
    if 0 in units or len(units) < len(parts):
        return None
    return sum(_scale(number, unit) for number, unit in parts)


def parse_size(text: str) -> int:
    """MiB, rounded up, from `512M`, `1.5G`, `16GB` or `16GiB`. Units are powers of 1024; a bare number is MiB."""
    size = re.fullmatch(rf"({_NUMBER}) ?(?:([kmgtp])i?b?)?", text.strip().lower())
    if size is None:
        raise InputError(f"{quoted(text)} is not a size. Write it like 512M, 1.5G or 16GiB.")
    return _bounded(-(-_scale(size[1], _BYTES[size[2] or ""]) // 2**20), text)


def parse_cpus(text: str) -> int:
    """Thousandths of a CPU, rounded up, from `4` or `0.5`."""
    return parse_thousandths(text, "CPUs")


def parse_thousandths(text: str, things: str) -> int:
    if not re.fullmatch(_NUMBER, text.strip()):
        raise InputError(f"{quoted(text)} is not a number of {things}. Write it like 4 or 0.5.")
    return _bounded(_scale(text.strip(), 1000), text)


def parse_integer(text: str, lowest: int = 0, highest: int = LARGEST) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,30}", text.strip()):
        raise InputError(f"{quoted(text)} is not a whole number.")
    if not lowest <= int(text) <= highest:
        raise InputError(f"{quoted(text)} is out of range. It must be from {lowest:,} to {highest:,}.")
    return int(text)


def parse_number(text: str) -> float:
    """A finite number that is not negative."""
    if not re.fullmatch(_NUMBER, text.strip()):
        raise InputError(f"{quoted(text)} is not a number of zero or more. Write it like 2 or 0.5.")
    return float(text)


def _scale(number: str, factor: int) -> int:
    """`number` times `factor`, rounded up. Floats would make 1.1 CPUs into 1,101 thousandths."""
    whole, _, fraction = number.partition(".")
    return -(-int(whole + fraction) * factor // int("1" + "0" * len(fraction)))


def _bounded(value: int, text: str) -> int:
    if value > LARGEST:
        raise InputError(f"{quoted(text)} is too large.")
    return value


def format_duration(seconds: float) -> str:
    """The two largest units, such as `45s`, `1h30m` or `2d12h`."""
    left = max(0, int(seconds))
    counts = [(left // 86400, "d"), (left // 3600 % 24, "h"), (left // 60 % 60, "m"), (left % 60, "s")]
    first = next((place for place, (count, _) in enumerate(counts) if count), 3)
    return "".join(f"{count}{unit}" for count, unit in counts[first : first + 2] if count) or "0s"


def format_size(mb: float) -> str:
    """Such as `512M`, `1.5G` or `2T`."""
    return _in_largest_unit(mb, ("M", "G", "T", "P"))


def format_bytes(count: float) -> str:
    """Such as `12 B`, `1.5 KiB` or `20 MiB`."""
    return _in_largest_unit(count, (" B", " KiB", " MiB", " GiB", " TiB"))


def _in_largest_unit(amount: float, units: tuple[str, ...]) -> str:
    place = 0
    while round(amount, 1) >= 1024 and place < len(units) - 1:
        amount /= 1024
        place += 1
    return f"{amount:.1f}".removesuffix(".0") + units[place]
