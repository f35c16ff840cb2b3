"""The `scheduling` section of a cluster file."""

from msgspec.structs import replace

from workbench.formats.cluster.upkeep import or_off
from workbench.formats.text.located_values import Node, Reader, positive
from workbench.model.cluster import Scheduling

_BACKFILLING = {"off": 0, "aggressive": 1, "conservative": None}


def _backfilling(node: Node) -> int | None:
    if node.text().strip().isdigit():
        return node.integer(0, 1_000_000)
    return _BACKFILLING[node.choice(*_BACKFILLING)]


_KEYS: dict[str, tuple[str, Reader]] = {
    "order": ("order", lambda node: node.choice("fair", "fifo")),
    "fair_share_half_life": ("fair_share_half_life_s", or_off(Node.duration)),
    "max_wait": ("max_wait_s", or_off(Node.duration)),
    "shortest_first": ("shortest_first", Node.boolean),
    "placement": ("placement", lambda node: node.choice("pack", "spread")),
    "backfilling": ("backfilling", _backfilling),
    "assumed_time": ("assumed_time_s", positive(Node.duration)),
    "preemption": ("preemption", Node.boolean),
    "suspension": ("suspension", lambda node: node.choice("all", "serial-only", "none")),
    "suspend_rate": ("suspend_rate", positive(Node.number)),
    "resume_rate": ("resume_rate", positive(Node.number)),
    "suspendresume_exclusion": ("suspendresume_exclusion", lambda node: node.choice("local", "global")),
    "threshold_factor": ("threshold_factor", Node.number),
    "checkpoint_time": ("checkpoint_time_s", Node.duration),
    "migration": ("migration", Node.boolean),
    "migration_bandwidth": ("migration_bandwidth", positive(Node.number)),
    "shutdown_time": ("shutdown_time_s", Node.duration),
    "enactment_overhead": ("enactment_overhead_s", Node.duration),
    "transfer": ("transfer", lambda node: node.choice("none", "unicast", "multicast")),
    "transfer_bandwidth": ("transfer_bandwidth", positive(Node.number)),
    "transfer_cache": ("transfer_cache_mb", Node.size),
}


def read_scheduling(node: Node, base: Scheduling) -> Scheduling:
    return replace(base, **node.read(_KEYS))
