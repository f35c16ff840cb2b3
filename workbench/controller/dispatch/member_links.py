"""With `run_as: submitter`: one member's link to one host, made on demand and closed when idle."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any, Protocol

from msgspec.structs import replace

from workbench.controller.change_feed import Touched
from workbench.controller.dispatch.launch_spec import attempt_key, parse_key
from workbench.controller.engine import Engine
from workbench.core.state import State
from workbench.hosts.link import FIRST_REFUSED_BACKOFF_S, HostLink
from workbench.hosts.listener import LinkListener
from workbench.hosts.transports.stream import LinkFailure, LoginRefused, Unwritable
from workbench.model.cluster import HostConfig
from workbench.model.job import Task
from workbench.runner.frames import Message
from workbench.runner.messages import Facts, GpuSurvey, Report, Sample, Verdict

IDLE_S = 300.0
PAUSE_S = 30.0
"""After logins that failed. One that was refused pauses for longer, or a ban might hit the controller for everyone."""
TRIES = 3
_LONGEST_AGO_S = 10**9


def attempts_of(state: State, host: str, account: str | None) -> dict[str, Task]:
    """Those that may be alive, by key."""
    tasks = state.tasks_on(host) if host in state.hosts else ()
    jobs = state.jobs
    return {attempt_key(jobs[task.job], task): task for task in tasks if jobs[task.job].account == account}


def accounts_on(state: State, host: str) -> set[str | None]:
    return {state.jobs[task.job].account for task in state.tasks_on(host)}


def _for_member(reason: str, host: str, account: str, failure: LinkFailure | None) -> str:
    """The transports' advice is for the cluster file's owner."""
    if isinstance(failure, LoginRefused):
        return f"{host} refused the login as {account}"
    if isinstance(failure, Unwritable) and failure.is_denied:
        return f"{failure.problem}: ask an admin to `chmod 1777` the work_dir of {host}"
    return reason


def logged_in_as(config: HostConfig, account: str) -> HostConfig:
    return replace(config, ssh=replace(config.ssh, user=account))


class MemberListener(LinkListener, Protocol):
    def account_connected(self, host: str, account: str) -> None: ...

    def account_sampled(self, host: str, account: str, sample: Sample) -> None: ...

    def relay_for(self, link: HostLink, ticket: str, call: Message) -> None: ...

    def forget(self, host: str) -> None:
        """Its link was closed for good."""


class OwnLinks(Protocol):
    """What the controller's own links can confirm, which no member controls."""

    def is_up(self, host: str) -> bool: ...

    async def disk_trouble(self, host: str) -> str | None: ...

    async def has_left(self, host: str, account: str) -> bool: ...

    def in_background(self, work: Coroutine[Any, Any, None]) -> None: ...


class MemberLink:
    """Listens to a runner that a member controls, so it is believed about that member's attempts and nothing else."""

    def __init__(
        self,
        engine: Engine,
        links: OwnLinks,
        listener: MemberListener,
        host: str,
        account: str,
        make: Callable[[LinkListener], HostLink],
    ) -> None:
        self._engine = engine
        self._links = links
        self._listener = listener
        self._host = host
        self._account = account
        self._make = make
        self.link: HostLink | None = None
        self.problem: str | None = None
        """Why the last login failed."""
        self.is_refused = False
        self._maybe_sent: set[str] = set()
        """Attempts that may be running there. No failed login ends them, or they might run twice."""
        self._was_connected = False
        self._failures = 0
        self._is_paused = False
        self._used_at = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._search: asyncio.Task[None] | None = None

    def use(self) -> HostLink:
        """Orders are dropped until it connects. Reconciling then repeats them."""
        self._used_at = time.monotonic()
        if self.link is None:
            self.link, self._failures = self._make(self), 0
            self.link.start()
            self._look_again()
        elif self._is_paused:
            asyncio.get_running_loop().call_soon(self._fail_unsent)
        return self.link

    def end_pause(self) -> None:
        if self._is_paused:
            self.link, self._is_paused = None, False

    def doubt_live_attempts(self, state: State) -> None:
        self._maybe_sent = set(attempts_of(state, self._host, self._account))

    def detach(self, state: State) -> HostLink | None:
        """Give up the link, for the caller to close."""
        if self._was_connected:
            self.doubt_live_attempts(state)
        if self._timer is not None:
            self._timer.cancel()
        link, self.link, self._was_connected, self._is_paused = self.link, None, False, False
        return link

    def _attempts(self) -> dict[str, Task]:
        return attempts_of(self._engine.state, self._host, self._account)

    def _look_again(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        wait_s = FIRST_REFUSED_BACKOFF_S if self._is_paused and self.is_refused else min(PAUSE_S, IDLE_S)
        self._timer = asyncio.get_running_loop().call_later(wait_s, self._review)

    def _review(self) -> None:
        self.end_pause()
        if self._attempts():
            self.use()
        elif self.link and time.monotonic() - self._used_at >= IDLE_S and not self.link.was_used(IDLE_S):
            self._links.in_background(self.link.close())
            self.detach(self._engine.state)
        if self.link is not None:
            self._look_again()

    def _fail_unsent(self) -> None:
        if not self._is_paused:
            return
        self._links.in_background(self._end_unsent())
        if self._search is None or self._search.done():
            self._search = asyncio.create_task(self._end_cancelled())

    async def _end_unsent(self) -> None:
        trouble = None if self.is_refused else await self._links.disk_trouble(self._host)
        fix = "run `workbench members enroll`" if self.is_refused else "`workbench doctor` gives the fix"
        problem = f"{self.problem}; {fix}"
        detail = f"could not start: {problem}"
        for key in self._attempts().keys() - self._maybe_sent if self._is_paused else ():
            report: Report = {"key": key, "state": "ended", "cause": "failed_elsewhere", "detail": detail}
            if not self.is_refused:  # It may be the network's doing, so other hosts are tried first.
                report |= {"cause": "launch_failed", "fault": "account", "detail": problem}
            if trouble:  # Only this counts against the host.
                report |= {"cause": "launch_failed", "fault": "host", "detail": trouble}
            self._listener.reported(self._host, report)

    async def _confirm_host_fault(self, believed: Report) -> None:
        if trouble := await self._links.disk_trouble(self._host):
            believed = {**believed, "fault": "host", "detail": trouble}
        self._listener.reported(self._host, believed)

    async def _end_cancelled(self) -> None:
        """Otherwise the tasks of a member who has left the lab would keep their leases for good."""
        if self._cancelled() and await self._links.has_left(self._host, self._account) and self._is_paused:
            for key in self._cancelled():
                self._listener.reported(self._host, {"key": key, "state": "ended", "cause": "stopped"})

    def _cancelled(self) -> list[str]:
        return [key for key, task in self._attempts().items() if task.fate == "cancelled"]

    def is_own(self, key: str) -> bool:
        try:
            job_id, index, _ = parse_key(key)
        except (ValueError, AttributeError):
            return False
        with self._engine.changing() as state:  # Reading `state` instead would commit once for every report.
            job, task = state.jobs.get(job_id), state.tasks.get(job_id, {}).get(index)
        if job is None or task is None or not task.hosts:
            return False
        return job.account == self._account and task.host == self._host

    def believed(self, report: Report) -> Report | None:
        ages = report.get("started_ago_s") or 0, report.get("ended_ago_s") or 0
        if not self.is_own(report["key"]) or not all(abs(age) < _LONGEST_AGO_S for age in ages):
            return None
        return {**report, "fault": "account"} if report.get("fault") == "host" else report  # Its word drains no host.

    # From the link

    def connected(self, host: str, facts: Facts) -> None:
        self.problem, self.is_refused, self._failures, self._was_connected = None, False, 0, True
        self._engine.store.logins.note(self._account, host, None)
        self._listener.account_connected(host, self._account)

    def disconnected(self, host: str, reason: str) -> None:
        failure = None if self.link is None else self.link.failure
        self.is_refused, self.problem = (
            isinstance(failure, LoginRefused),
            _for_member(reason, host, self._account, failure),
        )
        if self._was_connected:
            self._was_connected = False
            self.doubt_live_attempts(self._engine.state)
        elif self.link is not None and self._links.is_up(host):  # Otherwise the fault is the host's.
            self._failures += 1
            self._engine.store.logins.note(self._account, host, self.problem)
            if self._failures >= TRIES or self.link.is_refused:
                self._is_paused = True
                self._links.in_background(self.link.close())
                self._look_again()
                self._fail_unsent()
        tasks = {(task.job, task.index) for task in self._attempts().values()}
        self._engine.change_feed.add(Touched(jobs={job for job, _ in tasks}, tasks=tasks))

    def reported(self, host: str, report: Report) -> None:
        self._used_at = time.monotonic()
        if (believed := self.believed(report)) is None:
            return
        if report.get("fault") == "host":
            self._links.in_background(self._confirm_host_fault(believed))
        else:
            self._listener.reported(host, believed)

    def checked(self, host: str, verdict: Verdict) -> None:
        answers = verdict["healthy"], verdict["ready"]
        is_sound = isinstance(verdict["failure"], str | None) and all(isinstance(each, bool | None) for each in answers)
        if is_sound and self.is_own(verdict["key"]):
            self._listener.checked(host, verdict)

    def sampled(self, host: str, sample: Sample) -> None:
        self._listener.account_sampled(host, self._account, sample)

    def surveyed(self, host: str, survey: GpuSurvey) -> None:
        """The controller's own link measures the host."""

    def relay(self, host: str, ticket: str, call: Message) -> None:
        if self.link is None:
            return
        if self.is_own(call["key"]):
            self._listener.relay_for(self.link, ticket, call)
        else:
            self.link.relayed(ticket, {"gone": "the job no longer holds it"}, b"")

    def staging(self, host: str, key: str, sent_bytes: int, total_bytes: int) -> None:
        self._listener.staging(host, key, sent_bytes, total_bytes)

    def changed(self, host: str, keys: list[str]) -> None:
        self._listener.changed(host, keys)
