"""Finds the socket that a new stream leads to: a task's terminal, or one of its ports."""

from __future__ import annotations

import socket
import time
from typing import Callable

from ..dispatch import Dispatcher
from ..frames import Message
from ..loop import Loop
from ..records import Record
from ..sockets import address, is_same_user, socket_name
from . import ports
from .pipes import Pipes

_START_S = 15.0


class NotOpened(Exception):
    """Its arguments are a code of `views.Place.obstacle`, and words for the user."""


class Opener:
    def __init__(self, loop: Loop, root: str, dispatcher: Dispatcher, pipes: Pipes) -> None:
        self._loop = loop
        self._root = root
        self._dispatcher = dispatcher
        self._pipes = pipes

    def prepare(self, call: Message) -> Callable[[], tuple[Message, bytes]]:
        """Return the part that may block."""
        record = dict(self._dispatcher.state(call["key"]))
        self._pipes.expect(call["stream"])
        if call.get("entry") is not None and record["state"] == "running":
            if not record.get("can_be_entered"):
                raise ValueError(
                    "this task was started by an earlier release of Workbench, which cannot let a shell in"
                )
            name = session_socket(self._root, call["key"], call["session"])
            self._dispatcher.order({"op": "enter", "key": call["key"], "socket": name, "entry": call["entry"]})

        def work() -> tuple[Message, bytes]:
            answer: Message = {"port": call.get("port") or record.get("port")}
            try:
                connection = self._connect(call, record, answer["port"])
            except NotOpened as refusal:
                answer["obstacle"], answer["problem"] = refusal.args
            else:
                if connection:
                    self._loop.post(lambda: self._pipes.join(call["stream"], connection))
            return answer, b""

        return work

    def _connect(self, call: Message, record: Record, port: int | None) -> socket.socket | None:
        if record["state"] != "running":
            raise NotOpened("not_running", "it is not running")
        if "port" not in call:
            name = session_socket(self._root, call["key"], call.get("session"))
            return _connect_terminal(name, 0 if call.get("entry") is None else _START_S)
        if not port:
            raise ValueError("this task was not started with --port auto, so name the port")
        try:
            host = ports.find(record, port)
            return None if call["probe"] else ports.connect(host, port)
        except ports.Foreign:
            raise NotOpened("closed", f"port {port} is held by a program outside the job") from None
        except OSError:
            raise NotOpened("closed", f"nothing listens on port {port}") from None


def session_socket(root: str, key: str, session: str | None) -> str:
    return socket_name(root, f"{key} {session}" if session else key)


def _connect_terminal(name: str, wait_s: float) -> socket.socket:
    deadline = time.monotonic() + wait_s
    while True:
        connection = socket.socket(socket.AF_UNIX)
        if connection.connect_ex(address(name)) == 0 and is_same_user(connection):
            return connection
        connection.close()
        if time.monotonic() >= deadline:
            raise NotOpened("closed", "its shell did not start" if wait_s else "its shell is not there")
        time.sleep(0.005)
