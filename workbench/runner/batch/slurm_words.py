"""How Slurm's commands read options and time limits. `sbatch` on a client and `srun` on a host share it."""

from __future__ import annotations

import re
from typing import Callable, Iterator, Mapping


class Refusal(Exception):
    pass


def takes_of(names: str) -> dict[str, str]:
    """A name is followed by = if it needs a value, and by ? if it may have one, which must then be joined to it."""
    return {name.rstrip("=?"): name[-1] if name[-1] in "=?" else "" for name in names.split()}


def pop_options(
    words: list[str], takes: Mapping[str, str], name_of: Callable[[str], str]
) -> Iterator[tuple[str, str | None]]:
    """Take the leading options off `words`, as getopt does. `name_of` gives the full name for `-x` or `--xyz`."""
    while words and words[0].startswith("-") and words[0] != "-":
        word = words.pop(0)
        if word == "--":
            return
        if word.startswith("--"):
            written, equals, joined = word.partition("=")
            name, value = name_of(written), joined if equals else None
        else:
            name, value = name_of(word[:2]), word[2:] or None
            if value and (not takes[name] or (name == "kill-on-bad-exit" and not value.isdecimal())):
                words.insert(0, f"-{value}")
                value = None
        if value is None and takes.get(name) == "=":
            if not words:
                raise Refusal(f"--{name} needs a value")
            value = words.pop(0)
        if value is not None and not takes.get(name):
            raise Refusal(f"--{name} takes no value")
        yield name, value


def limit_minutes(text: str) -> int | None:
    """Rounded up, and 0 for no limit. None if the text is no time limit."""
    if text.lower() in ("-1", "unlimited", "infinite"):
        return 0
    found = re.fullmatch(r"(?:([0-9]{1,12})-)?([0-9]{1,12}(?::[0-9]{1,12}){0,2})", text)
    if found is None:
        return None
    parts = [int(part) for part in found[2].split(":")]
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    seconds = int(found[1] or 0) * 86400 + sum(part * units[place] for place, part in enumerate(parts))
    return -(-seconds // 60)
