"""Text from outside, made safe to show."""

import re

# Control characters, line separators, the overrides that reorder text, and bytes that were not valid UTF-8.
_UNSAFE = "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
_SPELT = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}
CURLY_QUOTES = ("\u201c", "\u201d", "\u201e", "\u2018", "\u2019")
"""What word processors and web pages put in place of straight quotes."""
QUOTES = "'\"" + "".join(CURLY_QUOTES)


def plain(text: str) -> str:
    """Return `text` on one line, with each character that a terminal would act on spelt as an escape."""
    return text if text.isprintable() else re.sub(_UNSAFE, _spell, text)


def _spell(match: re.Match[str]) -> str:
    character = match[0]
    code = ord(character)
    return _SPELT.get(character) or (f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}")


def typesetting(text: str) -> str:
    """A sentence to add to an error, if `text` has what a web page or a word processor may have put there."""
    if any(mark in text for mark in CURLY_QUOTES):
        return ' It has curly quotes: type straight ones (").'
    if "\u00a0" in text:
        return " It has a no-break space: type a plain one."
    return " It has a long dash: type - or --." * ("\u2013" in text or "\u2014" in text)


def quoted(text: str) -> str:
    """A user's value as an error message repeats it: in quotes, and cut if it is long."""
    return f"'{plain(text if len(text) <= 80 else text[:77] + '...')}'"
