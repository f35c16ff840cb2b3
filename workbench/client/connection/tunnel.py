"""The near end of `--connect`: one `ssh` to the controller's machine, started again when it breaks."""

import itertools
import os
import queue
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import suppress

import msgspec

from workbench.client.connection.multiplex import BRIDGE_PROTOCOL, MARKER, Kind, Multiplexer
from workbench.client.connection.ssh_target import PROGRAM, Destination
from workbench.formats.text.sanitize import plain
from workbench.model.backoff import pauses
from workbench.model.cluster import Cluster, HostConfig
from workbench.model.errors import InputError, Unavailable
from workbench.version import __version__

LOGIN_S = 120
"""Long enough to type a password and touch a key."""
FIRST_PAUSE_S = 1.0
LONGEST_PAUSE_S = 15.0
_SSH_FAILED, _NOT_FOUND = 255, 127


class Hello(msgspec.Struct):
    cluster: str | None = None


class Greeting(msgspec.Struct):
    protocol: int
    version: str
    error: str | None = None
    name: str = ""
    state_dir: str = ""
    hosts: dict[str, str] = {}
    """Each host's transport."""
    warning: str | None = None


class Tunnel:
    """Safe to share between threads."""

    def __init__(self, destination: Destination, cluster_file: str | None) -> None:
        self.shown = destination.shown
        self.variables, self.cluster_file = destination.variables, cluster_file
        self._destination = destination
        self._hello = Hello(cluster_file)
        self._login = _Login(destination, self._hello, may_prompt=True)
        self._logging_in = threading.Lock()
        self._pid = os.getpid()
        self._failure, self._retry_at, self._pauses = "", 0.0, pauses(FIRST_PAUSE_S, LONGEST_PAUSE_S)

    @property
    def is_broken(self) -> bool:
        return self._login.is_over

    @property
    def warning(self) -> str | None:
        return self._login.greeting.warning and f"On {self.shown}: {self._login.greeting.warning}"

    def cluster(self) -> Cluster:
        """What a client needs to know of it. No host has this machine's disk."""
        told = self._login.greeting
        hosts = tuple(
            HostConfig(name=name, transport="local" if transport == "local" else "ssh")
            for name, transport in told.hosts.items()
        )
        return Cluster(name=told.name, state_dir=told.state_dir, shared_disk=False, hosts=hosts)

    def open_socket(self, *, start: bool) -> socket.socket | None:
        if self._pid != os.getpid():  # The threads that serve the login stayed in the parent.
            raise InputError(f"The login to {self.shown} belongs to the parent process. Make a new Client in this one.")
        with self._logging_in:
            if self._login.is_over:
                self._log_in_again()
            login = self._login
        return login.open_socket(start)

    def close(self) -> None:
        if self._pid == os.getpid():
            self._login.close()

    def _log_in_again(self) -> None:
        """Without prompts, which would garble the live view, and with pauses, since servers ban those who hammer."""
        if time.monotonic() < self._retry_at:
            raise Unavailable(self._failure)
        try:
            self._login = _Login(self._destination, self._hello, may_prompt=False)
        except Unavailable as error:
            self._failure = f"The connection to {self.shown} broke; jobs go on. {error}"
            self._retry_at = time.monotonic() + next(self._pauses)
            raise Unavailable(self._failure) from None
        self._pauses = pauses(FIRST_PAUSE_S, LONGEST_PAUSE_S)


class _Login:
    def __init__(self, destination: Destination, hello: Hello, *, may_prompt: bool) -> None:
        self.is_over = False
        self._shown = destination.shown
        self._channels = itertools.count(1)
        self._opening: dict[int, queue.SimpleQueue[tuple[int, bytes]]] = {}
        self._socket, theirs = socket.socketpair()
        self._incoming = self._socket.makefile("rb")
        # ssh keeps our terminal for its prompts, but must outlive Ctrl-C, after which `run` still has a job to cancel.
        command = ["/bin/sh", "-c", 'trap "" INT; exec "$@"', "sh", *destination.ssh_command(may_prompt=may_prompt)]
        with tempfile.TemporaryFile() as errors:
            with theirs:
                self._ssh = subprocess.Popen(command, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=errors)
            try:
                greeting = self._greet(hello)
                if greeting is None:
                    with suppress(subprocess.TimeoutExpired):
                        self._ssh.wait(1)
                    errors.seek(max(0, errors.seek(0, 2) - 4096))
                    raise Unavailable(self._explain(errors.read().decode(errors="replace")))
            except BaseException:
                self._release()
                raise
        self.greeting = greeting
        self._lines = Multiplexer(self._incoming, self._socket.sendall)
        threading.Thread(target=self._listen, name="ssh", daemon=True).start()

    def open_socket(self, start: bool) -> socket.socket | None:
        channel = next(self._channels)
        ours, theirs = socket.socketpair()
        self._lines.attach(channel, theirs)
        threading.Thread(target=self._lines.forward, args=(channel, theirs), daemon=True).start()
        answers = self._opening[channel] = queue.SimpleQueue()
        try:
            self._lines.send(channel, Kind.OPEN_OR_START if start else Kind.OPEN)
            kind, reason = (Kind.CLOSE, b"") if self.is_over else answers.get()
        finally:
            del self._opening[channel]
        if kind == Kind.OPENED:
            return ours
        ours.close()
        if kind == Kind.CLOSE:
            raise Unavailable(f"The connection to {self._shown} broke; jobs go on. Try again.")
        if reason:
            raise Unavailable(f"On {self._shown}: {reason.decode(errors='replace')}")
        return None

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._ssh.terminate()
        self._ssh.wait()

    def _release(self) -> None:
        self.close()
        self._incoming.close()
        self._socket.close()

    def _greet(self, hello: Hello) -> Greeting | None:
        try:
            encoded = msgspec.json.encode(hello)
        except UnicodeEncodeError:
            raise InputError("The name of the cluster file is not valid UTF-8. Rename it.") from None
        deadline = time.monotonic() + LOGIN_S
        self._socket.settimeout(LOGIN_S)
        with suppress(OSError):
            self._socket.sendall(encoded + b"\n")
            while time.monotonic() < deadline and (line := self._incoming.readline(2**22)):
                if MARKER in line:
                    self._socket.settimeout(None)
                    return self._accept(msgspec.json.decode(line.partition(MARKER)[2], type=Greeting))
        return None

    def _accept(self, greeting: Greeting) -> Greeting:
        if greeting.protocol != BRIDGE_PROTOCOL:
            raise Unavailable(
                f"{self._shown} has Workbench {greeting.version}, which this one ({__version__}) cannot talk to. "
                "Install the same version on both."
            )
        if greeting.error is not None:
            raise InputError(f"On {self._shown}: {greeting.error}")
        return greeting

    def _explain(self, complaints: str) -> str:
        said = plain(" ".join(complaints.strip().splitlines()[-2:]))[:400].rstrip(".") or "it gave no reason"
        status, host = self._ssh.returncode, self._shown
        if status is None:
            return f"Workbench on {host} did not answer. Check that no shell rc file there waits for input."
        if status == _SSH_FAILED:
            return f"Cannot log in to {host} ({said}). Check that plain `ssh` gets there."
        if "no command 'bridge'" in complaints:
            return f"Workbench on {host} is too old for --connect. Upgrade it there."
        if status == _NOT_FOUND and "exec: ssh" in complaints:
            return "--connect needs `ssh`. Install OpenSSH's client."
        return (
            f"Cannot run Workbench on {host} ({said}). Install it there, "
            f"or give its path with --remote-program or ${PROGRAM}."
        )

    def _listen(self) -> None:
        self._lines.run(self._answered)
        self.is_over = True
        for channel in list(self._opening):
            self._answered(channel, Kind.CLOSE, b"")
        self._lines.hang_up()
        self._release()

    def _answered(self, channel: int, kind: int, data: bytes) -> None:
        if (answers := self._opening.get(channel)) is not None:
            answers.put((kind, data))
