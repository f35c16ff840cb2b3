"""How long the segments around a run take."""

from collections import Counter
from math import ceil

from msgspec import Struct

from workbench.model.cluster import Scheduling
from workbench.model.lease import Image, Lease, Slot


def copy_s(size_mb: int, mbit_per_s: float) -> int:
    return ceil(size_mb * 8 / mbit_per_s)


def nodes_by_host(slots: list[Slot]) -> Counter[str]:
    nodes: Counter[str] = Counter()
    for slot in slots:
        nodes[slot.host] += slot.nodes
    return nodes


class Overrides(Struct, frozen=True, kw_only=True):
    """What a simulation may put in place of the formulas."""

    suspend_s: int | None = None
    """For one node, as is `resume_s`."""
    resume_s: int | None = None
    threshold_s: int | None = None
    transfer_s: int | None = None
    joins_transfers: bool = True
    instant_migration: bool = False


class Overheads:
    def __init__(self, settings: Scheduling, simulated: bool) -> None:
        self.settings = settings
        self.simulated = simulated
        self.overrides = Overrides()

    def shutdown_s(self, nodes: int) -> int:
        return self.settings.shutdown_time_s + nodes * self.settings.enactment_overhead_s

    def can_suspend(self, lease: Lease) -> bool:
        if lease.preempt not in ("suspend", "checkpoint") or lease.is_guaranteed or lease.shape.within is not None:
            return False
        return self.settings.suspension == "all" or (
            self.settings.suspension == "serial-only" and lease.shape.nodes == 1
        )

    def suspend_s(self, lease: Lease, slots: list[Slot] | None = None) -> int:
        """Without `slots`, an estimate that handles one node at a time."""
        by_rate = self._in_turns(lease, slots, self.settings.suspend_rate, self.overrides.suspend_s)
        if lease.preempt == "checkpoint" and not self.simulated:
            return max(by_rate, self.settings.checkpoint_time_s + self.shutdown_s(lease.shape.nodes))
        return by_rate

    def resume_s(self, lease: Lease, slots: list[Slot] | None = None) -> int:
        return self._in_turns(lease, slots, self.settings.resume_rate, self.overrides.resume_s)

    def threshold_s(self, lease: Lease, *, resuming: bool) -> int:
        """The shortest partial slot that is worth using, overheads included."""
        forced = self.overrides
        if forced.threshold_s is not None:
            return max(1, forced.threshold_s)
        overhead = self.suspend_s(lease) if forced.suspend_s is None else forced.suspend_s
        if resuming:
            overhead += self.resume_s(lease) if forced.resume_s is None else forced.resume_s
        return max(overhead + 1, ceil((1 + self.settings.threshold_factor) * overhead))

    def worth_saving(self, lease: Lease, run_length_s: int) -> bool:
        """Whether a victim has run long enough to be suspended. A real task always has: its work may be dear."""
        return not self.simulated or run_length_s >= self.threshold_s(lease, resuming=False)

    def transfer_s(self, image: Image) -> int:
        forced = self.overrides.transfer_s
        return copy_s(image.size_mb, self.settings.transfer_bandwidth) if forced is None else forced

    def migration_s(self, lease: Lease, slots: list[Slot]) -> int:
        """Nodes that change hosts move in rounds in which no host appears twice."""
        if self.overrides.instant_migration:
            return 0
        before, after = nodes_by_host(lease.saved_on), nodes_by_host(slots)
        rounds: list[set[str]] = []
        for move in zip((before - after).elements(), (after - before).elements(), strict=True):
            fitting = next((hosts for hosts in rounds if hosts.isdisjoint(move)), None)
            if fitting is None:
                rounds.append(set(move))
            else:
                fitting.update(move)
        bandwidth = self.settings.migration_bandwidth
        # In a trace the image is a virtual machine's disk, which moves with it.
        disk_mb = lease.image.size_mb if lease.image and self.simulated and self.settings.transfer != "none" else 0
        disks_s = sum(copy_s(disk_mb * len(hosts) // 2, bandwidth) for hosts in rounds)
        return disks_s + len(rounds) * copy_s(lease.shape.mem_mb, bandwidth)

    def _in_turns(self, lease: Lease, slots: list[Slot] | None, mb_per_s: float, forced_s: int | None) -> int:
        turns = lease.shape.nodes
        if slots is not None and self.settings.suspendresume_exclusion == "local":
            turns = max(nodes_by_host(slots).values())
        turn_s = ceil(lease.shape.mem_mb / mb_per_s) if forced_s is None else forced_s
        return turns * turn_s + lease.shape.nodes * self.settings.enactment_overhead_s
