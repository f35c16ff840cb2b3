"""A lab and what has run in it, as the controller hands them to the simulator."""

from msgspec import Struct

from workbench.model.cluster import Partition, Role, Scheduling
from workbench.model.host import Host
from workbench.model.lease import Lease


class Lab(Struct, frozen=True):
    hosts: list[Host]
    partitions: dict[str, Partition]
    roles: dict[str, Role]
    scheduling: Scheduling
    now: int


class PastRun(Struct, frozen=True):
    lease: Lease
    """Its `queued_at` is set."""
    array_width: int | None = None
    """For a task of an array: how many of them may run at once."""


class HistoryPage(Struct, frozen=True):
    lab: Lab
    runs: list[PastRun]
    next: int | None
    """The lease after which the next page begins."""
