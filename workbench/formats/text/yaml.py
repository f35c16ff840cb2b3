"""YAML without its guesses: `1:30:00`, `off` and `3.10` stay text, and a key given twice is an error."""

import os
import re
from collections.abc import Iterator

import yaml

from workbench.formats.text.located_values import Node
from workbench.formats.text.sanitize import CURLY_QUOTES, quoted
from workbench.formats.text.textfile import read_text
from workbench.model.errors import InputError

MAX_DEPTH = 32
MAX_VALUES = 200_000
"""Counted with every alias written out, as are the characters."""
MAX_CHARACTERS = 16 * 2**20

_NULLS = ("", "~", "null", "Null", "NULL")
_HINTS = (
    ("^```", "Remove the ``` lines."),
    ("[\u201c\u201d\u2018]", 'Type straight quotes (") in place of the curly ones.'),
    (r"^ *\t", "Indent with spaces, not tabs."),
    (r"[\[{][^\"']*\w\[", 'Inside [...] or {...}, put a range in quotes: ["gpu[1-4]"].'),
    (r"(?:^|[:,\[-])\s*[*@`%]", "Put a value that starts with *, @, ` or % in quotes."),
    (r": .*\S: ", "Put a value that holds ': ' in quotes."),
    (r"^\s*[\w-]+:[^\s]", "Put a space after the colon."),
)


def load_yaml(path: str) -> Node:
    return parse_yaml(read_text(path), path, os.path.dirname(os.path.abspath(path)))


def parse_yaml(text: str, source: str, folder: str = "") -> Node:
    events = yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    try:
        return _Builder(events, source, folder).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, source) from None
    except yaml.reader.ReaderError as error:
        character = chr(error.character)
        line = text.count("\n", 0, max(0, text.find(character))) + 1
        raise InputError(f"{source}, line {line}: remove the control character {quoted(character)}.") from None


def _syntax_error(error: yaml.MarkedYAMLError, text: str, source: str) -> InputError:
    lines = text.rstrip("\n").split("\n")
    numbers = [min(mark.line, len(lines) - 1) for mark in (error.problem_mark, error.context_mark) if mark] or [0]
    if "\u00a0" in text:
        line = text.count("\n", 0, text.index("\u00a0")) + 1
        return InputError(f"{source}, line {numbers[0] + 1}: this is not valid YAML. Line {line} has a no-break space.")
    hints = ((number, hint) for number in numbers for form, hint in _HINTS if re.search(form, lines[number][:300]))
    number, hint = next(hints, (numbers[0], "Check the indentation, quotes and brackets."))
    since = f" {error.context} from line {numbers[-1] + 1}" if error.context and numbers[-1] != number else ""
    return InputError(f"{source}, line {number + 1}: this is not valid YAML ({error.problem}{since}). {hint}")


def _refuse_lookalikes(node: Node) -> None:
    """Pasted text has characters that look like YAML's spaces and quotes, but would become part of the value."""
    text = node.text()
    if "\u00a0" in text:
        raise node.error(f"{quoted(text)} has a no-break space. Type a plain one, or put the value in quotes.")
    if text.startswith(CURLY_QUOTES):
        raise node.error(f'{quoted(text)} starts with a curly quote. Type straight quotes (").')


class _Builder:
    def __init__(self, events: Iterator[yaml.Event], source: str, folder: str) -> None:
        self._events = events
        self._source = source
        self._folder = folder
        self._anchors: dict[str, tuple[Node, int, int, int]] = {}
        self._deepest = 0
        self._values = 0
        self._characters = 0

    def document(self) -> Node:
        found = Node("", source=self._source, line=1, is_null=True)
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                node = self._node(event, "", 0)
                if not node.is_null and not found.is_null:
                    raise node.error("a second document starts here. Keep one in each file.")
                found = found if node.is_null else node
        return found

    def _node(self, event: yaml.Event, key: str, depth: int, line: int = 0) -> Node:
        assert isinstance(event, yaml.NodeEvent) and event.start_mark is not None
        node = Node("", key, self._source, line or event.start_mark.line + 1, self._folder)
        self._reach(node, depth)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), node, depth)
        if getattr(event, "tag", None) not in (None, "tag:yaml.org,2002:str"):
            raise node.error("YAML tags are not read. Put a value that starts with ! in quotes.")
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = depth
        if isinstance(event, yaml.ScalarEvent):
            node = node._replace(value=event.value, is_unquoted=event.implicit[0])
            node = node._replace(is_null=node.is_unquoted and event.value in _NULLS)
            if node.is_unquoted and not event.value.isascii():
                _refuse_lookalikes(node)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = node._replace(value=[self._node(item, key, depth + 1) for item in self._members()])
        else:
            node = node._replace(value=self._mapping(depth + 1))
        self._count(node, 1, len(node.value))
        if event.anchor is not None:
            sizes = self._values - values, self._characters - characters, self._deepest - depth
            self._anchors[event.anchor] = node, *sizes
        self._deepest = max(self._deepest, deepest)
        return node

    def _members(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _mapping(self, depth: int) -> dict[str, Node]:
        pairs: dict[str, Node] = {}
        for event in self._members():
            name = self._node(event, "", depth)
            key = name.text()
            if key in pairs:
                raise name.error(f"{quoted(key)} is given twice, first on line {pairs[key].line}. Keep one.")
            pairs[key] = self._node(next(self._events), key, depth, name.line)
        for merged in pairs.pop("<<", Node([])).one_or_more():
            pairs = merged.mapping() | pairs
        return pairs

    def _alias(self, anchor: str, place: Node, depth: int) -> Node:
        if anchor not in self._anchors:
            raise place.error(f"no anchor &{anchor} comes before this. Put a value that starts with * in quotes.")
        node, values, characters, levels = self._anchors[anchor]
        self._reach(place, depth + levels)
        self._count(place, values, characters)
        return node._replace(key=place.key, line=place.line)

    def _reach(self, place: Node, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise place.error(f"this is nested more than {MAX_DEPTH} levels deep.")
        self._deepest = max(self._deepest, depth)

    def _count(self, place: Node, values: int, characters: int) -> None:
        self._values += values
        self._characters += characters
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            raise place.error("the file is too large once its aliases are written out.")
