"""Join each host with the leases on it and the load that was seen there. Nothing here draws."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from workbench.protocol.views import Changes, Host, Lease
from workbench.tui.cells import is_live, seconds_between

KEPT_SAMPLES = 60
SAMPLE_S = 3
"""A host's row also changes with every task, and those changes bring no new measurement."""
FRESH_S = 10
"""A host that is well reports twice in this time."""
GAP_S = 30
_DISCOVERED = ("hostname", "arch", "os", "python")


class Sample(NamedTuple):
    """Measured use, as fractions of the host."""

    at: datetime
    cpu: float
    mem: float


class Use(NamedTuple):
    """An amount and the whole that it is part of. Either may be unknown."""

    amount: float | None
    whole: float | None

    @property
    def share(self) -> float:
        return self.amount / self.whole if self.amount and self.whole else 0


class HostRow(NamedTuple):
    host: Host
    holding: list[Lease]
    """The leases that hold some of it now, largest first."""
    booked: list[Lease]
    """Those that have yet to start, soonest first."""
    history: tuple[Sample | None, ...]
    """Oldest first. None stands for a time that was not watched."""

    @property
    def name(self) -> str:
        return self.host.name

    @property
    def answers(self) -> bool:
        """A silent host has nothing free, which is not the same as having it all reserved."""
        return self.host.state not in ("unreachable", "connecting")

    @property
    def is_fresh(self) -> bool:
        return self.host.last_contact is not None and seconds_between(self.host.last_contact) < FRESH_S

    @property
    def is_slurms(self) -> bool:
        return self.host.transport == "slurm"

    @property
    def is_login(self) -> bool:
        """It stands for the link to a Slurm partition, and has no resources of its own."""
        return self.is_slurms and self.host.attributes.get("kind") == "login node"

    @property
    def cpus(self) -> Use:
        return self._reserved(self.host.cpus, self.host.free.cpus)

    @property
    def mem(self) -> Use:
        return self._reserved(self.host.mem_mb, None if self.is_slurms else self.host.free.mem_mb)

    @property
    def gpus(self) -> Use:
        return self._reserved(self.host.gpus, None if self.is_slurms else self.host.free.gpus)

    @property
    def fullness(self) -> float:
        """The largest reserved share of its CPUs, memory or GPUs."""
        return max(self.cpus.share, self.mem.share, self.gpus.share)

    @property
    def attributes(self) -> str:
        """Those from the cluster file come first, since they are what tells hosts apart."""
        names = sorted(self.host.attributes, key=lambda name: name in _DISCOVERED)
        return " ".join(f"{name}={self.host.attributes[name]}" for name in names)

    def _reserved(self, whole: float | None, free: float | None) -> Use:
        """Of a node of Slurm's, only the free CPUs are known."""
        return Use((whole or 0) - free if self.answers and free is not None else None, whole)


class Census:
    def __init__(self) -> None:
        self.hosts: dict[str, Host] = {}
        self._placed: dict[int, set[str]] = {}
        self._on_host: defaultdict[str, dict[int, Lease]] = defaultdict(dict)
        self._history: dict[str, tuple[Sample | None, ...]] = {}

    def receive(self, changes: Changes) -> list[HostRow]:
        """Return the rows that changed."""
        if changes.complete:
            self.hosts, self._placed, self._on_host = {}, {}, defaultdict(dict)
        for host in changes.hosts:
            self.hosts[host.name] = host
            self._record(host)
        touched = {host.name for host in changes.hosts} | self._place(changes.leases)
        return [self._row(self.hosts[name]) for name in touched & self.hosts.keys()]

    def _place(self, leases: Iterable[Lease]) -> set[str]:
        touched: set[str] = set()
        for lease in leases:
            for name in self._placed.pop(lease.id, ()):
                del self._on_host[name][lease.id]
                touched.add(name)
            if is_live(lease) and lease.segments:
                self._placed[lease.id] = set(lease.hosts)
                for name in self._placed[lease.id]:
                    self._on_host[name][lease.id] = lease
                    touched.add(name)
        return touched

    def _record(self, host: Host) -> None:
        if host.used_cpus is None or host.last_contact is None:
            return
        history = self._history.get(host.name, ())
        last = history[-1] if history else None
        since_s = (host.last_contact - last.at).total_seconds() if last else SAMPLE_S
        if abs(since_s) >= SAMPLE_S:
            sample = Sample(
                host.last_contact, Use(host.used_cpus, host.cpus).share, Use(host.used_mem_mb, host.mem_mb).share
            )
            self._history[host.name] = (*history, *[None] * (since_s > GAP_S), sample)[-KEPT_SAMPLES:]

    def _row(self, host: Host) -> HostRow:
        leases = self._on_host[host.name].values()
        holding = [lease for lease in leases if lease.state in ("active", "suspended")]
        holding.sort(key=lambda it: (it.within is not None, not it.exclusive, -it.gpus, -it.cpus, it.id))
        booked = sorted((it for it in leases if it.state == "booked"), key=lambda it: it.segments[0].start)
        return HostRow(host, holding, booked, self._history.get(host.name, ()))
