"""Many sockets over one byte stream, so that one SSH login serves every thread of a client."""

import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from io import BufferedIOBase

MARKER = b"@@workbench-bridge@@ "
"""Starts the bridge's greeting, which sets it apart from whatever a shell's rc file prints."""
BRIDGE_PROTOCOL = 1

_HEADER = struct.Struct("!IBI")
_PIECE_BYTES = 2**18


class Kind(IntEnum):
    OPEN = 1
    OPEN_OR_START = 2
    OPENED = 3
    NOT_OPENED = 4
    """With the reason, or with nothing if there simply is no controller."""
    DATA = 5
    CLOSE = 6


class Multiplexer:
    """It needs no flow control: a channel carries one call, or a stream with credit of its own, and both ends read."""

    def __init__(self, incoming: BufferedIOBase, send: Callable[[bytes], object]) -> None:
        self._incoming = incoming
        self._send = send
        self._sending = threading.Lock()
        self._sockets: dict[int, socket.socket] = {}

    def send(self, channel: int, kind: Kind, data: bytes = b"") -> None:
        with self._sending, suppress(OSError):  # `run` finds out that the stream has ended.
            self._send(_HEADER.pack(channel, kind, len(data)) + data)

    def attach(self, channel: int, sock: socket.socket) -> None:
        self._sockets[channel] = sock

    def forward(self, channel: int, sock: socket.socket) -> None:
        """Pass on what an attached socket says until it ends, and close it."""
        with sock, suppress(OSError):
            while piece := sock.recv(_PIECE_BYTES):
                self.send(channel, Kind.DATA, piece)
        self._sockets.pop(channel, None)
        self.send(channel, Kind.CLOSE)

    def run(self, handle: Callable[[int, int, bytes], None]) -> None:
        """Deliver until the stream ends or is garbled. `handle` gets the frames that open channels."""
        with suppress(OSError, struct.error):
            while True:
                channel, kind, size = _HEADER.unpack(self._incoming.read(_HEADER.size))
                if size > _PIECE_BYTES or not Kind.OPEN <= kind <= Kind.CLOSE:
                    return
                data = self._incoming.read(size)
                if kind < Kind.DATA:
                    handle(channel, kind, data)
                elif sock := self._sockets.get(channel):
                    with suppress(OSError):
                        sock.sendall(data) if kind == Kind.DATA else sock.shutdown(socket.SHUT_RDWR)

    def hang_up(self) -> None:
        for sock in list(self._sockets.values()):
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
