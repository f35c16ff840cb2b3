"""Turn events into few toasts: one for each job, service or set of hosts in trouble, however many events it makes."""

from collections.abc import Iterable

from textual.notifications import SeverityLevel

from workbench.client.client import Client
from workbench.formats.text.hostnames import compress
from workbench.model.errors import Refused
from workbench.protocol.views import Event, Status
from workbench.tui import cells

TASK_FAILURES = frozenset({"task.failed", "task.timed_out"})
FAILURES = TASK_FAILURES | {"host.unreachable", "service.halted"}
WARNINGS = frozenset({"gpu.idle", "gpu.reclaimed", "lease.unused", "lease.reclaimed", "lease.at_risk"})
QUIET_S = 300
"""A job that keeps failing is announced again only after it has not for this long."""
MOST_AT_ONCE = 3

Group = list[Event]


class Alerts:
    def __init__(self) -> None:
        self._pending: dict[str, Group] = {}
        self._heard_at: dict[str, float] = {}

    @property
    def has_news(self) -> bool:
        return bool(self._pending)

    def hear(self, events: Iterable[Event], now: float) -> None:
        self._heard_at = {subject: at for subject, at in self._heard_at.items() if now - at < QUIET_S}
        for event in events:
            if event.kind in TASK_FAILURES or event.kind in WARNINGS:
                kind = "failed" if event.kind in TASK_FAILURES else event.kind
                subject = f"{kind} lease {event.lease}" if event.job is None else f"{kind} job {event.job}"
                if subject in self._pending or subject not in self._heard_at:
                    self._pending.setdefault(subject, []).append(event)
                self._heard_at[subject] = now
            elif event.kind in FAILURES or _drained_itself(event):
                subject = event.message if event.kind == "service.halted" else event.kind
                self._pending.setdefault(subject, []).append(event)

    def take(self) -> list[Group]:
        """All that was heard since the last time, by what it is about."""
        groups, self._pending = list(self._pending.values()), {}
        return groups


def messages_for(status: Status, groups: list[Group], client: Client) -> list[tuple[str, SeverityLevel]]:
    """Runs off the UI loop. An admin hears of everything, and a member of their own work."""
    return summarise(groups if status.is_admin else _own(client, status.user, groups))


def _own(client: Client, user: str | None, groups: list[Group]) -> list[Group]:
    needs_leases = any(group[0].job is None and not group[0].service for group in groups)
    leases = client.leases(mine=True) if needs_leases else []
    hosts = {host for lease in leases if lease.state in ("active", "suspended") for host in lease.hosts}

    def is_theirs(event: Event) -> bool:
        try:
            if event.job is not None:
                return client.show(event.job).user == user
            return bool(event.service) and client.service(event.service or "").user == user
        except Refused:  # It is gone.
            return False

    def part_of(group: Group) -> Group:
        first = group[0]
        if first.job is not None or first.service:
            return group if is_theirs(first) else []
        if first.lease is not None:
            return group if any(lease.id == first.lease for lease in leases) else []
        return [event for event in group if event.host in hosts]

    return list(filter(None, map(part_of, groups)))


def summarise(groups: list[Group]) -> list[tuple[str, SeverityLevel]]:
    jobs = [group for group in groups if group[0].kind in TASK_FAILURES]
    warned = [group[-1] for group in groups if group[0].kind in WARNINGS]
    warnings = [f"Job {event.job}: " * (event.job is not None) + event.message for event in warned]
    errors = [_summarise(group) for group in groups if group[0].kind not in TASK_FAILURES | WARNINGS]
    if len(jobs) <= MOST_AT_ONCE:
        errors += map(_summarise, jobs)
    else:
        errors.append(f"Tasks of {cells.count(len(jobs), 'job')} failed. The latest: {jobs[-1][-1].message}")
    if len(warnings) > MOST_AT_ONCE:
        warnings = [f"{len(warnings):,} jobs or bookings need attention. The latest: {warnings[-1]}"]
    return [*((text, "error") for text in errors), *((text, "warning") for text in warnings)]


def _drained_itself(event: Event) -> bool:
    return event.kind == "host.draining" and event.user is None


def _summarise(events: Group) -> str:
    last = events[-1]
    if last.kind in TASK_FAILURES:
        tasks = len({event.task for event in events})
        subject = f"Task {last.task}" if tasks == 1 else f"{tasks:,} tasks of job {last.job} failed so far. The latest"
        return f"{subject}: {last.message}"
    hosts = sorted({event.host or "" for event in events})
    if last.kind == "host.unreachable" and len(hosts) > 1:
        return f"{len(hosts):,} hosts are unreachable: {compress(hosts)}"
    if last.kind == "host.draining" and len(hosts) > 1:
        return f"{len(hosts):,} hosts drained themselves: {compress(hosts)}. The latest, {last.message}"
    return last.message
