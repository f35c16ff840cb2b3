"""The shell or command of a terminal, on a pty or on pipes. Nothing here blocks."""

from __future__ import annotations

import fcntl
import os
import select
import struct
import subprocess
import termios
from contextlib import suppress
from functools import partial
from typing import Callable

from ..loop import Loop

_LATE_READS = 64
"""What it left in the background may hold its terminal open, and may never stop printing."""


class Program:
    def __init__(self, loop: Loop, command: list[str], printed: Callable[[int, bytes], None]) -> None:
        self.status: int | None = None
        """Set once it has exited and all of its output has been passed on."""
        self.has_started = False
        self.received_bytes = 0
        self.untyped = bytearray()
        self._loop = loop
        self._command = command
        self._printed = printed
        self._child: subprocess.Popen[bytes] | None = None
        self._inlet: int | None = None
        self._outlets: dict[int, int] = {}
        """Each with the descriptor that it stands for."""
        self._is_pty = self._has_all_keys = False

    def start(self, size: list[int] | None, env: dict[str, str]) -> None:
        """With a size, on a pty."""
        self.has_started, self._is_pty = True, size is not None
        if self._is_pty:
            self._inlet, far_end = os.openpty()
            theirs, self._outlets = [far_end] * 3, {os.dup(self._inlet): 1}
            self.resize(size)
            modes = termios.tcgetattr(far_end)
            modes[0] |= 0o40000  # IUTF8, so that Backspace takes a whole character. Older Pythons have no name for it.
            termios.tcsetattr(far_end, termios.TCSANOW, modes)
        else:
            (their_in, self._inlet), (out, their_out), (err, their_err) = os.pipe(), os.pipe(), os.pipe()
            theirs, self._outlets = [their_in, their_out, their_err], {out: 1, err: 2}
        for descriptor in (self._inlet, *self._outlets):
            os.set_blocking(descriptor, False)
        inherited = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES", "TMUX")}
        try:
            self._child = subprocess.Popen(
                self._command,
                stdin=theirs[0],
                stdout=theirs[1],
                stderr=theirs[2],
                env={**inherited, **env},
                start_new_session=True,
                preexec_fn=(lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)) if self._is_pty else None,
            )
        except OSError as error:
            is_missing = isinstance(error, FileNotFoundError)
            problem = f"workbench: {self._command[0]}: {'command not found' if is_missing else error.strerror}"
            self._printed(2, os.fsencode(problem + ("\r\n" if self._is_pty else "\n")))
            self.status = 127 if is_missing else 126
        for descriptor in set(theirs):
            os.close(descriptor)

    def listen(self, has_room: bool) -> None:
        for outlet in self._outlets:
            if has_room and self.status is None:
                self._loop.watch(outlet, select.POLLIN, partial(self._read, outlet))
            else:
                self._loop.unwatch(outlet)

    def reap(self) -> None:
        if self.status is None and self._child and self._child.poll() is not None:
            for outlet in list(self._outlets):
                for _ in range(_LATE_READS):
                    if not self._read(outlet):
                        break
            code = self._child.returncode
            self.status = code if code >= 0 else 128 - code

    def signal(self, number: int) -> None:
        if self._child and self._child.returncode is None:
            with suppress(OSError):
                os.killpg(self._child.pid, number)

    def resize(self, size: list[int] | None) -> None:
        if size and self._is_pty and self._inlet is not None:
            fcntl.ioctl(self._inlet, termios.TIOCSWINSZ, struct.pack("HHHH", *size, 0, 0))

    def type(self, offset: int, keys: bytes, is_last: bool) -> None:
        """Keys that it has had before are passed over."""
        fresh = keys[self.received_bytes - offset :]
        self.received_bytes += len(fresh)
        self.untyped += fresh
        self._has_all_keys = is_last and not self._is_pty
        self._write()

    def _write(self) -> None:
        if self._inlet is None:
            self.untyped.clear()
            return
        try:
            del self.untyped[: os.write(self._inlet, self.untyped)]
        except BlockingIOError:
            if self.status is not None or (self._is_pty and not self._outlets):
                self.untyped.clear()
        except OSError:  # Nothing reads it any more.
            self.untyped.clear()
        if self.untyped:
            self._loop.watch(self._inlet, select.POLLOUT, self._write)
            return
        self._loop.unwatch(self._inlet)
        if self._has_all_keys:
            os.close(self._inlet)
            self._inlet = None

    def _read(self, outlet: int) -> bool:
        try:
            data = os.read(outlet, 1 << 16)
        except BlockingIOError:
            return False
        except OSError:  # A pty's way to say that its far end is closed.
            data = b""
        if data:
            self._printed(self._outlets[outlet], data)
        else:
            self._loop.unwatch(outlet)
            del self._outlets[outlet]
        return bool(data)
