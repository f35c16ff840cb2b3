"""Keep a fault in launching one lease from all the others."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from workbench.controller.engine import Engine
from workbench.core.jobs.executor import stop_tasks
from workbench.model.errors import Unavailable
from workbench.model.job import Task
from workbench.model.reasons import Reason

log = logging.getLogger(__name__)


@contextmanager
def launching(engine: Engine, task: Task) -> Iterator[None]:
    """The order may have gone out all the same, so the attempt is stopped, and fails once its host confirms that."""
    attempt = task.attempt
    try:
        yield
    except Exception as error:
        log.exception("task %s could not be launched", task.id)
        reason = Reason("launch_failed", f"could not start: the controller hit a fault ({error!r}); see its log")
        asyncio.get_running_loop().call_soon(_fail, engine, task.job, task.index, attempt, reason)


def _fail(engine: Engine, job: int, index: int, attempt: int, reason: Reason) -> None:
    with suppress(Unavailable), engine.changing() as state:
        task = state.tasks.get(job, {}).get(index)
        if task is not None and task.attempt == attempt and task.order is not None and task.lease is not None:
            stop_tasks(state, state.ledger.leases[task.lease], "failed", reason)
