"""Slurm counts tasks, and Workbench counts what each host gives. This works out the second from the first."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from workbench.formats.text.sanitize import quoted
from workbench.model.errors import InputError
from workbench.model.request import JobRequest

Fields = dict[str, Any]

GPU_FIELDS = ("tres_per_node", "tres_per_job", "tres_per_task", "tres_per_socket")
_GROUPS = {
    "nodes": ("min_nodes", "max_nodes"),
    "gpus_milli": GPU_FIELDS,
    "cpus_milli": ("num_tasks", "ntasks_per_node", "cpus_per_task", "pn_min_cpus", "min_cpus", "cpus_per_tres"),
    "mem_mb": ("min_mem_per_node", "min_mem_per_cpu", "mem_per_tres"),
}
"""Each quantity of a request, and the fields that state it. Later ones depend on earlier ones."""
LAYOUT_FIELDS = frozenset(name for names in _GROUPS.values() for name in names) | {"ntasks_per_tres"}
_GPU = re.compile(r"(?:gres[:/])?gpu(?=$|[:=])", re.IGNORECASE)


class Gpus(NamedTuple):
    number: int
    type: str | None
    """Several are joined by commas."""


def parse_gpus(text: str) -> Gpus:
    """From a list such as `gpu`, `gres:gpu:2` or `gres/gpu:a100=2`. Other resources in it are passed over."""
    entries = gpu_entries(text) if text else []
    types = ",".join(dict.fromkeys(each.type for each in entries if each.type))
    return Gpus(sum(each.number for each in entries), types or None)


def gpu_entries(text: str) -> list[Gpus]:
    entries = []
    for entry in text.split(","):
        if prefix := _GPU.match(entry.strip()):
            found = re.fullmatch(r"(?::(?![0-9]+$)(\w[\w.+-]*))?(?:[:=]([0-9]{1,9}))?", entry.strip()[prefix.end() :])
            if found is None:
                raise InputError(f"{quoted(entry)} is not a number of GPUs. Write it like gpu:2 or gpu:a100:2.")
            entries.append(Gpus(int(found[2] or 1), found[1]))
    return entries


def is_gpu(entry: str) -> bool:
    return bool(_GPU.match(entry.strip()))


def respell(text: str, gpu_spelling: str) -> str:
    prefix = gpu_spelling.removesuffix("gpu")
    return ",".join(prefix + re.sub("^gres[:/]", "", entry.strip()) for entry in text.split(","))


def task_count(fields: Mapping[str, Any], nodes: int) -> int:
    if "ntasks_per_tres" in fields and "num_tasks" not in fields:
        return int(fields["ntasks_per_tres"]) * max(1, _gpus_per_node(fields, nodes, 1)) * nodes
    return int(fields.get("num_tasks") or fields.get("ntasks_per_node", 1) * nodes)


def stated_fields(request: JobRequest) -> Fields:
    """The fields as they were typed, except where the request was given another quantity since."""
    fields = {name: value for name, value in request.slurm.items() if name in LAYOUT_FIELDS}
    for quantity, names in _GROUPS.items():
        actual = getattr(request, quantity)
        if _quantities(fields)[quantity] != actual:
            kept = ("num_tasks", "ntasks_per_node")
            fields = {name: value for name, value in fields.items() if name not in names or name in kept}
            fields |= _fields_for(quantity, actual, fields, request.nodes or 1) if actual else {}
    return fields


def _fields_for(quantity: str, amount: int, fields: Fields, nodes: int) -> Fields:
    if quantity == "nodes":
        return {"min_nodes": amount, "max_nodes": amount}
    if quantity == "mem_mb":
        return {"min_mem_per_node": amount}
    whole = _divide(amount, 1000)
    if quantity == "gpus_milli":
        return {"tres_per_node": f"gpu:{whole}"}
    return {"cpus_per_task" if task_count(fields, nodes) <= nodes else "pn_min_cpus": whole}


def lay_out(request: JobRequest, writes: Fields) -> JobRequest:
    """Apply writes to the layout's fields, where None clears. A quantity that they do not move stays exactly."""
    before = stated_fields(request)
    fields = {
        name: value for name, value in (before | _displaced(request, writes) | writes).items() if value is not None
    }
    if "min_nodes" not in writes and fields.get("min_nodes", 0) > fields.get("max_nodes", 2**32):
        fields["min_nodes"] = fields["max_nodes"]
    if fields.get("min_nodes", 0) > fields.get("max_nodes", 2**32):
        fields["max_nodes"] = fields["min_nodes"]
    old, new = _quantities(before), _quantities(fields)
    moved: Fields = {quantity: amount for quantity, amount in new.items() if amount != old[quantity]}
    slurm = {name: value for name, value in request.slurm.items() if name not in LAYOUT_FIELDS | {"gpu_type"}}
    for name in GPU_FIELDS:
        if gpu_type := parse_gpus(fields.get(name, "")).type:
            slurm["gpu_type"] = gpu_type
    if (fields.get("min_mem_per_node") == 0) != (before.get("min_mem_per_node") == 0):
        moved["exclusive"] = fields.get("min_mem_per_node") == 0 or slurm.get("shared") == 0
    if request.gpu_mem_mb and not new["gpus_milli"] and not writes.keys().isdisjoint(GPU_FIELDS):
        moved["gpu_mem_mb"] = None
    return replace(request, slurm=slurm | fields, **moved)


def _displaced(request: JobRequest, writes: Fields) -> Fields:
    """Memory is one slot with several views. So are the CPUs of a request that never counted tasks."""
    written = {name for name, value in writes.items() if value is not None}
    names = list(_GROUPS["mem_mb"]) if not written.isdisjoint(_GROUPS["mem_mb"]) else []
    if "cpus_per_task" not in request.slurm and not written.isdisjoint(("pn_min_cpus", "min_cpus")):
        names.append("cpus_per_task")
    return dict.fromkeys(names)


def _quantities(fields: Fields) -> dict[str, int | None]:
    nodes = _nodes(fields)
    tasks = _divide(task_count(fields, nodes or 1), nodes or 1)
    gpus = _gpus_per_node(fields, nodes or 1, tasks)
    cpus = max(
        tasks * fields.get("cpus_per_task", 1),
        fields.get("pn_min_cpus", 0),
        _divide(fields.get("min_cpus", 0), nodes or 1),
        gpus * parse_gpus(fields.get("cpus_per_tres", "")).number,
    )
    mem_mb = (
        fields.get("min_mem_per_node")
        or fields.get("min_mem_per_cpu", 0) * cpus
        or gpus * parse_gpus(fields.get("mem_per_tres", "")).number
    )
    states_cpus = cpus > 1 or not fields.keys().isdisjoint(_GROUPS["cpus_milli"])
    return {
        "nodes": nodes,
        "gpus_milli": gpus * 1000 or None,
        "cpus_milli": cpus * 1000 if states_cpus else None,
        "mem_mb": mem_mb or None,
    }


def _nodes(fields: Fields) -> int | None:
    tasks, each = fields.get("num_tasks"), fields.get("ntasks_per_node")
    needed = _divide(tasks, each) if tasks and each else 0
    if needed > fields.get("max_nodes", needed):
        raise InputError(f"{tasks} tasks at {each} on each node need {needed} nodes. Raise the number of nodes.")
    nodes: int = max(needed, fields.get("min_nodes", 0))
    return min(nodes, tasks or nodes) or None


def _gpus_per_node(fields: Mapping[str, Any], nodes: int, tasks_per_node: int) -> int:
    per_node, per_job, per_task, per_socket = (parse_gpus(fields.get(name, "")).number for name in GPU_FIELDS)
    return max(per_node, _divide(per_job, nodes), per_task * tasks_per_node, per_socket)


def _divide(amount: int, among: int) -> int:
    return -(-amount // among)
