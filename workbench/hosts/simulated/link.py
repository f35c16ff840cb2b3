"""The `simulated` transport: a link with no host behind it. Its tasks are timers."""

import asyncio
import math
import os
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from workbench.hosts.link import HostLink
from workbench.hosts.listener import LinkListener
from workbench.hosts.results import Part
from workbench.hosts.session import CALL_S
from workbench.hosts.simulated.fake_load import FakeLoad, facts_of, gpu_survey, sample_of
from workbench.hosts.simulated.fake_metrics import made_up_metrics
from workbench.model.cluster import HostConfig
from workbench.model.errors import Refused
from workbench.runner.frames import Message
from workbench.runner.messages import Launch, LogPiece, Report, Results

SAMPLE_S = 5.0
QUIET_SURVEY_S = 30.0
"""Between the surveys of a host whose GPUs no task has."""

_EMPTY_ANSWERS: dict[str, Any] = {
    "has_checkpoint": True,
    "read_checkpoint": [],
    "survey": {"jobs": [], "instances": [], "content": []},
    "clear": {"freed_bytes": 0, "problems": []},
    "sees_file": True,
}


class SimulatedLink(HostLink):
    """It keeps only live attempts, and nothing on disk: after a restart, `recall` tells it what was running."""

    def __init__(
        self, config: HostConfig, store_id: str, listener: LinkListener, content_path: Callable[[str], Path]
    ) -> None:
        super().__init__(config, store_id, listener, content_path)
        self._loop = asyncio.get_running_loop()
        self._live: dict[str, FakeLoad] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._ends: dict[str, asyncio.Event] = {}
        """For each attempt whose log someone is waiting on."""
        self._beat: asyncio.Handle | None = None
        self._survey_at = 0.0

    @property
    def connected(self) -> bool:
        return self._facts is not None and not self._closed

    def start(self) -> None:
        if self._beat is None and not self._closed:
            self._beat = self._loop.call_soon(self._connect)

    async def attempt(self) -> None:
        self.start()
        await asyncio.sleep(0)

    async def close(self) -> None:
        self._closed, self._reason = True, "the link was closed"
        for timer in filter(None, (self._beat, *self._timers.values())):
            timer.cancel()
        for end in self._ends.values():
            end.set()

    def launch(self, launch: Launch) -> None:
        if self.connected:
            self.recall(launch, age_s=0, used_s=0, suspended=False)
            self._announce(self._report(launch["key"]))

    def recall(self, launch: Launch, *, age_s: float, used_s: float, suspended: bool) -> None:
        """Take on an attempt that started `age_s` ago and has run for `used_s`, unless it is known."""
        key, now = launch["key"], self._loop.time()
        if key not in self._live:
            self._live[key] = FakeLoad.of(launch, now - age_s, used_s, None if suspended else now)
            self._plan_end(key)
            if "checks" in launch:
                verdict = {"key": key, "healthy": True if launch["checks"] else None, "ready": True, "failure": None}
                self._loop.call_later(0.1, self._heard, {"op": "checked", "verdict": verdict})

    async def upload(self, manifest: str, progress: Callable[[int, int], None], lacking: str | None = None) -> None:
        """Nothing is copied."""

    async def list_results(self, keys: list[str], patterns: list[str], manifest: str | None) -> list[Results]:
        return [{"files": []} for _ in keys]

    async def read_results(
        self, parts: Sequence[Part], manifest: str | None, as_hashes: bool = False
    ) -> list[bytes | str]:
        return [f"{self.config.name} is simulated, and has no files" for _ in parts]

    async def reports(self, keys: list[str]) -> list[Report]:
        return [self._report(key) for key in keys]

    def _give(self, order: Message) -> None:
        key, kind = order["key"], order["op"]
        if not self.connected:
            return
        if kind == "fail":
            self._end(key, "launch_failed", None, order["detail"])
        elif kind in ("stop", "checkpoint"):
            self._end(key, *(("stopped", 143) if kind == "stop" else ("checkpointed", 0)))
        elif (attempt := self._live.get(key)) is not None:
            if kind == "limit":
                attempt.limit_s = order["time_s"]
            else:
                attempt.set_running(kind == "resume", self._loop.time())
                self._announce(self._report(key))
            self._plan_end(key)

    async def _call(self, message: Message, deadline_s: float = CALL_S, blob: bytes = b"") -> tuple[Any, bytes]:
        if not self.connected:
            raise self._unreachable()
        if message["op"] == "read_log":
            return await self._read_log(message)
        if message["op"] == "free_port":
            return random.randrange(20_000, 30_000), b""
        if message["op"] not in _EMPTY_ANSWERS:
            raise Refused(f"{self.config.name} is simulated, so it has no files or processes.")
        return _EMPTY_ANSWERS[message["op"]], b""

    async def _read_log(self, call: Message) -> tuple[LogPiece, bytes]:
        key, line = call["key"], f"This task is simulated: nothing runs on {self.config.name}.\n"
        text = line.encode() if call["stream"] == "stdout" else b""
        offset = min(call["offset"], len(text)) if call["offset"] >= 0 else max(0, len(text) + call["offset"])
        if offset == len(text) and call["wait_s"] and key in self._live:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ends.setdefault(key, asyncio.Event()).wait(), call["wait_s"])
        piece: LogPiece = {"offset": offset, "size": len(text), "ended": key not in self._live}
        return piece, text[offset : offset + call["limit"]]

    def _connect(self) -> None:
        facts = self._facts = facts_of(self.config, os.getpid())
        self._tell(lambda: self._listener.connected(self.config.name, facts))
        self._measure()

    def _measure(self) -> None:
        # All hosts measure at the same instants, so that the controller wakes once for the lot.
        self._beat = self._loop.call_at((round(self._loop.time() / SAMPLE_S) + 1) * SAMPLE_S, self._measure)
        now, gpus_are_busy = self._loop.time(), any(attempt.gpus for attempt in self._live.values())
        if self.config.gpus and (gpus_are_busy or now >= self._survey_at):
            self._survey_at = now if gpus_are_busy else now + QUIET_SURVEY_S - 1
            self._heard({"op": "gpus", "survey": gpu_survey(self.config, self._live.values())})
        self._heard({"op": "sample", "sample": sample_of(self.facts(), self._live, now)})
        for key in [key for key, attempt in self._live.items() if attempt.parameters]:
            self._announce(self._report(key))

    def _plan_end(self, key: str) -> None:
        if key in self._timers:
            self._timers.pop(key).cancel()
        at, cause, exit_code = self._live[key].ending()
        if at < math.inf:
            self._timers[key] = self._loop.call_at(at, self._end, key, cause, exit_code, None, at)

    def _end(
        self, key: str, cause: str, exit_code: int | None, detail: str | None = None, at: float | None = None
    ) -> None:
        report = self._report(key)
        if (attempt := self._live.pop(key, None)) is None:
            exit_code = None
        else:
            report["used"] = attempt.totals(self._loop.time() if at is None else at)
        if key in self._timers:
            self._timers.pop(key).cancel()
        ago_s = 0 if at is None else max(0, self._loop.time() - at)
        report |= {"state": "ended", "ended_ago_s": ago_s, "exit_code": exit_code, "cause": cause, "detail": detail}
        self._announce(report)
        if key in self._ends:
            self._ends.pop(key).set()

    def _report(self, key: str) -> Report:
        if (attempt := self._live.get(key)) is None:
            return {"key": key, "state": "unknown"}
        state = "suspended" if attempt.running_since is None else "running"
        report: Report = {"key": key, "state": state, "started_ago_s": self._loop.time() - attempt.started_at}
        if attempt.parameters:  # A timer may fire a hair early, which must not cost the last step.
            done = (attempt.ran_s(self._loop.time()) + 0.01) / max(0.01, attempt.length_s)
            report["metrics"] = made_up_metrics(attempt.parameters, done)
        return report

    def _announce(self, report: Report) -> None:
        # An order comes in the middle of a round, which must end before its report starts the next.
        self._loop.call_soon(self._heard, {"op": "report", "report": report})
