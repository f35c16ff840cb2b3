"""Slurm's lists of hosts, such as `gpu[01-03,7],big`. Unlike the cluster file's, they keep their order and repeats."""

from __future__ import annotations

import re
from itertools import groupby
from typing import NamedTuple

_MOST_HOSTS = 100_000
_LONGEST_NAME = 253


class Answer(NamedTuple):
    status: int
    out: str
    err: str = ""


def expand(text: str) -> list[str]:
    """Raises `ValueError` for a bad range."""
    names: list[str] = []
    for pattern in re.findall(r"(?:\[[^\[\]]*\]|[^,\s])+", text):
        heads = [""]
        for place, piece in enumerate(re.split(r"\[([^\[\]]*)\]", pattern)):
            tails = _numbers(piece) if place % 2 else [piece]
            if "[" in piece or "]" in piece or len(names) + len(heads) * len(tails) > _MOST_HOSTS:
                raise ValueError(pattern)
            if len(heads[-1] + tails[-1]) > _LONGEST_NAME:
                raise ValueError(pattern)
            heads = [head + tail for head in heads for tail in tails]
        names += heads
    return names


def _numbers(spans: str) -> list[str]:
    numbers: list[str] = []
    for span in spans.split(","):
        found = re.fullmatch("([0-9]{1,18})(?:-([0-9]{1,18}))?", span)
        if not found or not 0 <= int(found[2] or found[1]) - int(found[1]) < _MOST_HOSTS - len(numbers):
            raise ValueError(spans)
        numbers += [str(each).zfill(len(found[1])) for each in range(int(found[1]), int(found[2] or found[1]) + 1)]
    return numbers


def compress(names: list[str]) -> str:
    """In their order. An address stays whole, since few programs that read such a list could expand it."""
    pieces = []
    for head, group in groupby(map(_split, names), key=lambda each: (each[0], bool(each[1]))):
        numbers = [digits for _, digits in group]
        runs: list[list[str]] = []
        for digits in numbers if head[1] else ():
            if runs and digits == str(int(runs[-1][1]) + 1).zfill(len(runs[-1][0])):
                runs[-1][1] = digits
            else:
                runs.append([digits, digits])
        spans = ",".join(first if first == last else f"{first}-{last}" for first, last in runs)
        pieces += [f"{head[0]}[{spans}]"] if len(numbers) > 1 and runs else [head[0] + each for each in numbers]
    return ",".join(pieces)


def _split(name: str) -> tuple[str, str]:
    head = name if re.fullmatch(r"[0-9.]+|.*:.*", name) else name.rstrip("0123456789")
    return (head, name[len(head) :]) if len(name) - len(head) < 19 else (name, "")


def scontrol_show(words: list[str], own_list: str) -> Answer | None:
    """None unless the words ask about a list, which needs no controller."""
    entity = words[0].lower() if words else ""
    if len(entity) < 5 or not any(each.startswith(entity) for each in ("hostnames", "hostlistsorted")):
        return None
    text = " ".join(words[1:]) or own_list * entity.startswith("hostn")
    try:
        names = expand(text)
    except ValueError:
        return Answer(1, "", f"Invalid hostlist: {text}\n")
    if not names:
        return Answer(1, "", "scontrol: error: host list is empty\n")
    if entity.startswith("hostlists"):
        names.sort(key=lambda name: (_split(name)[0], int(_split(name)[1] or -1)))
    return Answer(0, "\n".join(names if entity.startswith("hostn") else [compress(names)]) + "\n")
