"""One session's dealings with Slurm. A single loop does them all, so no two of Slurm's answers can cross."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import cast

from workbench.hosts.listener import LinkListener
from workbench.hosts.slurm import commands, submission
from workbench.hosts.slurm.attempt import Attempt
from workbench.hosts.slurm.handover import Handover, Stage
from workbench.hosts.slurm.login import SUBMISSION_S, End, Login
from workbench.model.cluster import SlurmSettings
from workbench.model.errors import Refused, WorkbenchError
from workbench.runner.messages import Report
from workbench.runner.records import job_of

RECORDS_S = 0.2, 5.0
"""Reading records costs Slurm nothing. The pause grows from the first to the second while all is quiet."""
NODES_EVERY_POLLS = 4

log = logging.getLogger(__name__)


class Watch:
    def __init__(
        self,
        host: str,
        settings: SlurmSettings,
        login: Login,
        listener: LinkListener,
        look_at_nodes: Callable[[], Awaitable[None]],
    ) -> None:
        self._host = host
        self._settings = settings
        self._login = login
        self._listener = listener
        self._look_at_nodes = look_at_nodes
        self.attempts: dict[str, Attempt] = {}
        self._parts: dict[str, dict[str, Handover]] = {}
        """The handovers of each array, by name."""
        self._deleted: dict[str, Handover] = {}
        """By job."""
        self.ends_asked_after: dict[str, Report] = {}
        self.outage: str | None = None
        self.stirred = asyncio.Event()
        self._polled_at = -math.inf
        self._polls = 0
        self._capped_until = -math.inf

    async def recall(self, keys: list[str]) -> None:
        """Take up those of these attempts that were handed over before."""
        for handover in await self._login.handovers(keys):
            handover = next((each for each in self._handovers() if each.name == handover.name), handover)
            for key in handover.places.keys() & keys:
                self.attempts.setdefault(key, Attempt())
            self.take(handover)
        for key in self.attempts.keys() & keys:
            self.attempts[key].was_sought = True

    def take(self, handover: Handover) -> None:
        """Any of its attempts that is not here was cancelled meanwhile."""
        for attempt in self._attempts_of(handover).values():
            attempt.handover = handover
        if handover.job["index"] is not None:
            self._parts.setdefault(job_of(handover.name), {})[handover.name] = handover

    def follow_unrecorded(self, key: str) -> None:
        """Slurm may still run an attempt whose files are gone. It is lost once Slurm has nothing that it could be."""
        attempt, job = self.attempts.setdefault(key, Attempt()), job_of(key)
        if attempt.handover is None:
            attempt.handover, attempt.was_sought = self._deleted.setdefault(job, Handover.deleted(job)), True
            attempt.handover.places[key] = ""
            self.stirred.set()

    async def settle(self, ends: Mapping[str, End], *, even_if_claimed: bool = False) -> None:
        """End attempts of which nothing is left in Slurm, even if the disk is full."""
        for key in await self._login.settle(ends, even_if_claimed=even_if_claimed):
            cause, detail = ends[key]
            self._finish({"key": key, "state": "ended", "cause": cause, "detail": detail})
        self.stirred.set()

    async def run(self) -> None:
        with suppress(WorkbenchError):
            await self._look_at_nodes()
        pause_s = RECORDS_S[0]
        while True:
            self.stirred.clear()
            for step in (self._catch_up, self._look_at_queue, self._pass_on_orders, self._submit, self._report):
                try:
                    await step()
                except WorkbenchError as error:
                    self.fail(str(error))
                except Exception:  # No job may go unwatched for a fault in one step.
                    log.exception("%s: a round failed", self._host)
            if not self.attempts:
                self._set_outage(None)
            live = {job_of(each.name) for each in self._handovers()} if self._parts else set()
            self._parts = {job: parts for job, parts in self._parts.items() if job in live}
            pause_s = min(pause_s * 1.3, RECORDS_S[1], self._settings.poll_s)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause_s if self.attempts else None):
                    await self.stirred.wait()
                pause_s = RECORDS_S[0]

    def _handovers(self, *stages: Stage) -> list[Handover]:
        found = {each.handover.name: each.handover for each in self.attempts.values() if each.handover}
        return [each for each in found.values() if not stages or each.stage in stages]

    def _attempts_of(self, handover: Handover) -> dict[str, Attempt]:
        return {key: self.attempts[key] for key in handover.places if key in self.attempts}

    async def _catch_up(self) -> None:
        if unstarted := [key for key, each in self.attempts.items() if each.order == "cancel" and each.node is None]:
            await self._login.settle(dict.fromkeys(unstarted, ("stopped", None)))  # Now it cannot start.
        if unsought := [key for key, each in self.attempts.items() if each.is_stopping and not each.was_sought]:
            await self.recall(unsought)
        for handover in self._handovers("unheard", "sending"):
            before = handover.stage
            await submission.hear(self._login, handover)
            if before == "sending" != handover.stage:
                self._after_try(handover)

    async def _look_at_queue(self) -> None:
        handovers = self._handovers("sent", "doubted")
        if time.monotonic() < self._polled_at + self._settings.poll_s or not (handovers or self.outage):
            return
        limits = await self._login.limits() if self._parts and not self.outage else self._login.known_limits
        try:
            outcome = await self._login.run(commands.QUEUE)
        finally:
            self._polled_at = time.monotonic()  # From the end, so that a slow Slurm is not asked without a break.
        if outcome["status"]:
            raise Refused(commands.said(outcome) or "squeue failed")
        self._set_outage(None)
        queue, changed = commands.Queue(outcome["out"]), []
        for handover in handovers:
            entries = queue.entries_of(handover.name, handover.slurm_id, handover.where["root"])
            if handover.is_deleted:
                entries = {"": queue.other_entries(handover.name, {each.name for each in self._handovers()})}
            if handover.stage == "doubted":
                await submission.resolve_doubt(self._login, handover, is_queued=bool(entries))
            for key, attempt in self._attempts_of(handover).items() if handover.stage == "sent" else ():
                before = attempt.entry
                attempt.see(entries.get(handover.index_of(key), []))
                if handover.job["index"] is not None and limits is not None:
                    attempt.notice_removal(bool(entries.get(handover.index_of(key))), time.time(), limits.memory_s)
                changed += [key] * (attempt.entry != before)
        self._listener.changed(self._host, changed)
        self._polls += 1
        if self._polls % NODES_EVERY_POLLS == 0:
            await self._look_at_nodes()

    async def _pass_on_orders(self) -> None:
        for order in commands.ORDERS if self.outage is None else ():
            told = [each for each in self.attempts.values() if each.order == order and each.ids is not None]
            needed = [each for each in told if order == "cancel" or each.is_held != (order == "hold")]
            if ids := {slurm_id for each in needed for slurm_id in each.ids or ()}:
                outcome = await self._login.run(commands.order_words(order, ids))
                if commands.is_outage(outcome):
                    raise Refused(commands.said(outcome))
            for attempt in told:
                attempt.order, attempt.is_held = None if attempt.order == order else attempt.order, order == "hold"

    async def _submit(self) -> None:
        until = time.monotonic() + SUBMISSION_S
        is_busy = bool(self._handovers("sending"))
        # New ones go first: Slurm has a cap for each account and QOS, and they may be under another.
        for handover in sorted(self._handovers("unsent"), key=lambda each: (each.is_capped, each.tried_at)):
            if is_busy or self.outage is not None:
                break
            if handover.is_capped and time.monotonic() < self._capped_until:
                break
            if self._is_throttled(handover) or self._follows_capped(handover):
                continue
            if time.monotonic() > until:  # Orders and reports get their turn during a long run of submissions.
                self.stirred.set()
                break
            await self._send(handover)
            is_busy = handover.stage == "sending"
        for handover in self._handovers("refused"):
            refusal = "failed_elsewhere", f"Slurm refused it: {handover.complaint}"
            await self.settle(dict.fromkeys(self._attempts_of(handover), refusal))

    def waits_at_cap(self, handover: Handover) -> bool:
        return handover.stage == "unsent" and (handover.is_capped or self._follows_capped(handover))

    def has_to_wait(self, handover: Handover) -> bool:
        return self.waits_at_cap(handover) or (handover.stage == "unsent" and self._is_throttled(handover))

    def _other_parts(self, handover: Handover, *stages: Stage) -> list[Handover]:
        """Of the same array."""
        parts = self._parts.get(job_of(handover.name), {}).values()
        live = (each for each in parts if each is not handover and each.stage in stages)
        return [each for each in live if any(key in self.attempts for key in each.places)]

    def _follows_capped(self, handover: Handover) -> bool:
        return not handover.is_capped and any(each.is_capped for each in self._other_parts(handover, "unsent"))

    def _is_throttled(self, handover: Handover) -> bool:
        """Slurm throttles each part of an array by itself, so together they must not be able to pass the throttle."""
        throttle = handover.job["throttle"]
        if not throttle or not (parts := self._other_parts(handover, "unheard", "sending", "doubted", "sent")):
            return False
        return sum(min(throttle, len(self._attempts_of(each))) for each in (handover, *parts)) > throttle

    async def _halve(self, handover: Handover) -> None:
        """An array may be larger than the cap itself."""
        keys = list(self._attempts_of(handover))
        if handover.job["index"] is not None and len(keys) > 1 and not self._other_parts(handover, "sent"):
            self.take(await self._login.split_off(handover, keys[len(keys) // 2 :]))

    async def _send(self, handover: Handover) -> None:
        if handover.is_capped:
            await self._halve(handover)
        handover.tried_at = time.monotonic()
        wanted = {key: each for key, each in self._attempts_of(handover).items() if not each.is_stopping}
        if not wanted:
            return
        held = any(each.order == "hold" for each in wanted.values())
        await submission.send(self._login, self._settings, handover, list(wanted), held=held)
        if handover.stage != "sending":
            self._after_try(handover)
        for key, attempt in self._attempts_of(handover).items() if handover.stage == "sent" else ():
            attempt.ids, attempt.is_held = [handover.id_of(key)] * (key in wanted), held
            attempt.listed_at = time.time()

    def _after_try(self, handover: Handover) -> None:
        self._listener.changed(self._host, list(handover.places))
        if handover.is_capped:
            self._capped_until = time.monotonic() + self._settings.poll_s
        elif handover.stage in ("unsent", "doubted"):
            self.fail(handover.complaint or "sbatch gave no answer")

    async def _report(self) -> None:
        unrecorded: dict[str, tuple[tuple[str, str], str]] = {}
        for record in await self._login.records(list(self.attempts)) if self.attempts else ():
            key, node = record["key"], record.pop("node")
            attempt, report = self.attempts.get(key), cast(Report, record)
            if attempt is None:
                continue
            if report["state"] == "ended" and (end := attempt.conclude(report)) is not None:
                self._finish(end)
            elif report["state"] != "ended" and attempt.handover and (end_there := attempt.unrecorded_end):
                unrecorded[key] = end_there, attempt.handover.output_of(key)
            elif node is not None and attempt.node is None:
                attempt.node, report["state"] = node, "running"
                self._listener.reported(self._host, report)
                self.stirred.set()
            elif report["state"] == "running" and "metrics" in report:
                self._listener.reported(self._host, report)
        if unrecorded:
            ends, outputs = zip(*unrecorded.values(), strict=True)
            explained = map(commands.explained, ends, await self._login.last_words(list(outputs)))
            await self.settle(dict(zip(unrecorded, explained, strict=True)), even_if_claimed=True)

    def _finish(self, report: Report) -> None:
        attempt = self.attempts.pop(report["key"], None)
        if attempt is not None and attempt.is_asked_after:
            self.ends_asked_after[report["key"]] = report
        self._listener.reported(self._host, report)
        self.stirred.set()

    def fail(self, problem: str) -> None:
        """Nothing more is sent to Slurm until it has answered a query, which is a poll away."""
        if self.outage is None:
            self._polled_at = time.monotonic()
        self._set_outage(f"Slurm cannot be asked: {problem}")

    def _set_outage(self, outage: str | None) -> None:
        if outage != self.outage:
            log.warning("%s: %s", self._host, outage or "Slurm answers again")
            self.outage = outage
            self._listener.changed(self._host, list(self.attempts))
