"""The runner on another scheduler's login node. It keeps tasks' files and runs that scheduler's commands.

Tasks run as guests on that scheduler's nodes, which see this folder too. All that is known of them is in their records.
"""

from __future__ import annotations

import fcntl
import json
import os
import subprocess
import time
from contextlib import suppress
from typing import Any

from . import facts
from .content import ContentStore
from .frames import Message
from .loop import Peer, in_background
from .messages import Outcome
from .records import Folder, Record, ending, job_of, to_report
from .server import HEARTBEAT_S, Server, Work, greet

_BATCH = "handover"


class LoginServer(Server):
    def __init__(self, folder: Folder, content: ContentStore, login_env: dict[str, str]) -> None:
        super().__init__(folder, content, login_env)
        self._env = login_env

    def run(self, warnings: list[str]) -> None:
        sampler = facts.Sampler()
        greet({"step": "ready", "facts": facts.discover(self._folder.root, warnings, {"devices": [], "problem": None})})
        self._link = Peer(self._loop, 0, 1, self._receive, self._hang_up)
        in_background(self._store_uploads)
        beat_at = time.monotonic()
        while self._link:
            if time.monotonic() >= beat_at:
                beat_at = time.monotonic() + HEARTBEAT_S
                self._send({"op": "sample", "sample": sampler.sample()})
            self._loop.turn(beat_at - time.monotonic())

    def _record(self, key: str) -> Record:
        record = self._folder.read(key) or {"key": key, "state": "unknown"}
        if record["state"] == "starting" and "claimed" in record:
            record.update(state="running", started=record["claimed"])
        return record

    def _prepare(self, call: Message) -> Work:
        errands = {
            "records": lambda: self._records(call["keys"]),
            "settle": lambda: self._settle(call["ends"], call["even_if_claimed"]),
            "hand_over": lambda: self._hand_over(call["name"], call["handover"]),
            "handovers": lambda: self._handovers(call["keys"]),
            "run": lambda: self._run(call["words"], call["env"], tuple(call["without"]), call["wait_s"]),
            "run_once": lambda: self._run_once(call["name"], call["words"], call["input"], call["wait_s"]),
        }
        errand: Any = errands.get(call["op"])
        return (lambda: (errand(), b"")) if errand else super()._prepare(call)

    def _records(self, keys: list[str]) -> list[dict[str, Any]]:
        records = [self._record(key) for key in keys]
        for record in records:
            waiting = self._ends.get(record["key"])
            if waiting and record["state"] == "ended":
                waiting.set()
        return [{**to_report(record), "node": record.get("node")} for record in records]

    def _settle(self, ends: dict[str, list[str | None]], even_if_claimed: bool) -> None:
        """Write the end of attempts that cannot do so themselves. One that was not claimed never starts."""
        for key, (cause, detail) in ends.items():
            end = ending(str(cause), detail=detail)
            try:
                self._folder.claim({"key": key, **end})
            except FileExistsError:
                record = self._record(key)
                if even_if_claimed and record["state"] != "ended":
                    self._folder.write_end(key, {**end, "started": record.get("started")})

    def _hand_over(self, name: str, handover: Message) -> dict[str, str]:
        """Store what guests need, whole or not at all. Return where they find the runner."""
        path = self._folder.attempt(name, _BATCH)
        with open(f"{path}.partial", "w", encoding="utf-8") as file:
            json.dump(handover, file)
            file.flush()
            os.fsync(file.fileno())
        os.rename(f"{path}.partial", path)
        return self._places(name)

    def _handovers(self, keys: list[str]) -> list[dict[str, Any]]:
        """Those of the jobs that these attempts belong to."""
        jobs, found = {job_of(key) for key in keys}, []
        for file_name in os.listdir(f"{self._folder.root}/attempts"):
            name, _, part = file_name.rpartition(".")
            if part == _BATCH and job_of(name) in jobs:
                found.append({"name": name, "handover": read_handover(self._folder, name), **self._places(name)})
        return found

    def _places(self, name: str) -> dict[str, str]:
        runner = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
        return {"root": self._folder.root, "runner": runner, "output": self._folder.attempt(name, "output")}

    def _run(self, words: list[str], env: dict[str, str], without: tuple[str, ...], wait_s: float) -> Outcome:
        kept = {name: value for name, value in self._env.items() if not name.startswith(without)}
        try:
            done = subprocess.run(
                words,
                env={**kept, **env},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=wait_s,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise ValueError(f"{words[0]} did not answer within {wait_s:.0f} s") from None
        return {
            "out": done.stdout.decode(errors="replace"),
            "err": done.stderr.decode(errors="replace"),
            "status": done.returncode,
        }

    def _run_once(self, name: str, words: list[str] | None, text: str, wait_s: float) -> Outcome | None:
        """What the program run under this name said. Without `words`, None if there was none.

        It writes straight to files and inherits their lock, so a later runner waits for it and hears its answer.
        """
        paths = [self._folder.attempt(name, part) for part in ("out", "err")]
        if not os.path.exists(paths[0]):
            if words is None:
                return None
            self._start(words, text, paths, wait_s)
        deadline = time.monotonic() + wait_s
        with open(paths[0], "rb") as out, open(paths[1], "a+b") as err:
            while not _is_free(out.fileno()):
                if time.monotonic() > deadline:
                    raise ValueError("an earlier submission has not finished yet")
                time.sleep(0.05)
            err.seek(0)
            return {
                "out": out.read().decode(errors="replace"),
                "err": err.read().decode(errors="replace"),
                "status": None,
            }

    def _start(self, words: list[str], text: str, paths: list[str], wait_s: float) -> None:
        with open(paths[0], "xb") as out, open(paths[1], "wb") as err:
            with suppress(OSError):
                fcntl.flock(out, fcntl.LOCK_EX)
            try:
                child = subprocess.Popen(
                    words, env=self._env, stdin=subprocess.PIPE, stdout=out, stderr=err, start_new_session=True
                )
            except OSError as error:
                err.write(f"error: cannot run {words[0]} on the login node: {error.strerror}\n".encode())
                return
        with suppress(subprocess.TimeoutExpired):
            child.communicate(text.encode(), wait_s)


def _is_free(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:  # This file system has no locks.
        pass
    return True


def read_handover(folder: Folder, name: str) -> Message:
    with open(folder.attempt(name, _BATCH), encoding="utf-8") as file:
        handover: Message = json.load(file)
    return handover
