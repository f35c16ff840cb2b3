"""Work whose cost must grow no faster than its size: each at one size and at ten times that."""

import random
import sqlite3
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, closing, contextmanager, suppress

from benchmarks.measuring import Row, cpu_s, lab, memory_mb, wall_s
from tests.lab import Lab, until
from workbench import Client

HOSTS = {"n[1-12]": {"transport": "simulated", "cpus": 16, "mem": "64G"}}
ENDS = 100
LONGEST_STATUS_MS = 250
SMALLER = "a tenth of the size"


def measure() -> Iterator[Row]:
    yield from conservative()
    yield from singletons()
    yield from followers()
    yield from capped()
    yield from lists()


def conservative() -> Iterator[Row]:
    small, large = _conservative(500), _conservative(5000)
    work = "5,000 jobs, conservative backfilling"
    yield Row(f"{work}: CPU to book each", large[0], "ms", SMALLER, small[0], 2)
    yield Row(f"{work}: CPU for each end", large[1], "ms", SMALLER, small[1], 2)
    yield Row(f"{work}: the slowest `status`", large[2], "ms", "limit", LONGEST_STATUS_MS, 1)


def _conservative(jobs: int) -> tuple[float, float, float]:
    """The jobs queue under the default, so that one change of the setting has all of them booked."""
    with lab(HOSTS) as ours:
        _submit_mixed(ours, jobs, lambda number: {})
        pid = ours.client.status().pid
        with _status_times(ours) as times_ms:
            before_s = cpu_s(pid)
            ours.rewrite(HOSTS, scheduling={"backfilling": "conservative"})
            ours.client.reload()
            _until_idle(pid)
            booking_ms = 1000 * (cpu_s(pid) - before_s) / jobs
            assert all(lease.state != "queued" for lease in ours.client.iter_leases())
            end_ms = _each_end_ms(ours, ends=ENDS // 4)
        return booking_ms, end_ms, max(times_ms)


def singletons() -> Iterator[Row]:
    small, large = _singletons(200), _singletons(2000)
    yield Row("2,000 singletons: CPU for each end", large[0], "ms", SMALLER, small[0], 2)
    yield Row("2,000 singletons: stored for each", large[1], "kB", SMALLER, small[1], 2)


def _singletons(jobs: int) -> tuple[float, float]:
    with lab(HOSTS) as ours, chdir(ours.project):  # Output files go to the submit folder.
        (script := ours.project / "job.sh").write_text("#!/bin/sh\nsleep 3600\n")
        for _ in range(jobs):
            ours.client.sbatch(script, dependency="singleton", job_name="sync")
        end_ms = _each_end_ms(ours)
        ours.client.down()
        return end_ms, (ours.state_dir / "store.db").stat().st_size / 1000 / jobs


def followers() -> Iterator[Row]:
    with lab(HOSTS) as ours:
        gate, pid = ours.client.submit(["true"], hold=True).id, ours.client.status().pid
        _submit_mixed(ours, 5000, lambda number: {"after": str(gate)})
        with _status_times(ours) as times_ms:
            ours.client.release(gate)
            ours.client.wait(gate)
            _until_idle(pid)
        yield Row(
            "5,000 jobs follow one that ends: the slowest `status`", max(times_ms), "ms", "limit", LONGEST_STATUS_MS, 1
        )


def capped() -> Iterator[Row]:
    yield Row("5,000 jobs of capped roles: CPU for each end", _capped(5000), "ms", SMALLER, _capped(500), 2)


def _capped(jobs: int) -> float:
    with lab(HOSTS, roles={f"group{number}": {"max": {"cpus": 16}} for number in range(4)}) as ours:
        _submit_mixed(ours, jobs, lambda number: {"role": f"group{number % 4}"})
        return _each_end_ms(ours)


def lists() -> Iterator[Row]:
    with lab(HOSTS) as ours:
        jobs = [ours.client.submit(["true"], array=f"1-{tasks}", hold=True).id for tasks in (100_000, 1_000_000)]
        small_mb, large_mb = (_peak_mb(ours, "tasks", str(job)) for job in jobs)
        yield Row("`tasks` of 1,000,000: the client's peak memory", large_mb, "MB", SMALLER, small_mb, 2)
        ours.wait(ours.client.submit(["true"]))
        small_mb, large_mb = (_leases_mb(ours, count) for count in (10_000, 100_000))
        yield Row("`leases --all --json` of 100,000: the client's peak memory", large_mb, "MB", SMALLER, small_mb, 2)


def _leases_mb(ours: Lab, count: int) -> float:
    """The one lease that has run is copied under other ids."""
    ours.client.down()
    with closing(sqlite3.connect(ours.state_dir / "store.db")) as db, db:
        ended_at, record = db.execute("SELECT ended_at, CAST(record AS TEXT) FROM leases").fetchone()
        copy = "INSERT OR REPLACE INTO leases VALUES (?1, ?2, CAST(json_set(?3, '$.id', ?1) AS BLOB))"
        db.executemany(copy, ((number, ended_at, record) for number in range(1, count + 1)))
    ours.client.status()
    return _peak_mb(ours, "leases", "--all", "--json")


def _peak_mb(ours: Lab, *words: str) -> float:
    """Read while it runs, since the figure that `wait4` gives starts at the size of this process."""
    process, peak_mb = ours.spawn(*words, stdout=subprocess.DEVNULL), 0.0
    while process.poll() is None:
        with suppress(StopIteration):  # It has just ended.
            peak_mb = memory_mb(process.pid, "VmHWM")
        time.sleep(0.05)
    assert process.returncode == 0
    return peak_mb


def _submit_mixed(ours: Lab, jobs: int, flags: Callable[[int], dict[str, str]]) -> None:
    """Nearly every job is a class of its own."""
    rng = random.Random(1)
    for number in range(jobs):
        cpus, limit = rng.choice([1, 2, 4, 8, 16]), f"{rng.randint(3600, 86400)}s"
        ours.client.submit(["sleep", "3600"], cpus=cpus, mem=rng.choice(["1G", "16G"]), time=limit, **flags(number))


def _each_end_ms(ours: Lab, ends: int = ENDS) -> float:
    """Running jobs are cancelled one at a time, and all that follows from each is counted."""
    client, pid = ours.client, ours.client.status().pid
    running = [job.id for job in client.iter_jobs() if job.state in ("starting", "running")]
    seen = next(client.events(limit=1)).id
    before_s = cpu_s(pid)
    for _ in range(ends):
        client.cancel(job := running.pop(0))
        client.wait(job)
        _until_idle(pid, 0.02)
        if not running:
            started = until(
                lambda seen=seen: [e for e in client.events(limit=50) if e.id > seen and e.kind == "task.started"]
            )
            running, seen = list(dict.fromkeys(event.job for event in started)), started[-1].id
    return 1000 * (cpu_s(pid) - before_s) / ends


def _until_idle(pid: int, quiet_s: float = 0.3) -> None:
    """Answering `status` meanwhile takes far less than half of its time."""
    while True:
        before_s = cpu_s(pid)
        time.sleep(quiet_s)
        if cpu_s(pid) - before_s < quiet_s / 4:
            return


@contextmanager
def _status_times(ours: Lab) -> Iterator[list[float]]:
    """In milliseconds, asked for on a connection of its own."""
    times_ms: list[float] = []
    done = threading.Event()

    def ask() -> None:
        with Client(ours.cluster_file) as client:
            while not done.wait(0.2):
                times_ms.append(1000 * wall_s(client.status))

    (thread := threading.Thread(target=ask)).start()
    try:
        yield times_ms
    finally:
        done.set()
        thread.join()
