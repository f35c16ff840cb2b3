"""Turn a task's raw output into lines that are safe to draw: colours stay, every other control code goes."""

import codecs
import re

from rich.ansi import AnsiDecoder
from rich.text import Text

from workbench.formats.text.sanitize import plain

MAX_LINES = 5000
MAX_LINE_CHARS = 4000

_COLOUR = re.compile(r"(\x1b\[[0-9;]{0,64}m)")
_CONTROL = re.compile(
    r"""
      \x1b\[ [0-?]* [ -/]* (?:[@-~]|$)          # cursor movement, erasing, modes
    | \x1b[\]PX^_] [^\x07\x1b]* (?:\x1b\\)?     # titles, links, clipboard and device strings
    | \x1b [ -/]* [0-~]?
    | [\x00-\x08\x0b-\x1f\x7f-\x9f]
    """,
    re.VERBOSE,
)


class LogDecoder:
    """Takes output in pieces that may end anywhere, even inside a character or an escape code."""

    def __init__(self) -> None:
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._colours = AnsiDecoder()
        self._unfinished = ""

    def feed(self, data: bytes) -> tuple[list[Text], Text]:
        """The lines that `data` finished, and the last line as it stands so far."""
        *finished, rest = (self._unfinished + self._utf8.decode(data)).split("\n")
        lines = [self._decode(line) for line in finished[-MAX_LINES:]]
        self._unfinished = _last_drawn(rest) + ("\r" if rest.endswith("\r") else "")
        style = self._colours.style
        unfinished = self._decode(self._unfinished)
        self._colours.style = style  # That line is decoded again when more of it arrives.
        return lines, unfinished

    def _decode(self, raw: str) -> Text:
        pieces = _COLOUR.split(_last_drawn(raw))
        pieces[::2] = ["\t".join(map(plain, _CONTROL.sub("", piece).split("\t"))) for piece in pieces[::2]]
        line = self._colours.decode_line("".join(pieces))
        line.expand_tabs(8)
        return line


def _last_drawn(line: str) -> str:
    """A progress bar redraws itself after each carriage return. Keep the last drawing that has any text."""
    drawings = line.rstrip("\r").split("\r")
    codes = ""
    while len(drawings) > 1 and not _CONTROL.sub("", drawings[-1]):
        codes = drawings.pop() + codes
    # The carriage return stays, since the text that follows those codes starts a new drawing.
    kept = drawings[-1] + ("\r" + codes if codes else "")
    return kept if len(kept) <= MAX_LINE_CHARS else kept[:MAX_LINE_CHARS] + "…"
