"""Write the output files of a batch job that the controller cannot write: a member's, or one from another machine.

The store lists each attempt as owed until a client has written its files and said so.
"""

import fcntl
import os
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from workbench.client.connection.connection import Connection
from workbench.formats.locations import state_home
from workbench.formats.slurm.output_files import write_output
from workbench.formats.text.sanitize import plain
from workbench.model.cluster import Cluster
from workbench.model.errors import Refused
from workbench.model.request import JobRequest
from workbench.protocol import calls, views
from workbench.protocol.views import OwedOutput


class OutputFiles:
    def __init__(self, connection: Connection, cluster: Cluster, job: views.Job) -> None:
        self._connection = connection
        self._is_shared = cluster.access is not None
        self._job = job
        # The time of submission tells apart the jobs of two labs whose paths are alike.
        mark = zlib.crc32(os.fsencode(f"{cluster.state_dir} {job.submitted_at}"))
        self._record = Path(state_home(), "workbench", ".awaited", f"{job.id}-{mark:08x}")

    def expect(self, request: JobRequest) -> None:
        """Remember the submit folder on this machine, since a controller on another one never learns it."""
        if not request.has_output_files or request.submit_dir is None:
            return
        for name in {str(request.slurm.get(field, "")) for field in ("std_out", "std_err")} - {os.devnull}:
            if not _is_inside(request.submit_dir, name):
                self._job.notes.append(_left_out(name, str(self._job.id)))
        try:
            self._record.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._record.write_bytes(os.fsencode(request.submit_dir))
        except OSError:
            self._job.notes.append(f"`workbench collect {self._job.id}` fetches its output files once it has ended.")
        else:
            self._job.notes.append(f"`workbench wait {self._job.id}` brings its output files to this folder.")

    def are_owed(self) -> bool:
        """Whether a `wait` on this machine has files to write."""
        return self._folder(None) is not None and bool(self._owed())

    def fetch(self, note: Callable[[str], None], otherwise: str | None = None) -> list[str]:
        """Write what is owed and return the paths. `otherwise` stands in for a submit folder that nobody here knows."""
        folder = self._folder(otherwise)
        if folder is None:
            return []
        written: list[str] = []
        if self._owed():
            with self._journal() as journal:
                done = journal.read().split()
                for owed in self._owed():  # Another client may have had its turn meanwhile.
                    if (key := f"{owed.index}.{owed.attempt}") not in done:
                        written += self._write(owed, self._paths(owed, folder, note))
                        with suppress(OSError):
                            os.write(journal.fileno(), f"{key}\n".encode())
                    self._connection.call(calls.SettleOutput(self._job.id or 0, owed.index, owed.attempt))
        if self._job.state == "succeeded":  # Any other may be retried.
            with suppress(OSError):
                self._record.unlink()
        return list(dict.fromkeys(written))

    def _folder(self, otherwise: str | None) -> str | None:
        if self._job.submit_dir:  # A folder of the controller's machine.
            return self._job.submit_dir if self._is_shared and self._connection.tunnel is None else None
        try:
            return os.fsdecode(self._record.read_bytes())
        except OSError:
            return otherwise

    def _owed(self) -> list[OwedOutput]:
        return self._connection.call(calls.OwedOutput(self._job.id or 0))

    @contextmanager
    def _journal(self) -> Iterator[IO[str]]:
        """Of the attempts written but perhaps not settled. With its lock, it keeps any from being appended twice."""
        path = self._record.with_suffix(".written")
        with ExitStack() as stack:
            try:
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                journal = stack.enter_context(open(path, "a+"))
                fcntl.flock(journal, fcntl.LOCK_EX)
            except OSError:  # A full or missing home folder is no reason to withhold the output.
                journal = stack.enter_context(open(os.devnull, "a+"))
            journal.seek(0)
            yield journal
            with suppress(OSError):
                path.unlink()

    def _paths(self, owed: OwedOutput, folder: str, note: Callable[[str], None]) -> dict[str, str]:
        """Names that come from another machine are written only inside `folder`."""
        paths = {}
        for stream, name in owed.names.items():
            if self._job.submit_dir or _is_inside(folder, name):
                paths[stream] = name if folder == "." else os.path.join(folder, name)
            elif name != os.devnull:
                note(_left_out(name, f"{self._job.id}.{owed.index}"))
        return paths

    def _write(self, owed: OwedOutput, paths: dict[str, str]) -> list[str]:

        try:
            with ExitStack() as stack:  # Both streams arrive first, so that a broken link never makes us append twice.
                copies = {stream: stack.enter_context(tempfile.TemporaryFile()) for stream in paths}
                for stream, copy in copies.items():
                    while data := self._read_log(owed, stream, copy.tell()):
                        copy.write(data)
                for stream, path in paths.items():
                    write_output(copies[stream], path, owed.append)
        except OSError as error:
            raise Refused(
                f"Job {self._job.id} has ended, but its output files cannot be written ({error}). "
                f"Put that right, then run `workbench collect {self._job.id}`."
            ) from None
        return list(paths.values())

    def _read_log(self, owed: OwedOutput, stream: str, offset: int) -> bytes:
        call = calls.ReadLog(f"{self._job.id}.{owed.index}", stream == "stderr", owed.attempt, offset)
        return self._connection.call_for_bytes(call)[1]


def _is_inside(folder: str, name: str) -> bool:
    if os.path.isabs(name) or "\0" in name:
        return False
    root = os.path.realpath(folder)
    return os.path.commonpath([root, os.path.realpath(os.path.join(root, name))]) == root


def _left_out(name: str, target: str) -> str:
    return f"{plain(name)} is outside this folder, so it is not written here. Read it with `workbench logs {target}`."
