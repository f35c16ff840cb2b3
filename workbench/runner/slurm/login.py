"""The runner on another scheduler's login node. It keeps tasks' files and runs that scheduler's commands.

Tasks run as guests on that scheduler's nodes, which see this folder too. All that is known of them is in their records.
"""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import subprocess
import threading
import time
from contextlib import suppress
from typing import Any

from .. import journal
from ..discovery import facts
from ..frames import Message
from ..loop import Peer, in_background
from ..messages import Outcome
from ..records import Folder, Record, ending, job_of, to_report
from ..server import HEARTBEAT_S, Server, Work, greet

_HANDOVER = "handover"
_ANSWER_BYTES = 8192
_KEEP_STATUS = 'file=$1; shift; "$@"; echo $? > "$file"'


class LoginServer(Server):
    def run(self) -> None:
        self._metrics_sent: dict[str, object] = {}
        self._content.evicts = False
        sampler = facts.Sampler()
        found = facts.discover(self._folder.root, self._warnings, {"devices": [], "problem": None})
        greet({"step": "ready", "facts": {**found, "journal": self._journal.identity}})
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
            "begun": lambda: list(self._journal.begun(call["keys"])),
            "last_words": lambda: [_read(self._folder.attempt(name, "output")) for name in call["names"]],
            "run": lambda: self._run(call["words"], call["env"], tuple(call["without"]), call["wait_s"]),
            "run_once": lambda: self._run_once(
                call["name"], call["words"], call["input"], tuple(call["without"]), call["wait_s"]
            ),
        }
        errand: Any = errands.get(call["op"])
        work: Work = (lambda: (errand(), b"")) if errand else super()._prepare(call)

        def afresh() -> tuple[Any, bytes]:
            self._refresh()
            return work()

        return afresh

    def _refresh(self) -> None:
        """NFS remembers for up to a minute that a file was missing. Opening its folder makes it ask again."""
        with suppress(OSError):
            os.close(os.open(f"{self._folder.root}/attempts", os.O_RDONLY | os.O_DIRECTORY))

    def _records(self, keys: list[str]) -> list[dict[str, Any]]:
        records = [self._record(key) for key in keys]
        self._refresh()  # Whoever is told of an end must see the logs that were made before it.
        for record in records:
            waiting = self._ends.get(record["key"])
            if waiting and record["state"] == "ended":
                waiting.set()
            if record["state"] == "ended":
                self._metrics_sent.pop(record["key"], None)
            elif "metrics" in record:  # The records of all running tasks are asked for every few seconds.
                if self._metrics_sent.get(record["key"]) == record["metrics"]:
                    del record["metrics"]
                else:
                    self._metrics_sent[record["key"]] = record["metrics"]
        return [{**to_report(record), "node": record.get("node")} for record in records]

    def _settle(self, ends: dict[str, list[str | None]], even_if_claimed: bool) -> list[str]:
        """Write the end of attempts that cannot do so themselves. One that was not claimed never starts.

        Return those whose ends the disk would not take.
        """
        unwritten = []
        for key, (cause, detail) in ends.items():
            end = ending(str(cause), detail=detail)
            try:
                self._folder.claim({"key": key, **end})
            except FileExistsError:
                record = self._record(key)
                is_open = even_if_claimed and record["state"] in ("starting", "running")
                if is_open and not self._folder.write_end(key, {**end, "started": record.get("started")}):
                    unwritten.append(key)
            except OSError:
                unwritten.append(key)
        return unwritten

    def _hand_over(self, name: str, handover: Message) -> dict[str, str]:
        """Store what guests need, whole or not at all. Return where they find the runner."""
        path, kept = self._folder.attempt(name, _HANDOVER), self._places(name)["runner"]
        runner = os.path.abspath(__file__).rpartition("/workbench_runner/")[0]
        with suppress(FileNotFoundError):
            os.unlink(kept)
        try:  # A job may wait for longer than this version of the runner is kept.
            os.link(runner, kept)
        except OSError:
            shutil.copyfile(runner, kept)
        with open(f"{path}.partial", "w", encoding="utf-8") as file:
            json.dump(handover, file)
            file.flush()
            os.fsync(file.fileno())
        os.rename(f"{path}.partial", path)
        keys = [*(attempt["key"] for attempt in handover["attempts"].values()), *handover["holders"]]
        journal.note_begun(self._folder.root, self._journal.identity, *keys)
        return self._places(name)

    def _handovers(self, keys: list[str]) -> list[dict[str, Any]]:
        """Those of the jobs that these attempts belong to."""
        jobs, found = {job_of(key) for key in keys}, []
        for file_name in os.listdir(f"{self._folder.root}/attempts"):
            name, _, part = file_name.rpartition(".")
            if part == _HANDOVER and job_of(name) in jobs:
                found.append({"name": name, "handover": read_handover(self._folder, name), "where": self._places(name)})
        return found

    def _places(self, name: str) -> dict[str, str]:
        return {"root": self._folder.root, "runner": self._folder.attempt(name, "runner")}

    def _environment(self, without: tuple[str, ...]) -> dict[str, str]:
        """The programs of `workbench slurm-commands` may be on the PATH, and step aside for this variable."""
        env = {name: value for name, value in self._env.items() if not name.startswith(without)}
        return {**env, "WORKBENCH_REAL_SLURM": "1"}

    def _run(self, words: list[str], env: dict[str, str], without: tuple[str, ...], wait_s: float) -> Outcome:
        try:
            done = subprocess.run(
                words,
                env={**self._environment(without), **env},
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

    def _run_once(
        self, name: str, words: list[str] | None, text: str, without: tuple[str, ...], wait_s: float
    ) -> Outcome | str | None:
        """What the program run under this name said, or "running". Without `words`, None if there was none.

        It works on files alone and inherits their lock, so it outlives this runner and a later one hears its answer.
        """
        paths = {part: self._folder.attempt(name, part) for part in ("in", "out", "err", "status")}
        if not os.path.exists(paths["out"]):
            if words is None:
                return None
            child = self._start(words, text, paths, self._environment(without))
            try:
                child.wait(wait_s)
            except subprocess.TimeoutExpired:
                threading.Thread(target=child.wait, daemon=True).start()
                return "running"
        with open(paths["out"], "rb") as out:
            if not _is_free(out.fileno()):
                return "running"
        status = _read(paths["status"]).strip()
        return {"out": _read(paths["out"]), "err": _read(paths["err"]), "status": int(status) if status else None}

    def _start(
        self, words: list[str], text: str, paths: dict[str, str], env: dict[str, str]
    ) -> subprocess.Popen[bytes]:
        with open(paths["in"], "wb") as file:
            file.write(os.fsencode(text))
        with open(paths["in"], "rb") as source, open(paths["err"], "wb") as err, open(paths["out"], "xb") as out:
            with suppress(OSError):
                fcntl.flock(out, fcntl.LOCK_EX)
            command = ["/bin/sh", "-c", _KEEP_STATUS, "sh", paths["status"], *words]
            return subprocess.Popen(command, env=env, stdin=source, stdout=out, stderr=err, start_new_session=True)


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - _ANSWER_BYTES))
            return file.read().decode(errors="replace")
    except FileNotFoundError:
        return ""


def _is_free(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:  # This file system has no locks.
        pass
    return True


def read_handover(folder: Folder, name: str) -> Message:
    with open(folder.attempt(name, _HANDOVER), encoding="utf-8") as file:
        handover: Message = json.load(file)
    return handover
