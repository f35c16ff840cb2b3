"""Short tasks over a real sshd, beside xargs, HyperQueue and Slurm."""

import random
import statistics
import subprocess
import time
from collections.abc import Iterator
from functools import partial

import pytest

from benchmarks.measuring import Row, Skipped, ask_peer, lab, medians, wall_s
from tests.features.slurm.cluster import Slurm
from tests.lab import Lab, until
from tests.slowlink import slowed

ROUND_TRIP_S = 0.04
TASKS, ROUNDS, SAMPLES = 3000, 5, 40
LOOPBACK_ONLY = (
    "unshare",
    "--map-root-user",
    "--net",
    "--uts",
    "sh",
    "-ec",
    'hostname localhost; ip link set lo up; ip address add 127.0.0.2/8 dev lo; exec "$@"',
    "sh",
)


def measure() -> Iterator[Row | Skipped]:
    def floor() -> None:
        subprocess.run(f"seq {TASKS} | xargs -P8 -n1 true", shell=True, check=True)

    with lab({"n1": {"cpus": 8}}, ssh=True) as ours:
        ours.up()
        latency_ms = 1000 * statistics.median(_latency_s(ours) for _ in range(SAMPLES))
        total_s, floor_s = medians(ROUNDS, lambda: wall_s(lambda: _run_array(ours)), lambda: wall_s(floor))
    throughput, start = f"{TASKS:,} `true` tasks on 8 slots over SSH", "Submission to start, median"
    yield Row(throughput, total_s, "s", "`xargs -P8`", floor_s, 2)
    yield from _far_away(total_s)
    try:
        theirs = ask_peer("hyperqueue", "run_hyperqueue.py", TASKS, ROUNDS, SAMPLES, prefix=LOOPBACK_ONLY)
        yield Row(throughput, total_s, "s", "HyperQueue", theirs["total_s"], 0.5)
        yield Row(start, latency_ms, "ms", "HyperQueue", 1000 * theirs["latency_s"], 2)
    except Skipped as skipped:
        yield skipped
    try:
        yield Row(start, latency_ms, "ms", "Slurm", 1000 * _slurm_latency_s(), 0.05)
    except pytest.skip.Exception as skipped:
        yield Skipped(f"Slurm: {skipped}")


def _far_away(loopback_s: float) -> Iterator[Row]:
    with lab({"n1": {"cpus": 8}}, ssh=True) as ours, slowed(ours, round_trip_s=ROUND_TRIP_S):
        ours.up()
        for cpus in (1, 0.25):
            far_s = wall_s(partial(_run_array, ours, cpus))
            yield Row(f"The same at 40 ms, with `--cpus {cpus}`", far_s, "s", "loopback", loopback_s, 1.5)


def _run_array(ours: Lab, cpus: float = 1) -> None:
    job = ours.client.submit(["true"], array=f"1-{TASKS}", cpus=cpus)
    assert ours.client.wait(job.id).counts == {"succeeded": TASKS}


def _latency_s(ours: Lab) -> float:
    time.sleep(0.05)  # Idle in between, as HyperQueue is.
    began = time.time()
    job = ours.wait(ours.client.submit(["date", "+%s.%N"]))
    return float(ours.log(job.id)) - began


def _slurm_latency_s() -> float:
    slurm, latencies = Slurm(), []
    try:
        slurm.start()
        for sample in range(9):
            until(lambda: not slurm.ask("squeue", "-h"))
            time.sleep(random.uniform(0, 1))  # So that samples do not lock on to its timers.
            stamp, began = slurm.folder / f"stamp{sample}", time.time()
            slurm.ask("sbatch", "-o", str(stamp), "--wrap", "date +%s.%N")
            latencies.append(float(until(lambda stamp=stamp: stamp.exists() and stamp.read_text())) - began)
    finally:
        slurm.close()
    return statistics.median(latencies)
