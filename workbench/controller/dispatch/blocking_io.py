"""Touch a user's folder, which may lie on a mount that never answers."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from workbench.hosts.transports.stream import in_daemon_thread

Result = TypeVar("Result")


async def in_own_thread(work: Callable[[], Result]) -> Result:
    """Stuck in the pool of `asyncio.to_thread`, it would hold up staging, members' calls and the controller's exit."""
    outcome: Future[Result] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    in_daemon_thread(run, "use a folder")
    return await asyncio.wrap_future(outcome)
