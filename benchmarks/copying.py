"""Staging, beside rsync over the same sshd."""

import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.measuring import Row, Skipped, lab, medians, memory_mb, wall_s
from tests.lab import Lab, until

LARGE_MB = 500
TURNS = int(os.environ.get("COPYING_TURNS", "1"))
"""Of the large copies. The small ones have three."""


def rsync_s(ours: Lab, source: object, target: object) -> float:
    command = ["rsync", "-a", "-e", f"ssh -F {ours.ssh.ssh_config}", str(source), str(target)]
    return wall_s(lambda: subprocess.run(command, check=True))


def until_start_s(ours: Lab, path: str) -> float:
    """From the start of `workbench submit` to the time that the task prints."""
    began, outcome = time.time(), ours.wb("submit", "--stage", path, "--", "date", "+%s.%N")
    assert outcome.status == 0, outcome.err
    job = ours.wait(int(outcome.out))
    sandbox = ours.client.tasks(job.id, all=True)[0].sandbox
    until(lambda: not os.listdir(sandbox))  # So that the clearing up falls into nobody's time.
    return float(ours.log(job.id)) - began


def in_turns(ours: Lab, times: int, path: str, change: Callable[[], None], *, afresh: bool) -> list[float]:
    copy = ours.ssh.hosts["n1"].home / "copy"

    def staged_s() -> float:
        if afresh:
            ours.client.gc(older_than=0)
            shutil.rmtree(copy, ignore_errors=True)
        change()
        time.sleep(0.05)
        return until_start_s(ours, path)

    return medians(times, staged_s, partial(rsync_s, ours, ours.project / path, f"n1:{copy}/"))


def write_small(folder: Path, count: int) -> None:
    for number in range(count):
        if number % 500 == 0:
            (inner := folder / str(number // 500)).mkdir(parents=True, exist_ok=True)
        (inner / f"{number}.txt").write_bytes(os.urandom(1024))


def write_large(path: Path, megabytes: int, mode: str = "wb") -> None:
    with open(path, mode) as file:
        for _ in range(megabytes):
            file.write(os.urandom(2**20))
        file.flush()
        os.fsync(file.fileno())  # So that it is not written back in anybody's time.


def read_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/io").read_text().split()[1]) / 2**20


def measure() -> Iterator[Row]:
    if not shutil.which("rsync"):
        raise Skipped("rsync is not installed")
    with lab(1, ssh=True) as ours:
        ours.up().env.pop("PYTHONDONTWRITEBYTECODE", None)
        (ours.project / "warm").write_bytes(bytes(2**20))
        until_start_s(ours, "warm")
        for count, times in ((5000, 3), (50_000, TURNS)):
            fill = partial(write_small, ours.project / "small", count)
            mine, theirs = in_turns(ours, times, "small", fill, afresh=True)
            yield Row(f"Stage {count:,} files of 1 KB", mine, "s", "rsync", theirs, 2)
        mine, theirs = in_turns(
            ours, 3, "small", lambda: (ours.project / "small/7/3500.txt").write_bytes(os.urandom(1024)), afresh=False
        )
        yield Row("Again, with one of them changed", mine, "s", "rsync", theirs, 2)
        shutil.rmtree(ours.project / "small")
        large, controller = ours.project / "large", ours.client.status().pid
        before_mb = memory_mb(controller, "VmHWM")
        mine, theirs = in_turns(ours, TURNS, "large", partial(write_large, large, LARGE_MB), afresh=True)
        yield Row(f"Stage {LARGE_MB} MB", mine, "s", "rsync", theirs, 1.5)
        yield Row("The controller's peak memory", memory_mb(controller, "VmHWM"), "MB", "before", before_mb, 1.5)
        write_large(large, 1, "ab")
        before_mb = read_mb(runner := ours.host("n1").runner_pid)
        until_start_s(ours, "large")
        yield Row("Sent after 1 MB is appended", read_mb(runner) - before_mb, "MB", "the file", LARGE_MB + 1, 0.05)
