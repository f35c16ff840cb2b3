"""A service as it was asked for, and where its deployment stands."""

from decimal import Decimal
from math import ceil, floor
from typing import Annotated, Literal

from msgspec import Meta, Struct

from workbench.model.request import JobRequest
from workbench.model.service_instance import Seconds

Share = Annotated[float, Meta(ge=0, le=1)]
MOST_INSTANCES = 10_000
EVERYWHERE = ""
"""The key of a counted service's one backoff. A per-host service has one for each host."""


class Definition(Struct, frozen=True, omit_defaults=True, kw_only=True):
    request: JobRequest
    """What each instance runs. It has `instance` set, and a change to it replaces every instance."""
    instances: Annotated[int, Meta(ge=0, le=MOST_INSTANCES)] | None = 1
    """None for one on every host that matches."""
    min_health: Share = 1
    max_over: Share = 1
    backoff_s: Seconds = 1
    backoff_factor: Annotated[float, Meta(ge=1, le=1000)] = 1.15
    max_delay_s: Seconds = 300
    kill_oldest_first: bool = False
    inactive_after_s: int | None = 0
    """How long a host may be silent before its instance is replaced. None for never."""
    expunge_after_s: int | None = 0
    """How long before that instance is stopped, should its host return."""

    @property
    def id(self) -> str:
        assert self.request.instance is not None
        return self.request.instance.service

    def bounds(self, wanted: int) -> tuple[int, int]:
        """The fewest ready and the most live instances during an upgrade. In floats, 25 x 0.28 would round up to 8."""
        low, high = ceil(wanted * Decimal(str(self.min_health))), floor(wanted * (1 + Decimal(str(self.max_over))))
        return low, high + (0 < low == high)


class Backoff(Struct, array_like=True):
    failures: int
    at: float
    reason: str


class Service(Struct, eq=False, omit_defaults=True, kw_only=True):
    definition: Definition
    user: str
    version: int = 1
    job: int
    """The job of the wanted version."""
    stable: int | None = None
    """During an upgrade: the job of the last version that was fully deployed."""
    earlier: list[Definition] = []
    """What `rollback` goes back to, the latest last."""
    changed_at: float
    removing: bool = False
    restarts: int = 0
    backoffs: dict[str, Backoff] = {}
    upgrading: str | None = None
    """The one host on which a per-host service is changing versions."""
    upgraded: list[str] = []
    halted: str | None = None
    """Why the upgrade is not getting on."""

    @property
    def id(self) -> str:
        return self.definition.id

    @property
    def is_per_host(self) -> bool:
        return self.definition.instances is None

    def delay_until(self, key: str) -> int | None:
        backoff, definition = self.backoffs.get(key), self.definition
        if backoff is None:
            return None
        delay_s = definition.backoff_s * definition.backoff_factor ** min(backoff.failures - 1, 100)
        return ceil(backoff.at + min(delay_s, definition.max_delay_s))


Change = Literal["created", "unchanged", "scaled", "updated", "upgraded"]
