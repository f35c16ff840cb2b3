"""Turn the core's effects into orders for the hosts."""

from workbench.controller.dispatch.checkpoint_transfer import CheckpointTransfers
from workbench.controller.dispatch.gang_barrier import Barriers
from workbench.controller.dispatch.host_reports import HostReports
from workbench.controller.dispatch.launch_spec import attempt_key
from workbench.controller.dispatch.links import LinkPool
from workbench.controller.engine import Engine
from workbench.core.state import Changes, State
from workbench.model.effects import Launch, Prepare, Signal, Stage
from workbench.model.lease import node_slots


class EffectRunner:
    def __init__(self, engine: Engine, links: LinkPool, reports: HostReports, checkpoints: CheckpointTransfers) -> None:
        self._engine = engine
        self._links = links
        self._checkpoints = checkpoints
        self._barriers = Barriers(engine, links.to, checkpoints, reports.staging, reports.copied)

    def close(self) -> None:
        self._barriers.close()

    def carry_out(self, changes: Changes) -> None:
        state = self._engine.state
        for effect in changes.effects:
            if isinstance(effect, Launch):
                self._checkpoints.launch(effect)
            elif isinstance(effect, Signal):
                self._signal(state, effect)
            elif isinstance(effect, Prepare) and effect.lease.state == "booked":
                self._prepare(state, effect)
            elif isinstance(effect, Stage):
                self._barriers.begin(state, effect)
        self._barriers.drop_needless(state)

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
