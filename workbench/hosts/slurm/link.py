"""The link to a Slurm login node. It takes the same orders as any link, and leaves them for its watch to carry out."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from pathlib import Path
from typing import Any

from workbench.hosts.link import HostLink
from workbench.hosts.listener import LinkListener
from workbench.hosts.slurm import commands
from workbench.hosts.slurm.attempt import Attempt
from workbench.hosts.slurm.commands import Node
from workbench.hosts.slurm.login import Login
from workbench.hosts.slurm.watch import Watch
from workbench.hosts.staging import EVERYTHING
from workbench.model.cluster import HostConfig
from workbench.model.errors import Refused, WorkbenchError
from workbench.runner.messages import Launch, Report
from workbench.runner.records import job_of


class SlurmLink(HostLink):
    def __init__(
        self, config: HostConfig, store_id: str, listener: LinkListener, content_path: Callable[[str], Path]
    ) -> None:
        super().__init__(config, store_id, listener, content_path)
        assert config.slurm is not None
        self._settings = config.slurm
        self.nodes: list[Node] = []
        self._login = Login(self._call)
        self._watch = self._new_watch()
        self._new: dict[str, list[Launch]] = {}
        self._work: set[asyncio.Task[None]] = set()

    @property
    def outage(self) -> str | None:
        return self._watch.outage

    def launch(self, launch: Launch) -> None:
        if self.connected and launch["key"] not in self._watch.attempts:
            self._watch.attempts[launch["key"]] = Attempt(order="hold" if launch["delegation"]["held"] else None)
            if not self._new:  # The launches of one round arrive together, and those of one job go as one.
                self._in_background(self._hand_over_new())
            self._new.setdefault(job_of(launch["key"]), []).append(launch)

    def stop(self, key: str, grace_s: float) -> None:
        if key in self._watch.ends_asked_after:
            return
        attempt = self._watch.attempts.setdefault(key, Attempt())
        if not attempt.is_stopping:
            attempt.is_stopping, attempt.order = True, "cancel"
            self._watch.stirred.set()

    def set_held(self, key: str, held: bool) -> None:
        if (attempt := self._watch.attempts.get(key)) is not None and not attempt.is_stopping:
            attempt.order = "hold" if held else "release"
            self._watch.stirred.set()

    def set_time_limit(self, key: str, time_s: float | None) -> None:
        """A limit cannot change once the job is handed over."""

    async def reports(self, keys: list[str]) -> list[Report]:
        """`unknown` only for an attempt that was never handed over. Ends follow, once Slurm has had its say on them.

        Whoever asks again after an attempt that is being stopped hears of its end here too.
        """
        watch = self._watch
        for key in watch.attempts.keys() & keys:
            watch.attempts[key].is_asked_after = watch.attempts[key].is_stopping
        sought = [key for key in keys if key not in watch.ends_asked_after]
        recorded = {each["key"] for each in await self._login.records(sought) if each["state"] != "unknown"}
        for key in recorded:
            watch.attempts.setdefault(key, Attempt())
        await watch.recall(sought)
        for key in await self._login.begun([key for key in sought if key not in recorded]):
            watch.follow_unrecorded(key)
        for key in watch.attempts.keys() & keys:
            watch.attempts[key].node = None  # So that its start is reported again.
        watch.stirred.set()
        known = watch.attempts.keys() | recorded
        return [
            watch.ends_asked_after.get(key) or {"key": key, "state": "starting" if key in known else "unknown"}
            for key in keys
        ]

    def without_record(self, key: str) -> Report:
        self._watch.follow_unrecorded(key)
        return {"key": key, "state": "starting"}

    def standing(self, key: str) -> tuple[str | None, int | None]:
        """In words, how an attempt stands with Slurm, and when Slurm expects it to start."""
        attempt = self._watch.attempts.get(key)
        if attempt is not None and attempt.handover is not None and self._watch.waits_at_cap(attempt.handover):
            return self.outage or "it waits here, at Slurm's limit on submitted jobs", None
        if attempt is None or attempt.handover is None or not (attempt.entry or attempt.handover.slurm_id):
            return self.outage or "on its way to Slurm", None
        entry = attempt.entry
        job = f"Slurm job {entry.id if entry else attempt.handover.id_of(key)}"
        if attempt.node is not None:
            return f"{job} on {attempt.node}" + (", suspended" if entry and entry.state == "SUSPENDED" else ""), None
        if self.outage or entry is None or entry.reason == "None":
            return self.outage or f"{job} is queued", entry.start if entry else None
        return f"{job} waits: {entry.reason}", entry.start

    def is_with_slurm(self, key: str) -> bool:
        """False only while there may yet be a refusal to hear of."""
        attempt = self._watch.attempts.get(key)
        if attempt is None or self.outage is not None:
            return True
        handover = attempt.handover
        return handover is not None and (handover.stage == "sent" or self._watch.has_to_wait(handover))

    async def look_at_nodes(self) -> None:
        partition = self._settings.partition
        try:
            outcome = await self._login.run([*commands.NODES, *([f"--partition={partition}"] if partition else [])])
        except Refused as error:
            outcome = {"out": "", "err": f"{error}. Slurm's commands must be on the login shell's PATH", "status": 127}
        self.nodes = self.nodes if outcome["status"] else commands.parse_nodes(outcome["out"])
        problem = commands.said(outcome) or f"Slurm has no nodes in partition {partition}"
        self.warnings = self.facts()["warnings"] + [problem] * bool(outcome["status"] or not self.nodes)
        self._listener.changed(self.config.name, [])

    def _new_watch(self) -> Watch:
        return Watch(self.config.name, self._settings, self._login, self._listener, self.look_at_nodes)

    def _session_began(self) -> None:
        self._login.known_limits = None
        self._watch, self._new = self._new_watch(), {}
        self._in_background(self._watch.run())

    def _session_ended(self) -> None:
        for task in self._work:
            task.cancel()

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.get_running_loop().create_task(work)
        self._work.add(task)
        task.add_done_callback(self._work.discard)

    async def _hand_over_new(self) -> None:
        new, self._new = self._new, {}
        try:
            await self._watch.recall([each["key"] for launches in new.values() for each in launches])
            await asyncio.gather(*map(self._hand_over, new.values()))
        except WorkbenchError:
            if self._session is not None:  # A new link makes the controller ask again.
                await self._session.close()

    async def _hand_over(self, launches: list[Launch]) -> None:
        attempts = self._watch.attempts
        # A launch may be repeated before the reports are in.
        launches = [each for each in launches if (found := attempts.get(each["key"])) and not found.handover]
        keys = [launch["key"] for launch in launches]
        try:
            if launches and (manifest := launches[0].get("manifest")):
                progress = partial(self._listener.staging, self.config.name, keys[0])
                await self.upload(manifest, progress, EVERYTHING)
            is_array = bool(launches) and launches[0]["delegation"]["index"] is not None
            limits = await self._limits(keys) if is_array else commands.Limits()
            size = limits.array_tasks if is_array else len(launches) or 1
            for first in range(0, len(launches), size):
                part = keys[first : first + size]
                if any(key in attempts and not attempts[key].is_stopping for key in part):
                    self._watch.take(await self._login.hand_over(launches[first : first + size], limits))
        except Refused as error:
            left = [key for key in keys if key in attempts and not attempts[key].handover]
            await self._watch.settle(dict.fromkeys(left, ("launch_failed", str(error))))
        self._watch.stirred.set()

    async def _limits(self, keys: list[str]) -> commands.Limits:
        """Wait for them while any of these attempts is left."""
        while (limits := await self._login.limits()) is None and self._watch.attempts.keys() & keys:
            self._watch.fail("scontrol got no answer")
            await asyncio.sleep(self._settings.poll_s)
        return limits or commands.Limits()
