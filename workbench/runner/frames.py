"""The framing on every link: two lengths, a JSON object, then raw bytes."""

from __future__ import annotations

import functools
import json
import struct
from typing import Any, Dict

Message = Dict[str, Any]

MARKER = b"\n@@workbench@@ "
"""Starts each line of the greeting, which sets it apart from whatever a shell's rc file prints."""

MAX_FRAME_BYTES = 256 << 20
_HEADER = struct.Struct(">II")
_to_json = json.JSONEncoder(separators=(",", ":")).encode


@functools.lru_cache(maxsize=None)
def reuse_memory(megabytes: int = 2) -> None:
    """Spare large frames a page fault for every 4 KiB: glibc keeps twice the largest mapping that it has seen freed."""
    bytes(megabytes << 20)


def encode(message: Message, blob: bytes = b"") -> bytes:
    text = _to_json(message).encode("ascii")
    return _HEADER.pack(len(text), len(blob)) + text + blob


class Decoder:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[tuple[Message, bytes]]:
        """Return the frames that `data` completes. Raise ValueError on bytes that are no frame."""
        buffer = self._buffer
        buffer += data
        frames = []
        while len(buffer) >= _HEADER.size:
            text_size, blob_size = _HEADER.unpack_from(buffer)
            if text_size + blob_size > MAX_FRAME_BYTES:
                raise ValueError(f"stray output {bytes(buffer[:40])!r}")
            text_end = _HEADER.size + text_size
            end = text_end + blob_size
            if len(buffer) < end:
                break
            try:
                message = json.loads(buffer[_HEADER.size : text_end])
            except RecursionError:
                message = None
            if type(message) is not dict:
                raise ValueError(f"stray output {bytes(buffer[:40])!r}")
            frames.append((message, bytes(memoryview(buffer)[text_end:end])))
            del buffer[:end]
        return frames
