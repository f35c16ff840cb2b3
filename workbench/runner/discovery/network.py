"""How the other hosts of a gang can reach this one."""

from __future__ import annotations

import errno
import os
import random
import socket
from contextlib import suppress

from ..processes import boot_id

_PORTS = range(20000, 30000)  # Below those that the kernel hands to outgoing connections.
_TRIES = 200


def identity() -> str:
    """The same for hosts that share a loopback interface."""
    with suppress(OSError):
        return f"{boot_id()} {os.readlink('/proc/self/ns/net')}"
    return f"{boot_id()} {os.uname().nodename}"


def ssh_address() -> str | None:
    """The address of this host that the SSH connection came in at."""
    words = os.environ.get("SSH_CONNECTION", "").split()
    return words[2] if len(words) == 4 else None


def free_port(taken: list[int]) -> int:
    for port in random.sample(_PORTS, _TRIES):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("", port))
            if port not in taken:
                return port
    raise OSError(errno.EADDRINUSE, f"no TCP port from {_PORTS[0]} to {_PORTS[-1]} is free")
