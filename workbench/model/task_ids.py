"""The number that Slurm's `SLURM_JOB_ID` gives each task of an array.

Scripts use it as a seed, a port and a scratch name, so it is small and differs between tasks. As in Slurm, the last
task has the array's own id, which Snakemake relies on. The others count up from far above any job's id.
"""

from collections.abc import Sequence

FIRST, END = 2**25, 2**26 - 2**16
"""Slurm's own ids stay below that end."""
_STEP_OF_0_1 = 10**7

Ranges = Sequence[tuple[int, int, int]]


def next_block(last: int, tasks: int) -> int:
    """The first id for a new array. After 33 million tasks they are used again."""
    return last + 1 if FIRST <= last < END - tasks else FIRST


def id_of(job: int, first: int | None, ranges: Ranges, index: int) -> int:
    if first is None:  # An array of release 0.1 has already named files by it.
        return job * _STEP_OF_0_1 + index
    spans = [range(*each) for each in ranges]
    place = sum(len(range(span.start, min(span.stop, index), span.step)) for span in spans)
    return job if place == sum(map(len, spans)) - 1 else first + place
