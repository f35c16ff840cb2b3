"""The lab's figures in Prometheus's text format. Nothing listens for it: a timer writes it to a file."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from workbench.protocol import views

MIB = 2**20
Values = Iterable[tuple[Mapping[str, str], float | None]]
Row = TypeVar("Row")
Table = list[tuple[str, str, Callable[[Row], float | None]]]
"""Each figure's name, its meaning, and how it is read from a row."""


class Figures(Collector):
    """What is unknown has no line, so that no graph shows it as 0."""

    def __init__(
        self,
        status: views.Status,
        hosts: list[views.Host],
        gpus: list[views.Gpu],
        users: list[views.Usage],
        jobs: list[views.Job],
    ) -> None:
        self._status, self._hosts, self._gpus, self._users, self._jobs = status, hosts, gpus, users, jobs

    def text(self) -> str:
        registry = CollectorRegistry()
        registry.register(self)
        return generate_latest(registry).decode()

    def collect(self) -> Iterator[Metric]:
        yield self._family("warnings", "Faults that `status` reports.", [({}, len(self._status.warnings))])
        started: Values = [({}, self._status.started_at.timestamp())]
        yield self._family("controller_start_time_seconds", "When the controller started.", started)
        for part in (self._of_hosts, self._of_gpus, self._of_work, self._of_users):
            yield from part()

    def _family(self, name: str, meaning: str, values: Values) -> Metric:
        kind = "counter" if name.endswith("_total") else "gauge"
        family = Metric(f"workbench_{name.removesuffix('_total')}", meaning, kind)
        for labels, value in values:
            if value is not None:
                family.add_sample(f"workbench_{name}", {"cluster": self._status.cluster, **labels}, value)
        return family

    def _of_hosts(self) -> Iterator[Metric]:
        hosts = [({"host": host.name}, host) for host in self._hosts]
        states = [({**labels, "state": host.state}, 1) for labels, host in hosts]
        yield self._family("host_state", "1 for the state that a host is in.", states)
        table: Table[views.Host] = [
            ("up", "Whether it takes work.", lambda host: host.state == "up"),
            ("cpus", "Its CPUs.", lambda host: host.cpus),
            ("free_cpus", "CPUs that no lease holds.", lambda host: host.free.cpus),
            ("used_cpus", "Measured load, whoever causes it.", lambda host: host.used_cpus),
            ("memory_bytes", "Its memory.", lambda host: _scaled(host.mem_mb, MIB)),
            ("free_memory_bytes", "Memory that no lease holds.", lambda host: host.free.mem_mb * MIB),
            ("used_memory_bytes", "Measured use of memory.", lambda host: _scaled(host.used_mem_mb, MIB)),
            ("free_disk_bytes", "Room where it keeps jobs' files.", lambda host: _scaled(host.disk_free_mb, MIB)),
            ("gpus", "Its GPUs.", lambda host: host.gpus),
            ("free_gpus", "GPUs that are on offer.", lambda host: host.free.gpus),
        ]
        for name, meaning, read in table:
            yield self._family(f"host_{name}", meaning, [(labels, read(host)) for labels, host in hosts])

    def _of_gpus(self) -> Iterator[Metric]:
        gpus = [({"host": gpu.host, "gpu": str(gpu.index), "model": gpu.model or ""}, gpu) for gpu in self._gpus]
        table: Table[views.Gpu] = [
            ("held_ratio", "The part of a GPU that leases hold.", lambda gpu: gpu.reserved),
            ("utilization_ratio", "Its load.", lambda gpu: _scaled(gpu.utilisation, 0.01)),
            ("memory_bytes", "Its memory.", lambda gpu: _scaled(gpu.mem_mb, MIB)),
            ("used_memory_bytes", "Its memory in use.", lambda gpu: _scaled(gpu.used_mem_mb, MIB)),
            ("idle_seconds", "For how long it has had no load.", lambda gpu: gpu.idle_s),
        ]
        for name, meaning, read in table:
            yield self._family(f"gpu_{name}", meaning, [(labels, read(gpu)) for labels, gpu in gpus])
        holders = [
            ({**labels, "user": user}, 1)
            for labels, gpu in gpus
            for user in dict.fromkeys(filter(None, [gpu.reserved_by, *(holder.user for holder in gpu.holders)]))
        ]
        yield self._family("gpu_holder", "1 for each user who holds a GPU.", holders)

    def _of_work(self) -> Iterator[Metric]:
        jobs, tasks = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
        for job in self._jobs:
            jobs[job.user, job.state] += 1
            tasks.update({(job.user, state): n for state, n in job.counts.items() if state not in views.ENDED_STATES})
        for name, counts in (("jobs", jobs), ("tasks", tasks)):
            values = [({"user": user, "state": state}, count) for (user, state), count in sorted(counts.items())]
            yield self._family(name, f"The {name} that have not ended.", values)
        yield self._family("running_tasks", "In the whole lab.", [({}, self._status.tasks_running)])
        yield self._family("waiting_tasks", "In the whole lab, but for held ones.", [({}, self._status.tasks_waiting)])

    def _of_users(self) -> Iterator[Metric]:
        table: Table[views.Usage] = [
            ("cpu_seconds_total", "CPU time held.", lambda row: round(row.cpu_hours * 3600)),
            ("gpu_seconds_total", "GPU time held.", lambda row: round(row.gpu_hours * 3600)),
            ("idle_gpu_seconds", "GPU time held but idle, in all.", lambda row: round(row.idle_gpu_hours * 3600)),
            ("started_jobs_total", "Jobs that have started.", lambda row: row.jobs),
            ("mean_wait_seconds", "How long they waited.", lambda row: row.mean_wait_s),
            ("held_cpus", "CPUs held now.", lambda row: row.held.cpus),
            ("held_gpus", "GPUs held now.", lambda row: row.held.gpus),
            ("share_ratio", "The largest part of any resource that is held now.", lambda row: row.share),
        ]
        for name, meaning, read in table:
            yield self._family(f"user_{name}", meaning, [({"user": row.name}, read(row)) for row in self._users])


def _scaled(value: float | None, factor: float) -> float | None:
    return None if value is None else round(value * factor, 2)
