"""The runner's side of its supervisors: starting, reusing, finding and retiring them."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from typing import Callable

from . import processes
from .frames import Message
from .loop import Loop, Peer
from .records import Folder
from .sockets import address, is_same_user

_IDLE_S = 60.0


class Handle:
    """A connection to one supervisor."""

    def __init__(self, pool: Pool, name: str, connection: socket.socket, adopted: bool) -> None:
        self.name = name
        self.adopted = adopted
        """An earlier runner started it. It may run other code in another environment, so it gets no new work."""
        self.answered = not adopted
        self.key: str | None = None
        self.idle_since = time.monotonic()
        reading = connection.detach()
        self.peer = Peer(
            pool.loop, reading, os.dup(reading), lambda message, _: pool.heard(self, message), lambda: pool.lose(self)
        )


class Pool:
    def __init__(
        self,
        loop: Loop,
        folder: Folder,
        login_env: dict[str, str],
        heard: Callable[[Handle, Message], None],
        died: Callable[[Handle], None],
    ) -> None:
        self.loop = loop
        self.heard = heard
        self.handles: dict[str, Handle] = {}
        self._folder = folder
        self._login_env = login_env
        self._died = died
        self._idle: list[Handle] = []
        self._children: list[subprocess.Popen[bytes]] = []

    def adopt(self) -> None:
        """Connect to the supervisors that earlier runners left. Someone may have deleted the list of them."""
        listed = os.listdir(self._folder.supervisors)
        for name in {*listed, *processes.in_role("supervisor", self._folder.root).values()}:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(1)
                try:
                    connection.connect(address(name))
                    alive = is_same_user(connection)
                except ConnectionRefusedError:
                    alive = False
                if alive:
                    self.handles[name] = Handle(self, name, connection, adopted=True)
                else:
                    self._unlist(name)

    def share_environment(self) -> None:
        """After the login environment was read again."""
        for handle in self.handles.values():
            if not handle.adopted:
                handle.peer.send({"op": "environment", "env": self._login_env})

    def all_answered(self) -> bool:
        return all(handle.answered for handle in self.handles.values())

    def take(self) -> Handle:
        return self._idle.pop() if self._idle else self._start()

    def keep_spare(self) -> None:
        """Have one supervisor ready, so that no task waits for Python to start."""
        if not self._idle:
            with suppress(OSError):  # The launch that needs one reports the reason.
                self._idle.append(self._start())

    def release(self, handle: Handle) -> None:
        handle.key = None
        if handle.adopted:
            self._retire(handle)
        else:
            handle.idle_since = time.monotonic()
            self._idle.append(handle)

    def lose(self, handle: Handle) -> None:
        del self.handles[handle.name]
        if handle in self._idle:
            self._idle.remove(handle)
        self._unlist(handle.name)
        self._died(handle)

    def tidy(self) -> None:
        while len(self._idle) > 1 and time.monotonic() - self._idle[0].idle_since > _IDLE_S:
            self._retire(self._idle.pop(0))
        self._children = [child for child in self._children if child.poll() is None]

    def _retire(self, handle: Handle) -> None:
        del self.handles[handle.name]
        handle.peer.close()

    def _unlist(self, name: str) -> None:
        with suppress(OSError):
            os.unlink(f"{self._folder.supervisors}/{name}")

    def _start(self) -> Handle:
        # It is listed and listening before it exists, so the next runner finds it whenever this one dies.
        name = os.urandom(12).hex()
        ours, theirs = socket.socketpair()
        with ours, theirs, socket.socket(socket.AF_UNIX) as listener:
            listener.bind(address(name))
            listener.listen(128)
            os.close(os.open(f"{self._folder.supervisors}/{name}", os.O_WRONLY | os.O_CREAT, 0o600))
            with open(f"{self._folder.root}/supervisors.log", "ab") as log:
                command = [sys.executable, "-IS", "-Xutf8", sys.argv[0], "supervisor", self._folder.root, name]
                self._children.append(
                    subprocess.Popen(
                        command, stdin=theirs.fileno(), stdout=listener.fileno(), stderr=log, start_new_session=True
                    )
                )
            handle = self.handles[name] = Handle(self, name, ours, adopted=False)
        handle.peer.send({"op": "environment", "env": self._login_env})
        return handle
