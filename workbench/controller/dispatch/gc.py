"""Clearing the files of old jobs, on request and by itself.

A job is marked as cleared before any of its files go, and from then on nothing can start it again. On a full disk the
mark reaches the store only afterwards.
"""

import asyncio
import logging
import math
import re
import sqlite3
import time
from contextlib import suppress

from workbench.controller.dispatch.input_gathering import InputGatherer
from workbench.controller.dispatch.launch_spec import job_key
from workbench.controller.dispatch.links import LinkPool
from workbench.controller.engine import Engine
from workbench.controller.store.blob_owners import BlobOwners
from workbench.controller.store.blobs import Content
from workbench.controller.store.retention import Retention
from workbench.hosts.link import HostLink
from workbench.model.errors import Refused, WorkbenchError
from workbench.model.job import ENDED
from workbench.protocol import views
from workbench.runner.messages import Cleared

LONGEST_PAUSE_S = 3600
THINNING_PAUSE_S = 0.005
HOSTS_AT_ONCE = 16
JOBS_AT_ONCE = 100

log = logging.getLogger(__name__)


class GarbageCollector:
    def __init__(
        self, engine: Engine, links: LinkPool, content: Content, blob_owners: BlobOwners, inputs: InputGatherer
    ) -> None:
        self._inputs = inputs
        self._blob_owners = blob_owners
        self._engine = engine
        self._links = links
        self._content = content
        self._turn = asyncio.Lock()
        self._named: tuple[set[str], set[str]] = set(), set()
        """The manifests last read in this run, and the content that they name."""

    @property
    def _retention(self) -> Retention:
        """Not kept, since the store connects anew when a full disk has room again."""
        return self._engine.store.retention

    async def keep_tidy(self) -> None:
        """Apply `retention` for good. With no services, a host is asked only if a job was cleared since its last gc."""
        while True:
            await asyncio.sleep(min(LONGEST_PAUSE_S, (self._engine.cluster.retention_s or float("inf")) / 4))
            if (retention_s := self._engine.cluster.retention_s) is not None:
                try:
                    await self.remove_unused(retention_s, dry_run=False, every_host=bool(self._engine.state.services))
                except Exception:  # The next try may well work, and nothing else would make one.
                    log.exception("cannot clear old files")
            await self.thin_history()

    async def thin_history(self) -> None:
        """Apply `history`, in steps between which other work has its turns."""
        now, history_s = time.time(), self._engine.cluster.history_s
        try:
            while self._engine.store.thin(now, history_s and now - history_s):
                await asyncio.sleep(THINNING_PAUSE_S)
                if self._engine.cluster.history_s != history_s:
                    break
        except sqlite3.Error as error:
            log.warning("cannot thin the store: %s", error)

    async def remove_unused(self, older_than_s: int, *, dry_run: bool, every_host: bool) -> views.Clearing:
        async with self._turn:
            hosts, now = list(self._engine.state.hosts), time.time()  # Reading the state stores what is pending.
            jobs, spared = self._retention.ended_before(now - older_than_s)
            needed_by = self._inputs.needed_jobs()
            spared |= {job: f"job {needed_by[job]} waits for its files" for job in jobs if job in needed_by}
            jobs = [job for job in jobs if job not in needed_by]
            if jobs and not dry_run:
                with suppress(Refused):
                    self._retention.mark_cleared(jobs, now)
                log.info("clearing the files of %d jobs", len(jobs))
            accounts = await self._accounts_by_host() if self._engine.cluster.access else {}
            turns = asyncio.Semaphore(HOSTS_AT_ONCE)

            async def in_turn(host: str) -> views.HostClearing:
                async with turns:
                    return await self._clear_host(
                        host, accounts.get(host, set()), set(jobs), now - older_than_s, dry_run
                    )

            self._content.begin_gc(self._engine.store.has_token)
            needed = await self._needed(set(jobs))
            freed = await asyncio.to_thread(self._content.remove_unused, needed, now - older_than_s, dry_run=dry_run)
            await asyncio.to_thread(self._blob_owners.forget_cleared)
            every_host = every_host or bool(self._retention.unrecorded)
            swept = await asyncio.gather(*map(in_turn, hosts if every_host else self._retention.hosts_behind(hosts)))
            self._named = set(), set()
            if self._retention.unrecorded and not dry_run:
                self._retention.mark_cleared([], now)
        return views.Clearing(
            dry_run=dry_run,
            older_than_s=older_than_s,
            jobs=jobs,
            spared=[views.SparedJob(job=job, reason=reason) for job, reason in spared.items()],
            controller_freed_bytes=freed,
            hosts=swept,
        )

    async def discard_upload(self, sender: int) -> None:
        """Give back the room that a refused upload took, but for content that other work has come to count on."""
        added = self._content.give_up(sender)
        async with self._turn:
            self._content.begin_gc(self._engine.store.has_token)
            needed = await self._needed(set())
            await asyncio.to_thread(self._content.remove_unused, needed, math.inf, dry_run=False, among=added)
            self._named = set(), set()

    async def _accounts_by_host(self) -> dict[str, set[str]]:
        """It reads every task that there has been, so other work gets its turns in between."""
        accounts: dict[str, set[str]] = {}
        for first in range(1, self._engine.state.last_job_id + 1, JOBS_AT_ONCE):
            for host, account in self._retention.logins(first, first + JOBS_AT_ONCE - 1):
                accounts.setdefault(host, set()).add(account)
            await asyncio.sleep(0)
        return accounts

    async def _needed(self, leaving: set[int]) -> set[str]:
        leases = self._engine.state.ledger.leases.values()
        manifests = self._retention.manifests(leaving) | {lease.image.id for lease in leases if lease.image}
        if manifests != self._named[0]:
            self._named = manifests, await asyncio.to_thread(self._content.named_by, manifests)
        return self._named[1]

    async def _clear_link(
        self, link: HostLink, leaving: set[int], before: float, dry_run: bool
    ) -> tuple[Cleared, list[str]]:
        """The host spares what it is asked about after its survey, so what is needed is worked out after that."""
        versions = [job_key(job) for job in self._engine.state.jobs.values() if job.shape.service]
        survey = await link.survey(versions)
        needed = await self._needed(leaving)
        jobs = [name for name in survey["jobs"] if self._is_cleared(name, leaving)]
        jobs += [name for name in survey["instances"] if self._has_ended(name, before)]
        digests = [digest for digest in survey["content"] if digest not in needed]
        return await link.clear(jobs, digests, time.time() - before, dry_run=dry_run), digests

    async def _clear_host(
        self, host: str, accounts: set[str], leaving: set[int], before: float, dry_run: bool
    ) -> views.HostClearing:
        through = self._retention.last_clearing()
        try:
            cleared, digests = await self._clear_link(self._links.to(host), leaving, before, dry_run)
        except WorkbenchError as error:
            return views.HostClearing(host=host, freed_bytes=0, error=str(error))
        problems = cleared["problems"]
        for account in sorted(accounts):
            try:
                link = await self._links.reach(host, account)
                theirs, their_digests = await self._clear_link(link, leaving, before, dry_run)
                cleared["freed_bytes"] += int(theirs["freed_bytes"])
                problems += map(str, theirs["problems"])
                digests += map(str, their_digests)
            except (WorkbenchError, LookupError, TypeError, ValueError) as error:  # A member's runner may say anything.
                problems.append(f"{account}: {error}")
        if not dry_run:
            cache = self._engine.state.ledger.image_caches.get(host, {})
            for digest in digests:
                cache.pop(digest, None)  # So that the time to copy it is booked again.
            if problems:
                log.warning("cannot clear all on %s: %s", host, problems[0])
            with suppress(WorkbenchError):  # It is then merely swept once more.
                self._retention.mark_swept(host, through)
        error_text = problems[0] + f" (and {len(problems) - 1:,} more)" * (len(problems) > 1) if problems else None
        return views.HostClearing(host=host, freed_bytes=cleared["freed_bytes"], error=error_text)

    def _has_ended(self, instance: str, before: float) -> bool:
        if not (found := re.fullmatch(r"([0-9]{1,18})-[^.]*\.([0-9]{1,18})", instance)):
            return False
        index = int(found[2])
        task = self._engine.store.tasks(int(found[1]), index, index).get(index)
        return task is not None and task.state in ENDED and task.ended_at is not None and task.ended_at <= before

    def _is_cleared(self, name: str, leaving: set[int]) -> bool:
        """A name that this store did not give, as after it was restored from a backup, is left alone."""
        if not (found := re.fullmatch(r"([0-9]{1,18})-([0-9a-f]{8})", name)):
            return False
        job = int(found[1])
        is_ours = (self._retention.token(job) or "").startswith(found[2])
        return is_ours and (job in leaving or self._retention.cleared_at(job) is not None)
