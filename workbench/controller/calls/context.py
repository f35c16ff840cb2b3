"""The parts of a running controller, as its handlers reach them."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from workbench.controller.calls.subscribers import Subscribers
from workbench.controller.caretaker import Caretaker
from workbench.controller.dispatch.checkpoint_transfer import CheckpointTransfers
from workbench.controller.dispatch.gc import GarbageCollector
from workbench.controller.dispatch.gpu_monitor import GpuMonitor
from workbench.controller.dispatch.health_checks import HealthChecks
from workbench.controller.dispatch.host_reports import HostReports
from workbench.controller.dispatch.input_gathering import InputGatherer
from workbench.controller.dispatch.links import LinkPool
from workbench.controller.dispatch.output_copyback import OutputCopyback
from workbench.controller.engine import Engine
from workbench.controller.lookup import Records
from workbench.controller.notices.sending import Notices
from workbench.controller.notifier import Notifier
from workbench.controller.policy.gate import Gate
from workbench.controller.store.blob_owners import BlobOwners
from workbench.controller.store.blobs import Content
from workbench.controller.views.presenter import Presenter


@dataclass(kw_only=True)
class Controller:
    engine: Engine
    records: Records
    content: Content
    blob_owners: BlobOwners
    links: LinkPool
    reports: HostReports
    gpus: GpuMonitor
    checkpoints: CheckpointTransfers
    copyback: OutputCopyback
    inputs: InputGatherer
    collector: GarbageCollector
    gate: Gate
    notifier: Notifier
    notices: Notices
    health_checks: HealthChecks
    caretaker: Caretaker
    subscribers: Subscribers
    socket_path: str
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    stop_wanted: asyncio.Event = field(default_factory=asyncio.Event)
    stopped: asyncio.Event = field(default_factory=asyncio.Event)
    closing: bool = False
    """Set by `down --cancel`, so that no new job slips in behind it."""
    shell_timers: dict[int, asyncio.TimerHandle] = field(default_factory=dict)
    """By job: each cancels a shell whose client has gone silent."""
    streams: Counter[str] = field(default_factory=Counter)
    """How many each user has open."""
    sharing_fault: str | None = None
    """Why members cannot reach the controller."""
    on_reloaded: Callable[[], Awaitable[None]] | None = None

    def present(self) -> Presenter:
        return Presenter(
            self.engine.state, self.links, self.reports, self.gpus, self.checkpoints, self.copyback, self.inputs
        )
