"""What the controller reports. These are the objects of `--json` and of `Client`, so fields are only ever added."""

from datetime import datetime
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from workbench.model.reasons import Explained
from workbench.model.request import JobRequest

if TYPE_CHECKING:
    from workbench.model.reasons import Code
else:
    Code = str  # A newer controller may know more codes.

Number = int | float

ENDED_STATES = frozenset({"succeeded", "failed", "cancelled", "timed_out"})
OFFER_TIMEOUTS_S = (2, 120)
"""The shortest and longest that a scheduler may keep an offer."""
LONGEST_FILTER_S = 365 * 24 * 3600


class View(Struct, kw_only=True, gc=False):
    pass


class Resources(View, kw_only=True):
    cpus: Number = 0
    mem_mb: int = 0
    gpus: Number = 0


class Status(View, kw_only=True):
    pid: int
    version: str
    state_dir: str
    socket: str
    cluster: str
    cluster_file: str | None
    started_at: datetime
    hosts: int
    hosts_up: int
    total: Resources
    """Over the hosts that are up or draining, as is `free`."""
    free: Resources
    tasks_running: int
    tasks_waiting: int
    simulated: int = 0
    """How many of the hosts are simulated, and so run nothing."""
    warnings: list[str] = []
    user: str | None = None
    """Who asked, as the controller knows them."""
    is_admin: bool = True
    admins: list[str] = []


class Stopped(View, kw_only=True):
    silent_hosts: list[str] = []
    """Hosts that did not confirm that their cancelled tasks are gone."""


class GpuHolder(View, kw_only=True):
    job: int
    user: str
    name: str = ""


class OutsideProcess(View, kw_only=True):
    """What the host cannot see is None, as for a process in another container."""

    pid: int | None = None
    user: str | None = None
    command: str | None = None
    mem_mb: int | None = None

    def __str__(self) -> str:
        return f"{self.user} ({self.command}, pid {self.pid})" if self.user else "an unknown owner"


class GpuDevice(View, kw_only=True):
    index: int
    id: str
    """Its UUID, or its index if the cluster file only states it."""
    state: str
    """free or reserved; or, when it is not offered, outside, unknown or mig."""
    model: str | None = None
    mem_mb: int | None = None
    used_mem_mb: int | None = None
    utilisation: int | None = None
    """Per cent."""
    reserved: float = 0
    """The fraction that leases hold now."""
    holders: list[GpuHolder] = []
    outside: list[OutsideProcess] = []


class Gpu(GpuDevice, kw_only=True):
    """A row of `gpus`."""

    host: str
    host_state: str = "up"
    simulated: bool = False
    idle_s: int | None = None
    """For how long it has had no load, under its present holder. 0 while it is busy, and None if that is unknown."""
    is_wasted: bool = False
    """It is held, and has been idle for the lab's `idle_gpus.warn_after`."""
    until: datetime | None = None
    """When its holders' time is up or, if it is free, when it is next booked. None is never."""
    reservation: int | None = None
    reserved_by: str | None = None
    load_history: list[int | None] = []
    """The mean per cent in each of the last 60 minutes, oldest first. None is unknown."""


class HostResult(View, kw_only=True):
    """Of `exec`, on one host."""

    host: str
    state: str
    """That of its task, or skipped."""
    task: str | None = None
    exit_code: int | None = None
    reason: str | None = None
    stdout: str | None = None
    stderr: str | None = None


class Host(View, kw_only=True):
    name: str
    state: str
    """connecting, up, unreachable, draining or drained."""
    reason: str | None
    cpus: Number | None
    """None until the host has answered once, unless the cluster file states it."""
    mem_mb: int | None
    gpus: int | None
    free: Resources
    free_until: datetime | None
    """When a booking next takes some of what is free. None if nothing will."""
    attributes: dict[str, str]
    transport: str
    partitions: list[str]
    tasks: int
    used_cpus: float | None = None
    """Measured on the host, whoever uses it, as is `used_mem_mb`."""
    used_mem_mb: int | None = None
    disk_free_mb: int | None = None
    """Where it keeps sandboxes, logs and staged files."""
    last_contact: datetime | None = None
    runner_pid: int | None = None
    gpu_devices: list[GpuDevice] = []
    notes: list[str] = []
    """What its entry in the cluster file may not mean as its writer thinks."""


class DeadHost(View, kw_only=True):
    name: str
    lost: list[str]
    """The ids of the tasks that were given up with it."""


class Offer(Explained, View, kw_only=True):
    id: int
    host: str
    role: str
    cpus: Number
    mem_mb: int
    gpus: Number
    until: datetime | None
    state: str
    """open, accepted, declined or rescinded. An open offer to the role `*` is what is free now."""
    reason: str | None
    reason_code: Code | None = None
    job: int | None
    made_at: datetime
    expires_at: datetime | None = None
    """For an offer to a user's own scheduler. An open offer to a role without it is what is reserved for that role."""
    share: float | None = None
    """The role's dominant share, divided by its `weight`, when the offer was made. The lowest is served first."""
    weight: float | None = None


class Usage(View, kw_only=True):
    """Of one user, role, host or model of GPU."""

    name: str
    roles: list[str]
    cpu_hours: float
    gpu_hours: float
    held: Resources
    """Now, whatever period the hours are for."""
    share: float
    """The largest fraction of any of the cluster's resources that `held` is."""
    weight: float | None
    """The role's, as are the quotas. None for a user with several roles."""
    max_cpus: Number | None
    max_mem_mb: int | None
    max_gpus: Number | None
    recent_share: float | None = None
    """The same as `share` for what it has held of late, whatever the period. None if shares have no memory."""
    half_life_s: int | None = None
    """After this long, use counts half in `recent_share`."""
    cpu_share: float | None = None
    """`cpu_hours` as a fraction of what the lab had in the period, or for a host or model, of what that had."""
    gpu_share: float | None = None
    idle_cpu_hours: float = 0
    """The part of `cpu_hours` that was measured to be unused, as `idle_gpu_hours` is of `gpu_hours`."""
    idle_gpu_hours: float = 0
    jobs: int = 0
    """Those that started in the period. The waits are theirs."""
    mean_wait_s: float | None = None
    longest_wait_s: int | None = None


class Segment(View, kw_only=True):
    kind: str
    start: datetime
    end: datetime
    hosts: list[str] = []
    """Where it took place or is planned. A lease that has moved has other hosts in its earlier segments."""


class FreeSlot(View, kw_only=True):
    """A time in which a reservation would fit."""

    start: datetime
    end: datetime | None
    """None if nothing is booked after it."""
    hosts: list[str]
    is_as_asked: bool
    """It begins at the start that was asked for."""


class Overlap(View, kw_only=True):
    """Work that was in the way of a maintenance window."""

    lease: int
    job: int | None
    user: str
    fate: str
    """yields (by its preempt mode), requeued or runs_on; for a booking, moved or at_risk."""


class Lease(Explained, View, kw_only=True):
    id: int
    kind: str
    """best-effort, reservation, immediate, deadline or maintenance."""
    state: str
    """queued, booked, active, suspended, done or cancelled."""
    job: int | None
    tasks: list[str]
    name: str
    user: str
    role: str
    hosts: list[str]
    nodes: int
    cpus: Number
    """For each node, as are `mem_mb` and `gpus`."""
    mem_mb: int
    gpus: Number
    start: datetime | None
    end: datetime | None
    open_ended: bool
    """True if the work has no time limit, so that `end` is only what the calendar assumes."""
    segments: list[Segment]
    reason: str | None = None
    """Why it waits, is at risk, will have to make room, or was cancelled."""
    reason_code: Code | None = None
    exclusive: bool = False
    preempt: str = "never"
    within: int | None = None
    """The reservation that it runs in."""
    deadline: datetime | None = None
    at_risk: bool = False
    """True while a host of this booking is drained, silent or too small, and no other can take its place."""
    service: str | None = None
    """The id of the service whose instance it holds."""
    series: int | None = None
    """For one of a series of reservations: the id of the first."""
    open_to: str | None = None
    """The role whose members may submit into it, or `*`."""
    occurrences: list[int] = []
    """For whoever booked or changed it: the ids of its series that are live."""
    overlaps: list[Overlap] = []
    """For whoever booked or extended a maintenance window."""
    notes: list[str] = []
    """What whoever booked or changed it should be told."""


class Job(Explained, View, kw_only=True):
    id: int | None
    """None only from a dry run."""
    name: str
    user: str
    role: str
    partition: str | None
    state: str
    reason: str | None
    reason_code: Code | None = None
    cpus: Number
    mem_mb: int | None
    gpus: Number
    nodes: int
    time_s: int | None
    nice: int
    comment: str | None
    submitted_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    counts: dict[str, int]
    """Tasks by state. States with no task are left out."""
    exit_code: int | None
    """Once ended: 0, or that of the first task that failed."""
    command: list[str] | str
    returning_output: bool = False
    """Its output files are still on their way to the submit folder."""
    exclusive: bool
    array: str | None
    retries: int
    after: list[int]
    hosts: list[str]
    """The hosts that it may use. Empty means any."""
    env: dict[str, str] = {}
    export: bool
    setup: str | None = None
    workdir: str | None
    submit_dir: str | None
    starts_in: str
    """In words, the folder that its tasks start in."""
    stage: list[str] = []
    stage_bytes: int
    collect: list[str]
    gpu_mem_mb: int | None = None
    pack: bool = False
    each_host: list[str] = []
    """With `--each-host`, the host of the task at each index."""
    batch: bool = False
    """It runs a batch script."""
    shell: str | None = None
    """`plain` or `kept`, for a job that `workbench shell` made."""
    preempt: str = "never"
    at: datetime | None = None
    deadline: datetime | None = None
    within: int | None = None
    """The reservation that it runs in."""
    lease: int | None = None
    """Its oldest live lease, of which `lease_kind` is the kind."""
    lease_kind: str | None = None
    expected_start: datetime | None = None
    """When that lease is booked to start or to continue. `why` also gives an estimate for one that is not booked."""
    exclude: list[str] = []
    constraints: list[str] = []
    begin: datetime | None = None
    """It joins the queue no sooner."""
    priority: int | None = None
    slurm: dict[str, str | int] = {}
    """Slurm's fields that are kept but not scheduled by, under their `job_desc` names."""
    options: dict[str, Any] = {}
    """The options that are set and have no field here, by their keys in a job file. `secret` holds only names."""
    commit: str | None = None
    """Of the Git repository that it was submitted from. With `dirty`, tracked files differed from it."""
    dirty: bool | None = None
    snapshot: str | None = None
    """The hash of its staged files. Two jobs with the same one have the same files."""
    rerun_of: int | None = None
    advice: str | None = None
    """After a task died of memory or time: what it used, and the `rerun` line that would give it more."""
    failed_task: str | None = None
    """The first of its tasks that failed or timed out."""
    on_hosts: list[str] = []
    """Where its tasks are now, or once it has ended, where they ran."""
    ends_at: datetime | None = None
    """When the last of its running tasks reaches its time limit."""
    fits_now: list[str] = []
    """From a dry run: the hosts that have room for it now. Work that is ahead in the queue may take that room."""
    notes: list[str] = []
    """What the submitter should be told."""


class Used(View, kw_only=True):
    """By a task's latest attempt. What was not measured is None."""

    cpu_s: float | None = None
    peak_mem_mb: int | None = None
    gpu_utilisation: float | None = None
    """The mean over time and over its GPUs, in per cent."""
    peak_gpu_mem_mb: int | None = None
    """On the fullest of its GPUs."""


class Sample(View, kw_only=True):
    """A point of a task's history: mean load and peak memory since the point before."""

    at: datetime
    cpus: float | None
    mem_mb: int | None
    gpu_utilisation: float | None
    gpu_mem_mb: int | None


class Activity(View, kw_only=True):
    """What a job or a task uses now, as the mean for one running task. What was not measured lately is None."""

    id: str
    cpus: float | None = None
    mem_mb: float | None = None
    gpu_utilisation: float | None = None
    expected_start: datetime | None = None
    """For a job of which nothing runs: the estimate that `why` gives."""


class Task(Explained, View, kw_only=True):
    id: str
    job: int
    index: int
    attempt: int
    """Counts from 1; 0 until the first launch."""
    state: str
    host: str | None = None
    reason: str | None = None
    reason_code: Code | None = None
    exit_code: int | None = None
    """128 + N for a task that signal N ended."""
    started_at: datetime | None = None
    ended_at: datetime | None = None
    workdir: str | None = None
    sandbox: str | None = None
    staged_bytes: int | None = None
    """While files travel to its host: how much of `staging_bytes` has arrived."""
    staging_bytes: int | None = None
    gpus: list[str] = []
    """The ids of the GPUs that it holds now."""
    simulated: bool = False
    """Its host is simulated, so its command is not run."""
    params: dict[str, str] = {}
    """Its values in a sweep."""
    used: Used | None = None
    """So far. None until something has been measured."""
    asked: Resources | None = None
    """What its job asks for on each node. `mem_mb` is 0 if it states none."""
    user: str | None = None
    ends_at: datetime | None = None
    """While it runs with a time limit: when it reaches that."""
    expected_start: datetime | None = None
    """While it waits under a lease that is booked."""


class PastJob(View, kw_only=True):
    """What `rerun` starts from."""

    id: int
    request: JobRequest
    """As it was asked for and modified, without what the policy wrote."""
    unsuccessful: list[tuple[int, int, int]]
    """Indexes, as arguments for `range`."""
    each_host: list[str]
    is_live: bool
    is_cleared: bool


class Result(View, kw_only=True):
    """One task's row in `results`."""

    index: int
    task: str
    """Its id. After `rerun --failed`, an earlier success keeps that of its own job."""
    state: str
    params: dict[str, str]
    metrics: dict[str, int | float | bool | str | None]
    """The last value of each key. None for null, NaN and infinity."""
    ignored_lines: int = 0
    """Those of its metrics file that were not one JSON object, or were over a limit."""


class MetricHistory(View, kw_only=True):
    task: str
    params: dict[str, str]
    axis: str | None
    """The key that gives each point's x: `step` or `epoch`. Without one, x counts the file's lines from 0."""
    series: dict[str, list[tuple[Number, Number | None]]]
    """By key: up to 200 points of x and value, from the first to the newest. None is a value that was not finite."""


class Replica(Explained, View, kw_only=True):
    """One instance of a service, also one that waits."""

    task: str
    host: str | None
    state: str
    """waiting, backing_off, starting, checking, healthy, unhealthy, unreachable or stopping."""
    reason: str | None
    reason_code: Code | None = None
    is_current: bool
    """False for an instance of an earlier version."""
    ports: list[int]
    started_at: datetime | None
    next_retry: datetime | None


class Service(View, kw_only=True):
    id: str
    instances: int | str
    """A number, or `*`."""
    desired: int
    running: int
    healthy: int
    tasks: list[Task]
    """Those that have been launched and have not ended."""
    replicas: list[Replica]
    state: str
    """idle, starting, healthy, degraded, upgrading, halted or removing."""
    reason: str | None
    version: int
    job: int
    """The job whose tasks are the instances of this version."""
    user: str
    role: str
    command: list[str] | str
    cpus: Number
    mem_mb: int | None
    gpus: Number
    constraints: list[str]
    labels: dict[str, str]
    restarts: int
    next_retry: datetime | None
    can_roll_back: bool
    changed_at: datetime


class ServiceChange(View, kw_only=True):
    id: str
    change: str
    """created, unchanged, scaled, updated (only how it is managed) or upgraded (every instance is replaced)."""
    dry_run: bool
    starts: list[str | None]
    """The host of each instance that starts, or None where the scheduler has yet to choose."""
    stops: list[str | None]
    service: Service | None
    """None from a dry run."""
    notes: list[str] = []


class Event(View, kw_only=True):
    id: int
    at: datetime
    kind: str
    """Such as `job.submitted`, `task.failed` or `host.unreachable`."""
    message: str
    user: str | None = None
    job: int | None = None
    task: str | None = None
    host: str | None = None
    lease: int | None = None
    service: str | None = None


class Concern(View, kw_only=True):
    """A row of `attention`. The first of `service`, `job`, `lease` and `host` that is set is what it is about."""

    kind: str
    level: str
    """error, warning or note."""
    subject: str
    message: str
    user: str | None = None
    since: datetime | None = None
    service: str | None = None
    job: int | None = None
    lease: int | None = None
    host: str | None = None


class Obstacle(View, kw_only=True):
    reason: str
    reason_code: Code = "other"
    hosts: list[str]


class InTheWay(View, kw_only=True):
    """One user's work. The lists hold the first few."""

    user: str
    state: str
    """running, or booked."""
    leases: int
    """How many in all."""
    jobs: list[int]
    reservations: list[int]


class Standing(View, kw_only=True):
    """What a role's turn in the fair order follows from."""

    role: str
    share: float
    recent_share: float | None
    weight: float
    roles_ahead: list[str]
    """Those with waiting work whose two shares together, over their weight, are lower."""
    overdue_at: datetime | None
    """When the job will have waited for `max_wait`."""


class Why(Explained, View, kw_only=True):
    job: int
    state: str
    reason: str | None
    reason_code: Code | None = None
    obstacles: list[Obstacle]
    """The hosts that cannot take it now, grouped by cause."""
    expected_start: datetime | None
    in_the_way: list[InTheWay] = []
    standing: Standing | None = None


class Changes(View, kw_only=True):
    """The rows that changed since a cursor. Each replaces the row with the same id."""

    cursor: str
    complete: bool
    """True if these are all the rows, so that any others should be dropped."""
    status: Status
    hosts: list[Host] = []
    jobs: list[Job] = []
    tasks: list[Task] = []
    leases: list[Lease] = []
    offers: list[Offer] | None = None
    """Unlike the other lists, always all of them. None if not asked for."""
    services: list[Service] | None = None
    """Always all of them, like `offers`."""
    events: list[Event] = []


class SchedulerUpdates(View, kw_only=True):
    """What differs from what a subscription's client knows."""

    ended: bool = False
    offers: list[Offer] = []
    tasks: list[Task] = []


class LogPosition(View, kw_only=True):
    """Where a piece of a log lies."""

    attempt: int
    offset: int
    size: int
    """Of the whole log so far."""
    ended: bool
    """True once this attempt will write no more."""
    task_ended: bool
    """True if no later attempt will follow either."""


class ResultFile(View, kw_only=True):
    path: str
    """Relative to the folder that the task ran in. It comes from the host, so check it before use."""
    size: int
    mode: int
    mtime: float = 0
    stamp: int = 0
    """It differs after any change, unless it is 0."""


class TaskFile(View, kw_only=True):
    """A file in the folder that a task runs or ran in."""

    task: str
    host: str
    path: str
    size: int
    mode: int
    modified_at: datetime


class HostKey(View, kw_only=True):
    """A host key that awaits the user's approval."""

    host: str
    key_type: str
    fingerprint: str


class Platform(View, kw_only=True):
    name: str
    """The architecture and the C library, as in `x86_64 glibc 2.36`."""
    pythons: list[str]
    """Their versions, the usual one first."""
    hosts: list[str]


class Finding(View, kw_only=True):
    """One result of `doctor`."""

    host: str | None
    level: str
    """ok, warning or error."""
    message: str
    unknown_key: HostKey | None = None
    shares_disk: bool | None = None
    """Whether the host sees the controller's files. None if that was not tested."""


class Login(View, kw_only=True):
    host: str
    state: str
    """ok, failed or untried."""
    problem: str | None


class Member(View, kw_only=True):
    user: str
    status: str
    """owner, admin or member; removed, if their work is still there; unknown, for an admin with no account."""
    roles: list[str]
    jobs: int
    """Those that have not ended."""
    reservations: int
    services: int
    logins: list[Login]


class Enrolment(View, kw_only=True):
    """How a member's own ssh reaches a host, and what it has to add to authorized_keys there."""

    host: str
    alias: str
    ssh_options: dict[str, str]
    known_hosts: str
    line: str
    has_worked: bool


class Offboarding(View, kw_only=True):
    """All that a user had."""

    user: str
    dry_run: bool
    jobs: list[Job]
    leases: list[Lease]
    services: list[Service]
    notes: list[str]


class Notices(View, kw_only=True):
    """The caller's own."""

    to: str | None
    events: list[str]
    waiting: int
    problem: str | None
    domains: list[str]
    """Where the lab sends mail."""
    schemes: list[str]
    """How the caller's URL may begin, or `*`."""


class Backup(View, kw_only=True):
    folder: str
    cluster: str
    made_at: datetime
    size_bytes: int
    files: list[str]
    """Those from outside the state folder."""
    notes: list[str]


class Restoration(View, kw_only=True):
    cluster: str
    cluster_file: str | None
    made_at: datetime
    files: list[str] = []
    """Those that were written outside the state folder."""
    held: list[int] = []
    """The jobs with tasks that were waiting."""
    needs_key: bool = False
    """True if the controller was not started, because the cluster file has to name the restored key first."""
    notes: list[str] = []


class PolicyLogLine(View, kw_only=True):
    at: datetime
    level: str
    """error, info, verbose, debug, debug2 to debug4, or output for what the script prints."""
    message: str


class PolicyVersion(View, kw_only=True):
    version: int
    applied_at: datetime
    user: str | None
    """None if the controller found the file changed."""


class Policy(View, kw_only=True):
    """The script in force."""

    text: str | None
    path: str | None
    """The file that the cluster file names."""
    version: int | None
    applied_at: datetime | None
    warning: str | None
    """Why that file is not the one in force."""
    log: list[PolicyLogLine]
    """Oldest first, as are `versions`."""
    versions: list[PolicyVersion]


class PolicyCheck(View, kw_only=True):
    """Whether a script loads and has both hooks."""

    ok: bool
    error: str | None = None
    line: int | None = None


class FieldChange(View, kw_only=True):
    field: str
    before: str
    """Text to show, as is `after`."""
    after: str


class PolicyResult(View, kw_only=True):
    """What a script would do with one past submission."""

    job: int | None
    """None for a reservation, and for a submission that was refused."""
    name: str
    user: str
    kind: str
    submitted_at: datetime
    was_accepted: bool
    accepted: bool
    changes: list[FieldChange]
    """Against the request as it was made."""
    messages: list[str]
    error: str | None
    """Why it would be refused."""
    line: int | None
    differs: bool = False
    """True if this is not what happened at the time."""


class PolicyTrial(View, kw_only=True):
    check: PolicyCheck
    results: list[PolicyResult]
    """Newest first."""


class SparedJob(View, kw_only=True):
    job: int
    reason: str


class HostClearing(View, kw_only=True):
    host: str
    freed_bytes: int
    error: str | None
    """Why some or all of it is left for later."""


class Clearing(View, kw_only=True):
    """What `gc` did, or would do."""

    dry_run: bool
    older_than_s: int
    jobs: list[int]
    spared: list[SparedJob]
    """Jobs that are old enough, but keep their files."""
    controller_freed_bytes: int
    hosts: list[HostClearing]


class OwedOutput(Struct):
    index: int
    attempt: int
    names: dict[str, str]
    """By stream, and counted from the submit folder."""
    append: bool


class TaskResults(Struct):
    task: str
    folder: str
    files: list[ResultFile]
    error: str | None = None
    ended_attempt: int | None = None
    """Set if the attempt was over when its files were listed."""
    host: str = ""
    is_over: bool = False
    """No other attempt will follow."""
