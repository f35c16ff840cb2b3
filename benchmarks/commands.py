"""How long a whole command takes, beside importing Typer."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import Row, lab, medians, wall_s


def measure() -> Iterator[Row]:
    with lab(1) as ours:
        ours.up()
        ours.env.pop("PYTHONDONTWRITEBYTECODE", None)
        command = [str(Path(sys.executable).with_name("workbench"))]

        def timed(program: list[str], *words: str) -> float:
            outcomes = []
            elapsed_s = wall_s(lambda: outcomes.append(ours.wb(*words, program=program)))
            assert outcomes[0].status == 0, outcomes[0].err
            return 1000 * elapsed_s

        typer_ms, jobs_ms, submit_ms = medians(
            21,
            lambda: timed([sys.executable], "-c", "import typer"),
            lambda: timed(command, "jobs", "--json"),
            lambda: timed(command, "submit", "--", "true"),
        )
    yield Row("`workbench jobs --json`", jobs_ms, "ms", "`import typer`", typer_ms, 1.3)
    yield Row("`workbench submit`", submit_ms, "ms", "`import typer`", typer_ms, 1.3)
