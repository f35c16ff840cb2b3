"""Bring a task's output files back to the submit folder when its host could not write them there.

The store lists each attempt from its launch until its files are back, so a restart loses none. The files are made from
the attempt's logs and named from the request, so nothing that a host says decides where they go.
"""

import asyncio
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import IO
from weakref import WeakValueDictionary

from workbench.controller.change_feed import Touched
from workbench.controller.dispatch import launch_spec_sbatch
from workbench.controller.dispatch.blocking_io import in_own_thread
from workbench.controller.dispatch.launch_spec import attempt_key
from workbench.controller.engine import Engine
from workbench.controller.lookup import Records
from workbench.core.state import Changes
from workbench.formats.accounts import user_name
from workbench.formats.slurm.output_files import write_output
from workbench.hosts.link import HostLink
from workbench.model.backoff import pauses
from workbench.model.errors import Unavailable, WorkbenchError
from workbench.model.job import Job, Task
from workbench.protocol.views import OwedOutput

FIRST_PAUSE_S = 0.1
LONGEST_PAUSE_S = 5.0
COPIES_AT_ONCE = 8
_CHUNK_BYTES = 1 << 20


class OutputCopyback:
    def __init__(self, engine: Engine, link_to: Callable[[str, str | None], HostLink]) -> None:
        self._engine = engine
        self._records = Records(engine)
        self._link_to = link_to
        self._turns: WeakValueDictionary[str | None, asyncio.Semaphore] = WeakValueDictionary()
        """By submit folder, so that one which hangs keeps back no other's files."""
        self._work: dict[int, dict[int, asyncio.Task[None]]] = {}
        self._own_user = user_name(os.getuid())

    def is_busy(self, job_id: int, index: int | None = None) -> bool:
        return job_id in self._work and (index is None or index in self._work[job_id])

    def busy_jobs(self) -> dict[int, list[int]]:
        """Each with the indexes whose files are on their way."""
        return {job_id: list(works) for job_id, works in self._work.items()}

    def resume(self) -> None:
        for job_id, index in self._engine.store.tasks_owing_output():
            self._start(job_id, index)

    def follow(self, changes: Changes) -> None:
        for (job_id, index), task in changes.tasks.items():
            if (task.order is None or task.attempt > 1) and self._engine.store.attempts_owing_output(job_id, index):
                self._start(job_id, index)

    def close(self) -> None:
        for works in self._work.values():
            for work in works.values():
                work.cancel()

    def _start(self, job_id: int, index: int) -> None:
        works = self._work.setdefault(job_id, {})
        if index not in works:
            works[index] = asyncio.create_task(self._settle(job_id, index))

    async def _settle(self, job_id: int, index: int) -> None:

        try:
            folder = self._records.job(job_id).request.submit_dir
            turns = self._turns.setdefault(folder, asyncio.Semaphore(COPIES_AT_ONCE))
            for pause_s in pauses(FIRST_PAUSE_S, LONGEST_PAUSE_S):
                async with turns:
                    with suppress(Unavailable):
                        return await self._return_ended_attempts(job_id, index)
                await asyncio.sleep(pause_s)

        finally:
            del self._work[job_id][index]
            if not self._work[job_id]:
                del self._work[job_id]
                self._engine.change_feed.add(Touched(jobs={job_id}, tasks={(job_id, index)}))

    async def _return_ended_attempts(self, job_id: int, index: int) -> None:
        store = self._engine.store
        while attempts := store.attempts_owing_output(job_id, index):
            job, attempt = self._records.job(job_id), attempts[0]
            [task] = self._records.tasks(job, [index])
            if task.attempt == attempt and task.order is not None:
                return
            if self._is_elsewhere(job, task, attempt):
                if self._is_for_client(job):
                    return
                await self._return_files(job, task, attempt)
            store.settle_output(job_id, index, attempt)

    def _is_elsewhere(self, job: Job, task: Task, attempt: int) -> bool:
        in_place = self._engine.state.cluster.shared_disk and task.workdir != task.sandbox
        has_run = task.started_at is not None or attempt < task.attempt
        if in_place or not has_run:
            return False
        # Nobody would come for output that is discarded, and `gc` would spare the job for ever.
        files = launch_spec_sbatch.output_files(job, task.index, task.hosts[attempt - 1])
        return any(name != os.devnull for name in files.values())

    def _is_for_client(self, job: Job) -> bool:
        """Another user's files must not be written with our rights, and another machine's folder is out of reach."""
        return job.user != self._own_user or not job.request.submit_dir

    def left_for_client(self, job: Job) -> list[OwedOutput]:
        if not self._is_for_client(job):
            return []
        store, owed = self._engine.store, []
        indexes = sorted(index for job_id, index in store.tasks_owing_output() if job_id == job.id)
        for task in self._records.tasks(job, indexes):
            for attempt in store.attempts_owing_output(job.id, task.index):
                if (attempt < task.attempt or task.order is None) and self._is_elsewhere(job, task, attempt):
                    host, state = task.hosts[attempt - 1], self._engine.state
                    is_gone = host not in state.hosts or host in state.dead_hosts
                    files = {} if is_gone else launch_spec_sbatch.output_files(job, task.index, host)
                    owed.append(OwedOutput(task.index, attempt, files, launch_spec_sbatch.appends(job, attempt)))
        return owed

    async def _return_files(self, job: Job, task: Task, attempt: int) -> None:
        host, key = task.hosts[attempt - 1], attempt_key(job, task, attempt)
        files = launch_spec_sbatch.output_files(job, task.index, host)
        if host not in self._engine.state.hosts:
            return self._warn(job, task, f"its output files did not come back: {host} has left the cluster")
        if host in self._engine.state.dead_hosts:
            return self._warn(job, task, f"its output files did not come back: {host} was declared dead")
        folder, umask = self._engine.store.path.parent, launch_spec_sbatch.umask_of(self._engine.state, job)
        try:
            # Both streams arrive before either is written, so that a broken link never makes us append twice.
            with tempfile.TemporaryFile(dir=folder) as out, tempfile.TemporaryFile(dir=folder) as err:
                copies = {"stdout": out, "stderr": err}
                for stream in files:
                    await _fetch(self._link_to(host, job.account), key, stream, copies[stream])
                for stream, name in files.items():
                    path = os.path.join(job.request.submit_dir or "", name)
                    await in_own_thread(
                        partial(write_output, copies[stream], path, launch_spec_sbatch.appends(job, attempt), umask)
                    )
        except Unavailable:
            raise
        except (OSError, WorkbenchError) as error:
            self._warn(job, task, f"its output files did not come back ({error}); `workbench logs` has the output")

    def _warn(self, job: Job, task: Task, problem: str) -> None:
        with self._engine.changing() as state:
            state.note("task.output_missing", f"{job.name}: {problem}", task=task)


async def _fetch(link: HostLink, key: str, stream: str, copy: IO[bytes]) -> None:
    while True:
        piece, data = await link.read_log(
            key, "stderr" if stream == "stderr" else "stdout", copy.tell(), _CHUNK_BYTES, 0
        )
        copy.write(data)
        if not data or copy.tell() >= piece["size"]:
            return
