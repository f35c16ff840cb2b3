"""What the controller shows of partitions that Slurm runs, and what it tells their links."""

from collections.abc import Container
from typing import TYPE_CHECKING

from msgspec.structs import replace

from workbench.formats.slurm import passed_on
from workbench.model.job import Job, Task
from workbench.protocol import views
from workbench.runner.messages import SCRIPT_WARNING, Delegation

if TYPE_CHECKING:
    from workbench.hosts.slurm.commands import Node

_PASSED_ON = {"qos": "qos", "licenses": "licenses", "mail_user": "mail-user", "wckey": "wckey"}
"""Fields of a batch script or policy that mean nothing to our own hosts, with their sbatch options."""


def delegation(job: Job, task: Task) -> Delegation:
    shape, request = job.shape, job.request
    options = {option: str(request.slurm[name]) for name, option in _PASSED_ON.items() if name in request.slurm}
    if request.script is not None and request.role is not None:  # In a batch script it was written as --account.
        options["account"] = request.role
    asked: Delegation = {
        "name": job.name,
        "index": task.index if request.array else None,
        "throttle": request.array.throttle if request.array else None,
        "nodes": shape.nodes,
        "pack": shape.pack,
        "cpus_milli": shape.cpus_milli,
        "mem_mb": shape.mem_mb,
        "gpus_milli": shape.gpus_milli,
        "gpu_type": str(request.slurm.get("gpu_type", "")),
        "exclusive": shape.exclusive,
        "time_s": task.time_s,
        "hosts": list(shape.hosts),
        "exclude": list(shape.exclude),
        "features": [each.value or "" for each in request.constraints if each.field == "features"],
        "nice": job.nice,
        "held": job.held,
        "is_script": request.script is not None,
        "tasks": int(request.slurm.get("num_tasks", 0)),
        "options": options,
    }
    if request.script is not None and not shape.pack:
        asked["words"] = passed_on.script_words(request)
    if request.script is not None and (warning := passed_on.early_signal(request)):
        to_script, number, before_s = warning
        options["signal"] = f"B:{SCRIPT_WARNING}@{before_s}" if to_script else f"{number}@{before_s}"
    return asked


def node_views(login: views.Host, nodes: "list[Node]", taken: Container[str]) -> list[views.Host]:
    """The login node stands for the link, and each of Slurm's nodes has a row after it. `taken` are others' names."""
    blank = replace(login, transport="slurm", used_cpus=None, used_mem_mb=None, attributes={"scheduler": "slurm"})
    rows = [replace(blank, attributes=blank.attributes | {"kind": "login node"})]
    for node in nodes:
        idle = views.Resources(cpus=node.idle_cpus, mem_mb=node.idle_mem_mb, gpus=node.idle_gpus)
        rows.append(
            replace(
                blank,
                name=f"{login.name}/{node.name}" if node.name in taken else node.name,
                state=node.host_state if login.state == "up" else login.state,
                reason=f"Slurm's, {node.state}" + (f": {node.reason}" if node.reason else ""),
                cpus=node.cpus,
                mem_mb=node.mem_mb,
                gpus=node.gpus,
                free=idle if node.host_state == "up" else views.Resources(),
                tasks=0,
                runner_pid=None,
            )
        )
    return rows
