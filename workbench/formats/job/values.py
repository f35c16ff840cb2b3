"""The values of job options: read from text, and written so that they read back the same."""

import shlex
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from workbench.formats.text import hostnames
from workbench.formats.text.located_values import Node
from workbench.formats.text.sanitize import quoted
from workbench.formats.text.times import parse_time
from workbench.formats.text.units import format_duration, format_size, parse_duration, parse_size, parse_thousandths
from workbench.model.request import LARGEST, LAST_INSTANT, Dependency


def read_command(node: Node) -> tuple[str, ...] | str:
    if not isinstance(node.value, list):
        return node.word()
    words = tuple(word.text() for word in node.value)
    if not words or not words[0]:
        raise node.error("this is empty. Name a program to run.")
    return words


def read_hosts(node: Node) -> tuple[str, ...]:
    names: list[str] = []
    for entry in node.one_or_more():
        names += entry.parse(hostnames.expand)
        if len(names) > hostnames.MAX_HOSTS:
            raise entry.error(f"this list names more than {hostnames.MAX_HOSTS:,} hosts.")
    return tuple(dict.fromkeys(names))


def read_after(node: Node) -> tuple[Dependency, ...]:
    ids = [entry._replace(value=word) for entry in node.one_or_more() for word in entry.text().split(",")]
    return tuple(Dependency(job) for job in dict.fromkeys(entry.integer(1, LARGEST) for entry in ids))


def read_setup(node: Node) -> str:
    return "\n".join(line.text() for line in node.one_or_more())


def read_patterns(node: Node) -> tuple[str, ...]:
    for entry in node.one_or_more():
        if entry.word().startswith(("/", "~/")) or ".." in entry.word().split("/"):
            raise entry.error(f"{quoted(entry.word())} leads outside the task's folder. Give a relative pattern.")
    return tuple(entry.word() for entry in node.one_or_more())


def read_instant(node: Node, after: int | None = None) -> int:
    """A clock time or weekday means the first one from `after` on, which is now unless given."""
    now = datetime.now(UTC)
    if after is not None and not node.text().strip().lower().startswith(("+", "now", "today", "tomorrow")):
        now = datetime.fromtimestamp(after, UTC)
    instant = int(node.parse(lambda text: parse_time(text, now.astimezone())).timestamp())
    if not 0 <= instant <= LAST_INSTANT:
        raise node.error(f"{quoted(node.text())} is not between the years 1970 and 9998.")
    return instant


def read_reservation(node: Node) -> int | str:
    """Its id, or its name."""
    return node.integer(1, LARGEST) if node.word().strip().lstrip("+-").isdecimal() else node.word()


def read_gpus(node: Node) -> int:
    return node.parse(lambda text: parse_thousandths(text, "GPUs"))


def write_number(number: float) -> str:
    return f"{number:.3f}".rstrip("0").rstrip(".")


def write_size(mem_mb: int) -> str:
    return text if parse_size(text := format_size(mem_mb)) == mem_mb else f"{mem_mb}M"


def write_duration(seconds: int) -> str:
    return text if parse_duration(text := format_duration(seconds)) == seconds else f"{seconds}s"


def write_instant(instant: datetime) -> str:
    return instant.astimezone().isoformat()


def write_words(words: Iterable[object]) -> str:
    return shlex.join(map(str, words))


def write_env(env: Mapping[str, str]) -> str:
    return shlex.join(f"{name}={value}" for name, value in env.items())
