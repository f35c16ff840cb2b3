"""What is typed into a table's filter: words, `field:value` and `!` before either."""

import re
from collections.abc import Collection
from typing import NamedTuple


class Term(NamedTuple):
    word: str
    is_wanted: bool = True
    field: str = ""
    """If set, one of that field's values has to match `pattern` whole. Else the row's text has to hold `word`."""
    pattern: re.Pattern[str] | None = None


def read_query(query: str, fields: Collection[str]) -> list[Term]:
    terms = []
    for typed in query.casefold().split():
        word = typed.removeprefix("!") or typed
        field, colon, values = word.partition(":")
        if not colon or field not in fields:
            terms.append(Term(word, word == typed))
        elif values:  # Until then it is still being typed.
            terms.append(Term(word, word == typed, field, re.compile("|".join(map(_glob, values.split(","))))))
    return terms


def _glob(value: str) -> str:
    """Atomic groups keep a row of stars from taking exponential time."""
    first, *others = map(re.escape, value.split("*"))
    return first + "".join(f"(?>.*?{part})" for part in others[:-1]) + "".join(f".*{part}" for part in others[-1:])
