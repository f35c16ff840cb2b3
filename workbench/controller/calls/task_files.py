"""The files that tasks leave on their hosts: listed and read with few calls to each host."""

import asyncio
from collections import defaultdict
from itertools import chain

import msgspec

from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import owner_of
from workbench.controller.calls.context import Controller
from workbench.controller.calls.files import is_over, link_to
from workbench.controller.calls.registry import handles
from workbench.controller.change_feed import deadline_in
from workbench.controller.dispatch.launch_spec import attempt_key
from workbench.hosts.results import Part
from workbench.model.errors import InputError, Refused, Unavailable, WorkbenchError
from workbench.model.job import Job, Task
from workbench.model.sweep import folder_name
from workbench.protocol import calls, views
from workbench.protocol.frames import CHUNK_BYTES

LISTINGS_AT_ONCE = 32
TASKS_PER_LISTING = 100
RETRY_S = 0.2


@handles(calls.ListResults, owner_of("job", "target"))
async def list_results(controller: Controller, caller: Caller, call: calls.ListResults) -> list[views.TaskResults]:
    job, index = controller.records.target(call.target)
    controller.engine.store.retention.check_kept(job.id, "there is nothing to collect")
    tasks = controller.records.all_tasks(job) if index is None else controller.records.tasks(job, [index])
    has_several, patterns = sum(job.counts.values()) > 1, call.patterns or list(job.request.collect)
    turns = asyncio.Semaphore(LISTINGS_AT_ONCE)
    listed: list[views.TaskResults] = []
    by_host: dict[str, list[tuple[str, views.TaskResults]]] = defaultdict(list)
    for task in tasks:
        if task.started_at is not None:
            parameters = job.request.parameters(task.index)
            folder = folder_name(task.index, parameters) if has_several or job.request.completes else ""
            found = views.TaskResults(task.id, folder, [], host=task.host)
            found.ended_attempt, found.is_over = task.attempt if task.order is None else None, is_over(controller, task)
            listed.append(found)
            by_host[task.host].append((attempt_key(job, task), found))

    async def listing(host: str, batch: list[tuple[str, views.TaskResults]]) -> None:
        try:
            async with turns:
                link = await link_to(controller, host, job)
                answers = await link.list_results([key for key, _ in batch], patterns, _manifest(job))
            for (_, found), answer in zip(batch, answers, strict=True):
                found.error = f"{host}: {answer['error']}" if "error" in answer else None
                found.files = msgspec.convert(answer.get("files", []), list[views.ResultFile])
        except (WorkbenchError, ValueError, LookupError, TypeError, AttributeError) as error:
            for _, found in batch:  # A member's runner may say anything.
                found.error, found.files = str(error), []

    await asyncio.gather(
        *(
            listing(host, own[start : start + TASKS_PER_LISTING])
            for host, own in by_host.items()
            for start in range(0, len(own), TASKS_PER_LISTING)
        )
    )
    return listed


@handles(calls.ReadResult, owner_of("job", "task"))
async def read_result(controller: Controller, caller: Caller, call: calls.ReadResult) -> None:
    job, task = _launched(controller, call.task)
    part = Part(attempt_key(job, task), call.path, call.offset, min(call.limit, 4 * CHUNK_BYTES))
    [outcome] = await _read(controller, job, task.host, [part], as_hashes=False, wait_s=0)
    if isinstance(outcome, str):
        raise Refused(outcome)
    caller.reply_blob = outcome


@handles(calls.ReadResults, owner_of("job", "tasks"))
async def read_results(controller: Controller, caller: Caller, call: calls.ReadResults) -> list[list[int | str] | str]:
    limits = [limit for _, parts in call.tasks for _, _, limit in parts]
    is_too_much = sum(limits) > (calls.MOST_HASHED_BYTES if call.as_hashes else calls.MOST_READ_BYTES)
    if is_too_much or len(limits) > calls.MOST_PARTS or (call.as_hashes and max(limits, default=0) > CHUNK_BYTES):
        raise InputError("This asks for more of tasks' files than one call may carry.")
    jobs: dict[int, Job] = {}
    groups: dict[tuple[int, str], dict[int, list[Part]]] = defaultdict(dict)
    for at, (target, parts) in enumerate(call.tasks):
        job, task = _launched(controller, target)
        jobs[job.id], key = job, attempt_key(job, task)
        groups[job.id, task.host][at] = [Part(key, *part) for part in parts]
    outcomes: list[list[bytes | str] | str] = [""] * len(call.tasks)

    async def read(job: Job, host: str, asked: dict[int, list[Part]]) -> None:
        try:
            found = iter(await _read(controller, job, host, [*chain(*asked.values())], call.as_hashes, call.wait_s))
            for at, parts in asked.items():
                outcomes[at] = [next(found) for _ in parts]
        except WorkbenchError as error:
            for at in asked:
                outcomes[at] = str(error)

    await asyncio.gather(*(read(jobs[job], host, asked) for (job, host), asked in groups.items()))
    caller.reply_blob = b"".join(each for own in outcomes for each in own if isinstance(each, bytes))
    return [
        own if isinstance(own, str) else [each if isinstance(each, str) else len(each) for each in own]
        for own in outcomes
    ]


async def _read(
    controller: Controller, job: Job, host: str, parts: list[Part], as_hashes: bool, wait_s: float
) -> list[bytes | str]:
    """A link that drops in the middle of a copy is waited for."""
    deadline = None
    while True:
        try:
            return await (await link_to(controller, host, job)).read_results(parts, _manifest(job), as_hashes)
        except Unavailable:
            deadline = deadline or deadline_in(wait_s)
            if deadline <= deadline_in(0) or host in controller.engine.state.dead_hosts:
                raise
        await asyncio.sleep(RETRY_S)


def _manifest(job: Job) -> str | None:
    return job.staged.manifest if job.staged else None


def _launched(controller: Controller, target: str) -> tuple[Job, Task]:
    job, task = controller.records.single_task(target)
    if not task.hosts:
        raise Refused(f"Task {task.id} has not run yet.")
    return job, task
