"""Parsl: a block of workers under srun, a sum, and the block cancelled. Usage: PARTITION"""
import sys

import parsl
from parsl.executors import HighThroughputExecutor
from parsl.jobs.states import JobState
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider


@parsl.python_app
def square(number):
    import os

    return number * number, os.environ["SLURM_JOB_ID"]


if __name__ == "__main__":
    provider = SlurmProvider(sys.argv[1], walltime="00:05:00", launcher=SrunLauncher(), init_blocks=1, max_blocks=1)
    executor = HighThroughputExecutor(provider=provider, address="127.0.0.1", max_workers_per_node=1, encrypted=False)
    with parsl.load(parsl.Config(executors=[executor], usage_tracking=0)):
        squares, jobs = zip(*(future.result(timeout=90) for future in map(square, range(5))))
        assert sum(squares) == 30, squares
        assert set(jobs) == set(provider.resources), (jobs, provider.resources)
        assert provider.status([jobs[0]])[0].state == JobState.RUNNING
    print("ok")
