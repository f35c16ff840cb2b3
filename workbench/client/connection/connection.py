"""A client's end of the controller's socket. It starts the controller when there is none."""

import contextlib
import os
import socket
import sys
import threading
import time
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from workbench.model.cluster import Cluster
from workbench.model.errors import Conflict, InputError, Refused, Unavailable, WorkbenchError
from workbench.protocol import paths, shared_socket
from workbench.protocol.calls import Call, Idempotent
from workbench.protocol.frames import ERRORS, LENGTHS, MAX_CALL_BYTES, PROTOCOL, READY, Reply, Request, frame

if TYPE_CHECKING:
    from workbench.client.connection.tunnel import Tunnel

R = TypeVar("R")

START_TIMEOUT_S = 60
_CHOOSE_A_CLUSTER = ("WORKBENCH_CLUSTER", "WORKBENCH_CONNECT")


class Connection:
    """Safe to share between threads: each gets a socket of its own, so a waiting call blocks no other."""

    def __init__(self, cluster: Cluster, start: bool = True, tunnel: "Tunnel | None" = None) -> None:
        self.tunnel = tunnel
        """The way to a controller on another machine. Whoever made it closes it."""
        self.alias: str | None = None
        self._cluster = cluster
        self._start = start
        self._closed = False
        self._sockets: dict[int, socket.socket] = {}
        self._pid = os.getpid()

    def call(self, call: Call[R], blob: bytes = b"") -> R:
        return self.call_for_bytes(call, blob)[0]

    def call_for_bytes(self, call: Call[R], blob: bytes = b"") -> tuple[R, bytes]:
        """Return the result, and the bytes that came with it."""
        if self.tunnel is not None:
            from workbench.client.connection.portable_requests import for_another_machine

            call = for_another_machine(call)
        result, data = self.send(call.operation, call, blob, repeatable=isinstance(call, Idempotent))
        try:
            return msgspec.json.decode(result, type=call.result), data
        except msgspec.ValidationError as error:
            raise Refused(
                f"The controller is of another version ({error}). Run `workbench down` and try again."
            ) from None

    def send(self, operation: str, arguments: Any, blob: bytes = b"", *, repeatable: bool) -> tuple[bytes, bytes]:
        """The layer below `call`, in which the result is still JSON."""
        agent = os.environ.get("SSH_AUTH_SOCK") if self.tunnel is None else None
        try:
            message = frame(Request(PROTOCOL, operation, arguments, agent, self.alias), blob)
        except UnicodeEncodeError as error:
            raise InputError(f"{error.object!a} is not valid UTF-8. Rename it, or pass it in a staged file.") from None
        except (TypeError, OverflowError, ValueError, RecursionError) as error:
            raise InputError(f"Bad argument for `{operation}`: {error}.") from None
        if len(message) > MAX_CALL_BYTES:
            raise InputError(f"This request is larger than {MAX_CALL_BYTES // 2**20} MiB. Stage large data as files.")
        retries = 3 if repeatable else 0
        while True:
            try:
                reply, data = self._exchange(message)
                break
            except OSError:
                retries -= 1
                if retries < 0:
                    raise Unavailable(self._why_no_answer()) from None
            except msgspec.DecodeError:
                raise Refused(
                    "The controller is of another version, whose answers this client cannot read. "
                    "Stop it with its own `workbench down`, or send it SIGTERM; tasks go on."
                ) from None
        if reply.error is not None:
            if reply.error == "Stopped":
                self.stop_starting()
            if reply.conflict is not None:
                raise Conflict(reply.message, *reply.conflict)
            raise ERRORS.get(reply.error, Unavailable if reply.error == "Stopped" else WorkbenchError)(reply.message)
        return bytes(reply.result), data

    def close(self) -> None:
        """Also ends calls that other threads are waiting in."""
        self._closed = True
        self._disown_after_fork()
        while self._sockets:
            _, sock = self._sockets.popitem()
            with sock, contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)

    def ensure_running(self) -> None:
        self._connect(start=True).close()

    def is_running(self) -> bool:
        sock = self._try_connect()
        if sock is not None:
            sock.close()
        return sock is not None

    def await_exit(self) -> None:
        """Wait for a controller that agreed to stop. It closes this thread's socket once it has let go of its lock."""
        sock = self._sockets.pop(threading.get_ident())
        with sock, contextlib.suppress(OSError):
            sock.settimeout(START_TIMEOUT_S)
            sock.recv(1)

    @property
    def may_start(self) -> bool:
        return self._start

    def stop_starting(self) -> None:
        """A command that is still waiting must not undo `down`."""
        self._start = False

    def take_socket(self) -> socket.socket:
        """That of this thread's last call, for the caller to keep."""
        return self._sockets.pop(threading.get_ident())

    def another(self, *, start: bool) -> "Connection":
        """To the same controller, by the same way."""
        return Connection(self._cluster, start, self.tunnel)

    def open_socket(self, *, start: bool) -> socket.socket | None:
        """A new socket for the caller to keep. None if no controller runs and none is to be started."""
        return self._connect(start=True) if start else self._try_connect()

    def _disown_after_fork(self) -> None:
        """On its parent's socket, a child would read answers to the calls of others."""
        if self._pid != os.getpid():
            inherited, self._sockets, self._pid = self._sockets, {}, os.getpid()
            for sock in inherited.values():
                sock.close()

    def _why_no_answer(self) -> str:
        if self.tunnel is not None and self.tunnel.is_broken:
            return f"The connection to {self.tunnel.shown} broke before the answer came. Check whether this was done."
        return f"The controller stopped before it answered. See {paths.log_path(self._cluster.state_dir)}."

    def _exchange(self, message: bytes) -> tuple[Reply, bytes]:
        if self._closed:
            raise Unavailable("This client has been closed.")
        self._disown_after_fork()
        thread = threading.get_ident()
        sock = self._sockets.get(thread)
        try:
            if sock is not None:
                try:
                    sock.sendall(message)
                except BrokenPipeError:  # Left over from a controller that has gone since; it saw nothing of this.
                    sock.close()
                    sock = None
            if sock is None:
                sock = self._sockets[thread] = self._connect(self._start)
                sock.sendall(message)
            header_size, blob_size = LENGTHS.unpack(_receive(sock, LENGTHS.size))
            return msgspec.json.decode(_receive(sock, header_size), type=Reply), _receive(sock, blob_size)
        except BaseException:
            # After Ctrl-C too: the reply that is still on its way must not answer the next call.
            self._sockets.pop(thread, None)
            if sock is not None:
                sock.close()
            raise

    def _try_connect(self) -> socket.socket | None:
        if self.tunnel is not None:
            return self.tunnel.open_socket(start=False)
        if shared_socket.is_guest(self._cluster):
            return shared_socket.connect_as_guest(self._cluster)
        path = paths.socket_path(self._cluster.state_dir)
        sock = socket.socket(socket.AF_UNIX)
        try:
            sock.connect(path)
        except OSError as error:
            sock.close()
            if isinstance(error, PermissionError):
                raise Unavailable(f"You may not use the controller at {path}: it belongs to another user.") from None
            return None
        return sock

    def _connect(self, start: bool) -> socket.socket:
        if start and self.tunnel is not None and (sock := self.tunnel.open_socket(start=True)):
            return sock
        deadline = time.monotonic() + START_TIMEOUT_S
        while (sock := self._try_connect()) is None:
            if shared_socket.is_guest(self._cluster):
                shared_socket.check_may_start(self._cluster)
            if not start:
                raise Unavailable(
                    f"The controller of {self._cluster.name} is not running. Start it with `workbench up`."
                )
            if time.monotonic() > deadline:
                raise Unavailable(f"The controller did not start. See {paths.log_path(self._cluster.state_dir)}.")
            start_controller(self._cluster)
        return sock


def new_token() -> str:
    return os.urandom(12).hex()


def start_controller(cluster: Cluster, *, take_over: bool = False) -> None:
    """Start a detached controller and wait for its first word. The lock lets only one of several live."""
    import subprocess

    from workbench.client.connection.systemd_unit import Unit

    if not take_over and Unit(cluster).start(Connection(cluster).is_running):
        return
    shared_socket.check_may_start(cluster)
    command = [sys.executable, "-P", "-m", "workbench", *(["-c", cluster.path] if cluster.path else []), "serve"]
    command += ["--detach", *(["--take-over"] if take_over else [])]
    environment = {name: value for name, value in os.environ.items() if name not in _CHOOSE_A_CLUSTER}
    if "PYTHONPATH" in environment:  # The controller leaves this folder, so relative entries would lose their meaning.
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, environment["PYTHONPATH"].split(os.pathsep)))
    started = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, env=environment, cwd="/", start_new_session=True
    )
    if started.stdout != READY:
        words = (started.stdout or started.stderr).decode(errors="replace").strip()
        raise Unavailable(words or f"The controller did not start. See {paths.log_path(cluster.state_dir)}.")


def _receive(sock: socket.socket, size: int) -> bytes:
    pieces = []
    while size:
        piece = sock.recv(min(size, 2**20))
        if not piece:
            raise ConnectionResetError
        pieces.append(piece)
        size -= len(piece)
    return b"".join(pieces)
