"""Keeps track of a host's attempts: hands them to supervisors, passes on orders, and settles those left behind."""

from __future__ import annotations

from contextlib import suppress
from typing import Callable

from . import processes
from .frames import Message
from .journal import Journal
from .loop import Loop, in_background
from .messages import Launch, TaskSample
from .pool import Handle, Pool
from .records import Folder, Record, checked_name, ending, explain, folder_fault

_TRIES = 3


class Live:
    """An attempt that has not ended. Without a supervisor, its strays are being killed."""

    def __init__(self, record: Record, handle: Handle | None, launch: Launch | None = None, tries: int = 0) -> None:
        self.record = record
        self.handle = handle
        self.launch = launch
        self.tries = tries
        self.sample: TaskSample | None = None
        self.early_orders: list[Message] = []
        """Orders given before the supervisor's first word, to be given again if it turns out not to own the attempt."""


class Dispatcher:
    def __init__(
        self,
        loop: Loop,
        folder: Folder,
        journal: Journal,
        login_env: dict[str, str],
        announce: Callable[[Record], None],
    ) -> None:
        self.pool = Pool(loop, folder, login_env, self._heard, self._died)
        self._loop = loop
        self._folder = folder
        self._journal = journal
        self._login_env = login_env
        self._announce = announce
        self._boot = processes.boot_id()
        self._live: dict[str, Live] = {}
        self._unrecorded: dict[str, Record] = {}
        """Ends that the disk would not take."""
        self._inherited_sandboxes: set[str] | None = None

    def state(self, key: str) -> Record:
        """Unless the attempt is unknown or has ended, its later changes will be announced."""
        if key in self._live:
            return self._live[key].record
        record = self._unrecorded.get(key) or self._folder.read(key)
        if record is None and self._was_left_running(key):
            record = {"key": key, "state": "running"}
        if record is None:
            return {"key": key, "state": "unknown"}
        if record["state"] != "ended":
            self._follow(record)
        return record

    def _was_left_running(self, key: str) -> bool:
        """A missing record proves nothing. One look will do, since this runner knows of all that it starts itself."""
        if self._inherited_sandboxes is None:
            self._inherited_sandboxes = processes.sandboxes_in_use()
        return self._folder.attempt(key, "sandbox") in self._inherited_sandboxes

    def launch(self, launch: Launch, tries: int = 1) -> None:
        key = launch["key"]
        try:
            checked_name(key)
        except ValueError as error:
            self._announce({"key": key, **ending("launch_failed", detail=str(error))})
            return
        if key in self._live or key in self._unrecorded:
            self._announce(self.state(key))
            return
        try:
            handle = self.pool.take()
        except OSError as error:
            self.prevent(key, "launch_failed", f"cannot start a supervisor: {explain(error)}", folder_fault(error))
            return
        handle.key = key
        self._live[key] = Live({"key": key, "state": "starting"}, handle, launch, tries)
        handle.peer.send({"op": "launch", "launch": {**launch, "journal": self._journal.identity}})
        handle.peer.flush()
        self.pool.keep_spare()

    def order(self, order: Message) -> None:
        record = self.state(order["key"])
        live = self._live.get(order["key"])
        if live and live.handle:
            live.handle.peer.send(order)
            if live.launch:
                live.early_orders.append(order)
        elif record["state"] == "ended":
            self._announce(record)
        elif not live and order["op"] in ("stop", "checkpoint"):
            cause = "stopped" if order["op"] == "stop" else "checkpointed"
            if not self.prevent(order["key"], cause):  # A supervisor has claimed it this very moment.
                self.order(order)

    def prevent(self, key: str, cause: str, detail: str | None = None, fault: str = "job") -> bool:
        """End an attempt that never started, so that it never will. False means that it is too late."""
        record = {"key": key, **ending(cause, detail=detail), "fault": fault}
        try:
            if key in self._live or key in self._unrecorded:
                raise FileExistsError
            self._folder.claim(record)
        except FileExistsError:
            self._announce(self.state(key))
            return False
        except OSError as error:
            record["fault"] = folder_fault(error)
            self._unrecorded[key] = record
        self._announce(record)
        return True

    def live_keys(self) -> list[str]:
        return list(self._live)

    def samples(self) -> list[TaskSample]:
        return [live.sample for live in self._live.values() if live.sample]

    def expects_updates(self) -> bool:
        """Whether a launch has yet to bring its first word."""
        return any(live.launch is not None for live in self._live.values())

    def save_unrecorded(self) -> None:
        for key, record in list(self._unrecorded.items()):
            with suppress(OSError):
                self._folder.claim(record)
            if self._folder.write_end(key, record):
                del self._unrecorded[key]

    def _heard(self, handle: Handle, message: Message) -> None:
        if "sample" in message:
            if handle.key in self._live:
                self._live[handle.key].sample = message["sample"]
            return
        record = message["record"]
        if record and handle.answered and record["key"] != handle.key:
            return  # It has been released from that attempt, and must not be released from its next.
        handle.answered = True
        if record is None:
            key = handle.key
            self.pool.release(handle)
            if key:  # The attempt had a record already.
                self._reconsider(key)
            return
        key = record["key"]
        if record["state"] == "ended":
            self._live.pop(key, None)
            if not message["recorded"]:
                self._unrecorded[key] = record
                handle.peer.send({"op": "forget"})
            self.pool.release(handle)
        else:
            handle.key = key
            self._live[key] = Live(record, handle)
        self._announce(record)

    def _died(self, handle: Handle) -> None:
        if handle.key:
            self._reconsider(handle.key)

    def _reconsider(self, key: str) -> None:
        """The supervisor that we took for the attempt's owner is not, or is no more. The record decides."""
        live = self._live.pop(key, None)
        if live is None:
            return
        record = self.state(key)
        if record["state"] == "ended":
            self._announce(record)
        elif record["state"] != "unknown":
            record.update(live.record)
        elif not live.launch or self._journal.begun([key]):  # Someone has deleted the record.
            self._follow(live.record)
        elif live.tries < _TRIES:
            self.launch(live.launch, live.tries + 1)
        else:
            detail = f"its supervisor did not start: see {self._folder.root}/supervisors.log"
            self.prevent(key, "launch_failed", detail, "account")
        for order in live.early_orders:
            self.order(order)

    def _follow(self, record: Record) -> None:
        """Take on an unfinished attempt that no supervisor has spoken for."""
        key = record["key"]
        handle = self.pool.handles.get(record.get("supervisor", ""))
        self._live[key] = Live(record, handle)
        if handle:
            handle.key = key
            return
        rebooted = record.get("boot", self._boot) != self._boot

        def clear_up() -> None:
            self._remove_container(record)
            if not rebooted:
                processes.kill_strays(self._folder.attempt(key, "sandbox"))
                self._remove_container(record)  # The runtime's client may have made it only now.
            self._loop.post(lambda: self._lose(record, "the host restarted" if rebooted else "its supervisor died"))

        in_background(clear_up)

    def _remove_container(self, record: Record) -> None:
        if "container_removal" in record:
            from .containers.removal import remove_container

            remove_container(record, self._login_env)

    def _lose(self, record: Record, why: str) -> None:
        key = record["key"]
        live = self._live.get(key)
        if live is None or live.handle:
            return
        del self._live[key]
        end = {**ending("lost", detail=why), "started": record.get("started") or record.get("claimed")}
        record = {**record, **end}
        if not self._folder.write_end(key, end):
            self._unrecorded[key] = record
        self._announce(record)
