"""Small Python calls over a real sshd, beside a local pool that also starts a process for each."""

import os
import subprocess
import sys
from collections.abc import Iterator

from benchmarks.measuring import Row, lab

CALLS = 1000
SCRIPT = """
import sys, time

def square(number):
    return number * number

if __name__ == "__main__":
    kind, calls, slots = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    began = time.perf_counter()
    if kind == "pool":
        from concurrent.futures import ProcessPoolExecutor
        executor = ProcessPoolExecutor(slots, max_tasks_per_child=1)
    else:
        from workbench import Client
        executor = Client().executor()
    with executor:
        assert list(executor.map(square, range(calls))) == [n * n for n in range(calls)]
    print(time.perf_counter() - began)
"""


def measure() -> Iterator[Row]:
    slots = len(os.sched_getaffinity(0))
    with lab({"n1": {"cpus": slots}}, ssh=True) as ours:
        ours.up()
        # A script of its own, because each process of the pool imports the main module again.
        (ours.project / "squares.py").write_text(SCRIPT)
        ours_s, pool_s = (
            float(subprocess.check_output(command, cwd=ours.project, env=ours.env))
            for command in ([sys.executable, "squares.py", kind, str(CALLS), str(slots)] for kind in ("ours", "pool"))
        )
    work = f"{CALLS:,} small Python calls on {slots} slots over SSH"
    yield Row(work, ours_s, "s", "`ProcessPoolExecutor(max_tasks_per_child=1)`", pool_s, 3)
