"""Slurm's syntax for times, sizes, dependencies and features."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from workbench.formats.text.sanitize import quoted
from workbench.formats.text.times import parse_time
from workbench.formats.text.units import LONGEST_S, parse_duration, parse_size
from workbench.model.constraints import Constraint
from workbench.model.errors import InputError
from workbench.model.request import Dependency, JobRequest
from workbench.runner.batch.slurm_words import limit_minutes

INFINITE = 2**32 - 1
_KINDS: dict[str, Any] = {
    "after": "started",
    "afterany": "ended",
    "afterok": "ok",
    "afternotok": "not_ok",
    "aftercorr": "same_index",
}
_NAMED_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
_MOST_FEATURE_TERMS = 64


def parse_minutes(text: str) -> int:
    """Rounded up. No limit is `INFINITE`."""
    if (minutes := limit_minutes(text := text.strip())) is None:
        raise InputError(f"{quoted(text)} is not a time limit. Write minutes, M:S, H:M:S, D-H, D-H:M or D-H:M:S.")
    if 60 * minutes > LONGEST_S:
        raise InputError(f"{quoted(text)} is too long. The most is 100 years.")
    return minutes or INFINITE


def parse_memory(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,15}([kmgt]b?)?", text.strip().lower()):
        raise InputError(f"{quoted(text)} is not a size. Write a whole number of MiB, or one with K, M, G or T.")
    return parse_size(text)


def parse_instant(text: str) -> int:
    """Seconds since the epoch, from `now+1hour`, `16:00`, `4:30pm`, `tomorrow`, `noon`, `12/31/30` or ISO 8601."""
    word, now = text.strip().lower(), datetime.now(UTC).astimezone()
    if later := re.fullmatch(r"now\+([0-9]+)\s*([a-z]*)", word):
        return int(now.timestamp()) + parse_duration(later[1] + (later[2] or "s"))
    if word in ("today", "tomorrow"):
        word = (now.date() + timedelta(days=word == "tomorrow")).isoformat()
    elif word in _NAMED_HOURS:
        word = f"{_NAMED_HOURS[word]}:00"
    elif clock := re.fullmatch(r"(0?[1-9]|1[0-2])((?::[0-9]{2}){0,2}) ?([ap])m", word):
        word = f"{int(clock[1]) % 12 + 12 * (clock[3] == 'p')}{clock[2] or ':00'}"
    elif date := re.fullmatch(r"([0-9]{2})[/.]([0-9]{2})[/.]([0-9]{2})(?:-(.+))?", word):
        word = f"20{date[3]}-{date[1]}-{date[2]}t{re.sub('^(?=[0-9]:)', '0', date[4] or '00:00')}"
    return int(parse_time(word, now).timestamp())


def parse_dependencies(text: str) -> dict[str, Any]:
    """The fields of a `JobRequest` that say the same."""
    if "," in text and "?" in text:
        raise InputError(f"{quoted(text)} mixes ',' (all of) and '?' (any of). Use one of them.")
    terms = re.split("[,?]", text.strip().lower()) if text.strip() not in ("", "0") else []
    after = [each for term in terms if term != "singleton" for each in _dependencies(term)]
    if "?" in text and ("singleton" in terms or len(after) > len(terms)):
        raise InputError(f"{quoted(text)}: each alternative must name one job, like afterok:1?afterok:2.")
    return {"after": tuple(after), "after_any_one": "?" in text, "singleton": "singleton" in terms}


def _dependencies(term: str) -> Iterator[Dependency]:
    kind, *jobs = ("afterany:" + term if term[:1].isdigit() else term).split(":")
    if kind not in _KINDS or not jobs:
        raise InputError(f"{quoted(term)} is not a dependency. Write singleton, or TYPE:JOB with {', '.join(_KINDS)}.")
    for job in jobs:
        found = re.fullmatch(r"([0-9]{1,12})(?:_\*)?(?:\+([0-9]{1,9}))?", job)
        if found is None:
            raise InputError(f"{quoted(job)} in {quoted(term)} is not the id of a whole job, such as 12.")
        yield Dependency(int(found[1]), _KINDS[kind], int(found[2] or 0) * 60 * (kind == "after"))


def format_dependencies(request: JobRequest) -> str:
    names = {kind: name for name, kind in _KINDS.items()}
    terms = [f"{names[each.kind]}:{each.job}" + f"+{each.delay_s // 60}" * bool(each.delay_s) for each in request.after]
    return ("?" if request.after_any_one else ",").join(terms + ["singleton"] * request.singleton)


def is_feature(constraint: Constraint) -> bool:
    return (constraint.field, constraint.operator) == ("features", "HAS")


def parse_features(text: str) -> tuple[Constraint, ...]:
    """One constraint for each term that must hold. As in Slurm, `&` and `|` apply from left to right.

    A count of hosts, as in `a100*2`, is met by every host having the feature.
    """
    words = re.findall(r"[&,|()\[\]]|[^&,|()\[\]\s]+", re.sub(r"(?<=\w)\*[0-9]+", "", text))[::-1]
    try:
        terms = _feature_terms(words) if words else []
        if words:
            raise ValueError
    except (ValueError, IndexError, RecursionError):
        raise InputError(f"{quoted(text)} is not a list of features. Write it like a&b, a|b or (a|b)&c.") from None
    return tuple(Constraint("features", "HAS", term) for term in dict.fromkeys(terms))


def _feature_terms(words: list[str]) -> list[str]:
    terms = _feature_operand(words)
    while words and words[-1] in "&,|":
        operator, others = words.pop(), _feature_operand(words)
        terms = [f"{term}|{other}" for term in terms for other in others] if operator == "|" else terms + others
        if len(terms) > _MOST_FEATURE_TERMS:
            raise ValueError
    return terms


def _feature_operand(words: list[str]) -> list[str]:
    word = words.pop()
    if word in "&,|)]" or "*" in word:
        raise ValueError
    if word not in "([":
        return [word]
    terms = _feature_terms(words)
    if words.pop() != {"(": ")", "[": "]"}[word]:
        raise ValueError
    return terms


def format_features(constraints: tuple[Constraint, ...]) -> str:
    terms = [each.value or "" for each in constraints if is_feature(each)]
    return "&".join(f"({term})" if "|" in term and len(terms) > 1 else term for term in terms)
