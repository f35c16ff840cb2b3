"""Ports to forward, as `[LOCAL:]PORT`."""

import re
from typing import NamedTuple

from workbench.formats.text.located_values import Node
from workbench.formats.text.sanitize import quoted
from workbench.model.errors import InputError
from workbench.model.request import MOST_PORTS

_FORM = r"(?:([0-9]{1,5}):)?([0-9]{1,5}|auto)"


class PortPair(NamedTuple):
    local: int | None
    """None for the same number as on the host."""
    remote: int | None
    """None for the task's own `$PORT`."""

    def __str__(self) -> str:
        return f"{self.local}:" * bool(self.local) + str(self.remote or "auto")


def parse_port(text: str) -> PortPair:
    found = re.fullmatch(_FORM, text.strip().lower())
    if not found or not all(0 < int(each) < 2**16 for each in found.groups() if each and each != "auto"):
        raise InputError(f"{quoted(text)} is not a port. Give PORT, LOCAL:PORT or auto, with numbers from 1 to 65535.")
    return PortPair(int(found[1]) if found[1] else None, None if found[2] == "auto" else int(found[2]))


def read_ports(node: Node) -> tuple[str, ...]:
    ports = tuple(dict.fromkeys(str(each.parse(parse_port)) for each in node.one_or_more()))
    if len(ports) > MOST_PORTS:
        raise node.error(f"a job forwards at most {MOST_PORTS} ports.")
    return ports
