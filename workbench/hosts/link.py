"""The controller's handle on one host. Everything here is called on the event loop."""

import asyncio
import logging
import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from workbench.hosts import results
from workbench.hosts.handshake import clock_warnings, start_runner
from workbench.hosts.listener import LinkListener
from workbench.hosts.orders import Orders
from workbench.hosts.session import CALL_S, Session
from workbench.hosts.streams import HostStream
from workbench.hosts.transports import local, openssh, pacing
from workbench.hosts.transports.known_hosts import UnknownKey, UnknownKeyFailure
from workbench.hosts.transports.stream import LinkFailure, Rejected, Stream, in_daemon_thread, last_line
from workbench.model.backoff import pauses
from workbench.model.cluster import HostConfig
from workbench.model.errors import Refused, Unavailable, WorkbenchError
from workbench.runner.frames import Message
from workbench.runner.journal import INHERITED, lost
from workbench.runner.messages import CheckpointPiece, Cleared, Facts, Launch, LogPiece, Report, Results, Survey

__all__ = ["HostLink", "UnknownKey"]

FIRST_BACKOFF_S = 0.5
LONGEST_BACKOFF_S = 30.0
FIRST_REFUSED_BACKOFF_S = 300.0
LONGEST_REFUSED_BACKOFF_S = 1800.0
_ROUTES_KEPT_S, _MOST_ROUTES = 600.0, 32
_REFRESH_S = 12.0
_READ_BYTES = 1 << 20
_LISTING_S = 120.0
_DISK_S = 600.0  # A dead link is noticed by its silence. This only has to catch a stuck disk.

_Opened = tuple[Stream, Facts, bytes]
_log = logging.getLogger(__name__)


class HostLink:
    """Orders are fire and forget, keep their order, and are dropped while the link is down.

    Calls raise Unavailable if the host does not answer, and Refused if it answers that it cannot do what is asked.
    """

    def __init__(
        self, config: HostConfig, store_id: str, listener: LinkListener, content_path: Callable[[str], Path]
    ) -> None:
        self.config = config
        self.unknown_key: UnknownKey | None = None
        """Set while the last attempt failed on a host key that is not known."""
        self.failure: LinkFailure | None = None
        """Of the last attempt."""
        self.warnings: list[str] = []
        self._routes: dict[tuple[str, str, bool], tuple[float, tuple[str, ...]]] = {}
        self.unusable_runtimes: dict[str, str] = {}
        """After a `refresh`: the container runtimes that are installed, each with why it cannot be used."""
        self._store_id = store_id
        self._listener = listener
        self._content_path = content_path
        self._session: Session | None = None
        self._orders: Orders | None = None
        self._facts: Facts | None = None
        self._keeper: asyncio.Task[None] | None = None
        self._reason = "not connected yet"
        self._closed = False
        self._trying = False
        self._retry = asyncio.Event()
        self._outcome = asyncio.Event()
        self._overheard: list[list[Report]] = []

    @property
    def connected(self) -> bool:
        return self._session is not None and not self._session.broken.done()

    @property
    def journal(self) -> str | None:
        """While connected: the identity of the host's journal. A simulated host never loses its records."""
        return str(self.facts().get("journal", INHERITED))[:32] if self.connected else None

    @property
    def is_refused(self) -> bool:
        return isinstance(self.failure, Rejected)

    def was_used(self, within_s: float) -> bool:
        """Whether a call is under way or has just ended, as during a long copy."""
        return self._session is not None and self._session.was_used(within_s)

    def start(self) -> None:
        """Connect in the background, and again whenever the link breaks."""
        if self._keeper is None and not self._closed:
            self._keeper = asyncio.get_running_loop().create_task(self._keep_connected())

    def retry_now(self) -> None:
        if not self.connected:
            if self.is_refused:
                pacing.forget_refusals()
            self._retry.set()

    async def attempt(self) -> None:
        """If not connected, try now, and return once the listener has heard the outcome."""
        if self.connected or self._closed:
            return
        self.start()
        if self._trying:
            outdated = self._retry.is_set()  # Something has been put right since this try began.
            await self._outcome.wait()
            if not outdated or self._session or self._keeper is None:
                return
        if not self._trying:
            self.retry_now()
        await self._outcome.wait()

    async def trust(self, fingerprint: str) -> None:
        """Add the unknown key to the user's known_hosts, if it is the one that the user approved."""
        key = self.unknown_key
        if key is None or key.fingerprint != fingerprint:
            raise Refused(f"{self.config.name} is not offering the key {fingerprint}: run `workbench doctor` again")
        await asyncio.to_thread(key.remember)
        self.unknown_key = None
        self.retry_now()

    async def close(self) -> None:
        """The runner and idle supervisors exit. Running tasks go on."""
        self._closed = True
        session, keeper, self._keeper = self._session, self._keeper, None
        if keeper:
            keeper.cancel()
            await asyncio.wait([keeper])
        self._reason = "the link was closed"
        self._outcome.set()
        if session:
            await session.close()

    def launch(self, launch: Launch) -> None:
        """Start an attempt, once its content is on the host. However often a key is sent, it starts once."""
        if self._orders:
            self._orders.launch(launch)

    def prefetch(self, manifest: str) -> None:
        """Send content ahead of the launch that needs it."""
        if self._orders:
            self._orders.prefetch(manifest)

    async def upload(self, manifest: str, progress: Callable[[int, int], None], lacking: str | None = None) -> None:
        """Return once the host has the content."""
        if self._orders is None:
            raise self._unreachable()
        await self._orders.upload(manifest, progress, lacking)

    def resend(self, key: str, manifest: str, lacking: str) -> None:
        """Send the content that a starting attempt has reported as gone, and tell it so."""
        if self._orders:
            self._orders.resend(key, manifest, lacking)

    def facts(self) -> Facts:
        if self._facts is None or not self.connected:
            raise self._unreachable()
        return self._facts

    async def free_port(self, taken: list[int]) -> int:
        port, _ = await self._call({"op": "free_port", "taken": taken})
        return int(port)

    async def ask_rank(self, key: str, call: Message) -> tuple[Message, bytes]:
        return await self._call({"op": "ask_holder", "key": key, "call": call})

    def new_stream(self) -> HostStream:
        if self._session is None:
            raise self._unreachable()
        return HostStream(self._session)

    def relayed(self, ticket: str, answer: Message, blob: bytes) -> None:
        if self._session:
            self._session.send({"op": "relayed", "ticket": ticket, "answer": answer}, blob)

    def fail(self, key: str, detail: str) -> None:
        """End an attempt that has not been launched, as one that could not start."""
        self._give({"op": "fail", "key": key, "detail": detail})

    def stop(self, key: str, grace_s: float) -> None:
        """Always leads to an `ended` report. An attempt that has not started never will."""
        self._give({"op": "stop", "key": key, "grace_s": grace_s})

    def suspend(self, key: str) -> None:
        self._give({"op": "suspend", "key": key})

    def resume(self, key: str) -> None:
        self._give({"op": "resume", "key": key})

    def checkpoint(self, key: str, wait_s: float, grace_s: float) -> None:
        """Send SIGUSR1 to the main process, wait until it exits or `wait_s` passes, then stop the rest."""
        self._give({"op": "checkpoint", "key": key, "wait_s": wait_s, "grace_s": grace_s})

    def signal(self, key: str, number: int, to: str) -> None:
        """`to` is steps, script or all."""
        self._give({"op": "signal", "key": key, "signal": number, "to": to})

    def set_time_limit(self, key: str, time_s: float | None) -> None:
        self._give({"op": "limit", "key": key, "time_s": time_s})

    def set_held(self, key: str, held: bool) -> None:
        """Only attempts that wait with another scheduler can be held."""

    async def reports(self, keys: list[str]) -> list[Report]:
        """One for each key. Later changes are pushed to the listener."""
        staging = self._orders.staging.keys() & keys if self._orders else set()
        # A report may reach the listener before this call returns, and the answer must not be older than it.
        overheard: list[Report] = []
        self._overheard.append(overheard)
        try:
            answers, _ = await self._call({"op": "reports", "keys": keys})
        finally:
            self._overheard = [other for other in self._overheard if other is not overheard]
        latest: dict[str, Report] = {}
        for report in [*answers, *overheard]:
            if latest.get(report["key"], {}).get("state") != "ended":
                latest[report["key"]] = report
        for key in staging:
            if latest[key]["state"] == "unknown":
                latest[key] = {"key": key, "state": "starting"}
        return [latest[key] for key in keys]

    def without_record(self, key: str) -> Report:
        """How an attempt stands that may have begun, though its host does not know it and sees no process of it."""
        return lost(key)

    async def read_log(
        self, key: str, stream: Literal["stdout", "stderr"], offset: int, limit: int, wait_s: float
    ) -> tuple[LogPiece, bytes]:
        """Wait up to `wait_s` for bytes or the end. A negative offset counts from the end.

        The piece gives the offset of the bytes and the size of the whole log. `ended` means that the log will not grow.
        """
        call = {"op": "read_log", "key": key, "stream": stream, "offset": offset, "wait_s": wait_s}
        return await self._call({**call, "limit": min(limit, 16 * _READ_BYTES)}, wait_s + CALL_S)

    async def list_results(self, keys: list[str], patterns: list[str], manifest: str | None) -> list[Results]:
        """The matching files where each task ran. With no patterns, those of its sandbox that it made or changed.

        `manifest` is that of their job. It gives the staged files that the host has dropped.
        """
        call = {"op": "list_results", "keys": keys, "patterns": patterns}
        listed: list[Results] = (await self._call(call, _LISTING_S))[0]
        if manifest and any("dropped" in each for each in listed):
            await asyncio.to_thread(results.add_dropped, self._content_path, manifest, listed)
        return listed

    async def read_results(
        self, parts: Sequence[results.Part], manifest: str | None, as_hashes: bool = False
    ) -> list[bytes | str]:
        """For each part its bytes, which are fewer than its limit at the end of the file, or what went wrong."""
        if self._session is None:
            raise self._unreachable()
        reading = results.Reading(self.config.name, self._session, parts, as_hashes)
        return await reading.run(self._content_path, manifest)

    async def has_checkpoint(self, task: str, stamp: str | None = None) -> bool:
        found, _ = await self._call({"op": "has_checkpoint", "task": task, "stamp": stamp})
        return bool(found)

    async def read_checkpoint(self, task: str, copy: str, *, first: bool) -> tuple[list[CheckpointPiece], bytes]:
        """The next chunk of the task's checkpoint folder. One with no pieces is the end."""
        return await self._call({"op": "read_checkpoint", "task": task, "copy": copy, "first": first}, _DISK_S)

    async def write_checkpoint(
        self, task: str, copy: str, stamp: str, pieces: list[CheckpointPiece], blob: bytes, *, first: bool
    ) -> None:
        call = {"op": "write_checkpoint", "task": task, "copy": copy, "stamp": stamp, "pieces": pieces, "first": first}
        await self._call(call, _DISK_S, blob)

    async def survey(self, services: Sequence[str] = ()) -> Survey:
        """What the host holds. Content that a launch counts on from now on survives the next `clear`."""
        found: Survey = (await self._call({"op": "survey", "services": services}, _DISK_S))[0]
        if self._orders:
            self._orders.forget_arrivals()
        return found

    async def clear(self, jobs: list[str], content: list[str], unused_s: float, *, dry_run: bool) -> Cleared:
        """Remove these items of the last survey, runners that nothing uses, and preparations unused for so long."""
        call = {"op": "clear", "jobs": jobs, "content": content, "unused_s": unused_s, "dry_run": dry_run}
        cleared: Cleared = (await self._call(call, _DISK_S))[0]
        return cleared

    async def refresh(self) -> None:
        """Have the runner read the login environment and work out its warnings again, if it answers."""
        with suppress(WorkbenchError):
            found, _ = await self._call({"op": "refresh"}, _REFRESH_S)
            self.warnings = [*found["warnings"], *clock_warnings(found["clock"])]
            self._routes.clear()
            self.unusable_runtimes, facts = found.get("unusable_runtimes", {}), self.facts()
            attributes = {name: value for name, value in facts["attributes"].items() if name != "container"}
            if not self.config.delegated and attributes | found["container"] != facts["attributes"]:
                facts["attributes"] = attributes | found["container"]
                self._listener.surveyed(self.config.name, facts["gpus"])

    async def check_health(self, command: Sequence[str], script: bytes, timeout_s: int) -> str | None:
        """Why the check failed. It may have to wait for an earlier one."""
        call = {"op": "health_check", "command": command, "host": self.config.name, "timeout_s": timeout_s}
        failure: str | None = (await self._call(call, 2 * timeout_s + CALL_S, script))[0]
        return failure

    async def live_attempts(self) -> set[str]:
        keys, _ = await self._call({"op": "live"})
        return set(map(str, keys)) if isinstance(keys, list) else set()

    async def platform_if_offline(
        self, routes: str, usual_index: str, stated: str, *, for_another: bool
    ) -> tuple[str, ...]:
        """Its platform and its Pythons' versions, or nothing if it has a route."""
        key, now = (routes, stated, for_another), time.monotonic()
        asked_at, answer = self._routes.get(key, (-_ROUTES_KEPT_S, ()))
        if now >= asked_at + _ROUTES_KEPT_S:
            call = {"op": "platform_if_offline", "routes": routes, "usual_index": usual_index, "stated": stated}
            self._routes.pop(key, None)
            if len(self._routes) >= _MOST_ROUTES:
                del self._routes[next(iter(self._routes))]
            answer = tuple((await self._call(call | {"for_another": for_another}))[0])
            self._routes[key] = now, answer
        return answer

    async def disk_trouble(self) -> str | None:
        trouble: str | None = (await self._call({"op": "disk_trouble"}))[0]
        return trouble

    async def sees_file(self, path: str, content: str) -> bool:
        seen, _ = await self._call({"op": "sees_file", "path": path, "content": content})
        return bool(seen)

    async def runs_nothing(self, account: str) -> bool:
        """Whether the host is sure that the account has no process there."""
        is_sure, _ = await self._call({"op": "runs_nothing", "account": account})
        return bool(is_sure)

    def _give(self, order: Message) -> None:
        if self._orders:
            self._orders.give(order)

    async def _call(self, message: Message, deadline_s: float = CALL_S, blob: bytes = b"") -> tuple[Any, bytes]:
        if self._session is None:
            raise self._unreachable()
        return await self._session.call(message, blob, deadline_s)

    def _unreachable(self) -> Unavailable:
        return Unavailable(f"{self.config.name} is unreachable: {self._reason}")

    def _heard(self, message: Message) -> None:
        if self._closed:
            return
        if message["op"] == "report":
            for overheard in self._overheard:
                overheard.append(message["report"])
            self._listener.reported(self.config.name, message["report"])
        elif message["op"] == "checked":
            self._listener.checked(self.config.name, message["verdict"])
        elif message["op"] == "sample":
            self._listener.sampled(self.config.name, message["sample"])
        elif message["op"] == "gpus":
            self._listener.surveyed(self.config.name, message["survey"])
        elif message["op"] == "relay":
            self._listener.relay(self.config.name, message["ticket"], message["call"])

    async def _keep_connected(self) -> None:
        while True:
            opened = await self._open_persistently()
            self._went_down(await self._serve(*opened))
            await self._pause(FIRST_BACKOFF_S)

    async def _open_persistently(self) -> _Opened:
        usual = pauses(FIRST_BACKOFF_S, LONGEST_BACKOFF_S)
        after_refusal = pauses(FIRST_REFUSED_BACKOFF_S, LONGEST_REFUSED_BACKOFF_S)
        while True:
            self._retry.clear()
            self._trying = True
            try:
                return await self._open_in_thread()
            except LinkFailure as failure:
                self.failure = failure
                self.unknown_key = failure.key if isinstance(failure, UnknownKeyFailure) else None
            again = "; it is tried again in some minutes, or at once by `workbench doctor`" * self.is_refused
            self._went_down(f"{self.failure}{again}")
            self._end_try()
            await self._pause(next(after_refusal if self.is_refused else usual))

    async def _pause(self, wait_s: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(wait_s * random.uniform(0.75, 1)):
                await self._retry.wait()

    async def _serve(self, stream: Stream, facts: Facts, unread: bytes) -> str:
        """Return why the link broke."""
        name = self.config.name
        session = self._session = Session(name, stream, self._heard)
        orders = self._orders = Orders(
            session, self._content_path, lambda *message: self._listener.staging(name, *message)
        )
        self.unknown_key, self.failure, self.warnings, self._facts = None, None, facts["warnings"], facts
        self._retry.clear()
        try:
            self._session_began()
            self._tell(lambda: self._listener.connected(name, facts))
            self._end_try()
            session.receive(unread)
            return await asyncio.shield(session.broken)
        finally:
            self._session_ended()
            orders.abandon()
            self._session = self._orders = None

    def _session_began(self) -> None:
        """For links that have work of their own to do while they are connected."""

    def _session_ended(self) -> None:
        """The end of that work."""

    def _went_down(self, reason: str) -> None:
        self._reason = last_line(" ".join(reason.split()), limit=1000)
        self._tell(lambda: self._listener.disconnected(self.config.name, self._reason))

    def _end_try(self) -> None:
        self._trying = False
        self._outcome.set()
        self._outcome = asyncio.Event()

    def _tell(self, message: Callable[[], None]) -> None:
        try:
            message()
        except Exception:  # A fault in the listener must not leave the host without a link for good.
            _log.exception("the listener for %s failed", self.config.name)

    async def _open_in_thread(self) -> _Opened:
        loop = asyncio.get_running_loop()
        result: asyncio.Future[_Opened | LinkFailure] = loop.create_future()

        def discard(outcome: _Opened | LinkFailure) -> None:
            if not isinstance(outcome, LinkFailure):
                in_daemon_thread(outcome[0].close, f"close {self.config.name}")

        def work() -> None:
            outcome = self._open()
            try:
                loop.call_soon_threadsafe(lambda: discard(outcome) if result.done() else result.set_result(outcome))
            except RuntimeError:  # The loop has closed.
                discard(outcome)

        in_daemon_thread(work, f"connect to {self.config.name}")
        try:
            outcome = await result
        except asyncio.CancelledError:
            if not result.cancelled():
                discard(result.result())
            raise
        if isinstance(outcome, LinkFailure):
            raise outcome
        return outcome

    def _open(self) -> _Opened | LinkFailure:
        stream = None
        try:
            stream = _connect(self.config)
            if self._closed:  # A runner started now would fence out the one of the link that replaced this one.
                raise LinkFailure("the link was closed")
            return stream, *start_runner(stream, self.config, self._store_id)
        except Exception as error:
            if stream:
                stream.close()
            if isinstance(error, LinkFailure):
                return error
            _log.debug("cannot connect to %s", self.config.name, exc_info=True)
            return LinkFailure(f"cannot connect: {str(error) or type(error).__name__}")


def _connect(config: HostConfig) -> Stream:
    if config.transport == "local":
        return local.connect()
    if config.transport == "openssh":
        return openssh.connect(config)
    from workbench.hosts.transports import ssh

    return ssh.connect(config)
