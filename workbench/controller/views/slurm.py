"""Jobs as Slurm's commands list them: a part for each task of an array, and one for a whole gang."""

import os
from collections.abc import Sequence

from workbench.controller.views.presenter import Presenter, limit_of
from workbench.formats.slurm import gang_arrays, syntax
from workbench.formats.slurm.task_layout import LAYOUT_FIELDS
from workbench.model import task_ids
from workbench.model.cluster import Cluster
from workbench.model.index_ranges import Indexes
from workbench.model.job import ENDED, Job, Task
from workbench.model.lease import Lease
from workbench.model.request import WHOLE_CLUSTER
from workbench.protocol.slurm import Part, SlurmJob


def slurm_job(cluster: Cluster, job: Job, parts: list[Part], *, is_own: bool) -> SlurmJob:
    request, shape = job.request, job.shape
    view = SlurmJob(
        id=job.id,
        name=job.name,
        user=job.user,
        role=job.role,
        partition=shape.partition or WHOLE_CLUSTER,
        submitted_at=job.submitted_at,
        cpus=-(-shape.cpus_milli // 1000),
        mem_mb=shape.mem_mb,
        gpus=-(-shape.gpus_milli // 1000),
        nodes=shape.nodes,
        time_s=job.time_s,
        nice=job.nice,
        comment=request.comment,
        exclusive=shape.exclusive,
        is_batch=request.script is not None and not request.terminal,
        has_steps=request.script is not None,
        workdir=request.workdir or request.submit_dir,
        begin=request.begin or request.at,
        deadline=request.deadline,
        within=request.within,
        hosts=request.hosts,
        exclude=request.exclude,
        requeue=request.requeue is not False,
        held_by_admin=job.held_by_admin,
        slurm={name: value for name, value in request.slurm.items() if is_own or name in LAYOUT_FIELDS},
        parts=parts,
    )
    view.slurm.pop("limits", None)
    if (
        shape.mem_mb
        and not request.mem_mb
        and (each_mb := cluster.partition_named(shape.partition).default_mem_per_cpu_mb)
    ):
        view.slurm["min_mem_per_cpu"] = each_mb
    if qos := view.slurm.get("qos") or (shape.partition and cluster.partition_named(shape.partition).default_qos):
        view.slurm["qos"] = qos
    if job.has_separate_tasks:
        view.is_array, view.first_task_id, view.indexes = True, job.first_task_id, job.all_indexes().ranges
        view.throttle = request.array.throttle if request.array else None
    if place := gang_arrays.place_of(request):
        view.id, view.is_array, view.throttle = place.array_job, True, place.array.throttle
        parts[0].index, parts[0].is_own_job = place.array_index, True
        if job.follows and set(job.follows) <= set(place.jobs) and parts[0].code == "dependency":
            parts[0].code = "array_throttle"
    if not isinstance(request.command, str):
        folder = request.submit_dir if view.is_batch else None
        view.command = " ".join([os.path.join(folder or "", request.command[0]), *request.command[1:]])
    if job.follows:
        view.dependency = syntax.format_dependencies(request)
    if request.constraints:
        view.features = syntax.format_features(request.constraints)
    return view


def whole_job(present: Presenter, job: Job, tasks: Sequence[Task]) -> Part:
    """`tasks` are those that have a record."""
    part, is_live = Part(job.state, job.id), job.ended_at is None
    if part.state in ("waiting", "held"):
        _note_waiting(present, job, part, present.waiting_lease(job))
        part.restarts = tasks[0].attempt if tasks else 0
    elif tasks:
        _note_attempt(present, part, tasks)
    if not is_live:
        part.code, part.exit_code, part.ended_at = job.reason_code, job.exit_code, job.ended_at
        if present.copyback.is_busy(job.id):
            part.state, part.fate = "stopping", None
    return part


def array_task(present: Presenter, job: Job, task: Task) -> Part:
    part = Part(task.state, _task_id(job, task.index), task.index)
    if task.state == "waiting":
        _note_waiting(present, job, part, present.state.ledger.leases.get(task.lease or 0))
        part.restarts = task.attempt
        return part
    _note_attempt(present, part, [task])
    if task.state in ENDED:
        part.code, part.exit_code, part.ended_at = task.reason_code, task.exit_code, task.ended_at
        if present.copyback.is_busy(job.id, task.index):
            part.state, part.fate = "stopping", None
    return part


def unlaunched_tasks(present: Presenter, job: Job, *, with_cancelled: bool) -> list[Part]:
    parts, waiting = [], Indexes(sorted(job.pending.ranges + job.gated.ranges))
    for index in present.state.tasks.get(job.id, ()):
        if index in waiting:  # It has run before, and has a part of its own.
            waiting.remove(index)
    if waiting:
        parts.append(Part("waiting", job.id, ranges=waiting.ranges))
        _note_waiting(present, job, parts[0], present.waiting_lease(job))
    if job.skipped and with_cancelled:
        ended_at = job.ended_at or job.last_task_ended_at or job.submitted_at
        parts.append(Part("cancelled", job.id, ranges=job.skipped.ranges, ended_at=ended_at))
    return parts


def _task_id(job: Job, index: int) -> int:
    return task_ids.id_of(job.id, job.first_task_id, job.all_indexes().ranges, index)


def _note_waiting(present: Presenter, job: Job, part: Part, lease: Lease | None) -> None:
    reason = present.waiting_reason(job)
    part.state, part.code = "waiting", reason.code if reason else None
    part.expected_start = lease.start if lease and lease.state == "booked" else job.begin_at


def _note_attempt(present: Presenter, part: Part, tasks: Sequence[Task]) -> None:
    first = tasks[0]
    part.fate, part.started_at, part.restarts = first.fate, first.started_at, max(0, first.attempt - 1)
    if first.started_at is not None or first.state not in ENDED:
        part.hosts = [task.host for task in tasks if task.hosts]
    if lease := present.state.ledger.leases.get(first.lease or 0):
        part.ends_at = limit_of(lease)
    used = [each for each in map(present.reports.meters.used, tasks) if each is not None]
    if seconds := [each.cpu_s for each in used if each.cpu_s is not None]:
        part.cpu_s = sum(seconds)
    if loads := [each.gpu_utilisation for each in used if each.gpu_utilisation is not None]:
        part.gpu_utilisation = sum(loads) / len(loads)
    part.peak_mem_mb = max((each.peak_mem_mb for each in used if each.peak_mem_mb is not None), default=None)
    part.peak_gpu_mem_mb = max((each.peak_gpu_mem_mb for each in used if each.peak_gpu_mem_mb), default=None)
