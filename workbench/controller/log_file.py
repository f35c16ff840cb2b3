"""The log of a controller in the background: its standard output and error, in a file that is rotated as it grows."""

import logging
import os
import sys
from contextlib import suppress

LOG_BYTES = 10 * 2**20


def write_output_to(path: str) -> None:
    """`logging`'s own rotation would leave standard error, with any last words of Python's, in the old file."""

    def rotate(_record: object = None) -> bool:
        with suppress(OSError):  # On a full disk the old file has to do.
            if os.fstat(sys.stderr.fileno()).st_size > LOG_BYTES:
                with suppress(FileNotFoundError):
                    os.replace(path, f"{path}.1")
                _redirect(path)
        return True

    _redirect(path)
    rotate()
    for handler in logging.getLogger().handlers:
        handler.addFilter(rotate)


def _redirect(path: str) -> None:
    file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(file, stream.fileno())
    os.close(file)
