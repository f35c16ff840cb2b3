"""Send what waits in the outbox. All that has gathered for an address goes in one message."""

import asyncio
import logging
import sys
import time
from contextlib import suppress
from datetime import datetime

import msgspec

from workbench.controller.access.membership import admins_of
from workbench.controller.engine import Engine
from workbench.controller.notices.routing import Router
from workbench.controller.notifier import run_command
from workbench.controller.store.outbox import Notice, Recipient
from workbench.core.state import Changes, State
from workbench.formats.accounts import is_in_group
from workbench.model.backoff import pauses
from workbench.model.cluster import Notify
from workbench.model.errors import WorkbenchError
from workbench.model.notices import Route, is_mailbox, without_secrets

AT_ONCE = 4
GATHER_S = 5.0
"""After a message, the next one to that address waits this long."""
FIRST_PAUSE_S, LONGEST_PAUSE_S = 5.0, 1800.0
GIVE_UP_S = 24 * 3600
MOST_LINES = 50
LAST_CALL_S = 3.0
_DELIVER = Notify(command=(sys.executable, "-P", "-m", "workbench.controller.notices.deliver"), timeout_s=60)

log = logging.getLogger(__name__)


class Notices:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._outbox = engine.store.outbox
        self.chosen: dict[str, Route] = {}
        with suppress(WorkbenchError):  # A store of release 0.1 on a full disk has no such table yet.
            self.chosen = self._outbox.routes()
        self.failures: dict[Recipient, str] = {}
        """Until the address next takes a message."""
        self._router = Router(self.chosen)
        self._outbox.notices_for = self._route
        self._fresh: set[Recipient] = set()
        self._workers: dict[Recipient, asyncio.Task[None]] = {}
        self._sending: set[asyncio.Task[None]] = set()
        self._turns, self._trial_turn = asyncio.Semaphore(AT_ONCE), asyncio.Lock()

    def start(self) -> None:
        with suppress(WorkbenchError):
            self._fresh.update(self._outbox.counts())
        self.follow(Changes())

    def follow(self, _: Changes) -> None:
        while self._fresh:
            if (recipient := self._fresh.pop()) not in self._workers:
                self._workers[recipient] = asyncio.create_task(self._work(recipient))

    async def close(self) -> None:
        """A message that is cut off is sent again by the next controller."""
        for worker in set(self._workers.values()) - self._sending:
            worker.cancel()
        deadline = time.monotonic() + LAST_CALL_S
        while self._sending and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        for worker in (workers := list(self._workers.values())):
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)

    def choose(self, user: str, route: Route) -> None:
        """What waits for an address that the member gives up is dropped."""
        self._outbox.set_route(user, route)
        former, self.chosen[user] = self.chosen.get(user), route
        if former is not None and former.to not in (None, route.to):
            self._outbox.discard(Recipient(user, former.to or ""))
            self.failures.pop(Recipient(user, former.to or ""), None)

    async def try_out(self, recipient: Recipient, text: str | None) -> str | None:
        """Return what went wrong. Without a text, the address is only read."""
        async with self._trial_turn:
            return await self._deliver(recipient, text or "", text)

    async def warnings(self, user: str, *, of_the_lab: bool) -> list[str]:
        cluster = self._engine.cluster
        problems = {each: why for each, why in self.failures.items() if each.user == user or of_the_lab}
        urls = [*(each.to for each in cluster.notices), cluster.member_notices.mail] if of_the_lab else []
        for url in filter(None, urls):
            if problem := await self.try_out(Recipient("", url), None):
                problems[Recipient("", url)] = problem
        return [
            f"Notices to {without_secrets(each.address)}{f' for {each.user}' * bool(each.user)} fail: {why}."
            for each, why in problems.items()
        ]

    def _route(self, state: State, changes: Changes) -> list[Notice]:
        try:
            notices = self._router.notices(state, changes)
        except Exception:  # It runs inside a commit, which must not fail for a notice.
            log.exception("cannot work out the notices")
            return []
        self._fresh.update(each.recipient for each in notices)
        return notices

    async def _work(self, recipient: Recipient) -> None:
        waits, worker = pauses(FIRST_PAUSE_S, LONGEST_PAUSE_S), self._workers[recipient]
        try:
            while self._outbox.waiting(recipient):
                async with self._turns:
                    self._sending.add(worker)
                    problem = await self._send_waiting(recipient)
                    self._sending.discard(worker)
                if problem is None:
                    self.failures.pop(recipient, None)
                    waits = pauses(FIRST_PAUSE_S, LONGEST_PAUSE_S)
                elif self.failures.get(recipient) != problem:
                    self.failures[recipient] = problem
                    log.warning("notices to %s fail: %s", without_secrets(recipient.address), problem)
                await asyncio.sleep(GATHER_S if problem is None else next(waits))
        except WorkbenchError as error:  # Going on could send the same message for ever.
            log.warning("notices wait until the store works again: %s", error)
        finally:
            self._sending.discard(worker)
            del self._workers[recipient]

    async def _send_waiting(self, recipient: Recipient) -> str | None:
        if not await self._is_allowed(recipient):
            self._outbox.discard(recipient)
        if not (rows := self._outbox.waiting(recipient)):
            return None
        lines = [f"{datetime.fromtimestamp(at).astimezone():%Y-%m-%d %H:%M %Z}  {text}" for _, at, text in rows]
        if len(lines) > MOST_LINES:
            lines[MOST_LINES:] = [f"There are {len(lines) - MOST_LINES:,} more. `workbench events` lists them."]
        title = rows[0][2][:150] + f" (and {len(rows) - 1:,} more)" * (len(rows) > 1)
        problem = await self._deliver(recipient, title, "\n".join(lines))
        if done := [number for number, at, _ in rows if problem is None or at < time.time() - GIVE_UP_S]:
            self._outbox.remove(recipient, done)
            if problem is not None:
                log.warning("gave up %d notices to %s", len(done), without_secrets(recipient.address))
        return problem

    async def _is_allowed(self, recipient: Recipient) -> bool:
        """The cluster file and the group may have changed since the address was chosen."""
        cluster = self._engine.cluster
        if not recipient.user:
            return any(each.to == recipient.address for each in cluster.notices)
        try:
            cluster.member_notices.address(recipient.address, is_owner=recipient.user == admins_of(cluster)[0])
        except WorkbenchError:
            return False
        if cluster.access is None or recipient.user in admins_of(cluster):
            return True
        return await asyncio.to_thread(is_in_group, recipient.user, cluster.access.group)

    async def _deliver(self, recipient: Recipient, title: str, body: str | None) -> str | None:
        cluster, mailbox = self._engine.cluster, recipient.address if is_mailbox(recipient.address) else None
        url = cluster.member_notices.mail if mailbox else recipient.address
        order = {"url": url, "mailbox": mailbox, "title": f"[{cluster.name}] {title}", "body": body}
        try:
            return await run_command(_DELIVER, "/", msgspec.json.encode(order), with_status=False)
        except OSError as error:
            return f"the sender could not be started: {error.strerror}"
