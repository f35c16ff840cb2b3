"""Fetch what `--from` names from the hosts that made it. From then on it is staged content like any other."""

import asyncio
import glob
import logging
from contextlib import suppress
from weakref import WeakValueDictionary

from workbench.controller.change_feed import Touched
from workbench.controller.dispatch.launch_spec import attempt_key
from workbench.controller.dispatch.links import LinkPool
from workbench.controller.engine import Engine
from workbench.controller.lookup import Records
from workbench.controller.sources import Source, Sources
from workbench.controller.store.blobs import Content, DiskFull
from workbench.controller.store.fetched_files import FetchedFiles, Stretch
from workbench.core.jobs.inputs import on_inputs_failed, on_inputs_gathered
from workbench.core.state import Changes
from workbench.hosts.results import Part
from workbench.model.backoff import pauses
from workbench.model.errors import Refused, Unavailable, WorkbenchError
from workbench.model.job import Job
from workbench.model.reasons import Reason
from workbench.model.request import Staged
from workbench.runner.messages import ManifestEntry

COPIES_AT_ONCE = 8
COPIES_REMEMBERED = 16
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.25, 10.0
_NOT_FETCHED = Reason("launch_failed", "could not start: the files of --from could not be had")

log = logging.getLogger(__name__)


class InputGatherer:
    """Only the outcome is stored: after a restart, a copy that was under way begins again.

    Every member may read a reason, so none names a path. A failure's details go in the job's `advice`.
    """

    def __init__(self, engine: Engine, links: LinkPool, content: Content) -> None:
        self._engine = engine
        self._links = links
        self._content = content
        self._sources = Sources(engine)
        self._work: dict[int, asyncio.Task[None]] = {}
        self._watchers: dict[int, set[asyncio.Event]] = {}
        """By source job: what is set when it changes."""
        self._reading = asyncio.Semaphore(COPIES_AT_ONCE)
        self._turns: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()
        self._copies: dict[tuple[str, str], tuple[object, list[ManifestEntry]]] = {}
        """By attempt and place: how the files looked, and what they became. Jobs often wait for the same ones."""
        self._reasons: dict[int, Reason] = {}

    def reason(self, job: Job) -> Reason:
        return self._reasons.get(job.id) or Reason("dependency", f"waiting for job {job.request.inputs[0].job}")

    def needed_jobs(self) -> dict[int, int]:
        """Those whose files a live job has yet to fetch, each with such a job."""
        waiting = [job for job in self._engine.state.jobs.values() if job.lacks_inputs]
        return {source: job.id for job in waiting for source in self._source_ids(job)}

    def resume(self) -> None:
        for job in self._engine.state.jobs.values():
            self._follow_job(job)

    def follow(self, changes: Changes) -> None:
        for job in changes.jobs.values():
            self._follow_job(job)
            for changed in self._watchers.get(job.id, ()):
                changed.set()

    def close(self) -> None:
        while self._work:
            self._work.popitem()[1].cancel()

    def _follow_job(self, job: Job) -> None:
        work = self._work.get(job.id)
        if not job.lacks_inputs or job.ended_at is not None:
            if work is not None:
                self._work.pop(job.id).cancel()
                self._reasons.pop(job.id, None)
        elif work is None or work.done():
            self._work[job.id] = asyncio.create_task(self._gather(job))

    def _source_ids(self, job: Job) -> set[int]:
        records = Records(self._engine)
        return {each.id for wanted in job.request.inputs for each in records.lineage(records.job(wanted.job))}

    async def _gather(self, job: Job) -> None:
        access = self._engine.cluster.access
        files = FetchedFiles(self._content, self._engine.store.has_token, access.max_staged_mb if access else None)
        outcome: Staged | Reason
        details = None
        try:
            try:
                outcome = await self._await_sources(job) or await self._fetch_all(job, files)
            except WorkbenchError as error:
                outcome, details = _NOT_FETCHED, f"--from: {str(error).rstrip('.')}."
            except Exception as error:  # Or it would wait for good.
                log.exception("the inputs of job %d could not be fetched", job.id)
                outcome, details = _NOT_FETCHED, f"--from: the controller hit a fault ({error!r})."
            await self._settle(job.id, outcome, details)
        finally:
            files.close()

    async def _await_sources(self, job: Job) -> Reason | None:
        """Return why one of them never will succeed, or None once all have."""
        sources, unmet, changed = self._source_ids(job), list(job.request.inputs), asyncio.Event()
        for source in sources:
            self._watchers.setdefault(source, set()).add(changed)
        try:
            while True:
                changed.clear()
                verdicts = {each: verdict for each in unmet if (verdict := self._sources.verdict(each))}
                failure = next((each for each in verdicts.values() if each.code == "dependency_failed"), None)
                if failure or not verdicts:
                    return failure
                unmet = list(verdicts)
                self._tell(job, verdicts[unmet[0]])
                await changed.wait()
        finally:
            for source in sources:
                self._watchers[source].discard(changed)
                if not self._watchers[source]:
                    del self._watchers[source]

    async def _fetch_all(self, job: Job, files: FetchedFiles) -> Staged:
        sources = [source for wanted in job.request.inputs for source in self._sources.of(wanted)]
        rest = iter(sources)

        async def fetch_in_turn() -> None:
            for source in rest:
                await self._fetch_persistently(job, source, files)

        self._tell(job, Reason("staging", "waiting for its turn to copy the files of --from"))
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(min(len(sources), COPIES_AT_ONCE)):
                    group.create_task(fetch_in_turn())
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        waits = pauses(FIRST_PAUSE_S, LONGEST_PAUSE_S)
        while True:
            try:
                return await files.finish(job.request.staged, [source.folder + source.path for source in sources])
            except DiskFull as error:
                self._await_room(job, "the files of --from", error)
            await asyncio.sleep(next(waits))

    def _await_room(self, job: Job, what: str, error: DiskFull) -> None:
        self._tell(job, Reason("staging", f"waiting for room for {what}: {str(error).rstrip('.')}"))

    async def _fetch_persistently(self, job: Job, source: Source, files: FetchedFiles) -> None:
        waits, host = pauses(FIRST_PAUSE_S, LONGEST_PAUSE_S), source.task.host
        what, its_files = f"{source.path} of task {source.task.id}", f"the files of task {source.task.id}"
        turn = self._turns.setdefault((source.task.id, source.path), asyncio.Lock())
        self._engine.store.retention.check_kept(source.job.id, f"{what} cannot be had")
        while True:
            state = self._engine.state
            if host in state.dead_hosts or host not in state.hosts:
                fate = "was declared dead" if host in state.dead_hosts else "is no longer in the cluster file"
                raise Refused(f"{what} is on {host}, which {fate}")
            try:
                async with turn, self._reading:
                    return await self._fetch(job, source, files, f"copying {its_files} from {host}")
            except Unavailable as error:
                way_out = f"`workbench declare-dead {host}` would give it up"
                text = f"still trying to copy {its_files}: {str(error).rstrip('.')}; {way_out}"
                self._tell(job, Reason("host_silent", text))
            except DiskFull as error:
                self._await_room(job, its_files, error)
            except Refused as error:
                raise Refused(f"{what} could not be copied from {host}: {error}") from None
            await asyncio.sleep(next(waits))

    async def _fetch(self, job: Job, source: Source, files: FetchedFiles, words: str) -> None:
        host, account, staged = source.task.host, source.job.account, source.job.staged
        link = self._links.to(host) if account is None else await self._links.reach(host, account)
        if link.config.transport == "simulated":
            return
        key, manifest = attempt_key(source.job, source.task), staged.manifest if staged else None
        [listed] = await link.list_results([key], [glob.escape(source.path)], manifest)
        if "error" in listed:
            raise Refused(listed["error"])
        if source.path in listed.get("links", {}):
            raise Refused(f"it is a link. Name what it points to, {listed['links'][source.path]}")
        if not listed["files"]:
            raise Refused(f"the task left no file there, in {source.task.workdir}")
        total, done = sum(each["size"] for each in listed["files"]), 0

        async def read(stretches: list[Stretch]) -> list[bytes | str]:
            nonlocal done
            self._tell(job, Reason("staging", f"{words}: {100 * done // max(1, total)}%"))
            done += sum(size for _, _, size in stretches)
            return await link.read_results([Part(key, *each) for each in stretches], manifest)

        place = key, source.folder + source.path
        looks = (
            [(each["path"], each["size"], each["mtime"], each["mode"]) for each in listed["files"]],
            listed.get("links"),
        )
        if (earlier := self._copies.get(place)) and earlier[0] == looks and await files.adopt(earlier[1]):
            return
        self._copies[place] = looks, await files.add(source.folder, source.path, listed, read)
        if len(self._copies) > COPIES_REMEMBERED:
            del self._copies[next(iter(self._copies))]

    async def _settle(self, job_id: int, outcome: Staged | Reason, details: str | None) -> None:
        """The content is spared from gc until the store names it."""
        while True:
            with suppress(Unavailable):  # The controller's disk is full.
                with self._engine.changing() as state:
                    if (job := state.jobs.get(job_id)) is None or not job.lacks_inputs:
                        pass
                    elif isinstance(outcome, Staged):
                        on_inputs_gathered(state, job, outcome)
                    else:
                        on_inputs_failed(state, job, outcome, details)
                await self._engine.committed()
                return
            await asyncio.sleep(LONGEST_PAUSE_S)

    def _tell(self, job: Job, reason: Reason) -> None:
        if self._reasons.get(job.id) != reason:
            self._reasons[job.id] = reason
            self._engine.change_feed.add(Touched(jobs={job.id}))
