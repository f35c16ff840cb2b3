"""Store what has been measured, from time to time and when the controller stops."""

import asyncio
import logging

from workbench.controller.dispatch.host_reports import HostReports
from workbench.controller.engine import Engine
from workbench.core.state import Changes

EVERY_S = 60.0
UNSAVED_S = 600.0
UNSAVED_IDLE_S = 3600.0
"""A controller that is killed loses up to this much of tasks' histories, and of the time that GPUs were idle."""

log = logging.getLogger(__name__)


async def keep_saving(engine: Engine, reports: HostReports) -> None:
    while True:
        await asyncio.sleep(EVERY_S)
        save(engine, reports, is_last=False)


def save(engine: Engine, reports: HostReports, *, is_last: bool) -> None:
    """It runs no round, so nothing is decided that a stopping controller could not carry out."""
    try:
        reports.meters.save(0 if is_last else UNSAVED_S)
        reports.idle.save(0 if is_last else UNSAVED_IDLE_S)
        engine.store.commit(engine.state, Changes())
    except Exception as error:  # They are kept, and the next try may well work.
        log.warning("cannot store measurements: %r", error)
