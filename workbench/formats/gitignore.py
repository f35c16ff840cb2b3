"""What .gitignore files leave out of a folder."""

import contextlib
import os
import re
from typing import TYPE_CHECKING, Any, NamedTuple

from workbench.formats.textfile import MAX_TEXT_BYTES, decode_text, read_bytes

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

# Git matches a pattern against one path, and pathspec against everything under it too, which goes wrong beside
# `!folder/`. Ending both in a name that is never staged makes the match exact.
_FOLDER, _FILE, _EITHER = "/.git/folder", "/.git/file", "/.git/*"


class IgnoreRules(NamedTuple):
    files: "tuple[tuple[str, GitIgnoreSpec], ...]" = ()
    """Each folder that has a .gitignore, with its patterns, the deepest first."""

    def entering(self, folder: str) -> "IgnoreRules":
        path = os.path.join(folder, ".gitignore")
        if not os.path.isfile(path):
            return self
        return IgnoreRules(((os.path.join(folder, ""), _read_patterns(path)), *self.files))

    def ignores(self, path: str, is_folder: bool) -> bool:
        for folder, patterns in self.files:
            verdict = patterns.check_file(path.removeprefix(folder) + (_FOLDER if is_folder else _FILE)).include
            if verdict is not None:
                return verdict
        return False


def rules_above(folder: str, submit_dir: str | None) -> IgnoreRules:
    """The rules that reach `folder` from the top of its repository, or else from the submit folder.

    Whoever names an ignored folder wants it, so then there are none.
    """
    chain = [folder]
    while not os.path.lexists(os.path.join(chain[-1], ".git")):
        if chain[-1] == os.path.dirname(chain[-1]):
            chain = chain[: chain.index(submit_dir) + 1] if submit_dir in chain else [folder]
            break
        chain.append(os.path.dirname(chain[-1]))
    rules = IgnoreRules()
    for place in range(len(chain) - 1, 0, -1):
        rules = rules.entering(chain[place])
        if rules.ignores(chain[place - 1], is_folder=True):
            return IgnoreRules()
    return rules


def _read_patterns(path: str) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    patterns: list[Any] = []
    data = read_bytes(path, MAX_TEXT_BYTES)
    # Patterns match the bytes of file names, whatever their encoding. Only UTF-16, which PowerShell writes, cannot.
    text = decode_text(data, path) if b"\0" in data else data.decode("utf-8-sig", "surrogateescape")
    for line in re.split("[\r\n]", text):
        with contextlib.suppress(ValueError, re.error):  # Git passes over a malformed pattern too.
            patterns += GitIgnoreSpec.from_lines([_exact(line)]).patterns
    return GitIgnoreSpec(patterns)


def _exact(line: str) -> str:
    line = re.sub(r"(?<!\\) +$", "", line)
    negation = "!" if line.startswith("!") else ""
    pattern = line.removeprefix("!").removesuffix("/")
    if not pattern or line.startswith("#"):
        return ""
    if "/" not in pattern:
        pattern = "**/" + pattern
    if pattern.endswith("/**"):
        pattern += "/*"
    return negation + pattern + (_FOLDER if line.endswith("/") else _EITHER)
