"""How a client reaches the controller of a lab that another user runs."""

import os
import socket
import struct
from contextlib import suppress

from workbench.formats.accounts import user_name
from workbench.model.cluster import Cluster
from workbench.model.errors import Refused, Unavailable

_CREDENTIALS = struct.Struct("3i")


def peer_uid(sock: socket.socket) -> int:
    """The kernel's word on who is at the other end."""
    return int(_CREDENTIALS.unpack(sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))[1])


def is_guest(cluster: Cluster) -> bool:
    return cluster.access is not None and cluster.access.owner != user_name(os.getuid())


def connect_as_guest(cluster: Cluster) -> socket.socket | None:
    """None if no controller listens. Nothing is sent to a listener that is not the lab's owner."""
    access = cluster.access
    assert access is not None
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.connect(access.socket)
    except OSError as error:
        sock.close()
        if isinstance(error, PermissionError):
            raise Unavailable(f"You may not open {access.socket}. Ask {access.owner}, who runs this lab.") from None
        return None
    if (listener := user_name(peer_uid(sock))) != access.owner:
        sock.close()
        raise Refused(
            f"{access.socket} is served by {listener}, but the lab belongs to {access.owner}, so nothing was sent. "
            f"Ask {access.owner}, or correct `access.owner` in {cluster.path}."
        )
    return sock


def check_may_start(cluster: Cluster) -> None:
    """A second controller would hand out the lab's hosts a second time."""
    if (access := cluster.access) is None:
        return
    if is_guest(cluster):
        raise Unavailable(
            f"Only {access.owner} can start the controller of {cluster.name}. "
            f"If it is not running, ask {access.owner} to run `workbench up`."
        )
    if not access.is_owner_stated and (other := _earlier_owner(access.socket)) is not None:
        raise Refused(
            f"{cluster.path} is your file, but the lab's socket belongs to {other}. If the file is a copy, "
            f"put `owner: {other}` under `access`; if you run the lab, put your own name there."
        )


def _earlier_owner(path: str) -> str | None:
    """The socket goes when its controller stops, but the folder that was made for it stays."""
    for place, ignored in ((path, (os.getuid(),)), (os.path.dirname(path), (os.getuid(), 0))):
        with suppress(OSError):
            if (uid := os.lstat(place).st_uid) not in ignored:
                return user_name(uid)
    return None
