"""Runs the checks of the host's instances, each in a thread, and tells of every change in what they say."""

from __future__ import annotations

import os
import shlex
import threading
import time
from contextlib import suppress
from functools import partial
from typing import Callable

from ..loop import Loop, in_background
from ..messages import Check, Verdict
from ..records import Folder, Record

_FIRST_PAUSE_S = 0.1
_LONGEST_EAGER_PAUSE_S = 2.0


class Tally:
    """What one check has found so far."""

    def __init__(self, check: Check, has_passed: bool) -> None:
        self.check = check
        self.has_passed = has_passed
        self.is_tried = has_passed and check["is_readiness"]
        self.failures = 0
        self.problem: str | None = None

    def note(self, problem: str | None, age_s: float) -> None:
        self.is_tried, self.problem = True, problem
        if problem is None:
            self.has_passed, self.failures = True, 0
        elif self.counts_failures(age_s):
            self.failures += 1

    def counts_failures(self, age_s: float) -> bool:
        return not self.check["is_readiness"] and (self.has_passed or age_s >= self.check["grace_s"])

    def pause_s(self, age_s: float) -> float:
        """Tries come early only while failures do not count, so they never hasten a kill."""
        interval_s = max(self.check["interval_s"], _FIRST_PAUSE_S)
        if self.failures or self.has_passed:
            return interval_s
        return min(interval_s, max(_FIRST_PAUSE_S, age_s / 5), _LONGEST_EAGER_PAUSE_S)


def judge(key: str, tallies: list[Tally]) -> Verdict:
    health = [each for each in tallies if not each.check["is_readiness"]]
    healthy = True if health and all(each.has_passed for each in health) else None
    fatal = (each.problem for each in health if 0 < each.check["max_failures"] <= each.failures)
    return {
        "key": key,
        "healthy": False if any(each.failures for each in health) else healthy,
        "ready": all(each.has_passed for each in tallies if each.check["is_readiness"]),
        "failure": next(fatal, None),
    }


class _Watch:
    def __init__(self, record: Record, tallies: list[Tally]) -> None:
        self.record = record
        self.tallies = tallies
        self.began = time.monotonic() - max(0.0, time.time() - record["started"])
        self.over = threading.Event()
        self.told: Verdict | None = None

    def age_s(self) -> float:
        return time.monotonic() - self.began


class Health:
    def __init__(self, loop: Loop, folder: Folder, login_env: dict[str, str], tell: Callable[[Verdict], None]) -> None:
        self._loop = loop
        self._folder = folder
        self._login_env = login_env
        self._tell = tell
        self._watches: dict[str, _Watch] = {}

    def follow(self, record: Record) -> None:
        """Begin or end an attempt's checks, as its state asks."""
        key = record["key"]
        if record["state"] == "ended" and key in self._watches:
            self._watches.pop(key).over.set()
        elif record["state"] == "running" and record.get("checks") and key not in self._watches:
            tallies = [Tally(each, os.path.exists(self._mark(key, n))) for n, each in enumerate(record["checks"])]
            watch = self._watches[key] = _Watch(record, tallies)
            for number in range(len(tallies)):
                in_background(partial(self._keep_trying, watch, number))

    def tell_again(self, keys: list[str]) -> None:
        for watch in filter(None, map(self._watches.get, keys)):
            if watch.told:
                self._tell(watch.told)

    def _mark(self, key: str, number: int) -> str:
        """It tells the next runner that the check has passed, which ends its grace period."""
        return self._folder.attempt(key, f"passed{number}")

    def _keep_trying(self, watch: _Watch, number: int) -> None:
        from .probes import probe  # Most runners never check anything.

        tally, record = watch.tallies[number], watch.record
        check, env = tally.check, {**self._login_env, **record["check_env"]}
        if "container_entry" in record:
            check = {**check, "command": shlex.join([*record["container_entry"], "/bin/sh", "-c", check["command"]])}
        pause_s = check["delay_s"] - watch.age_s()
        while not watch.over.wait(max(0.0, pause_s)):
            if not (check["is_readiness"] and tally.has_passed):
                age_s = watch.age_s()
                problem = probe(check, record["workdir"], env)
                if problem is None and not tally.has_passed:
                    with suppress(OSError), open(self._mark(record["key"], number), "w"):
                        pass
                tally.note(problem, age_s)
            self._loop.post(partial(self._review, watch))
            if check["is_readiness"] and tally.has_passed:
                return
            pause_s = tally.pause_s(watch.age_s())

    def _review(self, watch: _Watch) -> None:
        verdict = judge(watch.record["key"], watch.tallies)
        # After an adoption, a pass from before says nothing of the present.
        is_stale = verdict["healthy"] and not all(each.is_tried or not each.has_passed for each in watch.tallies)
        if verdict != watch.told and not is_stale and not watch.over.is_set():
            watch.told = verdict
            self._tell(verdict)
