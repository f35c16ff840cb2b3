"""Protobuf's text format, read without a schema so that unknown names can be reported."""

import codecs
import re
from collections.abc import Iterator
from typing import NamedTuple

from workbench.formats.text.sanitize import plain, quoted
from workbench.model.errors import InputError

DEEPEST = 100

_TOKEN = re.compile(
    r"""(?P<skip>\s+|\#[^\n]*)
      | (?P<string>"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')
      | (?P<word>(?:-\s*)?[\w.][\w.+/-]*)
      | (?P<mark>.)""",
    re.VERBOSE | re.ASCII,
)
_CLOSERS = {"{": "}", "<": ">"}
_ESCAPE = re.compile(rb"\\(?:[0-3]?[0-7]{1,2}|x[0-9a-fA-F]{2}|[abfnrtv\\'\"])")


class Entry(NamedTuple):
    """One value of a field. A repeated field, or a list, gives an entry for each value."""

    name: str
    value: "str | list[Entry]"
    is_string: bool
    file: str
    line: int

    @property
    def place(self) -> str:
        return f"{plain(self.file)}, line {self.line}"

    def error(self, message: str) -> InputError:
        return InputError(f"{self.place}: `{self.name}` {message}")

    def block(self) -> "list[Entry]":
        if isinstance(self.value, str):
            raise self.error(f"must be a block, as in `{self.name} {{ ... }}`.")
        return self.value

    def text(self) -> str:
        if not isinstance(self.value, str) or not self.is_string:
            raise self.error(f'must be text in quotes, as in `{self.name}: "..."`.')
        return self.value

    def integer(self, least: int) -> int:
        word = self._bare_word("a whole number")
        if not re.fullmatch(r"-?(0[xX][0-9a-fA-F]{1,16}|0[0-7]{0,20}|[1-9][0-9]{0,18})", word):
            raise self.error(f"must be a whole number, not {quoted(word)}.")
        number = int(word, 8 if re.match(r"-?0[0-7]", word) else 0)
        if not least <= number < 2**31:
            raise self.error(f"must be {f'at least {least}' if number < least else 'below 2^31'}, not {number}.")
        return number

    def boolean(self) -> bool:
        word = self._bare_word("true or false")
        if word not in ("true", "True", "t", "1", "false", "False", "f", "0"):
            raise self.error(f"must be true or false, not {quoted(word)}.")
        return word[0] in "tT1"

    def _bare_word(self, kind: str) -> str:
        if not isinstance(self.value, str) or self.is_string:
            raise self.error(f"must be {kind}, with no quotes or braces.")
        return self.value


class _Token(NamedTuple):
    kind: str
    text: str
    line: int


def parse_prototext(text: str, file: str) -> list[Entry]:
    return _Parser(text, file).message(None, 0)


def only(entries: list[Entry], name: str) -> Entry | None:
    """A field that may be given once."""
    found = [entry for entry in entries if entry.name == name]
    if len(found) > 1:
        raise found[1].error(f"is already given on line {found[0].line}. Keep one.")
    return found[0] if found else None


def walk(entries: list[Entry]) -> Iterator[Entry]:
    for entry in entries:
        yield entry
        if isinstance(entry.value, list):
            yield from walk(entry.value)


def _tokens(text: str) -> Iterator[_Token]:
    line = 1
    for match in _TOKEN.finditer(text):
        if match.lastgroup != "skip":
            yield _Token(match.lastgroup or "", match[0], line)
        line += match[0].count("\n")
    yield _Token("end", "", line)


def _unescape(literal: str) -> str:
    """Escapes stand for bytes, so that "\\303\\251" is one letter."""
    data = _ESCAPE.sub(lambda match: codecs.decode(match[0], "unicode_escape").encode("latin-1"), literal.encode())
    return data.decode(errors="replace")


class _Parser:
    def __init__(self, text: str, file: str) -> None:
        self._file = file
        self._rest = _tokens(text)
        self._next = next(self._rest)

    def message(self, opener: _Token | None, depth: int) -> list[Entry]:
        entries: list[Entry] = []
        while not (self._skip(_CLOSERS[opener.text]) if opener else self._next.kind == "end"):
            if opener and self._next.kind == "end":
                raise self._error(opener, f"this '{opener.text}' is never closed. Add a '{_CLOSERS[opener.text]}'.")
            entries += self._field(depth)
            self._skip(",", ";")
        return entries

    def _field(self, depth: int) -> list[Entry]:
        is_extension = self._skip("[")
        if not re.fullmatch(r"[A-Za-z_][\w./]*", self._next.text):
            raise self._unexpected("a field's name")
        name = self._take()
        if is_extension:
            self._expect("]")
            name = name._replace(text=f"[{name.text}]")
        if not self._skip(":") and self._next.text not in ("{", "<", "["):
            raise self._error(name, f"expected ':' or '{{' after {quoted(name.text)}.")
        if not self._skip("["):
            return [self._value(name, depth)]
        values: list[Entry] = []
        while not self._skip("]"):
            if values:
                self._expect(",")
            values.append(self._value(name, depth))
        return values

    def _value(self, name: _Token, depth: int) -> Entry:
        kind = self._next.kind
        value: str | list[Entry] = ""
        if self._next.text in _CLOSERS:
            if depth >= DEEPEST:
                raise self._error(name, f"blocks are nested more than {DEEPEST} deep.")
            value = self.message(self._take(), depth + 1)
        elif kind == "word":
            value = "".join(self._take().text.split())
        elif kind == "string":
            pieces = []
            while self._next.kind == "string":
                pieces.append(_unescape(self._take().text[1:-1]))
            value = "".join(pieces)
        else:
            raise self._unexpected(f"a value for {quoted(name.text)}")
        return Entry(name.text, value, kind == "string", self._file, name.line)

    def _take(self) -> _Token:
        taken, self._next = self._next, next(self._rest)
        return taken

    def _skip(self, *marks: str) -> bool:
        found = self._next.text in marks
        if found:
            self._take()
        return found

    def _expect(self, mark: str) -> None:
        if not self._skip(mark):
            raise self._unexpected(f"'{mark}'")

    def _unexpected(self, wanted: str) -> InputError:
        token = self._next
        if token.text in ('"', "'"):
            return self._error(token, "this quote is not closed on its line.")
        found = "the end of the file" if token.kind == "end" else quoted(token.text)
        if token.kind == "mark" and not token.text.isascii():
            found += f" (U+{ord(token.text):04X}). Use plain quotes and spaces"
        return self._error(token, f"expected {wanted}, not {found}.")

    def _error(self, token: _Token, message: str) -> InputError:
        return InputError(f"{plain(self._file)}, line {token.line}: {message}")
