"""Calls from `srun` to the ranks that hold a job's other hosts, by way of the runners and the controller.

No hop remembers anything and every call may be repeated, so a step outlives the links, the runners and the controller.
"""

from __future__ import annotations

import os
import queue
import socket
from contextlib import suppress
from typing import Callable, Tuple

from .. import frames
from ..frames import Message
from ..loop import in_background
from ..sockets import address, is_same_user, socket_name

POLL_S = 10.0
"""How long a rank keeps a call while it has nothing to tell. Each hop before it waits longer than the next."""

Answer = Tuple[Message, bytes]
"""With `retry` if a hop failed, and with `gone` if the rank has ended."""


def ask(name: str, call: Message, wait_s: float) -> Answer:
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(wait_s)
            connection.connect(address(name))
            if not is_same_user(connection):
                raise PermissionError("another user holds the socket")
            connection.sendall(frames.encode(call))
            return _read(connection)
    except OSError as error:
        return {"retry": str(error)}, b""


def listen(name: str, answer: Callable[[Message], Answer], answered: Callable[[], None] = lambda: None) -> None:
    """Answer each call in a thread of its own, for as long as this process lives."""
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(address(name))
    except OSError:
        listener.close()
        raise
    listener.listen(1024)

    def serve(connection: socket.socket) -> None:
        with connection, suppress(OSError):
            if is_same_user(connection):
                connection.sendall(frames.encode(*answer(_read(connection)[0])))
        answered()

    def accept() -> None:
        connection, _ = listener.accept()
        in_background(lambda: serve(connection))

    def accept_all() -> None:
        while True:
            with suppress(OSError):
                accept()

    in_background(accept_all)


def _read(connection: socket.socket) -> Answer:
    decoder = frames.Decoder()
    while True:
        data = connection.recv(1 << 16)
        if not data:
            raise ConnectionResetError("the other end hung up")
        for frame in decoder.feed(data):
            return frame


class Switchboard:
    """The runner's part on the script's host. `send` reaches the controller from any thread."""

    def __init__(self, root: str, send: Callable[[Message], None]) -> None:
        self._name = socket_name(root)
        self._send = send
        self._is_open = False
        self._waiting: dict[str, queue.SimpleQueue[Answer]] = {}

    def open(self) -> None:
        """Call it until it works: the runner before this one may still be dying."""
        if not self._is_open:
            with suppress(OSError):
                listen(self._name, self._pass_on)
                self._is_open = True

    def deliver(self, message: Message, blob: bytes) -> None:
        waiting = self._waiting.get(message["ticket"])
        if waiting:
            waiting.put((message["answer"], blob))

    def _pass_on(self, call: Message) -> Answer:
        ticket = os.urandom(8).hex()
        waiting = self._waiting[ticket] = queue.SimpleQueue()
        self._send({"op": "relay", "ticket": ticket, "call": call})
        try:
            return waiting.get(timeout=4 * POLL_S)
        except queue.Empty:
            return {"retry": "the controller did not answer"}, b""
        finally:
            del self._waiting[ticket]
