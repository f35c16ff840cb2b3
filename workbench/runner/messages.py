"""What the controller and a runner say to each other. Times are durations, because clocks differ."""

from __future__ import annotations

from typing import TypedDict


class ManifestEntry(TypedDict, total=False):
    """One staged item. A manifest is a JSON list of these, stored by its SHA-256 like any other content.

    A pack stands for many items. Its content is a line of JSON that lists them, then the bytes of its files.
    A dataset has a manifest of its own, and becomes a link to `target` in the tree that the host makes of that.
    """

    path: str  # Relative, with forward slashes and no `..`. A pack has none.
    kind: str  # file, folder, link, pack, data or carried. The last names the manifest of a tool, a recipe or an image.
    hash: str  # The SHA-256, in hex, of a pack, a dataset's manifest or the content that holds the file.
    offset: int  # Where the file begins in that content, if that is a pack.
    chunks: list[tuple[str, int]]  # In place of `hash`: the hash and the size of each stretch of a large file.
    items: int  # How many a pack holds.
    size: int
    mode: int
    target: str  # A link's target, as written.


class CheckpointPiece(TypedDict, total=False):
    """A folder, a link or a stretch of a file, on its way to another host. A folder comes before what it holds."""

    path: str
    kind: str  # file, folder or link.
    mode: int
    target: str
    mtime_ns: int
    length: int  # How many of the chunk's bytes are its own.
    last: bool  # Whether the file ends with it.


class EarlySignal(TypedDict):
    signal: int
    before_s: int  # Before the time limit.
    to_script: bool  # Otherwise it goes to the copies that `srun` has started.


SLURMS_OWN = ("SLURM_", "SLURMD_", "CUDA_VISIBLE_DEVICES")
"""How the names begin of the variables by which Slurm describes a job that was handed to it."""

SCRIPT_WARNING = 23
"""SIGURG. Slurm sends it to the wrapper in place of a script's early signal, which might mean something else to us."""


class Batch(TypedDict, total=False):
    """What a job in Slurm's manner adds to a launch. Relative names count from the folder that it starts in."""

    script: str | None  # It runs in place of the command's first word.
    files: dict[str, str]  # For stdout and stderr. If only stdout has one, both streams go there.
    append: bool
    shared_disk: bool  # If not, the controller writes the files in the submit folder at the end.
    is_latin1: bool  # The script is not UTF-8, and has one character for each byte.
    umask: int
    limits: dict[str, int]  # Soft ones, by names such as NOFILE. -1 is no limit.
    stdin: str
    has_real_srun: bool
    warning: EarlySignal


class Check(TypedDict):
    is_readiness: bool  # It then never stops the instance, and is not tried again once it has passed.
    protocol: str  # http, https, tcp or command.
    port: int | None
    path: str
    command: str
    statuses: list[int]  # Empty means 200 to 399.
    delay_s: float
    grace_s: float
    interval_s: float
    timeout_s: float
    max_failures: int  # 0 never stops the instance.


class Verdict(TypedDict):
    """What an instance's checks say, taken together."""

    key: str
    healthy: bool | None  # None until a result has counted.
    ready: bool
    failure: str | None  # Set once a check has failed too often in a row.


class _ScriptWords(TypedDict, total=False):
    words: list[str]  # A batch script's own options, in place of the amounts. Release 0.1 stored none.


class Delegation(_ScriptWords):
    """What another scheduler is asked for. The amounts are for each node."""

    name: str
    index: int | None  # In an array.
    throttle: int | None
    nodes: int
    pack: bool
    cpus_milli: int
    mem_mb: int
    gpus_milli: int
    gpu_type: str
    exclusive: bool
    time_s: int | None
    hosts: list[str]
    exclude: list[str]
    features: list[str]  # All must hold. Each may have alternatives, joined by `|`.
    nice: int
    held: bool
    is_script: bool  # It runs on the first node only, and starts its own copies.
    tasks: int  # How many copies a script asked to be able to start, or 0.
    options: dict[str, str]


class Outcome(TypedDict):
    """What a program on a login node said."""

    out: str
    err: str
    status: int | None


class Deps(TypedDict, total=False):
    """An environment. The hashes are of manifests, whose content the host asks for if it needs it."""

    recipe: str
    tools: dict[str, str]  # By name and architecture, as in `uv-x86_64`.
    packages: dict[str, str]  # For hosts with no route to an index, by platform.
    import_path: list[str]  # Relative folders are in the sandbox.


class Image(TypedDict, total=False):
    """What a task's container is made of."""

    name: str
    kind: str  # registry, sif, docker-archive or oci-archive.
    content: str  # For a file: the manifest that lists it as `image`. The host asks for it if it needs it.
    runtimes: list[str]  # Those that may run it, the best first.
    always_pull: bool
    keeps_entrypoint: bool  # The command gives the arguments of the image's own program,
    has_no_command: bool  # or is not used at all.
    volumes: list[tuple[str, str, bool]]  # On the host, in the container, and whether it is read-only.
    published: list[str]  # If present, it has a network of its own. Each is HOST:CONTAINER/PROTOCOL.


class RunSpec(TypedDict, total=False):
    """The fields of a job's request that reach the host as they are. Naming one here is enough to send it."""

    command: list[str] | str
    setup: str | None
    workdir: str | None
    submit_dir: str | None


class Launch(RunSpec, total=False):
    key: str  # Names one attempt of one task. However often it is sent, it starts once.
    task: str  # The same for every attempt of a task. They share a checkpoint folder.
    env: dict[str, str]  # Laid over the login environment. The runner adds the variables that name its folders.
    home_env: dict[str, str]  # The submitter's HOME, PATH and the like, for a host that has the same home folder.
    shared_disk: bool  # With `home_env`: a home folder of the same path is known to be the same folder.
    secrets: dict[str, str]  # More variables, which nothing may write down.
    files_of: list[str]  # Its sandbox starts with what these tasks left in theirs.
    journal: str  # The runner adds the identity of its journal. The attempt begins only if it can be noted there.
    is_one_of_many: bool  # A task of an array, whose record is not worth a flush unless it runs for a while.
    manifest: str | None
    only_carries: bool  # The manifest holds nothing for the sandbox.
    deps: Deps
    image: Image
    time_s: float | None  # Time spent suspended does not count.
    checkpoint_s: float  # If present, it is asked for a checkpoint just before its limit, and has this long for it.
    cpus: float  # What is booked. Nothing enforces it.
    mem_mb: int | None
    grace_s: float  # Between SIGTERM and SIGKILL.
    batch: Batch
    checks: list[Check]  # Present, even if empty, exactly for an instance of a service.
    terminal: bool  # The command's input and output go to a client, by a stream.
    keep: bool  # With `terminal`: it outlives its client.
    wants_port: bool  # It gets a free TCP port, as $PORT.
    delegation: Delegation
    hold: bool  # In place of the command, hold the host for a batch script and run what its `srun` sends.


class Totals(TypedDict):
    cpu_s: float
    peak_mem_mb: int


class TaskSample(TypedDict):
    key: str
    supervisor: int  # Its pid.
    cpus: float  # The mean since the sample before.
    mem_mb: int
    totals: Totals


class Report(TypedDict, total=False):
    """The state of one attempt. The same report may arrive more than once."""

    key: str
    state: str  # unknown (never launched here), starting, running, suspended or ended.
    workdir: str
    sandbox: str
    started_ago_s: float
    metrics: dict[str, object]  # A summary of what it has written to its metrics file, if anything.
    preparing: str  # What it waits for before it can start, such as the build of its environment.
    lacks: str  # A manifest whose content has gone from the host. It waits for the order `resent`.
    # The rest comes with `ended`, which is sent only once every process of the attempt is gone.
    ended_ago_s: float
    exit_code: int | None  # 128 + N after signal N; 127 and 126 as a shell gives them; None if it never ran or is lost.
    cause: str  # exited, stopped, checkpointed, time_limit, memory_limit, launch_failed or lost.
    signalled: bool  # Whether a signal ended the main process, as opposed to an exit with such a code.
    # With launch_failed, whom the trouble touches on this host: host, account or job.
    # It is `preparation` if the job's environment or image is at fault, and `unfit` if another host may make that.
    # It is `deleted` if its files were deleted as they were prepared. With exited, `program` if that could not be run.
    fault: str
    detail: str | None  # For the user: what failed, or how much memory was used.
    used: Totals


class _Supervised(TypedDict, total=False):
    supervisor: int  # Its pid, for a process that is ours.


class GpuProcess(_Supervised):
    pid: int | None
    user: str | None
    command: str | None
    mem_mb: int | None
    ours: bool | None  # None if it cannot be found: it has just ended, or is in another pid namespace.


class _GpuKind(TypedDict, total=False):
    is_unified: bool  # It has no memory of its own, and uses the host's.


class GpuDevice(_GpuKind):
    """None stands for whatever nvidia-smi would not say."""

    id: str
    index: int
    model: str | None
    mem_mb: int | None
    used_mem_mb: int | None
    utilisation: int | None  # Per cent.
    mig: bool
    processes: list[GpuProcess] | None


class _SurveyStage(TypedDict, total=False):
    is_pending: bool  # The first one has not finished.


class GpuSurvey(_SurveyStage):
    devices: list[GpuDevice]
    problem: str | None  # If set, there may be more devices than these.


class _OfTheLogin(TypedDict, total=False):
    datasets: list[str]  # The manifests of the `--data` that it holds.
    account: str
    journal: str  # Its identity, which changes when the folder is lost.
    clock: float  # Only for warning of a difference.


class Facts(_OfTheLogin):
    """What a runner finds out about its host."""

    cpus: int
    mem_mb: int
    attributes: dict[str, str]
    pid: int
    warnings: list[str]
    network: str  # The same for hosts that share a loopback interface.
    ssh_address: str | None  # Its own end of the SSH connection.
    gpus: GpuSurvey


class _OfTasks(TypedDict, total=False):
    disk_free_mb: int | None  # Where their files lie.
    tasks: list[TaskSample]


class Sample(_OfTasks):
    used_cpus: float
    used_mem_mb: int


class _Absence(TypedDict, total=False):
    is_missing: bool  # Set if the log was cleared, or has not been made.


class LogPiece(_Absence):
    offset: int
    size: int
    ended: bool


class FileEntry(TypedDict):
    path: str
    size: int
    mode: int
    mtime: float
    stamp: int  # It differs after any change. It is 0 for a file that has changed too lately for that to hold.


class Dropped(TypedDict):
    """Stands for the staged files that match, which the host no longer has."""

    patterns: list[list[str]]  # Each is cut at its slashes.
    exceptions: list[str]  # The task changed or removed these.
    mtime: int


class Results(TypedDict, total=False):
    files: list[FileEntry]
    links: dict[str, str]  # The symbolic links that match, with their targets.
    dropped: Dropped
    error: str


DROPPED = -1
"""In place of the length that was read of a result."""


class Survey(TypedDict):
    """What a host holds."""

    jobs: list[str]  # Each is the part of a key before its first dot.
    instances: list[str]  # Each is the part of a key before its second dot.
    content: list[str]


class Cleared(TypedDict):
    freed_bytes: int
    problems: list[str]
