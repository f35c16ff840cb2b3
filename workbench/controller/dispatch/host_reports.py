"""Bring what the hosts say into the core, and keep what is only shown."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import msgspec

from workbench.controller.change_feed import Touched
from workbench.controller.dispatch import gpu_monitor, restored_hosts
from workbench.controller.dispatch.fencing import stop_stale_tasks
from workbench.controller.dispatch.idle_watch import IdleWatch
from workbench.controller.dispatch.launch_spec import job_key, launch_message, parse_key
from workbench.controller.dispatch.links import LinkPool
from workbench.controller.dispatch.member_links import accounts_on, attempts_of
from workbench.controller.dispatch.srun_relay import relay
from workbench.controller.dispatch.task_meters import TaskMeters
from workbench.controller.engine import Engine
from workbench.core.jobs import holds, host_events
from workbench.core.jobs.task_reports import on_task_reported
from workbench.core.services.instances import on_checked
from workbench.core.state import State
from workbench.hosts.link import HostLink
from workbench.hosts.simulated.link import SimulatedLink
from workbench.model.effects import Launch, Prepare, TaskReported
from workbench.model.errors import Unavailable, WorkbenchError
from workbench.model.job import Job, Task
from workbench.model.lease import PREPARING
from workbench.runner.batch.relay import Answer
from workbench.runner.frames import Message
from workbench.runner.messages import Facts, GpuSurvey, Report, Sample, Verdict

SAMPLE_UPDATE_S = 4.0
"""Subscribers hear of measurements at most this often, however many hosts send them."""

log = logging.getLogger(__name__)


@dataclass
class Contact:
    facts: Facts
    at: float
    sample: Sample | None = None


class HostReports:
    """The listener of the controller's own links. A member's link reaches it through a `MemberLink`."""

    def __init__(self, engine: Engine, links: LinkPool, monitor: gpu_monitor.GpuMonitor) -> None:
        self._engine = engine
        self._links = links
        self._sampled_at = 0.0
        self.contacts: dict[str, Contact] = {}
        self.staging_progress: dict[tuple[int, int], tuple[int, int]] = {}
        """By job and index: the bytes sent, and the bytes in all."""
        self.run_command: Callable[[str, Message], Awaitable[Answer]] | None = None
        """Answers one of Slurm's commands that a job on that host has run."""
        self.preparing: dict[tuple[int, int], str] = {}
        """By job and index: what a task that has not started is waiting for on its host."""
        self._gpus = monitor
        self.meters = TaskMeters(engine)
        self.idle = IdleWatch(engine)

    def forget(self, host: str) -> None:
        self.contacts.pop(host, None)

    def hear_everything_again(self) -> None:
        """After a round that could not be stored."""
        for name, link in self._links.own.items():
            if link.connected:
                self.connected(name, self.contacts[name].facts)

    def connected(self, host: str, facts: Facts) -> None:
        self.contacts[host] = Contact(facts, time.time())
        if host in self._engine.state.dead_hosts:
            self._links.in_background(self._take_back(host, self.contacts[host]))
        elif host in self._engine.state.hosts and self._engine.state.hosts[host].forgotten_tasks:
            is_current, admit = partial(self._is_current, host, self.contacts[host]), partial(self._admit, host, facts)
            self._links.in_background(restored_hosts.watch(self._engine, self._links, host, is_current, admit))
        else:
            self._admit(host, facts)

    def _is_current(self, host: str, contact: Contact) -> bool:
        return self._links.is_up(host) and self.contacts.get(host) is contact

    def _admit(self, host: str, facts: Facts) -> None:
        with self._engine.changing() as state:
            if host in state.hosts:
                attempts = {account: list(attempts_of(state, host, account)) for account in accounts_on(state, host)}
                if not state.cluster.runs_as_submitter:  # Otherwise they lie in the members' folders.
                    state.hosts[host].datasets = ()
                    state.hosts[host].note_datasets(facts.get("datasets", ()))
                host_events.on_connected(
                    state, host, gpu_monitor.inventory(state, state.hosts[host], facts, facts["gpus"])
                )
                host_events.on_gpus_seen(state, host, *self._gpus.judge(state, state.hosts[host], facts["gpus"]))
                if isinstance(link := self._links.own.get(host), SimulatedLink):
                    _remind(state, link)
                for account, keys in attempts.items():
                    self._links.in_background(self._reconcile(host, account, keys))
                _prepare_again(state, host)

    def account_connected(self, host: str, account: str) -> None:
        with suppress(Unavailable), self._engine.changing() as state:
            if host in state.hosts:
                self._links.in_background(self._reconcile(host, account, list(attempts_of(state, host, account))))
                _prepare_again(state, host)

    async def _take_back(self, host: str, contact: Contact) -> None:
        if await stop_stale_tasks(self._engine, self._links, host, partial(self._is_current, host, contact)):
            self.connected(host, contact.facts)

    async def _reconcile(self, host: str, account: str | None, keys: list[str]) -> None:
        """Ask after every attempt that the core thinks may be alive. If the link breaks, the next one asks again."""
        if not keys or host not in self._links.own:
            return
        link, member = self._links.to(host, account), self._links.member(host, account)
        session, journal = link.facts() if link.connected else None, link.journal
        while link.connected and link.facts() is session:
            try:
                reports = await link.reports(keys)
            except WorkbenchError as error:
                log.warning("no reports from %s: %s", host, error)
                await asyncio.sleep(1)
            else:
                for report in reports if member is None else filter(None, map(member.believed, reports)):
                    is_forgotten = report["state"] == "unknown" and self._may_have_begun(report["key"], journal)
                    self._take_in(link.without_record(report["key"]) if is_forgotten else report, resync=True)
                return

    def _may_have_begun(self, key: str, journal: str | None) -> bool:
        """Whether its start was heard of, or it was sent to a folder that has since been lost."""
        job, index, attempt = parse_key(key)
        with self._engine.changing() as state:  # Reading `state` instead would commit once for every report.
            task = state.tasks.get(job, {}).get(index)
        if task is None or task.order is None or task.attempt != attempt:
            return False
        return task.started_at is not None or task.journal not in (None, journal)

    def disconnected(self, host: str, reason: str) -> None:
        with self._engine.changing() as state:
            if host in state.hosts:
                host_events.on_disconnected(state, host, reason)

    def reported(self, host: str, report: Report) -> None:
        self._take_in(report, resync=False)

    def _take_in(self, report: Report, *, resync: bool) -> None:
        job, index, attempt = parse_key(report["key"])
        reported = msgspec.convert({**report, "attempt": attempt, "used": None}, TaskReported)
        if (doing := report.get("preparing")) and reported.state == "starting":
            self.preparing[job, index] = doing
            self.changed("", [report["key"]])
        else:
            self.preparing.pop((job, index), None)
        if reported.state != "starting":
            self.staging_progress.pop((job, index), None)
        with suppress(Unavailable), self._engine.changing() as state:
            if job in state.jobs and report["key"].startswith(f"{job_key(state.jobs[job])}."):
                if (task := state.tasks[job].get(index)) is not None:
                    self._gpus.note_held(state, task)
                    if "metrics" in report and attempt == task.attempt and task.order is not None:
                        self._engine.store.metrics.note(job, index, attempt, report["metrics"])
                    if "lacks" in report and attempt == task.attempt and task.order is not None:
                        self._resend(state.jobs[job], task.host, report)
                    if reported.state == "ended" and task.order is not None and task.attempt == attempt:
                        used = self.meters.finish(task, report.get("used"), state.clock - reported.ended_ago_s)
                        reported = msgspec.structs.replace(reported, used=used)
                        if (booking := state.jobs[job].shape.within) is not None:
                            self.idle.note_use(booking, task.host)
                    if resync and reported.state in ("running", "suspended") and task.attempt == attempt:
                        holds.on_seen_alive(state, state.jobs[job])
                on_task_reported(state, job, index, reported, resync=resync)

    def _resend(self, job: Job, host: str, report: Report) -> None:
        """What is sent follows from the job, so a member's runner cannot ask for the content of others."""
        if job.staged is not None:
            self._links.to(host, job.account).resend(report["key"], job.staged.manifest, report["lacks"])

    def checked(self, host: str, verdict: Verdict) -> None:
        job, index, attempt = parse_key(verdict["key"])
        healthy, ready, failure = verdict["healthy"], verdict["ready"], verdict["failure"]
        with suppress(Unavailable), self._engine.changing() as state:
            if job in state.jobs and verdict["key"].startswith(f"{job_key(state.jobs[job])}."):
                on_checked(state, job, index, attempt, healthy=healthy, ready=ready, failure=failure)

    def sampled(self, host: str, sample: Sample) -> None:
        if (contact := self.contacts.get(host)) is not None:
            self.meters.measured(host, None, sample.pop("tasks", []))
            self.meters.add_points(host)
            self.idle.look(host, sample)
            is_first = contact.sample is None
            contact.at, contact.sample = time.time(), sample
            if is_first or contact.at - self._sampled_at >= SAMPLE_UPDATE_S:
                self._sampled_at = contact.at
                self._engine.change_feed.add(Touched())

    def account_sampled(self, host: str, account: str, sample: Sample) -> None:
        self.meters.measured(host, account, sample.get("tasks", []))

    def surveyed(self, name: str, survey: GpuSurvey) -> None:
        contact, state = self.contacts.get(name), self._engine.state
        if contact is None or (host := state.hosts.get(name)) is None:
            return
        contact.facts["gpus"] = survey
        self.meters.surveyed(name, survey)
        if (found := gpu_monitor.inventory(state, host, contact.facts, survey)) != host.found:
            with self._engine.changing() as state:
                host_events.on_found(state, name, found)
        self.idle.surveyed(name, survey)
        if (barred := self._gpus.judge(state, host, survey)) != (host.foreign_gpus, host.unknown_gpus):
            with self._engine.changing() as state:
                host_events.on_gpus_seen(state, name, *barred)

    def relay(self, host: str, ticket: str, call: Message) -> None:
        self.relay_for(self._links.own[host], ticket, call)

    def relay_for(self, link: HostLink, ticket: str, call: Message) -> None:
        async def pass_on() -> None:
            if "command" in call and self.run_command:
                link.relayed(ticket, *await self.run_command(link.config.name, call))
            else:
                link.relayed(ticket, *await relay(self._engine.state, self._links.to, link.config.name, call))

        self._links.in_background(pass_on())

    def staging(self, host: str, key: str, sent_bytes: int, total_bytes: int) -> None:
        job, index, _ = parse_key(key)
        self.staging_progress[job, index] = sent_bytes, total_bytes
        self._engine.change_feed.add(Touched(jobs={job}, tasks={(job, index)}))

    def changed(self, host: str, keys: list[str]) -> None:
        tasks = {parse_key(key)[:2] for key in keys}
        for task in tasks:
            self.staging_progress.pop(task, None)
        self._engine.change_feed.add(Touched(jobs={job for job, _ in tasks}, tasks=tasks))

    def copied(self, task: Task) -> None:
        if self.staging_progress.pop((task.job, task.index), None) is not None:
            self._engine.change_feed.add(Touched(jobs={task.job}, tasks={(task.job, task.index)}))


def _prepare_again(state: State, host: str) -> None:
    for lease in state.ledger.calendar.capacities[host].leases.values():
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
