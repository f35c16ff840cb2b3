"""A large, deep queue on simulated hosts, beside one of a tenth of its size."""

import random
import time
from collections.abc import Iterator

from benchmarks.measuring import Row, cpu_s, lab, memory_mb
from tests.lab import Lab

WARM_UP_S, WINDOW_S = 6, 15


def measure() -> Iterator[Row]:
    small_ms, _ = _run(hosts=50)
    large_ms, peak_mb = _run(hosts=500)
    work = "500 hosts, 100,000 waiting tasks, 200 bookings"
    yield Row(f"{work}: CPU for each finished task", large_ms, "ms", "a tenth of the size", small_ms, 2)
    yield Row(f"{work}: the controller's peak memory", peak_mb, "MB", "limit", 400, 1)


def _run(hosts: int) -> tuple[float, float]:
    common = {"transport": "simulated", "cpus": 16, "mem": "64G"}
    with lab({f"cpu[1-{hosts * 4 // 5}]": common, f"gpu[1-{hosts // 5}]": common | {"gpus": 4}}) as ours:
        gate, pid = _fill(ours, hosts), ours.client.status().pid
        ours.client.release(gate)
        time.sleep(WARM_UP_S)
        first, first_s = _finished(ours), cpu_s(pid)
        time.sleep(WINDOW_S)
        used_s = cpu_s(pid) - first_s
        return 1000 * used_s / (_finished(ours) - first), memory_mb(pid, "VmHWM")


def _fill(ours: Lab, hosts: int) -> int:
    """The jobs wait behind one that is held, so that all of them are in the queue when the first starts."""
    rng, client = random.Random(1), ours.client
    for _ in range(hosts * 2 // 5):
        client.reserve(
            at=f"+{rng.randint(5, 600)}m",
            for_=f"{rng.randint(10, 120)}m",
            cpus=rng.choice([8, 16]),
            nodes=rng.choice([1, 1, 2]),
        )
    gate = client.submit(["true"], hold=True).id
    for _ in range(hosts * 20):
        client.submit(
            ["sleep", str(rng.randint(2, 12))],
            array="0-9",
            cpus=rng.choice([1, 2, 4, 8]),
            mem=rng.choice(["1G", "4G", "16G", "32G"]),
            gpus=rng.choice([None] * 8 + [1, 2]),
            time=f"{rng.choice([1, 10, 30, 60, 240, 720])}m",
            role=f"group{rng.randrange(8)}",
            after=gate,
        )
    return gate


def _finished(ours: Lab) -> int:
    """Up to a constant."""
    status = ours.client.status()
    return -status.tasks_waiting - status.tasks_running
