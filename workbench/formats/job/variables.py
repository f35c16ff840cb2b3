"""A job's variables: stated, passed on from this environment, read from dotenv files, or secret."""

import io
import os
import re
from collections.abc import Iterable

from workbench.formats.text.located_values import Node
from workbench.formats.text.sanitize import CURLY_QUOTES, quoted
from workbench.formats.text.textfile import read_text

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SHORTEST_TOKEN = 12
_NAME_RULE = "Use letters, digits and '_', with no digit first."


def read_env(node: Node, *, passes_on: bool = True) -> dict[str, str]:
    if isinstance(node.value, dict):
        return {_variable(name, value): value.text() for name, value in node.value.items()}
    env = {}
    for entry in node.one_or_more():
        name, equals, value = entry.text().partition("=")
        if not equals and not (passes_on and name in os.environ):
            raise entry.error(
                f"{quoted(name)} has no value. {'Export it, or write' if passes_on else 'Write'} NAME=VALUE."
            )
        env[_variable(name, entry)] = value if equals else entry._replace(value=os.environ[name]).text()
    return env


def read_env_files(node: Node) -> list[Node]:
    """Each value in order, with its name as its key. Errors quote no line, since it may hold a password."""
    from dotenv.parser import parse_stream

    values = []
    for path in map(Node.path, node.one_or_more()):
        for binding in parse_stream(io.StringIO(read_text(path))):
            text, name = binding.original.string, binding.key or ""
            line = binding.original.line + text[: len(text) - len(text.lstrip())].count("\n")
            if binding.error:
                raise Node("", "", path, line).error("this is not NAME=VALUE. Check its quotes, and the = sign.")
            if binding.key is None:
                continue
            if not _NAME.fullmatch(name):
                raise Node("", "", path, line).error(f"this does not start with a variable name. {_NAME_RULE}")
            if (written := text.partition("=")[2]).lstrip().startswith(CURLY_QUOTES):
                raise Node("", name, path, line).error('this starts with a curly quote. Type straight quotes (").')
            value = os.environ.get(name) if binding.value is None else binding.value
            if value is None:
                raise Node("", "", path, line).error("this name has no value. Export it, or write NAME=VALUE.")
            is_comment = re.match(r"[^\S\n]+#", written)  # The library takes it for the value in `NAME= # comment`.
            values.append(Node("" if is_comment else value, name, path, line))
    return values


def read_secret_names(node: Node) -> tuple[str, ...]:
    if isinstance(node.value, dict) or not all(_NAME.fullmatch(entry.text()) for entry in node.one_or_more()):
        raise node.error("give only a variable's name, as in HF_TOKEN. Export its value, or put it in an --env-file.")
    return tuple(dict.fromkeys(entry.text() for entry in node.one_or_more()))


def holds_a_secret(value: str, secrets: Iterable[str]) -> bool:
    """A token may stand under a second name, or inside a URL. A short secret would match by chance."""
    return any(secret in value for secret in secrets if len(secret) >= _SHORTEST_TOKEN)


def _variable(name: str, place: Node) -> str:
    if not _NAME.fullmatch(name):
        raise place.error(f"{quoted(name)} is not a variable name. {_NAME_RULE}")
    return name
