"""Turn events into few toasts: one for each job, service or set of hosts in trouble, however many events it makes."""

from collections.abc import Iterable

from workbench.formats.text.hostnames import compress
from workbench.protocol.views import Event
from workbench.tui import cells

TASK_FAILURES = frozenset({"task.failed", "task.timed_out"})
FAILURES = TASK_FAILURES | {"host.unreachable", "service.halted"}
QUIET_S = 300
"""A job that keeps failing is announced again only after it has not for this long."""
MOST_AT_ONCE = 3


class Alerts:
    def __init__(self) -> None:
        self._pending: dict[str, list[Event]] = {}
        self._failed_at: dict[str, float] = {}

    def hear(self, events: Iterable[Event], now: float) -> None:
        self._failed_at = {subject: at for subject, at in self._failed_at.items() if now - at < QUIET_S}
        for event in events:
            if event.kind in TASK_FAILURES:
                subject = f"job {event.job}"
                if subject in self._pending or subject not in self._failed_at:
                    self._pending.setdefault(subject, []).append(event)
                self._failed_at[subject] = now
            elif event.kind in FAILURES or _drained_itself(event):
                subject = event.message if event.kind == "service.halted" else event.kind
                self._pending.setdefault(subject, []).append(event)

    def take(self) -> list[str]:
        """What to say about all that was heard since the last time."""
        groups, self._pending = list(self._pending.values()), {}
        jobs = [group for group in groups if group[0].kind in TASK_FAILURES]
        if len(jobs) <= MOST_AT_ONCE:
            return list(map(_summarise, groups))
        others = [_summarise(group) for group in groups if group[0].kind not in TASK_FAILURES]
        return [*others, f"Tasks of {cells.count(len(jobs), 'job')} failed. The latest: {jobs[-1][-1].message}"]


def _drained_itself(event: Event) -> bool:
    return event.kind == "host.draining" and event.user is None


def _summarise(events: list[Event]) -> str:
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
