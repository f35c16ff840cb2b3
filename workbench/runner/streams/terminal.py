"""The process that holds a shell for its client: the main one of a `workbench shell` job, or a guest in any task.

Keys and output are numbered, and kept until the other end confirms them. So a client whose stream broke opens another
and goes on, and a shell outlives the link, the runner and the controller. Only a kept shell outlives its client.
"""

from __future__ import annotations

import base64
import math
import os
import select
import signal
import socket
import time
from contextlib import suppress

from ..frames import Message
from ..loop import Loop, Peer
from ..sockets import address, is_same_user
from ..subreaper import wake_on_child_exit
from . import in_container
from .backlog import Backlog, cost
from .program import Program

FIRST_CALL_S = 30.0
HUNG_UP = 128 + signal.SIGHUP
_WINDOW_BYTES = 1 << 20
_PTY_WINDOW_BYTES = 256 << 10  # Small, so that Ctrl-C soon ends a flood.
_HISTORY_BYTES = 256 << 10
_CONFIRM_BYTES = 64 << 10
_LAST_WORDS_S = 0.5
_GUEST_GRACE_S = 2.0
_UNATTENDED_S = 3.0
"""A kept shell waits this long to learn its terminal's kind and size, and then starts without."""
_REDRAW_S = 0.1


def serve_terminal(kind: str, name: str, command: list[str]) -> int:
    """`kind` is plain, kept or guest. Return the shell's exit status."""
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(address(name))
    except OSError:
        if kind == "guest":  # The order to enter came twice.
            return 0
        raise
    listener.listen(128)
    return _Terminal(kind, listener, command).run()


class _Terminal:
    def __init__(self, kind: str, listener: socket.socket, command: list[str]) -> None:
        self._kind = kind
        self._is_kept = kind == "kept"
        self._loop = Loop()
        self._listener = listener
        self._program = Program(self._loop, command, self._printed)
        self._backlog = Backlog(_HISTORY_BYTES if self._is_kept else 0)
        self._window_bytes = _PTY_WINDOW_BYTES
        self._client: Peer | None = None
        self._client_name: str | None = None
        self._unasked_bytes = self._told_typed = 0
        self._has_told_status = self._is_stopping = self._was_seen_out = False
        self._patience_s = self._left_s = _UNATTENDED_S if self._is_kept else FIRST_CALL_S
        self._redraw: tuple[float, list[int]] | None = None
        self._poll: tuple[Peer, float] | None = None

    def run(self) -> int:
        wake, program = wake_on_child_exit(), self._program
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: self._loop.post(lambda: self._stop(_LAST_WORDS_S)))

        def reap() -> None:
            os.read(wake, 4096)
            program.reap()

        self._loop.watch(wake, select.POLLIN, reap)
        self._loop.watch(self._listener.fileno(), select.POLLIN, self._accept)
        while self._goes_on():
            program.listen(self._backlog.unconfirmed_bytes < self._window_bytes)
            wait_s, began = min(self._left_s, _REDRAW_S if self._redraw or self._poll else 1.0), time.monotonic()
            before_s = self._left_s
            self._loop.turn(wait_s)
            if self._left_s == before_s:  # Time that the task spends suspended is not the client's silence.
                self._left_s -= min(wait_s, time.monotonic() - began)
            self._report()
        return self._finish()

    def _goes_on(self) -> bool:
        if not self._is_kept or self._is_stopping:
            return self._left_s > 0
        if self._left_s <= 0:
            self._let_go()
        return self._program.status is None or self._client is not None

    def _finish(self) -> int:
        program = self._program
        if self._client:
            self._client.close()
        with suppress(OSError):
            if self._is_kept and not self._was_seen_out:
                os.write(1, self._backlog.replay())
            elif program.status is None and not self._is_stopping and self._kind == "plain":
                os.write(2, b"workbench: the shell was ended, because its client had gone silent\n")
        if self._kind == "guest" and (guest := os.environ.get(in_container.GUEST)):
            in_container.hang_up(guest, _GUEST_GRACE_S if program.status is None else None)
        if program.status is not None:
            return program.status
        self._listener.close()
        program.signal(signal.SIGHUP)
        if self._kind == "guest":  # The task goes on, so its supervisor will not do this.
            deadline = time.monotonic() + _GUEST_GRACE_S
            while program.has_started and program.status is None and time.monotonic() < deadline:
                time.sleep(0.02)
                program.reap()
            program.signal(signal.SIGKILL)
        return HUNG_UP

    def _stop(self, wait_s: float) -> None:
        """An interactive shell ignores SIGTERM."""
        self._program.signal(signal.SIGHUP)
        self._is_stopping, self._left_s = True, min(self._left_s, wait_s)

    def _accept(self) -> None:
        connection, _ = self._listener.accept()
        if not is_same_user(connection):
            connection.close()
            return
        reading = connection.detach()

        def gone() -> None:
            if peer is self._client:
                self._let_go()

        peer: Peer = Peer(self._loop, reading, os.dup(reading), lambda *frame: self._receive(peer, *frame), gone)

    def _receive(self, peer: Peer, message: Message, keys: bytes) -> None:
        if "client" in message:
            self._attach(peer, message)
        elif "patience_s" in message:
            self._answer_poll(peer, message)
        elif peer is self._client:
            self._heard()
            self._backlog.confirm(message.get("seen", 0))
            if "size" in message:
                self._redraw = None
                self._program.resize(message["size"])
            if "offset" in message:
                self._program.type(message["offset"], keys, message["is_last"])
            if "leave" in message:
                self._was_seen_out = True
                self._stop(0)

    def _heard(self) -> None:
        if not self._is_stopping:
            self._left_s = self._patience_s

    def _greet(self, hello: Message) -> None:
        self._patience_s = hello["patience_s"]
        self._heard()
        if not self._program.has_started and not self._is_stopping:
            self._window_bytes = _PTY_WINDOW_BYTES if hello["size"] else _WINDOW_BYTES
            self._program.start(hello["size"], hello["env"])

    def _attach(self, peer: Peer, hello: Message) -> None:
        """A new client takes a kept shell over. The one that it replaced cannot take it back by reconnecting."""
        backlog, seen, size = self._backlog, hello["seen"], hello["size"]
        is_new = hello["client"] != self._client_name
        if is_new and self._client_name and (seen is not None or not self._is_kept):
            peer.send({"taken": True})
            return
        if self._client:
            self._client.send({"taken": True})
            self._client.close()
        self._client, self._client_name, self._has_told_status = peer, hello["client"], False
        self._told_typed = 0
        if is_new:
            self._program.received_bytes = 0
        replays = self._is_kept and (seen is None or seen < backlog.first)
        if (replays or hello["redraw"]) and backlog.is_full_screen():  # It draws itself afresh if the size changes.
            self._redraw, size = (time.monotonic() + _REDRAW_S, size), [size[0], size[1] + 1]
        if replays:
            peer.send({"to": 1, "count": backlog.end, "confirm": True}, backlog.replay())
        else:
            backlog.confirm(seen or 0)
            peer.send({"count": seen or 0})
            for count, (descriptor, data) in enumerate(backlog.since(seen or 0), (seen or 0) + 1):
                peer.send({"to": descriptor, "count": count, "confirm": True}, data)
        self._greet(hello)
        self._program.resize(size)

    def _let_go(self) -> None:
        if self._client:
            self._client.close()
        self._client = None
        if self._is_kept and not self._is_stopping:
            self._left_s = math.inf
            self._backlog.confirm(self._backlog.end)
            if not self._program.has_started:
                self._program.start([24, 80], {"TERM": "xterm-256color"})

    def _printed(self, descriptor: int, data: bytes) -> None:
        self._backlog.add(descriptor, data)
        if self._client:
            message: Message = {"to": descriptor, "count": self._backlog.end}
            self._unasked_bytes += cost(data)
            if self._unasked_bytes >= _CONFIRM_BYTES:
                message["confirm"], self._unasked_bytes = True, 0
            self._client.send(message, data)
        elif self._is_kept:  # Its work must not wait for a reader.
            self._backlog.confirm(self._backlog.end)

    def _report(self) -> None:
        program = self._program
        if self._redraw and time.monotonic() >= self._redraw[0]:
            program.resize(self._redraw[1])
            self._redraw = None
        if self._poll:
            self._settle_poll(*self._poll)
        if not self._client:
            return
        typed = program.received_bytes - len(program.untyped)
        if typed - self._told_typed >= _CONFIRM_BYTES:
            self._told_typed = typed
            self._client.send({"typed": typed})
        if program.status is not None and not self._has_told_status:
            self._has_told_status = True
            self._client.send({"status": program.status, "is_stopped": self._is_stopping})

    # A client of release 0.1 has no streams, and makes a call for each thing.

    def _answer_poll(self, peer: Peer, call: Message) -> None:
        self._greet(call)
        if "piece" in call:
            self._backlog.confirm(call["piece"])
            self._poll = peer, time.monotonic() + call["wait_s"]
        elif call.get("leave"):
            peer.send({})
            peer.flush()
            self._stop(0)
        else:
            self._program.resize(call["size"])
            if len(self._program.untyped) < _WINDOW_BYTES:
                self._program.type(call["offset"], base64.b64decode(call["keys"]), call["is_last"])
                peer.send({"offset": self._program.received_bytes})
            else:
                peer.send_soon({"offset": self._program.received_bytes}, _REDRAW_S)

    def _settle_poll(self, peer: Peer, deadline: float) -> None:
        pieces = list(self._backlog.since(self._backlog.first))
        if pieces or self._program.status is not None or time.monotonic() >= deadline:
            lengths = [(descriptor, len(data)) for descriptor, data in pieces]
            peer.send({"pieces": lengths, "status": self._program.status}, b"".join(data for _, data in pieces))
            self._poll = None
