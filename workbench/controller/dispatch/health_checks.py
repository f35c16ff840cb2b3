"""Run the lab's `health_check` on each host that answers, and drain those that fail it."""

import asyncio
import codecs
from contextlib import suppress

from workbench.controller.dispatch.blocking_io import in_own_thread
from workbench.controller.dispatch.links import LinkPool
from workbench.controller.engine import Engine
from workbench.core.jobs import host_events
from workbench.core.state import Changes
from workbench.formats.text.sanitize import plain
from workbench.model.cluster import HealthCheck
from workbench.model.errors import Refused, WorkbenchError

LARGEST_SCRIPT_BYTES = 2**20


class HealthChecks:
    def __init__(self, engine: Engine, links: LinkPool) -> None:
        self._engine = engine
        self._links = links
        self._check: HealthCheck | None = None
        self._watchers: dict[str, asyncio.Task[None]] = {}

    def follow(self, changes: Changes) -> None:
        """A host is checked as soon as it connects, and all are when the cluster file is read."""
        check = self._engine.cluster.health_check
        if check != self._check or (check and any(each.kind == "cluster.reloaded" for each in changes.events)):
            self._check = check
            names = list(self._links.own)
        else:
            names = [each.host for each in changes.events if each.kind == "host.up" and each.host]
        for name in names:
            if name in self._watchers:
                self._watchers[name].cancel()
            self._watchers[name] = asyncio.create_task(self._watch(name, check))

    def close(self) -> None:
        for watcher in self._watchers.values():
            watcher.cancel()

    async def warnings(self) -> list[str]:
        try:
            await _script_of(self._engine.cluster.health_check)
        except Refused as error:
            return [str(error)]
        return []

    async def _watch(self, name: str, check: HealthCheck | None) -> None:
        """Only a check's own verdict counts: not a link that breaks, nor a script that the controller cannot read."""
        while (link := self._links.own.get(name)) is not None and link.connected:
            if check is None or link.config.delegated or link.config.transport == "simulated":
                self._note(name, None)
                return
            with suppress(WorkbenchError):
                self._note(name, await link.check_health(check.command, await _script_of(check), check.timeout_s))
            await asyncio.sleep(check.every_s)

    def _note(self, name: str, failure: str | None) -> None:
        host = self._engine.state.hosts.get(name)
        if host is not None and (failure is not None or host.drained_by == "health_check"):
            reason = failure and f"the health check failed: {plain(failure)}"
            with suppress(WorkbenchError), self._engine.changing() as state:
                host_events.set_drained_by(state, name, "health_check", reason)


async def _script_of(check: HealthCheck | None) -> bytes:
    if check is None or (path := check.script) is None:
        return b""

    def read() -> bytes:
        with open(path, "rb") as file:
            return file.read(LARGEST_SCRIPT_BYTES + 1)

    try:
        script = await in_own_thread(read)
    except OSError as error:
        raise Refused(f"No health check runs, since {path} cannot be read: {error.strerror}.") from None
    if not 0 < len(script) <= LARGEST_SCRIPT_BYTES:
        raise Refused(f"No health check runs, since {path} is {'larger than 1 MiB' if script else 'empty'}.")
    # Saved on Windows, it would fail on every host at once.
    return script if b"\0" in script else script.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
