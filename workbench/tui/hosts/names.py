"""Where width is short, hosts go without their domains, which are the same on every row."""

import re
from collections.abc import Collection

from rich.cells import cell_len

_DOMAIN = re.compile(r"(?<=.)\.[^.]*[a-zA-Z][\w.-]*$")
"""An IPv4 address has none."""


def without_domain(name: str) -> str:
    return _DOMAIN.sub("", name)


def drops_domains(names: Collection[str], width: int) -> bool:
    """On a screen so wide. Never if two hosts would then look alike."""
    is_long = any(cell_len(name) > width // 5 for name in names)
    return is_long and len(set(map(without_domain, names))) == len(set(names))


def shown(name: str, is_short: bool) -> str:
    return without_domain(name) if is_short else name
