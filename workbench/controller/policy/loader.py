"""Keep the last good script in force, follow its file, and run its hooks one at a time."""

import asyncio
import os
import shutil
import sqlite3
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from workbench.controller.dispatch.blocking_io import in_own_thread
from workbench.controller.engine import Engine
from workbench.controller.store.policy_records import Version
from workbench.controller.views.presenter import instant
from workbench.formats.text.lua import read_script
from workbench.model.errors import InputError, Refused, Unavailable
from workbench.policy import records
from workbench.policy.messages import Call, Outcome, Record, Script, Table
from workbench.policy.worker_process import DEADLINE_S, WorkerProcess
from workbench.protocol import views

LOG_LINES = 500
DEFAULT_NAME = "job_submit.lua"
MOST_FOLDERS = 3
RETRY_S = 30.0
"""A script may have failed to load for a reason that lies outside its files."""


class PolicyLoader:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.log: deque[views.PolicyLogLine] = deque(maxlen=LOG_LINES)
        self._latest = engine.store.latest_policy()
        self._problem: str | None = None
        """Why the named file is not in force."""
        self._failed: tuple[float, dict[str, str | None]] | None = None
        """When the file last failed to load, and what it and its modules held then."""
        self._reading: tuple[str, asyncio.Task[tuple[str, dict[str, str | None]]]] | None = None
        self._worker: WorkerProcess | None = None
        self._successor: WorkerProcess | None = None
        """Already loaded. It takes over between two calls."""
        self._calling, self._loading = asyncio.Lock(), asyncio.Lock()
        self.queue_reads = 0
        """How often a script has read `slurm.jobs` or `slurm.reservations`."""

    @property
    def path(self) -> str | None:
        return self._engine.cluster.policy

    @property
    def current(self) -> Version | None:
        return self._latest if self._latest and (self.path or self._latest.standalone) else None

    @property
    def is_wanted(self) -> bool:
        return self.path is not None or self.current is not None

    @property
    def warning(self) -> str | None:
        if self.path is None or self._problem is None:
            return None
        result = f"Version {self._latest.number} stays in force" if self._latest else "Requests are refused"
        return f"The policy file does not load: {self._problem.rstrip('.')}. {result} until it is mended."

    def script(self, text: str, source: str | None) -> Script:
        """`require` looks beside the file that the text came from, then where the live policy looks."""
        files = [path for path in (source, self.path) if path]
        known = self.current.script if self.current else Script("", DEFAULT_NAME)
        folders = tuple(dict.fromkeys([*map(os.path.dirname, files), *known.folders]))[:MOST_FOLDERS]
        return Script(text, os.path.basename(files[0]) if files else known.name, folders)

    def tables(self, which: Table) -> dict[str, Record]:
        self.queue_reads += 1
        return records.table(self._engine.state, which)

    async def call(self, make_call: Callable[[], Call]) -> Outcome:
        """The deadline starts with the call's own turn, which is also when `make_call` is asked. `refresh` first."""
        async with self._calling:
            if self._successor is not None:
                await self._hand_over()
            if self.current is None:
                if self.path is not None:
                    raise Refused(self.warning or "The policy has not been loaded. Try again.")
                return Outcome()
            self._worker = self._worker or self._new_sandbox(self.current.script)
            outcome = await self._worker.call(make_call(), self.tables)
        if outcome.error is not None:
            self._note("error", outcome.error)
        return outcome

    async def refresh(self) -> None:
        """Take up the named file if it, or a module that it requires, has changed."""
        if self.path is None:
            if self.current is None and (self._worker or self._successor):
                async with self._calling:
                    await self.close()
            return
        async with self._loading:
            former = self.warning
            await self._follow_file(self.path)
            if self.warning != former:
                with self._engine.changing() as state:
                    state.note("policy.broken" if self.warning else "policy.mended", self.warning or "it loads again")

    async def _follow_file(self, path: str) -> None:
        live = self._latest.script if self._latest else None
        expected = {path: live.text} | {each.path: each.text for each in live.modules.values()} if live else {}
        watched = [path, *expected, *(self._failed[1] if self._failed else ())]
        try:
            text, found = await self._read(path, watched)
        except (InputError, TimeoutError) as error:
            self._problem, self._failed = str(error) or f"reading {path} hangs", None
            return
        if self._latest and expected.items() <= found.items():
            self._problem = self._failed = None
            if self._latest.standalone:
                self._save(replace(self._latest, standalone=False))
            return
        if self._failed and time.monotonic() < self._failed[0] + RETRY_S and self._failed[1] == found:
            return
        worker = self._new_sandbox(self.script(text, None))
        outcome = await worker.load(self.tables)
        if outcome.error is None:
            await self._adopt(worker, None)
        else:
            self._note("error", outcome.error)
            tried = {module.path: module.text for module in outcome.modules.values()}
            self._problem, self._failed = outcome.error, (time.monotonic(), found | tried)

    async def _read(self, path: str, watched: list[str]) -> tuple[str, dict[str, str | None]]:
        """While one read hangs, no other is begun and nobody else waits for it."""
        if self._reading and self._reading[0] == path and not self._reading[1].done():
            raise TimeoutError
        self._reading = path, asyncio.create_task(in_own_thread(partial(_read_files, path, watched)))
        return await asyncio.wait_for(asyncio.shield(self._reading[1]), DEADLINE_S)

    async def apply(self, script: Script, user: str) -> None:
        await self.refresh()  # So that a good edit of the file becomes a version before it is replaced.
        async with self._loading:
            worker = self._new_sandbox(script)
            if (problem := (await worker.load(self.tables)).error) is not None:
                raise Refused(f"The policy does not load, so nothing was changed: {problem}")
            try:
                if self.path is not None:
                    await in_own_thread(partial(_write_files, self.path, worker.script, keep=bool(self._problem)))
            except OSError as error:
                await worker.close()
                raise Refused(f"Cannot write {self.path}: {error.strerror}. Nothing was applied.") from None
            await self._adopt(worker, user)

    async def remove(self, user: str) -> None:
        if self.path is not None:
            raise Refused("The cluster file names this policy. Take `policy` out of it and run `workbench reload`.")
        if self.current is None:
            raise Refused("No policy is in force.")
        self._save(replace(self.current, standalone=False))
        with self._engine.changing() as state:
            state.note("policy.removed", "no policy is in force", user=user)
        await self.refresh()

    async def close(self) -> None:
        sandboxes, self._worker, self._successor = (self._worker, self._successor), None, None
        for worker in filter(None, sandboxes):
            await worker.close()

    async def _adopt(self, worker: WorkerProcess, user: str | None) -> None:
        number = self._latest.number + 1 if self._latest else 1
        try:
            self._save(
                Version(
                    number=number, script=worker.script, applied_at=time.time(), user=user, standalone=not self.path
                )
            )
        except Unavailable:
            await worker.close()
            raise
        unused, self._successor = self._successor, worker
        self._problem = self._failed = None
        with self._engine.changing() as state:
            state.note("policy.applied", f"version {number} of the policy is in force", user=user)
        if unused is not None:
            await unused.close()
        if not self._calling.locked():
            async with self._calling:
                await self._hand_over()

    async def _hand_over(self) -> None:
        while self._successor is not None:
            former, self._worker, self._successor = self._worker, self._successor, None
            if former is not None:
                await former.close()

    def _save(self, version: Version) -> None:
        try:
            self._engine.store.save_policy(version)
        except sqlite3.Error as error:
            raise Unavailable(f"The controller cannot write to {self._engine.store.path}: {error}.") from None
        self._latest = version

    def _new_sandbox(self, script: Script) -> WorkerProcess:
        return WorkerProcess(script, self._engine.cluster.name, self._note)

    def _note(self, level: str, message: str) -> None:
        self.log.append(views.PolicyLogLine(at=instant(time.time()), level=level, message=message[:1000]))


def _read_files(main: str, paths: Iterable[str]) -> tuple[str, dict[str, str | None]]:
    """Text is compared, since an edit may keep the size and the time. The folder's entry tells of new modules."""
    text, folder = read_script(main), os.path.dirname(main)
    found: dict[str, str | None] = dict.fromkeys(paths)
    for path in found.keys() - {main, folder}:
        with suppress(InputError):
            found[path] = read_script(path)
    with suppress(OSError):
        found[folder] = str(os.stat(folder).st_mtime_ns)
    return text, found | {main: text}


def _write_files(path: str, script: Script, *, keep: bool) -> None:
    """With `keep`, the file holds an edit that is in no version, so that is set aside first.

    Going back to a version also puts back the modules that lay beside the file.
    """
    if keep and os.path.isfile(path):
        shutil.copy(path, f"{path}.broken")
    for module in script.modules.values():
        if module.path.startswith(os.path.join(os.path.dirname(path), "")):
            _replace_file(module.path, module.text)
    _replace_file(path, script.text)


def _replace_file(path: str, text: str) -> None:
    with suppress(InputError):
        if read_script(path) == text:
            return
    real = os.path.realpath(path)
    handle, draft = tempfile.mkstemp(dir=os.path.dirname(real), prefix=".policy-")
    try:
        with open(handle, "w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(handle)
        os.chmod(draft, os.stat(real).st_mode if os.path.exists(real) else 0o644)
        os.replace(draft, real)
    except OSError:
        os.unlink(draft)
        raise
