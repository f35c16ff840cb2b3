"""Quantities and lists as they read in the core's reasons."""

from collections.abc import Iterable
from difflib import get_close_matches


def amount(milli: int, noun: str) -> str:
    return f"{milli / 1000:.10g} {noun}{'' if milli == 1000 else 's'}"


def counted(count: int, noun: str) -> str:
    return amount(count * 1000, noun)


def size(mb: int) -> str:
    return f"{mb / 1024:.1f}".removesuffix(".0") + "G" if mb % 1024 == 0 < mb or mb >= 10240 else f"{mb}M"


def span(seconds: int) -> str:
    parts = []
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        count, seconds = divmod(seconds, length)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts) or "0s"


def listed(names: Iterable[object], most: int = 6) -> str:
    words = [str(name) for name in names]
    return ", ".join(words[:most]) + (f" and {len(words) - most:,} more" if len(words) > most else "")


def no_such(noun: str, name: str, known: Iterable[str]) -> str:
    choices = list(known)
    near = get_close_matches(name, choices, n=1)
    hint = (
        f"Did you mean {near[0]}?" if near else f"The {noun}s are {listed(choices)}." if choices else "There are none."
    )
    return f"There is no {noun} {name!r}. {hint}"
