"""Listing tasks' results, and copying them into a folder of this machine, once or for as long as they run."""

import contextlib
import os
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from workbench.client.connection.connection import Connection
from workbench.client.output.download import Download, local_name, temporary_name
from workbench.formats.job.values import read_patterns
from workbench.formats.text.located_values import from_python
from workbench.formats.text.sanitize import plain, quoted
from workbench.model.errors import InputError, Refused, Unavailable, WorkbenchError
from workbench.protocol import calls, views
from workbench.protocol.views import TaskResults

SHORTEST_PAUSE_S, LONGEST_PAUSE_S = 1.0, 30.0
_LAST_INSTANT = 253_370_000_000


def list_files(connection: Connection, target: str, path: str, note: Callable[[str], None]) -> list[views.TaskFile]:
    """Raise only if no task's files can be listed. `note` hears of the others."""
    job = _job(connection, target)
    listed = connection.call(calls.ListResults(target, list(read_patterns(from_python([path or "."], "path")))))
    if not listed:
        raise Refused(f"Nothing of job {target} has run, so it has no files. It is {job.state}.")
    if failed := [results for results in listed if results.error]:
        more = f" There were {len(failed) - 1:,} more failures." * (len(failed) > 1)
        if len(failed) == len(listed):
            raise Unavailable(f"{_failure(failed[0])}{more}")
        note(f"{_failure(failed[0])}{more}")
    return [
        views.TaskFile(
            task=results.task,
            host=results.host,
            path=file.path,
            size=file.size,
            mode=file.mode,
            modified_at=datetime.fromtimestamp(min(max(0, file.mtime), _LAST_INSTANT), UTC),
        )
        for results in listed
        for file in results.files
    ]


class Collector:
    """It remembers what it has copied, so that a later round asks only about what has changed."""

    def __init__(
        self,
        connection: Connection,
        target: str,
        dir: str,
        patterns: Sequence[str] | str,
        progress: Callable[[int, int], None] | None,
        note: Callable[[str], None] | None,
    ) -> None:
        if os.path.lexists(dir) and not os.path.isdir(dir):
            raise InputError(f"{plain(dir)} is not a folder.")
        given = read_patterns(from_python(patterns, "collect"))
        self.job = _job(connection, target)
        self._connection = connection
        self._target = target
        self._dir = dir
        self._wanted = given or self.job.collect
        self._progress = progress
        self._note = note or _ignore
        self._said: set[str] = set()
        self._copied: dict[str, tuple[int, int]] = {}
        """The size and the stamp that each local path had on its host."""

    def follow(self) -> None:
        """Return once the job or the task has ended. Whatever fails meanwhile is tried again in the next round."""
        while self.job.state not in views.ENDED_STATES or self.job.returning_output:
            began = time.monotonic()
            listed = self._connection.call(calls.ListResults(self._target, list(self._wanted)))
            if "." in self._target and listed and listed[0].is_over:
                return
            for failure in self._copy(listed, ())[1]:
                if isinstance(failure, Unavailable):
                    self._say_once(f"{failure} Copying goes on when it answers again.", "unavailable")
                elif isinstance(failure.__cause__, OSError):  # The others are files that the task has moved on from.
                    self._say_once(str(failure), "unwritable")
            pause_s = min(max(SHORTEST_PAUSE_S, 2 * (time.monotonic() - began)), LONGEST_PAUSE_S)
            self.job = self._connection.call(calls.Show(self.job.id or 0, pause_s))

    def collect(self, spared: Sequence[str] = ()) -> list[str]:
        """Copy all that can be copied, then raise if anything could not. The files in `spared` are not replaced."""
        listed = _list_results(self._connection, self._target, self._wanted, self._note)
        self._copied = {path: seen for path, seen in self._copied.items() if os.path.exists(path)}
        paths, failures, finished = self._copy(listed, spared)
        if self.job.collect and set(self.job.collect) <= set(self._wanted) and finished:
            self._connection.call(calls.MarkCollected(finished))
        if failures:
            first, more = failures[0], len(failures) - 1
            others = f" There were {more:,} more failures." if more else ""
            raise type(first)(f"{first}{others} Files collected: {len(paths):,}.")
        return paths

    def _copy(
        self, listed: list[TaskResults], spared: Sequence[str]
    ) -> tuple[list[str], list[WorkbenchError], list[tuple[int, int, int]]]:
        """The paths, the failures, and the job, index and attempt of each ended task whose files all arrived."""
        self._leave_out(listed, spared)
        download, copies, due = Download(self._connection, self._dir, self._progress), [], []
        for results in listed:
            own = [download.place(results, file) for file in results.files if not results.error]
            changed = [copy for copy in own if self._copied.get(copy.path) != (copy.file.size, copy.file.stamp or -1)]
            due += [] if not changed or self._is_task_folder(results) else changed
            copies += [] if results.error else own
        download.run(due)
        self._copied |= {copy.path: (copy.file.size, copy.file.stamp) for copy in due if not copy.failure}
        failures = [_failure(results) for results in listed if results.error]
        failures += {str(copy.failure): copy.failure for copy in copies if copy.failure}.values()
        unfinished = {copy.results.task for copy in copies if copy.failure}
        finished = [
            (self.job.id or 0, int(results.task.partition(".")[2]), results.ended_attempt)
            for results in listed
            if results.ended_attempt and not results.error and results.task not in unfinished
        ]
        return [copy.path for copy in copies if not copy.failure], failures, finished

    def _leave_out(self, listed: list[TaskResults], spared: Sequence[str]) -> None:
        kept = set(map(os.path.realpath, spared))
        for path in _appended_to(self.job, listed, self._dir):
            if os.path.realpath(path) not in kept and path not in self._copied:
                kept.add(os.path.realpath(path))
                advice = "Collect into another folder for its part."
                self._say_once(f"{plain(path)} is kept, since job {self.job.id} appends to it. {advice}", path)
        for results in listed if kept else ():
            folder = os.path.join(self._dir, results.folder)
            results.files = [
                file for file in results.files if os.path.realpath(f"{folder}/{local_name(file)}") not in kept
            ]

    def _say_once(self, message: str, subject: str) -> None:
        if subject not in self._said:
            self._said.add(subject)
            self._note(message)

    def _is_task_folder(self, results: TaskResults) -> bool:
        """On a shared disk the results may be here already, and replacing one that is still open would lose it."""
        if results.folder or not any(os.path.lexists(f"{self._dir}/{local_name(file)}") for file in results.files):
            return False
        marker = temporary_name(self._dir)
        try:
            with open(marker, "xb") as file:
                file.write(b"here")
            asked = calls.ReadResult(results.task, os.path.basename(marker), 0, 4)
            return self._connection.call_for_bytes(asked)[1] == b"here"
        except (OSError, Refused, InputError):
            return False
        except Unavailable as error:
            results.error = str(error)
            return True
        finally:
            with contextlib.suppress(OSError):
                os.unlink(marker)


def _failure(results: TaskResults) -> WorkbenchError:
    return Unavailable(f"Task {results.task}: {plain(results.error or '').rstrip('.')}.")


def _ignore(_note: str) -> None:
    pass


def _appended_to(job: views.Job, listed: list[TaskResults], dir: str) -> list[str]:
    """Output files in `dir` that hold earlier jobs' output too, which the task's own copy lacks."""
    if job.slurm.get("open_mode") != "append":
        return []
    patterns = (str(job.slurm.get(field, "")) for field in ("std_out", "std_err"))
    names = {os.path.normpath(each.replace("%x", job.name).replace("%u", job.user)) for each in patterns}
    files = (file for results in listed if not results.folder for file in results.files if file.path in names)
    return [path for file in files if os.path.exists(path := os.path.join(dir, local_name(file)))]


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
