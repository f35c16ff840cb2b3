"""Carries the connections to a loopback port here to a task's port, each on a stream of its own."""

import os
import re
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Self

from workbench.client.connection.connection import Connection
from workbench.client.connection.stream import PIECE_BYTES, Stream, open_stream
from workbench.formats.job.ports import PortPair, parse_port
from workbench.formats.text.located_values import from_python
from workbench.model.backoff import pauses
from workbench.model.errors import Refused, Unavailable, WorkbenchError
from workbench.model.wording import no_such
from workbench.protocol import calls, views
from workbench.protocol.streams import STREAMS_PER_USER, Place

LOOPBACK = "127.0.0.1"
OUTAGE_S = 60.0
"""How long a new connection waits for a broken link, or for a task that is starting again."""
_EXPLAIN_AFTER_S = 3.0
_WATCH_S = 2.0
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY = 4, 20


class Forward:
    """It serves in the background until it is closed or its job ends. `url` leads to it."""

    def __init__(self, way: Connection, target: str, pair: PortPair, note: Callable[[str], None]) -> None:
        self.port = 0
        """On this machine."""
        self.remote_port = 0
        self.task = self.host = ""
        self._way = way.another(start=way.may_start)
        self._target = target
        self._instance: str | None = None
        self._pair = pair
        self._note = note
        self._said: str | None = None
        self._listener: socket.socket | None = None
        self._streams: set[Stream] = set()
        self._room = threading.Semaphore(STREAMS_PER_USER)
        self._closed = threading.Event()
        self._why_closed: str | None = None

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}/"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wait(self) -> str | None:
        """Until it is closed. Return the reason, if that was the job's end."""
        self._closed.wait()
        self.close()  # Whoever began that may not have freed the port yet.
        return self._why_closed

    def close(self) -> None:
        self._closed.set()
        if self._listener:
            with self._listener, suppress(OSError):
                self._listener.shutdown(socket.SHUT_RDWR)
        self._way.close()
        for stream in list(self._streams):
            stream.close()

    def open(self, timeout_s: float | None = None, *, explains_queue: bool = True) -> None:
        """Return once the task listens."""
        # The same number is taken only then, since the task may run on this very machine.
        if self._pair.local not in (None, self._pair.remote):
            self._bind(self._pair.local or 0)
        began, waits, has_reached = time.monotonic(), pauses(0.05, 0.5), False
        while True:
            try:
                place = self._way.call(calls.OpenPort(self._choose(), self._pair.remote, probe=True))
                obstacle, problem, has_reached = place.obstacle, place.problem, True
            except Unavailable as error:
                if not has_reached and not self._way.is_running():
                    raise
                obstacle, problem = "not_running", str(error).rstrip(".")
            if obstacle is None:
                break
            waited_s = time.monotonic() - began
            if (obstacle == "ended" and not self._instance) or (timeout_s is not None and waited_s >= timeout_s):
                raise Refused(f"{problem}, so nothing was forwarded.")
            if waited_s > _EXPLAIN_AFTER_S and (explains_queue or obstacle == "closed"):
                self._say(f"{problem}. Waiting to forward it.")
            if self._closed.wait(next(waits)):
                raise Refused("The forward was closed.")
            began = began if explains_queue or obstacle == "closed" else time.monotonic()
        self.task, self.host, self.remote_port = place.task, place.host or "", place.port or 0
        if self._listener is None:
            self._bind(self._pair.local or self._pair.remote or self.remote_port)
        if self._closed.is_set():
            self.close()
        bytes(2 << 20)  # Once glibc has freed this much, it stops mapping fresh pages for every piece.
        for work in (self._accept, self._watch):
            threading.Thread(target=work, daemon=True).start()

    def _bind(self, wanted: int) -> None:
        try:
            self._listener = socket.create_server((LOOPBACK, wanted), backlog=1024)
        except OSError as error:
            self._listener = socket.create_server((LOOPBACK, 0), backlog=1024)
            trouble = "needs root" if isinstance(error, PermissionError) else "is busy"
            self._note(f"Port {wanted} {trouble} here, so {self._listener.getsockname()[1]} takes its place.")
        self.port = self._listener.getsockname()[1]
        if sys.platform != "linux":
            self._note(f"On this system, any user of this machine can connect to port {self.port}.")

    def _say(self, message: str) -> None:
        if message != self._said:
            self._said = message
            self._note(message)

    def _choose(self) -> str:
        """Of a service, one instance for as long as it is well."""
        if _names_a_job(self._target):
            return self._target
        known, wanted = {each.id: each for each in self._way.call(calls.Services())}, "/" + self._target.strip("/")
        if wanted not in known:
            raise Refused(no_such("service", wanted, known))
        live = [each for each in known[wanted].replicas if each.state in ("healthy", "checking", "unhealthy")]
        if not live:
            raise Unavailable(f"No instance of {wanted} is running.")
        self._instance = min(live, key=lambda each: (each.state != "healthy", each.task != self._instance)).task
        return self._instance

    def _watch(self) -> None:
        place: Place | None = None
        while not self._closed.is_set():
            try:
                if self._instance:
                    self._closed.wait(_WATCH_S)
                    self._choose()
                    continue
                place = self._way.call(calls.Locate(self._target, 30, place.obstacle if place else None))
                if place.obstacle == "ended":
                    raise Refused(f"{place.problem}.")
            except Unavailable:
                self._closed.wait(_WATCH_S)
            except WorkbenchError as error:
                self._why_closed = str(error)
                self._await_last_replies()
                self.close()

    def _await_last_replies(self) -> None:
        deadline = time.monotonic() + _WATCH_S
        while self._streams and time.monotonic() < deadline and not self._closed.wait(0.02):
            pass

    def _accept(self) -> None:
        assert self._listener
        while self._room.acquire() and not self._closed.is_set():
            try:
                connection, _ = self._listener.accept()
            except OSError:
                self._room.release()
                self._closed.wait(0.1)  # It is closed, or out of descriptors for now.
            else:
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with connection:
            try:
                if sys.platform == "linux" and not is_own_connection(connection):
                    raise Refused(f"A connection to port {self.port} was refused, because another user made it.")
                with closing(self._stream()) as stream:
                    self._streams.add(stream)
                    try:
                        _carry(connection, stream)
                    finally:
                        self._streams.discard(stream)
            except (WorkbenchError, OSError) as error:
                with suppress(OSError):  # A reset, so that half a reply does not pass for a whole one.
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                if isinstance(error, WorkbenchError) and not self._closed.is_set():
                    self._say(str(error))
            finally:
                self._room.release()

    def _stream(self) -> Stream:
        deadline, waits = time.monotonic() + OUTAGE_S, pauses(0.05, 1)
        while True:
            try:
                place, stream = open_stream(
                    self._way, calls.OpenPort(self._instance or self._target, self._pair.remote)
                )
                if stream:
                    return stream
                if place.obstacle == "closed" or (place.obstacle == "ended" and not self._instance):
                    raise Refused(f"{place.problem}.")
                problem = f"{place.problem}."
            except Unavailable as error:
                problem = str(error)
            if time.monotonic() > deadline or self._closed.wait(next(waits)):
                raise Unavailable(problem)


def _carry(connection: socket.socket, stream: Stream) -> None:
    def send() -> None:
        with suppress(OSError):  # If the stream has closed, what it brought before is still to be delivered.
            while data := receive():
                stream.write(data)
            stream.end()

    def receive() -> bytes:
        try:
            return connection.recv(PIECE_BYTES)
        except OSError:
            stream.close()
            raise

    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sender = threading.Thread(target=send, daemon=True)
    sender.start()
    try:
        while data := stream.read():
            connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        stream.wait_closed()
    finally:
        stream.close()
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RD)
        sender.join()


def is_own_connection(connection: socket.socket) -> bool:
    """The kernel's word on whose socket is at the other end."""
    (far_host, far_port), (host, port) = connection.getpeername(), connection.getsockname()
    ends = struct.pack("!HH16s16s", far_port, port, socket.inet_aton(far_host), socket.inet_aton(host))
    request = struct.pack("=BBxxI", socket.AF_INET, socket.IPPROTO_TCP, 0xFFFFFFFF) + ends + bytes(4) + b"\xff" * 8
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(struct.pack("=IHHII", 16 + len(request), _SOCK_DIAG_BY_FAMILY, 1, 0, 0) + request)
        reply = kernel.recv(4096)
    if struct.unpack_from("=H", reply, 4)[0] != _SOCK_DIAG_BY_FAMILY:
        return False
    uid, inode = struct.unpack_from("=II", reply, 16 + 64)
    return bool(inode and uid == os.geteuid())  # A socket that has been closed has no inode, and counts as root's.


def _names_a_job(target: str) -> bool:
    return re.fullmatch(r"[0-9]{1,18}(\.[0-9]{1,18})?", target) is not None


def open_forward(
    way: Connection, target: str, port: int | str | None, timeout: float | str | None, note: Callable[[str], None]
) -> Forward:
    timeout_s = None if timeout is None else from_python(timeout, "timeout").duration()
    if port is None and _names_a_job(target):
        port = next(iter(way.call(calls.Show(int(target.partition(".")[0]))).options.get("port", ())), None)
    forward = Forward(way, target, parse_port("auto" if port is None else str(port)), note)
    with ExitStack() as on_failure:
        on_failure.enter_context(forward).open(timeout_s)
        on_failure.pop_all()
    return forward


@contextmanager
def forwarding(way: Connection, job: views.Job, note: Callable[[str], None]) -> Iterator[None]:
    """For a command that stays with its job: each port is announced once the task listens on it."""
    target, ports = str(job.id), job.options.get("port", ())
    if ports and (job.array or job.each_host):
        note(f"Each task has its own ports. `workbench forward {target}.INDEX` leads to one.")
        ports = ()

    def start(forward: Forward) -> None:
        try:
            forward.open(explains_queue=False)
            note(f"Port {forward.remote_port} of job {target} is at {forward.url}")
        except (WorkbenchError, OSError) as error:
            if not left.is_set():
                note(str(error))

    left = threading.Event()
    with ExitStack() as stack:
        for port in ports:
            forward = stack.enter_context(Forward(way, target, parse_port(port), note))
            threading.Thread(target=start, args=(forward,), daemon=True).start()
        stack.callback(left.set)
        yield
