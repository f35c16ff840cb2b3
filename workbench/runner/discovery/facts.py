"""What a host has, and how much of it is in use."""

from __future__ import annotations

import glob
import os
import pwd
import sys
import time

from ..messages import Facts, GpuSurvey, Sample
from ..processes import read_proc, user_name
from . import cgroups, network

_LOW_DISK_MB = 1024


def discover(root: str, known_warnings: list[str], gpus: GpuSurvey) -> Facts:
    system, (most_cpus, most_mem_mb) = os.uname(), cgroups.limits()
    return {
        "cpus": int(min(len(os.sched_getaffinity(0)), most_cpus)),
        "mem_mb": int(min(_memory_mb()["MemTotal"], most_mem_mb)),
        "attributes": {
            "hostname": system.nodename,
            "arch": system.machine,
            "os": system.sysname.lower(),
            "python": ".".join(map(str, sys.version_info[:3])),
        },
        "pid": os.getpid(),
        "gpus": gpus,
        "network": network.identity(),
        "ssh_address": network.ssh_address(),
        "warnings": [*known_warnings, *warnings(root)],
        "clock": time.time(),
        "account": user_name(os.getuid()),
    }


def warnings(root: str) -> list[str]:
    return [*logout_warnings(), *_disk_warnings(root)]


def _memory_mb() -> dict[str, int]:
    rows = (line.split() for line in read_proc("meminfo").decode().splitlines())
    return {row[0].rstrip(":"): int(row[1]) >> 10 for row in rows if len(row) == 3}


def logout_warnings(etc: str = "/etc/systemd", lingering: str = "/var/lib/systemd/linger") -> list[str]:
    settings = {}
    for path in [f"{etc}/logind.conf", *sorted(glob.glob(f"{glob.escape(etc)}/logind.conf.d/*.conf"))]:
        try:
            with open(path, errors="replace") as file:
                settings.update({name.strip(): value.strip() for name, _, value in (x.partition("=") for x in file)})
        except OSError:
            continue
    if settings.get("KillUserProcesses", "no").lower() not in ("yes", "true", "on", "1"):
        return []
    try:
        user = pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return []
    if user in settings.get("KillExcludeUsers", "root").split() or os.path.exists(f"{lingering}/{user}"):
        return []
    return [
        "logind has KillUserProcesses=yes, so tasks may be killed when the SSH link closes: "
        f"run `loginctl enable-linger {user}` on the host, or have {user} added to KillExcludeUsers"
    ]


def _disk_warnings(root: str) -> list[str]:
    try:
        disk = os.statvfs(root)
    except OSError as error:
        return [f"{root} cannot be used: {error.strerror}"]
    free_mb = disk.f_bavail * disk.f_frsize >> 20
    if free_mb >= _LOW_DISK_MB or not disk.f_blocks:
        return []
    return [f"only {free_mb} MiB of disk is free in {root}: free some space, or set work_dir for this host"]


class Sampler:
    """CPU use is the mean since the sample before."""

    def __init__(self) -> None:
        self._before = self._ticks()

    def sample(self) -> Sample:
        before, self._before = self._before, self._ticks()
        busy, total = (now - then for now, then in zip(self._before, before))
        memory = _memory_mb()
        return {
            "used_cpus": round(max(0, busy) / total * len(os.sched_getaffinity(0)), 2) if total > 0 else 0.0,
            "used_mem_mb": memory["MemTotal"] - memory.get("MemAvailable", memory["MemFree"]),
        }

    @staticmethod
    def _ticks() -> tuple[int, int]:
        """The busy and total time of the CPUs that we may use."""
        ours = {f"cpu{number}".encode() for number in os.sched_getaffinity(0)}
        idle = total = 0
        for row in map(bytes.split, read_proc("stat").splitlines()):
            if row and row[0] in ours:
                total += sum(map(int, row[1:9]))
                idle += int(row[4]) + int(row[5])
        return total - idle, total
