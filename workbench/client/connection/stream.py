"""A client's end of a stream."""

import queue
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, suppress

import msgspec

from workbench.client.connection.connection import Connection
from workbench.protocol import calls
from workbench.protocol.frames import LENGTHS, MAX_CALL_BYTES, frame
from workbench.protocol.streams import CREDIT_STEP_BYTES, WINDOW_BYTES, Part, Place, TerminalSaid

PIECE_BYTES = 255 << 10  # With its header, one read for the controller.
_LONGEST_HEADER = 256
_decode = msgspec.json.Decoder(Part).decode
_decode_terminal = msgspec.json.Decoder(TerminalSaid).decode


class Stream:
    """Bytes both ways. One thread may read while another writes. Both raise ConnectionError once it has broken."""

    def __init__(self, sock: socket.socket, stopped: Callable[[], None]) -> None:
        self._socket = sock
        self._stopped = stopped
        self._arrived: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._sending = threading.Lock()
        self._credited = threading.Condition()
        self._credit, self._owed = WINDOW_BYTES, 0
        self._is_over = False
        # The socket is always read, or a stalled reader would hold up all that shares its login through `--connect`.
        threading.Thread(target=self._listen, daemon=True).start()
        with suppress(OSError):
            self._send(Part(credit=WINDOW_BYTES))

    def read(self) -> bytes:
        """Empty at the end."""
        data = self._arrived.get()
        if data is None:
            self._arrived.put(None)
            raise ConnectionResetError
        self._owed += len(data)
        if self._owed >= CREDIT_STEP_BYTES:
            with suppress(OSError):  # What has arrived can still be read.
                self._send(Part(credit=self._owed))
            self._owed = 0
        return data

    def write(self, data: bytes, *, typed: bool = False) -> None:
        start = 0
        while start < len(data):
            with self._credited:
                self._credited.wait_for(lambda: self._credit or self._is_over)
                piece = data[start : start + min(self._credit, PIECE_BYTES)]
                self._credit -= len(piece)
            start += len(piece)
            self._send(Part(typed=typed), piece)

    def end(self) -> None:
        """Say that nothing more will be written."""
        self._send(Part(end=True))

    def wait_closed(self, timeout_s: float | None = None) -> None:
        """The host closes a stream once both ways have ended and all has been delivered."""
        with self._credited:
            self._credited.wait_for(lambda: self._is_over, timeout_s)

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def terminal_frames(self) -> Iterator[tuple[TerminalSaid, bytes]]:
        """Read the bytes as a terminal's frames. Raise ValueError if they are none."""
        buffer = bytearray()
        while data := self.read():
            buffer += data
            while len(buffer) >= LENGTHS.size:
                header_size, size = LENGTHS.unpack_from(buffer)
                if header_size > _LONGEST_HEADER or size > MAX_CALL_BYTES:
                    raise ValueError("the frame is too large")
                start = LENGTHS.size + header_size
                if len(buffer) < start + size:
                    break
                yield _decode_terminal(buffer[LENGTHS.size : start]), bytes(buffer[start : start + size])
                del buffer[: start + size]

    def _send(self, part: Part, data: bytes = b"") -> None:
        with self._sending:
            if self._is_over:
                raise BrokenPipeError
            self._socket.sendall(frame(part, data))

    def _listen(self) -> None:
        with suppress(OSError, msgspec.DecodeError), self._socket.makefile("rb") as incoming:
            while len(lengths := incoming.read(LENGTHS.size)) == LENGTHS.size:
                header_size, size = LENGTHS.unpack(lengths)
                part = _decode(incoming.read(header_size))
                if data := incoming.read(size):
                    self._arrived.put(data)
                if part.end:
                    self._arrived.put(b"")
                if part.credit:
                    with self._credited:
                        self._credit += part.credit
                        self._credited.notify_all()
                if part.error:
                    self._stopped()
        self.close()
        with self._sending, self._credited:
            self._is_over = True
            self._socket.close()
            self._credited.notify_all()
        self._arrived.put(None)


def open_stream(way: Connection, call: calls.OpenTerminal | calls.OpenPort) -> tuple[Place, Stream | None]:
    """There is no stream if the place has an obstacle."""
    with closing(way.another(start=way.may_start)) as connection:
        place = connection.call(call)
        return place, None if place.obstacle else Stream(connection.take_socket(), way.stop_starting)
