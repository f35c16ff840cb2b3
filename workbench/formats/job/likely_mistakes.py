"""Notes on values that are valid, but seldom mean what their writer thinks. Each gives the line to write."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping

from workbench.formats.text.located_values import Node
from workbench.formats.text.sanitize import plain, quoted
from workbench.model.request import JobRequest

_EXPANDS = r"\$\{?[A-Za-z_]|(^|:)~(/|$)"
_TYPESET = str.maketrans({"“": '"', "”": '"', "‘": "'", "’": "'", "–": "--", "—": "--"})
_TYPESET_SYNTAX = re.compile(r"(^|[\s=])[“”‘]|(^|\s)[–—]\w")
_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*", re.DOTALL)
_OPERATORS = frozenset({"|", "||", "&&", ">", ">>", "2>", "2>&1", "&>"})


def bare_size(node: Node, at_most_mb: int = 128) -> Iterator[str]:
    number = node.text().strip()
    if re.fullmatch(r"[0-9.]+", number) and node.size() <= at_most_mb:
        yield node.located(f"a bare number is MiB, so this is {number} MiB. Write {number}G for gigabytes.")


def unexpanded(node: Node, shown: Mapping[str, str]) -> Iterator[str]:
    """Of the variables whose values may be `shown`."""
    if isinstance(node.value, dict):
        entries = [(name, value.text(), value) for name, value in node.value.items()]
    else:
        entries = [(*entry.text().partition("=")[::2], entry) for entry in node.one_or_more()]
    for name, value, place in entries:
        if shown.get(name) == value and re.search(_EXPANDS, value):
            line = _export(name, value)
            yield place.located(f"{name} is set as written, with no $ or ~ expanded. For that, use {line}")


def unexpanded_in_file(place: Node, shown: Mapping[str, str]) -> Iterator[str]:
    """The value is not quoted, since such files hold passwords."""
    if shown.get(place.key) == place.text() and re.search(_EXPANDS, place.text()):
        yield place.located("this is set as written, with no $ or ~ expanded. For that, export it in --setup.")


def _export(name: str, value: str) -> str:
    expanding = re.sub(r"(^|:)~(?=/|$)", r"\1$HOME", value).replace('"', '\\"')
    return plain("--setup " + shlex.quote(f'export {name}="{expanding}"'))


def several_patterns(node: Node) -> Iterator[str]:
    for entry in node.one_or_more():
        pattern = entry.text()
        if braces := re.fullmatch(r"([^{]*)\{([^{}]*,[^{}]*)\}([^{]*)", pattern):
            meant = [braces[1] + choice.strip() + braces[3] for choice in braces[2].split(",")]
        else:
            meant = [part.strip() for part in pattern.split(",") if part.strip()]
        if len(meant) > 1:
            as_list = "collect: [" + ", ".join(f"'{part}'" for part in meant) + "]"
            line = as_list if entry.source else shlex.join(word for part in meant for word in ("--collect", part))
            yield entry.located(f"{quoted(pattern)} is one pattern. For several, write {plain(line)}")


def as_typed(node: Node) -> Iterator[str]:
    """Of a command, or of the lines of a setup."""
    for entry in node.one_or_more():
        text = entry.text()
        if _TYPESET_SYNTAX.search(_QUOTED.sub("_", text)):
            straight = quoted(text.translate(_TYPESET))
            yield entry.located(f"curly quotes and long dashes are passed on as text. Type plain ones: {straight}")
    if isinstance(node.value, str) and node.source and re.search(r" \\ +\S", _QUOTED.sub("_", node.value)):
        yield node.located(
            "YAML joins these lines, so the backslash puts a space into the next word. "
            f"Drop the backslash, or write `{node.key}: |` with the lines below it."
        )


def command_words(node: Node) -> Iterator[str]:
    yield from as_typed(node)
    if not isinstance(node.value, list):
        return
    words = [word.text() for word in node.value]
    if _ASSIGNMENT.fullmatch(words[0]):
        line = shlex.join(["--env", words[0], "--", *words[1:]])
        yield node.located(f"no shell reads these words, so {quoted(words[0])} is the program. Write {plain(line)}")
    elif operator := next((word for word in words if word in _OPERATORS), None):
        line = shlex.quote(" ".join(word if word in _OPERATORS else shlex.quote(word) for word in words))
        yield node.located(f"the program gets {operator} as an argument. For a shell, write -- sh -c {plain(line)}")


def separate_worlds(request: JobRequest) -> Iterator[str]:
    words = request.command.split() if isinstance(request.command, str) else request.command
    is_torchrun = any(os.path.basename(word) in ("torchrun", "torch.distributed.run") for word in words)
    if (request.nodes or 1) > 1 and is_torchrun and "--standalone" in words:
        yield f"With --standalone each of the {request.nodes} nodes trains alone. Leave it out for one world."
