"""The options that make a real `sbatch` give a script what it asked for."""

import re
import shlex

from workbench.formats.slurm import task_layout
from workbench.model.request import JobRequest

MAIL_BITS = {"begin": 1, "end": 2, "fail": 4, "requeue": 8, "time_limit": 16, "time_limit_90": 32}
MAIL_BITS |= {"time_limit_80": 64, "time_limit_50": 128, "stage_out": 256, "array_tasks": 512, "invalid_depend": 1024}

_COUNTS = {
    "num_tasks": "ntasks",
    "ntasks_per_node": "ntasks-per-node",
    "ntasks_per_tres": "ntasks-per-gpu",
    "cpus_per_task": "cpus-per-task",
    "pn_min_cpus": "mincpus",
    "min_mem_per_node": "mem",
    "min_mem_per_cpu": "mem-per-cpu",
}
_FOR_EACH_GPU = {"cpus_per_tres": "cpus-per-gpu", "mem_per_tres": "mem-per-gpu"}
_GPUS = {
    "tres_per_job": "gpus",
    "tres_per_node": "gpus-per-node",
    "tres_per_task": "gpus-per-task",
    "tres_per_socket": "gpus-per-socket",
}
_KEPT = {
    name.replace("-", "_"): name
    for name in (
        *("cores-per-socket", "sockets-per-node", "threads-per-core", "ntasks-per-core", "ntasks-per-socket"),
        *("time-min", "mcs-label", "extra", "network", "prefer"),
    )
} | {"pn_min_tmp_disk": "tmp"}


def typed_options(request: JobRequest) -> dict[str, str]:
    """Those that no field holds, with their values."""
    words = shlex.split(str(request.slurm.get("options", "")))
    return dict(word.removeprefix("--").partition("=")[::2] for word in words)


def script_words(request: JobRequest) -> list[str]:
    """Nothing is stated that the script or the policy did not state, since programs read the variables that result."""
    slurm, fields, typed = request.slurm, task_layout.stated_fields(request), typed_options(request)
    options: dict[str, object] = {option: fields[name] for name, option in _COUNTS.items() if name in fields}
    if "min_nodes" in fields or "max_nodes" in fields:
        least = fields.get("min_nodes", 1)
        options["nodes"] = f"{least}-{fields.get('max_nodes', least)}"
    if "min_cpus" in fields:
        options["mincpus"] = max(fields.get("pn_min_cpus", 0), -(-fields["min_cpus"] // (request.nodes or 1)))
    for name, option in (_FOR_EACH_GPU | _GPUS).items():
        if entries := [each for each in task_layout.gpu_entries(fields.get(name, "")) if each.number]:
            options[option] = ",".join(":".join(filter(None, (each.type, str(each.number)))) for each in entries)
    if typed.pop("gpus-per-node", None) is None and "gpus-per-node" in options:
        options["gres"] = ",".join(f"gpu:{each}" for each in str(options.pop("gpus-per-node")).split(","))
    options |= {option: slurm[name] for name, option in _KEPT.items() if name in slurm}
    if kinds := [name.upper() for name, bit in MAIL_BITS.items() if int(slurm.get("mail_type", 0)) & bit]:
        options["mail-type"] = ",".join(kinds)
    is_exclusive = request.exclusive and (slurm.get("shared") == 0 or fields.get("min_mem_per_node") != 0)
    switches = {"exclusive": is_exclusive, "oversubscribe": slurm.get("shared") == 1}
    switches["contiguous"] = bool(slurm.get("contiguous"))
    if not is_exclusive:
        typed.pop("exclusive", None)
    options |= {name: "" for name, is_on in switches.items() if is_on} | typed
    return [f"--{name}" + (f"={value}" if value != "" else "") for name, value in options.items()]


def early_signal(request: JobRequest) -> tuple[bool, int, int] | None:
    """Whether it is for the script itself, its number, and the seconds before the time limit."""
    found = re.fullmatch(r"(B:)?([0-9]{1,2})@([0-9]+)", str(request.slurm.get("signal")))
    return (bool(found[1]), int(found[2]), int(found[3])) if found else None
