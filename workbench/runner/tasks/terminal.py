"""The main process of a `workbench shell` job: it runs the shell and keeps what it prints until the client has it.

Every call may be repeated and no hop remembers anything, so a shell outlives the link, the runner and the controller.
It does not outlive its client: when the calls stop, this process hangs up and exits.
"""

from __future__ import annotations

import base64
import fcntl
import os
import select
import signal
import struct
import subprocess
import termios
import threading
import time
from contextlib import suppress

from ..batch import relay
from ..frames import Message
from ..loop import in_background

FIRST_CALL_S = 30.0
HUNG_UP = 128 + signal.SIGHUP
_KEPT_BYTES = 256 << 10
_LAST_WORDS_S = 0.5


def serve_terminal(name: str, command: list[str]) -> int:
    """Return the shell's exit status."""
    session = _Session(command)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: in_background(session.stop))
    relay.listen(name, session.answer)
    return session.wait()


class _Session:
    def __init__(self, command: list[str]) -> None:
        self._command = command
        self._changed = threading.Condition()
        self._child: subprocess.Popen[bytes] | None = None
        self._status: int | None = None
        """Set once the shell has exited and all of its output is in `_pieces`."""
        self._pieces: list[tuple[int, bytes]] = []
        """Each with the descriptor that it is for."""
        self._first_piece = 0
        self._inlet: int | None = None
        self._typing = threading.Lock()
        self._typed_bytes = 0
        self._is_pty = False
        self._is_stopping = False
        self._leave_at = time.monotonic() + FIRST_CALL_S

    def wait(self) -> int:
        with self._changed:
            while time.monotonic() < self._leave_at:
                self._changed.wait(self._leave_at - time.monotonic())
            if self._status is not None:
                return self._status
            if not self._is_stopping:
                with suppress(OSError):
                    os.write(2, b"workbench: the shell was ended, because its client had gone silent\n")
            self._hang_up()
            return HUNG_UP

    def stop(self) -> None:
        """An interactive shell ignores SIGTERM."""
        with self._changed:
            self._hang_up()
            self._leave_in(_LAST_WORDS_S)

    def answer(self, call: Message) -> relay.Answer:
        with self._changed:
            if not self._is_stopping:
                self._leave_at = time.monotonic() + call["patience_s"]
                if self._child is None and self._status is None:
                    self._start(call)
                    self._changed.notify_all()
        if "piece" in call:
            return self._output(call["piece"], call["wait_s"])
        if call.get("leave"):
            with self._changed:
                self._leave_in(0)
            return {}, b""
        with self._typing:
            self._resize(call["size"])
            self._type(call["offset"], base64.b64decode(call["keys"]), call["is_last"])
            return {"offset": self._typed_bytes}, b""

    def _leave_in(self, wait_s: float) -> None:
        self._is_stopping, self._leave_at = True, min(self._leave_at, time.monotonic() + wait_s)
        self._changed.notify_all()

    def _hang_up(self) -> None:
        if self._child and self._child.returncode is None:
            with suppress(OSError):
                os.killpg(self._child.pid, signal.SIGHUP)

    def _start(self, call: Message) -> None:
        self._is_pty = call["size"] is not None
        if self._is_pty:
            self._inlet, far_end = os.openpty()
            theirs, outlets = [far_end] * 3, {os.dup(self._inlet): 1}
            self._resize(call["size"])
            modes = termios.tcgetattr(far_end)
            modes[0] |= 0o40000  # IUTF8, so that Backspace takes a whole character. Older Pythons have no name for it.
            termios.tcsetattr(far_end, termios.TCSANOW, modes)
        else:
            (their_in, self._inlet), (out, their_out), (err, their_err) = os.pipe(), os.pipe(), os.pipe()
            theirs, outlets = [their_in, their_out, their_err], {out: 1, err: 2}
        os.set_blocking(self._inlet, False)
        env = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES", "TMUX")}
        try:
            self._child = subprocess.Popen(
                self._command,
                stdin=theirs[0],
                stdout=theirs[1],
                stderr=theirs[2],
                env={**env, **call["env"]},
                start_new_session=True,
                preexec_fn=(lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)) if self._is_pty else None,
            )
        except OSError as error:
            is_missing = isinstance(error, FileNotFoundError)
            problem = f"workbench: {self._command[0]}: {'command not found' if is_missing else error.strerror}"
            self._pieces.append((2, os.fsencode(problem + ("\r\n" if self._is_pty else "\n"))))
            self._status = 127 if is_missing else 126
        else:
            child = self._child
            in_background(lambda: self._gather(child, outlets))
        for descriptor in set(theirs):
            os.close(descriptor)

    def _gather(self, child: subprocess.Popen[bytes], outlets: dict[int, int]) -> None:
        """What the shell left in the background may hold its terminal open, and may never stop printing."""
        exited, exiting = os.pipe()

        def reap() -> None:
            child.wait()
            os.close(exiting)

        in_background(reap)
        late_bytes = 0
        while late_bytes < _KEPT_BYTES:
            ready = select.select([exited, *outlets], [], [])[0]
            if ready == [exited]:
                break
            for outlet in set(ready) - {exited}:
                data = _read(outlet)
                if data:
                    self._keep(outlets[outlet], data)
                    late_bytes += len(data) if exited in ready else 0
                elif data is not None:
                    del outlets[outlet]
        with self._changed:
            self._status = child.returncode if child.returncode >= 0 else 128 - child.returncode
            self._changed.notify_all()

    def _keep(self, stream: int, data: bytes) -> None:
        with self._changed:
            self._changed.wait_for(lambda: sum(len(piece) for _, piece in self._pieces) < _KEPT_BYTES)
            self._pieces.append((stream, data))
            self._changed.notify_all()

    def _output(self, piece: int, wait_s: float) -> relay.Answer:
        """Asking for a piece says that the client has all those before it."""
        with self._changed:
            if piece > self._first_piece:
                del self._pieces[: piece - self._first_piece]
                self._first_piece = piece
                self._changed.notify_all()
            self._changed.wait_for(lambda: self._pieces or self._status is not None, min(wait_s, relay.POLL_S))
            lengths = [(stream, len(data)) for stream, data in self._pieces]
            return {"pieces": lengths, "status": self._status}, b"".join(data for _, data in self._pieces)

    def _resize(self, size: list[int] | None) -> None:
        if size and self._is_pty and self._inlet is not None:
            fcntl.ioctl(self._inlet, termios.TIOCSWINSZ, struct.pack("HHHH", *size, 0, 0))

    def _type(self, offset: int, keys: bytes, is_last: bool) -> None:
        end, fresh = offset + len(keys), keys[self._typed_bytes - offset :]
        if self._inlet is None:
            self._typed_bytes = max(self._typed_bytes, end)
            return
        if fresh and select.select([], [self._inlet], [], 0.5)[1]:
            try:
                self._typed_bytes += os.write(self._inlet, fresh)
            except BlockingIOError:
                pass
            except OSError:  # Nothing reads it any more.
                self._typed_bytes = end
        if is_last and self._typed_bytes == end and not self._is_pty:
            os.close(self._inlet)
            self._inlet = None


def _read(descriptor: int) -> bytes | None:
    try:
        return os.read(descriptor, 1 << 16)
    except BlockingIOError:
        return None
    except OSError:  # A pty's way to say that its far end is closed.
        return b""
