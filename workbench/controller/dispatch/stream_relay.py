"""Pass a stream's parts between a client's connection and a host's link, holding both ends to their credit."""

import asyncio
from collections.abc import Callable

import msgspec

from workbench.hosts.streams import HostStream
from workbench.protocol.frames import LENGTHS, frame
from workbench.protocol.streams import WINDOW_BYTES, Part
from workbench.runner.frames import Message

_LONGEST_HEADER = 256
_decode = msgspec.json.Decoder(Part).decode


async def relay(
    stream: HostStream, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, touch: Callable[[], None]
) -> None:
    """Return, or raise as a read does, once either end has gone. It waits for neither, so no link is held up."""
    may_send, may_receive = WINDOW_BYTES, 0

    def heard(message: Message, data: bytes) -> None:
        nonlocal may_send, may_receive
        part = Part(int(message.get("credit", 0)), "end" in message)
        may_send, may_receive = min(WINDOW_BYTES, may_send + part.credit), may_receive - len(data)
        if may_receive < 0 or writer.transport.get_write_buffer_size() > 2 * WINDOW_BYTES:
            writer.transport.abort()
        elif "close" in message:
            writer.close()
        elif not writer.is_closing():
            writer.write(frame(part, data))

    stream.listen(heard)
    while True:
        header_size, size = LENGTHS.unpack(await reader.readexactly(LENGTHS.size))
        if header_size > _LONGEST_HEADER or size > may_send:
            return
        part = _decode(await reader.readexactly(header_size))
        may_send, may_receive = may_send - size, may_receive + part.credit
        if may_receive > WINDOW_BYTES:
            return
        if size or part.credit or part.end:
            stream.send({"credit": part.credit} | ({"end": True} if part.end else {}), await reader.readexactly(size))
        touch()
