"""One try of a health or readiness check. These calls block, so they run in threads."""

from __future__ import annotations

import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from urllib.parse import quote

from .. import processes
from ..discovery.network import ssh_address
from ..messages import Check
from ..records import explain
from ..spawn import shell_words
from ..subreaper import become_subreaper, wake_on_child_exit

_STATUS_LINE = re.compile(rb"HTTP/[0-9.]+ +([0-9]{3})\b.*\n")
_INTERIM_REPLY = re.compile(rb"HTTP/[0-9.]+ +1[0-9]{2}\b.*?\r?\n\r?\n", re.DOTALL)
_MOST_HEADER_BYTES = 1 << 16


def probe(check: Check, workdir: str, env: dict[str, str]) -> str | None:
    """What is wrong, or None for a pass."""
    protocol, port = check["protocol"], check["port"]
    what = "the check's command" if protocol == "command" else f"{protocol.upper()} port {port}"
    try:
        if protocol == "command":
            problem = _run_command(check, workdir, env)
        elif port is None:
            return "the check names a port that the service does not have"
        else:
            problem = _ask_port(check, port, time.monotonic() + check["timeout_s"])
    except socket.timeout:
        return f"{what} gave no answer within {check['timeout_s']:g} s"
    except (OSError, ValueError) as error:
        return f"{what}: {explain(error)}"
    return problem and f"{what} {problem}"


def _left_s(deadline: float) -> float:
    left_s = deadline - time.monotonic()
    if left_s <= 0:
        raise socket.timeout
    return left_s


def _connect(port: int, deadline: float) -> socket.socket:
    """Loopback, or else the address that the SSH connection came in at, for a server that binds only `$HOST`."""

    try:
        return socket.create_connection(("127.0.0.1", port), _left_s(deadline))
    except ConnectionRefusedError:
        for address in {"::1", ssh_address() or "::1"} - {"127.0.0.1"}:
            with suppress(OSError):
                return socket.create_connection((address, port), _left_s(deadline))
        raise


def _ask_port(check: Check, port: int, deadline: float) -> str | None:
    with _connect(port, deadline) as connection:
        if check["protocol"] == "tcp":
            return None
        if check["protocol"] == "http":
            return _get(connection, check, deadline)
        try:
            import ssl
        except ImportError:
            return "cannot be checked, because this host's Python has no ssl module"
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection.settimeout(_left_s(deadline))
        with context.wrap_socket(connection) as secured:
            return _get(secured, check, deadline)


def _get(connection: socket.socket, check: Check, deadline: float) -> str | None:
    """http.client times each read by itself, so a server that drips bytes could hold it for ever."""
    path = quote(check["path"] if check["path"].startswith("/") else f"/{check['path']}", safe="/%?&=:@+,;$!*'()")
    connection.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost:{check['port']}\r\nConnection: close\r\n\r\n".encode())
    reply = b""
    while True:
        interim, line = _INTERIM_REPLY.match(reply), _STATUS_LINE.match(reply)
        if interim:
            reply = reply[interim.end() :]
        elif line and int(line[1]) >= 200:
            break
        else:
            connection.settimeout(_left_s(deadline))
            data = connection.recv(4096)
            if not data or len(reply) > _MOST_HEADER_BYTES:
                return "did not answer in HTTP"
            reply += data
    with suppress(OSError):  # Hanging up mid-reply would put a broken pipe in the server's log.
        patience = min(deadline, time.monotonic() + 0.2)
        connection.settimeout(_left_s(patience))
        while connection.recv(1 << 16):
            connection.settimeout(_left_s(patience))
    status = int(line[1])
    return None if status in (check["statuses"] or range(200, 400)) else f"answered {status} for {path}"


def _run_command(check: Check, workdir: str, env: dict[str, str]) -> str | None:
    order = {"command": check["command"], "timeout_s": check["timeout_s"], "workdir": workdir, "env": env}
    words = [sys.executable, "-IS", "-Xutf8", sys.argv[0], "check"]
    with subprocess.Popen(
        words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    ) as child:
        assert child.stdin and child.stdout
        child.stdin.write(json.dumps(order).encode() + b"\n")
        child.stdin.flush()
        problem: str | None = json.loads(child.stdout.readline() or '"was killed"')
    return problem


def guard_command() -> None:
    """Run a check's command as a subreaper, and leave none of its processes, even if the runner dies meanwhile."""
    order = json.loads(sys.stdin.readline())
    become_subreaper()
    try:
        problem = _await_command(order["command"], order["workdir"], order["env"], order["timeout_s"])
    except (OSError, ValueError) as error:
        problem = f"cannot start: {explain(error)}"
    with suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                processes.signal_descendants(signal.SIGKILL)
                time.sleep(0.01)
    print(json.dumps(problem))


def _await_command(command: str, workdir: str, env: dict[str, str], timeout_s: float) -> str | None:

    wake, deadline, null = wake_on_child_exit(), time.monotonic() + timeout_s, subprocess.DEVNULL
    child = subprocess.Popen(
        shell_words(command, env), cwd=workdir, env=env, stdin=null, stdout=null, stderr=null, start_new_session=True
    )
    while child.poll() is None:
        # Standard input ends when the runner does.
        if select.select([0, wake], [], [], max(0.0, deadline - time.monotonic()))[0] != [wake]:
            return f"did not finish within {timeout_s:g} s"
        os.read(wake, 4096)
    return f"exited with {child.returncode}" if child.returncode else None
