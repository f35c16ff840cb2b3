"""Files on their way to hosts, and logs on their way back."""

import asyncio
from functools import partial

from workbench.controller.access import member_limits
from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import ANYONE, owner_of
from workbench.controller.calls.context import Controller
from workbench.controller.calls.registry import handles
from workbench.controller.change_feed import deadline_in
from workbench.controller.dispatch.launch_spec import attempt_key
from workbench.hosts.link import HostLink
from workbench.model.errors import Refused, Unavailable, WorkbenchError
from workbench.model.job import ENDED, Job, Task
from workbench.protocol import calls, views
from workbench.protocol.frames import CHUNK_BYTES, Gone
from workbench.protocol.views import OwedOutput

RECONNECT_S = 15


@handles(calls.MissingContent, ANYONE)
async def missing_content(controller: Controller, caller: Caller, call: calls.MissingContent) -> list[str]:
    controller.content.expect(caller.connection, call.token, call.hashes, controller.engine.store.has_token)
    if not caller.is_admin:
        return await asyncio.to_thread(controller.blob_owners.missing, caller.user, call.hashes)
    return await asyncio.to_thread(controller.content.missing, list(call.hashes))


@handles(calls.PutContent, ANYONE)
async def put_content(controller: Controller, caller: Caller, call: calls.PutContent) -> bool:
    try:
        cluster, more_bytes = controller.engine.cluster, len(caller.blob)
        if not caller.is_admin and cluster.access and (most_mb := cluster.access.max_staged_mb):
            held = await asyncio.to_thread(controller.blob_owners.bytes_of, caller.user, most_mb * 2**20 - more_bytes)
            member_limits.check_staged(cluster, caller, more_bytes, held)
        put = controller.content.put if caller.is_admin else partial(controller.blob_owners.put, caller.user)
        await asyncio.to_thread(put, caller.connection, call.pieces, caller.blob, call.more)
    except WorkbenchError:
        await controller.collector.discard_upload(caller.connection)
        raise
    return True


@handles(calls.ReadLog, owner_of("job", "target"))
async def read_log(controller: Controller, caller: Caller, call: calls.ReadLog) -> views.LogPosition:
    attempt = call.attempt
    records, change_feed, deadline = controller.records, controller.engine.change_feed, deadline_in(call.wait_s)
    job, task = records.single_task(call.target)
    controller.engine.store.retention.check_kept(job.id, "its logs are gone")
    while task.attempt < (attempt or 1) and not is_over(controller, task) and await change_feed.wait(deadline):
        job, task = records.single_task(call.target)
    if task.attempt < (attempt or 1):
        has_ended = is_over(controller, task)
        if has_ended and attempt is not None and attempt > 1:
            raise Refused(f"Task {task.id} had no attempt {attempt}; its last was {task.attempt}.")
        return views.LogPosition(attempt=0, offset=0, size=0, ended=has_ended, task_ended=has_ended)
    attempt = attempt or task.attempt
    host = task.hosts[attempt - 1]
    if host in controller.engine.state.dead_hosts or host not in controller.engine.state.hosts:
        fate = "was declared dead" if host in controller.engine.state.dead_hosts else "is no longer in the cluster file"
        raise Gone(f"{host} {fate}, so the output that {task.id} left there is out of reach.")
    try:
        link = await link_to(controller, host, job)
    except Unavailable:
        job, task = records.single_task(call.target)
        never_ran = attempt == task.attempt and task.started_at is None and is_over(controller, task)
        if not (never_ran and controller.links.login_problem(host, job.account)):
            raise
        # The failed login is what ended it, so a follower that waited for the link would wait for good.
        return views.LogPosition(attempt=attempt, offset=0, size=0, ended=True, task_ended=True)
    is_alive = attempt == task.attempt and task.order is not None
    left_s = max(0, deadline - asyncio.get_running_loop().time()) if is_alive else 0
    piece, caller.reply_blob = await link.read_log(
        attempt_key(job, task, attempt),
        "stderr" if call.stderr else "stdout",
        call.offset,
        min(call.limit, 4 * CHUNK_BYTES),
        left_s,
    )
    if job.shape.service and not is_alive and task.started_at is not None and piece.get("is_missing"):
        raise Refused(
            f"The logs of {task.id} were cleared. A host keeps only those of the latest instances that ended."
        )
    # Whether another attempt follows is known only once the core has heard of the end too.
    soon = deadline_in(5)
    while True:
        job, task = records.single_task(call.target)
        if not (piece["ended"] and task.attempt == attempt and task.order is not None and await change_feed.wait(soon)):
            break
    ended = piece["ended"] or not is_alive
    task_ended = ended and task.attempt == attempt and is_over(controller, task)
    return views.LogPosition(
        attempt=attempt, offset=piece["offset"], size=piece["size"], ended=ended, task_ended=task_ended
    )


def is_over(controller: Controller, task: Task) -> bool:
    return task.state in ENDED and task.index not in controller.engine.state.tasks.get(task.job, ())


async def link_to(controller: Controller, host: str, job: Job) -> HostLink:
    """A controller that has just started is still connecting, which is no reason to fail."""
    if job.account is not None:
        return await controller.links.reach(host, job.account)
    link = controller.links.to(host)
    await controller.links.first_contact(RECONNECT_S, until=lambda: link.connected)
    return link


@handles(calls.OwedOutput, ANYONE)
async def owed_output(controller: Controller, caller: Caller, call: calls.OwedOutput) -> list[OwedOutput]:
    """Only a job's own user gets any: an admin's client must not write where a member chose."""
    found = controller.records.job(call.job)
    return controller.copyback.left_for_client(found) if found.user == caller.user else []


@handles(calls.SettleOutput, owner_of("job", "job"))
async def settle_output(controller: Controller, caller: Caller, call: calls.SettleOutput) -> bool:
    controller.engine.store.settle_output(call.job, call.index, call.attempt)
    return True
