"""Run the cluster's `notify` command for events that are on disk. Users' text reaches it only on standard input."""

import asyncio
import logging
import os
import signal
import subprocess
import tempfile
from collections import deque
from contextlib import suppress

import msgspec

from workbench.controller.engine import Engine
from workbench.controller.lookup import Records
from workbench.controller.views.presenter import instant
from workbench.core.state import Changes
from workbench.formats.text.sanitize import plain
from workbench.model.cluster import Notify
from workbench.model.effects import Event
from workbench.model.errors import WorkbenchError

KINDS = frozenset({"job.failed", "job.timed_out", "lease.started"})
AT_ONCE = 4
MOST_WAITING = 10_000
LAST_CALL_S = 2.0
"""How long a stopping controller waits for commands."""

log = logging.getLogger(__name__)


class Notifier:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._waiting: deque[Event] = deque()
        self._workers: set[asyncio.Task[None]] = set()
        self._failures = 0
        self._last_failure = ""

    @property
    def warning(self) -> str | None:
        """Until the command next succeeds."""
        if not self._failures or self._engine.cluster.notify is None:
            return None
        return f"`notify` has failed for {self._failures:,} event(s) in a row. The last time, {self._last_failure}."

    async def close(self) -> None:

        if self._workers:
            await asyncio.wait(self._workers, timeout=LAST_CALL_S)
        if self._workers:
            log.warning("stopping with %d notifications unsent", len(self._waiting) + len(self._workers))
        for worker in self._workers:
            worker.cancel()
        await asyncio.gather(*self._workers, return_exceptions=True)

    def hear(self, changes: Changes) -> None:
        if self._engine.cluster.notify is None:
            return
        for event in changes.events:
            if event.kind not in KINDS:
                continue
            if len(self._waiting) >= MOST_WAITING:
                self._failed(event, f"it was skipped, as {MOST_WAITING:,} events were waiting for it")
                continue
            self._waiting.append(event)
            if len(self._workers) < AT_ONCE:
                self._workers.add(asyncio.create_task(self._work()))

    async def _work(self) -> None:
        try:
            while self._waiting:
                event, cluster = self._waiting.popleft(), self._engine.cluster
                if cluster.notify is None:
                    continue
                try:
                    problem = await run_command(
                        cluster.notify, os.path.dirname(cluster.path or "/"), self._as_json(event)
                    )
                except OSError as error:
                    problem = f"{cluster.notify.command[0]} could not be started: {error.strerror}"
                if problem:
                    self._failed(event, problem)
                else:
                    self._failures = 0
        finally:
            self._workers.difference_update([asyncio.current_task()])

    def _as_json(self, event: Event) -> bytes:
        fields = msgspec.structs.asdict(event) | {"at": instant(event.at), "cluster": self._engine.cluster.name}
        fields["name"] = None
        if event.job is not None:
            with suppress(WorkbenchError):
                job = Records(self._engine).job(event.job)
                fields |= {"user": job.user, "name": job.name}
        return msgspec.json.encode(fields) + b"\n"

    def _failed(self, event: Event, problem: str) -> None:
        self._failures += 1
        self._last_failure = problem
        log.warning("notify for %s (job %s, lease %s): %s", event.kind, event.job, event.lease, problem)


async def run_command(notify: Notify, folder: str, event: bytes, *, with_status: bool = True) -> str | None:
    """Return what went wrong. Files stand in for pipes, which a command that never reads or ends could hold up."""
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as errors:
        given.write(event)
        given.seek(0)
        process = await asyncio.create_subprocess_exec(
            *notify.command, stdin=given, stdout=subprocess.DEVNULL, stderr=errors, cwd=folder, start_new_session=True
        )
        try:
            status = await asyncio.wait_for(process.wait(), notify.timeout_s)
        except TimeoutError:
            return f"it took longer than {notify.timeout_s} s and was killed"
        finally:
            if process.returncode is None:
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
        errors.seek(max(0, errors.seek(0, os.SEEK_END) - 300))
        said = plain(errors.read(300).decode(errors="replace").strip().rpartition("\n")[2])
    if status and said and not with_status:
        return said.removesuffix(".")
    return f"it ended with status {status}" + (f" ({said})" if said else "") if status else None
