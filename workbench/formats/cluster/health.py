"""The cluster file's `health_check`."""

import shlex

from workbench.formats.cluster.notify import read_command
from workbench.formats.text.located_values import Node, Reader, positive
from workbench.model.cluster import HealthCheck

_KEYS: dict[str, tuple[str, Reader]] = {
    "command": ("command", lambda node: node),
    "every": ("every_s", positive(Node.duration)),
    "timeout": ("timeout_s", positive(Node.duration)),
}


def read_health_check(node: Node) -> HealthCheck:
    stated = node.read(_KEYS) if isinstance(node.value, dict) else {"command": node}
    if "command" not in stated:
        raise node.error("give a `command`, as a list of words or a string for the shell.")
    given = stated.pop("command")
    command = read_command(given)
    line = shlex.join(command) if isinstance(given.value, list) else command[-1].strip()
    words = shlex.shlex(line, posix=True)
    words.whitespace_split, words.commenters = True, ""
    try:
        first = words.get_token() or ""
    except ValueError:
        raise given.error("a quotation mark is not closed.") from None
    if not first.startswith(("./", "../")):
        return HealthCheck(command=command, **stated)
    rest = line[words.instream.tell() :]  # type: ignore[attr-defined]
    return HealthCheck(command=("/bin/sh", "-c", f'"$0" {rest}'), script=given._replace(value=first).path(), **stated)
