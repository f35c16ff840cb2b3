"""Host names and ranges of them, such as `gpu[01-04,7]`."""

import re
from collections.abc import Iterable

from workbench.formats.text.sanitize import quoted
from workbench.model.errors import InputError

MAX_HOSTS = 10_000
MAX_NAME_LENGTH = 253


def expand(text: str) -> list[str]:
    """The names in a list such as `gpu[01-04,7],big`, in order and each once."""
    names: list[str] = []
    for pattern in split(text):
        names += _expand_pattern(pattern)
        _check_count(len(names), text)
    return list(dict.fromkeys(names))


def split(text: str) -> list[str]:
    """Cut a list at the commas outside brackets."""
    return [piece.strip() for piece in re.findall(r"(?:^|,)((?:\[[^\[\]]*\]|[^,])*)", text)]


def check_name(name: str) -> str:
    """Names become folder names and arguments of `ssh`, so they can be neither a path nor an option."""
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9._-]*", name) or len(name) > MAX_NAME_LENGTH:
        raise InputError(
            f"{quoted(name)} is not a host name. Use letters, digits, '.', '_' and '-', start with a letter or digit, "
            "and write ranges like gpu[1-4,7]."
        )
    return name


def _expand_pattern(pattern: str) -> list[str]:
    names = [""]
    for place, piece in enumerate(re.split(r"\[([^\[\]]*)\]", pattern)):
        endings = _numbers(piece, pattern) if place % 2 else [piece]
        _check_count(len(names) * len(endings), pattern)
        if len(names[0]) + len(endings[0]) > MAX_NAME_LENGTH:
            raise InputError(f"{quoted(pattern)} is not a host name: it has more than {MAX_NAME_LENGTH} characters.")
        names = [name + ending for name in names for ending in endings]
    return [check_name(name) for name in names]


def _numbers(ranges: str, pattern: str) -> list[str]:
    numbers: list[str] = []
    for piece in ranges.split(","):
        span = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", piece.strip())
        if span is None or int(span[2] or span[1]) < int(span[1]):
            raise InputError(f"{quoted(pattern)} has a bad range. Write it from low to high, like gpu[1-4,7].")
        first, last = int(span[1]), int(span[2] or span[1])
        _check_count(len(numbers) + last - first + 1, pattern)
        numbers += [str(number).zfill(len(span[1])) for number in range(first, last + 1)]
    return numbers


def _check_count(count: int, text: str) -> None:
    if count > MAX_HOSTS:
        raise InputError(f"{quoted(text)} names more than {MAX_HOSTS:,} hosts.")


def compress(names: Iterable[str]) -> str:
    """The short form of `names`, which `expand` reads back."""
    groups: dict[tuple[str, str | None], list[str]] = {}
    for name in dict.fromkeys(names):
        if numbered := re.fullmatch(r"(.*?)([0-9]{1,18})([^0-9]*)", name):
            groups.setdefault((numbered[1], numbered[3]), []).append(numbered[2])
        else:
            groups[name, None] = []
    return ",".join(f"{prefix}{_bracket(numbers)}{suffix or ''}" for (prefix, suffix), numbers in groups.items())


def _bracket(numbers: list[str]) -> str:
    if len(numbers) < 2:
        return "".join(numbers)
    runs: list[list[str]] = []
    for number in sorted(numbers, key=lambda digits: (len(digits), digits)):
        if runs and number == str(int(runs[-1][1]) + 1).zfill(len(runs[-1][0])):
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return "[" + ",".join(first if first == last else f"{first}-{last}" for first, last in runs) + "]"
