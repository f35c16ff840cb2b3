"""How long the segments around a run take."""

from collections import Counter
from math import ceil

from workbench.core.config import Scheduling
from workbench.core.lease import Lease, Slot, node_slots


def copy_s(size_mb: int, mbit_per_s: float) -> int:
    return ceil(size_mb * 8 / mbit_per_s)


class Overheads:
    def __init__(self, settings: Scheduling, traced: bool) -> None:
        self.settings = settings
        self.traced = traced

    def shutdown_s(self, nodes: int) -> int:
        return self.settings.shutdown_time_s + nodes * self.settings.enactment_overhead_s

    def can_suspend(self, lease: Lease) -> bool:
        if lease.preempt not in ("suspend", "checkpoint") or lease.is_firm or lease.shape.within is not None:
            return False
        return self.settings.suspension == "all" or (
            self.settings.suspension == "serial-only" and lease.shape.nodes == 1
        )

    def suspend_s(self, lease: Lease, slots: list[Slot] | None = None) -> int:
        """Without `slots`, an estimate that handles one node at a time."""
        by_rate = self._in_turns(lease, slots, self.settings.suspend_rate)
        if lease.preempt == "checkpoint" and not self.traced:
            return max(by_rate, self.settings.checkpoint_time_s + self.shutdown_s(lease.shape.nodes))
        return by_rate

    def resume_s(self, lease: Lease, slots: list[Slot] | None = None) -> int:
        return self._in_turns(lease, slots, self.settings.resume_rate)

    def threshold_s(self, lease: Lease, *, resuming: bool) -> int:
        """The shortest partial slot that is worth using, overheads included."""
        overhead = self.suspend_s(lease) + (self.resume_s(lease) if resuming else 0)
        return max(overhead + 1, ceil((1 + self.settings.threshold_factor) * overhead))

    def worth_saving(self, lease: Lease, stint_s: int) -> bool:
        """Whether a victim has run long enough to be suspended. A real task always has: its work may be dear."""
        return not self.traced or stint_s >= (1 + self.settings.threshold_factor) * self.suspend_s(lease)

    def migration_s(self, lease: Lease, slots: list[Slot]) -> int:
        """Nodes that change hosts move in rounds in which no host appears twice."""
        before = Counter(slot.host for slot in node_slots(lease.saved_on))
        after = Counter(slot.host for slot in node_slots(slots))
        rounds: list[set[str]] = []
        for move in zip((before - after).elements(), (after - before).elements(), strict=True):
            fitting = next((hosts for hosts in rounds if hosts.isdisjoint(move)), None)
            if fitting is None:
                rounds.append(set(move))
            else:
                fitting.update(move)
        return len(rounds) * copy_s(lease.shape.mem_mb, self.settings.migration_bandwidth)

    def _in_turns(self, lease: Lease, slots: list[Slot] | None, mb_per_s: float) -> int:
        turns = lease.shape.nodes
        if slots is not None and self.settings.suspendresume_exclusion == "local":
            turns = max(Counter(slot.host for slot in node_slots(slots)).values())
        return turns * ceil(lease.shape.mem_mb / mb_per_s) + lease.shape.nodes * self.settings.enactment_overhead_s
