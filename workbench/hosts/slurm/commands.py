"""What is said to Slurm's commands, and what their answers mean."""

import re
import shlex
from typing import NamedTuple

from workbench.core.config import SlurmSettings
from workbench.runner.messages import Delegation, Outcome

COMMENT = "workbench:"
"""Marks a job with its handover's name, by which it is found again if its id was never heard."""
HIGHEST_INDEX = 1000
"""Slurm's default limit. An array that goes beyond it is numbered from 0 there."""

QUEUE = ["squeue", "--noheader", "--all", "--states=all", "--array", "--me", "--format=%i|%T|%S|%r|%k"]
NODES = ["sinfo", "--noheader", "--Node", "--format=%N|%T|%C|%m|%G|%E"]
PLAIN_ANSWERS = {"SLURM_TIME_FORMAT": "%s"}
USERS_DEFAULTS = ["SQUEUE_", "SINFO_", "SCANCEL_"]
"""Variables that would hide jobs from us, or make a command ask questions."""

_ENDS = {
    "COMPLETED": ("failed_elsewhere", "outcome unknown: Slurm says that it completed, but it left no record"),
    "FAILED": (
        "failed_elsewhere",
        "Slurm says FAILED, and the job left no record: see that its nodes have python3 and the work_dir",
    ),
    "CANCELLED": ("stopped_elsewhere", "cancelled in Slurm"),
    "TIMEOUT": ("time_limit", "Slurm says TIMEOUT"),
    "DEADLINE": ("time_limit", "Slurm says DEADLINE"),
    "OUT_OF_MEMORY": ("memory_limit", "Slurm says OUT_OF_MEMORY"),
    "NODE_FAIL": ("lost", "Slurm says NODE_FAIL"),
    "BOOT_FAIL": ("lost", "Slurm says BOOT_FAIL"),
    "PREEMPTED": ("lost", "Slurm says PREEMPTED"),
    "LAUNCH_FAILED": ("launch_failed", "Slurm says LAUNCH_FAILED"),
    "RECONFIG_FAIL": ("launch_failed", "Slurm says RECONFIG_FAIL"),
    "REVOKED": ("failed_elsewhere", "Slurm says REVOKED"),
    "SPECIAL_EXIT": ("failed_elsewhere", "Slurm says SPECIAL_EXIT"),
}
FORGOTTEN = ("failed_elsewhere", "outcome unknown: it left no record, and Slurm has forgotten it")
_OUTAGE = re.compile(
    "unable to contact|timed out|zero bytes|temporarily un|connection|socket|try again|munge|backup controller|"
    "could not establish|communication",
    re.IGNORECASE,
)


class Entry(NamedTuple):
    """A job, or one task of an array, in Slurm's queue."""

    state: str
    reason: str
    start: int | None
    comment: str

    @property
    def end(self) -> tuple[str, str] | None:
        """The cause and detail if it is over. Any other state, such as COMPLETING or REQUEUED, means that it is not."""
        return _ENDS.get(self.state)


class Node(NamedTuple):
    name: str
    state: str
    cpus: int
    idle_cpus: int
    mem_mb: int
    gpus: int
    reason: str | None


def sbatch_words(settings: SlurmSettings, name: str, job: Delegation, places: list[str], output: str) -> list[str]:
    """`places` are the indexes that an array has in Slurm. The partition's own options come last, and so win."""
    nodes, cpus, gpus = job["nodes"], -(-job["cpus_milli"] // 1000), -(-job["gpus_milli"] // 1000)
    copies = -(-job["tasks"] // nodes) or 1  # A script's CPUs on each node are those of all its copies there.
    gpu_words = ":".join(filter(None, (job["gpu_type"], str(gpus)))) if gpus else None
    each_node: dict[str, object] = {"nodes": nodes, "mem": job["mem_mb"], "gres": gpu_words and f"gpu:{gpu_words}"}
    each_task: dict[str, object] = {"mem-per-cpu": -(-job["mem_mb"] // cpus), "gpus-per-task": gpu_words}
    options: dict[str, object] = {
        "job-name": job["name"],
        "partition": settings.partition,
        "ntasks": job["tasks"] or nodes,
        "cpus-per-task": max(1, cpus // copies),
        **(each_task if job["pack"] else each_node),
        "time": job["time_s"] and -(-job["time_s"] // 60),  # The guest keeps the limit to the second.
        "nodelist": ",".join(job["hosts"]),
        "exclude": ",".join(job["exclude"]),
        "constraint": "&".join(
            f"({each})" if "|" in each and len(job["features"]) > 1 else each for each in job["features"]
        ),
        "nice": max(0, job["nice"]) or None,
        **job["options"],
        "array": _array(places, job["throttle"]) if job["index"] is not None else None,
        "output": output.replace("%", "%%"),
        "open-mode": "append",
        "chdir": "/",
    }
    switches = ["--parsable", "--no-requeue", *["--exclusive"] * job["exclusive"], *["--hold"] * job["held"]]
    stated = [f"--{option}={value}" for option, value in options.items() if value]
    return ["sbatch", *switches, *stated, *settings.options, f"--comment={COMMENT}{name}"]


def _array(places: list[str], throttle: int | None) -> str:
    spans: list[list[int]] = []
    for index in sorted(map(int, places)):
        if spans and spans[-1][1] == index - 1:
            spans[-1][1] = index
        else:
            spans.append([index, index])
    text = ",".join(str(first) if first == last else f"{first}-{last}" for first, last in spans)
    return f"{text}%{throttle}" if throttle else text


def batch_script(settings: SlurmSettings, name: str, job: Delegation, root: str, runner: str) -> str:
    """Nothing of the user's is in it: the guest reads the command from the handover."""
    python = shlex.join([settings.python, "-IS", "-Xutf8", runner])
    start = f"exec {python} guest {shlex.quote(root)} {name}"
    if job["nodes"] == 1 or job["is_script"]:
        place = "$SLURM_ARRAY_TASK_ID" if job["index"] is not None else "0"
        return f'#!/bin/sh\n{start} "{place}" "$SLURMD_NODENAME"\n'
    rank = shlex.quote(f'{start} "$SLURM_PROCID" "$SLURMD_NODENAME"')
    return (
        f"#!/bin/sh\nset -- $({python} meeting_point)\n"
        'export MASTER_ADDR="$1" MASTER_PORT="$2"\n'
        'hosts=$(srun --label printenv SLURMD_NODENAME | sort -n | cut -d: -f2 | tr -d " " | paste -sd, -)\n'
        'export WORKBENCH_HOSTS="$hosts"\n'
        f'exec srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=0 --wait=0 /bin/sh -c {rank}\n'
    )


def submitted_id(outcome: Outcome) -> str | None:
    found = re.search(r"^(\d+)(;.*)?$", outcome["out"], re.MULTILINE)
    return found[1] if found else None


def refusal(outcome: Outcome) -> str | None:
    """Slurm's words if it said no. None if it could not be asked, or if its answer was lost."""
    words = said(outcome)
    return words if words and "error" in outcome["err"].lower() and not _OUTAGE.search(words) else None


def said(outcome: Outcome) -> str:
    lines = (re.sub(r"^\w+: (error: )?", "", line).strip() for line in outcome["err"].splitlines())
    return "; ".join(filter(None, lines))


def is_outage(outcome: Outcome) -> bool:
    return outcome["status"] != 0 and bool(_OUTAGE.search(outcome["err"]))


def parse_queue(text: str) -> dict[str, Entry]:
    rows = (line.strip().split("|", 4) for line in text.splitlines())
    return {
        row[0]: Entry(row[1].split()[0], row[3], int(row[2]) if row[2].isdecimal() else None, row[4])
        for row in rows
        if len(row) == 5 and row[1].strip()
    }


def parse_nodes(text: str) -> list[Node]:
    nodes = {}
    for row in (line.strip().split("|", 5) for line in text.splitlines()):
        cpus = re.fullmatch(r"\d+/(\d+)/\d+/(\d+)", row[2]) if len(row) == 6 else None
        if cpus is not None:
            gpus = sum(map(int, re.findall(r"gpu(?::[^:,(]+)?:(\d+)", row[4])))
            mem_mb = int(re.sub(r"\D", "", row[3]) or 0)
            nodes[row[0]] = Node(
                row[0], row[1], int(cpus[2]), int(cpus[1]), mem_mb, gpus, None if row[5] == "none" else row[5]
            )
    return list(nodes.values())
