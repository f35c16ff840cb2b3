"""Write a batch job's output file, for the controller or for a client."""

import os
import shutil
import stat
from contextlib import suppress
from typing import IO


def write_output(copy: IO[bytes], path: str, append: bool, umask: int | None = None) -> None:
    with suppress(FileNotFoundError):
        if not stat.S_ISREG(os.stat(path).st_mode) and not os.path.isdir(path):
            return  # Such as /dev/null.
    if path.startswith(("/dev/std", "/dev/fd/", "/proc/")):
        return  # Here these would name this process's own files.
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    copy.seek(0)
    is_new = not os.path.exists(path)
    with open(path, "ab" if append else "wb") as file:
        if is_new and umask is not None:
            with suppress(OSError):  # Some file systems have no modes.
                os.fchmod(file.fileno(), 0o666 & ~umask)
        shutil.copyfileobj(copy, file)
        file.flush()
        os.fsync(file.fileno())
