"""What Slurm's commands ask for, beyond the calls that every client has."""

import socket
from itertools import islice

from workbench.controller.access import request_rules
from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import ANYONE, owner_of
from workbench.controller.calls.context import Controller
from workbench.controller.calls.registry import handles
from workbench.controller.dispatch.launch_spec import attempt_key
from workbench.controller.views import slurm as parts_of
from workbench.controller.views.presenter import Presenter
from workbench.core.jobs import admission, commands
from workbench.formats.slurm import gang_arrays
from workbench.model import task_ids
from workbench.model.errors import Refused
from workbench.model.job import Job, Task
from workbench.model.request import WHOLE_CLUSTER
from workbench.protocol import slurm

PAGE_PARTS = 2500


@handles(slurm.SlurmJobs, ANYONE)
async def slurm_jobs(controller: Controller, caller: Caller, call: slurm.SlurmJobs) -> slurm.JobPage:
    state, store, present = controller.engine.state, controller.engine.store, controller.present()
    page, room = slurm.JobPage([], [_resolve(controller, *each) for each in call.ids], None), PAGE_PARTS
    wanted: dict[int, set[int | None]] = {}
    for job_id, index in filter(None, page.found):
        place = gang_arrays.place_of(controller.records.job(job_id).request)
        if place and place.array_job == job_id:
            wanted |= {each: {None} for each in (place.jobs if index is None else [place.job_at(index) or job_id])}
        else:
            wanted.setdefault(job_id, set()).add(index)
    ids = set(wanted) if call.ids else {*state.jobs, *controller.copyback.busy_jobs()}
    if call.since is not None and not call.ids:
        ids.update(store.ids_ended_since("jobs", call.since, -1))
    for job_id in sorted(each for each in ids if each >= call.after[0]):
        after = call.after[1] if job_id == call.after[0] else -1
        if room <= 0:
            page.after = job_id, after
            break
        job, room = controller.records.job(job_id), room - 1
        if (
            job.shape.service
            or job.user not in (call.users or [job.user])
            or job.name not in (call.names or [job.name])
        ):
            continue
        if job.has_separate_tasks:
            parts, last = _array(controller, present, job, call.since, wanted.get(job_id, {None}), after)
            page.after, room = None if last is None else (job_id, last), room - len(parts)
        else:
            tasks = state.tasks[job_id] if job_id in state.jobs else store.tasks(job_id, 0, job.shape.nodes)
            parts = [parts_of.whole_job(present, job, [tasks[index] for index in sorted(tasks)])]
        if parts := [each for each in parts if _is_listed(each, call.since)]:
            page.jobs.append(parts_of.slurm_job(state.cluster, job, parts, is_own=caller.may_touch(job.user)))
        if page.after:
            break
    return page


def _is_listed(part: slurm.Part, since: int | None) -> bool:
    return part.ended_at is None or part.state == "stopping" or (since is not None and part.ended_at >= since)


def _array(
    controller: Controller, present: Presenter, job: Job, since: int | None, indexes: set[int | None], after: int
) -> tuple[list[slurm.Part], int | None]:
    """Its parts, and the last index among them if more follow."""
    store, last = controller.engine.store, None
    stored: dict[int, Task] = {}
    if None not in indexes:
        for index in filter(lambda each: each is not None, indexes):
            stored |= store.tasks(job.id, index or 0, index or 0)
    elif since is not None:
        stored = store.tasks(job.id, after + 1, 2**62, PAGE_PARTS)
        last = max(stored) if len(stored) == PAGE_PARTS else None
    else:
        for index in controller.copyback.busy_jobs().get(job.id, ()):
            stored |= store.tasks(job.id, index, index)
    tasks = stored | present.state.tasks.get(job.id, {})
    chosen = (index for index in sorted(tasks) if after < index <= (2**62 if last is None else last))
    parts = [parts_of.array_task(present, job, tasks[index]) for index in chosen if {None, index} & indexes]
    if last is None:
        parts += parts_of.unlaunched_tasks(present, job, with_cancelled=since is not None)
    return parts, last


def _resolve(controller: Controller, number: int, index: int | None) -> tuple[int, int | None] | None:
    state, store = controller.engine.state, controller.engine.store
    if (job := state.jobs.get(number) or store.job(number)) is not None:
        if index is not None and (place := gang_arrays.place_of(job.request)):
            return (number, index) if place.array_job == number and place.job_at(index) else None
        return (number, index) if index is None or (job.has_separate_tasks and index in job.all_indexes()) else None
    if index is not None or not task_ids.FIRST <= number < task_ids.END:
        return None
    job = store.array_with_task_id(number)
    if job is None or job.first_task_id is None:
        return None
    index = next(islice(job.all_indexes(), number - job.first_task_id, None), None)
    return None if index is None else (job.id, index)


@handles(slurm.SlurmCluster, ANYONE)
async def slurm_cluster(controller: Controller, caller: Caller, call: slurm.SlurmCluster) -> slurm.SlurmSite:
    cluster = controller.engine.cluster
    partitions = [
        slurm.SlurmPartition(
            name,
            each.hosts,
            each.default,
            each.default_time_s,
            each.max_time_s,
            each.default_mem_per_cpu_mb,
            each.default_qos,
        )
        for name, each in cluster.partitions.items()
    ]
    if WHOLE_CLUSTER not in cluster.partitions and not any(each.default for each in partitions):
        own = tuple(host.name for host in cluster.hosts if not host.delegated)
        partitions.insert(0, slurm.SlurmPartition(WHOLE_CLUSTER, own, True))
    users = dict.fromkeys([caller.user, *call.users])
    return slurm.SlurmSite(
        name=cluster.name,
        user=caller.user,
        controller_host=socket.gethostname(),
        partitions=partitions,
        roles={
            user: request_rules.usable_roles(cluster, user) if cluster.access else [*{user: 0, **cluster.roles}]
            for user in users
        },
        admins=list(caller.admins),
        shutdown_time_s=cluster.scheduling.shutdown_time_s,
        most_tasks=admission.MOST_TASKS,
    )


@handles(slurm.Requeue, owner_of("job", "target"))
async def requeue(controller: Controller, caller: Caller, call: slurm.Requeue) -> None:
    job, index = controller.records.target(call.target)
    request_rules.check_account(controller.engine.cluster, caller, job)
    with controller.engine.changing() as state:
        commands.requeue(state, job, index or 0, call.attempt, caller.user)
        if call.hold:
            commands.set_held(state, job, True, caller.user, by_admin=caller.user != job.user)
    await controller.engine.committed()


@handles(slurm.SignalJob, owner_of("job", "target"))
async def signal_job(controller: Controller, caller: Caller, call: slurm.SignalJob) -> None:
    job, index = controller.records.target(call.target)
    if job.shape.delegated:
        raise Refused(f"Job {job.id} is with the scheduler of {job.shape.partition}. Use that one's own scancel.")
    running = [
        task
        for task in controller.engine.state.tasks.get(job.id, {}).values()
        if task.order and task.started_at and index in (None, task.index) and not job.is_idle_rank(task.index)
    ]
    if not running:
        raise Refused(f"Job {call.target} is not running.")
    links = [controller.links.to(task.host, job.account) for task in running]
    for link in links:
        link.facts()  # Refuses while a host is silent: a signal is not kept for later.
    for task, link in zip(running, links, strict=True):
        link.signal(attempt_key(job, task), call.signal, call.to)
