"""XML as elements that know their line. Entities are refused, and nothing outside the file is ever read."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser, ParseError

from workbench.formats.text.located_values import Node
from workbench.formats.text.sanitize import CURLY_QUOTES
from workbench.model.errors import InputError

DEEPEST = 32


class Element(NamedTuple):
    """Tags and the names of attributes are in lower case."""

    tag: str
    attributes: dict[str, str]
    children: "list[Element]"
    source: str
    line: int

    def error(self, message: str) -> InputError:
        return Node("", f"<{self.tag}>", self.source, self.line).error(message)

    def every(self, tag: str) -> "list[Element]":
        return [child for child in self.children if child.tag == tag]

    def optional(self, tag: str) -> "Element | None":
        found = self.every(tag)
        if len(found) > 1:
            raise found[1].error(f"<{self.tag}> has more than one of these. Keep one.")
        return found[0] if found else None

    def child(self, tag: str) -> "Element":
        if (found := self.optional(tag)) is None:
            raise self.error(f"this needs a <{tag}>.")
        return found

    def value(self, name: str, default: str | None = None) -> Node:
        if (text := self.attributes.get(name, default)) is None:
            raise self.error(f"this needs the attribute `{name}`.")
        return Node(text, f"<{self.tag}> {name}", self.source, self.line)

    def descendants(self) -> "Iterator[Element]":
        for child in self.children:
            yield child
            yield from child.descendants()


class _Builder:
    def __init__(self, source: str, lines_before: int) -> None:
        self.source = source
        self.lines_before = lines_before
        self.open = [Element("", {}, [], source, 0)]
        self.parser: Any = DefusedXMLParser(target=self)
        self.expat = self.parser.parser

    @property
    def line(self) -> int:
        return int(self.expat.CurrentLineNumber) + self.lines_before

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        lowered = {name.lower(): value for name, value in attributes.items()}
        element = Element(tag.rpartition("}")[2].lower(), lowered, [], self.source, self.line)
        if len(self.open) > DEEPEST:
            raise element.error(f"this is nested too deeply. The most is {DEEPEST} levels.")
        self.open[-1].children.append(element)
        self.open.append(element)

    def end(self, tag: str) -> None:
        self.open.pop()

    def close(self) -> None:
        """The parser calls this at the end of the file."""


def parse_xml(content: str | bytes, source: str) -> Element:
    """Bytes are decoded as their declaration says."""
    body = content.lstrip()
    lines_before = content.count("\n", 0, len(content) - len(body)) if isinstance(content, str) else 0
    builder = _Builder(source, lines_before)
    try:
        builder.parser.feed(body)
        builder.parser.close()
    except DefusedXmlException:
        raise InputError(f"{source}, line {builder.line}: XML entities are not allowed. Write the text out.") from None
    except (ParseError, LookupError, ValueError) as error:
        cause = str(error).partition(": line")[0]
        if isinstance(content, str) and any(f"={quote}" in content for quote in CURLY_QUOTES):
            cause += '. Type straight quotes (") in place of the curly ones'
        raise InputError(f"{source}, line {builder.line}: this is not well-formed XML: {cause}.") from None
    return builder.open[0].children[0]
