"""The cluster as a script sees it: the submitter, partitions, jobs and reservations."""

import os
import pwd
import socket
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from workbench.core.jobs.admission import default_name
from workbench.core.state import State
from workbench.formats.slurm.job_desc import INFINITE, NICE_OFFSET, NO_VAL, NO_VAL16, describe
from workbench.formats.slurm.syntax import parse_memory
from workbench.formats.text.hostnames import compress
from workbench.model.cluster import Partition
from workbench.model.errors import InputError
from workbench.model.job import Job
from workbench.model.lease import Lease
from workbench.model.request import JobRequest
from workbench.policy.messages import Call, Fields, Record, Table

_JOB_STATES = {"waiting": 0, "held": 0, "starting": 1, "running": 1, "stopping": 1, "suspended": 2}
_PARTITION_UP = 3
_UNLIMITED_PARTITION: Record = {
    "state_up": _PARTITION_UP,
    "min_nodes": 0,
    "min_nodes_orig": 0,
    "max_nodes": INFINITE,
    "max_nodes_orig": INFINITE,
    "max_cpus_per_node": INFINITE,
    "max_share": 1,
    "max_oversubscribe": 1,
    "priority": 1,
    "priority_tier": 1,
    "priority_job_factor": 1,
    "def_mem_per_node": 0,
    "max_mem_per_node": 0,
}


def minutes(seconds: int) -> int:
    return -(-seconds // 60)


def ids_of(user: str) -> tuple[int, int]:
    """The user and group id. An account with no name goes by its number."""
    try:
        entry = pwd.getpwnam(user)
    except KeyError:
        return int(user) if user.isdecimal() else NO_VAL, os.getgid()
    return entry.pw_uid, entry.pw_gid


def submit_call(state: State, request: JobRequest, user: str, kind: str, at: float, role: str) -> Call:
    """`role` is the user's default."""
    desc = describe(request, gpu_spelling=state.cluster.gpu_spelling)
    desc.setdefault("name", default_name(request.command) if request.command else kind)
    if request.until is not None:
        desc |= {"end_time": request.until, "time_limit": minutes(max(1, request.until - (request.at or int(at))))}
    if state.cluster.gpu_spelling == "gres/gpu" and "cpus_per_task" in request.slurm and "cpus_per_task" in desc:
        # The releases that spell GPUs this way also repeat -c here.
        desc["tres_per_task"] = ",".join(filter(None, (f"cpu={desc['cpus_per_task']}", desc.get("tres_per_task"))))
    default = next((name for name, each in state.cluster.partitions.items() if each.default), "")
    qos = _slurm_options(state, (request.partition or default).partition(",")[0]).get("qos")
    qos = qos or state.cluster.partition_named(request.partition).default_qos
    desc |= {"default_account": role, "default_qos": qos}
    return _call(state, desc, None, user, kind)


def modify_call(state: State, changes: Fields, subject: Job | Lease, user: str) -> Call:
    if isinstance(subject, Job):
        return _call(state, changes, job_record(state, subject), user, "job")
    return _call(state, changes, _reservation_record(state, subject), user, "reservation")


def _call(state: State, desc: Fields, record: Record | None, user: str, kind: str) -> Call:
    uid, gid = ids_of(user)
    origin: Fields = {
        "kind": kind,
        "user_id": uid,
        "user_name": user,
        "group_id": gid,
        "alloc_node": socket.gethostname(),
    }
    return Call(
        desc={**desc, **origin},
        record=record,
        partitions=[_partition_record(state, name) for name in state.cluster.partitions],
        uid=uid,
        gpu_spelling=state.cluster.gpu_spelling,
    )


def _partition_record(state: State, name: str) -> Record:
    partition, capacities = state.cluster.partitions[name], state.ledger.calendar.capacities
    return _UNLIMITED_PARTITION | {
        "name": name,
        "nodes": compress(partition.hosts),
        "max_time": minutes(partition.max_time_s) if partition.max_time_s else INFINITE,
        "default_time": minutes(partition.default_time_s) if partition.default_time_s else NO_VAL,
        "flag_default": int(partition.default),
        "flags": int(partition.default),
        "total_nodes": len(partition.hosts),
        "total_cpus": sum(capacities[host].inventory.cpus_milli for host in partition.hosts if host in capacities)
        // 1000,
        **_defaults(_slurm_options(state, name)),
        **_own_defaults(partition),
    }


def _own_defaults(partition: Partition) -> Record:
    record: Record = {"qos": partition.default_qos} if partition.default_qos else {}
    if partition.default_mem_per_cpu_mb:
        record |= {"def_mem_per_cpu": partition.default_mem_per_cpu_mb, "def_mem_per_node": None}
    return record


def _slurm_options(state: State, partition: str) -> dict[str, str]:
    """What a partition on Slurm gives `sbatch` for every job."""
    found = state.cluster.partitions.get(partition)
    host = state.hosts.get(found.hosts[0]) if found and found.hosts else None
    words = host.config.slurm.options if host and host.config.slurm else ()
    return dict(word.removeprefix("--").partition("=")[::2] for word in words)


def _defaults(options: dict[str, str]) -> Record:
    record: Record = {"qos": options.get("qos"), "allow_qos": options.get("qos")}
    record["allow_accounts"] = options.get("account")
    with suppress(InputError):  # Slurm will say what is wrong with it.
        if "mem-per-cpu" in options:
            record |= {"def_mem_per_cpu": parse_memory(options["mem-per-cpu"]), "def_mem_per_node": None}
        elif "mem" in options:
            record["def_mem_per_node"] = parse_memory(options["mem"])
    return record


def table(state: State, which: Table, *, before: float = float("inf")) -> dict[str, Record]:
    """`slurm.jobs` or `slurm.reservations`, by id. A replay leaves out the jobs that came later."""
    if which == "reservations":
        leases = (lease for lease in state.ledger.guaranteed.values() if lease.is_reservation)
        return {str(lease.id): _reservation_record(state, lease) for lease in leases}
    jobs = [job for job in state.jobs.values() if job.submitted_at < before]
    ids = {user: ids_of(user) for user in {job.user for job in jobs}}
    return {str(job.id): _brief_record(state, job, ids[job.user]) for job in jobs}


def job_record(state: State, job: Job) -> Record:
    """With all that was asked for, which would be too slow for a whole queue."""
    asked: dict[str, Any] = describe(job.request, gpu_spelling=state.cluster.gpu_spelling)
    record: Record = {name: value for name, value in asked.items() if isinstance(value, str | int)}
    return {"time_min": 0, "ntasks_per_node": NO_VAL16, **record, **_brief_record(state, job, ids_of(job.user))}


def _brief_record(state: State, job: Job, ids: tuple[int, int]) -> Record:
    request = job.request
    return _resources(state, job) | {
        "job_id": job.id,
        "name": job.name,
        "user_id": ids[0],
        "group_id": ids[1],
        "user_name": job.user,
        "account": job.role,
        "comment": request.comment,
        "qos": request.slurm.get("qos"),
        "admin_comment": request.slurm.get("admin_comment"),
        "job_state": _JOB_STATES.get(job.state, 0),
        "time_limit": minutes(job.time_s) if job.time_s else INFINITE,
        "nice": NICE_OFFSET + job.nice,
        "priority": 0 if job.held else request.priority or 1,
        "submit_time": int(job.submitted_at),
        "start_time": int(job.started_at or 0),
        "reservation": str(request.within) if request.within else None,
        "array_inx": request.array.text if request.array else None,
        "array_task_cnt": sum(job.counts.values()) if request.array else None,
    }


def _reservation_record(state: State, lease: Lease) -> Record:
    uid, gid = ids_of(lease.user)
    segments = (*lease.past, *lease.plan)
    return _resources(state, lease) | {
        "job_id": 0,
        "name": lease.name,
        "user_id": uid,
        "group_id": gid,
        "user_name": lease.user,
        "users": lease.user,
        "account": lease.role,
        "accounts": lease.role,
        "job_state": int(lease.has_started),
        "time_limit": minutes(lease.duration_s or 0),
        "duration": minutes(lease.duration_s or 0),
        "start_time": segments[0].start if segments else 0,
        "end_time": segments[-1].end if segments else 0,
        "node_list": _hosts(lease.hosts),
        "node_cnt": lease.shape.nodes,
        "flags": 0,
    }


def _hosts(names: Iterable[str]) -> str | None:
    return compress(names) or None


def _resources(state: State, subject: Job | Lease) -> Record:
    shape = subject.shape
    cpus, gpus = -(-shape.cpus_milli // 1000), -(-shape.gpus_milli // 1000)
    gres = f"{state.cluster.gpu_spelling}:{gpus}" if gpus else None
    return {
        "partition": shape.partition,
        "min_nodes": shape.nodes,
        "max_nodes": shape.nodes,
        "min_cpus": cpus * shape.nodes,
        "pn_min_cpus": cpus,
        "pn_min_memory": shape.mem_mb,
        "min_mem_per_node": shape.mem_mb or None,
        "tres_per_node": gres,
        "gres": gres,
    }
