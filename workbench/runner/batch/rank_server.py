"""The main process of a batch job's rank on its other hosts: it runs the copies that `srun` sends there."""

from __future__ import annotations

import os
import signal
import subprocess
import threading
import time
from contextlib import suppress

from .. import limits
from ..frames import Message
from . import pmi, relay, step_gpus
from .step import locate

_STREAMS = ("out", "err")
_CHUNK_BYTES = 256 << 10
_LOOK_S = 0.05
_OF_THIS_HOST = ("WORKBENCH_", "CUDA_VISIBLE_DEVICES", "NODE_RANK", "SLURMD_NODENAME", "SLURM_JOB_GPUS")


def hold(name: str, place: str) -> None:
    server, asked_to_leave, may_leave = _RankServer(place), threading.Event(), threading.Event()

    def consider_leaving() -> None:
        if asked_to_leave.is_set() and not server.copies:  # Until then `srun` is fetching their last words.
            may_leave.set()

    def leave(*_: object) -> None:
        asked_to_leave.set()
        consider_leaving()

    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, leave)
    relay.listen(name, server.answer, consider_leaving)
    while not may_leave.wait(1):
        pass


class _Copy:
    """Its output goes to files, so that it never waits for the controller."""

    def __init__(self, path: str, start: Message) -> None:
        self.paths = [f"{path}.{stream}" for stream in _STREAMS]
        self.signals_seen = self.answers_seen = 0
        self.line = pmi.Line() if "PMI_RANK" in start["env"] else None
        self._said = ""
        self._has_spoken = threading.Event()
        self._child: subprocess.Popen[bytes] | None = None
        self._failure = 1
        with open(self.paths[0], "ab") as out, open(self.paths[1], "ab") as err:
            try:
                with limits.passing_on(start.get("umask"), start.get("limits", {})):
                    self._child = _start(start, out.fileno(), err.fileno(), self.line)
                limits.limit_cpu(self._child.pid, start.get("limits", {}))
            except OSError as error:
                self._failure = error.errno or 1
                err.write(os.fsencode(f"srun: error: {error.filename}: {error.strerror} on {_host()}\n"))
        if self.line:
            self.line.listen(self._hear)

    def _hear(self, text: str) -> None:
        self._said += text
        self._has_spoken.set()

    def status(self) -> int | None:
        return self._child.poll() if self._child else self._failure

    def send(self, number: int) -> None:
        if self._child and self.status() is None:
            with suppress(OSError):
                os.killpg(self._child.pid, number)

    def message(self, offsets: list[int], heard: int) -> relay.Answer:
        deadline = time.monotonic() + relay.POLL_S
        while True:
            status = self.status()  # First, so that no output comes after the end.
            out, err = map(_read_from, self.paths, offsets)
            self._has_spoken.clear()
            said = self._said[heard:]
            if out or err or said or status is not None or time.monotonic() >= deadline:
                is_all = max(len(out), len(err)) < _CHUNK_BYTES
                return {"out_bytes": len(out), "pmi": said, "status": status if is_all else None}, out + err
            self._has_spoken.wait(_LOOK_S)


class _RankServer:
    def __init__(self, place: str) -> None:
        self.copies: dict[str, _Copy] = {}
        self._place = place
        self._forgotten: set[str] = set()
        self._lock = threading.Lock()

    def answer(self, call: Message) -> relay.Answer:
        name = call["copy"]
        with self._lock:
            if "start" in call and name not in self.copies and name not in self._forgotten:
                try:
                    self.copies[name] = _Copy(f"{self._place}/{name}", call["start"])
                except OSError as error:
                    return {"gone": f"cannot keep output on {_host()}: {error.strerror}"}, b""
            copy = self.copies.get(name)
            if copy is None:
                return {"gone": "it has ended"}, b""
            if call.get("signal") and call["count"] > copy.signals_seen:
                copy.signals_seen = call["count"]
                copy.send(call["signal"])
            if call.get("tell") and copy.line and call["count"] > copy.answers_seen:
                copy.answers_seen = call["count"]
                copy.line.tell(call["tell"])
            if call.get("forget"):
                self._forgotten.add(name)
                for path in self.copies.pop(name).paths:
                    os.unlink(path)
        return copy.message(call["offsets"], call.get("heard", 0)) if "offsets" in call else ({}, b"")


def _host() -> str:
    return os.environ["WORKBENCH_HOST"]


def _read_from(path: str, offset: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(offset)
        return file.read(_CHUNK_BYTES)


def _start(start: Message, out: int, err: int, line: pmi.Line | None) -> subprocess.Popen[bytes]:
    sandbox, their_bin = os.environ["WORKBENCH_SANDBOX"], start["env"].get("WORKBENCH_SLURM_BIN", "")

    def here(text: str) -> str:
        """Each host has its own copy of the staged files, the environment and Slurm's commands."""
        text = text.replace(start["sandbox"], sandbox)
        if theirs := start["env"].get("WORKBENCH_ENVIRONMENT"):
            text = text.replace(theirs, os.environ.get("WORKBENCH_ENVIRONMENT", theirs))
        return text.replace(their_bin, os.environ.get("WORKBENCH_SLURM_BIN", their_bin)) if their_bin else text

    env = {name: here(value) for name, value in start["env"].items()}
    env.update({name: value for name, value in os.environ.items() if name.startswith(_OF_THIS_HOST)})
    env.update(step_gpus.variables(start.get("gpus")), **({"PMI_FD": str(line.descriptor)} if line else {}))
    for name, fallback in (("TMPDIR", "/tmp"), ("HOME", "/")):
        if name in env and not os.path.isdir(env[name]):
            env[name] = fallback
    folder = env["PWD"] = here(start["folder"])
    if not os.path.isdir(folder):
        os.write(err, os.fsencode(f"srun: {_host()} has no folder {folder}, so the copy starts in {sandbox}\n"))
        folder = env["PWD"] = sandbox
    command = locate(list(map(here, start["command"])), env)
    with open(os.path.join(folder, here(start["input"])), "rb") as stdin:
        return subprocess.Popen(
            command,
            env=env,
            cwd=folder,
            stdin=stdin,
            stdout=out,
            stderr=err,
            start_new_session=True,
            pass_fds=[line.descriptor] if line else [],
        )
