"""The `local` transport: the same runner on this machine, without SSH."""

import os
import socket
import subprocess
import sys
from contextlib import suppress

from workbench.hosts.transports.stream import FIRST_WORDS, LinkFailure

# Whoever happened to start the controller must not leak their environment into every later task.
_KEPT = ("HOME", "LANG", "LD_LIBRARY_PATH", "LOGNAME", "PATH", "SHELL", "USER")


class ProcessStream:
    """A stream to a child's standard input and output."""

    def __init__(self, command: list[str], env: dict[str, str] | None = None, pass_fds: tuple[int, ...] = ()) -> None:
        self.socket, theirs = socket.socketpair()
        with theirs:
            self._child = subprocess.Popen(
                command,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.PIPE,
                env=env,
                pass_fds=pass_fds,
                start_new_session=True,
            )
        assert self._child.stderr
        self._errors = self._child.stderr
        self._complaints = b""
        os.set_blocking(self._errors.fileno(), False)

    def fileno(self) -> int:
        return self.socket.fileno()

    def read(self) -> bytes | None:
        try:
            return self.socket.recv(1 << 18, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return None
        except OSError:
            return b""

    def write(self, data: bytes) -> None:
        self.socket.sendall(data)

    def complaints(self) -> str:
        with suppress(OSError, ValueError):
            self._complaints = (self._complaints + os.read(self._errors.fileno(), 1 << 16))[-(1 << 16) :]
        return self._complaints.decode(errors="replace")

    def interrupt(self) -> None:
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.interrupt()
        self.socket.close()
        try:
            self._child.wait(1)
        except subprocess.TimeoutExpired:
            self._child.kill()
            self._child.wait()
        self._errors.close()


def connect() -> ProcessStream:
    env = {name: os.environ[name] for name in _KEPT if name in os.environ}
    try:
        return ProcessStream([sys.executable, "-IS", "-c", FIRST_WORDS], env)
    except OSError as error:
        raise LinkFailure(f"cannot start {sys.executable}: {error.strerror}") from None
