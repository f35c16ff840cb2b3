"""The cluster file's `notify` key."""

from workbench.formats.text.located_values import Node, positive
from workbench.model.cluster import Notify


def read_notify(node: Node) -> Notify:
    if not isinstance(node.value, dict):
        return Notify(command=read_command(node))
    stated = node.read({"command": ("command", read_command), "timeout": ("timeout_s", positive(Node.duration))})
    if "command" not in stated:
        raise node.error("give a `command`, as a list of words or a string for the shell.")
    return Notify(**stated)


def read_command(node: Node) -> tuple[str, ...]:
    words = tuple(each.text() for each in node.one_or_more())
    if not words or not words[0].strip():
        raise node.error("the command is empty. Give a list of words or a string for the shell, or leave it out.")
    return words if isinstance(node.value, list) else ("/bin/sh", "-c", words[0])
