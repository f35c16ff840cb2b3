"""The socket for members, outside the private folder. Anyone may connect; the server decides who is answered."""

import asyncio
import errno
import os
import socket
import stat
from collections.abc import Callable
from contextlib import suppress

Accept = Callable[[asyncio.StreamReader, asyncio.StreamWriter], None]


class SharedSocket:
    def __init__(self, accept: Accept) -> None:
        self._accept = accept
        self._path: str | None = None
        self._listener: asyncio.Server | None = None

    async def listen(self, path: str | None) -> str | None:
        """Return what went wrong. That stops no controller, since another user could cause it."""
        if path is not None and path == self._path and os.path.exists(path):
            return None
        self.close()
        if path is None:
            return None
        try:
            sock = _bind(path)
        except OSError as error:
            return (
                f"Members cannot reach the controller at {path}: {error.strerror}. "
                "Set `access.socket` to a path in a folder of yours, then run `workbench reload`."
            )
        self._path = path
        self._listener = await asyncio.start_unix_server(self._accept, sock=sock, backlog=1024, limit=2**20)
        return None

    def close(self) -> None:
        if self._listener is not None and self._path is not None:
            self._listener.close()
            with suppress(OSError):
                os.unlink(self._path)
        self._path = self._listener = None


def _bind(path: str) -> socket.socket:
    folder = os.path.dirname(path)
    if not os.path.lexists(folder):
        os.mkdir(folder)
        os.chmod(folder, 0o755)
    if os.lstat(folder).st_uid not in (os.getuid(), 0):
        raise OSError(errno.EPERM, "its folder belongs to another user")
    _remove_stale(path)
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.bind(path)
        os.chmod(path, 0o666)  # Admins need not be in the group, nor need the owner.
    except OSError:
        sock.close()
        raise
    return sock


def _remove_stale(path: str) -> None:
    with suppress(FileNotFoundError), socket.socket(socket.AF_UNIX) as probe:
        if not stat.S_ISSOCK(os.lstat(path).st_mode):
            raise OSError(errno.EEXIST, "a file is in its place")
        probe.setblocking(False)
        if probe.connect_ex(path) != errno.ECONNREFUSED:
            raise OSError(errno.EADDRINUSE, "another program listens there")
        os.unlink(path)
