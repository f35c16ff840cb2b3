"""Values from a file, a flag or a keyword, kept as text until a field reads them. Each knows where it came from."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import timedelta
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from workbench.formats.text import units
from workbench.formats.text.sanitize import plain, quoted
from workbench.model.errors import InputError

T = TypeVar("T")

MOST_ITEMS = 200_000

_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
# YAML reads a bare `~` as nothing, but under these keys its writer means the home folder.
_FOLDER_KEYS = ("workdir", "work_dir", "state_dir")


class Node(NamedTuple):
    value: "str | list[Node] | dict[str, Node]"
    key: str = ""
    """The key or flag that it stands under."""
    source: str | None = None
    line: int = 0
    folder: str = ""
    """Where its relative paths count from. Empty means the current folder."""
    is_null: bool = False
    is_number: bool = False
    """True for a Python number, which needs no unit."""
    is_unquoted: bool = False
    """True for a YAML value without quotes."""

    def error(self, message: str) -> InputError:
        return InputError(self.located(message))

    def located(self, message: str) -> str:
        place = f"{self.source}, line {self.line}: " if self.source else ""
        return f"{place}{plain(self.key) + ': ' if self.key else ''}{message}"

    def text(self) -> str:
        if isinstance(self.value, list):
            raise self.error("expected one value, not a list. If the brackets belong to it, put it in quotes.")
        if isinstance(self.value, dict):
            raise self.error("expected one value, not keys. If it holds ': ' or braces, put it in quotes.")
        if "\0" in self.value:
            raise self.error(f"{quoted(self.value)} holds a NUL character, which no program can be given.")
        if not is_utf8(self.value):
            raise self.error(f"{quoted(self.value)} is not valid UTF-8.")
        return self.value

    def word(self) -> str:
        """Text that is not blank."""
        if not self.text().strip():
            raise self.error("this is empty. Give it a value or leave it out.")
        return self.text()

    def parse(self, parser: Callable[[str], T]) -> T:
        text = self.text()
        try:
            return parser(text)
        except InputError as error:
            raise self.error(str(error)) from None

    def boolean(self) -> bool:
        answer = _BOOLEANS.get(self.text().strip().lower())
        if answer is None:
            raise self.error(f"{quoted(self.text())} is neither true nor false.")
        return answer

    def choice(self, *choices: str) -> str:
        word = self.text().strip().lower()
        if word not in choices:
            raise self.error(f"{quoted(self.text())} is not known. {suggest(word, choices)}")
        return word

    def integer(self, lowest: int, highest: int) -> int:
        return self.parse(lambda text: units.parse_integer(text, lowest, highest))

    def number(self) -> float:
        return self.parse(units.parse_number)

    def duration(self) -> int:
        return self.parse(lambda text: units.parse_duration(text + "s" if self.is_number else text))

    def size(self) -> int:
        return self.parse(units.parse_size)

    def cpus(self) -> int:
        return self.parse(units.parse_cpus)

    def path(self) -> str:
        """An absolute path on this machine."""
        return os.path.abspath(os.path.join(self.folder, os.path.expanduser(self.word())))

    def one_or_more(self) -> "list[Node]":
        return self.value if isinstance(self.value, list) else [self]

    def mapping(self) -> "dict[str, Node]":
        if self.is_null:
            return {}
        if not isinstance(self.value, dict):
            found = "a list" if isinstance(self.value, list) else quoted(self.value)
            raise self.error(f"expected `key: value` pairs, with a space after each colon, not {found}.")
        return self.value

    def fields(self, known: Collection[str], noun: str = "key") -> "dict[str, Node]":
        """The keys that have a value. An unknown key is refused."""
        for key, node in self.mapping().items():
            if key not in known:
                raise node._replace(key=self.key).error(f"unknown {noun} {quoted(key)}. {suggest(key, known)}")
        return {
            key: node
            for key, node in self.mapping().items()
            if not node.is_null or (node.value == "~" and key in _FOLDER_KEYS)
        }

    def read(self, readers: "Mapping[str, tuple[str, Reader]]") -> dict[str, Any]:
        """Keywords for a core value. `readers` gives each known key its attribute and the function that reads it."""
        return {readers[key][0]: readers[key][1](node) for key, node in self.fields(readers).items()}


Reader = Callable[[Node], Any]


def positive(reader: Callable[[Node], float]) -> Reader:
    def read(node: Node) -> float:
        amount = reader(node)
        if amount <= 0:
            raise node.error("this must be more than zero.")
        return amount

    return read


def from_python(value: object, key: str = "", depth: int = 0) -> Node:
    """A keyword's value, as though a file had held it."""
    if depth > 8:
        raise Node("", key).error("this is nested too deeply.")
    match value:
        case None:
            return Node("", key, is_null=True)
        case bool():
            return Node(str(value), key)
        case int() if value.bit_length() > 128:
            raise Node("", key).error("this number is too large.")
        case int() | float():
            return Node(str(value), key, is_number=True)
        case timedelta():
            return Node(f"{value.total_seconds():f}s", key)
        case str() | bytes() | os.PathLike():
            return Node(os.fsdecode(value), key)
        case Mapping():
            return Node(
                {str(name): from_python(item, key or str(name), depth + 1) for name, item in value.items()}, key
            )
        case Iterable():
            if len(items := list(islice(value, MOST_ITEMS + 1))) > MOST_ITEMS:
                raise Node("", key).error(f"this has more than {MOST_ITEMS:,} items.")
            return Node([from_python(item, key, depth + 1) for item in items], key)
    raise Node("", key).error(f"expected text, a number or a list, not a {type(value).__name__}.")


def is_utf8(text: str) -> bool:
    """False for a name or value that came from the system as bytes in another encoding."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def suggest(word: str, known: Collection[str]) -> str:
    """A sentence that names the nearest known word, or all of them if none is near."""
    import difflib

    tidy = word[:100].lower()
    near = difflib.get_close_matches(tidy, known, n=1) or [name for name in known if tidy.startswith(name)]
    if near:
        return f"Did you mean '{near[0]}'?"
    return f"Choose from: {', '.join(list(known)[:30])}{', ...' if len(known) > 30 else ''}."
