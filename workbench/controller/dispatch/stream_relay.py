"""Pass a stream's parts between a client's connection and a host's link, holding both ends to their credit."""

import asyncio
from collections.abc import Callable

import msgspec

from workbench.hosts.streams import HostStream
from workbench.protocol.frames import LENGTHS, frame
from workbench.protocol.streams import CREDIT_STEP_BYTES, WINDOW_BYTES, Part
from workbench.runner.frames import Message

_LONGEST_HEADER = 256
_WINDOW_BYTES_WHILE_TYPING = 2 * CREDIT_STEP_BYTES
_decode = msgspec.json.Decoder(Part).decode


class _Credit:
    """Of one way. While someone types on the link, most of it is kept from the sender."""

    def __init__(self, stream: HostStream, given: int) -> None:
        self.left = given
        self._kept = 0
        self._stream = stream

    def pass_on(self, returned: int) -> int:
        available = max(0, min(self._kept + returned, WINDOW_BYTES - self.left))
        self._kept = min(available, WINDOW_BYTES - _WINDOW_BYTES_WHILE_TYPING) if self._stream.makes_way else 0
        self.left += available - self._kept
        return available - self._kept


async def relay(
    stream: HostStream, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, touch: Callable[[], None]
) -> None:
    """Return, or raise as a read does, once either end has gone. It waits for neither, so no link is held up."""
    outward, inward = _Credit(stream, WINDOW_BYTES), _Credit(stream, 0)

    def heard(message: Message, data: bytes) -> None:
        inward.left -= len(data)
        if inward.left < 0 or writer.transport.get_write_buffer_size() > 2 * WINDOW_BYTES:
            writer.transport.abort()
        elif "close" in message:
            writer.close()
        elif not writer.is_closing():
            credit = outward.pass_on(int(message.get("credit", 0)))
            if data or credit or "end" in message:
                writer.write(frame(Part(credit, "end" in message), data))

    stream.listen(heard)
    while True:
        header_size, size = LENGTHS.unpack(await reader.readexactly(LENGTHS.size))
        outward.left -= size
        if header_size > _LONGEST_HEADER or outward.left < 0:
            return
        part = _decode(await reader.readexactly(header_size))
        if part.typed:
            stream.make_way()
        if (credit := inward.pass_on(part.credit)) or size or part.end:
            stream.send({"credit": credit} | ({"end": True} if part.end else {}), await reader.readexactly(size))
        touch()
