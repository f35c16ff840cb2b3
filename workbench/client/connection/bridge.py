"""The far end of `--connect`. It runs as the SSH user, so the controller learns who calls from the kernel."""

import os
import threading
from io import BufferedReader, FileIO
from typing import Any

import msgspec

from workbench.client.connection.connection import Connection
from workbench.client.connection.multiplex import BRIDGE_PROTOCOL, MARKER, Kind, Multiplexer
from workbench.client.connection.tunnel import Greeting, Hello
from workbench.model.errors import InputError, WorkbenchError
from workbench.protocol import signposts
from workbench.version import __version__


def serve_bridge() -> None:
    incoming = BufferedReader(FileIO(0, closefd=False))
    try:
        hello = msgspec.json.decode(incoming.readline(2**16), type=Hello)
    except (msgspec.DecodeError, UnicodeError):
        raise InputError("`bridge` is what `workbench --connect HOST` runs on HOST. Use that.") from None
    try:
        cluster, warning = signposts.locate(hello.cluster)
    except WorkbenchError as error:
        _greet(error=str(error).encode(errors="replace").decode())
        return
    hosts = {host.name: host.transport for host in cluster.hosts}
    _greet(name=cluster.name, state_dir=cluster.state_dir, hosts=hosts, warning=warning)
    connection, lines = Connection(cluster), Multiplexer(incoming, _write)

    def carry(channel: int, start: bool) -> None:
        try:
            sock = connection.open_socket(start=start)
        except (WorkbenchError, OSError) as error:
            lines.send(channel, Kind.NOT_OPENED, str(error).encode(errors="replace")[:4096])
            return
        if sock is None:
            lines.send(channel, Kind.NOT_OPENED)
            return
        lines.attach(channel, sock)
        lines.send(channel, Kind.OPENED)
        lines.forward(channel, sock)

    def handle(channel: int, kind: int, _: bytes) -> None:
        threading.Thread(target=carry, args=(channel, kind == Kind.OPEN_OR_START), daemon=True).start()

    lines.run(handle)
    lines.hang_up()


def _greet(**fields: Any) -> None:
    _write(MARKER + msgspec.json.encode(Greeting(BRIDGE_PROTOCOL, __version__, **fields)) + b"\n")


def _write(data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(1, rest) :]
