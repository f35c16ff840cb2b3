"""The `ssh` transport: one paramiko channel, through any jump hosts, with every host key verified."""

import io
import itertools
import logging
import socket
import threading
from contextlib import ExitStack, suppress
from typing import cast

import paramiko

from workbench.hosts.transports import pacing
from workbench.hosts.transports.known_hosts import KnownHosts
from workbench.hosts.transports.local import ProcessStream
from workbench.hosts.transports.paramiko_internals import BROKEN, Transport
from workbench.hosts.transports.ssh_config import Hop, route
from workbench.hosts.transports.ssh_login import log_in
from workbench.hosts.transports.stream import REMOTE_COMMAND, LinkFailure, Rejected, last_line
from workbench.model.cluster import HostConfig

CONNECT_S = 30.0
_WINDOW_BYTES = 16 << 20  # Each tenth of it that is read costs a thread, to say so.

# paramiko logs a traceback for every failure that it also raises.
logging.getLogger("paramiko").addHandler(logging.NullHandler())
logging.getLogger("paramiko").propagate = False


class SshStream:
    def __init__(self, channel: paramiko.Channel, wire: socket.socket, resources: ExitStack) -> None:
        self._channel = channel
        self._wire = wire
        self._resources = resources
        self._complaints = b""

    def fileno(self) -> int:
        return self._channel.fileno()

    def read(self) -> bytes | None:
        channel = self._channel
        over = channel.closed or channel.eof_received  # Asked first, because data may come just before the end.
        try:
            if channel.recv_stderr_ready():
                self._complaints = (self._complaints + channel.recv_stderr(1 << 20))[-4096:]
            if channel.recv_ready():
                return channel.recv(1 << 20)
        except BROKEN:
            return b""
        return b"" if over else None

    def write(self, data: bytes) -> None:
        try:
            start = 0
            while start < len(data):
                sent = self._channel.send(data[start : start + (1 << 15)])
                if not sent:
                    raise EOFError
                start += sent
        except BROKEN as error:
            raise BrokenPipeError from error

    def complaints(self) -> str:
        return self._complaints.decode(errors="replace")

    def interrupt(self) -> None:
        _shut_down(self._wire)

    def close(self) -> None:
        self.interrupt()
        with suppress(*BROKEN):
            self._channel.close()
        self._resources.close()


class _ReadAhead:
    """paramiko reads twice for each packet, and each read would hand the interpreter to another thread."""

    def __init__(self, wire: socket.socket) -> None:
        self._wire = wire
        self._ahead = io.BytesIO()

    def recv(self, size: int) -> bytes:
        if data := self._ahead.read(size):
            return data
        self._ahead = io.BytesIO(self._wire.recv(1 << 18))
        return self._ahead.read(size)

    def __getattr__(self, name: str) -> object:
        return getattr(self._wire, name)


def connect(config: HostConfig) -> SshStream:
    hops = route(config)
    with ExitStack() as resources:
        with pacing.turn(hops[0], hops[:-1]):
            wire, proxy = _dial(hops[0], resources)
            try:
                transport = _greet(wire, wire, hops[0], resources, is_jump=len(hops) > 1)
            except LinkFailure as failure:
                said = last_line(proxy.complaints()) if proxy and isinstance(failure, _NoGreeting) else ""
                if said:
                    kind = Rejected if "Permission denied" in (proxy.complaints() if proxy else "") else LinkFailure
                    raise kind(f"the ProxyCommand failed ({said}): correct it in the ssh config") from None
                raise
        for jump, hop in itertools.pairwise(hops):
            with pacing.turn(hop, hops[:-1]):
                transport = _greet(_tunnel(transport, jump, hop), wire, hop, resources, is_jump=hop is not hops[-1])
        return SshStream(_start_python(transport, wire, hops[-1]), wire, resources.pop_all())


class _NoGreeting(LinkFailure):
    pass


def _shut_down(wire: socket.socket) -> None:
    with suppress(OSError):
        wire.shutdown(socket.SHUT_RDWR)


def _deadline(wire: socket.socket, wait_s: float) -> threading.Timer:
    """Cut the wire unless cancelled in time. Some of paramiko's waits have no deadline, or a coarse one."""
    timer = threading.Timer(wait_s, _shut_down, [wire])
    timer.daemon = True
    timer.start()
    return timer


def _dial(hop: Hop, resources: ExitStack) -> tuple[socket.socket, ProcessStream | None]:
    if hop.proxy_command:
        proxy = ProcessStream(["/bin/sh", "-c", f"exec {hop.proxy_command}"])
        resources.callback(proxy.close)
        return proxy.socket, proxy
    wait_s = hop.connect_timeout_s or CONNECT_S
    try:
        wire = resources.enter_context(socket.create_connection((hop.hostname, hop.port), wait_s))
    except (socket.gaierror, UnicodeError):
        raise LinkFailure(
            f"the name {hop.hostname} cannot be resolved: check its spelling, or give the host an address"
        ) from None
    except ConnectionRefusedError:
        raise LinkFailure(f"{hop} refused the connection: check the port, and that sshd is running there") from None
    except OSError as error:
        why = error.strerror or f"no answer in {wait_s:.0f} s"
        raise LinkFailure(f"cannot reach {hop} ({why}): check that the host and its network are up") from None
    wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return wire, None


def _greet(
    carrier: socket.socket | paramiko.Channel, wire: socket.socket, hop: Hop, stack: ExitStack, *, is_jump: bool
) -> Transport:
    """Verify the server, and only then log in."""
    known = KnownHosts(hop)
    line = cast(socket.socket, _ReadAhead(wire)) if carrier is wire else carrier
    transport = Transport(line, default_window_size=_WINDOW_BYTES)
    stack.callback(_close, transport, wire)
    # A server has several keys. Asking for a type that we have not seen would make a known host look changed.
    options, seen = transport.get_security_options(), known.key_types()
    options.key_types = sorted(options.key_types, key=lambda t: ("ssh-rsa" if t.startswith("rsa-") else t) not in seen)
    options.ciphers = sorted(options.ciphers, key=lambda name: "-gcm@" not in name)  # It needs no MAC made in Python.
    wait_s = transport.banner_timeout = transport.handshake_timeout = hop.connect_timeout_s or CONNECT_S
    timer = _deadline(wire, wait_s)
    try:
        transport.start_client()
        key = transport.get_remote_server_key()
    except paramiko.ssh_exception.IncompatiblePeer as error:
        raise Rejected(f"{hop} shares no algorithm with us ({error}): set `transport: openssh` for it") from None
    except BROKEN:
        raise _NoGreeting(
            f"{hop} hung up or stayed silent instead of greeting as an SSH server: "
            "check the port, and that the host is not overloaded"
        ) from None
    finally:
        timer.cancel()
    known.verify(key.get_name(), key.asbytes())
    log_in(transport, hop, is_jump=is_jump)
    return transport


def _close(transport: paramiko.Transport, wire: socket.socket) -> None:
    _shut_down(wire)
    with suppress(*BROKEN):
        transport.close()


def _tunnel(transport: paramiko.Transport, jump: Hop, hop: Hop) -> paramiko.Channel:
    try:
        return transport.open_channel("direct-tcpip", (hop.hostname, hop.port), ("127.0.0.1", 0), timeout=CONNECT_S)
    except BROKEN as error:
        raise LinkFailure(
            f"the jump host {jump.alias} cannot reach {hop} ({getattr(error, 'text', error)}): "
            "check the name and port, and that the jump host allows TCP forwarding"
        ) from None


def _start_python(transport: paramiko.Transport, wire: socket.socket, hop: Hop) -> paramiko.Channel:
    timer = _deadline(wire, CONNECT_S)
    try:
        channel = transport.open_session(timeout=CONNECT_S)
        # A command that fails at once may close the channel before the reply is seen. Its output says why.
        with suppress(paramiko.SSHException):
            channel.exec_command(REMOTE_COMMAND)
    except BROKEN:
        raise LinkFailure(f"{hop} would not run a command for {hop.user}: check that the account has a shell") from None
    finally:
        timer.cancel()
    return channel
