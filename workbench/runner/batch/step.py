"""Runs the copies that one `srun` asks for, and waits for them."""

from __future__ import annotations

import io
import math
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from typing import IO, NamedTuple

from . import open_mpi, pmi, step_gpus
from .remote_copy import RemoteCopy

_GRACE_S = 5.0
_DRAIN_S = 2.0
_LOOK_FOR_MPI_S = 20.0
_FORWARDED = (
    *(signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM),
    *(signal.SIGABRT, signal.SIGCONT, signal.SIGTSTP, signal.SIGURG, signal.SIGWINCH, signal.SIGXCPU),
    *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
)
_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGWINCH)


class Copy(NamedTuple):
    rank: int
    node: int
    """The place of its host in the job's list. The script runs on 0."""
    command: list[str]
    env: dict[str, str]
    files: dict[str, str]
    """By input, output and error."""
    gpus: list[int] | None
    """The places of those that it sees, among the job's on its host. None is all."""


class Settings(NamedTuple):
    folder: str | None
    label: bool
    kill_on_bad_exit: bool
    wait_s: int | None
    """How long the other copies may go on after the first has ended."""
    time_s: int | None
    append: bool
    has_pmi: bool
    has_terminal: bool = False
    """The first copy takes over the terminal of `srun`."""


def run_step(copies: list[Copy], settings: Settings) -> int:
    """The highest exit code of the copies, with 128 + N for signal N."""
    step = _Step(settings, copies)
    for number in _FORWARDED:
        signal.signal(number, lambda received, _: step.send(received))
    for copy in sorted(copies, key=lambda copy: copy.node):
        try:
            step.start(copy)
        except OSError as error:
            step.send(signal.SIGKILL)
            print(f"srun: error: {error.filename or copy.command[0]}: {error.strerror}", file=sys.stderr)
            return error.errno or 1
    return step.wait()


def locate(command: list[str], env: dict[str, str]) -> list[str]:
    """Slurm looks in the current folder too."""
    if "/" in command[0] or any(os.path.isfile(f"{each}/{command[0]}") for each in os.get_exec_path(env)):
        return command
    return [f"./{command[0]}", *command[1:]]


class _Step:
    def __init__(self, settings: Settings, copies: list[Copy]) -> None:
        self._settings = settings
        self._width = len(str(len(copies) - 1))
        self._size = len(copies)
        self._world = pmi.World([copy.node for copy in copies])
        self._has_open_mpi = False
        self._alive: dict[int, subprocess.Popen[bytes] | RemoteCopy] = {}
        self._ends: queue.Queue[tuple[int, int]] = queue.Queue()
        self._files: dict[str, int] = {}
        self._labellers: list[threading.Thread] = []
        self._writing = threading.Lock()

    def start(self, copy: Copy) -> None:
        if self._settings.has_pmi:
            copy.env.update(PMI_RANK=str(copy.rank), PMI_SIZE=str(self._size))
        out = self._output(copy.files["output"]) if "output" in copy.files else 1
        err = self._output(copy.files["error"]) if "error" in copy.files else out if "output" in copy.files else 2
        child = self._start_there(copy, out, err) if copy.node else self._start_here(copy, out, err)
        self._alive[copy.rank] = child
        threading.Thread(target=lambda: self._ends.put((copy.rank, child.wait())), daemon=True).start()

    def _start_there(self, copy: Copy, out: int, err: int) -> RemoteCopy:
        def write(stream: int, data: bytes) -> None:
            with suppress(OSError):  # Its end must be heard even if its output has nowhere to go.
                for piece in io.BytesIO(data) if self._settings.label else [data]:
                    self._write(copy.rank, piece, (out, err)[stream])

        folder, source = os.path.abspath(self._settings.folder or "."), copy.files.get("input", os.devnull)
        start = {"command": copy.command, "env": copy.env, "folder": folder, "input": source, "gpus": copy.gpus}
        remote = RemoteCopy(copy.node, start, write, partial(self._world.heard, copy.rank))
        self._world.tell[copy.rank] = remote.tell
        return remote

    def _start_here(self, copy: Copy, out: int, err: int) -> subprocess.Popen[bytes]:
        source = copy.files.get("input", os.devnull if copy.rank else None)
        stdin, label = None if source is None else os.open(source, os.O_RDONLY), self._settings.label
        line, env = pmi.Line() if self._settings.has_pmi else None, {**copy.env, **step_gpus.variables(copy.gpus)}
        child = subprocess.Popen(
            locate(copy.command, env),
            env={**env, "PMI_FD": str(line.descriptor)} if line else env,
            pass_fds=[line.descriptor] if line else [],
            cwd=self._settings.folder,
            stdin=stdin,
            stdout=subprocess.PIPE if label else out,
            stderr=subprocess.PIPE if label else err,
            # So that a signal reaches what the copy has started, too.
            start_new_session=copy.rank > 0 or not self._settings.has_terminal,
        )
        if line:
            self._world.tell[copy.rank] = line.tell
            line.listen(partial(self._world.heard, copy.rank))
        if stdin is not None:
            os.close(stdin)
        for pipe, target in ((child.stdout, out), (child.stderr, err)) if label else ():
            self._labellers.append(threading.Thread(target=self._label, args=(copy.rank, pipe, target), daemon=True))
            self._labellers[-1].start()
        return child

    def send(self, number: int) -> None:
        for rank, child in list(self._alive.items()):
            if isinstance(child, RemoteCopy):
                child.send(number)
            elif rank == 0 and self._settings.has_terminal:
                if number not in _FROM_THE_KEYBOARD:
                    child.send_signal(number)
            else:
                with suppress(OSError):
                    os.killpg(child.pid, number)

    def wait(self) -> int:
        settings, worst, next_signal = self._settings, 0, signal.SIGTERM
        stop_at = time.monotonic() + (settings.time_s or math.inf)
        look_until = time.monotonic() + _LOOK_FOR_MPI_S * (self._size > 1)
        while self._alive:
            if self._world.failure and next_signal == signal.SIGTERM:
                code, reason = self._world.failure
                print(f"srun: error: {reason}", file=sys.stderr)
                worst, stop_at = worst or code, 0.0
                next_signal = signal.SIGKILL
            is_looking = time.monotonic() < look_until and not self._has_open_mpi
            if is_looking:
                self._look_for_open_mpi()
            try:
                pause_s = min(0.02 if is_looking else 0.5, max(0.0, stop_at - time.monotonic()))
                rank, status = self._ends.get(timeout=pause_s)
            except queue.Empty:
                if time.monotonic() >= stop_at:
                    self.send(next_signal)
                    next_signal, stop_at = signal.SIGKILL, time.monotonic() + _GRACE_S
                continue
            del self._alive[rank]
            self._world.ended(rank)
            code = 128 - status if status < 0 else status
            if code:
                print(f"srun: error: task {rank}: exited with exit code {code}", file=sys.stderr)
            if not (worst and next_signal == signal.SIGKILL):  # The copies that we stopped must not hide the cause.
                worst = max(worst, code)
            if next_signal == signal.SIGTERM:
                left_s = 0 if code and settings.kill_on_bad_exit else settings.wait_s or math.inf
                stop_at = min(stop_at, time.monotonic() + left_s)
        deadline = time.monotonic() + _DRAIN_S
        for labeller in self._labellers:
            labeller.join(max(0.0, deadline - time.monotonic()))
        if worst and self._has_open_mpi and not self._world.was_used:
            print(f"srun: if MPI_Init failed: {open_mpi.ADVICE}", file=sys.stderr)
        return worst

    def _look_for_open_mpi(self) -> None:
        """An interpreter loads it later, so the program's file does not tell."""
        first = next(iter(self._alive.values()))
        self._has_open_mpi = not isinstance(first, RemoteCopy) and open_mpi.is_loaded(first.pid)

    def _output(self, path: str) -> int:
        if path not in self._files:
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if self._settings.append else os.O_TRUNC)
            self._files[path] = os.open(path, flags, 0o666)
        return self._files[path]

    def _label(self, rank: int, pipe: IO[bytes], target: int) -> None:
        with pipe, suppress(BrokenPipeError):
            for line in pipe:
                self._write(rank, line, target)

    def _write(self, rank: int, data: bytes, target: int) -> None:
        if self._settings.label:
            data = b"%*d: %s" % (self._width, rank, data if data.endswith(b"\n") else data + b"\n")
        with self._writing:
            while data:
                data = data[os.write(target, data) :]
