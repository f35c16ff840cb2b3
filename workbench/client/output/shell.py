"""The client's end of `workbench shell`: wait for the job, then join this process's streams to it."""

import base64
import os
import select
import signal
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

from workbench.client.connection.connection import Connection
from workbench.client.output.exit_status import exit_code
from workbench.client.output.status_line import StatusLine
from workbench.formats.text.located_values import from_python
from workbench.model.backoff import pauses
from workbench.model.errors import InputError, Unavailable, WorkbenchError
from workbench.protocol import calls, views

_CALLS_IN_PATIENCE = 4
_LONGEST_CALL_S = 5.0

Message = dict[str, Any]


def read_patience(given: float | str | None) -> float:
    patience_s = 30 if given is None else from_python(given, "patience").duration()
    if not 1 <= patience_s <= 3600:
        raise InputError("--patience is from 1s to 1h.")
    return patience_s


class Shell:
    """Its calls are also the sign of life without which the host ends the shell after `patience_s`."""

    def __init__(self, way: Connection, job: int, patience_s: float, *, has_command: bool) -> None:
        self._job = job
        self._patience_s = patience_s
        self._beat_s = min(_LONGEST_CALL_S, patience_s / _CALLS_IN_PATIENCE)
        self._is_pty = os.isatty(0) and (os.isatty(1) or not has_command)
        self._connection = way.another(start=True)
        self._keyboard_connection = way.another(start=False)
        self._over = threading.Event()
        self._say = StatusLine().say

    def run(self) -> int:
        """Return the exit status. However this ends, the job ends with it."""
        with closing(self._connection), _handling({signal.SIGHUP: _leave, signal.SIGTERM: _leave}):
            try:
                status = self._converse() if self._await_start() else None
                return self._conclude(status)
            except BaseException as error:
                with suppress(WorkbenchError):
                    self._connection.call(calls.Cancel([str(self._job)]))
                    if isinstance(error, KeyboardInterrupt):
                        self._say(f"Job {self._job} is cancelled.")
                raise

    def _await_start(self) -> bool:
        told, cursor = None, None
        while True:
            self._connection.call(calls.Shell(self._job, self._patience_s))
            job = self._show(0)
            if job.state == "running" or job.state in views.ENDED_STATES:
                return job.state == "running"
            if job.state in ("waiting", "held") and job.reason not in (None, told):
                self._say(f"Job {self._job} waits: {job.reason}." + " Ctrl-C cancels it." * (told is None))
                told = job.reason
            cursor = self._connection.call(calls.Changes(frozenset(), cursor, wait_s=self._beat_s)).cursor

    def _show(self, wait_s: float) -> views.Job:
        return self._connection.call(calls.Show(self._job, wait_s))

    def _converse(self) -> int | None:
        """None if the job ended before the shell's status came."""
        if self._is_pty:
            host = self._connection.call(calls.Tasks(self._job))[0].host
            self._say(f"Job {self._job} is a shell on {host}. Leaving it ends the job.")
        resized, resizing = os.pipe()
        os.set_blocking(resizing, False)
        keyboard = threading.Thread(target=self._send_keys, args=(resized,), daemon=True)

        def wake(*_: object) -> None:
            with suppress(BlockingIOError):
                os.write(resizing, b".")

        with ExitStack() as stack:
            for descriptor in (resized, resizing):
                stack.callback(os.close, descriptor)
            if self._is_pty:
                stack.enter_context(_raw_mode())
                stack.enter_context(_handling({signal.SIGWINCH: wake}))
            keyboard.start()
            try:
                return self._show_output()
            finally:
                self._over.set()
                wake()
                self._keyboard_connection.close()
                keyboard.join(1)

    def _show_output(self) -> int | None:
        piece = 0
        while True:
            answer, data = self._ask(self._connection, {"piece": piece, "wait_s": self._beat_s})
            if "gone" in answer:
                return None
            for descriptor, length in answer["pieces"]:
                _write(descriptor, data[:length])
                piece, data = piece + 1, data[length:]
            if answer["status"] is not None:
                with suppress(Unavailable):
                    self._call(self._connection, {"leave": True})
                return int(answer["status"])

    def _send_keys(self, resized: int) -> None:
        offset, keys, is_last = 0, b"", False
        with suppress(WorkbenchError):  # The other thread meets the same trouble, and reports it.
            while True:
                ready = [] if keys else select.select([resized, *[0] * (not is_last)], [], [], self._beat_s)[0]
                if self._over.is_set():
                    return
                if resized in ready:
                    os.read(resized, 4096)
                if 0 in ready:
                    keys = _read_keys()
                    is_last = not keys
                call = {"offset": offset, "keys": base64.b64encode(keys).decode(), "is_last": is_last}
                if is_last and self._is_pty:  # The terminal has closed, and SIGHUP may never come.
                    self._keyboard_connection.call(calls.Cancel([str(self._job)]))
                    return
                answer, _ = self._ask(self._keyboard_connection, call)
                if "gone" in answer:
                    return
                offset, keys = answer["offset"], keys[answer["offset"] - offset :]

    def _ask(self, connection: Connection, call: Message) -> tuple[Message, bytes]:
        """Repeat the call while a hop is down, for as long as the host would wait."""
        failing_since, waits = None, pauses(0.01, 0.25)
        while True:
            try:
                answer, data = self._call(connection, call)
            except Unavailable as error:
                answer = {"retry": str(error)}
            if "retry" not in answer:
                return answer, data
            failing_since = failing_since or time.monotonic()
            if time.monotonic() - failing_since > self._patience_s or self._over.wait(next(waits)):
                raise Unavailable(f"The shell of job {self._job} was lost, and its host ends it: {answer['retry']}")

    def _call(self, connection: Connection, call: Message) -> tuple[Message, bytes]:
        names = ("TERM", "COLORTERM") if self._is_pty else ()
        env = {name: os.environ[name] for name in names if name in os.environ}
        call = call | {"size": _window_size() if self._is_pty else None, "env": env}
        return connection.call_for_bytes(calls.Shell(self._job, self._patience_s, call))

    def _conclude(self, status: int | None) -> int:
        """Wait for the job's end, so that its resources are free when this returns."""
        job = self._show(self._patience_s)
        if status is not None and job.state not in ("timed_out", "cancelled") and job.exit_code in (None, status):
            if job.reason and job.reason_code != "exit":
                self._say(f"Job {self._job} {job.state}: {job.reason}.")
            return status
        with suppress(WorkbenchError):  # What the setup said before there was a shell.
            _write(2, self._connection.call_for_bytes(calls.ReadLog(str(job.id), stderr=True))[1])
        self._say(f"Job {self._job} {job.state.replace('_', ' ')}" + (f": {job.reason}." if job.reason else "."))
        return exit_code(job)


def _leave(number: int, _: object) -> None:
    raise SystemExit(128 + number)


@contextmanager
def _handling(handlers: dict[signal.Signals, Callable[[int, Any], None]]) -> Iterator[None]:
    with ExitStack() as stack:
        for number, handler in handlers.items() if threading.current_thread() is threading.main_thread() else ():
            stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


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


def _read_keys() -> bytes:
    try:
        return os.read(0, 1 << 16)
    except OSError:
        return b""


def _write(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
