"""The lists of jobs, tasks and leases, a page at a time."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from typing import TypeVar

from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import ANYONE
from workbench.controller.calls.context import Controller
from workbench.controller.calls.registry import handles
from workbench.controller.views.presenter import Presenter
from workbench.model.errors import Refused
from workbench.model.job import Job
from workbench.model.wording import no_such
from workbench.protocol import calls, views

Row = TypeVar("Row")
Position = tuple[int, int]
"""An id, and for a task its index."""

LOOKED_AT_IN_A_TURN = 2000


class _Wanted:
    def __init__(self, given: calls.Filter | None, caller: Caller) -> None:
        given = given or calls.Filter()
        self._users, self._states = {*given.users, *[caller.user] * given.mine}, set(given.states)
        self._name, self.hosts = given.name, set(given.hosts)

    def owner_and_name(self, user: str, name: str) -> bool:
        is_named = self._name is None or name == self._name or fnmatchcase(name, self._name.replace("[", "[[]"))
        return is_named and (not self._users or user in self._users)

    def state(self, state: str) -> bool:
        return not self._states or state in self._states

    def host(self, hosts: Iterable[str | None]) -> bool:
        return not self.hosts or not self.hosts.isdisjoint(hosts)


async def _page(
    controller: Controller,
    call: calls.Paged[list[Row]],
    scan: Callable[[Presenter, Position], Iterator[tuple[Position, Row | None]]],
) -> list[Row]:
    """`scan` gives None for a row that is not wanted. A long search lets other work have its turns."""
    number, _, index = (call.after or "0").partition(".")
    position, found = (int(number), int(index or -1)), list[Row]()
    while len(found) < call.limit:
        before = position
        for count, (position, row) in enumerate(scan(controller.present(), before), 1):  # noqa: B007
            found += [] if row is None else [row]
            if len(found) >= call.limit or count >= LOOKED_AT_IN_A_TURN:
                break
        if position == before:
            break
        await asyncio.sleep(0)
    if not found and call.only and call.only.hosts and call.after is None:
        known = [host.name for host in controller.present().hosts()]
        for name in sorted(set(call.only.hosts).difference(known, controller.engine.state.hosts))[:1]:
            raise Refused(no_such("host", name, known))
    return found


def _ids(controller: Controller, table: str, call: calls.Paged[list[Row]], after: int) -> list[int]:
    return controller.records.listed_ids(table, everything=call.all, after=after, limit=LOOKED_AT_IN_A_TURN)


@handles(calls.Leases, ANYONE)
async def leases(controller: Controller, caller: Caller, call: calls.Leases) -> list[views.Lease]:
    wanted = _Wanted(call.only, caller)

    def scan(present: Presenter, after: Position) -> Iterator[tuple[Position, views.Lease | None]]:
        for lease_id in _ids(controller, "leases", call, after[0]):
            lease, row = controller.records.lease(lease_id), None
            if lease and not lease.shape.delegated and wanted.owner_and_name(lease.user, lease.name):
                row = present.lease(lease) if wanted.host(lease.hosts) else None
            yield (lease_id, -1), row if row and wanted.state(row.state) else None

    return await _page(controller, call, scan)


@handles(calls.Jobs, ANYONE)
async def jobs(controller: Controller, caller: Caller, call: calls.Jobs) -> list[views.Job]:
    wanted = _Wanted(call.only, caller)

    def hosts_of(job: Job, row: views.Job) -> Iterable[str]:
        if job.ended_at is None or job.ran_on:
            return row.on_hosts
        return (host for task in controller.records.all_tasks(job) for host in task.hosts)  # From release 0.1.

    def scan(present: Presenter, after: Position) -> Iterator[tuple[Position, views.Job | None]]:
        for job in map(controller.records.job, _ids(controller, "jobs", call, after[0])):
            row = present.job(job) if wanted.owner_and_name(job.user, job.name) and wanted.state(job.state) else None
            yield (job.id, -1), row if row and wanted.host(hosts_of(job, row)) else None

    return await _page(controller, call, scan)


@handles(calls.Tasks, ANYONE)
async def tasks(controller: Controller, caller: Caller, call: calls.Tasks) -> list[views.Task]:
    records, wanted = controller.records, _Wanted(call.only, caller)

    def scan(present: Presenter, after: Position) -> Iterator[tuple[Position, views.Task | None]]:
        for job in map(records.job, _ids(controller, "jobs", call, after[0] - 1) if call.job is None else [call.job]):
            states = ("held" if job.held and state == "waiting" else state for state in job.counts)
            if wanted.owner_and_name(job.user, job.name) and any(map(wanted.state, states)):
                for task in records.all_tasks(job, after[1] if job.id == after[0] else -1):
                    row = present.task(job, task) if wanted.host(task.hosts) else None
                    yield (
                        (job.id, task.index),
                        row if row and wanted.state(row.state) and wanted.host([row.host]) else None,
                    )
            elif job.id != after[0]:
                yield (job.id, -1), None

    return await _page(controller, call, scan)
