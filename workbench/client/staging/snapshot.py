"""Listing the files that a job carries to its hosts."""

import os
import re
import stat
from collections.abc import Container, Mapping, Sequence

from workbench.client.staging.packing import Content, Item, capture, unreadable
from workbench.formats.job.stage import StagePath
from workbench.formats.text.gitignore import IgnoreRules, rules_above
from workbench.formats.text.located_values import is_utf8
from workbench.formats.text.sanitize import plain
from workbench.model.errors import InputError

__all__ = ["Content", "Item", "Listing", "TooLarge", "capture"]

_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}
_NEVER_STAGED = re.compile(r"\.git|\.workbench-[0-9a-f]{16}")
"""The second is a file that `collect` is still writing."""


class TooLarge(Exception):
    """The files passed the limit that the caller set."""


class Listing:
    """What a sandbox is to hold, by path."""

    def __init__(
        self,
        submit_dir: str | None,
        state_dir: str | None,
        secret_files: Container[str] = (),
        limit_bytes: float = float("inf"),
        beside: Mapping[str, Item] = {},
        data: Sequence[StagePath] = (),
        heeds_gitignore: bool = True,
    ) -> None:
        """Paths that are taken `beside` this listing are left to that one, and are not counted. So is the `data`."""
        self.hidden: list[str] = []
        """What a dataset from elsewhere takes the place of."""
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
        self._heeds_gitignore = heeds_gitignore
        self._data_names = {each.lands_at for each in data}
        self._data_sources = {path for each in data for path in (each.source, os.path.realpath(each.source))}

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
                self._walk(path, rules_above(path.source, self._submit_dir) if self._heeds_gitignore else None)
            elif kind == "file" and path.executable:
                item = self.items[path.lands_at]
                self.items[path.lands_at] = item._replace(mode=item.mode | 0o111)
        except OSError as error:
            raise unreadable(error.filename or path.source, error) from None

    def add_items(self, folder: str, items: dict[str, Item], origin: str) -> None:
        for path, item in items.items():
            self._put_item(os.path.join(folder, path), item)
        while folder:
            self._put_item(folder, Item(origin, "folder", 0o755, 0))
            folder = os.path.dirname(folder)

    def _walk(self, root: StagePath, inherited: IgnoreRules | None) -> None:
        pending = [(root.source, root.lands_at, inherited)]
        while pending:
            folder, prefix, rules = pending.pop()
            rules = None if rules is None else rules.entering(folder)
            folder, prefix = os.path.join(folder, ""), os.path.join(prefix, "")
            ignores = rules.ignores if rules is not None and (rules.files or rules.only_tracked) else None
            for name in sorted(os.listdir(folder)):
                source, path = folder + name, prefix + name
                try:
                    found = os.lstat(source)
                except FileNotFoundError:  # An editor's temporary file, say, that has gone since the listing.
                    continue
                is_folder = stat.S_ISDIR(found.st_mode)
                if _NEVER_STAGED.fullmatch(name) or (is_folder and os.path.realpath(source) == self._state_dir):
                    continue
                if (taken := self._beside.get(path)) and not (is_folder and taken.kind == "folder"):
                    continue
                if self._data_names and (path in self._data_names or source in self._data_sources):
                    self.hidden += [] if os.path.realpath(source) in self._data_sources else [path]
                elif ignores and ignores(source, is_folder):
                    self.ignored.append(path)
                elif self._put(path, source, found) == "folder":
                    pending.append((source, path, rules))

    def _put(self, path: str, source: str, found: os.stat_result) -> str | None:
        kind = _KINDS.get(stat.S_IFMT(found.st_mode))
        if kind is None:
            self.special.append(path)
            return None
        if kind == "file" and self._secret_files and os.path.realpath(source) in self._secret_files:
            self.secret.append(path)
            return None
        if not (path.isascii() or is_utf8(path)):
            raise InputError(f"The name {plain(source)} is not valid UTF-8. Rename it, or list it in .gitignore.")
        if kind == "file":
            stamp = found.st_ino, found.st_mtime_ns, found.st_ctime_ns
            self._put_item(path, Item(source, kind, found.st_mode & 0o777, found.st_size, None, stamp))
        else:
            target = os.readlink(source) if kind == "link" else None
            if target is not None and not is_utf8(target):
                raise InputError(f"The target of the link {plain(source)} is not valid UTF-8. Rename it.")
            self._put_item(path, Item(source, kind, found.st_mode & 0o777, 0, target))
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
