"""Turns a stream to a bare Python into a stream to a runner. It blocks, so it runs in a thread."""

import errno
import functools
import hashlib
import io
import json
import marshal
import select
import sys
import time
import zipfile
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path

from workbench import runner
from workbench.hosts.transports.stream import LinkFailure, Stream, Unwritable, last_line
from workbench.model.cluster import HostConfig
from workbench.runner.frames import MARKER, Message
from workbench.runner.messages import Facts

DEFAULT_WORK_DIR = "~/.local/state/workbench/hosts"
GREETING_S = 60.0
SKEW_S = 30


_RUNNER = Path(runner.__file__).parent


@functools.cache
def _sources() -> dict[str, str]:
    return {str(path.relative_to(_RUNNER)): path.read_text("utf-8") for path in _RUNNER.rglob("*.py")}


def _bytecode(name: str) -> bytes:
    """It halves the start of each supervisor. A host with another Python passes it over, and compiles the source."""
    module = f"workbench.runner.{name.removesuffix('.py').replace('/', '.')}"
    code = SourceFileLoader(module, str(_RUNNER / name)).get_code(module)
    unchecked = (1).to_bytes(4, "little") + bytes(8)
    # Format 2 gives the same bytes in every run, but has no way to write the slices that 3.14 keeps as constants.
    return MAGIC_NUMBER + unchecked + marshal.dumps(code, 2 if sys.version_info < (3, 14) else marshal.version)


@functools.cache
def runner_archive() -> tuple[str, bytes]:
    """The zipapp's name and bytes. The same installation always gives the same name."""
    members: dict[str, str | bytes] = {"__main__.py": "from workbench_runner.main import main\n\nmain()\n"}
    for name, text in _sources().items():
        if name != "bootstrap.py":
            members[f"workbench_runner/{name}"], members[f"workbench_runner/{name}c"] = text, _bytecode(name)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:  # Not compressed, because some Pythons are built without zlib.
        for name in sorted(members):
            archive.writestr(zipfile.ZipInfo(name), members[name])
    data = buffer.getvalue()
    return f"workbench-{hashlib.sha256(data).hexdigest()[:16]}.pyz", data


def start_runner(stream: Stream, config: HostConfig, store_id: str) -> tuple[Facts, bytes]:
    """Return the host's facts, and any bytes that came after them."""
    name, archive = runner_archive()
    environment = "delegated" if config.delegated else "minimal" if config.transport == "local" else "login"
    work_dir = config.work_dir or DEFAULT_WORK_DIR
    arguments = (
        MARKER.decode(),
        work_dir,
        f"{store_id}/{config.name}",
        name,
        len(archive),
        environment,
        2 * GREETING_S,
    )
    greeting = _Greeting(stream)
    message = greeting.exchange(f"exec({_sources()['bootstrap.py']!a});boot(*{arguments!a})\n".encode())
    if message["step"] == "send":
        message = greeting.exchange(archive)
    if message["step"] == "old":
        raise LinkFailure(f"python3 there is {message['version']}: put Python 3.8 or newer first on the host's PATH")
    if message["step"] == "unwritable":
        raise Unwritable(message["folder"], message["why"], is_denied=message["errno"] == errno.EACCES)
    message["facts"]["warnings"] += clock_warnings(message["facts"].get("clock", time.time()))
    return message["facts"], greeting.unread


def clock_warnings(hosts_clock: float) -> list[str]:
    ahead_s = round(hosts_clock - time.time())
    if abs(ahead_s) < SKEW_S:
        return []
    return [
        f"its clock is {abs(ahead_s)} s {'ahead of' if ahead_s > 0 else 'behind'} the controller's. Limits and "
        "bookings still hold, but times in logs and on files will mislead: run `timedatectl set-ntp true` on both"
    ]


class _Greeting:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._deadline = time.monotonic() + GREETING_S
        self.unread = b""

    def exchange(self, data: bytes) -> Message:
        """Send, then return the next marked line, passing over whatever the shell prints."""
        with suppress(OSError):  # What the host said before it hung up explains more.
            self._stream.write(data)
        while True:
            line, newline, rest = self.unread.partition(MARKER)[2].partition(b"\n")
            if newline:
                self.unread = rest
                message: Message = json.loads(line)
                return message
            self.unread = self.unread[-(1 << 16) :] + self._read()

    def _read(self) -> bytes:
        poll = select.poll()
        poll.register(self._stream.fileno(), select.POLLIN)
        left_s = self._deadline - time.monotonic()
        if left_s <= 0 or not poll.poll(left_s * 1000):
            raise LinkFailure(
                f"logged in, but the runner was silent for {GREETING_S:.0f} s: "
                "check that the host's disk answers and that no shell rc file waits for input"
            )
        data = self._stream.read()
        if data == b"":
            raise LinkFailure(self._explain_exit())
        return data or b""

    def _explain_exit(self) -> str:
        complaints = self._stream.complaints()
        for line in complaints.lower().splitlines():
            if "python3" in line and any(sign in line for sign in ("not found", "unknown command", "no such file")):
                return "python3 was not found: install Python 3.8 or newer, on the PATH that `ssh HOST COMMAND` gets"
        said = last_line(complaints) or last_line(self.unread.decode(errors="replace")) or "it gave no reason"
        return f"the runner did not start ({said}): check that `ssh HOST python3 -V` works"
