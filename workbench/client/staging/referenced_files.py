"""Which files of the submit folder a command names."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_SHELLS = ("sh", "bash", "dash", "zsh")


class References(NamedTuple):
    relative: list[str]
    """Paths inside the folder, as they would be in a sandbox."""
    absolute: list[str]


def find_references(commands: Sequence[Sequence[str] | str], folder: str) -> References:
    found = References([], [])
    for path in dict.fromkeys(path for command in commands for path in _candidates(command)):
        if path.isdecimal():  # The 2 of `sleep 2` or `2>log`, beside the numbered folders that an array's results make.
            continue
        full = os.path.normpath(os.path.join(folder, path))
        if not full.startswith(os.path.join(folder, "")) or not os.path.exists(full):
            continue
        if os.path.isabs(path):
            found.absolute.append(path)
        else:
            found.relative.append(os.path.relpath(full, folder))
    return found


def _candidates(command: Sequence[str] | str) -> Iterator[str]:
    words = _shell_words(command) if isinstance(command, str) else list(command)
    for place, word in enumerate(words):
        before = words[place - 1] if place else ""
        if place or "/" in word:  # A bare first word is looked up on the PATH.
            yield word
        if "=" in word:
            yield word.partition("=")[2]
        if before == "-m" and re.fullmatch(r"[\w.]+", word):
            yield word.replace(".", "/")
            yield word.replace(".", "/") + ".py"
        if re.fullmatch(r"-[a-z]*c", before) and any(os.path.basename(earlier) in _SHELLS for earlier in words[:place]):
            yield from _candidates(word)


def _shell_words(line: str) -> list[str]:
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return list(lexer)
    except ValueError:  # Quotes that only a real shell can pair, as in a here-document.
        return line.split()
