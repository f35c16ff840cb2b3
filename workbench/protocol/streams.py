"""Streams: once a call has opened one, its connection carries frames of `Part` both ways, with bytes, until it closes.

The host sends only as many bytes as the client has given it credit for. The client starts with credit for one window.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

WINDOW_BYTES = 2**20
"""The most that one way of a stream may have in flight."""
CREDIT_STEP_BYTES = 128 << 10
"""A reader may wait until it has this much credit to give back."""
STREAMS_PER_USER = 256


class Part(Struct, omit_defaults=True):
    credit: Annotated[int, Meta(ge=0, le=WINDOW_BYTES)] = 0
    end: bool = False
    """No more bytes follow this way."""
    typed: bool = False
    """A person waits for the answer to these bytes, so copies on the same link make way."""
    error: str | None = None
    """Set in the reply that every connection gets from a controller that is being stopped."""


class TerminalSaid(Struct):
    """The header of a frame inside a terminal's stream. It is checked, since an admin may enter any member's task."""

    to: Literal[1, 2] = 1
    """The descriptor on which to show the frame's bytes."""
    count: int | None = None
    """Of the pieces of output so far."""
    confirm: bool = False
    typed: int | None = None
    """How many bytes of keys have been passed on."""
    status: Annotated[int, Meta(ge=0, le=255)] | None = None
    is_stopped: bool = False
    taken: bool = False


class Entry(Struct, omit_defaults=True):
    """What to start inside a running task."""

    command: list[str] | str | None = None
    """Without one, a shell."""
    env: dict[str, str] = {}
    ssh: tuple[str, str] | None = None
    """In place of a command, an SSH server for this account and public key."""


class Place(Struct, kw_only=True):
    """Where a task runs, and whether a stream leads there."""

    job: int
    task: str
    state: str
    host: str | None = None
    obstacle: Literal["ended", "not_running", "closed"] | None = None
    problem: str = ""
    """The obstacle in words."""
    port: int | None = None
    """On the host."""
    account: str | None = None
