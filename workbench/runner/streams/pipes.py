"""Joins sockets of this host to streams on the link.

A stream carries bytes both ways, and each way sends only what the other end has given credit for. So a reader that
stalls holds up its own stream alone, and no hop keeps more than one window of it.
"""

from __future__ import annotations

import select
import socket
from contextlib import suppress
from typing import Callable

from ..frames import Message, reuse_memory
from ..loop import Loop

_PIECE_BYTES = 255 << 10
_CREDIT_BYTES = 128 << 10
"""Credit goes back in steps of this size, so that a key press causes no message of its own."""

Send = Callable[[Message, bytes], None]


class Pipes:
    def __init__(self, loop: Loop, send: Send) -> None:
        self._loop = loop
        self._send = send
        self._pipes: dict[int, _Pipe | None] = {}
        """None while its socket is being connected."""

    def expect(self, number: int) -> None:
        reuse_memory()
        self._pipes[number] = None

    def join(self, number: int, connection: socket.socket) -> None:
        if number not in self._pipes:  # The controller has given up meanwhile.
            connection.close()
            return

        def send(message: Message, blob: bytes) -> None:
            if "close" in message:
                del self._pipes[number]
            self._send({"op": "stream", "stream": number, **message}, blob)

        self._pipes[number] = _Pipe(self._loop, connection, send)

    def receive(self, message: Message, blob: bytes) -> None:
        if "close" in message:
            pipe = self._pipes.pop(message["stream"], None)
            if pipe:
                pipe.close()
        elif pipe := self._pipes.get(message["stream"]):
            pipe.receive(message, blob)


class _Pipe:
    def __init__(self, loop: Loop, connection: socket.socket, send: Send) -> None:
        connection.setblocking(False)
        self._loop = loop
        self._socket = connection
        self._send = send
        self._credit = self._owed = 0
        self._unwritten = bytearray()
        self._is_reading = self._is_writing = True
        self._has_all = False

    def receive(self, message: Message, blob: bytes) -> None:
        self._credit += message.get("credit", 0)
        self._unwritten += blob
        self._has_all = self._has_all or "end" in message
        self._advance()

    def close(self) -> None:
        self._loop.unwatch(self._socket.fileno())
        self._socket.close()

    def _advance(self) -> None:
        self._write()
        try:
            self._read()
        except BlockingIOError:
            pass
        except OSError:  # With no `end` before the `close`, the client learns that it was cut short.
            self._is_reading = self._is_writing = False
        events = select.POLLIN * (self._is_reading and self._credit > 0) | select.POLLOUT * bool(self._unwritten)
        if not self._is_reading and not self._is_writing:
            self.close()
            self._send({"close": True}, b"")
        elif events:
            self._loop.watch(self._socket.fileno(), events, self._advance)
        else:
            self._loop.unwatch(self._socket.fileno())

    def _read(self) -> None:
        if self._is_reading and self._credit > 0:
            data = self._socket.recv(min(self._credit, _PIECE_BYTES))
            self._credit -= len(data)
            self._is_reading = bool(data)
            self._send({} if data else {"end": True}, data)

    def _write(self) -> None:
        try:
            count = self._socket.send(self._unwritten) if self._unwritten else 0
        except BlockingIOError:
            return
        except OSError:  # What the other end said last can still be read.
            count, self._is_writing = len(self._unwritten), False
        del self._unwritten[:count]
        self._owed += count
        if self._owed >= _CREDIT_BYTES:
            self._send({"credit": self._owed}, b"")
            self._owed = 0
        if self._has_all and self._is_writing and not self._unwritten:
            self._is_writing = False
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)
