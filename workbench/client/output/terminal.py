"""Joins this process's terminal or pipes to a shell on a host, through as many streams as it takes."""

import os
import re
import select
import signal
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from workbench.client.connection.connection import Connection, new_token
from workbench.client.connection.stream import Stream, open_stream
from workbench.client.output.signals import handling
from workbench.model.backoff import pauses
from workbench.model.errors import Refused, Unavailable
from workbench.protocol import calls
from workbench.protocol.frames import frame

DETACH_NAME = "Ctrl-\\"
_DETACH_KEY = re.compile(rb"\x1c|\x1b\[(?:92;5(?::1)?u|27;5;92~)")
"""Editors ask terminals for the other two spellings: kitty's and xterm's."""
_KEY_SPELLING = re.compile(rb"\x1b\[(?:[>=][0-9;]+u|>4;[12]m)")
_KEYS_IN_FLIGHT = 2**20
_KEY_PRESS_BYTES = 64  # Even when SSH has encrypted it.
_SILENT_OUTAGE_S = 3.0
_QUIET_S = 1.0
_MODE = re.compile(rb"\x1b\[\?([0-9;]+)([hl])")
_MODES_TO_UNDO = (1, 47, 1000, 1002, 1003, 1004, 1006, 1047, 1049, 2004)
"""Cursor keys, the second screen, the mouse, focus and pasting."""

Ending = Literal["exited", "stopped", "gone", "detached", "taken"]
"""`stopped` is an exit because the task was ending. `taken` means that another client has attached."""


def beat_s(patience_s: float) -> float:
    return min(5.0, patience_s / 4)


class Terminal:
    """What it sends is also the sign of life without which the host, after `patience_s`, lets go of it."""

    def __init__(
        self,
        way: Connection,
        opening: calls.OpenTerminal,
        patience_s: float,
        *,
        is_pty: bool,
        is_kept: bool = False,
        show: Callable[[int, bytes], None] | None = None,
    ) -> None:
        self.status: int | None = None
        self.host: str | None = None
        self._way = way
        self._opening = opening
        self._patience_s = patience_s
        self._is_pty, self._is_kept = is_pty, is_kept
        self._is_raw = is_pty and os.isatty(0)
        self._show = show or write_all
        self._name = new_token()
        self._seen: int | None = None
        self._shown_at = time.monotonic()
        self._modes: dict[bytes, bytes] = {}
        self._keys_were_respelt = False
        self._stream: Stream | None = None
        self._sending = threading.RLock()
        self._keys, self._keys_offset, self._has_all_keys = bytearray(), 0, False
        """Those that the host has not confirmed."""
        self._is_first = True
        self._ending: Ending | None = None
        self._over = threading.Event()
        self._woken = self._waker = -1

    def connect(self) -> bool:
        """False if the shell or its task is no more."""
        failing_since, waits, has_told = time.monotonic(), pauses(0.01, 1 if self._is_kept else 0.25), False
        while not self._over.is_set():
            try:
                place, stream = open_stream(self._way, self._opening)
            except Unavailable as error:
                problem = str(error)
            else:
                if stream:
                    self.host, self._opening = place.host, replace(self._opening, entry=None)
                    self._greet(stream, redraw=has_told)
                    return True
                if self._opening.entry:
                    raise Refused(f"{place.problem}.")
                if place.obstacle == "ended" or (place.obstacle == "closed" and self._opening.session):
                    return False
                problem, failing_since = place.problem, time.monotonic()  # Its setup still runs, or it is suspended.
            waited_s = time.monotonic() - failing_since
            if waited_s > self._patience_s and (self._is_first or not self._is_kept):
                fate = "is out of reach" if self._is_kept else "was lost, and its host ends it"
                raise Unavailable(f"The shell of job {self._opening.target} {fate}: {problem}")
            if self._is_kept and not self._is_first and waited_s > _SILENT_OUTAGE_S and not has_told:
                has_told = True
                write_all(
                    2, f"\r\n[The shell goes on, but is out of reach. Waiting; {DETACH_NAME} detaches.]\r\n".encode()
                )
            self._over.wait(next(waits))
        return False

    def run(self) -> Ending:
        """After `connect`."""
        self._woken, self._waker = os.pipe()
        os.set_blocking(self._waker, False)
        keyboard = threading.Thread(target=self._send_keys, daemon=True)
        with ExitStack() as stack:
            for descriptor in (self._woken, self._waker):
                stack.callback(os.close, descriptor)
            if self._is_raw:
                stack.enter_context(_raw_mode())
                stack.enter_context(handling({signal.SIGWINCH: self._wake}))
                stack.callback(self._undo_modes)
            keyboard.start()
            try:
                while not self._show_output() and self.connect():
                    pass
                return self._ending or "gone"
            finally:
                self._over.set()
                self._wake()
                self._leave()
                keyboard.join(1)

    def _greet(self, stream: Stream, *, redraw: bool) -> None:
        names = ("TERM", "COLORTERM") if self._is_pty else ()
        env = {name: os.environ[name] for name in names if name in os.environ}
        size = _window_size() if self._is_pty else None
        with self._sending:
            self._stream, self._is_first = stream, False
            hello = {"client": self._name, "seen": self._seen, "patience_s": self._patience_s}
            self._send(hello | {"size": size, "env": env, "redraw": redraw})
            self._send({"offset": self._keys_offset, "is_last": self._has_all_keys}, bytes(self._keys))

    def _send(self, message: dict[str, Any], keys: bytes = b"") -> None:
        with self._sending, suppress(OSError):  # The reader meets the same trouble, and connects again.
            if self._stream:
                self._stream.write(frame(message, keys), typed=0 < len(keys) <= _KEY_PRESS_BYTES)

    def _show_output(self) -> bool:
        """False if the stream broke."""
        assert self._stream
        frames = self._stream.terminal_frames()
        while not self._ending:
            try:
                said, data = next(frames)
            except (ConnectionError, StopIteration):
                self._stream.close()
                return self._over.is_set()
            except (ValueError, msgspec.DecodeError):
                raise Refused(f"The shell of job {self._opening.target} sent what no terminal sends.") from None
            if data:
                self._show(said.to, data)
                self._shown_at = time.monotonic()
                if self._is_raw and b"\x1b[" in data:
                    self._keys_were_respelt = self._keys_were_respelt or bool(_KEY_SPELLING.search(data))
                    self._modes |= {each: on for numbers, on in _MODE.findall(data) for each in numbers.split(b";")}
            self._seen = self._seen if said.count is None else said.count
            if said.confirm:
                self._send({"seen": self._seen})
            if said.typed is not None:
                with self._sending:
                    del self._keys[: said.typed - self._keys_offset]
                    self._keys_offset = said.typed
                self._wake()
            if said.status is not None:
                self.status, self._ending = said.status, "stopped" if said.is_stopped else "exited"
            if said.taken:
                self._ending = "taken"
        return True

    def _leave(self) -> None:
        """Let the host go of a shell that has exited, and hang up a guest."""
        if (stream := self._stream) is None:
            return
        if self.status is not None or self._opening.session:
            threading.Thread(target=self._say_goodbye, args=(stream,), daemon=True).start()
            stream.wait_closed(1)
        stream.close()

    def _say_goodbye(self, stream: Stream) -> None:
        self._send({"leave": True})
        with suppress(OSError):
            stream.end()

    def _send_keys(self) -> None:
        size, beat_at = _window_size(), time.monotonic() + beat_s(self._patience_s)
        while True:
            wants_keys = not self._has_all_keys and len(self._keys) < _KEYS_IN_FLIGHT
            is_lingering = self._has_all_keys and self._is_kept
            wait_s = _QUIET_S / 4 if is_lingering else max(0, beat_at - time.monotonic())
            ready = select.select([self._woken, *[0] * wants_keys], [], [], wait_s)[0]
            if self._over.is_set():
                return
            if self._woken in ready:
                os.read(self._woken, 4096)
                if self._is_raw and size != (size := _window_size()):
                    self._send({"size": size})
            if time.monotonic() >= beat_at:
                beat_at = time.monotonic() + beat_s(self._patience_s)
                self._send({"seen": self._seen or 0})
            # Piped keys leave a kept shell once it has had time to answer them.
            if (0 in ready and not self._type()) or (is_lingering and time.monotonic() > self._shown_at + _QUIET_S):
                self._ending = self._ending or "detached"
                self._over.set()
                self._leave()
                return

    def _type(self) -> bool:
        """False for the key that detaches, or a terminal that has closed, after which SIGHUP may never come."""
        try:
            keys = os.read(0, 1 << 16)
        except OSError:
            keys = b""
        is_last = not keys
        if detach := self._is_raw and self._is_kept and _DETACH_KEY.search(keys):
            keys = keys[: detach.start()]
        with self._sending:
            offset, self._has_all_keys, self._shown_at = self._keys_offset + len(self._keys), is_last, time.monotonic()
            self._keys += keys
            self._send({"offset": offset, "is_last": is_last}, keys)
        return not detach and not (is_last and self._is_raw)

    def _wake(self, *_: object) -> None:
        with suppress(BlockingIOError):
            os.write(self._waker, b".")

    def _undo_modes(self) -> None:
        """A program that is left running, or is cut off, cannot put the terminal back itself."""
        undo = b"".join(b"\x1b[?%dl" % mode for mode in _MODES_TO_UNDO if self._modes.get(b"%d" % mode) == b"h")
        undo += b"\x1b[?25h" * (self._modes.get(b"25") == b"l") + b"\x1b[m\r\n" * (self._ending != "exited")
        if self._keys_were_respelt and self._ending != "exited":
            undo = b"\x1b[<u\x1b[>4m" + undo
        with suppress(OSError):
            if os.isatty(1):
                write_all(1, undo)


@contextmanager
def _raw_mode() -> Iterator[None]:
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)  # Keeps what was typed ahead.
    try:
        yield
    finally:
        with suppress(termios.error):  # The terminal has closed.
            termios.tcsetattr(0, termios.TCSADRAIN, before)


def _window_size() -> tuple[int, int]:
    columns = rows = 0
    with suppress(OSError):
        columns, rows = os.get_terminal_size(0)
    return rows or 24, columns or 80


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
