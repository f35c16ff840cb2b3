"""The CPUs and memory that this account's control groups allow, as in a container or under a systemd slice."""

from __future__ import annotations

import math
import os
from typing import Iterator

from ..processes import read_proc


def limits(mount: str = "/sys/fs/cgroup", membership: bytes | None = None) -> tuple[float, float]:
    """Whole CPUs and MiB, each infinite if nothing limits it. Both versions of cgroups are read."""
    cpus = mem_mb = math.inf
    for folder in _groups(mount, read_proc("self/cgroup") if membership is None else membership):
        quota = _numbers(folder, "cpu.max") or _numbers(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(quota) == 2:
            cpus = min(cpus, math.ceil(quota[0] / quota[1]))
        for most_bytes in _numbers(folder, "memory.max") or _numbers(folder, "memory.limit_in_bytes"):
            mem_mb = min(mem_mb, most_bytes >> 20)
    return cpus, mem_mb


def _groups(mount: str, membership: bytes) -> Iterator[str]:
    """Each group and all above it. A container sees its own group at the top, whatever the path says."""
    for line in os.fsdecode(membership).splitlines():
        _, controllers, path = line.split(":", 2)
        parts = [part for part in path.split("/") if part]
        for controller in {"", "cpu", "memory"}.intersection(controllers.split(",")):
            for depth in range(len(parts) + 1):
                yield os.path.join(mount, controller, *parts[:depth])


def _numbers(folder: str, *names: str) -> list[int]:
    """`max` and -1, which mean no limit, are left out."""
    words: list[str] = []
    for name in names:
        try:
            with open(f"{folder}/{name}") as file:
                words += file.read().split()
        except OSError:
            return []
    return [int(word) for word in words if word.isdecimal()]
