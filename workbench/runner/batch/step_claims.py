"""What the running steps of a job hold. Their `srun`s all run on its first host, and keep one file between them."""

from __future__ import annotations

import errno
import json
import os
import socket
import time
from contextlib import contextmanager
from typing import Callable, Dict, Iterator, NamedTuple

from .. import processes
from ..sockets import address, socket_name


class Share(NamedTuple):
    """Of one host."""

    cpus: int
    gpus: list[int]
    """By their places among the job's GPUs there."""


Shares = Dict[int, Share]
"""By the host's place in the job's list."""


def claim(place: str, choose: Callable[[Shares], Shares | None]) -> int | None:
    """Hold, until this process ends, what `choose` takes given what is in use. Return the step's id, if it took any."""
    path = f"{place}/steps"
    with _alone(place):
        try:
            with open(path, encoding="utf-8") as file:
                step_id, steps = json.load(file)
        except FileNotFoundError:
            step_id, steps = 0, []
        steps = [step for step in steps if _started(step["pid"]) == step["started"]]
        used: Shares = {}
        for node, cpus, gpus in (share for step in steps for share in step["shares"]):
            before = used.get(node, Share(0, []))
            used[node] = Share(before.cpus + cpus, before.gpus + gpus)
        taken = choose(used)
        if taken is None:
            return None
        shares = [[node, *share] for node, share in taken.items()]
        steps.append({"pid": os.getpid(), "started": _started(os.getpid()), "shares": shares})
        with open(f"{path}.partial", "w", encoding="utf-8") as file:
            json.dump([step_id + 1, steps], file)
        os.rename(f"{path}.partial", path)
        return int(step_id)


def _started(pid: int) -> int | None:
    process = processes.look_at(pid)
    return process.started_ticks if process else None


@contextmanager
def _alone(place: str) -> Iterator[None]:
    """A socket's name serves as the lock, since the folder may be on a network disk that has none."""
    with socket.socket(socket.AF_UNIX) as lock:
        while True:
            try:
                lock.bind(address(socket_name(place, "steps")))
                break
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
                time.sleep(0.01)
        yield
