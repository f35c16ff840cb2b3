"""Removes what the controller no longer needs from a host's folder. These calls may block, so they run in threads."""

from __future__ import annotations

import os
import shutil
import stat
import sys
from contextlib import suppress
from typing import Callable

from .content import ContentStore
from .messages import Cleared, Survey
from .records import Folder, explain, job_of


def survey(folder: Folder, content: ContentStore) -> Survey:
    return {"content": content.survey(), "jobs": sorted(_paths_by_job(folder))}


def clear(folder: Folder, content: ContentStore, jobs: list[str], digests: list[str], dry_run: bool) -> Cleared:
    """One thing that cannot be removed does not keep the rest."""
    cleared: Cleared = {"freed_bytes": 0, "problems": []}

    def attempt(removal: Callable[..., int], *arguments: object) -> None:
        try:
            cleared["freed_bytes"] += removal(*arguments, dry_run)
        except (OSError, ValueError, RecursionError) as error:
            cleared["problems"].append(explain(error))

    for digest in digests:  # First, because marking a job as cleared takes a little room on a disk that may be full.
        attempt(content.remove, digest)
    paths = _paths_by_job(folder)
    for job in jobs:
        attempt(_clear_job, folder, job, paths.get(job, []))
    for path in _unused_runners(folder):
        attempt(_remove, path)
    return cleared


def _paths_by_job(folder: Folder) -> dict[str, list[str]]:
    paths: dict[str, list[str]] = {}
    for parent in (f"{folder.root}/attempts", f"{folder.root}/checkpoints"):
        for name in os.listdir(parent):
            paths.setdefault(job_of(name), []).append(f"{parent}/{name}")
    return paths


def _clear_job(folder: Folder, job: str, paths: list[str], dry_run: bool) -> int:
    records = {path for path in paths if path.endswith(".record")}
    for path in records:
        record = folder.read(os.path.basename(path)[: -len(".record")])
        if record and record["state"] != "ended":
            raise ValueError(f"the attempt {record['key']} has not been seen to end")
    freed = sum(_remove(path, dry_run) for path in paths if path not in records)
    if not dry_run:
        folder.mark_cleared(job)
    return freed + sum(_remove(path, dry_run) for path in records)


def _remove(path: str, dry_run: bool) -> int:
    """Return the bytes that it held. Links are removed, never followed, and read-only folders are no obstacle."""
    size, pending = 0, [path]
    while pending:
        place = pending.pop()
        with suppress(FileNotFoundError, PermissionError):
            found = os.lstat(place)
            if not stat.S_ISDIR(found.st_mode):
                size += found.st_size
                continue
            if not dry_run and found.st_mode & 0o700 != 0o700:
                os.chmod(place, 0o700)
            pending += [f"{place}/{name}" for name in os.listdir(place)]
    if not dry_run:
        with suppress(FileNotFoundError):
            if stat.S_ISDIR(os.lstat(path).st_mode):
                shutil.rmtree(path)
            else:
                os.unlink(path)
    return size


def _unused_runners(folder: Folder) -> list[str]:
    """The supervisor of a long task still imports from the runner that started it."""
    names = {name for name in os.listdir(folder.root) if name.startswith("workbench-") and name.endswith(".pyz")}
    names.discard(os.path.basename(sys.argv[0]))
    for pid in filter(str.isdigit, os.listdir("/proc") if names else ()):
        with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
            command = file.read()
            names = {name for name in names if os.fsencode(name) not in command}
    return [f"{folder.root}/{name}" for name in names]
