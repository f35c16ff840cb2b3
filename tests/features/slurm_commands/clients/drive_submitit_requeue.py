"""submitit: a job that is interrupted saves a checkpoint, requeues itself and goes on under its id. Usage: PARTITION"""
import os
import sys
import time
from pathlib import Path

import submitit


class Work(submitit.helpers.Checkpointable):
    runs = 0

    def __call__(self):
        self.runs += 1
        Path("started").touch()
        time.sleep(100 if self.runs == 1 else 0)
        return self.runs, os.environ["SLURM_JOB_ID"], os.environ["SLURM_RESTART_COUNT"]


if __name__ == "__main__":
    executor = submitit.AutoExecutor(folder="submitit-logs/%j", cluster="slurm")
    executor.update_parameters(slurm_partition=sys.argv[1], timeout_min=5)
    job = executor.submit(Work())
    while not Path("started").exists():
        time.sleep(0.2)
    job._interrupt()
    assert job.result() == (2, job.job_id, "1"), job.result()
    print("ok")
