"""Reads what an attempt leaves: its logs and its result files. These calls may block, so they run in threads."""

from __future__ import annotations

import os
import re
import stat
import threading
import time
from fnmatch import fnmatchcase
from typing import Iterator

from ..messages import FileEntry, LogPiece
from ..records import Folder, Record
from ..services import rotation
from .sandbox import read_manifest, split_inside

_TOOL_FOLDERS = frozenset(
    {".venv", ".pixi", ".tox", ".nox", "node_modules", "__pypackages__", ".git", ".cache", "__pycache__"}
    | {".mypy_cache", ".pytest_cache", ".ruff_cache"}
)
_TOOL_MARKS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")


def read_log(path: str, offset: int, limit: int, wait_s: float, ended: threading.Event) -> tuple[LogPiece, bytes]:
    deadline = time.monotonic() + wait_s
    pause_s = 0.005
    while True:
        was_over = ended.is_set()  # Asked first, so that `ended` never comes with a size that is out of date.
        start, size, data = _read_log_now(path, offset, limit)
        left_s = deadline - time.monotonic()
        if size > start or was_over or left_s <= 0:
            piece: LogPiece = {"offset": start, "size": size, "ended": was_over}
            if not os.path.exists(path):
                piece["is_missing"] = True
            return piece, data
        ended.wait(min(pause_s, left_s))
        pause_s = min(pause_s * 2, 0.05)


def _read_log_now(path: str, offset: int, limit: int) -> tuple[int, int, bytes]:
    try:
        if os.path.isdir(path):
            return rotation.read(path, offset, limit)
        with open(path, "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            start = max(0, size + offset) if offset < 0 else min(offset, size)
            return start, size, os.pread(file.fileno(), max(0, min(limit, size - start)), start)
    except FileNotFoundError:
        return 0, 0, b""


def list_results(folder: Folder, record: Record, patterns: list[str]) -> list[FileEntry]:
    root = record.get("workdir")
    if root is None or not (patterns or root == record["sandbox"]):
        return []
    found: dict[str, os.stat_result] = {}
    for pattern in patterns or ["**"]:
        inside = pattern[len(root) + 1 :] if pattern.startswith(f"{root}/") else pattern
        found.update(_matches(root, "", ["**"] if inside in (".", "./") else split_inside(inside)))
    if not patterns and found and record.get("manifest"):
        for entry in read_manifest(folder, record["manifest"]):
            status = found.get(os.path.normpath(entry["path"]))
            if status and status.st_mtime == record["staged_mtime"] and status.st_size == entry.get("size"):
                del found[os.path.normpath(entry["path"])]
    return [
        {"path": _escaped(path), "size": found[path].st_size, "mode": found[path].st_mode & 0o777}
        for path in sorted(found)
    ]


def _escaped(path: str) -> str:
    """Clients are sent UTF-8 alone, so any other byte of a name is spelt as `\\xNN`."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _name_on_disk(name: str, folder: int) -> str:
    """Undo `_escaped`, unless a file is really called that."""
    if os.access(name, os.F_OK, dir_fd=folder):
        return name
    return re.sub(r"\\x([89a-f][0-9a-f])", lambda found: chr(0xDC00 + int(found[1], 16)), name)


def _belongs_to_a_tool(folder: os.DirEntry[str]) -> bool:
    """An environment or a cache. Copied back, it would overwrite the submitter's own."""
    if folder.name in _TOOL_FOLDERS or folder.name.endswith(".egg-info"):
        return True
    return any(os.path.lexists(f"{folder.path}/{mark}") for mark in _TOOL_MARKS)


def _matches(root: str, prefix: str, parts: list[str], in_tool: bool = False) -> Iterator[tuple[str, os.stat_result]]:
    """The regular files under root/prefix that match. With no parts left, all of them do.

    No wildcard enters a tool's folder, unless it lies in one that the pattern has named.
    """
    part, rest = parts[0] if parts else "**", parts[1:]
    if part == "**" and rest:
        yield from _matches(root, prefix, rest, in_tool)
    try:
        with os.scandir(f"{root}/{prefix}") as listing:
            entries = [entry for entry in listing if entry.name == part or fnmatchcase(entry.name, part)]
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            is_tools = in_tool or _belongs_to_a_tool(entry)
            if in_tool or not is_tools or entry.name == part:
                yield from _matches(root, f"{prefix}{entry.name}/", parts if part == "**" else rest, is_tools)
        elif not rest and entry.is_file(follow_symlinks=False):
            try:
                yield prefix + entry.name, entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue


def read_result(record: Record, path: str, offset: int, limit: int) -> bytes:
    if "workdir" not in record:
        raise ValueError("the task never started on this host")
    parts = split_inside(path)
    descriptor = os.open(record["workdir"], os.O_RDONLY | os.O_DIRECTORY)
    try:
        for part in parts:
            # Step by step, so that no link is followed. O_NONBLOCK keeps a named pipe from hanging the call.
            name = _name_on_disk(part, descriptor)
            inner = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=descriptor)
            os.close(descriptor)
            descriptor = inner
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise ValueError(f"{path} is not a regular file")
        return os.pread(descriptor, limit, offset)
    finally:
        os.close(descriptor)


def sees_file(path: str, content: str) -> bool:
    expected = os.fsencode(content)
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            return file.read(len(expected) + 1) == expected
    except OSError:
        return False
