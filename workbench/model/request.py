"""A job as it was asked for. What was not asked for stays unset; defaults apply on admission."""

from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from workbench.model.constraints import Constraint
from workbench.model.container import Container
from workbench.model.service_instance import Instance
from workbench.model.sweep import Axis, Swept, Table

LARGEST = 2**40
"""Above any real quantity, and small enough that sums of them fit the calendar's lanes."""
MOST_PORTS = 32
MOST_INPUTS = 1000
MOST_DATASETS = 100
LAST_INSTANT = 253_370_000_000
"""In the year 9998, so that any time zone can still show it."""

MOST_IN_A_SERIES = 366

WHOLE_CLUSTER = "all"
"""What Slurm's commands call the hosts of a cluster without a default partition, since their clients need a name."""

Positive = Annotated[int, Meta(gt=0, le=LARGEST)]
Count = Annotated[int, Meta(ge=0, le=LARGEST)]
Instant = Annotated[int, Meta(ge=0, le=LAST_INSTANT)]
"""Seconds since the epoch."""


class Array(Struct, frozen=True, omit_defaults=True):
    text: str
    """As typed, such as `0-99%8`."""
    ranges: Annotated[tuple[tuple[Count, Count, Positive], ...], Meta(min_length=1)]
    """Arguments for `range`, ascending, with no index in two of them."""
    throttle: Positive | None = None


class Dependency(Struct, frozen=True):
    job: int
    kind: Literal["ok", "not_ok", "ended", "started", "same_index"] = "ok"
    """With `same_index`, each task of an array follows the success of the other array's task of that index."""
    delay_s: Count = 0
    """Counted from the other job's start."""


class Staged(Struct, frozen=True):
    """Files captured at submission. The manifest lists them and is itself stored content."""

    manifest: Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]
    files: Count
    size_bytes: Count
    sources: tuple[str, ...] = ()
    only_carries: bool = False
    """The manifest names tools, recipes or an image, and nothing for the sandbox."""


INDEX_LOGINS = "WORKBENCH_INDEX_LOGINS"
"""The secret that holds the passwords of a job's package indexes."""


class Deps(Struct, frozen=True, omit_defaults=True):
    """An environment. The hashes are of manifests that the job carries."""

    source: str
    """The file or folder that describes it, on the submitter's machine."""
    recipe: str = ""
    tools: dict[str, str] = {}
    """By name and architecture, as in `uv-x86_64`."""
    packages: dict[str, str] = {}
    """For hosts with no route to an index, by platform."""
    import_path: tuple[str, ...] = ()
    """Where the user's own projects are. Relative folders are in the sandbox."""

    def __str__(self) -> str:
        return self.source


class Dataset(Struct, frozen=True):
    """One `--data`. The job's manifest names it too, and it counts in the size of the staged files."""

    source: str
    name: str
    manifest: Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]
    size_bytes: Count

    def __str__(self) -> str:
        return f"{self.source}:{self.name}"


class Input(Struct, frozen=True, omit_defaults=True):
    """One `--from`: files that an earlier job leaves."""

    job: Positive
    path: Annotated[str, Meta(min_length=1, max_length=4096)]
    index: Count | None = None

    def __str__(self) -> str:
        return f"{self.job}{'' if self.index is None else f'.{self.index}'}:{self.path}"


class Origin(Struct, frozen=True, omit_defaults=True):
    """Where a job's files came from, on the submitter's machine."""

    folder: str | None = None
    commit: str | None = None
    is_dirty: bool = False
    stage: tuple[tuple[str, str, bool, bool], ...] = ()
    """What was named to be staged: each source, where it lands, and whether it is unpacked and made executable."""
    secret_files: tuple[str, ...] = ()
    """Those that were left out."""


class ChangeRules(NamedTuple):
    """By attribute of `JobRequest`. The time limit can always change, and the others while the job waits."""

    labels: frozenset[str]
    """What can change at any time."""
    fixed: frozenset[str]


class JobRequest(Swept, Struct, frozen=True, kw_only=True, omit_defaults=True):
    command: tuple[str, ...] | str
    """Words that reach the program unchanged, or one string for the shell. Empty for a reservation."""
    script: str | None = None
    """A batch script's text, which runs in place of the command's first word, or of its line for the shell."""
    terminal: bool = False
    """It is a `workbench shell`: the command's streams go to the client, and it ends if the client does."""
    keep: bool = False
    """The shell outlives its client."""
    name: str | None = None

    cpus_milli: Count | None = None
    """0 only with `each_host`, for an operator's command that takes nothing."""
    mem_mb: Positive | None = None
    gpus_milli: Count | None = None
    gpu_mem_mb: Positive | None = None
    exclusive: bool = False
    nodes: Annotated[int, Meta(gt=0, le=100_000)] | None = None
    pack: bool = False
    array: Array | None = None
    grid: tuple[Axis, ...] = ()
    params: Table | None = None
    each_host: bool = False
    time_s: Positive | None = None
    preempt: Literal["never", "suspend", "checkpoint", "requeue"] | None = None
    at: Instant | None = None
    now: bool = False
    until: Instant | None = None
    """For a reservation, in place of `time_s`."""
    deadline: Instant | None = None
    within: Positive | None = None
    """The reservation to run in."""
    within_name: str | None = None
    """The same by name. The controller turns it into `within` when the call arrives."""
    repeats: Annotated[tuple[tuple[Instant, Instant], ...], Meta(max_length=MOST_IN_A_SERIES - 1)] = ()
    """For a series of reservations: the `at` and `until` of each after the first."""
    open_to: Annotated[str, Meta(max_length=256)] | None = None
    """For a reservation: the role whose members may submit into it."""
    force: bool = False

    hosts: tuple[str, ...] = ()
    """The hosts that it may use. Empty means any."""
    exclude: tuple[str, ...] = ()
    partition: str | None = None
    constraints: tuple[Constraint, ...] = ()

    role: str | None = None
    nice: Annotated[int, Meta(ge=-(2**31), le=2**31)] | None = None
    comment: str | None = None
    after: tuple[Dependency, ...] = ()
    after_any_one: bool = False
    """One of `after` is enough."""
    singleton: bool = False
    """Wait for the user's earlier jobs of the same name."""
    begin: Instant | None = None
    """Queue no sooner than this. Unlike `at`, it books nothing."""
    priority: Count | None = None
    """Counts against `nice`."""
    requeue: bool | None = None
    """True: run again after a host failure, whatever `retries` says. False: never run again after being requeued."""
    retries: Count | None = None
    resume: Count | None = None
    """How often a task is checkpointed at its time limit and queued again."""
    hold: bool = False

    env: dict[str, str] = {}
    secret: tuple[str, ...] = ()
    """The names of more variables. Their values are kept apart, and only while the job is live."""
    export: bool = False
    submitter_env: dict[str, str] = {}
    """Given to the task with `export`, and on `local` hosts."""
    deps: Deps | None = None
    image: Container | None = None
    setup: str | None = None
    workdir: str | None = None
    submit_dir: str | None = None
    staged: Staged | None = None
    data: Annotated[tuple[Dataset, ...], Meta(max_length=MOST_DATASETS)] = ()
    collect: tuple[str, ...] = ()
    inputs: Annotated[tuple[Input, ...], Meta(max_length=MOST_INPUTS)] = ()
    origin: Origin | None = None
    rerun_of: Positive | None = None
    completes: Positive | None = None
    """The array whose unsuccessful tasks these are. Its other tasks count among this job's results."""
    ports: Annotated[tuple[Annotated[str, Meta(max_length=11)], ...], Meta(max_length=MOST_PORTS)] = ()
    """To forward, each as `[LOCAL:]PORT`, where PORT may be `auto`."""

    instance: Instance | None = None
    """Set for a version of a service."""

    slurm: dict[str, str | int] = {}
    """Slurm's fields that nothing here schedules by, under their `job_desc` names. They are kept and shown."""

    @property
    def has_own_port(self) -> bool:
        return any(each.endswith("auto") for each in self.ports)

    @property
    def has_output_files(self) -> bool:
        return not self.terminal and (self.script is not None or "std_out" in self.slurm or "std_err" in self.slurm)
