"""A job or a task of an array, in Slurm's words, and the way to fetch such rows."""

import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from workbench.formats.slurm import file_patterns, task_layout
from workbench.model import task_ids
from workbench.model.index_ranges import Indexes
from workbench.protocol.slurm import Part, SlurmJob, SlurmJobs
from workbench.slurm_commands import spelling
from workbench.slurm_commands.invocation import Invocation, Options

MOST_IDS = 100_000
MIN_JOB_AGE_S = 24 * 3600
"""How long `squeue` and `scontrol` know of an ended job."""
_CODES = (
    "PENDING:PD RUNNING:R SUSPENDED:S COMPLETED:CD CANCELLED:CA FAILED:F TIMEOUT:TO NODE_FAIL:NF PREEMPTED:PR "
    "BOOT_FAIL:BF DEADLINE:DL OUT_OF_MEMORY:OOM COMPLETING:CG CONFIGURING:CF RESIZING:RS RESV_DEL_HOLD:RD REQUEUED:RQ "
    "REQUEUE_FED:RF REQUEUE_HOLD:RH REVOKED:RV SIGNALING:SI SPECIAL_EXIT:SE STAGE_OUT:SO STOPPED:ST"
)
STATE_CODES = dict(re.findall(r"(\w+):(\w+)", _CODES))
_STATES = {
    "waiting": "PENDING",
    "starting": "CONFIGURING",
    "running": "RUNNING",
    "suspended": "SUSPENDED",
    "stopping": "COMPLETING",
    "succeeded": "COMPLETED",
    "failed": "FAILED",
    "cancelled": "CANCELLED",
    "timed_out": "TIMEOUT",
}
_ENDS = {"memory_limit": "OUT_OF_MEMORY", "lost": "NODE_FAIL", "missed": "DEADLINE", "preempted": "PREEMPTED"}
_REASONS = {
    "held": "JobHeldUser",
    "dependency": "Dependency",
    "begin_time": "BeginTime",
    "quota": "AssociationResourceLimit",
    "array_throttle": "JobArrayTaskLimit",
    "reservation": "Reservation",
    "never_fits": "PartitionConfig",
    **dict.fromkeys(("priority", "booked_ahead", "service_waiting", "with_slurm"), "Priority"),
    **dict.fromkeys(("connecting", "host_unavailable", "host_silent", "too_few_hosts"), "ReqNodeNotAvail"),
    "exit": "NonZeroExitCode",
    "signal": "JobLaunchFailure",
    "launch_failed": "JobLaunchFailure",
    "time_limit": "TimeLimit",
    "memory_limit": "OutOfMemory",
    "lost": "NodeDown",
    "missed": "DeadLine",
    "dependency_failed": "DependencyNeverSatisfied",
}

Id = tuple[int, int | None]


class Row:
    __slots__ = ("job", "part", "state")

    def __init__(self, job: SlurmJob, part: Part) -> None:
        self.job, self.part = job, part
        self.state = _STATES.get(part.state, "RUNNING")
        if part.state in ("failed", "cancelled", "timed_out"):
            self.state = _ENDS.get(part.code or "", self.state)

    @property
    def id(self) -> str:
        """Such as 3, 3_0 or 3_[1-4%1]."""
        if self.part.ranges:
            return f"{self.job.id}_[{self.array_index}]"
        return str(self.job.id) if self.part.index is None else f"{self.job.id}_{self.part.index}"

    @property
    def target(self) -> str:
        """As our other calls name it."""
        return f"{self.job.id}.{self.part.index}" if self.part.index is not None and self.is_task else str(self.whole)

    @property
    def is_task(self) -> bool:
        return self.job.is_array and not self.part.is_own_job

    @property
    def whole(self) -> int:
        """The job of ours that it belongs to."""
        return self.part.id if self.part.is_own_job else self.job.id

    @property
    def array_index(self) -> str:
        if self.part.ranges:
            return spelling.indexes(self.part.ranges, self.job.throttle)
        return "N/A" if self.part.index is None else str(self.part.index)

    @property
    def has_ended(self) -> bool:
        return self.part.ended_at is not None

    @property
    def reason(self) -> str:
        if self.part.code == "held" and self.job.held_by_admin:
            return "JobHeldAdmin"
        waits = self.state == "PENDING" and self.part.code
        return _REASONS.get(self.part.code or "", "Resources" if waits else "None")

    @property
    def elapsed_s(self) -> int:
        part = self.part
        return 0 if part.started_at is None else max(0, int(part.ended_at or time.time()) - int(part.started_at))

    @property
    def limit_s(self) -> int | None:
        """Slurm counts whole minutes."""
        return self.job.time_s and -(-self.job.time_s // 60) * 60

    @property
    def start(self) -> float | None:
        """As it was, or is expected."""
        return self.part.started_at or self.part.expected_start or self.part.ended_at

    @property
    def end(self) -> float | None:
        planned = self.start + self.job.time_s if self.start and self.job.time_s else None
        return self.part.ended_at or self.part.ends_at or planned

    @property
    def eligible(self) -> float | None:
        is_open = self.part.code in ("held", "dependency", "array_throttle")
        return None if is_open else max(self.job.submitted_at, self.job.begin or 0)

    @property
    def exit(self) -> tuple[int, int]:
        """The status and the signal."""
        status = self.part.exit_code or 0
        if self.state in ("CANCELLED", "TIMEOUT"):
            return 0, 0
        return (0, status - 128) if self.part.code != "exit" and status > 128 else (status, 0)

    @property
    def tasks(self) -> int:
        return task_layout.task_count(self.job.slurm, self.job.nodes)

    @property
    def cpus(self) -> int:
        """All that it takes. Tasks that do not divide evenly among hosts take more than they ask for."""
        return self.job.cpus * self.job.nodes

    @property
    def stated_mem_mb(self) -> int:
        """For each CPU, if that is how it was asked for."""
        return int(self.job.slurm.get("min_mem_per_cpu") or self.job.mem_mb)

    @property
    def nodelist(self) -> str:
        return spelling.host_list(self.part.hosts)

    def field(self, name: str, unset: str = "(null)") -> str:
        return str(self.job.slurm.get(name, unset))

    def gres(self, name: str = "tres_per_node") -> str:
        if name in self.job.slurm:
            return task_layout.respell(self.field(name), "gres:gpu")
        is_plain = name == "tres_per_node" and self.job.slurm.keys().isdisjoint(task_layout.GPU_FIELDS)
        return f"gres:gpu:{self.job.gpus}" if is_plain and self.job.gpus else "N/A"

    def tres(self, order: str, unit: str = "") -> str:
        job = self.job
        amounts = {"cpu": self.cpus, "billing": self.cpus, "node": job.nodes, "gres/gpu": job.gpus * job.nodes}
        words = amounts | {"mem": job.mem_mb and spelling.size(job.mem_mb * job.nodes, unit)}
        return ",".join(f"{name}={words[name]}" for name in order.split() if words[name])

    def output_pattern(self, name: str) -> str:
        """`name` is std_out or std_err."""
        default = "slurm-%A_%a.out" if self.job.is_array else f"slurm-{self.job.id}.out"
        pattern = self.field(name, self.field("std_out", default if self.job.is_batch else ""))
        return pattern and os.path.join(self.job.workdir or "", pattern)

    def output_file(self, name: str) -> str:
        job, part = self.job, self.part
        host = part.hosts[0] if part.hosts else "%N"
        owner = file_patterns.Owner(job.id, part.id, part.index, job.name, job.user, host)
        return (pattern := self.output_pattern(name)) and file_patterns.fill(pattern, owner)

    def each_task(self, indexes: Iterable[int] | None = None) -> Iterator["Row"]:
        job, ranges = self.job, Indexes(self.part.ranges)
        for index in ranges if indexes is None else (each for each in indexes if each in ranges):
            number = task_ids.id_of(job.id, job.first_task_id, job.indexes, index)
            yield Row(job, replace(self.part, id=number, index=index, ranges=[]))


class Listing(NamedTuple):
    rows: list[Row]
    unknown: list[Id]


def read_ids(text: str) -> list[Id] | None:
    """From `3,4_1,5_[1-3,7]`. A step after a dot is passed over. None if it is no such list."""
    ids: list[Id] = []
    for word in re.findall(r"(?:\[[^\[\]]*\]|[^,\s])+", text):
        found = re.fullmatch(r"([0-9]{1,12})(?:_(?:\*|([0-9]{1,12})|\[([0-9,:-]+)(?:%[0-9]+)?\]))?(?:\.\w+)?", word)
        if found is None:
            return None
        spans = found[2] or found[3]
        for span in spans.split(",") if spans else ():
            run = re.fullmatch(r"([0-9]{1,12})(?:-([0-9]{1,12})(?::([1-9][0-9]{0,11}))?)?", span)
            indexes = range(int(run[1]), int(run[2] or run[1]) + 1, int(run[3] or 1)) if run else ()
            if not 0 < len(indexes) <= MOST_IDS - len(ids):  # An empty list would stand for every job.
                return None
            ids += [(int(found[1]), each) for each in indexes]
        ids += [] if spans else [(int(found[1]), None)]
    return ids if len(ids) <= MOST_IDS else None


def task_by_task(run: Invocation, rows: list[Row]) -> list[Row]:
    """For `--array`. A job's commands run in the controller, whose memory all members share."""
    if run.own_task and sum(len(Indexes(row.part.ranges)) for row in rows) > MOST_IDS:
        raise run.error(f"inside a job, --array lists {MOST_IDS:,} waiting tasks at most. Choose fewer jobs")
    return [each for row in rows for each in (row.each_task() if row.part.ranges else [row])]


def read_states(words: Sequence[str]) -> frozenset[str]:
    """Raises `KeyError` with a word that is no state."""
    names = {code: name for name, code in STATE_CODES.items()} | {name: name for name in STATE_CODES}
    for word in words:
        if word.upper() not in (*names, "ALL"):
            raise KeyError(word)
    return frozenset(STATE_CODES if "ALL" in map(str.upper, words) else (names[word.upper()] for word in words))


def fetch(
    run: Invocation,
    ids: Sequence[Id] = (),
    since: float | None = None,
    users: frozenset[str] = frozenset(),
    names: frozenset[str] = frozenset(),
) -> Listing:
    """What is live, and with `since` what has ended since then."""
    call, rows = SlurmJobs(list(ids), None if since is None else max(0, int(since)), users, names), list[Row]()
    while True:
        page = run.call(call)
        wanted: dict[int, list[int]] = {}
        for job_id, index in dict.fromkeys(filter(None, page.found)):
            wanted.setdefault(job_id, []).append(-1 if index is None else index)
        for job in page.jobs:
            indexes = wanted.get(job.id, [-1])
            for part in job.parts:
                rows += Row(job, part).each_task(indexes) if part.ranges and -1 not in indexes else [Row(job, part)]
        if page.after is None:
            return Listing(rows, [each for each, found in zip(ids, page.found, strict=True) if found is None])
        call = replace(call, after=page.after)


def matching(rows: list[Row], options: Options, hosts: frozenset[str], account: str = "account") -> list[Row]:
    """By the filters that the commands share."""
    fields = {
        account: lambda row: row.job.role,
        "partition": lambda row: row.job.partition,
        "qos": lambda row: row.field("qos", "normal"),
        "reservation": lambda row: str(row.job.within),
        "wckey": lambda row: row.field("wckey"),
    }
    for name, value in fields.items():
        if wanted := {each.lower() for each in options.items_of(name)}:
            rows = [row for row in rows if value(row).lower() in wanted]  # type: ignore[no-untyped-call]
    return [row for row in rows if not hosts.isdisjoint(row.part.hosts)] if hosts else rows
