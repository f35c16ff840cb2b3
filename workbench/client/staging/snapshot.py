"""Listing and hashing the files that a job carries to its hosts."""

import hashlib
import os
import stat
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import NamedTuple

import msgspec

from workbench.formats.job.stage import StagePath
from workbench.formats.text.gitignore import IgnoreRules, rules_above
from workbench.formats.text.located_values import is_utf8
from workbench.formats.text.sanitize import plain
from workbench.model.errors import InputError
from workbench.protocol.frames import CHUNK_BYTES

_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}


class TooLarge(Exception):
    """The files passed the limit that the caller set."""


class Item(NamedTuple):
    source: str
    kind: str
    mode: int
    size: int
    target: str | None = None
    """Of a link."""


class Content(NamedTuple):
    hash: str
    size: int
    source: str | bytes
    """A file's path, or the bytes themselves."""


class Listing:
    """What a sandbox is to hold, by path."""

    def __init__(
        self,
        submit_dir: str | None,
        state_dir: str | None,
        secret_files: Container[str] = (),
        limit_bytes: float = float("inf"),
        beside: Mapping[str, Item] = {},
    ) -> None:
        """Paths that are taken `beside` this listing are left to that one, and are not counted."""
        self.items: dict[str, Item] = {}
        self.special: list[str] = []
        """Sockets, pipes and devices, which cannot travel."""
        self.ignored: list[str] = []
        self.secret: list[str] = []
        self.origins: dict[str, str] = {}
        """For a temporary file, the URL or archive that it came from."""
        self._submit_dir = submit_dir
        self._state_dir = state_dir and os.path.realpath(state_dir)
        self._bytes_left = limit_bytes
        self._secret_files = secret_files
        self._beside = beside

    def add(self, path: StagePath) -> None:
        """A link that is named outright is followed. Links inside a folder stay links."""
        try:
            source, lands_at = path.source, path.lands_at
            keeps_its_name = source.endswith(f"/{lands_at}")
            while "/" in lands_at:
                source, lands_at = os.path.dirname(source), os.path.dirname(lands_at)
                if keeps_its_name:
                    self._put(lands_at, source, os.stat(source))
                else:
                    self._put_item(lands_at, Item(path.source, "folder", 0o755, 0))
            kind = self._put(path.lands_at, path.source, os.stat(path.source))
            if kind == "folder":
                self._walk(path, rules_above(path.source, self._submit_dir))
            elif kind == "file" and path.executable:
                item = self.items[path.lands_at]
                self.items[path.lands_at] = item._replace(mode=item.mode | 0o111)
        except OSError as error:
            raise _unreadable(error.filename or path.source, error) from None

    def add_items(self, folder: str, items: dict[str, Item], origin: str) -> None:
        for path, item in items.items():
            self._put_item(os.path.join(folder, path), item)
        while folder:
            self._put_item(folder, Item(origin, "folder", 0o755, 0))
            folder = os.path.dirname(folder)

    def _walk(self, root: StagePath, inherited: IgnoreRules) -> None:
        pending = [(root, inherited)]
        while pending:
            folder, rules = pending.pop()
            rules = rules.entering(folder.source)
            for name in sorted(os.listdir(folder.source)):
                path = StagePath(os.path.join(folder.source, name), os.path.join(folder.lands_at, name))
                try:
                    found = os.lstat(path.source)
                except FileNotFoundError:  # An editor's temporary file, say, that has gone since the listing.
                    continue
                is_folder = stat.S_ISDIR(found.st_mode)
                if name == ".git" or (is_folder and os.path.realpath(path.source) == self._state_dir):
                    continue
                if (taken := self._beside.get(path.lands_at)) and not (is_folder and taken.kind == "folder"):
                    continue
                if rules.ignores(path.source, is_folder):
                    self.ignored.append(path.lands_at)
                elif self._put(path.lands_at, path.source, found) == "folder":
                    pending.append((path, rules))

    def _put(self, path: str, source: str, found: os.stat_result) -> str | None:
        kind = _KINDS.get(stat.S_IFMT(found.st_mode))
        if kind is None:
            self.special.append(path)
            return None
        if kind == "file" and self._secret_files and os.path.realpath(source) in self._secret_files:
            self.secret.append(path)
            return None
        if not is_utf8(path):
            raise InputError(f"The name {plain(source)} is not valid UTF-8. Rename it, or list it in .gitignore.")
        size, target = found.st_size if kind == "file" else 0, os.readlink(source) if kind == "link" else None
        self._put_item(path, Item(source, kind, found.st_mode & 0o777, size, target))
        return kind

    def _put_item(self, path: str, item: Item) -> None:
        earlier = self.items.get(path)
        if earlier and not earlier.kind == item.kind == "folder":
            is_same = earlier.source == item.source and (
                earlier.kind == item.kind or "link" in (earlier.kind, item.kind)
            )
            if not is_same:
                first, second = (plain(self.origins.get(each.source, each.source)) for each in (earlier, item))
                raise InputError(f"{first} and {second} would both be staged as {plain(path)}. Rename one.")
        if path and (earlier is None or earlier.kind == "link"):
            self.items[path] = item
            self._bytes_left -= item.size
            if self._bytes_left <= 0:
                raise TooLarge

    def links_leading_out(self) -> list[str]:
        links = {path: item.target for path, item in self.items.items() if item.target is not None}
        ends = {path: os.path.normpath(os.path.join(os.path.dirname(path), link)) for path, link in links.items()}
        return [path for path, end in ends.items() if end.split("/")[0] in ("", "..")]


def capture(items: dict[str, Item]) -> list[Content]:
    """Hash the files. Return each distinct content once, with the manifest last."""
    entries: list[dict[str, str | int]] = []
    contents: dict[str, Content] = {}
    for path, item in sorted(items.items()):
        entry: dict[str, str | int] = {"path": path, "kind": item.kind}
        if item.target is not None:
            entry["target"] = item.target
            if not is_utf8(item.target):
                raise InputError(f"The target of the link {plain(item.source)} is not valid UTF-8. Rename it.")
        else:
            entry["mode"] = item.mode
        if item.kind == "file":
            digest = _hash(read_chunks(item.source, item.size))
            entry |= {"hash": digest, "size": item.size}
            contents.setdefault(digest, Content(digest, item.size, item.source))
        entries.append(entry)
    manifest = msgspec.json.encode(entries)
    return [*contents.values(), Content(_hash([manifest]), len(manifest), manifest)]


def read_chunks(path: str, size: int) -> Iterator[bytes]:
    """The first `size` bytes, so that a log that keeps growing is staged as it was when it was listed."""
    try:
        with open(path, "rb") as file:
            while size:
                chunk = file.read(min(size, CHUNK_BYTES))
                if not chunk:
                    raise changed(path)
                size -= len(chunk)
                yield chunk
    except FileNotFoundError:
        raise changed(path) from None
    except OSError as error:
        raise _unreadable(path, error) from None


def changed(path: str) -> InputError:
    return InputError(
        f"{plain(path)} changed while it was being staged, so nothing was submitted. "
        "Try again once it is still, or list it in .gitignore."
    )


def _unreadable(path: str, error: OSError) -> InputError:
    return InputError(f"{plain(path)} cannot be staged: {error.strerror}. Make it readable, or list it in .gitignore.")


def _hash(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()
