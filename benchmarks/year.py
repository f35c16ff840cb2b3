"""A year of a busy lab: the real core writes a real store on a virtual clock, and a controller then reports on it."""

import heapq
import os
import random
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import count

from msgspec.structs import replace

from benchmarks.measuring import Row, lab, medians, wall_s
from tests.lab import Lab
from workbench.controller.store.database import Store
from workbench.controller.store.holdings import Period, Rates, account_of
from workbench.core import round
from workbench.core.jobs import admission, host_events
from workbench.core.jobs.task_reports import on_task_reported
from workbench.formats.cluster.file import load_cluster
from workbench.formats.job.arrays import parse_array
from workbench.model.effects import Launch, TaskReported
from workbench.model.host import Gpu, Inventory
from workbench.model.request import JobRequest
from workbench.model.samples import Point, Samples
from workbench.model.series import Series

YEAR_S, JOBS, MEMBERS = 365 * 86400, 12_000, 15
GPUS = {f"gpu{number:02}": 8 if number == 1 else 4 for number in range(1, 13)}
HOSTS = {name: {"transport": "simulated", "cpus": 64, "mem": "512G", "gpus": gpus} for name, gpus in GPUS.items()}
SCAN = """SELECT json_extract(CAST(record AS TEXT), '$.user'),
    total(json_extract(CAST(record AS TEXT), '$.charged.gpus_milli')
        * (json_extract(value, '$[2]') - json_extract(value, '$[1]'))) / 3600e3
    FROM leases, json_each(CAST(record AS TEXT), '$.past') GROUP BY 1"""


def measure() -> Iterator[Row]:
    with lab(HOSTS) as ours:
        tasks = _Year(ours).run()
        client, first = ours.client, time.time() - YEAR_S - 86400
        reports = {by: client.usage(by=by) for by in ("user", "host", "gpu-model")}
        with closing(sqlite3.connect(ours.state_dir / "store.db")) as db:
            scanned = dict(db.execute(SCAN))
            assert all(abs(row.gpu_hours - scanned[row.name]) < 0.001 for row in reports["user"])
            since = time.strftime("%Y-%m-%dT%H:%M:17", time.localtime(first + 2 * 86400))
            usage_s, scan_s = medians(
                5,
                lambda: wall_s(lambda: client.usage(since=since)),
                lambda: wall_s(lambda: db.execute(SCAN).fetchall()),
            )
            busy = sum(row.gpu_share or 0 for row in reports["user"])
            work = f"{JOBS:,} jobs of {tasks:,} tasks, which held {busy:.0%} of the GPUs"
            yield Row(f"The store after a year: {work}", _used_mb(db), "MB", "a budget", 1000, 1)
            yield Row("`usage` over that year", 1000 * usage_s, "ms", "one SQL sum over the leases", 1000 * scan_s, 1)
            whole_mb = _used_mb(db)
            ours.rewrite(history="30d")
            client.reload()
            client.gc()
            for by, rows in reports.items():
                assert _sums(client.usage(by=by)) == _sums(rows)
            yield Row("The store with `history: 30d`", _used_mb(db), "MB", "the whole year", whole_mb, 0.5)


def _sums(rows: list) -> list[tuple]:
    return [
        (row.name, row.cpu_hours, row.gpu_hours, row.idle_gpu_hours, row.jobs, row.mean_wait_s)
        for row in rows
        if row.jobs
    ]


def _used_mb(db: sqlite3.Connection) -> float:
    pages, free, size = (
        db.execute(f"PRAGMA {each}").fetchone()[0] for each in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size / 1e6


class _Year:
    """It plays the members and the hosts. Only the flushing of each commit is left out."""

    def __init__(self, ours: Lab) -> None:
        ours.state_dir.mkdir(mode=0o700)
        self._store = Store(ours.state_dir / "store.db")
        self._store.open_to_write()
        self._store._db.execute("PRAGMA synchronous = OFF")
        self._rng, self._order, self._tasks = random.Random(1), count(), 0
        start = time.time() - YEAR_S - 10 * 86400
        self._state = round.restore(load_cluster(str(ours.cluster_file)), start)
        for number, (name, gpus) in enumerate(GPUS.items()):
            devices = tuple(Gpu(f"GPU-{name}-{i}", i, 49152, ("A100", "A6000", "T4")[number % 3]) for i in range(gpus))
            host_events.on_connected(self._state, name, Inventory(64_000, 512 * 1024, devices))
        self._due = sorted((start + self._rng.uniform(0, YEAR_S), next(self._order), None) for _ in range(JOBS))
        uniform = self._rng.uniform
        self._points = [Point(0, uniform(2, 4), int(uniform(9e3, 1e4)), uniform(60, 100), 20480) for _ in range(120)]
        self._decide()

    def run(self) -> int:
        while self._due:
            at, _, launch = heapq.heappop(self._due)
            round.tick(self._state, at)
            self._submit() if launch is None else self._end(launch)
            self._decide()
        self._store.close()
        return self._tasks

    def _decide(self) -> None:
        """Until nothing more starts."""
        state = self._state
        while True:
            changes = round.decide(state)
            self._store.commit(state, changes)
            launches = [effect for effect in changes.effects if isinstance(effect, Launch)]
            if not launches and not state.ledger.carried.is_unfinished:
                return
            for launch in launches:
                report = TaskReported(attempt=launch.attempt, state="running", started_ago_s=0)
                on_task_reported(state, launch.job.id, launch.task.index, report, resync=False)
                length_s = launch.job.time_s * self._rng.uniform(0.05, 0.9)
                heapq.heappush(self._due, (state.clock + length_s, next(self._order), launch))

    def _submit(self) -> None:
        rng, user = self._rng, f"member{int(MEMBERS * self._rng.random() ** 2)}"
        gpus, hours, array = rng.choices(
            [(1, 1, None), (1, 48, None), (4, 72, None), (1, 8, "1-20"), (0, 2, None)], [35, 30, 12, 8, 15]
        )[0]
        request = JobRequest(
            command=("python", "train.py", "--config", f"configs/run-{rng.getrandbits(32):08x}.yaml"),
            submit_dir=f"/home/{user}/project",
            cpus_milli=4000 * max(1, gpus),
            mem_mb=16384 * max(1, gpus),
            gpus_milli=1000 * gpus,
            time_s=3600 * hours,
            array=array and parse_array(array),
        )
        job = admission.admit(self._state, request, user, os.urandom(16).hex(), {})
        admission.enter(self._state, job, lambda _: False)

    def _end(self, launch: Launch) -> None:
        state, task, lease = self._state, launch.task, launch.lease
        start, end = int(task.started_at), int(state.clock)
        points = [replace(point, at=start + (end - start) * place // 120) for place, point in enumerate(self._points)]
        samples = Samples(task.attempt, 3.0 * (end - start), 10_000, 8000, 100, 20480, Series(points))
        self._store.unsaved_samples[task.job, task.index] = samples
        account = account_of(lease, state.ledger.calendar.capacities, task.host)
        self._store.unsaved_periods.append(Period(account, start, end, Rates(idle_cpus=1000)))
        if lease.shape.gpus_milli:
            self._store.unsaved_periods.append(
                Period(account, start, start + (end - start) // 10, Rates(idle_gpus=1000))
            )
        report = TaskReported(attempt=launch.attempt, state="ended", exit_code=0, used=samples.used)
        on_task_reported(state, task.job, task.index, report, resync=False)
        self._tasks += 1
