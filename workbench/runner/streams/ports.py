"""A task's TCP ports: picking one for it, and reaching one that it listens on."""

from __future__ import annotations

import errno
import os
import socket
import struct
from contextlib import contextmanager, suppress
from typing import Iterator, NamedTuple

from .. import processes
from ..records import Record
from ..sockets import address

_AUTO_PORTS = range(9100, 10000)  # Apart from those of gangs, services and outgoing connections.
_CONNECT_S = 10.0
_LISTEN = b"0A"
_MOST_REMEMBERED = 1000
_confirmed: set[tuple[str, str]] = set()
"""Attempts, each with a socket that it was seen to hold."""


class Foreign(Exception):
    """Something listens there, but not the task."""


class _Listener(NamedTuple):
    host: str
    uid: int
    inode: str


@contextmanager
def reserved() -> Iterator[int]:
    """A free port, which is kept from every account's other tasks even before its own listens on it."""
    first = int.from_bytes(os.urandom(2), "big") % len(_AUTO_PORTS)
    for port in (*_AUTO_PORTS[first:], *_AUTO_PORTS[:first]):
        with socket.socket(socket.AF_UNIX) as claim:
            try:
                claim.bind(address(f"port-{port}"))
                with socket.socket() as probe:
                    probe.bind(("", port))
            except OSError:
                continue
            yield port
            return
    raise OSError(errno.EADDRINUSE, f"no TCP port from {_AUTO_PORTS[0]} to {_AUTO_PORTS[-1]} is free")


def find(record: Record, port: int) -> str:
    """Tasks share their host's ports, and a forward must not lead to the notebook of whoever took this one first."""
    failure: Exception = ConnectionRefusedError()
    for listener in _listeners(port):
        if _belongs_to(record, listener):
            return listener.host
        failure = Foreign()
    raise failure


def connect(host: str, port: int) -> socket.socket:
    connection = socket.create_connection((host, port), _CONNECT_S)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def _listeners(port: int) -> Iterator[_Listener]:
    for table, family in (("tcp", socket.AF_INET), ("tcp6", socket.AF_INET6)):
        with suppress(FileNotFoundError), open(f"/proc/net/{table}", "rb") as file:
            next(file)
            for fields in map(bytes.split, file):
                if fields[3] != _LISTEN:  # Listeners come first, and the rest is slow to list.
                    break
                words, number = fields[1].decode().split(":")
                if int(number, 16) == port:
                    packed = b"".join(struct.pack("=I", int(words[at : at + 8], 16)) for at in range(0, len(words), 8))
                    host = socket.inet_ntop(family, packed)
                    yield _Listener(
                        {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), int(fields[7]), fields[9].decode()
                    )


def _belongs_to(record: Record, listener: _Listener) -> bool:
    known = record["key"], listener.inode
    if known not in _confirmed and any(_may_hold(pid, listener) for pid in _processes_of(record)):
        if len(_confirmed) >= _MOST_REMEMBERED:
            _confirmed.clear()
        _confirmed.add(known)
    return known in _confirmed


def _processes_of(record: Record) -> set[int]:
    """The supervisor's descendants, and those that a container's daemon started with the task's variables."""
    supervisor = os.fsencode(f"\0{record['supervisor']}\0")
    marker = os.fsencode(f"\0WORKBENCH_SANDBOX={record['sandbox']}\0")
    roots = [
        int(pid)
        for pid in os.listdir("/proc")
        if pid.isdigit()
        and (
            processes.read_proc(f"{pid}/cmdline").endswith(supervisor)
            or marker in b"\0" + processes.read_proc(f"{pid}/environ")
        )
    ]
    return {*roots, *(process.pid for process in processes.descendants(roots))}


def _may_hold(pid: int, listener: _Listener) -> bool:
    try:
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with suppress(FileNotFoundError):
                if os.readlink(f"/proc/{pid}/fd/{descriptor}") == f"socket:[{listener.inode}]":
                    return True
    except PermissionError:  # Some servers forbid a look at their files.
        return processes.uid_of(pid) == listener.uid
    except OSError:
        pass
    return False
