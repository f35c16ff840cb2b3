"""Jobs and their tasks."""

from typing import Literal

from msgspec import Struct, field

from workbench.model.index_ranges import Indexes
from workbench.model.lease import Shape
from workbench.model.reasons import Code, Explained
from workbench.model.request import Dependency, JobRequest, Staged
from workbench.model.samples import Used

TaskState = Literal[
    "waiting", "starting", "running", "suspended", "stopping", "succeeded", "failed", "cancelled", "timed_out"
]
Fate = Literal["succeeded", "cancelled", "timed_out", "failed", "waiting"]
Order = Literal["run", "suspend", "checkpoint", "stop"]
HoldCause = Literal["membership", "restore"]

UNSUCCESSFUL: tuple[TaskState, ...] = ("failed", "timed_out", "cancelled")
ENDED: tuple[TaskState, ...] = ("succeeded", *UNSUCCESSFUL)


class Task(Explained, Struct, eq=False, omit_defaults=True, gc=False):
    """It has a record only from its first launch on. Until then it is an index in its job."""

    job: int
    index: int
    state: TaskState = "waiting"
    hosts: list[str] = []
    """The host of each attempt."""
    lease: int | None = None
    order: Order | None = None
    """While an attempt may be alive on its host: what that host was last told to do with it."""
    journal: str | None = "0.1"
    """The identity of its host's journal (runner/journal.py), once the latest attempt may have been sent there."""
    fate: Fate | None = None
    """The state that it takes once it has stopped as ordered."""
    failures: int = 0
    unstarted: Literal["host", "job", "program"] | None = None
    """Why the latest attempt could not start: nothing can on that host, this job cannot, or its program is missing."""
    failed_on: list[str] = []
    """The hosts of the attempts that used a retry."""
    reason: str | None = None
    reason_code: Code | None = None
    exit_code: int | None = None
    started_at: float | None = None
    ended_at: float | None = None
    workdir: str | None = None
    sandbox: str | None = None
    time_s: int | None = None
    """The limit of the latest attempt."""
    healthy: bool | None = None
    """For an instance with health checks, once one has counted."""
    ready: bool = False
    """Whether its readiness checks have passed."""
    checkpoint_on: str | None = None
    """The host that has the checkpoint which its next attempt resumes from."""
    keeps_files: bool = False
    """Its last sandbox goes along with that checkpoint."""
    fresh_attempt: int = 1
    """The latest attempt that did not go on from a checkpoint."""
    resumes: int = 0
    """How often it has been queued again at its time limit."""
    used: Used | None = None
    """By the latest attempt, once that has ended."""

    @property
    def id(self) -> str:
        return f"{self.job}.{self.index}"

    @property
    def attempt(self) -> int:
        return len(self.hosts)

    @property
    def host(self) -> str:
        return self.hosts[-1]


class Fallback(Struct, frozen=True):
    shape: Shape
    time_s: int | None


class Job(Explained, Struct, eq=False, omit_defaults=True, kw_only=True):
    id: int
    token: str
    """Chosen by the client. It makes a repeated submission harmless, and tells this job's attempts from any other's."""
    request: JobRequest
    name: str
    user: str
    account: str | None = None
    """Its account on the hosts, unless that is the controller's. Fixed, so that its attempts are always found."""
    role: str
    shape: Shape
    time_s: int | None
    nice: int
    submitted_at: float

    pending: Indexes
    """The tasks that wait for a lease of their own."""
    skipped: Indexes = field(default_factory=Indexes)
    """The tasks that were cancelled before their first launch."""
    gated: Indexes = field(default_factory=Indexes)
    """The tasks that wait for the task of the same index in job `paired_with`."""
    paired_with: int | None = None
    unsuccessful: Indexes = field(default_factory=Indexes)
    """The launched tasks that have ended without succeeding."""
    counts: dict[TaskState, int]
    first_task_id: int | None = None
    """For an array: where the numbers of `task_ids` start."""
    pinned: list[str] = []
    """With `each_host`: the host of the task at each index."""
    instances: int = 0
    """For a version of a service: how many tasks it has had."""
    is_kept: bool = False
    """It stays live with no task, because its service may want more."""
    fallback: Fallback | None = None
    """What it becomes, in a delegated partition, if it cannot start as soon as it joins the queue."""
    held: bool = False
    held_by_admin: bool = False
    """Its own user may not release it."""
    held_for: HoldCause | None = None
    """Set if the controller has held it."""
    awaiting: list[Dependency] = []
    gathered: Staged | None = None
    """Its staged files together with those of `--from`, once the controller has fetched them."""
    begin_at: int | None = None
    """It stays out of the queue until then."""
    next_lease: int | None = None
    """The lease that stands in the queue for all of `pending`."""
    started_at: float | None = None
    ended_at: float | None = None
    exit_code: int | None = None
    reason: str | None = None
    """Why it did not succeed."""
    reason_code: Code | None = None
    advice: str | None = None
    """For a task that died of a limit: what it used, and the command that would give it more."""
    failed_index: int | None = None
    """The task that `reason` is about."""
    last_task_ended_at: float | None = None
    strikes: dict[str, int] = {}
    """By host: how many of its tasks in a row have failed quickly there."""
    failing_hosts: list[str] = []
    """Those of `shape.avoid` that are there for their strikes."""
    blamed: list[str] = []
    """The hosts that it has been counted against."""
    ran_on: list[str] = []
    """The hosts that its tasks were sent to. Release 0.1 did not note them."""

    @property
    def state(self) -> str:
        counts = self.counts
        if self.ended_at is not None:
            return next((state for state in UNSUCCESSFUL if state in counts), "succeeded")
        for state in ("running", "starting", "stopping", "suspended"):
            if state in counts:
                return state
        return "held" if self.held else "waiting"

    @property
    def hold_words(self) -> str:
        if self.held_for == "membership":
            return f"held while {self.user} is not a member of the lab"
        doubt = ", since it may have run after the backup that was restored" * (self.held_for == "restore")
        return f"held until {'an admin runs ' * self.held_by_admin}`workbench release {self.id}`{doubt}"

    @property
    def follows(self) -> list[int]:
        """The jobs that it still has to wait for."""
        paired = [self.paired_with] if self.gated and self.paired_with is not None else []
        return list(dict.fromkeys([*(dependency.job for dependency in self.awaiting), *paired]))

    @property
    def lacks_inputs(self) -> bool:
        return bool(self.request.inputs) and self.gathered is None

    @property
    def staged(self) -> Staged | None:
        """What its sandboxes are filled with."""
        return self.gathered or self.request.staged

    @property
    def rank(self) -> int:
        """Its place among its user's jobs: lower goes first."""
        return self.nice - (self.request.priority or 0)

    @property
    def has_separate_tasks(self) -> bool:
        """True for an array or one task on each host, whose tasks start and end each by itself."""
        return self.request.array is not None or self.request.each_host or self.shape.service

    def is_idle_rank(self, index: int) -> bool:
        """A script runs on the first host of its gang. The other ranks only keep their hosts for its `srun`."""
        return self.request.script is not None and self.request.array is None and index > 0

    def is_throttled(self, leases: int) -> bool:
        array = self.request.array
        return array is not None and not self.shape.delegated and leases >= (array.throttle or leases + 1)

    def all_indexes(self) -> Indexes:
        if self.shape.service:
            return Indexes([(0, self.instances, 1)] if self.instances else [])
        array = self.request.array
        return Indexes(
            [each for each in array.ranges if each[0] < each[1]]
            if array
            else [(0, len(self.pinned) or self.shape.nodes, 1)]
        )

    def recount(self, old: TaskState, new: TaskState, tasks: int = 1) -> None:
        if tasks:
            self.counts[new] = self.counts.get(new, 0) + tasks
            self.counts[old] -= tasks
            if not self.counts[old]:
                del self.counts[old]
