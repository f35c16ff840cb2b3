"""Get every host of a gang ready, and tell the core when all are."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from workbench.controller.dispatch.checkpoint_transfer import CheckpointTransfers
from workbench.controller.dispatch.containment import launching
from workbench.controller.dispatch.launch_spec import attempt_key
from workbench.controller.engine import Engine
from workbench.core.jobs import gangs
from workbench.core.state import State
from workbench.hosts.gang_address import gang_address
from workbench.hosts.link import HostLink
from workbench.model.effects import Stage
from workbench.model.errors import Refused, Unavailable
from workbench.model.job import Job, Task

RETRY_S = 0.5


class Barriers:
    """Nothing here is stored: after a restart the core asks again, and the hosts know what they have."""

    def __init__(
        self,
        engine: Engine,
        link_to: Callable[[str, str | None], HostLink],
        checkpoints: CheckpointTransfers,
        progress: Callable[[str, str, int, int], None],
        copied: Callable[[Task], None],
    ) -> None:
        self._engine = engine
        self._link_to = link_to
        self._checkpoints = checkpoints
        self._progress = progress
        self._copied = copied
        self._under_way: dict[tuple[int, int], asyncio.Task[None]] = {}
        """By lease and attempt."""

    def begin(self, state: State, stage: Stage) -> None:
        if stage.lease.id not in state.ledger.leases or not gangs.is_staging(stage.lease):
            return
        tasks = state.tasks_under(stage.lease)
        place = stage.lease.id, tasks[0].attempt
        if place not in self._under_way or self._under_way[place].done():
            self._under_way[place] = asyncio.create_task(self._stage(stage.job, tasks, *place))

    def drop_needless(self, state: State) -> None:
        """Those of gangs that have started, been stopped or gone back to the queue."""
        for lease_id, attempt in list(self._under_way):
            lease = state.ledger.leases.get(lease_id)
            if lease is None or not gangs.is_staging(lease) or state.tasks_under(lease)[0].attempt != attempt:
                self._under_way.pop((lease_id, attempt)).cancel()

    def close(self) -> None:
        while self._under_way:
            self._under_way.popitem()[1].cancel()

    async def _stage(self, job: Job, tasks: list[Task], lease_id: int, attempt: int) -> None:
        with launching(self._engine, tasks[0]):
            while True:
                # A host that stays silent is the core's affair. One that is still connecting is waited for.
                with suppress(Unavailable):
                    outcomes = await asyncio.gather(*(self._ready(job, task) for task in tasks), return_exceptions=True)
                    for outcome in outcomes:
                        if isinstance(outcome, BaseException):
                            raise outcome
                    if all(outcomes):
                        await self._open(job, tasks, lease_id, attempt)
                    return
                await asyncio.sleep(RETRY_S)

    async def _ready(self, job: Job, task: Task) -> bool:
        """False if the rank has been failed, which makes the core stop the others."""
        host, key, link = task.host, attempt_key(job, task), self._link_to(task.host, job.account)
        try:
            if job.staged is not None:
                await link.upload(job.staged.manifest, lambda *counts: self._progress(host, key, *counts))
        except Refused as error:
            link.fail(key, str(error))
            return False
        finally:
            self._copied(task)
        try:
            await self._checkpoints.bring(job, task)
        except Refused as error:
            link.fail(key, f"the first host's files did not arrive: {error}")
            return False
        return True

    async def _open(self, job: Job, tasks: list[Task], lease_id: int, attempt: int) -> None:
        links = [self._link_to(task.host, job.account) for task in tasks]
        first, facts = links[0], [link.facts() for link in links]
        address = await asyncio.to_thread(gang_address, first.config, facts[0], facts[1:])
        try:
            port = await first.free_port(self._assigned_ports())
        except Refused as error:
            first.fail(attempt_key(job, tasks[0]), str(error))
            return
        if port in self._assigned_ports():
            raise Unavailable("Another gang was given the port meanwhile.")
        with self._engine.changing() as state:
            gangs.on_gang_staged(state, lease_id, attempt, port, address)

    def _assigned_ports(self) -> list[int]:
        """A gang may take minutes to bind its port."""
        return [lease.port for lease in self._engine.state.ledger.leases.values() if lease.port is not None]
