"""Time HyperQueue in the current folder. Arguments: the tasks of one job, how many such jobs, and latency samples."""

import json
import statistics
import sys
import time
from pathlib import Path

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig


def main(tasks, rounds, samples):
    Path("server").mkdir()
    with LocalCluster(str(Path("server").resolve()), WorkerConfig(cores=8)) as cluster:
        client = cluster.client()

        def elapsed_s(count, stamp):
            """Until a task that follows `count` others starts. Its own wait would add up to a second of polling."""
            job = Job()
            earlier = [job.program(["true"]) for _ in range(count)]
            job.program(["date", "+%s.%N"], stdout=str(stamp.resolve()), deps=earlier)
            began = time.time()
            client.submit(job)
            while not (stamp.exists() and stamp.read_text()):
                time.sleep(0.05)
            return float(stamp.read_text()) - began

        elapsed_s(0, Path("first"))
        latencies = [elapsed_s(0, Path(f"start{sample}")) for sample in range(samples)]
        totals = [elapsed_s(tasks, Path(f"end{turn}")) for turn in range(rounds)]
    print("\n" + json.dumps({"total_s": statistics.median(totals), "latency_s": statistics.median(latencies)}))


main(*map(int, sys.argv[1:]))
