"""Run one handed-over attempt on a node of another scheduler, and record how it ended."""

from __future__ import annotations

import math
import os
import select
import signal
import socket
import time
from contextlib import suppress
from typing import cast

from .. import processes
from ..discovery import network
from ..messages import SCRIPT_WARNING, SLURMS_OWN, Launch
from ..records import Folder, ending
from ..subreaper import become_subreaper, wake_on_child_exit
from ..tasks.attempt import Attempt
from .login import read_handover

_LONGEST_WAIT_S = 3600.0
_NOTICE_S = 3.0
_OF_THE_GANG = ("MASTER_ADDR", "MASTER_PORT", "WORKBENCH_HOSTS")


class _WrappedAttempt(Attempt):
    """The other scheduler signals the task's processes itself, and this one with them, in no fixed order."""

    _can_ask_for_content = False
    """No link reaches the node. So it also evicts and consumes nothing, which jobs in that queue may be counting on."""
    is_asked_to_stop = _is_warning_due = False
    _paused_at: float | None = None
    _continued_at = -math.inf

    def heed_signals(self, is_script: bool) -> None:
        for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP, signal.SIGINT, SCRIPT_WARNING) * is_script:
            signal.signal(number, self._pass_on)
        for number in (signal.SIGTERM, signal.SIGTSTP, signal.SIGCONT):
            signal.signal(number, self._on_signal)

    def _pass_on(self, number: int, _frame: object) -> None:
        """To Slurm this process is the batch script."""
        if number == SCRIPT_WARNING and self._warning:
            self._is_warning_due = True
        elif number != SCRIPT_WARNING and self._pid and self._exit_code is None:
            processes.send([self._pid], number)

    def _warn_at(self) -> float:
        return 0.0 if self._warning and self._is_warning_due else super()._warn_at()

    def _on_signal(self, number: int, _frame: object) -> None:
        now = time.monotonic()
        if number == signal.SIGTERM:
            is_its_doing = self._cause is None or (self._cause == "exited" and now < self._continued_at + _NOTICE_S)
            self.is_asked_to_stop, self._cause = True, "stopped" if is_its_doing else self._cause
        elif number == signal.SIGTSTP:
            self._paused_at = now
        else:  # Time spent suspended does not count against the limit.
            self._used_s -= now - (self._paused_at or now)
            self._paused_at, self._continued_at = None, now

    def _end(self, cause: str, detail: str | None = None, fault: str | None = None) -> None:
        """A task that exits on SIGTERM has not succeeded, whatever its code. SIGCONT is the sign that one is coming."""
        while cause == "exited" and self._cause != "stopped" and time.monotonic() < self._continued_at + _NOTICE_S:
            time.sleep(0.01)
        super()._end("stopped" if self._cause == "stopped" else cause, detail, fault)


def run_wrapped(root: str, name: str, place: str, node: str) -> int:
    """`place` picks the attempt from the handover. Return its exit code, for the other scheduler's own books.

    A rank returns 0 once its end is recorded, so that the other ranks are stopped by us, with time to shut down.
    """
    folder = Folder(root)
    handover = read_handover(folder, name)
    own, found = handover["attempts"][place], dict(os.environ)
    env = {**handover["launch"]["env"], **own["env"], "WORKBENCH_HOST": node}
    is_script = handover["job"]["is_script"]
    if "image" in handover["launch"]:  # A container inherits nothing.
        env = {**{name: value for name, value in found.items() if name.startswith(SLURMS_OWN)}, **env}
    if not is_script:
        env["CUDA_VISIBLE_DEVICES"] = found.get("CUDA_VISIBLE_DEVICES", "")
    is_rank = "WORKBENCH_RANK" in env
    env.update({each: found[each] for each in _OF_THE_GANG if is_rank and each in found})
    env.update({f"PET_{each}": env[each] for each in ("MASTER_ADDR", "MASTER_PORT") if f"PET_{each}" in env})
    launch = cast(Launch, {**handover["launch"], **own, "env": env})
    become_subreaper()
    wake, attempt = wake_on_child_exit(), _WrappedAttempt(launch, folder, found, lambda: None)
    attempt.heed_signals(is_script)
    if not attempt.begin({"node": node}):
        return 0  # It was cancelled, or this is a second start of the same job.
    for key in handover["holders"]:
        with suppress(FileExistsError):
            folder.claim({"key": key, "state": "starting", "claimed": time.time(), "node": node})
    while not attempt.ended:
        if select.select([wake], [], [], min(attempt.wait_s(), _LONGEST_WAIT_S))[0]:
            os.read(wake, 4096)
        if attempt.is_asked_to_stop:
            attempt.is_asked_to_stop = False
            attempt.obey({"op": "stop", "grace_s": launch["grace_s"]})
        attempt.advance()
    exit_code = attempt.record["exit_code"]
    for key in handover["holders"]:
        folder.write_end(
            key,
            {**(ending("exited", 0) if exit_code == 0 else ending("stopped")), "started": attempt.record["started"]},
        )
    if is_rank and attempt.recorded and not handover["holders"]:
        return 0
    return 1 if exit_code is None else int(exit_code)


def print_meeting_point() -> None:
    """An address and a free port of this node, for a gang's ranks."""
    print(socket.gethostname(), network.free_port([]))
