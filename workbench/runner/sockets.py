"""The Unix sockets by which the processes of one account find each other on a host."""

from __future__ import annotations

import os
import socket
import struct


def address(name: str) -> str:
    """An abstract socket has no path to be too long, and works when the folder is on any network file system."""
    return f"\0workbench-{name}"


def socket_name(root: str, key: str = "") -> str:
    """Of the rank with this key, or else of the runner."""
    import hashlib  # Most supervisors never need it, and it would add megabytes to each.

    return hashlib.sha256(os.fsencode(f"{os.geteuid()} {root} {key}")).hexdigest()[:32]


def is_same_user(connection: socket.socket) -> bool:
    """Any user may reach an abstract socket, so both ends check."""
    _, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(uid == os.geteuid())
