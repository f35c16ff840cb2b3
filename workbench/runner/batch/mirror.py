"""Copies an attempt's logs into its output files as they grow. The logs stay whole, whatever happens to the files."""

from __future__ import annotations

import os
import threading
from typing import BinaryIO

from ..messages import Batch
from ..records import Folder, Record, explain

_PAUSE_S = 0.1
_CHUNK_BYTES = 1 << 20


class Mirror:
    """It copies in a thread, so that a slow disk never keeps the supervisor from its limits."""

    def __init__(self, batch: Batch, record: Record, folder: Folder) -> None:
        self._pairs: list[tuple[BinaryIO, BinaryIO]] = []
        self._problem: str | None = None
        self._done = threading.Event()
        in_sandbox = record["workdir"] == record["sandbox"]
        comes_back = in_sandbox or not batch["shared_disk"]
        for stream, name in batch["files"].items():
            leads_out = name.startswith(("/", "../"))
            # The controller writes these. Were the disk the same after all, they would be written twice.
            if name.startswith(("/dev/std", "/dev/fd/")) or (comes_back and batch["append"] and not in_sandbox):
                continue
            if in_sandbox and leads_out:
                continue
            try:
                self._open(
                    folder.attempt(record["key"], stream), os.path.join(record["workdir"], name), batch["append"]
                )
            except OSError as error:
                if not comes_back:
                    self._close()
                    raise ValueError(f"cannot write the output file {explain(error)}") from None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def finish(self) -> str | None:
        """Copy the rest. Return what went wrong, if anything did."""
        self._done.set()
        self._thread.join()
        return self._problem

    def _open(self, log: str, path: str, append: bool) -> None:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK | (0 if append else os.O_TRUNC)
        target = os.fdopen(os.open(path, flags, 0o666), "wb", buffering=0)
        self._pairs.append((os.fdopen(os.open(log, os.O_RDONLY | os.O_CREAT, 0o600), "rb", buffering=0), target))

    def _run(self) -> None:
        is_last = False
        while self._pairs and not is_last:
            is_last = self._done.wait(_PAUSE_S)
            self._problem = None
            for log, target in self._pairs:
                try:
                    _catch_up(log, target)
                except OSError as error:  # A full disk may have room at the next try.
                    self._problem = f"an output file is incomplete: {explain(error)}"
        self._close()

    def _close(self) -> None:
        for log, target in self._pairs:
            log.close()
            try:
                target.close()
            except OSError as error:
                self._problem = f"an output file is incomplete: {explain(error)}"


def _catch_up(log: BinaryIO, target: BinaryIO) -> None:
    size = os.fstat(log.fileno()).st_size
    if size < log.tell():  # As after `echo > /dev/stderr`, which empties the log.
        log.seek(0)
    while log.tell() < size and (chunk := os.pread(log.fileno(), _CHUNK_BYTES, log.tell())):
        log.seek(os.write(target.fileno(), chunk), os.SEEK_CUR)
