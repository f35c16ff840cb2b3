"""Turn the core's effects into orders for the hosts."""

import asyncio
import logging
from contextlib import suppress

from workbench.controller.dispatch.checkpoint_transfer import CheckpointTransfers
from workbench.controller.dispatch.containment import launching
from workbench.controller.dispatch.gang_barrier import Barriers
from workbench.controller.dispatch.host_reports import HostReports
from workbench.controller.dispatch.launch_spec import attempt_key
from workbench.controller.dispatch.links import LinkPool
from workbench.controller.engine import Engine
from workbench.core.jobs.task_reports import repeat_orders
from workbench.core.state import Changes, State
from workbench.model.effects import Effect, Launch, Prepare, Signal, Stage, is_outdated
from workbench.model.errors import Unavailable
from workbench.model.lease import node_slots

REPEAT_S = 2.0

log = logging.getLogger(__name__)


class EffectRunner:
    def __init__(self, engine: Engine, links: LinkPool, reports: HostReports, checkpoints: CheckpointTransfers) -> None:
        self._engine = engine
        self._links = links
        self._checkpoints = checkpoints
        self._barriers = Barriers(engine, links.to, checkpoints, reports.staging, reports.copied)

    def close(self) -> None:
        self._barriers.close()

    def address_launches(self, changes: Changes) -> None:
        """The journal that a launch is meant for is stored first, and the launch is never sent to another."""
        for effect in changes.effects:
            if isinstance(effect, Launch) and (task := effect.task).journal is None:
                task.journal = self._links.journal(task.host, effect.job.account)
                changes.tasks[task.job, task.index] = task

    def carry_out(self, changes: Changes) -> None:
        state = self._engine.state
        for effect in changes.effects:
            try:
                self._carry_out(state, effect)
            except Exception:  # The others of the round must still happen.
                log.exception("an order failed: %s", type(effect).__name__)
                if isinstance(effect, Signal):
                    asyncio.get_running_loop().call_later(REPEAT_S, self._repeat, effect)
        self._barriers.drop_needless(state)

    def _carry_out(self, state: State, effect: Effect) -> None:
        if isinstance(effect, Launch):
            with launching(self._engine, effect.task):
                self._checkpoints.launch(effect)
        elif isinstance(effect, Signal):
            self._signal(state, effect)
        elif isinstance(effect, Prepare) and effect.lease.state == "booked":
            self._prepare(state, effect)
        elif isinstance(effect, Stage):
            self._barriers.begin(state, effect)

    def _repeat(self, signal: Signal) -> None:
        """As the task stands by now. A stop that was never sent would leave it holding its resources."""
        with suppress(Unavailable), self._engine.changing() as state:
            if state.tasks.get(signal.job.id, {}).get(signal.task.index) is signal.task and not is_outdated(signal):
                repeat_orders(state, signal.job, signal.task)

    def _prepare(self, state: State, prepare: Prepare) -> None:
        job, lease = prepare.job, prepare.lease
        if lease.image is not None:
            account = job.account if job else state.cluster.account_of(lease.user)
            for host in self._links.own.keys() & lease.hosts:
                self._links.to(host, account).prefetch(lease.image.id)
        if job is None:
            return
        for task, slot in zip(state.tasks_under(lease), node_slots(lease.slots), strict=False):
            self._checkpoints.prefetch(job, task, slot.host)

    def _signal(self, state: State, signal: Signal) -> None:
        link = self._links.to(signal.task.host, signal.job.account)
        key, settings = attempt_key(signal.job, signal.task), state.ledger.settings
        if signal.action == "stop":
            self._checkpoints.abandon(signal.task)
            instance = signal.job.request.instance
            link.stop(key, instance.kill_grace_s if instance else settings.shutdown_time_s)
        elif signal.action == "suspend":
            link.suspend(key)
        elif signal.action == "resume":
            link.resume(key)
        elif signal.action in ("hold", "release"):
            link.set_held(key, signal.action == "hold")
        elif signal.action == "checkpoint":
            link.checkpoint(key, settings.checkpoint_time_s, settings.shutdown_time_s)
        else:
            link.set_time_limit(key, signal.task.time_s)
