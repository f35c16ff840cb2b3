"""What to tell someone whose task died of its memory or time limit: what it used, and the line that would fit."""

import math

from workbench.core.state import State
from workbench.model.job import Job, Task
from workbench.model.wording import span


def advice(state: State, job: Job, task: Task) -> str | None:
    """A task is stopped as it crosses the limit, so what it would have needed is unknown. The line doubles it."""
    if job.shape.service or job.request.terminal or task.reason_code not in ("memory_limit", "time_limit"):
        return None
    peak_mb, cpu_s = (task.used.peak_mem_mb, task.used.cpu_s) if task.used else (None, None)
    rerun = f"workbench rerun {job.id}{' --failed' * job.has_separate_tasks}"
    if task.reason_code == "memory_limit":
        if not (most_mb := max(peak_mb or 0, job.shape.mem_mb)):
            return None
        wanted_mb = min(2 * most_mb, _largest_host_mb(state, job))
        wanted = f"{wanted_mb // 1024}G" if wanted_mb >= 8192 or wanted_mb % 1024 == 0 else f"{wanted_mb}M"
        used = f"Task {task.id} had reached {most_mb:,} MiB when it was stopped."
        return f"{used} For more, run `{rerun} --mem {wanted}`." if wanted_mb > most_mb else f"{used} No host has more."
    if not job.time_s:
        return None
    used = f"Task {task.id} ran for {span(round((task.ended_at or 0) - (task.started_at or task.ended_at or 0)))}"
    used += "." if cpu_s is None else f", and used {span(round(cpu_s))} of CPU time and {peak_mb or 0:,} MiB."
    partition = state.cluster.partitions.get(job.shape.partition or "")
    wanted_s = min(2 * job.time_s, (partition and partition.max_time_s) or 2 * job.time_s)
    if wanted_s > job.time_s and not job.request.resume:
        return f"{used} For longer, run `{rerun} --time {_exactly(wanted_s)}`."
    return f"{used} If it saves checkpoints, run `{rerun} --resume {2 * (job.request.resume or 0) + 1}`."


def _largest_host_mb(state: State, job: Job) -> int:
    """Another scheduler's nodes are not known."""
    eligible = () if job.shape.delegated else state.ledger.calendar.eligible(job.shape, job.role)
    return max((capacity.inventory.mem_mb for capacity in eligible), default=2**40)


def _exactly(seconds: int) -> str:
    unit, size = next(
        (unit, size) for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)) if not seconds % size
    )
    return f"{math.ceil(seconds / size)}{unit}"
