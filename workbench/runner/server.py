"""The runner: serves one link on standard input and output, and exits when the link ends."""

from __future__ import annotations

import fcntl
import json
import os
import queue
import signal
import sys
import threading
import time
import weakref
from contextlib import suppress
from typing import Any, Callable, Tuple

from . import processes
from .batch import relay
from .discovery import containers, facts, network
from .discovery.disk import FreeDisk
from .discovery.environment import Environment, login_environment, minimal_environment
from .discovery.gpus import Probe
from .discovery.health_check import HealthCheck
from .dispatch import Dispatcher
from .files import datasets, gc, outputs, results
from .files.checkpoints import Checkpoints
from .files.content import ContentStore
from .frames import MARKER, Message
from .journal import Journal, lost
from .loop import Loop, Peer, in_background
from .messages import Cleared, Report
from .records import Folder, Record, explain, to_report
from .services.health import Health
from .sockets import socket_name
from .streams.opening import Opener
from .streams.pipes import Pipes

HEARTBEAT_S = 5.0
_ADOPTION_S = 5.0
_FENCING_S = 10.0
_LOCK_BYTES, _LOCK_BYTES_OF_0_1 = 128, 100
_NEED_THE_FOLDER = ("launch", "fail", "survey", "handovers", "hand_over", "run_once")
_FIRST_SURVEY_S = 3.0
_GATHERED, _GATHERING_S = 3, 0.01
"""Reports that travel together share a commit. With more of them, the host would idle while the controller works."""

Work = Callable[[], Tuple[Any, bytes]]
"""The part of a call that may block. It gives the reply's value and its bytes."""


def serve(root: str, server: type[Server], use_login_shell: bool) -> None:
    os.chdir("/")
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    folder = Folder(root)
    try:
        folder.create()
        journal = Journal(root, is_inherited=_fence(f"{root}/lock") == _LOCK_BYTES_OF_0_1)
        content = ContentStore(folder)
    except OSError as error:
        greet({"step": "unwritable", "folder": root, "why": error.strerror})
        return
    server(folder, journal, content, login_environment if use_login_shell else minimal_environment).run()
    os._exit(0)  # Threads may be stuck on a dead disk.


def greet(message: Message) -> None:
    signal.alarm(0)  # The bootstrap set it.
    sys.stdout.buffer.write(MARKER + json.dumps(message).encode() + b"\n")
    sys.stdout.buffer.flush()


def _fence(path: str) -> int:
    """Take the folder's lock for life, killing the runner that holds it. Return the size that the lock file had."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    size = os.fstat(descriptor).st_size
    if not size:  # An earlier runner may hold a lock file that was deleted.
        processes.send(processes.in_role("runner", os.path.dirname(path)).keys() - {os.getpid()}, signal.SIGKILL)
    deadline = time.monotonic() + _FENCING_S
    while True:
        with suppress(ValueError):
            boot, pid, ticks = os.pread(descriptor, _LOCK_BYTES, 0).decode().split()
            if boot == processes.boot_id() and processes.is_alive(int(pid), int(ticks)):
                processes.send([int(pid)], signal.SIGKILL)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            if time.monotonic() > deadline:
                sys.exit(f"another runner holds {path} and does not give way")
            time.sleep(0.01)
        except OSError:  # This file system has no locks. The kill above has to do.
            break
    me = processes.look_at(os.getpid())
    assert me
    os.pwrite(descriptor, f"{processes.boot_id()} {me.pid} {me.started_ticks}".ljust(_LOCK_BYTES).encode(), 0)
    return size


class Server:
    _probe: Probe

    def __init__(
        self, folder: Folder, journal: Journal, content: ContentStore, read_environment: Callable[[], Environment]
    ) -> None:
        self._read_environment = read_environment
        self._env, self._warnings = login_env, _ = read_environment()
        self._folder = folder
        self._journal = journal
        self._content = content
        self._checkpoints = Checkpoints(folder)
        self._loop = Loop()
        self._dispatcher = Dispatcher(self._loop, folder, journal, login_env, self._announce)
        self._health = Health(
            self._loop, folder, login_env, lambda message: self._send({"op": "checked", "verdict": message})
        )
        self._trimmer = gc.Trimmer(folder)
        self._health_check = HealthCheck(folder.root, login_env)
        self._probe = Probe(folder.root, login_env, lambda: self._post({"op": "gpus", "survey": self._probe.latest}))
        self._switchboard = relay.Switchboard(folder.root, self._post)
        self._pipes = Pipes(self._loop, self._send)
        self._opener = Opener(self._loop, folder.root, self._dispatcher, self._pipes)
        self._link: Peer | None = None
        self._ends: weakref.WeakValueDictionary[str, threading.Event] = weakref.WeakValueDictionary()
        """For each attempt whose log someone is waiting on."""
        self._uploads: queue.SimpleQueue[tuple[int, Work]] = queue.SimpleQueue()

    def run(self) -> None:
        sampler, disk = facts.Sampler(), FreeDisk(self._folder.root)
        self._adopt()
        self._probe.begin()
        self._switchboard.open()
        self._dispatcher.pool.keep_spare()
        found = facts.discover(self._folder.root, self._warnings, self._probe.wait(_FIRST_SURVEY_S))
        found["attributes"].update(containers.attributes(self._env))
        found["datasets"], found["journal"] = datasets.held(self._folder), self._journal.identity
        greet({"step": "ready", "facts": found})
        self._link = Peer(self._loop, 0, 1, self._receive, self._hang_up)
        in_background(self._store_uploads)
        beat_at = time.monotonic() + 0.5
        while self._link:
            if time.monotonic() >= beat_at:
                beat_at = time.monotonic() + HEARTBEAT_S
                sample = {**sampler.sample(), "disk_free_mb": disk.latest_mb(), "tasks": self._dispatcher.samples()}
                self._send({"op": "sample", "sample": sample})
                self._probe.begin()
                self._switchboard.open()
                self._dispatcher.pool.tidy()
                self._dispatcher.save_unrecorded()
                in_background(self._content.keep_reserve)
            self._loop.turn(beat_at - time.monotonic())

    def _adopt(self) -> None:
        """Hear from the old supervisors first: one may be about to start an attempt that has no record yet."""
        pool = self._dispatcher.pool
        pool.adopt()
        deadline = time.monotonic() + _ADOPTION_S
        while not pool.all_answered() and time.monotonic() < deadline:
            self._loop.turn(deadline - time.monotonic())

    def _hang_up(self) -> None:
        for peer in list(self._loop.unflushed):
            peer.flush()
        self._link = None

    def _send(self, message: Message, blob: bytes = b"") -> None:
        if self._link:
            self._link.send(message, blob)

    def _post(self, message: Message) -> None:
        """Send from another thread."""
        self._loop.post(lambda: self._send(message))

    def _announce(self, record: Record) -> None:
        report = {"op": "report", "report": to_report(record)}
        if self._link and self._link.held_back + 1 < _GATHERED and self._dispatcher.expects_updates():
            self._link.send_soon(report, _GATHERING_S)
        else:
            self._send(report)
        self._health.follow(record)
        if record["state"] == "ended" and "checks" in record:
            self._trimmer.begin(record["key"])
        waiting = self._ends.get(record["key"])
        if waiting and record["state"] == "ended":
            waiting.set()

    def _receive(self, message: Message, blob: bytes) -> None:
        kind = message["op"]
        if kind in _NEED_THE_FOLDER and not self._has_its_folder():
            self._journal.put_back()
            self._hang_up()
            sys.exit("the host's folder was removed")  # The next runner makes it again, and adopts what runs.
        try:
            if "id" in message:
                self._call(message, blob)
            elif kind == "launch":
                self._dispatcher.launch(message["launch"])
            elif kind == "stream":
                self._pipes.receive(message, blob)
            elif kind == "relayed":
                self._switchboard.deliver(message, blob)
            elif kind == "fail":
                self._dispatcher.prevent(message["key"], "launch_failed", message["detail"])
            else:
                self._dispatcher.order(message)
        except (OSError, ValueError) as error:
            if "id" in message:
                self._send({"op": "reply", "id": message["id"], "error": explain(error)})
            elif isinstance(error, OSError):  # An order must not vanish. A broken link makes the controller ask again.
                sys.exit(f"cannot use the host's folder: {explain(error)}")

    def _has_its_folder(self) -> bool:
        return self._folder.is_whole() and self._journal.is_in_place() and os.path.exists(sys.argv[0])

    def _reports(self, keys: list[str]) -> list[Report]:
        records = {key: self._record(key) for key in keys}
        begun = self._journal.begun(key for key, record in records.items() if record["state"] == "unknown")
        return [lost(key) if key in begun else to_report(records[key]) for key in keys]

    def _clear(self, call: Message) -> Cleared:
        cleared = gc.clear(
            self._folder, self._content, call["jobs"], call["content"], call["unused_s"], call["dry_run"]
        )
        gc.forget_cleared(self._journal, [] if call["dry_run"] else call["jobs"])
        return cleared

    def _call(self, call: Message, blob: bytes) -> None:
        if call["op"] == "reports":
            self._send({"op": "reply", "id": call["id"], "value": self._reports(call["keys"])})
            self._health.tell_again(call["keys"])
        elif call["op"] == "put":
            self._uploads.put((call["id"], lambda: (self._content.put(call["pieces"], blob), b"")))
        elif call["op"] == "live":
            self._send({"op": "reply", "id": call["id"], "value": self._dispatcher.live_keys()})
        elif call["op"] == "health_check":
            check = call["command"], blob, call["host"], call["timeout_s"]
            in_background(lambda: self._answer(call["id"], lambda: (self._health_check.failure(*check), b"")))
        elif call["op"] == "write_checkpoint":
            self._uploads.put((call["id"], lambda: (self._checkpoints.write(call, blob), b"")))
        else:
            work = self._prepare(call)
            in_background(lambda: self._answer(call["id"], work))

    def _record(self, key: str) -> Record:
        return self._dispatcher.state(key)

    def _prepare(self, call: Message) -> Work:
        kind = call["op"]
        if kind == "missing":
            return lambda: (self._content.missing(call["sizes"]), b"")
        if kind == "make_room":
            return lambda: (self._content.make_room(call["size"], call["ago_s"]), b"")
        if kind == "has_dataset":
            return lambda: (self._content.has_dataset(call["manifest"]), b"")
        if kind == "recover":
            return lambda: (datasets.recover(self._folder, call["digests"]), b"")
        if kind == "refresh":
            return lambda: (self._look_again(), b"")
        if kind == "platform_if_offline":
            from .environments.offline import platform_if_offline

            env = {**self._env, **({"UV_OFFLINE": call["stated"]} if call["stated"] else {})}
            asked = call["usual_index"], env, call["for_another"]
            return lambda: (platform_if_offline(json.loads(call["routes"]), *asked), b"")
        if kind == "disk_trouble":
            return lambda: (self._folder.trouble(), b"")
        if kind == "survey":
            return lambda: (gc.survey(self._folder, self._content, call["services"]), b"")
        if kind == "clear":
            return lambda: (self._clear(call), b"")
        if kind == "has_checkpoint":
            return lambda: (self._checkpoints.has(call["task"], call["stamp"]), b"")
        if kind == "read_checkpoint":
            return lambda: self._checkpoints.read(call)
        if kind == "ask_holder":
            return lambda: relay.ask(socket_name(self._folder.root, call["key"]), call["call"], 2 * relay.POLL_S)
        if kind == "open_stream":
            return self._opener.prepare(call)
        if kind == "free_port":
            return lambda: (network.free_port(call["taken"]), b"")
        if kind == "runs_nothing":
            return lambda: (processes.runs_nothing(call["account"]), b"")
        if kind == "sees_file":
            return lambda: (outputs.sees_file(call["path"], call["content"]), b"")
        if kind == "list_results":
            records = list(map(self._record, call["keys"]))
            return lambda: ([results.describe(self._folder, each, call["patterns"]) for each in records], b"")
        if kind == "read_results":
            by_key = {key: self._record(key) for key in {part[0] for part in call["parts"]}}
            return lambda: results.read_parts(self._folder, by_key, call["parts"], call["as_hashes"])
        record = self._record(call["key"])
        if kind != "read_log" or call["stream"] not in ("stdout", "stderr"):
            raise ValueError(f"unknown call {kind}")
        ended = self._ends.setdefault(call["key"], threading.Event())
        if record["state"] == "ended":
            ended.set()
        path = self._folder.attempt(call["key"], call["stream"])
        return lambda: outputs.read_log(path, call["offset"], call["limit"], call["wait_s"], ended)

    def _look_again(self) -> Message:
        """Take in what the host's profile now sets, and say which warnings hold now."""
        env, warnings = self._read_environment()

        def adopt() -> None:
            for name in self._env.keys() - env.keys():
                del self._env[name]
            self._env.update(env)  # In place, since every part of the runner holds it.
            self._dispatcher.pool.share_environment()

        if not warnings:  # A profile that fails once must not take away what it gave before.
            self._loop.post(adopt)
            self._probe.find_program(env)
            self._loop.post(self._probe.begin)
        return {
            "warnings": [*warnings, *facts.warnings(self._folder.root)],
            "clock": time.time(),
            "container": containers.attributes(self._env if warnings else env),
            "unusable_runtimes": containers.obstacles(env),
        }

    def _store_uploads(self) -> None:
        while True:
            self._answer(*self._uploads.get())

    def _answer(self, call_id: int, work: Work) -> None:
        reply: Message = {"op": "reply", "id": call_id}
        blob = b""
        try:
            reply["value"], blob = work()
        except Exception as error:  # The caller must hear of any failure, or it waits out its deadline.
            reply["error"] = explain(error)
        self._loop.post(lambda: self._send(reply, blob))
