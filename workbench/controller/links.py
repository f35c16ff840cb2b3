"""A link for each host and account: carry the core's effects out, and bring the hosts' news in."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from workbench.controller import gpus
from workbench.controller.accounts import AccountLink, attempts_of, logged_in_as
from workbench.controller.barrier import Barriers
from workbench.controller.content import Content
from workbench.controller.engine import Engine
from workbench.controller.journal import Touched, deadline_in
from workbench.controller.launches import attempt_key, job_key, launch_message, parse_key
from workbench.controller.migrations import Migrations
from workbench.controller.relay import relay
from workbench.controller.returns import Returns
from workbench.controller.stale_tasks import stop_stale_tasks
from workbench.core import fleet
from workbench.core.config import HostConfig
from workbench.core.effects import Launch, Prepare, Signal, Stage, TaskReported
from workbench.core.errors import Unavailable, WorkbenchError
from workbench.core.job import Task
from workbench.core.lease import PREPARING, node_slots
from workbench.core.outcomes import on_task_reported
from workbench.core.services.instances import on_checked
from workbench.core.state import Changes, State
from workbench.hosts.link import HostLink
from workbench.hosts.listener import LinkListener
from workbench.hosts.simulated import SimulatedLink
from workbench.hosts.slurm.link import SlurmLink
from workbench.runner.frames import Message
from workbench.runner.messages import Facts, GpuSurvey, Report, Sample, Verdict

LOGIN_WAIT_S = 30.0
SAMPLE_NEWS_S = 4.0
"""Subscribers hear of measurements at most this often, however many hosts send them."""

log = logging.getLogger(__name__)


@dataclass
class Contact:
    facts: Facts
    at: float
    sample: Sample | None = None


class Links:
    def __init__(self, engine: Engine, content: Content) -> None:
        self._engine = engine
        self._content = content
        self._links: dict[str, HostLink] = {}
        self._accounts: dict[str, dict[str, AccountLink]] = {}
        """By host, then account."""
        self._background: set[asyncio.Task[None]] = set()
        self._sampled_at = self._began_connecting = 0.0
        self.contacts: dict[str, Contact] = {}
        self.staging_progress: dict[tuple[int, int], tuple[int, int]] = {}
        """By job and index: the bytes sent, and the bytes in all."""
        self.gpus = gpus.GpuWatch()
        self.migrations = Migrations(engine, self.to)
        self._barriers = Barriers(engine, self.to, self.migrations, self.staging, self._copied)
        self.returns = Returns(engine, self.to)
        self.returns.resume()
        self._doubt_live_attempts()
        engine.on_committed = self._carry_out
        engine.on_reloaded = self._tell_everything_again

    def to(self, host: str, account: str | None = None) -> HostLink:
        """The link for a job's account. A member's starts to connect when it is first asked for."""
        if host not in self._links:
            raise Unavailable(f"{host} is no longer in the cluster file.")
        member = self._member(host, account)
        return self._links[host] if member is None else member.use()

    async def reach(self, host: str, account: str, *, afresh: bool = False) -> HostLink:
        """A member's link, once it is connected. `afresh` logs in again even if that was refused a moment ago."""
        member = self._member(host, account)
        if member is not None and afresh:
            member.end_pause()
        link = self.to(host, account)
        with suppress(TimeoutError):
            await asyncio.wait_for(link.attempt(), LOGIN_WAIT_S)
        if not link.connected:
            raise Unavailable(f"{self.login_problem(host, account) or f'{host} does not answer'}.")
        return link

    def login_problem(self, host: str, account: str | None) -> str | None:
        member = self._accounts.get(host, {}).get(account or "")
        return None if member is None else member.problem

    async def has_left(self, host: str, account: str) -> bool:
        """Whether a member's login fails, and the controller's own link sees no process of theirs on the host."""
        if self.login_problem(host, account) is None or self.delegate(host) is not None:
            return False
        try:
            return await self.to(host).runs_nothing(account)
        except WorkbenchError:
            return False

    def is_up(self, host: str) -> bool:
        return host in self._links and self._links[host].connected

    def delegate(self, host: str, account: str | None = None) -> SlurmLink | None:
        link = self._existing(host, account)
        return link if isinstance(link, SlurmLink) else None

    def retry_all(self) -> None:
        for link in self._links.values():
            link.retry_now()

    def _member(self, host: str, account: str | None) -> AccountLink | None:
        """None where the controller's own link serves: simulated and local hosts have no logins."""
        known = self._engine.state.hosts.get(host) if account else None
        if not account or known is None or known.config.transport in ("simulated", "local"):
            return None
        members = self._accounts.setdefault(host, {})
        if account not in members:

            def make(listener: LinkListener) -> HostLink:
                # The name keeps accounts apart where they share a work_dir.
                config = logged_in_as(self._links[host].config, account)
                return self._new_link(config, f"{self._engine.store.id}@{account}", listener)

            members[account] = AccountLink(self._engine, self, host, account, make)
        return members[account]

    def _existing(self, host: str, account: str | None) -> HostLink | None:
        member = self._member(host, account)
        return self._links.get(host) if member is None else member.link

    def _new_link(self, config: HostConfig, folder: str, listener: LinkListener) -> HostLink:
        kind = SlurmLink if config.slurm else SimulatedLink if config.transport == "simulated" else HostLink
        return kind(config, folder, listener, self._content.path)

    def _detach_members(self, state: State, host: str) -> list[HostLink]:
        return [link for member in self._accounts.get(host, {}).values() if (link := member.detach(state))]

    def _doubt_live_attempts(self) -> None:
        """An earlier controller may have launched them."""
        state = self._engine.state
        for host in state.hosts:
            for account in _accounts_on(state, host):
                if (member := self._member(host, account)) is not None:
                    member.doubt_live_attempts(state)

    async def first_contact(self, wait_s: float, *, until: Callable[[], bool] = lambda: False) -> None:
        """Wait a little for hosts that have neither answered nor failed yet, as just after a start."""
        # Counted from when they began, so that a host that hangs delays only the first commands.
        deadline = self._began_connecting + wait_s
        while deadline > deadline_in(0) and not until():
            if all(host.link != "connecting" for host in self._engine.state.hosts.values()):
                return
            await self._engine.journal.wait(deadline)

    async def close(self) -> None:
        self._engine.on_committed = lambda changes: None
        self._engine.on_reloaded = lambda: None
        self._barriers.close()
        self.migrations.close()
        self.returns.close()
        state = self._engine.state
        members = [link for host in list(self._accounts) for link in self._detach_members(state, host)]
        links, self._links = self._links, {}
        await asyncio.gather(*(link.close() for link in (*links.values(), *members)))

    def in_background(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.get_running_loop().create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    # From the core

    def follow_cluster(self) -> None:
        state = self._engine.state
        hosts = state.hosts
        for name, link in list(self._links.items()):
            if name not in hosts or _route(link.config) != _route(hosts[name].config):
                for each in (*self._detach_members(state, name), self._links.pop(name)):
                    self.in_background(each.close())
                self.contacts.pop(name, None)
                if name in hosts:
                    with self._engine.changing() as state:
                        fleet.on_connecting(state, name)
        for name, host in hosts.items():
            if name not in self._links:
                self._links[name] = self._new_link(host.config, self._engine.store.id, self)
                self._links[name].start()
                self._began_connecting = deadline_in(0)

    def _carry_out(self, changes: Changes) -> None:
        state = self._engine.state
        for effect in changes.effects:
            if isinstance(effect, Launch) and effect.task.order is not None:
                self.migrations.launch(effect)
            elif isinstance(effect, Signal) and effect.task.order is not None:
                self._signal(state, effect)
            elif isinstance(effect, Prepare) and effect.lease.state == "booked":
                self._prepare(state, effect)
            elif isinstance(effect, Stage):
                self._barriers.begin(state, effect)
        self._barriers.drop_needless(state)
        self.returns.follow(changes)
        if changes.hosts:
            self.follow_cluster()

    def _prepare(self, state: State, prepare: Prepare) -> None:
        job, lease = prepare.job, prepare.lease
        if lease.image is not None:
            for host in self._links.keys() & lease.hosts:
                self.to(host, job.account if job else state.cluster.account_of(lease.user)).prefetch(lease.image.id)
        if job is None:
            return
        for task, slot in zip(state.tasks_under(lease), node_slots(lease.slots), strict=False):
            self.migrations.prefetch(job, task, slot.host)

    def _signal(self, state: State, signal: Signal) -> None:
        link = self.to(signal.task.host, signal.job.account)
        key, settings = attempt_key(signal.job, signal.task), state.ledger.settings
        if signal.action == "stop":
            self.migrations.abandon(signal.task)
            instance = signal.job.request.instance
            link.stop(key, instance.kill_grace_s if instance else settings.shutdown_time_s)
        elif signal.action == "suspend":
            link.suspend(key)
        elif signal.action == "resume":
            link.resume(key)
        elif signal.action in ("hold", "release"):
            if isinstance(link, SlurmLink):
                link.set_held(key, signal.action == "hold")
        elif signal.action == "checkpoint":
            link.checkpoint(key, settings.checkpoint_time_s, settings.shutdown_time_s)
        else:
            link.set_time_limit(key, signal.task.time_s)

    def _tell_everything_again(self) -> None:
        self.follow_cluster()
        for name, link in self._links.items():
            if link.connected:
                self.connected(name, self.contacts[name].facts)
        self._engine.wake()

    # From the hosts

    def connected(self, host: str, facts: Facts) -> None:
        self.contacts[host] = Contact(facts, time.time())
        if host in self._engine.state.dead_hosts:
            self.in_background(self._take_back(host, self.contacts[host]))
            return
        with self._engine.changing() as state:
            if host in state.hosts:
                attempts = {account: list(attempts_of(state, host, account)) for account in _accounts_on(state, host)}
                fleet.on_connected(state, host, gpus.inventory(state, state.hosts[host], facts, facts["gpus"]))
                fleet.on_gpus_seen(state, host, self.gpus.judge(state, state.hosts[host], facts["gpus"]))
                if isinstance(link := self._links.get(host), SimulatedLink):
                    _remind(state, link)
                for account, keys in attempts.items():
                    self.in_background(self._reconcile(host, account, keys))
                _prepare_again(state, host)

    def account_connected(self, host: str, account: str) -> None:
        with suppress(Unavailable), self._engine.changing() as state:
            if host in state.hosts:
                self.in_background(self._reconcile(host, account, list(attempts_of(state, host, account))))
                _prepare_again(state, host)

    async def _take_back(self, host: str, contact: Contact) -> None:
        def is_current() -> bool:
            return host in self._links and self._links[host].connected and self.contacts.get(host) is contact

        if await stop_stale_tasks(self._engine, self, host, is_current):
            self.connected(host, contact.facts)

    async def _reconcile(self, host: str, account: str | None, keys: list[str]) -> None:
        """Ask after every attempt that the core thinks may be alive. If the link breaks, the next one asks again."""
        if not keys or host not in self._links:
            return
        link, member = self.to(host, account), self._member(host, account)
        session = link.facts() if link.connected else None
        while link.connected and link.facts() is session:
            try:
                reports = await link.reports(keys)
            except WorkbenchError as error:
                log.warning("no reports from %s: %s", host, error)
                await asyncio.sleep(1)
            else:
                for report in reports if member is None else filter(None, map(member.believed, reports)):
                    self._take_in(report, resync=True)
                return

    def disconnected(self, host: str, reason: str) -> None:
        with self._engine.changing() as state:
            if host in state.hosts:
                fleet.on_disconnected(state, host, reason)

    def reported(self, host: str, report: Report) -> None:
        self._take_in(report, resync=False)

    def _take_in(self, report: Report, *, resync: bool) -> None:
        job, index, attempt = parse_key(report["key"])
        news = msgspec.convert({**report, "attempt": attempt}, TaskReported)
        if news.state != "starting":
            self.staging_progress.pop((job, index), None)
        with suppress(Unavailable), self._engine.changing() as state:
            if job in state.jobs and report["key"].startswith(f"{job_key(state.jobs[job])}."):
                if (task := state.tasks[job].get(index)) is not None:
                    self.gpus.note_held(state, task)
                on_task_reported(state, job, index, news, resync=resync)

    def checked(self, host: str, verdict: Verdict) -> None:
        job, index, attempt = parse_key(verdict["key"])
        healthy, ready, failure = verdict["healthy"], verdict["ready"], verdict["failure"]
        with suppress(Unavailable), self._engine.changing() as state:
            if job in state.jobs and verdict["key"].startswith(f"{job_key(state.jobs[job])}."):
                on_checked(state, job, index, attempt, healthy=healthy, ready=ready, failure=failure)

    def sampled(self, host: str, sample: Sample) -> None:
        if (contact := self.contacts.get(host)) is not None:
            is_first = contact.sample is None
            contact.at, contact.sample = time.time(), sample
            if is_first or contact.at - self._sampled_at >= SAMPLE_NEWS_S:
                self._sampled_at = contact.at
                self._engine.journal.add(Touched())

    def surveyed(self, name: str, survey: GpuSurvey) -> None:
        contact, state = self.contacts.get(name), self._engine.state
        if contact is None or (host := state.hosts.get(name)) is None:
            return
        contact.facts["gpus"] = survey
        if (found := gpus.inventory(state, host, contact.facts, survey)) != host.found:
            with self._engine.changing() as state:
                fleet.on_found(state, name, found)
        if (barred := self.gpus.judge(state, host, survey)) != host.foreign_gpus:
            with self._engine.changing() as state:
                fleet.on_gpus_seen(state, name, barred)

    def relay(self, host: str, ticket: str, call: Message) -> None:
        self.relay_for(self._links[host], ticket, call)

    def relay_for(self, link: HostLink, ticket: str, call: Message) -> None:
        async def pass_on() -> None:
            link.relayed(ticket, *await relay(self._engine.state, self.to, link.config.name, call))

        self.in_background(pass_on())

    def staging(self, host: str, key: str, sent_bytes: int, total_bytes: int) -> None:
        job, index, _ = parse_key(key)
        self.staging_progress[job, index] = sent_bytes, total_bytes
        self._engine.journal.add(Touched(jobs={job}, tasks={(job, index)}))

    def changed(self, host: str, keys: list[str]) -> None:
        tasks = {parse_key(key)[:2] for key in keys}
        for task in tasks:
            self.staging_progress.pop(task, None)
        self._engine.journal.add(Touched(jobs={job for job, _ in tasks}, tasks=tasks))

    def _copied(self, task: Task) -> None:
        if self.staging_progress.pop((task.job, task.index), None) is not None:
            self._engine.journal.add(Touched(jobs={task.job}, tasks={(task.job, task.index)}))


def _accounts_on(state: State, host: str) -> set[str | None]:
    return {state.jobs[task.job].account for task in state.tasks_on(host)}


def _prepare_again(state: State, host: str) -> None:
    for lease in state.ledger.calendar.spaces[host].leases.values():
        if lease.phase in PREPARING:  # It began while there was no link.
            state.changes.effects.append(Prepare(None if lease.job is None else state.jobs[lease.job], lease))


def _remind(state: State, link: SimulatedLink) -> None:
    """A simulated host lives in this process, so the store is the only record of what it was running."""
    for task in state.tasks_on(link.config.name):
        if task.started_at is None or task.lease is None:
            continue
        lease, age_s = state.ledger.leases[task.lease], max(0, state.clock - task.started_at)
        pauses = (each for each in (*lease.past, *lease.plan[:1]) if each.kind == "parked")
        parked_s = sum(max(0, min(each.end, state.clock) - max(each.start, task.started_at)) for each in pauses)
        message = launch_message(state, Launch(state.jobs[task.job], task, lease))
        link.recall(message, age_s=age_s, used_s=max(0, age_s - parked_s), suspended=task.state == "suspended")


def _route(config: HostConfig) -> object:
    """What a link depends on. Other changes to a host leave its link alone."""
    if config.transport == "simulated":
        return config.cpus_milli, config.mem_mb, config.gpus, config.gpu_mem_mb, config.attributes.get("gpu_model")
    return config.transport, config.address, config.port, config.ssh, config.work_dir, config.slurm
