"""Cancel a shell whose client has gone silent, and serve the shells of release 0.1, which has no streams."""

import asyncio
from contextlib import suppress
from typing import Any

from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import owner_of
from workbench.controller.calls.context import Controller
from workbench.controller.calls.registry import handles
from workbench.controller.dispatch.launch_spec import attempt_key
from workbench.core.jobs import commands
from workbench.model.errors import Refused, WorkbenchError
from workbench.protocol import calls


@handles(calls.Shell, owner_of("job", "job"))
async def shell(controller: Controller, caller: Caller, call: calls.Shell) -> dict[str, Any]:
    """Without `call`, it only says that the client is still there. The answer may hold `gone` or `retry`."""
    job = call.job
    state, found = controller.engine.state, controller.records.job(job)
    if not found.request.terminal:
        raise Refused(f"Job {job} is not a shell.")
    if job not in state.jobs:
        return {"gone": True}
    if (timer := controller.shell_timers.get(job)) is not None:
        timer.cancel()
    controller.shell_timers[job] = asyncio.get_running_loop().call_later(call.patience_s, _give_up, controller, job)
    task = state.tasks[job].get(0)
    if call.message is None or task is None or task.order is None:
        return {"retry": "it is not running"}
    try:
        link = controller.links.to(task.host, found.account)
        answer, caller.reply_blob = await link.ask_rank(
            attempt_key(found, task), call.message | {"patience_s": call.patience_s}
        )
    except WorkbenchError as error:
        return {"retry": str(error)}
    return answer


def _give_up(controller: Controller, job: int) -> None:
    """A running shell sees to this itself, but one that still waits would take its turn for nobody."""
    del controller.shell_timers[job]
    with suppress(WorkbenchError), controller.engine.changing() as state:
        if job in state.jobs:
            commands.cancel(state, state.jobs[job], None, "the controller, since its client had gone silent")
