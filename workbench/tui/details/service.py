"""The tabs that describe a service, or a replica of one."""

import shlex
from datetime import datetime
from typing import Any

from workbench.client.client import Client
from workbench.protocol.views import Event, Replica, Service
from workbench.tui import cells
from workbench.tui.cells import NOTHING, Cell, Line
from workbench.tui.context import context_of
from workbench.tui.details.job import HISTORY_EVENTS, describe_events
from workbench.tui.details.log import LogTab
from workbench.tui.details.pane import Facts
from workbench.tui.widgets.rows import natural

CLUSTER_EVENTS = 1000
"""How far back to look for the jobs of versions that no longer run."""


def logged_replica(row: Service | Replica) -> Replica | None:
    """The replica whose log stands for the row: of a service, the first that has started."""
    if isinstance(row, Replica):
        return row
    return min(row.replicas, key=lambda each: (each.started_at is None, replica_order(each)), default=None)


def last_ended(client: Client, replica: Replica) -> str:
    """The instance that this one replaces, or this one itself if none is kept."""
    tasks = client.tasks(int(replica.task.partition(".")[0]), all=True)
    ended = [task for task in tasks if task.ended_at and task.host and replica.host in (None, task.host)]
    return max(ended, key=lambda task: cells.instant_order(task.ended_at)).id if ended else replica.task


class ReplicaLog(LogTab):
    """A replica that backs off has no log yet. It shows that of the one that ended, which says what went wrong."""

    VIEW_ID = "services"

    def __init__(self) -> None:
        super().__init__("Logs", self._logged_task, lambda replica: replica.state)
        self._predecessors: dict[str, str] = {}

    def _logged_task(self, replica: Replica) -> str:
        return self._predecessors[replica.task] if replica.state == "backing_off" else replica.task

    def show(self, row: Any) -> None:
        replica = None if row is None else logged_replica(row)
        if replica and replica.state == "backing_off" and replica.task not in self._predecessors:
            self._find_predecessor(replica)
        super().show(replica)

    def _find_predecessor(self, replica: Replica) -> None:
        def found(task: str) -> None:
            if replica.task in self._predecessors:
                self._predecessors[replica.task] = task
                self.show(self._row)

        self._predecessors = {replica.task: replica.task}
        context_of(self).background.call(self, lambda client: last_ended(client, replica), found, self.set_error)


def describe_state(row: Service | Replica) -> Facts:
    """The reasons in full, which the table may have cut short."""
    replicas = [row] if isinstance(row, Replica) else sorted(row.replicas, key=replica_order)
    facts: Facts = [
        (each.host or each.task, [*cells.state(each.state), ("  ", "text"), *replica_note(each)])
        for each in sorted(replicas, key=lambda each: each.state == "healthy")
    ]
    if isinstance(row, Replica):
        return facts
    summary = f"  {row.healthy} of {row.desired} ready" + (f"; {cells.short_times(row.reason)}" if row.reason else "")
    return [(row.id, [*cells.state(row.state), (summary, "text")]), *facts]


def fetch_history(client: Client, service: Service, row: Service | Replica) -> Facts:
    """Each version has a job of its own. A replica's history includes those before it on its host."""
    recent = list(client.events(limit=CLUSTER_EVENTS))
    jobs = {service.job, *(task.job for task in service.tasks)}
    jobs |= {event.job for event in recent if event.job is not None and _changes(event, service)}
    events = {event.id: event for event in recent if event.job in jobs}
    events |= {event.id: event for event in client.events(job=service.job, limit=HISTORY_EVENTS)}
    shown = [events[number] for number in sorted(events)]
    if isinstance(row, Replica) and row.host:
        shown = [event for event in shown if event.task in (None, row.task) or event.host == row.host]
    return describe_events(shown[-HISTORY_EVENTS:], cut_short=len(shown) >= HISTORY_EVENTS)


def _changes(event: Event, service: Service) -> bool:
    is_of_a_version = event.kind in ("service.deployed", "service.halted")
    return event.kind.startswith("service.") and not is_of_a_version and event.service == service.id


def describe_spec(service: Service) -> Facts:
    return [
        ("Service", f"{service.id}, version {service.version}, changed {cells.clock(service.changed_at)}"),
        ("Instances", "one on each matching host" if service.instances == "*" else str(service.instances)),
        ("Command", service.command if isinstance(service.command, str) else shlex.join(service.command)),
        ("Each", cells.resources(service.cpus, service.mem_mb, service.gpus)),
        ("Constraints", ", ".join(service.constraints)),
        ("Owner", f"{service.user}, role {service.role}"),
        ("Restarts", str(service.restarts)),
        ("Labels", shlex.join(f"{name}={value}" for name, value in service.labels.items())),
        ("Job", str(service.job)),
    ]


def replica_order(replica: Replica) -> tuple[bool, str, str]:
    return replica.host is None, natural(replica.host or ""), natural(replica.task)


def replica_note(replica: Replica) -> Line:
    retry = [("retry ", "warning"), *cells.as_line(next_retry(replica.next_retry)), ("; ", "muted")]
    return [*(retry if replica.next_retry else []), *cells.reason(replica.state, replica.reason)]


def next_retry(instant: datetime | None) -> Cell:
    return [(f"in {cells.span(1 - cells.seconds_between(instant))}", "warning")] if instant else NOTHING
