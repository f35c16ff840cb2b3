"""`squeue` beside `workbench jobs`, as whole commands, with 2,000 waiting jobs."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import Row, lab, medians, wall_s

JOBS = 2000


def measure() -> Iterator[Row]:
    with lab({"n1": {"transport": "simulated"}}) as ours:
        ours.env.pop("PYTHONDONTWRITEBYTECODE", None)
        for number in range(JOBS):
            ours.client.sbatch(wrap="sleep 3600", job_name=f"run-{number}", time=90, mem=100, export="NONE")
        ours.wb("slurm-commands", ours.scratch)

        def timed(program: Path, *words: str) -> float:
            outcomes = []
            elapsed_s = wall_s(lambda: outcomes.append(ours.wb(*words, program=[str(program)])))
            assert outcomes[0].out.count("run-") == JOBS, outcomes[0].err
            return 1000 * elapsed_s

        squeue_ms, jobs_ms = medians(
            11,
            lambda: timed(ours.scratch / "squeue"),
            lambda: timed(Path(sys.executable).with_name("workbench"), "jobs"),
        )
    yield Row(f"`squeue` with {JOBS:,} jobs", squeue_ms, "ms", "`workbench jobs`", jobs_ms, 1)
