"""Bring a task's checkpoint to the host that it resumes on, and hold its launch back until it is there."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from weakref import WeakValueDictionary

from workbench.controller.change_feed import Touched
from workbench.controller.dispatch.containment import launching
from workbench.controller.dispatch.launch_spec import attempt_key, launch_message, task_key
from workbench.controller.engine import Engine
from workbench.core.jobs import dead_hosts
from workbench.core.jobs.gangs import is_staging
from workbench.formats.text.units import format_bytes
from workbench.hosts.checkpoint_copy import copy_checkpoint
from workbench.hosts.link import HostLink
from workbench.model.backoff import pauses
from workbench.model.effects import Launch
from workbench.model.errors import WorkbenchError
from workbench.model.job import Job, Task
from workbench.model.reasons import Reason
from workbench.runner.batch import kept_files

FIRST_PAUSE_S = 0.25
LONGEST_PAUSE_S = 30.0
PROGRESS_S = 0.5


@dataclass
class CheckpointTransfer:
    job: Job
    index: int
    source: str
    target: str
    after_attempt: int
    """The last attempt before the one that resumes. It tells this checkpoint from older ones."""
    awaited: bool = False
    """A launch waits for it. Otherwise it is a head start, and is tried once."""
    reason: Reason | None = None
    told_at: float = 0
    work: asyncio.Task[None] | None = None


class CheckpointTransfers:
    """Nothing here is stored: after a restart the core repeats the launch, and the target knows what it has."""

    def __init__(self, engine: Engine, link_to: Callable[[str, str | None], HostLink]) -> None:
        self._engine = engine
        self._link_to = link_to
        self._under_way: dict[tuple[int, int], CheckpointTransfer] = {}
        self._turns: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()

    def reason(self, task: Task) -> Reason | None:
        migration = self._under_way.get((task.job, task.index))
        return migration.reason if migration is not None and migration.awaited else None

    def prefetch(self, job: Job, task: Task, host: str) -> None:
        if task.order is None:
            self._ensure(job, task, host, task.attempt)

    def launch(self, launch: Launch) -> None:
        """At once, unless the checkpoint lies on another host."""
        task = launch.task
        if (migration := self._ensure(launch.job, task, task.host, task.attempt - 1)) is not None:
            migration.awaited = True
        else:
            self._send(launch)

    def _send(self, launch: Launch) -> None:
        job, message = launch.job, launch_message(self._engine.state, launch)
        link = self._link_to(launch.task.host, job.account)
        if link.journal is None or link.journal != launch.task.journal:
            return  # Reconciling with the next link launches it, or finds that it may have run.
        if job.request.secret:
            message["secrets"] = self._engine.store.secrets.of(job.token)
            if missing := set(job.request.secret) - message["secrets"].keys():  # As after a backup was restored.
                link.fail(
                    message["key"], f"the controller no longer has the secret {min(missing)}; retry gives it anew"
                )
                return
        link.launch(message)

    async def bring(self, job: Job, task: Task) -> None:
        """Return once the host of a gang's rank has its checkpoint.

        Of a requeued script it also gets the first host's files, since every rank loads what the first one saved.
        """
        await self._bring_own(job, task)
        first = self._engine.state.tasks.get(job.id, {}).get(0)
        if first is None or first is task or not task.keeps_files or first.checkpoint_on in (None, task.host):
            return
        source, name = first.checkpoint_on or "", task_key(job, 0) + kept_files.SUFFIX
        async with self._turns.setdefault(job.id, asyncio.Lock()):  # A host sends one copy of it at a time.
            await self._bring_own(job, first)
            target, stamp = self._link_to(task.host, job.account), attempt_key(job, first, first.attempt - 1)
            await copy_checkpoint(lambda: self._link_to(source, job.account), target, name, stamp, lambda _: None)

    async def _bring_own(self, job: Job, task: Task) -> None:
        migration = self._ensure(job, task, task.host, task.attempt - 1)
        if migration is not None and migration.work is not None:
            migration.awaited = True
            await asyncio.wait([migration.work])

    def abandon(self, task: Task) -> None:
        migration = self._under_way.pop((task.job, task.index), None)
        if migration is not None and migration.work is not None:
            migration.work.cancel()

    def close(self) -> None:
        while self._under_way:
            self.abandon(Task(*next(iter(self._under_way))))

    def _ensure(self, job: Job, task: Task, target: str, after_attempt: int) -> CheckpointTransfer | None:
        current = self._under_way.get((job.id, task.index))
        if current is not None and (current.target, current.after_attempt) == (target, after_attempt):
            return current
        self.abandon(task)
        if task.checkpoint_on is None or task.checkpoint_on == target:
            return None
        new = self._under_way[job.id, task.index] = CheckpointTransfer(
            job, task.index, task.checkpoint_on, target, after_attempt
        )
        new.reason = Reason("moving_checkpoint", f"copying its checkpoint from {new.source}")
        new.work = asyncio.create_task(self._migrate(new))
        return new

    async def _migrate(self, migration: CheckpointTransfer) -> None:
        waits = pauses(FIRST_PAUSE_S, LONGEST_PAUSE_S)
        # Resuming without the checkpoint would throw its work away, and so would giving up.
        while not (arrived := await self._try(migration)) and self._waiting_launch(migration) is not None:
            await asyncio.sleep(next(waits))
        launch, place = self._waiting_launch(migration), (migration.job.id, migration.index)
        if self._under_way.get(place) is migration:
            del self._under_way[place]
            if arrived and launch is not None and not is_staging(launch.lease):
                with launching(self._engine, launch.task):
                    self._send(launch)

    async def _try(self, migration: CheckpointTransfer) -> bool:
        job, source = migration.job, migration.source
        stamp = attempt_key(job, Task(job.id, migration.index), migration.after_attempt)

        def progress(sent_bytes: int) -> None:
            if time.monotonic() - migration.told_at >= PROGRESS_S:
                text = f"copying its checkpoint from {source}: {format_bytes(sent_bytes)}"
                self._tell(migration, Reason("moving_checkpoint", text))

        try:
            target, task = self._link_to(migration.target, job.account), task_key(job, migration.index)
            record = self._engine.state.tasks.get(job.id, {}).get(migration.index)
            for name in (task, task + kept_files.SUFFIX) if record and record.keeps_files else (task,):
                await copy_checkpoint(lambda: self._link_to(source, job.account), target, name, stamp, progress)
        except WorkbenchError as error:
            way_out = f"`workbench declare-dead {source}` would give the checkpoint up"
            text = f"still trying to copy its checkpoint from {source}: {str(error).rstrip('.')}; {way_out}"
            self._tell(migration, Reason("checkpoint_stuck", text))
            await self._give_up_if_deleted(migration)
            return False
        return True

    async def _give_up_if_deleted(self, migration: CheckpointTransfer) -> None:
        """Nothing else could end the wait, since a host that answers cannot be declared dead."""
        job, source = migration.job, migration.source
        with suppress(WorkbenchError):
            if not await self._link_to(source, job.account).has_checkpoint(task_key(job, migration.index)):
                with self._engine.changing() as state:
                    dead_hosts.on_checkpoint_deleted(state, source, job.id, migration.index)

    def _tell(self, migration: CheckpointTransfer, reason: Reason) -> None:
        migration.reason, migration.told_at = reason, time.monotonic()
        self._engine.change_feed.add(Touched(jobs={migration.job.id}, tasks={(migration.job.id, migration.index)}))

    def _waiting_launch(self, migration: CheckpointTransfer) -> Launch | None:
        """From the state as it is now, since the limit may have changed during the copy."""
        state = self._engine.state
        task = state.tasks.get(migration.job.id, {}).get(migration.index)
        if not migration.awaited or task is None or task.lease is None or task.order != "run":
            return None
        is_same = task.attempt == migration.after_attempt + 1
        return Launch(state.jobs[task.job], task, state.ledger.leases[task.lease]) if is_same else None
