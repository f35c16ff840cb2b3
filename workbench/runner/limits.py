"""The umask and soft limits that a batch script takes from its submitter, and a step from its `srun`."""

from __future__ import annotations

import os
import resource
from contextlib import contextmanager, suppress
from typing import Iterator, Mapping

NAMES = ("AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "RSS", "STACK")


def own_umask() -> int:
    with suppress(OSError), open("/proc/self/status", "rb") as file:  # Unlike os.umask, this is safe beside threads.
        for line in file:
            if line.startswith(b"Umask:"):
                return int(line.split()[1], 8)
    mask = os.umask(0o077)
    os.umask(mask)
    return mask


def own_limits() -> dict[str, int]:
    """By name. -1 is no limit."""
    softs = {name: resource.getrlimit(getattr(resource, f"RLIMIT_{name}"))[0] for name in NAMES}
    return {name: -1 if soft == resource.RLIM_INFINITY else soft for name, soft in softs.items()}


def _within_hard(name: str, soft: int) -> tuple[int, tuple[int, int]]:
    kind = getattr(resource, f"RLIMIT_{name}")
    hard = resource.getrlimit(kind)[1]
    return kind, (soft if hard == -1 or 0 <= soft <= hard else hard, hard)


@contextmanager
def passing_on(umask: int | None, limits: Mapping[str, int]) -> Iterator[None]:
    """For the files and children that are made meanwhile. Call `limit_cpu` for each child."""
    former_mask, former = None if umask is None else os.umask(umask), []
    try:
        for kind, pair in (_within_hard(name, soft) for name, soft in limits.items() if name != "CPU"):
            former.append((kind, resource.getrlimit(kind)))
            resource.setrlimit(kind, pair)
        yield
    finally:
        for kind, pair in former:
            resource.setrlimit(kind, pair)
        if former_mask is not None:
            os.umask(former_mask)


def limit_cpu(pid: int, limits: Mapping[str, int]) -> None:
    """This one is set from outside, since the parent may have used more time than that already."""
    if "CPU" in limits:
        with suppress(OSError):
            resource.prlimit(pid, *_within_hard("CPU", limits["CPU"]))
