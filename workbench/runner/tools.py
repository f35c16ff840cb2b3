"""Runs the programs that prepare a task, such as uv or Podman, while its supervisor goes on hearing orders."""

from __future__ import annotations

import errno
import os
import re
import signal
import subprocess
import time
from contextlib import suppress
from typing import Callable, Generator, Mapping, Sequence

from . import processes
from .files import eviction, manifests
from .files.preparations import Holds, PreparationFailed, Steps
from .files.sandbox import Ask, Source, Tree
from .records import Folder, Record

_LOOK_S = 0.5
_KEPT_BYTES = 16 << 10
_REASON_LINES = 8
_DECORATION = re.compile(r"Using Python .* environment at: .*|\x1b\[[0-9;?]*[A-Za-z]|[×│├╰─▶]")


class ToolFailed(PreparationFailed):
    def __init__(self, what: str, output: str) -> None:
        lines = [" ".join(line.split()) for line in _DECORATION.sub("", output).splitlines() if line.strip()]
        super().__init__(f"{what}: {' '.join(lines[-_REASON_LINES:])[-1200:]}")
        self.output = output


class Workshop:
    """What the preparations of one attempt work with."""

    def __init__(self, folder: Folder, record: Record, holds: Holds, ask: Ask, tell: Callable[[], None]) -> None:
        self._ask = ask
        self.folder, self.record, self.holds = folder, record, holds
        self.hidden: list[str] = []
        """Passwords, which no output may show."""
        self._tell = tell
        self._doing = ""

    def obtain(
        self, key: str, doing: str, make: Callable[[str], Steps], is_sound: Callable[[str], bool] = os.path.isdir
    ) -> Generator[float | None, None, str]:
        """As `Holds.obtain`. The task shows `doing` for as long as it waits, whoever does the work."""
        steps, outer = self.holds.obtain(key, make, is_sound), self._doing
        self._doing = doing = doing or outer
        try:
            pause_s = next(steps)
        except StopIteration as done:
            self._doing = outer
            return str(done.value)
        try:
            self._show(doing)
            yield pause_s
            return (yield from steps)
        finally:
            steps.close()
            self._doing = outer
            if not outer:
                self.record.pop("preparing", None)

    def unpack(self, manifest: str, into: str) -> Steps:
        source = Source(self.folder, manifest, self._ask)
        entries = yield from source.entries()
        size = sum(each.get("size", 0) for each in entries)
        if self._ask is None:
            self.folder.check_room(size)
        else:
            eviction.make_room(self.folder, size, lambda: manifests.hashes(entries))
        yield from Tree(source, into, int(time.time())).write(entries)
        for entry in entries if self._ask else ():  # A large file is not kept twice.
            for digest, _ in entry.get("chunks", ()):
                with suppress(FileNotFoundError):
                    os.unlink(self.folder.content(digest))

    def carried(self, manifest: str) -> Generator[float | None, None, str]:
        """The folder of something that came from the client."""
        return self.obtain(f"carried-{manifest[:32]}", "", lambda into: self.unpack(manifest, into))

    def run(
        self, what: str, words: Sequence[str], env: Mapping[str, str], cwd: str = "/"
    ) -> Generator[float | None, None, str]:
        """Return its last output, or raise ToolFailed, which says `what` went wrong."""
        path = self.folder.attempt(self.record["key"], "tool")
        with open(path, "w+b") as log:
            os.unlink(path)
            marked = {**env, "WORKBENCH_SANDBOX": self.record["sandbox"]}  # By this, strays are found after a crash.
            child = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=marked, cwd=cwd, start_new_session=True
            )
            try:
                while child.poll() is None:
                    yield _LOOK_S
                    lines = _DECORATION.sub("", self._tail(log.fileno())).strip().splitlines()
                    if lines and child.poll() is None:
                        self._show(f"{self._doing}: {lines[-1].strip()[:200]}")
            finally:
                _end_all(child)
            if child.returncode and (trouble := self.folder.trouble() or _no_room_in(self._tail(log.fileno()))):
                raise ValueError(trouble)  # It is no fault of the inputs, so the task may be tried again.
            if child.returncode:
                raise ToolFailed(what, self._tail(log.fileno()) or f"{words[0]} gave the status {child.returncode}")
            return self._tail(log.fileno())

    def log(self, text: str) -> None:
        with suppress(OSError), open(self.folder.attempt(self.record["key"], "stderr"), "a", errors="replace") as file:
            file.write(text)

    def _tail(self, descriptor: int) -> str:
        start = max(0, os.fstat(descriptor).st_size - _KEPT_BYTES)
        text = os.pread(descriptor, _KEPT_BYTES, start).decode(errors="replace")
        text = text.partition("\n")[2] if start else text
        for secret in filter(None, self.hidden):
            text = text.replace(secret, "****")
        return text

    def _show(self, text: str) -> None:
        if self.record.get("preparing") != text:
            self.record["preparing"] = text
            self._tell()


def _no_room_in(output: str) -> str | None:
    """A tool may have cleared up before it exits."""
    words = " ".join(output.lower().split())
    return next((each for each in map(os.strerror, (errno.ENOSPC, errno.EDQUOT)) if each.lower() in words), None)


def _end_all(child: subprocess.Popen[bytes]) -> None:
    """A compiler or a daemon that the tool started must not be taken for part of the task."""
    child.kill()
    child.wait()
    with suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                processes.signal_descendants(signal.SIGKILL)
                time.sleep(0.005)
