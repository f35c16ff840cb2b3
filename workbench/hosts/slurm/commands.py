"""What is said to Slurm's commands, and what their answers mean."""

import re
import shlex
from collections import defaultdict
from collections.abc import Container, Iterable
from typing import NamedTuple

from workbench.model.cluster import SlurmSettings
from workbench.runner.messages import Delegation, Outcome
from workbench.runner.records import job_of

COMMENT = "workbench:"
"""Marks a job with its handover's name, by which it is known: its id may never be heard, or be used again."""

CONFIGURATION = ["scontrol", "show", "config"]
QUEUE = ["squeue", "--noheader", "--all", "--federation", "--states=all", "--array", "--me"]
QUEUE += ["--format=%i|%T|%S|%r|%Z|%k"]
_NODE_FIELDS = ("NodeList", "StateLong", "CPUsState", "Memory", "AllocMem", "Gres", "GresUsed", "Reason")
NODES = ["sinfo", "--noheader", "--Node", f"--Format={','.join(f'{each}:0|' for each in _NODE_FIELDS)}"]
ORDERS = {"cancel": ["scancel"], "hold": ["scontrol", "uhold"], "release": ["scontrol", "release"]}
PLAIN_ANSWERS = {"SLURM_TIME_FORMAT": "%s"}
USERS_DEFAULTS = ["SQUEUE_", "SINFO_", "SCANCEL_", "SBATCH_ARRAY_INX", "SBATCH_CLUSTERS", "SBATCH_WAIT"]
"""Variables that would hide jobs from us, or make a command wait or ask questions."""

CANCELLED = ("stopped_elsewhere", "cancelled in Slurm")
_ENDS = {
    "COMPLETED": ("failed_elsewhere", "outcome unknown: Slurm says that it completed, but it left no record"),
    "FAILED": ("failed_elsewhere", "Slurm says FAILED, and the job left no record"),
    "CANCELLED": CANCELLED,
    "TIMEOUT": ("time_limit", "Slurm says TIMEOUT"),
    "DEADLINE": ("time_limit", "Slurm says DEADLINE"),
    "OUT_OF_MEMORY": ("memory_limit", "Slurm says OUT_OF_MEMORY"),
    "NODE_FAIL": ("lost", "Slurm says NODE_FAIL"),
    "BOOT_FAIL": ("lost", "Slurm says BOOT_FAIL"),
    "PREEMPTED": ("lost", "Slurm says PREEMPTED"),
    "LAUNCH_FAILED": ("launch_failed", "Slurm says LAUNCH_FAILED"),
    "RECONFIG_FAIL": ("launch_failed", "Slurm says RECONFIG_FAIL"),
    "SPECIAL_EXIT": ("failed_elsewhere", "Slurm says SPECIAL_EXIT"),
}
FORGOTTEN = ("failed_elsewhere", "outcome unknown: it left no record, and Slurm has forgotten it")
_OUTAGE = re.compile(
    "unable to contact slurm|socket timed out|zero bytes were|temporarily un|connection (refused|reset|timed out)|"
    "munge (en|de)code|authentication error|standby mode|could not establish a conf|communication \\w+ failure|"
    "message (send|receive) failure|transport endpoint|unexpected message received",
    re.IGNORECASE,
)


class Limits(NamedTuple):
    """Slurm's defaults stand for what it does not say."""

    array_size: int = 1001
    """Indexes are below this."""
    array_tasks: int = 1001
    memory_s: int = 300
    """How long it lists a job that has ended. 0 is for ever."""


def parse_limits(text: str) -> Limits:
    def stated(name: str, default: int) -> int:
        found = re.search(rf"\b{name}\s*=\s*(\d+)", text, re.IGNORECASE)
        return int(found[1]) if found else default

    size = stated("MaxArraySize", 0) or Limits().array_size  # With 0 it takes no arrays, and will say so.
    return Limits(size, min(size, stated("max_array_tasks", 0) or size), stated("MinJobAge", Limits().memory_s))


class Entry(NamedTuple):
    """A job, or one task of an array, in Slurm's queue."""

    id: str
    state: str
    reason: str
    start: int | None

    @property
    def end(self) -> tuple[str, str] | None:
        """The cause and detail if it is over. Any other state, such as COMPLETING or REQUEUED, means that it is not.

        Nor does REVOKED, which says that another cluster of the federation has the job.
        """
        return _ENDS.get(self.state)


class Queue:
    """The answer to QUEUE."""

    def __init__(self, text: str) -> None:
        self._marked: dict[str, list[Entry]] = defaultdict(list)
        self._unmarked: dict[str, list[tuple[str, Entry]]] = defaultdict(list)
        for row in (line.strip().split("|", 4) for line in text.split("\n")):
            if len(row) == 5 and row[1].strip():
                entry = Entry(row[0], row[1].split()[0], row[3], int(row[2]) if row[2].isdecimal() else None)
                if mark := re.search(rf"{COMMENT}(\d+-\w+\.\d+\.\d+)", row[4]):
                    self._marked[mark[1]].append(entry)
                else:
                    self._unmarked[entry.id.partition("_")[0]].append((row[4], entry))

    def entries_of(self, name: str, slurm_id: str | None, root: str) -> dict[str, list[Entry]]:
        """A handover's, by index, which is empty outside arrays. If a site rewrites comments, id and folder tell."""
        unmarked = [entry for rest, entry in self._unmarked.get(slurm_id or "", ()) if rest.startswith(f"{root}|")]
        entries = defaultdict(list)
        for entry in (*self._marked.get(name, ()), *unmarked):
            entries[entry.id.partition("_")[2]].append(entry)
        return entries

    def other_entries(self, job: str, known: Container[str]) -> list[Entry]:
        """Those of a job's handovers that do not have these names."""
        names = (name for name in self._marked if job_of(name) == job and name not in known)
        return [entry for name in names for entry in self._marked[name]]


class Node(NamedTuple):
    name: str
    state: str
    cpus: int
    idle_cpus: int
    mem_mb: int
    idle_mem_mb: int
    gpus: int
    idle_gpus: int
    reason: str | None

    @property
    def host_state(self) -> str:
        if self.state.endswith("*") or self.state.startswith(("down", "fail", "unknown", "inval")):
            return "unreachable"
        return next((each for each in ("draining", "drained") if self.state.startswith(each)), "up")


def sbatch_words(
    settings: SlurmSettings, name: str, job: Delegation, places: list[str], where: dict[str, str]
) -> list[str]:
    """`places` are the indexes that an array has in Slurm. The partition's own options come last, and so win."""
    nodes, cpus, gpus = job["nodes"], -(-job["cpus_milli"] // 1000), -(-job["gpus_milli"] // 1000)
    copies = -(-job["tasks"] // nodes) or 1  # A script's CPUs on each node are those of all its copies there.
    gpu_words = ":".join(filter(None, (job["gpu_type"], str(gpus)))) if gpus else None
    each_node: dict[str, object] = {"nodes": nodes, "mem": job["mem_mb"], "gres": gpu_words and f"gpu:{gpu_words}"}
    each_task: dict[str, object] = {"mem-per-cpu": -(-job["mem_mb"] // cpus), "gpus-per-task": gpu_words}
    amounts: dict[str, object] = {"ntasks": job["tasks"] or nodes, "cpus-per-task": max(1, cpus // copies)}
    amounts |= each_task if job["pack"] else each_node
    options: dict[str, object] = {
        "job-name": job["name"],
        "partition": settings.partition,
        **({} if "words" in job else amounts),
        "time": job["time_s"] and -(-job["time_s"] // 60),  # The wrapper keeps the limit to the second.
        "nodelist": ",".join(job["hosts"]),
        "exclude": ",".join(job["exclude"]),
        "constraint": "&".join(
            f"({each})" if "|" in each and len(job["features"]) > 1 else each for each in job["features"]
        ),
        "nice": max(0, job["nice"]) or None,
        **job["options"],
        "array": _spans(places) + f"%{job['throttle']}" * bool(job["throttle"]) if job["index"] is not None else None,
        "output": f"{where['root'].replace('%', '%%')}/attempts/{name}{'.%a' * (job['index'] is not None)}.output",
        "open-mode": "append",
        "chdir": where["root"],
    }
    switches = ["--parsable", "--no-requeue", *job.get("words", ["--exclusive"] * job["exclusive"])]
    switches += ["--hold"] * job["held"]
    stated = [f"--{option}={value}" for option, value in options.items() if value]
    return ["sbatch", *switches, *stated, *settings.options, f"--comment={COMMENT}{name}"]


def order_words(order: str, ids: Iterable[str]) -> list[str]:
    """An array's tasks are named together, which makes them one request to Slurm."""
    indexes = defaultdict(list)
    for job, _, index in (each.partition("_") for each in sorted(ids)):
        indexes[job].append(index)
    names = [f"{job}_[{_spans(each)}]" if all(each) else job for job, each in indexes.items()]
    return [*ORDERS[order], *(names if order == "cancel" else [",".join(names)])]


def _spans(places: list[str]) -> str:
    spans: list[list[int]] = []
    for index in sorted(map(int, places)):
        if spans and spans[-1][1] == index - 1:
            spans[-1][1] = index
        else:
            spans.append([index, index])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in spans)


def batch_script(settings: SlurmSettings, name: str, job: Delegation, where: dict[str, str]) -> str:
    """Nothing of the user's is in it: the wrapper reads the command from the handover."""
    python = shlex.join([settings.python, "-IS", "-Xutf8", where["runner"]])
    start = f"exec {python} wrap {shlex.quote(where['root'])} {name}"
    if job["nodes"] == 1 or job["is_script"]:
        place = "$SLURM_ARRAY_TASK_ID" if job["index"] is not None else "0"
        return f'#!/bin/sh\n{start} "{place}" "$SLURMD_NODENAME"\n'
    rank = shlex.quote(f'{start} "$SLURM_PROCID" "$SLURMD_NODENAME"')
    return (
        f"#!/bin/sh\nset -- $({python} meeting_point)\n"
        'export MASTER_ADDR="$1" MASTER_PORT="$2"\n'
        "hosts=$(srun --export=ALL --label printenv SLURMD_NODENAME"
        ' | sort -n | cut -d: -f2 | tr -d " " | paste -sd, -)\n'
        'export WORKBENCH_HOSTS="$hosts"\n'
        # Only a wrapper that leaves no record exits badly. The other ranks would wait for it for ever.
        f'exec srun --export=ALL --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=1 --wait=0 '
        f"/bin/sh -c {rank}\n"
    )


def explained(end: tuple[str, str], output: str) -> tuple[str, str]:
    """Add what Slurm's output file says of a failure. Without cgroups, a kill for memory is a plain FAILED."""
    if end[0] != "failed_elsewhere" or not output.strip():
        return end
    if "exceeded job memory limit" in output.lower():
        return "memory_limit", "Slurm killed it"
    lines = list(dict.fromkeys(output.strip().splitlines()))
    return end[0], f"{end[1]}: {'; '.join(lines[-4:])[-400:]}"


def submitted_id(outcome: Outcome) -> str | None:
    found = re.search(r"^(\d+)(;.*)?$", outcome["out"], re.MULTILINE)
    return found[1] if found else None


def is_refusal(outcome: Outcome) -> bool:
    """False if Slurm could not be asked, if its answer was lost, or if sbatch was killed."""
    return (0 < (outcome["status"] or 0) < 128 or outcome["status"] == 255) and not is_outage(outcome)


def is_at_cap(outcome: Outcome) -> bool:
    """Slurm names the limit, as in QOSMaxSubmitJobPerUserLimit. Its sentence after that is the same for all limits."""
    return bool(re.search(r"(Max|Grp)Submit\w*Job", outcome["err"]))


def never_arrived(outcome: Outcome) -> bool:
    return "(connect failure)" in outcome["err"]


def said(outcome: Outcome) -> str:
    lines = (re.sub(r"^\w+: (error: )?", "", line).strip() for line in outcome["err"].splitlines())
    return "; ".join(filter(None, lines))


def is_outage(outcome: Outcome) -> bool:
    return outcome["status"] != 0 and bool(_OUTAGE.search(outcome["err"]))


def parse_nodes(text: str) -> list[Node]:
    nodes = {}
    for row in (line.strip().removesuffix("|").split("|", 7) for line in text.splitlines()):
        if len(row) == len(_NODE_FIELDS) and (cpus := re.fullmatch(r"\d+/(\d+)/\d+/(\d+)", row[2])):
            mem_mb, used_mb = (int(re.sub(r"\D", "", each) or 0) for each in row[3:5])
            gpus, used = (sum(map(int, re.findall(r"gpu(?::[^:,]+)?:(\d+)", _bare(each)))) for each in row[5:7])
            reason = None if row[7] == "none" else row[7]
            nodes[row[0]] = Node(
                row[0], row[1], int(cpus[2]), int(cpus[1]), mem_mb, mem_mb - used_mb, gpus, gpus - used, reason
            )
    return list(nodes.values())


def _bare(gres: str) -> str:
    """Without sockets and indexes, as in gpu:a100:2(IDX:0,3)."""
    return re.sub(r"(?<=\d)\([^)]*\)", "", gres)
