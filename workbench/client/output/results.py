"""Copying tasks' results into a folder of this machine."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO

from workbench.client.connection.connection import Connection
from workbench.formats.job.values import read_patterns
from workbench.formats.text.located_values import from_python
from workbench.formats.text.sanitize import plain, quoted
from workbench.model.errors import InputError, Refused, Unavailable, WorkbenchError
from workbench.protocol import calls, views
from workbench.protocol.frames import CHUNK_BYTES
from workbench.protocol.views import TaskResults


def download_results(
    connection: Connection,
    target: str,
    dir: str,
    patterns: Sequence[str] | str,
    progress: Callable[[int, int], None] | None,
    note: Callable[[str], None] | None = None,
    spared: Sequence[str] = (),
) -> list[str]:
    """Copy all that can be copied, then raise if anything could not. `note` hears of patterns that match nothing.

    The files in `spared` are not replaced.
    """
    if os.path.lexists(dir) and not os.path.isdir(dir):
        raise InputError(f"{plain(dir)} is not a folder.")
    given, job, note = read_patterns(from_python(patterns, "collect")), _job(connection, target), note or _ignore
    own, wanted = job.collect, given or job.collect
    listed = _list_results(connection, target, wanted, note)
    kept = set(map(os.path.realpath, spared))
    for path in _appended_to(job, listed, dir):
        if os.path.realpath(path) not in kept:
            kept.add(os.path.realpath(path))
            note(f"{plain(path)} is kept, since job {job.id} appends to it. Collect into another folder for its part.")
    for results in listed if kept else ():
        folder = os.path.join(dir, results.folder)
        results.files = [file for file in results.files if os.path.realpath(f"{folder}/{_local(file)}") not in kept]
    download = _Download(connection, dir, sum(file.size for results in listed for file in results.files), progress)
    for results in listed:
        download.copy_task(results)
    if own and set(own) <= set(wanted) and download.finished:
        connection.call(calls.MarkCollected(download.finished))
    if download.failures:
        first, more = download.failures[0], len(download.failures) - 1
        others = f" There were {more:,} more failures." if more else ""
        raise type(first)(f"{first}{others} Files collected: {len(download.paths):,}.")
    return download.paths


def _local(file: views.ResultFile) -> str:
    """Its name with the bytes that it has on the host, whatever the locale here."""
    return os.fsdecode(file.path.encode())


def _ignore(_note: str) -> None:
    pass


def _appended_to(job: views.Job, listed: list[TaskResults], dir: str) -> list[str]:
    """Output files in `dir` that hold earlier jobs' output too, which the task's own copy lacks."""
    if job.slurm.get("open_mode") != "append":
        return []
    patterns = (str(job.slurm.get(field, "")) for field in ("std_out", "std_err"))
    names = {os.path.normpath(each.replace("%x", job.name).replace("%u", job.user)) for each in patterns}
    files = (file for results in listed if not results.folder for file in results.files if file.path in names)
    return [path for file in files if os.path.exists(path := os.path.join(dir, _local(file)))]


def _job(connection: Connection, target: str) -> views.Job:
    job = target.strip().partition(".")[0]
    if not job.isdecimal():
        raise InputError(f"{quoted(target)} is not a job. Give its id, such as 12, or a task, such as 12.3.")
    return connection.call(calls.Show(int(job)))


def _list_results(
    connection: Connection, target: str, patterns: Sequence[str], note: Callable[[str], None]
) -> list[TaskResults]:
    """Ask for one pattern at a time, to learn which of them match nothing. None means all that is new in a sandbox."""
    merged: dict[str, TaskResults] = {}
    for asked in [[pattern] for pattern in patterns] or [[]]:
        listed = connection.call(calls.ListResults(target, asked))
        if not listed:
            note(f"Nothing of job {target} has run, so there is nothing to collect.")
            break
        if not any(results.files or results.error for results in listed):
            note(
                f"No result of job {target} matches {quoted(asked[0])}."
                if asked
                else f"Job {target} made no files in a sandbox. Say what to copy, such as --collect 'out/*'."
            )
        for results in listed:
            known = merged.setdefault(results.task, results)
            known.files = list({file.path: file for file in known.files + results.files}.values())
            known.error = known.error or results.error
    return list(merged.values())


class _Download:
    def __init__(
        self, connection: Connection, root: str, total_bytes: int, progress: Callable[[int, int], None] | None
    ) -> None:
        self.paths: list[str] = []
        self.failures: list[WorkbenchError] = []
        self.finished: list[tuple[int, int, int]] = []
        """The job, index and attempt of each ended task whose files all arrived."""
        self._connection = connection
        self._root = root
        self._done_bytes = 0
        self._total_bytes = total_bytes
        self._progress = progress

    def copy_task(self, results: TaskResults) -> None:
        try:
            if results.error:
                raise Unavailable(plain(results.error))
            in_place, failures = self._is_task_folder(results), len(self.failures)
            for file in results.files:
                self._copy_file(results, file, in_place)
            if results.ended_attempt and len(self.failures) == failures:
                job, index = map(int, results.task.split("."))
                self.finished.append((job, index, results.ended_attempt))
        except Unavailable as error:
            self.failures.append(Unavailable(f"Task {results.task}: {str(error).rstrip('.')}."))

    def _is_task_folder(self, results: TaskResults) -> bool:
        """On a shared disk the results may be here already, and replacing one that is still open would lose it."""
        if results.folder or not any(os.path.lexists(f"{self._root}/{_local(file)}") for file in results.files):
            return False
        try:
            with _temporary_file(self._root) as marker:
                marker.write(b"here")
                marker.close()
                return self._read(results.task, os.path.basename(marker.name), 0, 4) == b"here"
        except (OSError, Refused, InputError):
            return False

    def _copy_file(self, results: TaskResults, file: views.ResultFile, in_place: bool) -> None:
        try:
            path = self._destination(results.folder, _local(file))
            if not in_place:
                self._check_inside(path)
                self._fetch(results.task, file, path)
            self.paths.append(path)
        except OSError as error:
            self.failures.append(Refused(f"{quoted(file.path)} cannot be written in {self._root}: {error.strerror}."))
        except (Refused, InputError) as error:
            self.failures.append(Refused(f"{quoted(file.path)} was not collected: {str(error).rstrip('.')}."))

    def _destination(self, folder: str, name: str) -> str:
        relative = os.path.normpath(os.path.join(folder, name))
        if os.path.isabs(relative) or relative == "." or "\0" in relative or ".." in f"{folder}/{name}".split("/"):
            raise Refused("its name leads outside the folder")
        return relative if self._root == "." else os.path.join(self._root, relative)

    def _check_inside(self, path: str) -> None:
        root = os.path.realpath(self._root)
        if os.path.commonpath([root, os.path.realpath(os.path.dirname(path))]) != root:
            raise Refused(f"a link on the way to it leads outside {self._root}")

    def _fetch(self, task: str, file: views.ResultFile, path: str) -> None:
        folder = os.path.dirname(path) or "."
        os.makedirs(folder, exist_ok=True)
        with _temporary_file(folder, file.mode & 0o777 | 0o600) as temporary:
            while (offset := temporary.tell()) < file.size:
                chunk = self._read(task, file.path, offset, min(CHUNK_BYTES, file.size - offset))
                if not chunk:
                    raise Refused("it shrank while it was being copied")
                self._done_bytes += temporary.write(chunk)
                if self._progress is not None:
                    self._progress(self._done_bytes, self._total_bytes)
            temporary.close()
            os.replace(temporary.name, path)  # This replaces a link at `path`, and never writes through it.

    def _read(self, task: str, path: str, offset: int, limit: int) -> bytes:
        return self._connection.call_for_bytes(calls.ReadResult(task, path, offset, limit))[1]


@contextlib.contextmanager
def _temporary_file(folder: str, mode: int = 0o644) -> Iterator[BinaryIO]:
    path = os.path.join(folder, f".workbench-{os.urandom(8).hex()}")
    try:
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
