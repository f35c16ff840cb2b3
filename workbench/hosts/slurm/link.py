"""The link to a Slurm login node. It takes the same orders as any link, and turns them into Slurm's commands."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from workbench.core.config import HostConfig
from workbench.core.errors import Refused, WorkbenchError
from workbench.hosts.link import HostLink
from workbench.hosts.listener import LinkListener
from workbench.hosts.slurm import commands
from workbench.hosts.slurm.commands import Entry, Node
from workbench.hosts.slurm.handover import Handover, stored_form
from workbench.runner.messages import Launch, Outcome, Report
from workbench.runner.records import job_of

COMMAND_S = 90.0
RECORDS_S = 0.2, 5.0
"""Reading records costs Slurm nothing. The pause grows from the first to the second while all is quiet."""
NODES_EVERY_POLLS = 4
KILLED = (128 + 9, 128 + 15)

log = logging.getLogger(__name__)


@dataclass
class Attempt:
    handover: Handover | None = None
    """None while its files are on their way."""
    state: str = "starting"
    entry: Entry | None = None
    node: str | None = None
    absences: int = 0
    is_stopping: bool = False
    orders: str | None = None
    """The word for scancel or scontrol that Slurm has yet to hear."""


class SlurmLink(HostLink):
    def __init__(
        self, config: HostConfig, store_id: str, listener: LinkListener, content_path: Callable[[str], Path]
    ) -> None:
        super().__init__(config, store_id, listener, content_path)
        assert config.slurm is not None
        self._settings = config.slurm
        self.nodes: list[Node] = []
        self.outage: str | None = None
        self._attempts: dict[str, Attempt] = {}
        self._new: dict[str, list[Launch]] = {}
        self._work: set[asyncio.Task[None]] = set()
        self._stirred = asyncio.Event()
        self._polled_at = self._polls = 0.0

    # Orders

    def launch(self, launch: Launch) -> None:
        known = self._attempts.get(launch["key"])
        if self.connected and known is None:
            self._attempts[launch["key"]] = Attempt()
            if not self._new:  # The launches of one round arrive together, and those of one job go as one.
                self._in_background(self._hand_over_new())
            self._new.setdefault(job_of(launch["key"]), []).append(launch)

    def stop(self, key: str, grace_s: float) -> None:
        attempt = self._attempts.setdefault(key, Attempt())
        attempt.is_stopping, attempt.orders = True, "cancel"
        self._stirred.set()

    def set_held(self, key: str, held: bool) -> None:
        if (attempt := self._attempts.get(key)) is not None and not attempt.is_stopping:
            attempt.orders = "uhold" if held else "release"
            self._stirred.set()

    def set_time_limit(self, key: str, time_s: float | None) -> None:
        """A limit cannot change once the job is handed over."""

    async def reports(self, keys: list[str]) -> list[Report]:
        """`unknown` only for an attempt that was never handed over. Ends follow, once Slurm has had its say on them."""
        await self._recall(keys)
        states = {report["key"]: report["state"] for report in await self._records(keys)}
        for key in keys:
            if states[key] != "unknown":
                self._attempts.setdefault(key, Attempt())
        self._stirred.set()
        return [{"key": key, "state": "starting" if key in self._attempts else "unknown"} for key in keys]

    def standing(self, key: str) -> tuple[str | None, int | None]:
        """In words, how an attempt stands with Slurm, and when Slurm expects it to start."""
        attempt = self._attempts.get(key)
        if attempt is None or attempt.handover is None or attempt.handover.slurm_id is None:
            return self.outage or "on its way to Slurm", None
        job, entry = f"Slurm job {attempt.handover.id_of(key)}", attempt.entry
        if attempt.state == "running":
            return f"{job} on {attempt.node}" + (", suspended" if entry and entry.state == "SUSPENDED" else ""), None
        if self.outage or entry is None or entry.reason == "None":
            return self.outage or f"{job} is queued", entry.start if entry else None
        return f"{job} waits: {entry.reason}", entry.start

    def is_with_slurm(self, key: str) -> bool:
        """False only while there may yet be a refusal to hear of."""
        attempt = self._attempts.get(key)
        return attempt is None or self.outage is not None or bool(attempt.handover and attempt.handover.slurm_id)

    # One session

    def _session_began(self) -> None:
        self._attempts, self._new = {}, {}
        self._in_background(self._attend())

    def _session_ended(self) -> None:
        for task in self._work:
            task.cancel()

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.get_running_loop().create_task(work)
        self._work.add(task)
        task.add_done_callback(self._work.discard)

    async def _hand_over_new(self) -> None:
        new, self._new = self._new, {}
        for launches in new.values():
            self._in_background(self._hand_over(launches))

    async def _hand_over(self, launches: list[Launch]) -> None:
        keys = [launch["key"] for launch in launches]
        try:
            await self._recall(keys)  # A launch may be repeated before the reports are in.
            launches = [each for each in launches if (found := self._attempts.get(each["key"])) and not found.handover]
            if launches:
                if manifest := launches[0].get("manifest"):
                    await self.upload(manifest, lambda *sent: self._listener.staging(self.config.name, keys[0], *sent))
                name, stored = launches[0]["key"], stored_form(launches)
                where, _ = await self._call({"op": "hand_over", "name": name, "handover": stored}, COMMAND_S)
                self._track(Handover.from_stored(name, stored, where), keys)
        except Refused as error:
            with suppress(WorkbenchError):
                await self._settle(dict.fromkeys(keys, ("launch_failed", str(error))), even_if_claimed=False)
        except WorkbenchError:
            if self._session is not None:  # A new link makes the controller ask again.
                await self._session.close()
        self._stirred.set()

    async def _recall(self, keys: list[str]) -> None:
        found, _ = await self._call({"op": "handovers", "keys": keys}, COMMAND_S)
        for each in found:
            self._track(Handover.from_stored(each["name"], each.pop("handover"), each), keys)

    def _track(self, handover: Handover, keys: list[str]) -> None:
        known = (attempt.handover for attempt in self._attempts.values() if attempt.handover)
        handover = next((each for each in known if each.name == handover.name), handover)
        for key in handover.places.keys() & keys:
            self._attempts.setdefault(key, Attempt()).handover = handover

    async def _attend(self) -> None:
        with suppress(WorkbenchError):
            await self.look_at_nodes()
        pause_s = RECORDS_S[0]
        while True:
            self._stirred.clear()
            try:
                has_news = await self._round()
            except WorkbenchError as error:
                has_news = False
                self._set_outage(f"Slurm cannot be asked: {error}")
            pause_s = RECORDS_S[0] if has_news else min(pause_s * 1.3, RECORDS_S[1], self._settings.poll_s)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause_s if self._attempts else None):
                    await self._stirred.wait()
                pause_s = RECORDS_S[0]

    async def _round(self) -> bool:
        if not self._attempts:
            return False
        await self._prevent_starts()
        is_due = time.monotonic() >= self._polled_at + self._settings.poll_s
        if is_due or self.outage is None:
            self._polled_at = time.monotonic() if self.outage else self._polled_at
            await self._submit_waiting(may_ask=is_due)
            await self._pass_on_orders()
        if is_due and any(each.handover and each.handover.slurm_id for each in self._attempts.values()):
            await self._look_at_queue()
        return await self._report()

    # Submitting

    async def _submit_waiting(self, *, may_ask: bool) -> None:
        handovers = {each.handover.name: each.handover for each in self._attempts.values() if each.handover}
        for handover in handovers.values():
            if handover.slurm_id is None:
                await self._submit(handover, may_ask)

    async def _submit(self, handover: Handover, may_ask: bool) -> None:
        """A new try is made only when every earlier one is known to have left nothing in Slurm."""
        while handover.slurm_id is None and await self._try(handover, None):
            pass
        keys = [key for key in handover.places if key in self._attempts and not self._attempts[key].is_stopping]
        if handover.slurm_id is None and handover.last_outcome and not commands.refusal(handover.last_outcome):
            if not may_ask:
                return
            await self._find_again(handover)
        if (
            handover.slurm_id is None
            and keys
            and not (handover.last_outcome and commands.refusal(handover.last_outcome))
        ):
            places = [handover.places[key] for key in keys]
            await self._try(
                handover,
                commands.sbatch_words(self._settings, handover.name, handover.job, places, handover.where["output"]),
            )
        if handover.slurm_id is None and handover.last_outcome is not None:
            if refusal := commands.refusal(handover.last_outcome):
                await self._settle(
                    dict.fromkeys(keys, ("failed_elsewhere", f"Slurm refused it: {refusal}")), even_if_claimed=False
                )
            elif keys:
                self._polled_at = time.monotonic()
                raise Refused(commands.said(handover.last_outcome) or "sbatch gave no answer")

    async def _try(self, handover: Handover, words: list[str] | None) -> bool:
        """Make the next try, or without `words` hear how it went if it was made before."""
        script = commands.batch_script(
            self._settings, handover.name, handover.job, handover.where["root"], handover.where["runner"]
        )
        call = {"op": "run_once", "name": f"{handover.name}.try{handover.tries + 1}", "words": words, "input": script}
        outcome, _ = await self._call(call | {"wait_s": COMMAND_S}, 3 * COMMAND_S)
        if outcome is not None:
            handover.tries, handover.last_outcome = handover.tries + 1, outcome
            handover.slurm_id, handover.known_since = commands.submitted_id(outcome), time.monotonic()
            self._listener.changed(self.config.name, list(handover.places))
        return outcome is not None

    async def _find_again(self, handover: Handover) -> None:
        for slurm_id, entry in (await self._queue()).items():
            if entry.comment == commands.COMMENT + handover.name:
                handover.slurm_id = slurm_id.partition("_")[0]
        if handover.slurm_id is None and any(each.get("node") for each in await self._records(list(handover.places))):
            handover.slurm_id = "unknown"  # It ran, and Slurm has forgotten it since.

    # Watching

    async def _prevent_starts(self) -> None:
        stopping = [key for key, each in self._attempts.items() if each.orders == "cancel" and each.state == "starting"]
        if stopping:
            await self._settle(dict.fromkeys(stopping, ("stopped", None)), even_if_claimed=False)

    async def _pass_on_orders(self) -> None:
        for order, words in (
            ("cancel", ["scancel"]),
            ("uhold", ["scontrol", "uhold"]),
            ("release", ["scontrol", "release"]),
        ):
            told = {
                key: each
                for key, each in self._attempts.items()
                if each.orders == order and each.handover and each.handover.slurm_id
            }
            ids = list(dict.fromkeys(each.handover.id_of(key) for key, each in told.items() if each.handover))
            if ids:
                outcome = await self._run([*words, *(ids if order == "cancel" else [",".join(ids)])])
                if commands.is_outage(outcome):
                    raise Refused(commands.said(outcome))
            for attempt in told.values():
                attempt.orders = None if attempt.orders == order else attempt.orders

    async def _queue(self) -> dict[str, Entry]:
        self._polled_at = time.monotonic()
        outcome = await self._run(commands.QUEUE)
        if outcome["status"]:
            raise Refused(commands.said(outcome) or "squeue failed")
        self._set_outage(None)
        return commands.parse_queue(outcome["out"])

    async def _look_at_queue(self) -> None:
        began, changed = time.monotonic(), []
        queue = await self._queue()
        for key, attempt in self._attempts.items():
            handover = attempt.handover
            if handover is not None and handover.slurm_id is not None and handover.known_since <= began:
                entry = queue.get(handover.id_of(key))
                attempt.absences = 0 if entry is not None and entry.end is None else attempt.absences + 1
                if entry is not None and entry != attempt.entry:
                    attempt.entry = entry
                    changed.append(key)
        self._polls += 1
        if self._polls % NODES_EVERY_POLLS == 0:
            await self.look_at_nodes()
        self._listener.changed(self.config.name, changed)

    async def look_at_nodes(self) -> None:
        partition = self._settings.partition
        try:
            outcome = await self._run([*commands.NODES, *([f"--partition={partition}"] if partition else [])])
        except Refused as error:
            outcome = {"out": "", "err": f"{error}. Slurm's commands must be on the login shell's PATH", "status": 127}
        self.nodes = self.nodes if outcome["status"] else commands.parse_nodes(outcome["out"])
        problem = commands.said(outcome) or f"Slurm has no nodes in partition {partition}"
        self.warnings = self.facts()["warnings"] + [problem] * (not self.nodes)
        self._listener.changed(self.config.name, [])

    async def _report(self) -> bool:
        has_news, unrecorded = False, {}
        for record in await self._records(list(self._attempts)):
            key, attempt = record["key"], self._attempts[record["key"]]
            attempt.node = record.pop("node")
            report = cast(Report, record)
            verdict = _verdict(attempt)
            if report["state"] == "ended" and _is_final(attempt, report, verdict):
                del self._attempts[key]
            elif report["state"] != "ended" and verdict is not None and attempt.absences > 1:
                unrecorded[key] = verdict  # It had one more look, since a record may be slow to cross a network disk.
                continue
            elif report["state"] == "unknown" or attempt.state == "running":
                continue
            else:
                attempt.state = report["state"] = "running"
            has_news = True
            self._listener.reported(self.config.name, report)
        if unrecorded:
            await self._settle(unrecorded, even_if_claimed=True)
        return has_news or bool(unrecorded)

    async def _records(self, keys: list[str]) -> list[dict[str, Any]]:
        records: list[dict[str, Any]] = (await self._call({"op": "records", "keys": keys}, COMMAND_S))[0]
        return records

    async def _settle(self, ends: dict[str, Any], *, even_if_claimed: bool) -> None:
        await self._call({"op": "settle", "ends": ends, "even_if_claimed": even_if_claimed}, COMMAND_S)

    async def _run(self, words: list[str]) -> Outcome:
        call = {
            "op": "run",
            "words": words,
            "env": commands.PLAIN_ANSWERS,
            "without": commands.USERS_DEFAULTS,
            "wait_s": COMMAND_S,
        }
        outcome: Outcome = (await self._call(call, 2 * COMMAND_S))[0]
        return outcome

    def _set_outage(self, outage: str | None) -> None:
        if outage != self.outage:
            log.warning("%s: %s", self.config.name, outage or "Slurm answers again")
            self.outage = outage
            self._listener.changed(self.config.name, list(self._attempts))


def _verdict(attempt: Attempt) -> tuple[str, str] | None:
    """How it ended according to Slurm, if it has."""
    if not attempt.absences:
        return None
    if attempt.is_stopping:
        return "stopped", "cancelled"
    return (attempt.entry.end if attempt.entry else None) or commands.FORGOTTEN


def _is_final(attempt: Attempt, report: Report, verdict: tuple[str, str] | None) -> bool:
    """A guest that was signalled cannot know why, so that end waits for Slurm's word, and takes its cause from it."""
    if attempt.is_stopping:
        return attempt.orders is None or attempt.handover is None or attempt.handover.slurm_id is None
    was_signalled = report["cause"] == "stopped" or (report["cause"] == "exited" and report["exit_code"] in KILLED)
    if not was_signalled or attempt.handover is None:
        return True
    if verdict is not None and verdict[0] != "failed_elsewhere":
        report["cause"], report["detail"] = verdict
    elif verdict is not None and report["cause"] == "stopped":
        report["cause"], report["detail"] = "failed_elsewhere", "it was sent SIGTERM on its node"
    return verdict is not None
