"""Marathon's constraints, for services, jobs and Slurm's features alike."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import ROUND_HALF_EVEN, Context, Decimal
from functools import lru_cache
from typing import Literal, get_args

from msgspec import Struct

from workbench.model.errors import InputError

Operator = Literal["UNIQUE", "CLUSTER", "GROUP_BY", "LIKE", "UNLIKE", "MAX_PER", "IS", "HAS"]
Fields = Mapping[str, str]
"""A host as constraints see it. See `fields_of`."""

_NUMBER = r"[+-]?[0-9]{1,30}(\.[0-9]{1,30})?"


class Constraint(Struct, frozen=True, array_like=True):
    field: str
    operator: Operator
    value: str | None = None

    def __str__(self) -> str:
        return ":".join(part for part in (self.field, self.operator, self.value) if part is not None)

    @property
    def is_relative(self) -> bool:
        """Whether it depends on where the other tasks of its job or service are."""
        return self.operator in ("UNIQUE", "GROUP_BY", "MAX_PER") or (self.operator == "CLUSTER" and not self.value)


def make_constraint(field: str, operator: str, value: str | None = None) -> Constraint:
    """Raises `InputError` for one that has no meaning."""
    known = next((each for each in get_args(Operator) if each == operator.strip().upper()), None)
    if not field:
        raise InputError("a constraint needs a field, such as hostname or rack.")
    if known is None:
        raise InputError(f"{operator!r} is not an operator. Use one of {', '.join(get_args(Operator))}.")
    if known == "UNIQUE" and value:
        raise InputError("UNIQUE takes no value.")
    if known in ("LIKE", "UNLIKE", "MAX_PER", "IS", "HAS") and value is None:
        raise InputError(f"{known} needs a value.")
    counts = known == "MAX_PER" or (known == "GROUP_BY" and value)
    if counts and not (re.fullmatch("[0-9]{1,9}", value or "") and (known == "GROUP_BY" or int(value or 0))):
        raise InputError(f"{known} takes a whole number{' of 1 or more' * (known == 'MAX_PER')}, not {value!r}.")
    if known == "IS" and not re.fullmatch("[A-Za-z0-9_/.-]+", value or ""):
        raise InputError(f"IS takes letters, digits and _ / . - only, not {value!r}. CLUSTER compares any text.")
    if known in ("LIKE", "UNLIKE"):
        _matcher(value or "")
    return Constraint(field, known, None if known == "UNIQUE" else value)


def fields_of(name: str, attributes: Mapping[str, str], numeric: Iterable[str] = ()) -> dict[str, str]:
    """`numeric` names the attributes that were written as numbers, which read without trailing zeros."""
    numbers = {key: number_text(attributes[key]) for key in numeric if key in attributes}
    return {**attributes, **numbers, "hostname": name, "@hostname": name}


def number_text(text: str) -> str:
    if not re.fullmatch(_NUMBER, text):
        return text
    rounded = Decimal(text).quantize(Decimal("0.001"), ROUND_HALF_EVEN, Context(prec=70))
    return f"{rounded:f}".rstrip("0").rstrip(".")


def allows(constraint: Constraint, candidate: Fields, placed: Sequence[Fields] = ()) -> bool:
    if constraint.is_relative:
        return _allows_beside(constraint, candidate, _tally(constraint, placed))
    operator, wanted, value = constraint.operator, constraint.value or "", candidate.get(constraint.field)
    if operator == "HAS":
        return not _features(candidate, constraint.field).isdisjoint(wanted.split("|"))
    if value is None:
        return operator == "UNLIKE"
    if operator in ("LIKE", "UNLIKE"):
        return bool(wanted) and bool(_matcher(wanted)(value)) == (operator == "LIKE")
    return value == wanted or (operator == "IS" and value == number_text(wanted))


def spread(
    constraints: Sequence[Constraint], placed: Sequence[Fields], hosts: Sequence[tuple[Fields, int]], nodes: int
) -> Counter[int] | None:
    """How many nodes go on each of `hosts`, by position. They come best first, each with the nodes that it can take."""
    relative = [constraint for constraint in constraints if constraint.is_relative]
    clustered = [constraint.field for constraint in relative if constraint.operator == "CLUSTER"]
    # The first node fixes what CLUSTER means, so each value gets a try.
    for values in dict.fromkeys(tuple(fields.get(field) for field in clustered) for fields, _ in hosts):
        tallies = [(constraint, _tally(constraint, placed)) for constraint in relative]
        usable = [at for at, (fields, _) in enumerate(hosts) if tuple(map(fields.get, clustered)) == values]
        chosen: Counter[int] = Counter()
        for _ in range(nodes):
            fitting = (at for at in usable if all(_allows_beside(each, hosts[at][0], seen) for each, seen in tallies))
            if (best := next(fitting, None)) is None:
                break
            chosen[best] += 1
            for constraint, seen in tallies:
                seen[hosts[best][0][constraint.field]] += 1
            if chosen[best] == hosts[best][1]:
                usable.remove(best)
        else:
            return chosen
    return None


def _tally(constraint: Constraint, placed: Sequence[Fields]) -> Counter[str]:
    return Counter(fields[constraint.field] for fields in placed if constraint.field in fields)


def _allows_beside(constraint: Constraint, candidate: Fields, seen: Counter[str]) -> bool:
    value = candidate.get(constraint.field)
    if value is None:
        return False
    if constraint.operator == "CLUSTER":
        return value == next(iter(seen), value)
    if constraint.operator == "GROUP_BY":
        return not seen[value] or (len(seen) >= int(constraint.value or 0) and seen[value] == min(seen.values()))
    return seen[value] < int(constraint.value or 1)


def _features(fields: Fields, field: str) -> set[str]:
    """The words of one attribute. `features` also has the other attributes' values, and the names of true ones."""
    words = set(re.split(r"[,\s{}]+", fields.get(field, "")))
    if field == "features":
        words |= {key if value.lower() in ("true", "yes") else value for key, value in fields.items()}
    return words - {""}


@lru_cache(maxsize=256)
def _matcher(pattern: str) -> Callable[[str], object]:
    """RE2 takes time in proportion to the text, so that no pattern can stall the scheduler."""
    import re2

    options = re2.Options()
    options.log_errors, options.max_mem = False, 2**20
    try:
        match: Callable[[str], object] = re2.compile(pattern, options).fullmatch
    except re2.error as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        raise InputError(
            f"{pattern!r} is not a usable pattern: {cause}. Look-around and back-references are not offered."
        ) from None
    return match
