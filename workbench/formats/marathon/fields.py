"""The objects of an app definition, whose keys may be in camelCase or snake_case, and their numbers."""

import re

from workbench.formats.text import units
from workbench.formats.text.located_values import Node, suggest
from workbench.formats.text.sanitize import quoted
from workbench.model.errors import InputError

LONGEST_S = 10**9


def folded(key: str) -> str:
    return re.sub(r"[_\s-]", "", key).lower()


def is_set(node: Node) -> bool:
    """False for what Marathon's own API writes in place of a field that was left out."""
    return not node.is_null and bool(node.value)


def read_fields(node: Node, names: str, notes: list[str]) -> dict[str, Node]:
    """The values that are not null, under their spelling in `names`. An unknown key adds to `notes`."""
    known = {folded(name): name for name in names.split()}
    known |= {key.removesuffix("seconds"): name for key, name in known.items()}
    found: dict[str, Node] = {}
    for key, value in node.mapping().items():
        name = known.get(folded(key))
        if value.is_null:
            continue
        if name is None:
            message = f"unknown field {quoted(key)} is ignored. {suggest(key, names.split())}"
            notes.append(str(value._replace(key="").error(message)))
        elif name in found:
            raise value.error(f"this means the same as `{found[name].key}`. Keep one.")
        else:
            found[name] = value
    return found


def entries(node: Node | None) -> list[Node]:
    return [] if node is None else [entry for entry in node.one_or_more() if not entry.is_null]


def seconds(node: Node) -> float:
    """A bare number counts seconds, as the fields' names say."""
    try:
        amount = units.parse_number(node.text())
    except InputError:
        amount = node.duration()
    if amount > LONGEST_S:
        raise node.error(f"{quoted(node.text())} is too long.")
    return amount


def whole(node: Node, lowest: int, highest: int) -> int:
    """Programs that write JSON often spell 2 as 2.0."""
    return node._replace(value=re.sub(r"\.0+$", "", node.text())).integer(lowest, highest)


def between(node: Node, lowest: float, highest: float) -> float:
    if not lowest <= node.number() <= highest:
        raise node.error(f"{quoted(node.text())} is out of range. It must be from {lowest:g} to {highest:g}.")
    return node.number()
