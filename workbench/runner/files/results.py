"""Lists and reads the files that an attempt leaves. These calls may block, so they run in threads."""

from __future__ import annotations

import os
import re
import stat
import time
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Iterator, Sequence

from ..messages import DROPPED, FileEntry, Results
from ..records import Folder, Record, explain
from . import staged
from .sandbox import read_manifest, split_inside

_TOOL_FOLDERS = frozenset(
    {".venv", ".pixi", ".tox", ".nox", "node_modules", "__pypackages__", ".git", ".cache", "__pycache__"}
    | {".mypy_cache", ".pytest_cache", ".ruff_cache"}
)
_TOOL_MARKS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
_SETTLED_NS = 2 * 10**9


def describe(folder: Folder, record: Record, patterns: list[str]) -> Results:
    try:
        links: dict[str, str] = {}
        found: Results = {"files": list_results(folder, record, patterns, links), "links": links}
        # Asked last, because it is written before the first file is dropped.
        exceptions = staged.exceptions(folder, record) if patterns and _is_staged_here(record) else None
    except (OSError, ValueError) as error:
        return {"error": explain(error)}
    if exceptions is not None:
        parts = [_parts(record["workdir"], pattern) for pattern in patterns]
        found["dropped"] = {"patterns": parts, "exceptions": exceptions, "mtime": record["staged_mtime"]}
    return found


def _is_staged_here(record: Record) -> bool:
    return "manifest" in record and record.get("workdir") == record["sandbox"]


def _parts(root: str, pattern: str) -> list[str]:
    inside = pattern[len(root) + 1 :] if pattern.startswith(f"{root}/") else pattern
    return ["**"] if inside in (".", "./") else split_inside(inside)


def list_results(
    folder: Folder, record: Record, patterns: list[str], links: dict[str, str] | None = None
) -> list[FileEntry]:
    """The matching files that are on this disk. With no patterns, those of its sandbox that it made or changed."""
    root, settled_ns = record.get("workdir"), time.time_ns() - _SETTLED_NS
    if root is None or not (patterns or root == record["sandbox"]):
        return []
    found: dict[str, os.stat_result] = {}
    for pattern in patterns or ["**"]:
        found.update(_matches(root, "", _parts(root, pattern)))
    for path in [path for path, status in found.items() if stat.S_ISLNK(status.st_mode)]:
        del found[path]
        if links is not None and patterns:
            with suppress(FileNotFoundError):
                links[_escaped(path)] = _escaped(os.readlink(f"{root}/{path}"))
    if not patterns and "manifest" in record:
        for path in _unchanged(folder, record, found):
            del found[path]
    return [
        {
            "path": path if path.isascii() else _escaped(path),
            "size": status.st_size,
            "mode": status.st_mode & 0o777,
            "mtime": status.st_mtime,
            "stamp": status.st_ctime_ns * (status.st_ctime_ns < settled_ns),
        }
        for path, status in sorted(found.items())
    ]


def _unchanged(folder: Folder, record: Record, found: dict[str, os.stat_result]) -> set[str]:
    sizes = {path: status.st_size for path, status in found.items() if status.st_mtime == record["staged_mtime"]}
    if sizes:
        for path in staged.exceptions(folder, record) or ():
            sizes.pop(path, None)
    try:
        entries = read_manifest(folder, record["manifest"]) if sizes else []
    except FileNotFoundError:  # It was evicted. To give a file too many is the lesser harm.
        return set()
    paths = ((os.path.normpath(entry["path"]), entry.get("size")) for entry in entries)
    return {path for path, size in paths if sizes.get(path, -1) == size}


def _escaped(path: str) -> str:
    """Clients are sent UTF-8 alone, so any other byte of a name is spelt as `\\xNN`."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _name_on_disk(name: str, folder: int) -> str:
    """Undo `_escaped`, unless a file is really called that."""
    if "\\" not in name or os.access(name, os.F_OK, dir_fd=folder):
        return name
    return re.sub(r"\\x([89a-f][0-9a-f])", lambda found: chr(0xDC00 + int(found[1], 16)), name)


def _has_a_tools_name(name: str) -> bool:
    return name in _TOOL_FOLDERS or name.endswith(".egg-info")


def _belongs_to_a_tool(folder: os.DirEntry[str]) -> bool:
    """An environment or a cache. Copied back, it would overwrite the submitter's own."""
    return _has_a_tools_name(folder.name) or any(os.path.lexists(f"{folder.path}/{mark}") for mark in _TOOL_MARKS)


def _matches(root: str, prefix: str, parts: list[str], in_tool: bool = False) -> Iterator[tuple[str, os.stat_result]]:
    """The regular files and links under root/prefix that match. With no parts left, all of them do.

    No wildcard enters a tool's folder, unless it lies in one that the pattern has named.
    """
    part, rest = parts[0] if parts else "**", parts[1:]
    if part == "**" and rest:
        yield from _matches(root, prefix, rest, in_tool)
    try:
        with os.scandir(f"{root}/{prefix}") as listing:
            entries = [entry for entry in listing if part in ("**", entry.name) or fnmatchcase(entry.name, part)]
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            is_tools = in_tool or _belongs_to_a_tool(entry)
            if in_tool or not is_tools or entry.name == part:
                yield from _matches(root, f"{prefix}{entry.name}/", parts if part == "**" else rest, is_tools)
        elif not rest and (entry.is_file(follow_symlinks=False) or entry.is_symlink()):
            try:
                yield prefix + entry.name, entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue


def is_match(names: Sequence[str], parts: Sequence[str]) -> bool:
    """As `_matches`, for the path of a file that is on no disk."""
    places, in_tool = {0}, False
    for left, name in zip(range(len(names) - 1, -1, -1), names):
        for at in range(len(parts) - 1):
            if at in places and parts[at] == "**":
                places.add(at + 1)
        is_closed = left and not in_tool and _has_a_tools_name(name)
        steps = ((at, parts[at] if at < len(parts) else "**") for at in places)
        fitting = [(at, part) for at, part in steps if name == part or (not is_closed and fnmatchcase(name, part))]
        if not left:
            return any(at >= len(parts) - 1 for at, _ in fitting)
        places, in_tool = {at + (part != "**") for at, part in fitting}, in_tool or bool(is_closed)
    return False


class Reader:
    """Opens the files of one attempt step by step, so that no link is followed."""

    def __init__(self, folder: Folder, record: Record) -> None:
        self._folder = folder
        self._record = record
        self._last: tuple[list[str], int] | None = None
        """The folder of the file before."""
        self._exceptions: set[str] | None = None

    def close(self) -> None:
        if self._last:
            os.close(self._last[1])
            self._last = None

    def read(self, path: str, offset: int, limit: int) -> bytes | None:
        """None if it is a staged file that was dropped."""
        if "workdir" not in self._record:
            raise ValueError("the task never started on this host")
        *parents, name = split_inside(path)
        try:
            descriptor = _open(name, self._enter(parents))
        except FileNotFoundError:
            if self._was_dropped(path):
                return None
            raise
        try:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise ValueError(f"{path} is not a regular file")
            return os.pread(descriptor, limit, offset)
        finally:
            os.close(descriptor)

    def _enter(self, parents: list[str]) -> int:
        if self._last is None or self._last[0] != parents:
            self.close()
            descriptor = os.open(self._record["workdir"], os.O_RDONLY | os.O_DIRECTORY)
            for name in parents:
                outer = descriptor
                try:
                    descriptor = _open(name, outer)
                finally:
                    os.close(outer)
            self._last = parents, descriptor
        return self._last[1]

    def _was_dropped(self, path: str) -> bool:
        if self._exceptions is None and _is_staged_here(self._record):
            listed = staged.exceptions(self._folder, self._record)
            self._exceptions = None if listed is None else set(listed)
        return self._exceptions is not None and path not in self._exceptions


def _open(name: str, folder: int) -> int:
    """O_NONBLOCK keeps a named pipe from hanging the call."""
    return os.open(_name_on_disk(name, folder), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)


def fingerprint(data: bytes) -> bytes:
    import hashlib

    return hashlib.sha256(data).digest()


def read_parts(
    folder: Folder, records: dict[str, Record], parts: list[tuple[str, str, int, int]], as_hashes: bool
) -> tuple[list[int | str], bytes]:
    """Each part is a key, a path, an offset and a limit. For each it gives a length, `DROPPED` or what went wrong."""
    outcomes: list[int | str] = []
    blob = []
    reader, last_key = None, None
    try:
        for key, path, offset, limit in parts:
            if reader is None or key != last_key:
                if reader:
                    reader.close()
                reader, last_key = Reader(folder, records[key]), key
            try:
                data = reader.read(path, offset, limit)
            except (OSError, ValueError, OverflowError) as error:
                outcomes.append(explain(error))
                continue
            if data is not None:
                blob.append(fingerprint(data) if as_hashes else data)
            outcomes.append(DROPPED if data is None else len(blob[-1]))
    finally:
        if reader:
            reader.close()
    return outcomes, b"".join(blob)
