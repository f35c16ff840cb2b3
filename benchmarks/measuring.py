"""What the benchmarks share: their result rows, and ways to measure processes."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tests.lab import Lab

PEERS_PYTHON = os.environ.get("PEERS_PYTHON", sys.executable)
"""A Python that has hyperqueue and accasim."""


class Skipped(Exception):
    """Something that a comparison needs is not here."""


class Row(NamedTuple):
    work: str
    ours: float
    unit: str
    against: str
    theirs: float
    at_most: float
    """The target for `ours / theirs`."""

    def __str__(self) -> str:
        ratio = self.ours / self.theirs
        figures = f"{self.ours:.4g} {self.unit} | {self.against}: {self.theirs:.4g} {self.unit}"
        verdict = "met" if ratio <= self.at_most else "MISSED"
        return f"| {self.work} | {figures} | {ratio:.3g} | {self.at_most:g} | {verdict} |"


@contextmanager
def lab(hosts: Any, **options: Any) -> Iterator[Lab]:
    """Inside it, the current folder is no Git repository, whose state each submission would look up."""
    with (
        tempfile.TemporaryDirectory(prefix="bench-") as folder,
        Lab(folder, hosts, **options) as made,
        chdir(made.project),
    ):
        yield made


def wall_s(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def medians(times: int, *works: Callable[[], float]) -> list[float]:
    """Taken in turns, so that a busy moment hits each alike."""
    return [
        statistics.median(column) for column in zip(*([work() for work in works] for _ in range(times)), strict=True)
    ]


def cpu_s(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def memory_mb(pid: int, kind: str = "VmRSS") -> float:
    line = next(line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith(kind))
    return int(line.split()[1]) / 1024


def ask_peer(package: str, script: str, *arguments: object, prefix: tuple[str, ...] = ()) -> Any:
    if subprocess.run([PEERS_PYTHON, "-c", f"import {package}"], capture_output=True).returncode:
        raise Skipped(f"{package} is not installed")
    command = [*prefix, PEERS_PYTHON, str(Path(__file__).parent / "peers" / script), *map(str, arguments)]
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise Skipped(f"{package} did not run: {done.stderr.strip().splitlines()[-1]}")
    return json.loads(done.stdout.splitlines()[-1])
