"""Run one handed-over attempt on a node of another scheduler, and record how it ended."""

from __future__ import annotations

import os
import select
import signal
import socket
import time
from contextlib import suppress
from typing import cast

from . import network
from .attempt import Attempt
from .login import read_handover
from .messages import Launch
from .records import Folder, ending
from .supervisor import become_subreaper, wake_on_child_exit

_LONGEST_WAIT_S = 3600.0


def guest(root: str, name: str, place: str, node: str) -> int:
    """`place` picks the attempt from the handover. Return its exit code, for the other scheduler's own books."""
    folder = Folder(root)
    handover = read_handover(folder, name)
    own, found = handover["attempts"][place], dict(os.environ)
    env = {**handover["launch"]["env"], **own["env"], "WORKBENCH_HOST": node}
    env["CUDA_VISIBLE_DEVICES"] = found.get("CUDA_VISIBLE_DEVICES", "")
    env.update(
        {
            name: found[name]
            for name in ("MASTER_ADDR", "MASTER_PORT", "WORKBENCH_HOSTS")
            if "WORKBENCH_RANK" in env and name in found
        }
    )
    launch = cast(Launch, {**handover["launch"], **own, "env": env})
    become_subreaper()
    wake, asked_to_stop = wake_on_child_exit(), []
    signal.signal(signal.SIGTERM, lambda *_: asked_to_stop.append(True))
    attempt = Attempt(launch, folder, found, lambda: None)
    if not attempt.begin({"node": node}):
        return 0  # It was cancelled, or this is a second start of the same job.
    for key in handover["holders"]:
        with suppress(FileExistsError):
            folder.claim({"key": key, "state": "starting", "claimed": time.time(), "node": node})
    while not attempt.ended:
        if select.select([wake], [], [], min(attempt.wait_s(), _LONGEST_WAIT_S))[0]:
            os.read(wake, 4096)
        if asked_to_stop:
            asked_to_stop.clear()
            attempt.obey({"op": "stop", "grace_s": launch["grace_s"]})
        attempt.advance()
    exit_code = attempt.record["exit_code"]
    for key in handover["holders"]:
        folder.write_end(
            key,
            {**(ending("exited", 0) if exit_code == 0 else ending("stopped")), "started": attempt.record["started"]},
        )
    return 1 if exit_code is None else int(exit_code)


def print_meeting_point() -> None:
    """An address and a free port of this node, for a gang's ranks."""
    print(socket.gethostname(), network.free_port([]))
