"""Run the benchmarks that are named, or all of them, and print a table."""

import sys
from importlib import import_module

from benchmarks.measuring import Skipped

NAMES = (
    "dispatch",
    "commands",
    "squeue",
    "executor",
    "simulation",
    "gpu_lab",
    "scale",
    "growth",
    "restart",
    "year",
    "screen",
    "idle",
    "streams",
    "copying",
    "collecting",
    "environments",
)


def main(names: list[str]) -> None:
    if unknown := set(names) - set(NAMES):
        sys.exit(f"There is no benchmark {unknown.pop()!r}. Choose among {', '.join(NAMES)}.")
    print("| Work | Workbench | Against | Ratio | Target, at most | |\n|---|---|---|---|---|---|")
    for name in names or NAMES:
        try:
            for row in import_module(f"benchmarks.{name}").measure():
                print(f"Skipped: {row}" if isinstance(row, Skipped) else row, flush=True)
        except Skipped as skipped:
            print(f"Skipped: {skipped}", flush=True)


main(sys.argv[1:])
