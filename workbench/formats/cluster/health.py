"""The cluster file's `health_check`."""

import re
import shlex

from workbench.formats.cluster.notify import read_command
from workbench.formats.cluster.upkeep import is_off
from workbench.formats.text.located_values import Node, Reader, positive
from workbench.model.cluster import HealthCheck

_KEYS: dict[str, tuple[str, Reader]] = {
    "command": ("command", lambda node: node),
    "every": ("every_s", positive(Node.duration)),
    "timeout": ("timeout_s", positive(Node.duration)),
}
_FIRST_WORD = re.compile(r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s;&|<>'"\\])*""", re.DOTALL)


def read_health_check(node: Node) -> HealthCheck | None:
    if is_off(node):  # As a command it would fail, and drain every host.
        return None
    if isinstance(node.value, str) and node.value.strip().lower() in ("on", "yes", "true", "none", "disabled"):
        raise node.error("give a command such as ./check.sh, or `off`.")
    stated = node.read(_KEYS) if isinstance(node.value, dict) else {"command": node}
    if "command" not in stated:
        raise node.error("give a `command`, as a list of words or a string for the shell.")
    given = stated.pop("command")
    command = read_command(given)
    line = shlex.join(command) if isinstance(given.value, list) else command[-1].strip()
    rest = _FIRST_WORD.sub("", line, count=1)
    if rest.startswith(("'", '"')):
        raise given.error("a quotation mark is not closed.")
    first = "".join(shlex.split(line.removesuffix(rest)))
    if not first.startswith(("./", "../")):
        return HealthCheck(command=command, **stated)
    return HealthCheck(command=("/bin/sh", "-c", f'"$0"{rest}'), script=given._replace(value=first).path(), **stated)
