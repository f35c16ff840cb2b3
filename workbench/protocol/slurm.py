"""The calls and records that only Slurm's commands need. Times are seconds since the epoch."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from workbench.model.request import Count
from workbench.protocol.calls import Call, Idempotent, Query

Ids = Annotated[list[tuple[Count, Count | None]], Meta(max_length=100_000)]
"""Each is a job, with an index or None. Without an index it may also be the id of an array's task."""


class Part(Struct, omit_defaults=True, gc=False):
    """What Slurm calls a job: one of ours, a task of an array, or the array's tasks that were never launched."""

    state: str
    id: int
    """Its `SLURM_JOB_ID`."""
    index: int | None = None
    ranges: list[tuple[int, int, int]] = []
    """For tasks that were never launched."""
    is_own_job: bool = False
    """It is a task of an array, but to other calls it is the job `id`."""
    code: str | None = None
    fate: str | None = None
    """While it is stopping."""
    hosts: list[str] = []
    exit_code: int | None = None
    started_at: float | None = None
    ended_at: float | None = None
    ends_at: float | None = None
    expected_start: float | None = None
    restarts: int = 0
    cpu_s: float | None = None
    peak_mem_mb: int | None = None
    gpu_utilisation: float | None = None
    peak_gpu_mem_mb: int | None = None


class SlurmJob(Struct, omit_defaults=True, gc=False, kw_only=True):
    id: int
    name: str
    user: str
    role: str
    partition: str
    submitted_at: float
    cpus: int
    """On each node, as are `mem_mb` and `gpus`. Fractions are rounded up."""
    mem_mb: int = 0
    gpus: int = 0
    nodes: int = 1
    time_s: int | None = None
    nice: int = 0
    comment: str | None = None
    exclusive: bool = False
    is_batch: bool = False
    has_steps: bool = False
    """It is a batch job, or one of `srun` or `salloc`."""
    is_array: bool = False
    first_task_id: int | None = None
    indexes: list[tuple[int, int, int]] = []
    throttle: int | None = None
    command: str | None = None
    workdir: str | None = None
    begin: int | None = None
    deadline: int | None = None
    within: int | None = None
    dependency: str = ""
    features: str = ""
    hosts: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    requeue: bool = True
    held_by_admin: bool = False
    slurm: dict[str, str | int] = {}
    """As `JobRequest.slurm`. Of another member's job, only the layout of its tasks."""
    parts: list[Part] = []


class JobPage(Struct):
    jobs: list[SlurmJob]
    found: list[tuple[int, int | None] | None]
    """For each of the ids that were asked for, its job and index, if there is one."""
    after: tuple[int, int] | None
    """Where the next page starts, if there is one."""


class SlurmJobs(Query[JobPage]):
    ids: Ids = []
    since: Count | None = None
    """Also what has ended since then."""
    users: frozenset[str] = frozenset()
    names: frozenset[str] = frozenset()
    after: tuple[Count, Annotated[int, Meta(ge=-1, le=2**62)]] = (0, -1)


class SlurmPartition(Struct):
    name: str
    hosts: tuple[str, ...]
    default: bool
    default_time_s: int | None = None
    max_time_s: int | None = None
    mem_per_cpu_mb: int | None = None
    qos: str | None = None


class SlurmSite(Struct):
    name: str
    user: str
    """Who asked."""
    controller_host: str
    partitions: list[SlurmPartition]
    roles: dict[str, list[str]]
    """By user, the default one first."""
    admins: list[str]
    shutdown_time_s: int
    most_tasks: int


class SlurmCluster(Query[SlurmSite]):
    users: Annotated[list[str], Meta(max_length=1000)] = []
    """Whose roles are wanted, beside the caller's."""


class Requeue(Idempotent[None]):
    target: str
    attempt: Count
    """The one that is to stop. A repeat of the call leaves a later one alone."""
    hold: bool = False


class SignalJob(Call[None]):
    target: str
    signal: Annotated[int, Meta(ge=1, le=64)]
    to: Literal["steps", "script", "all"] = "steps"
