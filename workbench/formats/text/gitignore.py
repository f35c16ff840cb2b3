"""What Git would leave out of a folder. Outside a repository, .gitignore files count all the same."""

import contextlib
import os
import re
import subprocess
from typing import TYPE_CHECKING, Any, NamedTuple

from workbench.formats.text.textfile import MAX_TEXT_BYTES, decode_text, read_bytes

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

# Git matches a pattern against one path, and pathspec against everything under it too, which goes wrong beside
# `!folder/`. Ending both in a name that is never staged makes the match exact.
_FOLDER, _FILE, _EITHER = "/.git/folder", "/.git/file", "/.git/*"


class IgnoreRules(NamedTuple):
    files: "tuple[tuple[str, GitIgnoreSpec], ...]" = ()
    """Each folder that has a .gitignore, with its patterns, the deepest first."""

    tracked: frozenset[str] = frozenset()
    """What Git tracks, and the folders that lead to it. No pattern leaves these out."""
    only_tracked: bool = False
    """Inside a folder that is ignored but for what Git tracks in it."""

    def entering(self, folder: str) -> "IgnoreRules":
        rules = self._replace(
            only_tracked=folder in self.tracked and (self.only_tracked or self._matches(folder, True))
        )
        paths = [os.path.join(folder, ".gitignore")]
        if os.path.lexists(os.path.join(folder, ".git")):
            rules = rules._replace(tracked=self.tracked | _tracked(folder), only_tracked=False)
            paths += _exclude_files(folder)
        files = ((os.path.join(folder, ""), _read_patterns(path)) for path in paths if os.path.isfile(path))
        return rules._replace(files=(*files, *self.files))

    def ignores(self, path: str, is_folder: bool) -> bool:
        return path not in self.tracked and (self.only_tracked or self._matches(path, is_folder))

    def _matches(self, path: str, is_folder: bool) -> bool:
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
        if rules._matches(chain[place - 1], is_folder=True):
            return IgnoreRules()
    return rules


def _git(repository: str, *words: str) -> str:
    """Nothing, if Git is missing or refuses."""
    own = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_INDEX_FILE")}
    try:
        done = subprocess.run(["git", "-C", repository, *words], capture_output=True, stdin=subprocess.DEVNULL, env=own)
    except OSError:
        return ""
    return os.fsdecode(done.stdout).removesuffix("\n")


def _tracked(repository: str) -> frozenset[str]:
    paths: set[str] = set()
    for path in _git(repository, "ls-files", "-z").split("\0"):
        while path and path not in paths:
            paths.add(path)
            path = os.path.dirname(path)
    return frozenset(os.path.join(repository, path) for path in paths)


def _exclude_files(repository: str) -> list[str]:
    """The repository's own, then the user's."""
    own = _git(repository, "rev-parse", "--git-path", "info/exclude") or ".git/info/exclude"
    config_home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    users = _git(repository, "config", "--path", "core.excludesFile") or os.path.join(config_home, "git", "ignore")
    return [os.path.join(repository, path) for path in (own, users)]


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
