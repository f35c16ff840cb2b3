"""The names of a batch job's output files, for a client on another machine, which writes them itself."""

from workbench.api.outputfiles import OwedOutput
from workbench.controller import batch
from workbench.controller.operations import Caller, Controller, operation
from workbench.controller.permissions import ANYONE, owner_of
from workbench.core.request import Count


@operation(ANYONE)
async def output_names(controller: Controller, caller: Caller, target: str) -> list[tuple[str, int, str, str, bool]]:
    """For each attempt that has ended: its task, its number, the stream, the file's name and whether to append."""
    job, index = controller.records.target(target)
    caller.check_owns(f"Job {job.id}", job.user)
    if not batch.has_output_files(job.request):
        return []
    tasks = controller.records.all_tasks(job) if index is None else controller.records.tasks(job, [index])
    return [
        (f"{job.id}.{task.index}", attempt, stream, name, batch.appends(job, attempt))
        for task in tasks
        if task.order is None and task.started_at is not None and not batch.is_holder(job, task.index)
        for attempt, host in enumerate(task.hosts, 1)
        for stream, name in batch.output_files(job, task.index, host).items()
    ]


@operation(ANYONE)
async def owed_output(controller: Controller, caller: Caller, job: int) -> list[OwedOutput]:
    """Only a job's own user gets any: an admin's client must not write where a member chose."""
    found = controller.records.job(job)
    is_theirs = found.user == caller.user and not caller.runs_controller
    return controller.links.returns.left_for_client(found) if is_theirs else []


@operation(owner_of("job", "job"))
async def settle_output(controller: Controller, caller: Caller, job: Count, index: Count, attempt: Count) -> bool:
    controller.engine.store.settle_output(job, index, attempt)
    return True
