"""What an operator should look at now. Nothing is stored: a concern lasts as long as its cause."""

import heapq
import time
from collections.abc import Iterator

from workbench.controller.views.presenter import Presenter, instant
from workbench.controller.views.services import service_view
from workbench.core.calendar.host_capacity import HostCapacity
from workbench.formats.text.units import format_size
from workbench.model.lease import Lease
from workbench.protocol.views import Concern

LEVELS = ("error", "warning", "note")
FULL_MEMORY = 0.95
FULL_DISK_MB = 2048
STALLED_S = 600
LONG_WAIT_S = 60
LONGEST_WAITS = 5


def concerns(present: Presenter) -> list[Concern]:
    ledger, now = present.state.ledger, time.time()
    found = [
        *(each for capacity in ledger.calendar.capacities.values() for each in _of_host(present, capacity)),
        *_idle_holders(present, now),
        *(_at_risk(lease) for lease in ledger.guaranteed.values() if lease.reason_code == "at_risk"),
        *_services(present, now),
        *_longest_waits(present, now),
    ]
    return sorted(found, key=lambda it: (LEVELS.index(it.level), it.since.timestamp() if it.since else now))


def _of_host(present: Presenter, capacity: HostCapacity) -> Iterator[Concern]:
    host, contact = capacity.host, present.reports.contacts.get(capacity.name)

    def concern(kind: str, level: str, message: str, since: float | None = None) -> Concern:
        return Concern(kind=kind, level=level, subject=host.name, message=message, since=instant(since), host=host.name)

    if host.link == "unreachable":
        level = "note" if host.window or host.name in present.state.dead_hosts else "error"
        yield concern("host_unreachable", level, present.host(capacity).reason or "no answer", host.silent_since)
    if host.link != "up" or host.config.delegated:
        return
    if host.drain_reason is not None:
        kind, level = ("host_drained", "note") if host.drained_by is None else ("host_sick", "error")
        yield concern(kind, level, host.drain_reason)
    # The sample is of the whole machine, of which the cluster file may offer only a part.
    sample, mem_mb = contact.sample if contact else None, host.found.mem_mb if host.found else 0
    if sample and mem_mb and (used := sample["used_mem_mb"] / mem_mb) >= FULL_MEMORY:
        yield concern("memory_full", "warning", f"{min(1, used):.0%} of its memory is in use")
    if sample and (free_mb := sample.get("disk_free_mb")) is not None and free_mb < FULL_DISK_MB:
        yield concern("disk_full", "warning", f"the disk of its work_dir has {format_size(free_mb)} left")
    if host.foreign_gpus:
        devices = present.gpus.devices(present.state, capacity)
        if unknown := [str(gpu.index) for gpu in devices if gpu.state == "unknown"]:
            yield concern("gpu_unknown", "warning", f"nvidia-smi does not report on GPU {', '.join(unknown)}")
        if taken := [gpu for gpu in devices if gpu.state == "outside"]:
            users = dict.fromkeys(each.user or "an unknown owner" for gpu in taken for each in gpu.outside)
            where = ", ".join(str(gpu.index) for gpu in taken)
            yield concern("outside_use", "note", f"GPU {where}: used by {', '.join(users) or 'an unknown owner'}")


def _of_lease(lease: Lease, kind: str, level: str, message: str, since: float | None = None) -> Concern:
    what = f"lease {lease.id}" if lease.job is None else f"job {lease.job}"
    return Concern(
        kind=kind,
        level=level,
        subject=lease.name if lease.shape.service else f"{what} {lease.name}",
        message=message,
        user=lease.user,
        since=instant(since),
        service=lease.name if lease.shape.service else None,
        job=lease.job,
        lease=lease.id,
        host=next(iter(lease.hosts), None),
    )


def _at_risk(lease: Lease) -> Concern:
    return _of_lease(lease, "booking_at_risk", "error", (lease.reason or "").removeprefix("at risk: "))


def _idle_holders(present: Presenter, now: float) -> Iterator[Concern]:
    """The tasks of an array are one concern."""
    groups: dict[tuple[int | None, int], list[tuple[Lease, str, float]]] = {}
    for lease, warning, since in present.reports.idle.warned():
        groups.setdefault((lease.job, lease.id if lease.job is None else 0), []).append((lease, warning.text, since))
    for group in groups.values():
        lease, text, since = min(group, key=lambda case: case[2])
        kind, more = "unused_booking" if lease.is_reservation else "idle_gpus", len(group) - 1
        message = f"{text}, on {lease.hosts[0]}" + f"; so have {more:,} more of its tasks" * bool(more)
        yield _of_lease(lease, kind, "warning", message, min(since, now))


def _services(present: Presenter, now: float) -> Iterator[Concern]:
    for service in present.state.services.values():
        view = service_view(present, service)
        is_late = view.state in ("upgrading", "starting") and now - service.changed_at >= STALLED_S
        if is_late or view.state in ("halted", "degraded"):
            yield Concern(
                kind="service_degraded" if view.state == "degraded" else "rollout_stalled",
                level="error" if view.state == "halted" else "warning",
                subject=view.id,
                message=f"{view.healthy} of {view.desired} healthy; {view.reason or view.state}",
                user=view.user,
                since=None if view.state == "degraded" else view.changed_at,
                service=view.id,
            )


def _longest_waits(present: Presenter, now: float) -> Iterator[Concern]:
    """Only time in the queue counts: not a hold, a booking, or another job that has to end first."""
    state, most_s = present.state, present.state.cluster.scheduling.max_wait_s
    least_s = min(LONG_WAIT_S, most_s or LONG_WAIT_S)
    waiting = [
        (lease.queued_at, job.id, lease)
        for job in state.jobs.values()
        if job.state == "waiting" and not job.shape.service and (lease := present.waiting_lease(job))
        if lease.queued_at and not lease.is_guaranteed and now - max(lease.queued_at, lease.not_before or 0) >= least_s
    ]
    for since, job, lease in heapq.nsmallest(LONGEST_WAITS, waiting):
        reason = present.waiting_reason(state.jobs[job])
        is_stuck = (reason is not None and reason.code == "never_fits") or (most_s and now - since >= most_s)
        yield _of_lease(lease, "long_wait", "warning" if is_stuck else "note", str(reason or "it waits"), since)
