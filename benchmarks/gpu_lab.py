"""A seeded GPU lab, packed and spread. `python -m benchmarks.gpu_lab SEED` prints its workload as an LWF."""

import random
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import Row
from workbench import Client

HOSTS = ((2, 8), (8, 4), (2, 2))
"""How many hosts have how many GPUs: 12 hosts and 52 GPUs. Each has 8 CPUs and 64G for each GPU."""
JOB_GPUS = {1: 60, 2: 22, 4: 13, 8: 5}
"""Per cent of the jobs."""
LIMITS_H = (1, 2, 4, 8, 12, 24)
"""A job runs for a fifth of its limit or more."""
USERS, JOBS, LOAD = 10, 2000, 0.7
SEEDS = range(1, 6)


def measure() -> Iterator[Row]:
    packed, spread = (mean_waits_s(placement) for placement in ("pack", "spread"))
    yield Row("GPU lab: mean wait of 8-GPU jobs, packed", packed[0], "s", "spread", spread[0], 0.5)
    yield Row("GPU lab: mean wait of all jobs, packed", packed[1], "s", "spread", spread[1], 1)


def mean_waits_s(placement: str, seeds: range = SEEDS, jobs: int = JOBS) -> tuple[float, float]:
    """Of the 8-GPU jobs, and of all."""
    leases = []
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        for seed in seeds:
            (path := Path(folder, "lab.lwf")).write_text(workload(seed, jobs))
            leases += Client.simulate(path, set={"placement": placement}).leases
    waits = [(lease.gpus, lease.wait_s) for lease in leases if lease.wait_s is not None]
    return statistics.mean(wait for gpus, wait in waits if gpus == 8), statistics.mean(wait for _, wait in waits)


def workload(seed: int, jobs: int = JOBS) -> str:
    rng, arrival, requests = random.Random(seed), 0.0, []
    mean_gpus = sum(gpus * percent for gpus, percent in JOB_GPUS.items()) / 100
    mean_run_s = 0.6 * 3600 * statistics.mean(LIMITS_H)
    gap_s = mean_gpus * mean_run_s / (LOAD * sum(count * gpus for count, gpus in HOSTS))
    for _ in range(jobs):
        arrival += rng.expovariate(1 / gap_s)
        (gpus,), limit_s = rng.choices(list(JOB_GPUS), list(JOB_GPUS.values())), 3600 * rng.choice(LIMITS_H)
        requests.append(
            f'<lease-request arrival="{_clock(arrival)}"><realduration time="{_clock(limit_s * rng.uniform(0.2, 1))}"/>'
            f'<lease preemptible="false" user="user{rng.randrange(USERS)}">'
            f'<nodes>{_nodes(1, 4 * gpus, 32 * gpus, gpus)}</nodes><duration time="{_clock(limit_s)}"/>'
            "</lease></lease-request>\n"
        )
    hosts = "".join(_nodes(count, 8 * gpus, 64 * gpus, gpus) for count, gpus in HOSTS)
    site = f'<site><resource-types names="CPU Memory GPU"/><nodes>{hosts}</nodes></site>'
    return f"<lease-workload>{site}<lease-requests>\n{''.join(requests)}</lease-requests></lease-workload>"


def _nodes(count: int, cpus: int, mem_gb: int, gpus: int) -> str:
    amounts = {"CPU": 100 * cpus, "Memory": 1024 * mem_gb, "GPU": gpus}
    resources = "".join(f'<res type="{name}" amount="{amount}"/>' for name, amount in amounts.items())
    return f'<node-set numnodes="{count}">{resources}</node-set>'


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"


if __name__ == "__main__":
    print(workload(int(sys.argv[1]) if sys.argv[1:] else SEEDS[0]))
