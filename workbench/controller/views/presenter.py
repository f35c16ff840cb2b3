"""Turn the core's records into the objects that clients see."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TypedDict, overload

from msgspec.structs import asdict

from workbench.controller.dispatch.checkpoint_transfer import CheckpointTransfers
from workbench.controller.dispatch.gpu_monitor import GpuMonitor, shares_of
from workbench.controller.dispatch.host_reports import HostReports
from workbench.controller.dispatch.input_gathering import InputGatherer
from workbench.controller.dispatch.launch_spec import attempt_key
from workbench.controller.dispatch.links import LinkPool
from workbench.controller.dispatch.output_copyback import OutputCopyback
from workbench.controller.dispatch.slurm_partitions import node_views
from workbench.core.calendar.host_capacity import HostCapacity
from workbench.core.scheduler import explain
from workbench.core.scheduler.offer_log import Offer
from workbench.core.state import State
from workbench.formats.job.options import options_without_a_field
from workbench.model.cluster import Amounts
from workbench.model.effects import Event
from workbench.model.job import Job, Task
from workbench.model.lease import FOREVER, HORIZON, Lease, Segment
from workbench.model.reasons import Code, Reason
from workbench.model.request import LAST_INSTANT
from workbench.model.wording import listed
from workbench.protocol import views


class ReasonFields(TypedDict):
    reason: str | None
    reason_code: Code | None


def fields_of(reason: Reason | None) -> ReasonFields:
    return {"reason": reason.text, "reason_code": reason.code} if reason else {"reason": None, "reason_code": None}


@overload
def instant(at: float) -> datetime: ...
@overload
def instant(at: None) -> None: ...
def instant(at: float | None) -> datetime | None:
    return None if at is None else datetime.fromtimestamp(min(at, LAST_INSTANT), UTC)


def units(milli: int) -> int | float:
    return milli // 1000 if milli % 1000 == 0 else milli / 1000


def resources(amounts: Amounts) -> views.Resources:
    return views.Resources(cpus=units(amounts.cpus_milli), mem_mb=amounts.mem_mb, gpus=units(amounts.gpus_milli))


def limit_of(lease: Lease) -> int | None:
    """When the work under a lease that has started is to end. None if it has no time limit."""
    runs = [each.end for each in lease.plan if each.kind == "run"]
    return runs[-1] if runs and lease.has_started and not lease.is_open_ended and runs[-1] < HORIZON else None


def event_view(number: int, event: Event) -> views.Event:
    return views.Event(
        id=number,
        at=instant(event.at),
        kind=event.kind,
        message=event.message,
        user=event.user,
        job=event.job,
        task=event.task,
        host=event.host,
        lease=event.lease,
        service=event.service,
    )


@dataclass
class Presenter:
    """Made for one reply, from the state as it is then."""

    state: State
    links: LinkPool
    reports: HostReports
    gpus: GpuMonitor
    checkpoints: CheckpointTransfers
    copyback: OutputCopyback
    inputs: InputGatherer
    _waiting_reasons: dict[int, Reason | None] = field(default_factory=dict)

    def host(self, capacity: HostCapacity) -> views.Host:
        host, inventory, contact = capacity.host, capacity.inventory, self.reports.contacts.get(capacity.name)
        tasks = len(self.state.tasks_on(host.name))
        drain_reason = "removed from the cluster file" if host.removed else host.drain_reason
        if drain_reason is None and (window := self.state.ledger.windows.get(host.window or 0)):
            drain_reason = f"{window.name}, until {self.state.ledger.show_time(window.plan[-1].end)}"
        verdict = "declared dead" if host.name in self.state.dead_hosts else None
        state: str = host.link
        if host.link == "up" and drain_reason is not None:
            state = "draining" if tasks else "drained"
        is_simulated = self._is_simulated(host.name)
        sample = contact.sample if contact and host.link == "up" else None
        return views.Host(
            name=host.name,
            state=state,
            reason="; ".join(filter(None, [verdict, host.link_reason or drain_reason])) or None,
            cpus=units(inventory.cpus_milli) if host.found or host.config.cpus_milli is not None else None,
            mem_mb=inventory.mem_mb if host.found or host.config.mem_mb is not None else None,
            gpus=len(inventory.gpus) if host.found or host.config.gpus is not None else None,
            free=resources(capacity.free(capacity.in_use) if host.link == "up" else Amounts()),
            free_until=instant(self.state.ledger.calendar.free_until(capacity)),
            attributes=inventory.attributes,
            transport=host.config.transport,
            partitions=[name for name, each in self.state.cluster.partitions.items() if host.name in each.hosts],
            tasks=tasks,
            used_cpus=sample["used_cpus"] if sample else None,
            used_mem_mb=sample["used_mem_mb"] if sample else None,
            disk_free_mb=sample.get("disk_free_mb") if sample else None,
            last_contact=instant(contact.at) if contact else None,
            notes=list(host.config.notes),
            gpu_devices=self.gpus.devices(self.state, capacity),
            runner_pid=contact.facts["pid"] if contact and host.link == "up" and not is_simulated else None,
        )

    def hosts(self) -> list[views.Host]:
        rows = []
        for capacity in sorted(self.state.ledger.calendar.capacities.values(), key=lambda capacity: capacity.rank):
            row, delegate = self.host(capacity), self.links.delegate(capacity.name)
            if delegate is None:
                rows.append(row)
            else:  # Two partitions of one Slurm may share nodes.
                row.reason = row.reason or delegate.outage
                rows += node_views(row, delegate.nodes, {*self.state.hosts, *(each.name for each in rows)})
        return rows

    def offer(self, offer: Offer) -> views.Offer:
        return views.Offer(
            id=offer.id,
            host=offer.host,
            role=offer.role,
            cpus=units(offer.free.cpus_milli),
            mem_mb=offer.free.mem_mb,
            gpus=units(offer.free.gpus_milli),
            until=instant(offer.until),
            state=offer.state,
            **fields_of(Reason("reserved", f"reserved for {offer.role}") if _is_reserve(offer) else offer.why),
            job=offer.job,
            made_at=instant(offer.made_at),
            expires_at=instant(offer.expires_at),
            share=None if offer.share is None else round(offer.share, 6),
            weight=None if offer.role == "*" else self.state.ledger.shares.weight(offer.role),
        )

    def offers(self) -> list[views.Offer]:
        """What is free now, for any role or for one, then what schedulers have yet to answer, then recent decisions."""
        ledger = self.state.ledger
        assert ledger.offers is not None
        standing = [
            ledger.offers.standing(capacity.name, free, ledger.calendar.free_until(capacity), ledger.now, role)
            for capacity in sorted(ledger.calendar.capacities.values(), key=lambda capacity: capacity.rank)
            if capacity.host.can_start
            for role, free in _free_by_role(capacity).items()
        ]
        unanswered = (offer for each in self.state.subscriptions.values() for offer, _ in each.open.values())
        return [self.offer(offer) for offer in (*standing, *unanswered, *ledger.offers.recent)]

    def lease(self, lease: Lease) -> views.Lease:
        # A shutdown that was over at once is still shown, since every run has one.
        segments = [
            each for each in (*lease.past, *lease.plan) if each.end > each.start or each.kind in ("run", "shutdown")
        ]
        segments = [each for each in segments if each.start < HORIZON]  # An instance's shutdown has no date.
        runs = [each for each in segments if each.kind == "run"]
        is_live = lease.id in self.state.ledger.leases

        return views.Lease(
            id=lease.id,
            kind="maintenance" if lease.shape.maintenance else lease.kind,
            state="suspended" if lease.state == "queued" and lease.saved_on else lease.state,
            job=lease.job,
            tasks=[f"{lease.job}.{index}" for index in lease.tasks],
            name=lease.name,
            user=lease.user,
            role=lease.role,
            hosts=lease.hosts,
            nodes=lease.shape.nodes,
            cpus=units(lease.shape.cpus_milli),
            mem_mb=lease.shape.mem_mb,
            gpus=units(lease.shape.gpus_milli),
            start=instant(runs[0].start) if runs else None,
            end=instant(segments[-1].end) if runs and lease.state != "queued" and segments[-1].end < HORIZON else None,
            open_ended=lease.is_open_ended or lease.shape.service,
            segments=[_segment(each, lease) for each in segments],
            **fields_of(lease.why or (self.lease_reason(lease) if is_live else None)),
            exclusive=lease.shape.exclusive,
            preempt=lease.preempt,
            within=lease.shape.within,
            deadline=instant(lease.deadline),
            at_risk=is_live and lease.reason_code == "at_risk",
            service=lease.name if lease.shape.service else None,
            series=lease.series,
            open_to=lease.open_to,
        )

    def lease_reason(self, lease: Lease) -> Reason | None:
        if lease.paused:
            return Reason("held", "held")
        if lease.has_started:
            return self._warning(lease)
        return None if lease.is_reservation else explain.waiting_reason(self.state.ledger, lease)

    def job(self, job: Job) -> views.Job:
        request, counts = job.request, {str(state): count for state, count in job.counts.items()}
        if job.held and "waiting" in counts:
            counts["held"] = counts.pop("waiting")
        leases = self.state.job_leases.get(job.id, {}).values()
        lease, started = next(iter(leases), None), [each for each in leases if each.has_started]
        on_hosts = list({host: None for each in started for host in each.hosts})
        return views.Job(
            id=job.id,
            name=job.name,
            user=job.user,
            role=job.role,
            partition=job.shape.partition,
            state=job.state,
            **fields_of(self.job_reason(job)),
            cpus=units(job.shape.cpus_milli),
            mem_mb=job.shape.mem_mb or None,
            gpus=units(job.shape.gpus_milli),
            nodes=job.shape.nodes,
            time_s=job.time_s,
            nice=job.nice,
            comment=request.comment,
            submitted_at=instant(job.submitted_at),
            started_at=instant(job.started_at),
            ended_at=instant(job.ended_at),
            counts=counts,
            exit_code=job.exit_code if job.ended_at is not None else None,
            command=request.command if isinstance(request.command, str) else list(request.command),
            returning_output=self.copyback.is_busy(job.id),
            exclusive=job.shape.exclusive,
            array=request.array.text if request.array else None,
            retries=request.retries or 0,
            after=[dependency.job for dependency in request.after],
            hosts=list(request.hosts),
            env=request.env,
            options=options_without_a_field(request),
            commit=request.origin.commit if request.origin else None,
            dirty=request.origin.is_dirty if request.origin and request.origin.commit else None,
            snapshot=request.staged.manifest if request.staged else None,
            rerun_of=request.rerun_of,
            advice=job.advice,
            failed_task=None if job.failed_index is None else f"{job.id}.{job.failed_index}",
            on_hosts=on_hosts if job.ended_at is None else job.ran_on,
            ends_at=instant(max(filter(None, map(limit_of, started)), default=None)),
            export=request.export,
            setup=request.setup,
            workdir=request.workdir,
            submit_dir=request.submit_dir,
            starts_in=_starts_in(job),
            stage=list(request.staged.sources) if request.staged else [],
            stage_bytes=max(0, request.staged.size_bytes - sum(each.size_bytes for each in request.data))
            if request.staged
            else 0,
            collect=list(request.collect),
            gpu_mem_mb=request.gpu_mem_mb,
            pack=request.pack,
            each_host=job.pinned,
            batch=request.script is not None,
            shell=("kept" if request.keep else "plain") if request.terminal else None,
            exclude=list(request.exclude),
            constraints=list(map(str, request.constraints)),
            begin=instant(request.begin),
            priority=request.priority,
            slurm=request.slurm,
            preempt=request.preempt or "never",
            at=instant(request.at),
            deadline=instant(request.deadline),
            within=request.within,
            lease=lease.id if lease else None,
            lease_kind=lease.kind if lease else None,
            expected_start=instant(lease.start) if lease and lease.state == "booked" else self.resumption(job),
        )

    def resumption(self, job: Job) -> datetime | None:
        """When a job that is suspended in place is planned to go on."""
        if job.shape.delegated:
            return instant(self.standing(job)[1])
        if job.state != "suspended":
            return None
        plans = (lease.plan for lease in self.state.job_leases[job.id].values() if lease.has_started)
        ends = (each.end for plan in plans for each in plan if each.kind == "parked" and each.end < FOREVER)
        return instant(min(ends, default=None))

    def job_reason(self, job: Job) -> Reason | None:
        if job.id not in self.state.jobs:
            return job.why
        if job.state in ("waiting", "held"):
            return self.waiting_reason(job)
        first = next((task for task in self.state.tasks[job.id].values() if task.lease is not None), None)
        return self.task_reason(job, first) if first is not None and not job.has_separate_tasks else job.why

    def waiting_lease(self, job: Job) -> Lease | None:
        return next((lease for lease in self.state.job_leases[job.id].values() if not lease.has_started), None)

    def standing(self, job: Job, task: Task | None = None) -> tuple[Reason | None, int | None]:
        """How a task, or the job's first that waits, stands with another scheduler, and when it may start."""
        if job.shape.delegated and task is None:
            task = next((each for each in self.state.tasks.get(job.id, {}).values() if each.state == "waiting"), None)
        if task is None or task.order != "run" or (delegate := self.links.delegate(task.host, job.account)) is None:
            return None, None
        if not delegate.connected:
            link = self.state.hosts[task.host].link
            return Reason("host_silent", f"{task.host} is {link}; Slurm carries on meanwhile"), None
        text, start = delegate.standing(attempt_key(job, task))
        return Reason("with_slurm", text) if text else None, start

    def waiting_reason(self, job: Job) -> Reason | None:
        if job.id not in self._waiting_reasons:
            self._waiting_reasons[job.id] = self._find_waiting_reason(job)
        return self._waiting_reasons[job.id]

    def _find_waiting_reason(self, job: Job) -> Reason | None:
        if job.held:
            return Reason("held", job.hold_words)
        if job.awaiting or (job.gated and not job.pending):
            return Reason("dependency", f"waiting for job {listed(job.follows)}")
        if job.lacks_inputs:
            return self.inputs.reason(job)
        if job.begin_at is not None:
            return Reason("begin_time", f"begins no sooner than {self.state.ledger.show_time(job.begin_at)}")
        if standing := self.standing(job)[0]:
            return standing
        if (lease := self.waiting_lease(job)) is not None:
            return self.lease_reason(lease)
        throttle = job.request.array and job.request.array.throttle
        return Reason("array_throttle", f"the array runs {throttle} at a time") if throttle else None

    def task(self, job: Job, task: Task) -> views.Task:
        sent, total = self.reports.staging_progress.get((job.id, task.index), (None, None))
        used, lease = self.reports.meters.used(task), self.state.ledger.leases.get(task.lease or job.next_lease or 0)
        is_its_lease = task.lease is not None or (task.state == "waiting" and not job.has_separate_tasks)
        lease = lease if is_its_lease else None
        return views.Task(
            id=task.id,
            job=job.id,
            index=task.index,
            attempt=task.attempt,
            state="held" if job.held and task.state == "waiting" else task.state,
            host=task.host if task.hosts and task.state != "waiting" else None,
            **fields_of(self.task_reason(job, task)),
            exit_code=task.exit_code if task.state != "waiting" else None,
            started_at=instant(task.started_at),
            ended_at=instant(task.ended_at) if task.state not in ("waiting", "suspended") else None,
            params=job.request.parameters(task.index),
            workdir=task.workdir,
            sandbox=task.sandbox,
            used=None if used is None else views.Used(**asdict(used)),
            asked=resources(Amounts(job.shape.cpus_milli, job.shape.mem_mb, job.shape.gpus_milli)),
            user=job.user,
            ends_at=instant(limit_of(lease)) if lease and task.order else None,
            expected_start=instant(lease.start) if lease and lease.state == "booked" else None,
            staged_bytes=sent,
            staging_bytes=total,
            gpus=[share.id for share in shares_of(self.state, task)],
            simulated=task.state != "waiting" and bool(task.hosts) and self._is_simulated(task.host),
        )

    def _is_simulated(self, host: str) -> bool:
        return host in self.state.hosts and self.state.hosts[host].config.transport == "simulated"

    def task_reason(self, job: Job, task: Task) -> Reason | None:
        if job.shape.delegated and not job.held and (standing := self.standing(job, task)[0]):
            return standing
        if task.state == "waiting":
            past, now = task.why, self.waiting_reason(job)
            return Reason(past.code, f"{past}; {now}") if past and now else past or now
        if task.order is None:
            return task.why
        if (link := self.state.hosts[task.host].link) != "up":
            return Reason("host_silent", f"{task.host} is {link}; the task keeps its lease until the host answers")
        if (problem := self.links.login_problem(task.host, job.account)) is not None:
            return Reason("login_failed", f"{problem}; the task keeps its lease until that login works")
        if (migrating := self.checkpoints.reason(task)) is not None:
            return migrating
        if (progress := self.reports.staging_progress.get((job.id, task.index))) is not None:
            return Reason("staging", f"copying files to {task.host}: {100 * progress[0] // max(1, progress[1])}%")
        if task.state == "starting" and (doing := self.reports.preparing.get((job.id, task.index))):
            return Reason("preparing", f"{task.host} is {doing}")
        assert task.lease is not None
        return task.why or self._warning(self.state.ledger.leases[task.lease])

    def _warning(self, lease: Lease) -> Reason | None:
        return explain.yield_warning(self.state.ledger, lease) or self.reports.idle.warning(lease)


def _segment(segment: Segment, lease: Lease) -> views.Segment:
    hosts = list(segment.hosts or lease.hosts)
    return views.Segment(kind=segment.kind, start=instant(segment.start), end=instant(segment.end), hosts=hosts)


def _is_reserve(offer: Offer) -> bool:
    return offer.state == "open" and offer.role != "*" and offer.expires_at is None


def _free_by_role(capacity: HostCapacity) -> dict[str, Amounts]:
    """What any role may take, under `*`, and what is left of each role's reserve."""
    common = capacity.free(capacity.in_use, "*")
    free = {"*": common} if common.cpus_milli else {}
    for role in capacity.host.config.reserved:
        own = capacity.free(capacity.in_use, role)
        if own != common:
            free[role] = Amounts(*(getattr(own, name) - getattr(common, name) for name in Amounts.__struct_fields__))
    return free


def _starts_in(job: Job) -> str:
    request = job.request
    if request.workdir is not None:
        return request.workdir
    if request.staged is not None or request.inputs:
        return "its sandbox, with the staged files"
    return f"{request.submit_dir} if the host has it, else its sandbox" if request.submit_dir else "its sandbox"
