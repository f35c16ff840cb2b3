"""JSON as people keep it by hand: comments and trailing commas are read, and every value knows its line."""

import json
import re
from decimal import Decimal

from workbench.formats.text.located_values import Node
from workbench.formats.text.sanitize import quoted
from workbench.model.errors import InputError

MAX_DEPTH = 32

_GAP = re.compile(r"(?:\s+|(?://|#)[^\n]*|/\*.*?\*/)*+", re.DOTALL)
_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*+"')
_BARE = re.compile(r"(?:true|false|null|(-?[0-9]{1,30}(?:\.[0-9]{1,30})?(?:[eE][-+]?[0-9]{1,2})?))(?![\w.])")


def looks_like_json(text: str) -> bool:
    return text.startswith(("{", "["), _after_gap(text, 0))


def parse_json(text: str, source: str, folder: str = "") -> Node:
    parser = _Parser(text, source, folder)
    root = parser.value("", 0)
    if parser.peek():
        raise parser.expected("the end of the file")
    return root


def _after_gap(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


class _Parser:
    def __init__(self, text: str, source: str, folder: str) -> None:
        self._text = text
        self._source = source
        self._folder = folder
        self._position = 0
        self._line = 1

    def peek(self) -> str:
        end = _after_gap(self._text, self._position)
        self._line += self._text.count("\n", self._position, end)
        self._position = end
        return self._text[end : end + 1]

    def expected(self, what: str) -> InputError:
        found = self._text[self._position : self._position + 30].partition("\n")[0]
        problem = f"Expected {what}, not {quoted(found) if found else 'the end of the file'}"
        return InputError(f"{self._source}, line {self._line}: this is not valid JSON. {problem}.")

    def value(self, key: str, depth: int) -> Node:
        first = self.peek()
        node = Node("", key, self._source, self._line, self._folder)
        if depth > MAX_DEPTH:
            raise node.error(f"this is nested more than {MAX_DEPTH} levels deep.")
        if self._take("{"):
            return node._replace(value=self._object(depth + 1))
        if self._take("["):
            items: list[Node] = []
            while self._has_more("]", is_first=not items):
                items.append(self.value(key, depth + 1))
            return node._replace(value=items)
        if first == '"':
            return node._replace(value=self._string())
        bare = _BARE.match(self._text, self._position)
        if bare is None:
            raise self.expected("true, false, null or another value, with text in straight double quotes")
        self._position = bare.end()
        if bare[1]:
            return node._replace(value=f"{Decimal(bare[1]):f}", is_number=True)
        return node._replace(is_null=True) if bare[0] == "null" else node._replace(value=bare[0])

    def _object(self, depth: int) -> dict[str, Node]:
        pairs: dict[str, Node] = {}
        while self._has_more("}", is_first=not pairs):
            key = self._string()
            if not self._take(":"):
                raise self.expected("a colon")
            node = self.value(key, depth)
            if key in pairs:
                raise node.error(f"this is given twice, first on line {pairs[key].line}. Keep one.")
            pairs[key] = node
        return pairs

    def _has_more(self, closer: str, *, is_first: bool) -> bool:
        if not is_first and not self._take(",") and self.peek() != closer:
            raise self.expected(f"a comma or {closer}")
        return not self._take(closer)

    def _take(self, mark: str) -> bool:
        is_there = self.peek() == mark
        self._position += is_there
        return is_there

    def _string(self) -> str:
        found = _STRING.match(self._text, self._position)
        if found is None:
            raise self.expected("text in straight double quotes, on one line")
        try:
            text: str = json.loads(found[0], strict=False)
        except ValueError:
            raise self.expected("text in which each backslash is doubled") from None
        self._position = found.end()
        return text
