"""pip's requirements files, flattened into one, without their index options and local paths."""

import os
import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote, urlsplit

from workbench.formats.deps.needs import Needs, expand
from workbench.formats.deps.pyproject import Gathering, add_links, requirement
from workbench.formats.text.located_values import suggest
from workbench.formats.text.sanitize import plain, quoted
from workbench.formats.text.textfile import read_text
from workbench.model.errors import InputError

_OPTION = re.compile(r"(--[\w-]+|-[a-z])[\s=]*(.*)")
_LOCAL = re.compile(
    r"(?:[\w.-]+(?:\[(?P<before>[^\]]*)\])?\s*@\s*)?(?:file:(?://)?)?(?P<path>[^\[;#]+)(?:\[(?P<after>[^\]]*)\])?"
)
_SHORT = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-i": "--index-url", "-f": "--find-links"}
_NEED_A_VALUE = (*_SHORT.values(), "--extra-index-url", "--trusted-host", "--no-binary", "--only-binary")
_OPTIONS = (*_NEED_A_VALUE, "--no-index", "--pre", "--prefer-binary", "--require-hashes", "--use-feature")
DEEPEST_INCLUDE = 32


def lines_of(path: str) -> Iterator[tuple[str, str]]:
    """Each with where it stands."""
    number = 1
    for raw in re.split(r"(?<!\\)\n", read_text(path)):
        if line := re.sub(r"(^|\s)#.*", "", raw.replace("\\\n", " ")).strip():
            try:
                for server in re.findall(r"://([^\s/]*)", line):
                    urlsplit(f"//{server.rpartition('@')[2]}")
            except ValueError:  # It is not quoted, since it may hold a password.
                raise InputError(f"{plain(path)}, line {number}: this URL's host cannot be read.") from None
            yield f"{path}, line {number}", line
        number += raw.count("\n") + 1


def read_requirements(lines: Iterable[tuple[str, str]], folder: str, needs: Needs) -> None:
    needs.texts["requirements.txt"] = ""
    reader = _Reader(needs, folder)
    reader.read(lines, folder, "requirements.txt")
    needs.texts |= {name: "".join(kept) for name, kept in reader.kept.items()}
    reader.gathering.finish()


class _Reader:
    def __init__(self, needs: Needs, folder: str) -> None:
        self.gathering = Gathering(needs)
        self.kept: dict[str, list[str]] = {}
        self._needs = needs
        self._folder = folder
        self._seen: set[tuple[str, str]] = set()
        self._depth = 0

    def read(self, lines: Iterable[tuple[str, str]], folder: str, into: str) -> None:
        needs = self._needs
        for where, line in lines:
            found = _OPTION.fullmatch(line)
            option, value = (_SHORT.get(found[1], found[1]), found[2].strip("\"'")) if found else ("", line)
            if option and option not in _OPTIONS:
                advice = suggest(option, _OPTIONS)
                raise InputError(f"{plain(where)}: {quoted(option)} is no option of a requirements file. {advice}")
            if option in _NEED_A_VALUE and not value:
                raise InputError(f"{plain(where)}: {option} needs a value, on the same line.")
            if option in ("--requirement", "--constraint") and "://" not in value:
                self._include(
                    os.path.join(folder, value), into if option == "--requirement" else "constraints.txt", where
                )
            elif option == "--index-url":
                needs.default_index = _index(value, folder, needs)
            elif option == "--extra-index-url":
                needs.extra_indexes.append(_index(value, folder, needs))
            elif option == "--find-links":
                add_links(expand(value), folder, needs)
            elif option == "--trusted-host":
                needs.trusted.append(value)
            elif option == "--no-index":
                needs.no_index = True
            elif option in ("", "--editable"):
                self._require(value, folder, into, where)
            else:
                self._keep(line, into)

    def _include(self, path: str, into: str, where: str) -> None:
        if not os.path.isfile(path):
            raise InputError(f"{plain(where)}: {plain(path)}: no such file.")
        if (place := (os.path.realpath(path), into)) not in self._seen:
            if self._depth == DEEPEST_INCLUDE:
                raise InputError(f"{plain(where)}: files may include each other {DEEPEST_INCLUDE} deep at most.")
            self._seen.add(place)
            self._depth += 1
            self.read(lines_of(path), os.path.dirname(path), into)
            self._depth -= 1

    def _require(self, text: str, folder: str, into: str, where: str) -> None:
        is_remote = re.search(r"(?<!\bfile)(?<=[a-z])://", text) is not None
        is_local = re.search(r"\A[.~]|/|file:|\.(whl|zip|tar\.gz)(\Z|[\[;\s])", text.partition(" --")[0])
        if is_local and not is_remote and (found := _LOCAL.match(text)):
            written = os.path.expanduser(unquote(found["path"].partition(" --")[0].strip()).replace("\0", "%00"))
            # pip counts such a path from where it is run, which is nearly always the project's folder.
            places = [os.path.normpath(os.path.join(base, written)) for base in (self._folder, os.getcwd(), folder)]
            if (path := next(filter(os.path.exists, places), None)) is None:
                frozen = " If `pip freeze` wrote this under conda, use `pip list --format=freeze`." * ("@" in text)
                raise InputError(f"{plain(where)}: {plain(written)}: no such file or folder.{frozen}")
            self.gathering.add_path(path, re.findall(r"[\w.-]+", found["before"] or found["after"] or ""))
            return
        if not is_remote and "${" not in text:
            requirement(re.split(r"\s--", text)[0], where)
        self._keep(text, into)

    def _keep(self, line: str, into: str) -> None:
        self.kept.setdefault(into, []).append(self._needs.without_logins(line) + "\n")


def _index(text: str, folder: str, needs: Needs) -> str:
    url = needs.without_logins(expand(text))
    return url if "://" in url else os.path.join(folder, url)
