"""How many of the job's GPUs a step takes on a host, and which of them each copy sees."""

from __future__ import annotations

import os
import re

from .slurm_words import Refusal
from .srun_options import Options, number, of_job

_STATING = ("gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task", "gres", "ntasks-per-gpu")


def with_inherited(options: Options) -> Options:
    """The job's GPUs for each task, and its tasks for each GPU, hold unless the step asks in its own way."""
    if any(name in options for name in _STATING):
        return options
    counts = {"gpus-per-task": of_job("GPUS_PER_TASK", 0), "ntasks-per-gpu": of_job("NTASKS_PER_GPU", 0)}
    return {**{name: str(count) for name, count in counts.items() if count}, **options}


def _count(options: Options, name: str) -> int:
    found = re.fullmatch(r"(?:[^:,]+:)?([0-9]{1,9})", options.get(name, "0"))
    if found is None:
        raise Refusal(f"--{name} takes a number of GPUs, such as 2 or a100:2, not {options[name]!r}")
    return int(found[1])


def _gres(text: str) -> int:
    found = re.fullmatch(r"(?:gres[:/])?gpu(?::(?![0-9]+$)[^:,]+)?(?::([0-9]{1,9}))?", text)
    if found is None and text.lower() != "none":
        raise Refusal(f"Invalid generic resource (gres) specification: write gpu:N or none, not {text!r}")
    return int(found[1] or 1) if found else 0


def wanted(options: Options, tasks: int, place: int, nodes: int) -> int | None:
    """On the host at this place in the step, which runs `tasks` of its copies. None is all that the job has there."""
    if not any(name in options for name in _STATING):
        return None
    in_all, sharing = _count(options, "gpus"), number(options, "ntasks-per-gpu", 0)
    return max(
        in_all // nodes + (place < in_all % nodes),
        _count(options, "gpus-per-node"),
        _count(options, "gpus-per-socket"),
        _count(options, "gpus-per-task") * tasks,
        _gres(options.get("gres", "none")),
        -(-tasks // sharing) if sharing else 0,
    )


def bound(options: Options, gpus: list[int], local: int) -> list[int]:
    """Those of the step's GPUs on a host that its copy of this local rank sees."""
    each, sharing = _count(options, "gpus-per-task"), number(options, "ntasks-per-gpu", 0)
    implied = f"per_task:{each}" if each else f"single:{sharing}" if sharing else "none"
    text = re.sub("^verbose(,|$)", "", options.get("gpu-bind", "")) or implied
    kind, _, value = text.partition(":")
    if kind in ("none", "closest") or not gpus:  # Cores are not bound, so all are equally close.
        return gpus
    try:
        if kind == "per_task" and int(value) > 0:
            return sorted({gpus[(local * int(value) + step) % len(gpus)] for step in range(int(value))})
        if kind == "single" and int(value) > 0:
            return [gpus[local // int(value) % len(gpus)]]
        entries = [entry.partition("*") for entry in value.split(",")]
        listed = [name for name, _, times in entries for _ in range(int(times or 1))]
        own = listed[local % len(listed)]
        if kind == "map_gpu":
            return [gpus[int(own, 16 if own.startswith("0x") else 10)]]
        if kind == "mask_gpu" and 0 < int(own, 16) < 1 << len(gpus):
            return [gpu for bit, gpu in enumerate(gpus) if int(own, 16) >> bit & 1]
    except (ValueError, IndexError, ZeroDivisionError):
        pass
    raise Refusal(
        f"--gpu-bind={text} does not fit the step's {len(gpus)} GPUs on a host. "
        "Write none, closest, per_task:N, single:N, map_gpu:LIST or mask_gpu:LIST"
    )


def variables(places: list[int] | None) -> dict[str, str]:
    """For a copy on this host that sees the job's GPUs at these places. None leaves them as they are."""
    if places is None:
        return {}
    sources = {"CUDA_VISIBLE_DEVICES": "WORKBENCH_DEVICES", "SLURM_STEP_GPUS": "SLURM_JOB_GPUS"}
    lists = {name: os.environ.get(source, "").split(",") for name, source in sources.items()}
    return {name: ",".join(each for place, each in enumerate(ids) if place in places) for name, ids in lists.items()}
