"""A lease: a claim on the calendar, made of segments."""

from functools import cached_property
from typing import Literal

from msgspec import Struct, field

from workbench.model.cluster import Amounts
from workbench.model.constraints import Constraint
from workbench.model.reasons import Code, Explained
from workbench.model.request import JobRequest

Kind = Literal["best-effort", "reservation", "immediate", "deadline"]
SegmentKind = Literal["transfer", "migrate", "resume", "run", "suspend", "parked", "shutdown"]
PreemptMode = Literal["never", "suspend", "checkpoint", "requeue"]
LeaseState = Literal["queued", "booked", "active", "suspended", "done", "cancelled"]

FOREVER = 1 << 60
HORIZON = 1 << 49
"""Nothing is planned to start after this. Only the nominal ends of services lie beyond it."""
PREPARING = ("transfer", "migrate")
"""The segments that hold nothing on the hosts."""
WHOLE_GPU = 1000
ENDLESS_S = 2 * HORIZON
"""The duration of a service's lease."""


class Shape(Struct, frozen=True, omit_defaults=True, kw_only=True, cache_hash=True, dict=True):
    """What each node of a lease needs, and where it may be."""

    cpus_milli: int = 1000
    mem_mb: int = 0
    gpus_milli: int = 0
    gpu_mem_mb: int = 0
    counters: tuple[tuple[str, int], ...] = ()
    exclusive: bool = False
    nodes: int = 1
    pack: bool = False
    """Whether nodes may share a host."""
    hosts: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    avoid: tuple[str, ...] = ()
    """The hosts on which its job could not start, or keeps failing."""
    partition: str | None = None
    constraints: tuple[Constraint, ...] = ()
    within: int | None = None
    """The reservation whose resources it uses."""
    delegated: bool = False
    """Another scheduler places it."""
    service: bool = False
    """An instance of a service: it is placed before any job."""
    per_host: bool = field(default=False, name="background")
    """An instance of a per-host service: exclusive work shares its host with it."""
    ports: tuple[int, ...] = ()
    """The fixed ports that it binds."""
    maintenance: bool = False
    """A window in which its hosts are closed."""

    @cached_property
    def is_special(self) -> bool:
        """False for the common shape, of CPUs and memory alone, which has a quicker test."""
        return bool(self.gpus_milli or self.exclusive or self.counters or self.per_host or not self.cpus_milli)

    @cached_property
    def adds_only_whole_gpus(self) -> bool:
        """True if that is all that makes it special."""
        is_otherwise_common = self.cpus_milli and not (self.exclusive or self.counters or self.per_host)
        return bool(is_otherwise_common and self.gpus_milli and not self.gpus_milli % WHOLE_GPU)

    @cached_property
    def needs_no_resources(self) -> bool:
        """An operator's command, which takes nothing and so runs on full and drained hosts too."""
        return not (self.cpus_milli or self.mem_mb or self.gpus_milli or self.exclusive)

    @cached_property
    def is_relative(self) -> bool:
        return bool(self.constraints) and any(constraint.is_relative for constraint in self.constraints)


class GpuShare(Struct, frozen=True, array_like=True, gc=False):
    id: str
    milli: int
    mem_mb: int


class Slot(Struct, frozen=True, omit_defaults=True, gc=False):
    """Resources on one host for some of a lease's nodes. The amounts are for all of those nodes together."""

    host: str
    nodes: int
    cpus_milli: int
    mem_mb: int = 0
    gpus: tuple[GpuShare, ...] = ()
    pool_cpus_milli: int = 0
    """The part of `cpus_milli` that comes from what is reserved for the role; likewise `pool_mem_mb`."""
    pool_mem_mb: int = 0


class Segment(Struct, frozen=True, array_like=True, gc=False):
    kind: SegmentKind
    start: int
    end: int
    hosts: tuple[str, ...] = ()
    """Set once it is past, since the lease may move on to other hosts."""


class Image(Struct, frozen=True, omit_defaults=True):
    """Content that has to be on a host before the lease starts there."""

    id: str
    size_mb: int
    datasets: tuple[str, ...] = ()
    """The manifests of its `--data`."""

    @classmethod
    def of(cls, request: JobRequest) -> "Image | None":
        if (staged := request.staged) is None:
            return None
        return cls(staged.manifest, -(-staged.size_bytes // 2**20), tuple(each.manifest for each in request.data))


class Lease(Explained, Struct, eq=False, omit_defaults=True, kw_only=True):
    id: int
    kind: Kind = "best-effort"
    shape: Shape
    duration_s: int | None
    """None for open-ended work."""
    preempt: PreemptMode = "never"
    not_before: int | None = None
    deadline: int | None = None
    image: Image | None = None

    name: str = ""
    user: str = ""
    role: str = ""
    nice: int = 0
    order: int = 0
    """Its age in the queue: lower is older."""
    queued_at: int | None = None
    """When it first joined the queue, or was booked."""
    job: int | None = None
    tasks: list[int] = []
    """The indexes of the job's tasks that it runs, one for each node."""

    offered: bool = False
    """It stands for a subscription, or locks what is offered to one. Such leases are neither stored nor listed."""

    state: LeaseState = "queued"
    slots: list[Slot] = []
    past: list[Segment] = []
    plan: list[Segment] = []
    """The segment in progress, if any, and those to come."""
    phase: SegmentKind | None = None
    """The kind of the segment in progress."""
    reason: str | None = None
    reason_code: Code | None = None

    booking: int | None = None
    """While it holds one of the future bookings that backfilling allows: its rank among them."""
    paused: bool = False
    """Queued, but kept out of the queue because its job is held."""
    awaited: bool = False
    """The hosts have yet to confirm the start or suspension that was last ordered."""
    parked_at_end: bool = False
    """It is shutting down from a parked segment, so its CPUs are no longer its own."""
    done_s: int = 0
    """Run time that earlier runs got through and saved."""
    late_s: int = 0
    """How much later than planned this run really began, as when staging took long."""
    saved_on: list[Slot] = []
    """Where its checkpoint lies."""
    prepared_on: list[str] = []
    """The hosts that its image was copied to."""
    yield_at: int = FOREVER
    """When other work needs its resources."""
    cut: Literal["requeue", "window"] | None = None
    """Why its last run ends before the work does: to run again later, or for good."""
    preemptions: int = 0
    port: int | None = None
    """Where a gang's ranks meet. Set once every host is staged."""
    address: str | None = None
    """By which a gang's other hosts reach its first."""
    ports: list[int] = []
    """The ports that an instance was given."""
    failed_on: list[str] = []
    """For a retry: the hosts that it would rather not use."""
    culprit: int | None = None
    """The rank whose failure stopped the others."""
    charged: Amounts | None = None
    """What it counted for in its role's share when it last ran."""
    series: int | None = None
    """For a reservation that was booked with others: the id of the first."""
    open_to: str | None = None
    """The role whose members may submit into this reservation, or `*`."""
    reminded: int = 0
    """A bit for each reminder that was given."""
    requeues: bool = False
    """Whether this maintenance window requeues what still runs when it begins."""

    @property
    def is_guaranteed(self) -> bool:
        return self.kind != "best-effort"

    @property
    def has_started(self) -> bool:
        return self.state in ("active", "suspended")

    @property
    def is_open_ended(self) -> bool:
        return self.duration_s is None and self.shape.within is None

    @property
    def is_reservation(self) -> bool:
        """A reservation that jobs can be submitted into, as opposed to a job's own lease."""
        return self.job is None and self.kind != "best-effort"

    @property
    def hosts(self) -> list[str]:
        return [self.slots[0].host] if len(self.slots) == 1 else list({slot.host: None for slot in self.slots})

    @property
    def start(self) -> int:
        """When the plan first holds its hosts."""
        plan = self.plan
        return (plan[1] if plan[0].kind in PREPARING else plan[0]).start

    @property
    def run(self) -> Segment:
        """The run in progress, or the next one."""
        plan = self.plan
        return plan[0] if plan[0].kind == "run" else next(segment for segment in plan if segment.kind == "run")

    @property
    def is_parked(self) -> bool:
        return self.phase == "parked" or self.parked_at_end

    @property
    def will_suspend(self) -> bool:
        return "suspend" in [segment.kind for segment in self.plan]


def node_slots(slots: list[Slot]) -> list[Slot]:
    """The slot of each node, in rank order."""
    return [slot for slot in slots for _ in range(slot.nodes)]
