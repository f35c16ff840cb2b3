"""Gather what each running task uses: CPU and memory from its supervisor, and GPUs from its host's survey."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

import msgspec

from workbench.controller.dispatch.gpu_monitor import device_of, shares_of
from workbench.controller.dispatch.idle_watch import SHORTEST_SPELL_S
from workbench.controller.dispatch.launch_spec import attempt_key, parse_key
from workbench.controller.engine import Engine
from workbench.controller.store import holdings
from workbench.controller.store.holdings import Period, Rates
from workbench.model.job import Task
from workbench.model.lease import WHOLE_GPU, GpuShare, Segment, node_slots
from workbench.model.samples import Point, Samples, Used, peak
from workbench.runner.messages import GpuDevice, GpuSurvey, TaskSample

MOST_POINTS = 120
FRESH_S = 30.0

_Figure = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**40)]


class _Totals(msgspec.Struct):
    """Checked, as is `_Reading`, because a member's runner may say anything."""

    cpu_s: _Figure
    peak_mem_mb: _Count


class _Reading(msgspec.Struct):
    key: str
    supervisor: _Count
    cpus: _Figure
    mem_mb: _Count
    totals: _Totals


@dataclass(slots=True)
class _Meter:
    samples: Samples
    saved_at: float
    reading: _Reading | None = None
    read_at: float = 0
    gpu_load: float | None = None
    gpu_mem_mb: int | None = None
    surveyed_at: float = 0

    def point(self, now: float) -> Point:
        reading = self.reading if now - self.read_at < FRESH_S else None
        cpus, mem_mb = (reading.cpus, reading.mem_mb) if reading else (None, None)
        load, gpu_mb = (self.gpu_load, self.gpu_mem_mb) if now - self.surveyed_at < FRESH_S else (None, None)
        return Point(int(now), cpus, mem_mb, load, gpu_mb)


class TaskMeters:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._meters: dict[tuple[int, int], _Meter] = {}

    def samples(self, task: Task) -> Samples | None:
        """Of its latest attempt."""
        meter = self._meters.get((task.job, task.index))
        found = meter.samples if meter else self._engine.store.samples(task.job, task.index)
        return found if found is not None and found.attempt == task.attempt else None

    def used(self, task: Task) -> Used | None:
        if task.order is None or task.started_at is None:
            return task.used
        return samples.used if (samples := self.samples(task)) else None

    def _meter(self, task: Task) -> _Meter:
        meter = self._meters.get((task.job, task.index))
        if meter is None or meter.samples.attempt != task.attempt:
            meter = self._meters[task.job, task.index] = _Meter(
                self.samples(task) or Samples(task.attempt), time.time()
            )
        return meter

    def measured(self, host: str, account: str | None, samples: list[TaskSample]) -> None:
        """A runner is believed about its own account's attempts on its own host."""
        state = self._engine.state
        with suppress(msgspec.ValidationError, ValueError):
            for reading in msgspec.convert(samples, list[_Reading]):
                job_id, index, _ = parse_key(reading.key)
                job, task = state.jobs.get(job_id), state.tasks.get(job_id, {}).get(index)
                if job is None or task is None or task.order is None or reading.key != attempt_key(job, task):
                    continue
                if task.host == host and account in (None, job.account):
                    meter = self._meter(task)
                    meter.reading, meter.read_at = reading, time.time()
                    meter.samples.cpu_s, meter.samples.peak_mem_mb = msgspec.structs.astuple(reading.totals)

    def surveyed(self, host: str, survey: GpuSurvey) -> None:
        state = self._engine.state
        for task in state.tasks_on(host):
            if task.state != "running" or not (shares := shares_of(state, task)):
                continue
            meter, loads = self._meter(task), []
            meter.gpu_mem_mb, meter.surveyed_at = None, time.time()
            for share in shares:
                if (device := device_of(survey, share.id)) is not None:
                    loads += [] if device["utilisation"] is None else [device["utilisation"]]
                    meter.gpu_mem_mb = peak(meter.gpu_mem_mb, _memory_mb(device, share, meter.reading))
            meter.gpu_load = sum(loads) / len(loads) if loads else None
            meter.samples.gpu_load_sum += sum(loads)
            meter.samples.gpu_readings += len(loads)
            meter.samples.peak_gpu_mem_mb = peak(meter.samples.peak_gpu_mem_mb, meter.gpu_mem_mb)

    def add_points(self, host: str) -> None:
        """At each of the host's heartbeats."""
        now = time.time()
        state = self._engine.state
        for task in state.tasks_on(host) if host in state.hosts else ():
            meter = self._meters.get((task.job, task.index))
            if meter is None or meter.samples.attempt != task.attempt:
                continue
            meter.samples.history.add(meter.point(now), MOST_POINTS, Point.merged)

    def latest(self, task: Task) -> Point | None:
        meter = self._meters.get((task.job, task.index))
        return meter.point(time.time()) if meter and meter.samples.attempt == task.attempt else None

    def finish(self, task: Task, totals: object, ended_at: float) -> Used | None:
        """The figures of an attempt that has ended. Its history is stored with its end."""
        samples = self.samples(task) if task.started_at is not None else None
        self._meters.pop((task.job, task.index), None)
        if samples is not None and samples.history.points:
            self._engine.store.unsaved_samples[task.job, task.index] = samples
        samples = samples or Samples(task.attempt)
        with suppress(msgspec.ValidationError):
            if totals is not None:
                samples.cpu_s, samples.peak_mem_mb = msgspec.structs.astuple(msgspec.convert(totals, _Totals))
        self._engine.store.periods_of_round += self._idle_cpus(task, samples.cpu_s, ended_at)
        return None if samples.used == Used() else samples.used

    def idle_cpus(self) -> Iterator[Period]:
        """Of the tasks that have not ended."""
        tasks = self._engine.state.tasks
        for (job, index), meter in self._meters.items():
            task = tasks.get(job, {}).get(index)
            if task and task.order and task.attempt == meter.samples.attempt:
                yield from self._idle_cpus(task, meter.samples.cpu_s, meter.read_at)

    def _idle_cpus(self, task: Task, cpu_s: float | None, until: float) -> list[Period]:
        """What an attempt has left of its CPUs, spread evenly over the time that it ran."""
        if cpu_s is None or task.started_at is None or until - task.started_at < SHORTEST_SPELL_S:
            return []
        ledger, since = self._engine.state.ledger, int(task.started_at)
        lease = ledger.leases.get(task.lease or 0)
        if lease is None or lease.charged is None or not lease.has_started or lease.shape.delegated:
            return []
        segments = (*lease.past, Segment(lease.plan[0].kind, lease.plan[0].start, int(until)))
        runs = [(max(each.start, since), min(each.end, int(until))) for each in segments if each.kind != "parked"]
        runs = [(start, end) for start, end in runs if end > start]
        slot = node_slots(lease.slots)[lease.tasks.index(task.index)]
        idle = int(slot.cpus_milli / slot.nodes - 1000 * cpu_s / max(1, sum(end - start for start, end in runs)))
        account = holdings.account_of(lease, ledger.calendar.capacities, task.host)
        return [Period(account, start, end, Rates(idle_cpus=idle)) for start, end in runs if idle > 0]

    def save(self, older_than_s: float) -> None:
        """Hand histories to the store's next commit, and let go of those whose tasks ended without a report."""
        now, state = time.time(), self._engine.state
        for (job, index), meter in list(self._meters.items()):
            task = state.tasks.get(job, {}).get(index)
            if task is None or task.order is None:
                del self._meters[job, index]
            elif now - meter.saved_at < older_than_s:
                continue
            meter.saved_at, self._engine.store.unsaved_samples[job, index] = now, meter.samples


def _memory_mb(device: GpuDevice, share: GpuShare, reading: _Reading | None) -> int | None:
    """Of a GPU that tasks may share, only what the task's own processes have."""
    if share.milli >= WHOLE_GPU and device["used_mem_mb"] is not None:
        return device["used_mem_mb"]
    own = [each for each in device["processes"] or () if reading and each.get("supervisor") == reading.supervisor]
    sizes = [each["mem_mb"] for each in own if each["mem_mb"] is not None]
    return sum(sizes) if sizes else None
