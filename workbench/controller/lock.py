"""Let one controller at a time use a state folder, also where that folder is shared between machines."""

import fcntl
import os
import signal
import socket
import time
from contextlib import suppress

from workbench.model.errors import Refused
from workbench.protocol import paths

PATIENCE_S = 30
REBIND_AFTER_S = 2
LOCK_OWNER_BYTES = 400


class AlreadyRunning(Refused):
    pass


class Lock:
    """The file names the machine that holds it, because not every NFS mount carries locks between machines."""

    def __init__(self, state_dir: str, *, take_over: bool) -> None:
        self._state_dir = state_dir
        self._path = paths.lock_path(state_dir)
        self._file = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        machine, _ = self._holder()
        if machine not in ("", socket.gethostname()):
            if not take_over:
                raise Refused(
                    f"The controller for {state_dir} runs on {machine}. Use Workbench there, "
                    "or if that machine is gone, run `workbench up --take-over`."
                )
            os.close(self._file)
            os.unlink(self._path)  # A dead machine's lock may stay with the old file for good.
            self._file = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        self._acquire()
        self._write(f"{socket.gethostname()} {os.getpid()}")
        os.fsync(self._file)

    def release(self) -> None:
        self._write("")
        os.close(self._file)

    def _write(self, holder: str) -> None:
        """The file keeps its size, so that a controller can start on a full disk."""
        os.pwrite(self._file, holder.encode().ljust(LOCK_OWNER_BYTES - 1) + b"\n", 0)

    def _holder(self) -> tuple[str, int]:
        machine, _, pid = os.pread(self._file, LOCK_OWNER_BYTES, 0).decode(errors="replace").strip().partition(" ")
        return machine, int(pid) if pid.isdecimal() else 0

    def _acquire(self) -> None:
        """The holder may be starting or stopping, so wait until it either answers or lets go."""
        started, asked = time.monotonic(), False
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            _, pid = self._holder()
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(paths.socket_path(self._state_dir)) == 0:
                    raise AlreadyRunning(f"A controller already runs for {self._state_dir}, as process {pid}.")
            waited_s = time.monotonic() - started
            if waited_s > PATIENCE_S:
                raise Refused(f"Process {pid} holds {self._path} but does not answer. End it, and try again.")
            if waited_s > REBIND_AFTER_S and pid and not asked:
                asked = True
                with suppress(OSError):  # A cleaner of /tmp may have taken its socket.
                    os.kill(pid, signal.SIGUSR1)
            time.sleep(0.02)
