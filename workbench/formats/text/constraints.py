"""Constraints as `FIELD:OPERATOR[:VALUE]`, or in Marathon's lists."""

from typing import get_args

from workbench.formats.text.located_values import Node
from workbench.model.constraints import Constraint, Operator, make_constraint
from workbench.model.errors import InputError


def read_constraints(node: Node) -> tuple[Constraint, ...]:
    entries = node.one_or_more()
    is_one_list = len(entries) > 1 and str(entries[1].value).strip().upper() in get_args(Operator)
    return tuple(dict.fromkeys(_constraint(entry) for entry in ([node] if is_one_list else entries)))


def _constraint(entry: Node) -> Constraint:
    if isinstance(entry.value, list):
        parts = [part.text() for part in entry.value if not (part.is_null and part is entry.value[-1])]
    else:
        parts = entry.text().split(":", 2)
    if len(parts) not in (2, 3):
        raise entry.error("write FIELD:OPERATOR[:VALUE], such as rack:IS:a, or a list, such as [hostname, UNIQUE].")
    try:
        return make_constraint(parts[0].strip(), *parts[1:])
    except InputError as error:
        raise entry.error(str(error)) from None
