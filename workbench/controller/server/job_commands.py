"""Run one of Slurm's commands for a batch job. Its calls pass every check that the job's owner would meet."""

import asyncio
import io
import time
from functools import partial
from typing import Any, TypeVar

import msgspec

from workbench.controller.access.caller import Caller
from workbench.controller.access.membership import Membership, admins_of
from workbench.controller.calls.context import Controller
from workbench.controller.calls.registry import perform
from workbench.controller.dispatch.blocking_io import in_own_thread
from workbench.controller.dispatch.launch_spec import attempt_key, parse_key
from workbench.formats.slurm import gang_arrays
from workbench.model.errors import Unavailable, WorkbenchError
from workbench.model.job import Job
from workbench.protocol import calls, views
from workbench.runner.batch.relay import POLL_S, Answer
from workbench.runner.frames import Message

R = TypeVar("R")

AT_ONCE = 8
MOST_OUTPUT_BYTES = 8 * 2**20


class _TooMuch(Exception):
    pass


class _Output(io.StringIO):
    """It stops the command at the limit, before that has filled the controller's memory."""

    size_bytes = 0

    def write(self, text: str) -> int:
        self.size_bytes += len(text.encode(errors="replace"))
        if self.size_bytes > MOST_OUTPUT_BYTES:
            raise _TooMuch
        return super().write(text)


class JobCommands:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._membership = Membership()
        self._turns = asyncio.Semaphore(AT_ONCE)

    async def answer(self, host: str, message: Message) -> Answer:
        from workbench.slurm_commands import in_job

        state = self._controller.engine.state
        job_id, index, _ = parse_key(message["key"])
        task = state.tasks.get(job_id, {}).get(index)
        if (
            task is None
            or task.order is None
            or (task.host, attempt_key(state.jobs[job_id], task)) != (host, message["key"])
        ):
            return {"gone": "this job has ended"}, b""
        job, out, err = state.jobs[job_id], _Output(), _Output()
        try:
            asked = msgspec.convert(message, in_job.Asked)
            if state.cluster.access is not None:
                await self._membership.check(state.cluster, -1, job.user)
            if asked.awaits is not None:
                return await self._await(job, asked.awaits), b""
            parent = in_job.Parent(job, task, state.cluster.shared_disk)
            call = partial(self._call, asyncio.get_running_loop(), job)
            async with self._turns:
                answer = await in_own_thread(partial(in_job.execute, asked, parent, call, out, err))
        except Unavailable as error:
            return {"retry": str(error)}, b""
        except (WorkbenchError, msgspec.ValidationError, UnicodeError) as error:
            return {"gone": str(error)}, b""
        except _TooMuch:
            problem = f"more than {MOST_OUTPUT_BYTES >> 20} MiB of output cannot reach a job. Choose fewer rows"
            return {"status": 1, "err": f"{asked.command}: error: {problem}\n"}, b""
        return answer | {"err": err.getvalue()}, out.getvalue().encode(errors="replace")

    async def _await(self, job: Job, awaited: int) -> Message:
        """For a while. The job then asks again."""
        place, status = gang_arrays.place_of(self._controller.records.job(awaited).request), 0
        deadline = time.monotonic() + POLL_S
        for each in place.jobs if place else [awaited]:
            found = await self._perform(job, calls.Show(each, max(0, deadline - time.monotonic())))
            if found.state not in views.ENDED_STATES or found.returning_output:
                return {"awaits": awaited}
            status = max(status, found.exit_code or int(found.state != "succeeded"))
        return {"status": status}

    def _call(self, loop: asyncio.AbstractEventLoop, job: Job, call: calls.Call[R]) -> R:
        return asyncio.run_coroutine_threadsafe(self._perform(job, call), loop).result()

    async def _perform(self, job: Job, call: calls.Call[R]) -> R:
        """In a shared lab, not even an admin's job has an admin's rights."""
        cluster = self._controller.engine.cluster
        caller = Caller(job.user, 0, is_admin=cluster.access is None, admins=admins_of(cluster))
        arguments: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(call))
        result = await perform(self._controller, caller, call.operation, arguments)
        return msgspec.json.decode(msgspec.json.encode(result), type=call.result)  # type: ignore[no-any-return]
