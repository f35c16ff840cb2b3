"""Stop what a host that was declared dead still runs. Until that is confirmed, it counts as unreachable."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from workbench.controller.dispatch.links import LinkPool
from workbench.controller.engine import Engine
from workbench.core.jobs import dead_hosts, host_events
from workbench.model.backoff import pauses
from workbench.model.errors import Unavailable, WorkbenchError
from workbench.model.host import StaleAttempt

FIRST_PAUSE_S = 0.1
LONGEST_PAUSE_S = 2.0


async def stop_stale_tasks(engine: Engine, links: LinkPool, host: str, is_current: Callable[[], bool]) -> bool:
    """Return whether all are gone. It gives up once `is_current` is false."""
    stale, waits = engine.state.dead_hosts.get(host, []), pauses(FIRST_PAUSE_S, LONGEST_PAUSE_S)
    left = stale
    with suppress(Unavailable):  # The store failed. The controller then goes over every link again.
        while is_current():
            if not left:
                return _clear(engine, host, stale)
            problems = filter(None, (links.login_problem(host, each.user) for each in left))
            reason = "it answers again, and its stale tasks are being stopped"
            if problem := next(problems, None):
                reason = f"its stale tasks cannot be stopped: {problem}. Mend that, or end that account's processes"
            with engine.changing() as state:
                host_events.on_disconnected(state, host, reason)
            left = await _still_there(links, host, left, state.ledger.settings.shutdown_time_s)
            await asyncio.sleep(next(waits) if left else 0)
    return False


def _clear(engine: Engine, host: str, stale: list[StaleAttempt]) -> bool:
    with engine.changing() as state:
        if state.dead_hosts.get(host) == stale:
            dead_hosts.on_cleared(state, host)
    return True


async def _still_there(links: LinkPool, host: str, attempts: list[StaleAttempt], grace_s: float) -> list[StaleAttempt]:
    ended: set[str] = set()
    for user in {each.user for each in attempts}:
        keys = [each.key for each in attempts if each.user == user]
        try:
            link = links.to(host, user)
            for key in keys:
                link.stop(key, grace_s)
            ended.update(report["key"] for report in await link.reports(keys) if report["state"] == "ended")
        except WorkbenchError:
            if await links.has_left(host, user):
                ended.update(keys)
    return [each for each in attempts if each.key not in ended]
