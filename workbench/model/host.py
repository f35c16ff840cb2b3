"""A host: what the cluster file says of it, what was found on it, and whether it answers."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from workbench.model.cluster import HostConfig

Link = Literal["connecting", "up", "unreachable"]
Drainer = Literal["health_check", "restore", "failures"]


class Gpu(Struct, frozen=True, omit_defaults=True):
    id: str
    """Stays with the device when the numbering changes."""
    index: int
    mem_mb: int = 0
    model: str | None = None


class Inventory(Struct, frozen=True, omit_defaults=True):
    cpus_milli: int
    mem_mb: int
    gpus: tuple[Gpu, ...] = ()
    attributes: dict[str, str] = {}
    counters: dict[str, int] = {}
    """Other resources, which only a trace's site declares."""
    gpus_pending: bool = False
    """The host has yet to say which GPUs it has."""
    gpu_indexes_in_doubt: bool = False
    """CUDA may number the GPUs in another way than nvidia-smi does, as when one is dead."""
    address: str | None = None
    """What other hosts can dial, if its name is only an alias."""


class StaleAttempt(Struct, frozen=True):
    """It was given up when its host was declared dead, and may still run there."""

    key: str
    user: str


_DATASETS_KNOWN = 100


class Host(Struct, eq=False):
    config: HostConfig
    found: Inventory | None = None
    link: Link = "connecting"
    link_reason: str | None = None
    silent_since: int | None = None
    drain_reason: str | None = None
    """Set while the host takes no new work."""
    drained_by: Drainer | None = None
    """Set if the drain ends by itself."""
    forgotten_tasks: Literal["await", "stop"] | None = None
    """After a restore, until the host is clear of the tasks that began after the backup: what to do about them."""
    window: int | None = None
    """The maintenance window that closes it now. Unlike a drain, that leaves it open to later bookings."""
    failed_launches: int = 0
    """How many in a row failed through its own fault."""
    failed_jobs: dict[str, int] = {}
    """By user: a job that it has failed while other hosts ran it, since a task last succeeded here."""
    foreign_gpus: tuple[str, ...] = ()
    """The GPUs that a process outside Workbench uses, or whose state is unknown."""
    unknown_gpus: tuple[str, ...] = ()
    """Those of `foreign_gpus` on which no such process was seen."""
    removed: bool = False
    """It left the cluster file, and is kept only until its work has ended."""
    datasets: tuple[str, ...] = ()
    """The manifests of the `--data` that it is thought to hold, the latest last. Only a preference rests on it."""

    def note_datasets(self, manifests: Sequence[str]) -> None:
        earlier = (each for each in self.datasets if each not in manifests)
        self.datasets = (*earlier, *manifests)[-_DATASETS_KNOWN:]

    @property
    def name(self) -> str:
        return self.config.name

    @property
    def is_measured(self) -> bool:
        return (
            self.found is not None or self.config.delegated or None not in (self.config.cpus_milli, self.config.mem_mb)
        )

    @property
    def has_counted_gpus(self) -> bool:
        is_found = self.found is not None and not self.found.gpus_pending
        return is_found or self.config.gpus is not None or self.config.delegated

    @property
    def can_start(self) -> bool:
        return self.link == "up" and not self.is_emptying

    @property
    def is_emptying(self) -> bool:
        return self.drain_reason is not None or self.removed or self.window is not None

    @property
    def can_book(self) -> bool:
        """Hosts that are still connecting count, so that a restart of the controller moves no booking."""
        return self.link != "unreachable" and self.drain_reason is None and not self.removed

    def inventory(self) -> Inventory:
        """What was found, overridden by what the cluster file states."""
        config, found = self.config, self.found or Inventory(0, 0)
        if config.delegated:
            return Inventory(0, 0)
        gpus = found.gpus
        if config.gpus is not None:
            gpus = (*gpus, *(Gpu(str(index), index) for index in range(len(gpus), config.gpus)))[: config.gpus]
        if config.gpu_mem_mb is not None:
            gpus = tuple(Gpu(gpu.id, gpu.index, config.gpu_mem_mb, gpu.model) for gpu in gpus)
        return Inventory(
            found.cpus_milli if config.cpus_milli is None else config.cpus_milli,
            found.mem_mb if config.mem_mb is None else config.mem_mb,
            gpus,
            found.attributes | config.attributes,
            found.counters,
        )
