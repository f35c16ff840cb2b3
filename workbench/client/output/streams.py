"""Passing a task's output on, byte for byte."""

import select
from typing import IO


def write_whole(stream: IO[bytes], data: bytes) -> None:
    """An unbuffered stream may take only a part, and so may a pipe that another program has made non-blocking."""
    raw, rest = getattr(stream, "raw", stream), memoryview(data)
    stream.flush()
    while rest:
        written = raw.write(rest)
        if written is None:
            select.select([], [raw], [])
        else:
            rest = rest[written:]
    raw.flush()
