"""A detached process that runs one attempt at a time and outlives its runner while it has one."""

from __future__ import annotations

import os
import select
import socket
from contextlib import suppress

from .. import frames, processes
from ..records import Folder
from ..sockets import is_same_user
from ..subreaper import become_subreaper, wake_on_child_exit
from .attempt import Attempt

_LONGEST_WAIT_S = 3600.0


def supervise(root: str, name: str) -> None:
    """The runner passes its connection as standard input, and the listening socket as standard output."""
    runner, listener = socket.socket(fileno=os.dup(0)), socket.socket(fileno=os.dup(1))
    with open(os.devnull, "r+b") as null:
        os.dup2(null.fileno(), 0)
        os.dup2(null.fileno(), 1)
    become_subreaper()
    Supervisor(Folder(root), name, runner, listener).run()


class Supervisor:
    def __init__(self, folder: Folder, name: str, runner: socket.socket, listener: socket.socket) -> None:
        self._folder = folder
        self._name = name
        self._owner = {"supervisor": name, "boot": processes.boot_id()}
        self._runner: socket.socket | None = runner
        self._listener = listener
        self._decoder = frames.Decoder()
        self._login_env: dict[str, str] = {}
        self._attempt: Attempt | None = None

    def run(self) -> None:
        wake = wake_on_child_exit()
        while self._runner or self._is_needed():
            attempt = self._attempt
            wait_s = min(attempt.wait_s(), _LONGEST_WAIT_S) if attempt and not attempt.ended else None
            # A new runner is let in only after the old one's last order has been read.
            source = self._runner or self._listener
            ready = select.select([wake, source.fileno()], [], [], wait_s)[0]
            if wake in ready:
                os.read(wake, 4096)
            if source.fileno() in ready:
                if self._runner:
                    self._read_orders(self._runner)
                else:
                    self._accept()
            if self._attempt:
                self._attempt.advance()
                self._send_sample(self._attempt)
        with suppress(OSError):
            os.unlink(f"{self._folder.supervisors}/{self._name}")

    def _is_needed(self) -> bool:
        """An end that the disk would not take is kept until a runner has come for it."""
        return self._attempt is not None and not (self._attempt.ended and self._attempt.recorded)

    def _accept(self) -> None:
        connection, _ = self._listener.accept()
        if not is_same_user(connection):
            connection.close()
            return
        self._runner, self._decoder = connection, frames.Decoder()
        self._tell()

    def _read_orders(self, runner: socket.socket) -> None:
        try:
            data = runner.recv(1 << 16)
        except OSError:
            data = b""
        if not data:
            runner.close()
            self._runner = None
        for order, _ in self._decoder.feed(data):
            if order["op"] == "environment":
                self._login_env = order["env"]
            elif order["op"] == "forget":
                self._attempt = None
            elif order["op"] == "launch":
                self._attempt = Attempt(order["launch"], self._folder, self._login_env, self._tell)
                if not self._attempt.begin(self._owner):
                    self._attempt = None
                    self._tell()
            elif self._attempt and self._attempt.record["key"] == order["key"]:
                self._attempt.obey(order)

    def _send_sample(self, attempt: Attempt) -> None:
        """Only if there is room: a runner that is stuck must not keep a supervisor from enforcing its limits."""
        sample, attempt.unsent_sample = attempt.unsent_sample, None
        if sample and self._runner and select.select([], [self._runner], [], 0)[1]:
            with suppress(OSError):
                self._runner.sendall(frames.encode({"sample": sample}))

    def _tell(self) -> None:
        """Send the attempt's state, or None if there is no attempt."""
        attempt = self._attempt
        if self._runner:
            message = {"record": attempt.record, "recorded": attempt.recorded} if attempt else {"record": None}
            with suppress(OSError):  # The next read finds out that the runner has gone.
                self._runner.sendall(frames.encode(message))
