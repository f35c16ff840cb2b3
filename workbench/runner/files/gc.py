"""Removes what the controller no longer needs from a host's folder. These calls may block, so they run in threads."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections import defaultdict
from contextlib import suppress
from typing import Callable

from .. import processes
from ..journal import Journal
from ..loop import in_background
from ..messages import Cleared, Survey
from ..records import Folder, explain, job_of
from . import datasets, preparations
from .content import ContentStore
from .removal import remove

INSTANCES_KEPT = 10


class Trimmer:
    """Leaves only the record of all but the latest ended instances of a version, so a crash loop fills no disk."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._turn = threading.Lock()

    def begin(self, key: str) -> None:
        in_background(lambda: self._trim(job_of(key)))

    def _trim(self, job: str) -> None:
        with self._turn, suppress(OSError, ValueError, RecursionError):  # gc tries again, and reports what is wrong.
            paths = _paths_by_owner(self._folder)
            keys = (os.path.basename(path).rpartition(".")[0] for path in paths[job] if path.endswith(".sandbox"))
            ended = [record for record in map(self._folder.read, keys) if record and record["state"] == "ended"]
            for record in sorted(ended, key=lambda record: record["ended"])[:-INSTANCES_KEPT]:
                for path in paths[_task_of(record["key"])]:
                    if not path.endswith(".record"):
                        remove(path)


def survey(folder: Folder, content: ContentStore, services: list[str]) -> Survey:
    """`services` are the jobs whose instances are to be listed."""
    owners = sorted(_paths_by_owner(folder))
    jobs, tasks = [name for name in owners if "." not in name], [name for name in owners if "." in name]
    wanted = set(services)
    return {"content": content.survey(), "jobs": jobs, "instances": [name for name in tasks if job_of(name) in wanted]}


def clear(
    folder: Folder, content: ContentStore, jobs: list[str], digests: list[str], unused_s: float, dry_run: bool
) -> Cleared:
    """`jobs` may name single instances too. One thing that cannot be removed does not keep the rest."""
    cleared: Cleared = {"freed_bytes": 0, "problems": []}

    def attempt(removal: Callable[..., int], *arguments: object) -> None:
        try:
            cleared["freed_bytes"] += removal(*arguments, dry_run)
        except (OSError, ValueError, RecursionError) as error:
            cleared["problems"].append(explain(error))

    for digest in digests:  # First, because marking a job as cleared takes a little room on a disk that may be full.
        attempt(content.remove, digest)
    named = set(map(datasets.key_of, datasets.held(folder)))  # These go with their content.
    for used_at, key in preparations.by_last_use(folder):
        if key not in named and used_at < time.time() - unused_s:
            attempt(preparations.discard, folder, key)
    paths = _paths_by_owner(folder)
    for job in jobs:
        attempt(_clear_job, folder, job, paths.get(job, []))
    for path in _unused_runners(folder):
        attempt(remove, path)
    return cleared


def forget_cleared(journal: Journal, jobs: list[str]) -> None:
    over = set(jobs)
    if over:
        journal.forget(lambda key: job_of(key) in over or _task_of(key) in over)


def _task_of(name: str) -> str:
    return ".".join(name.split(".")[:2])


def _paths_by_owner(folder: Folder) -> dict[str, list[str]]:
    """Each path is under both its job and its task."""
    paths: dict[str, list[str]] = defaultdict(list)
    for parent in (f"{folder.root}/attempts", f"{folder.root}/checkpoints"):
        for name in os.listdir(parent):
            for owner in {job_of(name), _task_of(name)}:
                paths[owner].append(f"{parent}/{name}")
    return paths


def _clear_job(folder: Folder, job: str, paths: list[str], dry_run: bool) -> int:
    records = {path for path in paths if path.endswith(".record")}
    for path in records:
        record = folder.read(os.path.basename(path)[: -len(".record")])
        # One that a full disk left empty, or without its end before a restart, has no process.
        if record and record["state"] != "ended" and record.get("boot") == processes.boot_id():
            raise ValueError(f"the attempt {record['key']} has not been seen to end")
    freed = sum(remove(path, dry_run) for path in paths if path not in records)
    if not dry_run and job == job_of(job):  # An instance that has ended is never launched again.
        folder.mark_cleared(job)
    return freed + sum(remove(path, dry_run) for path in records)


def _unused_runners(folder: Folder) -> list[str]:
    """The supervisor of a long task still imports from the runner that started it."""
    names = {name for name in os.listdir(folder.root) if name.startswith("workbench-") and name.endswith(".pyz")}
    names.discard(os.path.basename(sys.argv[0]))
    for pid in filter(str.isdigit, os.listdir("/proc") if names else ()):
        with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
            command = file.read()
            names = {name for name in names if os.fsencode(name) not in command}
    return [f"{folder.root}/{name}" for name in names]
