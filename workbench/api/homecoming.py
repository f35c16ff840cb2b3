"""Bring batch jobs' output files to a machine that uses `--connect`, where neither host nor controller can write."""

import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from workbench.api import views
from workbench.api.connection import Connection
from workbench.api.wire import CHUNK_BYTES
from workbench.core.config import Cluster
from workbench.core.request import JobRequest
from workbench.formats.plain import plain


def expect_output(cluster: Cluster, job: views.Job, request: JobRequest) -> None:
    """Remember the submit folder here, since the controller never learns it."""
    has_files = request.script is not None or "std_out" in request.slurm or "std_err" in request.slurm
    if not has_files or request.submit_dir is None:
        return
    record = _record(cluster, job)
    try:
        record.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        record.write_bytes(os.fsencode(request.submit_dir))
    except OSError:
        job.notes.append(f"`workbench collect {job.id}` fetches its output files once it has ended.")
    else:
        job.notes.append(f"`workbench wait {job.id}` brings its output files to this folder.")


def bring_expected(connection: Connection, cluster: Cluster, job: views.Job) -> None:
    record = _record(cluster, job)
    if os.path.exists(record):
        bring_output(connection, str(job.id), os.fsdecode(record.read_bytes()), job.notes.append)
        record.unlink(missing_ok=True)


def bring_output(connection: Connection, target: str, folder: str, note: Callable[[str], None]) -> list[str]:
    """The names come from another machine, so only those inside `folder` are written."""
    result, _ = connection.call("output_names", {"target": target}, repeatable=True)
    root, written = os.path.realpath(folder), dict[str, None]()
    for task, attempt, stream, name, append in msgspec.json.decode(result, type=list[tuple[str, int, str, str, bool]]):
        path = os.path.realpath(os.path.join(root, name))
        if os.path.isabs(name) or os.path.commonpath([root, path]) != root:
            if name != os.devnull:
                note(f"{plain(name)} is outside this folder, so it was not written. `workbench logs {task}` has it.")
            continue
        with tempfile.TemporaryFile() as copy:  # All of it first, so that a broken connection spoils no file.
            copy.writelines(_read_log(connection, task, attempt, stream))
            copy.seek(0)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            is_appended = path in written or (append and attempt == 1)
            with open(path, "ab" if is_appended else "wb") as file:
                shutil.copyfileobj(copy, file)
        written[path] = None
    return [os.path.normpath(os.path.join(folder, os.path.relpath(path, root))) for path in written]


def _read_log(connection: Connection, task: str, attempt: int, stream: str) -> Iterator[bytes]:
    asked = {"target": task, "stderr": stream == "stderr", "attempt": attempt, "limit": CHUNK_BYTES, "wait_s": 0}
    offset = 0
    while data := connection.call("read_log", asked | {"offset": offset}, repeatable=True)[1]:
        offset += len(data)
        yield data


def _record(cluster: Cluster, job: views.Job) -> Path:
    """The time of submission tells apart the jobs of two labs whose paths are alike."""
    base = os.environ.get("XDG_STATE_HOME", "")
    mark = zlib.crc32(os.fsencode(f"{cluster.state_dir} {job.submitted_at}"))
    root = base if os.path.isabs(base) else os.path.expanduser("~/.local/state")
    return Path(root, "workbench", ".awaited", f"{job.id}-{mark:08x}")
