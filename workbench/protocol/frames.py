"""Frames on the controller's socket: two lengths, a JSON header, then raw bytes. One reply follows each call."""

import struct
from datetime import datetime
from typing import Any

import msgspec

from workbench.model.errors import InputError, Refused, Unavailable, WorkbenchError

PROTOCOL = 1
LENGTHS = struct.Struct("!II")
MAX_CALL_BYTES = 16 * 2**20
CHUNK_BYTES = 2**20
"""The most file content that one frame carries."""


class Gone(Unavailable):
    """The host was declared dead or has left the cluster, so it is no use waiting for it."""


ERRORS: dict[str, type[WorkbenchError]] = {kind.__name__: kind for kind in (InputError, Refused, Unavailable, Gone)}


class Request(msgspec.Struct, omit_defaults=True):
    protocol: int
    operation: str
    arguments: dict[str, Any] = {}
    """The fields of one of `calls`."""
    agent: str | None = None
    """The caller's SSH agent socket. The one that the controller started with dies at logout."""
    alias: str | None = None
    """A name to go by, for the demo's made-up users. Only a controller that serves one account accepts it."""


class Reply(msgspec.Struct, omit_defaults=True):
    result: msgspec.Raw = msgspec.Raw(b"null")
    error: str | None = None
    """The name of the error's class."""
    message: str = ""
    conflict: tuple[list[int], datetime | None] | None = None
    """What a `Conflict` carries besides its message."""


def frame(header: msgspec.Struct | dict[str, Any], blob: bytes = b"") -> bytes:
    encoded = msgspec.json.encode(header)
    return b"".join((LENGTHS.pack(len(encoded), len(blob)), encoded, blob))


READY = b"ready"
"""What a starting controller writes to its parent in place of an error, also when another one won the race."""
