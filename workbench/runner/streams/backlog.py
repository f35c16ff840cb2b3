"""What a terminal's program has printed: all that its client has not confirmed, and some history before that."""

from __future__ import annotations

import re
from typing import Iterator

_PIECE_COST = 64  # So that a million pieces of one byte do not count as little.
_MODE = re.compile(rb"\x1b\[\?([0-9]{1,4}(?:;[0-9]{1,4})*)([hl])")
# Asked again in a replay, these would have the new terminal type its answers into the shell. The rest ring or copy.
_NOT_REPLAYED = re.compile(
    rb"\x1b\[(?:[>=]?0?c|\??[0-9]+n|\??[0-9]+\$p|>0?q|\?u|(?:1[13-689]|2[01])(?:;[0-9]+)?t)"
    rb"|\x1b\](?:[0-9;]+;\?|52;[^\x07\x1b]*)(?:\x07|\x1b\\)|\x1bP[$+]q[^\x1b]*\x1b\\"
)
_FULL_SCREEN = (b"47", b"1047", b"1049")


class Backlog:
    def __init__(self, history_bytes: int) -> None:
        self.first = self.end = 0
        """Pieces are numbered from the program's start."""
        self.unconfirmed_bytes = 0
        self._pieces: dict[int, tuple[int, bytes]] = {}
        self._confirmed = self._confirmed_bytes = 0
        self._history_bytes = history_bytes
        self._modes: dict[bytes, bytes] = {}
        """The terminal's modes, as the pieces that are gone left them."""

    def add(self, descriptor: int, data: bytes) -> None:
        self._pieces[self.end] = descriptor, data
        self.end += 1
        self.unconfirmed_bytes += cost(data)

    def confirm(self, count: int) -> None:
        """The client has the pieces before this one."""
        while self._confirmed < min(count, self.end):
            size = cost(self._pieces[self._confirmed][1])
            self._confirmed += 1
            self.unconfirmed_bytes -= size
            self._confirmed_bytes += size
        while self._confirmed_bytes > self._history_bytes:
            _, data = self._pieces.pop(self.first)
            self.first += 1
            self._confirmed_bytes -= cost(data)
            if self._history_bytes:
                self._modes.update(_modes_in(data))

    def since(self, number: int) -> Iterator[tuple[int, bytes]]:
        return (self._pieces[each] for each in range(number, self.end))

    def replay(self) -> bytes:
        """What brings a fresh terminal up to date."""
        text = self._text()
        if self.first:  # It may begin in the middle of a character or a sequence.
            text = text[text.find(b"\n", 0, 4096) + 1 :]
        return b"".join(b"\x1b[?%s%s" % mode for mode in self._modes.items()) + _NOT_REPLAYED.sub(b"", text)

    def is_full_screen(self) -> bool:
        modes = {**self._modes, **_modes_in(self._text())}
        return any(modes.get(each) == b"h" for each in _FULL_SCREEN)

    def _text(self) -> bytes:
        return b"".join(data for _, data in self.since(self.first))


def cost(data: bytes) -> int:
    return len(data) + _PIECE_COST


def _modes_in(data: bytes) -> dict[bytes, bytes]:
    return {number: state for numbers, state in _MODE.findall(data) for number in numbers.split(b";")}
