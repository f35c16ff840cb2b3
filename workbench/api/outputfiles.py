"""Write a batch job's output files into its submit folder, with the rights of the user who submitted it."""

import os
import shutil
import stat
import tempfile
from contextlib import ExitStack, suppress
from typing import IO

import msgspec

from workbench.api.connection import Connection
from workbench.api.wire import CHUNK_BYTES
from workbench.core.errors import Refused


class OwedOutput(msgspec.Struct):
    index: int
    attempt: int
    paths: dict[str, str]
    """By stream."""
    append: bool


def fetch_owed_output(connection: Connection, job: int) -> list[str]:
    """Fetch what the controller may not write for us, and return the paths."""
    written: list[str] = []
    listed, _ = connection.call("owed_output", {"job": job}, repeatable=True)
    for owed in msgspec.json.decode(listed, type=list[OwedOutput]):
        try:
            with ExitStack() as stack:  # Both streams arrive first, so that a broken link never makes us append twice.
                copies = {stream: stack.enter_context(tempfile.TemporaryFile()) for stream in owed.paths}
                for stream, copy in copies.items():
                    _fetch(connection, f"{job}.{owed.index}", owed.attempt, stream, copy)
                for stream, path in owed.paths.items():
                    write_output(copies[stream], path, owed.append)
        except OSError as error:
            raise Refused(
                f"Job {job} has ended, but its output files cannot be written ({error}). "
                f"Put that right, then run `workbench collect {job}`."
            ) from None
        connection.call("settle_output", {"job": job, "index": owed.index, "attempt": owed.attempt}, repeatable=True)
        written += owed.paths.values()
    return list(dict.fromkeys(written))


def _fetch(connection: Connection, task: str, attempt: int, stream: str, copy: IO[bytes]) -> None:
    call = {"target": task, "stderr": stream == "stderr", "attempt": attempt, "limit": CHUNK_BYTES}
    while data := connection.call("read_log", call | {"offset": copy.tell()}, repeatable=True)[1]:
        copy.write(data)


def write_output(copy: IO[bytes], path: str, append: bool) -> None:
    with suppress(FileNotFoundError):
        if not stat.S_ISREG(os.stat(path).st_mode) and not os.path.isdir(path):
            return  # Such as /dev/null.
    if path.startswith(("/dev/std", "/dev/fd/", "/proc/")):
        return  # Here these would name this process's own files.
    os.makedirs(os.path.dirname(path), exist_ok=True)
    copy.seek(0)
    with open(path, "ab" if append else "wb") as file:
        shutil.copyfileobj(copy, file)
        file.flush()
        os.fsync(file.fileno())
