"""Find jobs, tasks and leases, whether they are live or only in the store."""

from collections.abc import Iterator
from heapq import merge
from itertools import groupby, islice, repeat

from workbench.controller.engine import Engine
from workbench.model.errors import InputError, Refused
from workbench.model.job import Job, Task
from workbench.model.lease import Lease
from workbench.model.request import JobRequest

LATELY_S = 24 * 3600
MOST_LATELY = 1000
"""Without `--all`, lists hold what is live and this many of those that ended lately."""


class Records:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._store = engine.store

    def job(self, job_id: int) -> Job:
        job = self._engine.state.jobs.get(job_id) or (self._store.job(job_id) if abs(job_id) < 2**63 else None)
        if job is None and self.is_thinned(job_id):
            raise Refused(f"Job {job_id} ended longer ago than the lab's `history`, so its record is gone.")
        if job is None:
            raise Refused(f"There is no job {job_id}. `workbench jobs --all` lists them.")
        return job

    def is_thinned(self, job_id: int) -> bool:
        """Whether there was such a job, and the lab's `history` has dropped its record."""
        return abs(job_id) < 2**63 and bool(self._store.retention.token(job_id)) and self._store.job(job_id) is None

    def target(self, text: str) -> tuple[Job, int | None]:
        """`JOB` or `JOB.INDEX`."""
        parts = text.strip().split(".")
        if len(parts) > 2 or not all(part.isascii() and part.isdigit() and len(part) < 19 for part in parts):
            raise InputError(f"{text!r} is not a job. Give its id, such as 12, or one task of it, such as 12.3.")
        job, index = self.job(int(parts[0])), int(parts[1]) if len(parts) == 2 else None
        if index is not None and index not in job.all_indexes():
            raise Refused(f"Job {job.id} has no task {index}. `workbench tasks {job.id}` lists them.")
        return job, index

    def single_task(self, text: str) -> tuple[Job, Task]:
        job, index = self.target(text)
        if index is None:
            if not job.all_indexes():
                raise Refused(f"{job.name} has had no instance yet.")
            index, *others = islice(job.all_indexes(), 2)
            if others:
                raise InputError(f"Job {job.id} has several tasks. Name one, such as {job.id}.{index}.")
        return job, self.tasks(job, [index])[0]

    def tasks(self, job: Job, indexes: list[int]) -> list[Task]:
        """`indexes` ascend. A task that was never launched has no record, so one is made up for it."""
        if not indexes:
            return []
        live = self._engine.state.tasks.get(job.id, {})
        stored: dict[int, Task] = {}
        if missing := [index for index in indexes if index not in live]:
            dense = missing[-1] - missing[0] < 4 * len(missing)
            for first, last in [(missing[0], missing[-1])] if dense else [(index, index) for index in missing]:
                stored |= self._store.tasks(job.id, first, last)
        return [live.get(index) or stored.get(index) or _unlaunched(job, index) for index in indexes]

    def all_tasks(self, job: Job, after: int = -1) -> Iterator[Task]:
        indexes = job.all_indexes().after(after)
        while batch := list(islice(indexes, 1000)):
            yield from self.tasks(job, batch)

    def lineage(self, job: Job) -> list[Job]:
        """The job, the one whose failures it runs again, and so on, as far as the store still has them."""
        jobs = [job]
        while (earlier := jobs[-1].request.completes) is not None and earlier < jobs[-1].id:
            if (found := self._engine.state.jobs.get(earlier) or self._store.job(earlier)) is None:
                break
            jobs.append(found)
        return jobs

    def latest_tasks(self, job: Job, after: int = -1) -> Iterator[tuple[Job, Task]]:
        """For each index, the task of the latest job in its lineage that has one."""
        every = merge(*(zip(repeat(each), self.all_tasks(each, after)) for each in self.lineage(job)), key=_index)
        return (next(same) for _, same in groupby(every, _index))

    def lease(self, lease_id: int) -> Lease | None:
        if (live := self._engine.state.ledger.leases.get(lease_id)) is not None:
            return None if live.offered else live
        return self._store.lease(lease_id) if abs(lease_id) < 2**63 else None

    def ended_dependencies(self, request: JobRequest) -> dict[int, Job]:
        ids = {dependency.job for dependency in request.after}
        live = self._engine.state.jobs if ids else {}
        return {job.id: job for job_id in ids - live.keys() if abs(job_id) < 2**63 and (job := self._store.job(job_id))}

    def listed_ids(self, table: str, *, everything: bool, after: int, limit: int) -> list[int]:
        state = self._engine.state
        if everything:
            return self._store.ids(table, after, limit)
        leases = (lease.id for lease in state.ledger.leases.values() if not lease.offered and not lease.shape.delegated)
        jobs = (job.id for job in state.jobs.values() if not job.shape.service)
        live = jobs if table == "jobs" else leases
        lately = self._store.ids_ended_since(table, state.clock - LATELY_S, MOST_LATELY)
        return sorted(number for number in (*live, *lately) if number > after)[:limit]


def _index(found: tuple[Job, Task]) -> int:
    return found[1].index


def _unlaunched(job: Job, index: int) -> Task:
    if job.skipped and index in job.skipped:
        return Task(job.id, index, "cancelled", reason="cancelled before it started", ended_at=job.ended_at)
    return Task(job.id, index)
