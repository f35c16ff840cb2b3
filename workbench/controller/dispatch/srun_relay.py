"""Pass `srun`'s calls from the host of a batch script to the job's other hosts."""

from collections.abc import Callable

from workbench.controller.dispatch.launch_spec import attempt_key, parse_key
from workbench.core.state import State
from workbench.hosts.link import HostLink
from workbench.model.errors import WorkbenchError
from workbench.runner.batch.relay import Answer
from workbench.runner.frames import Message


async def relay(state: State, link_to: Callable[[str, str | None], HostLink], host: str, call: Message) -> Answer:
    """A script reaches only the ranks of its own attempt."""
    job_id, index, attempt = parse_key(call["key"])
    tasks = state.tasks.get(job_id, {})
    source, target = tasks.get(index), tasks.get(call["node"])
    if source is None or target is None or target.order is None or target.attempt != attempt:
        return {"gone": "the job no longer holds it"}, b""
    job = state.jobs[job_id]
    if (source.host, source.lease, attempt_key(job, source)) != (host, target.lease, call["key"]):
        return {"gone": "it belongs to another job"}, b""
    try:
        return await link_to(target.host, job.account).ask_rank(attempt_key(job, target), call)
    except WorkbenchError as error:
        return {"retry": str(error)}, b""
