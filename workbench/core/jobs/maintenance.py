"""Book maintenance windows, tell those whom they touch, and close and open their hosts as time passes."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from msgspec.structs import replace

from workbench.core.jobs import host_events, reservations
from workbench.core.jobs.executor import stop_tasks
from workbench.core.scheduler import windows
from workbench.core.scheduler.explain import yield_warning
from workbench.core.scheduler.replanning import restore_victims
from workbench.core.state import State
from workbench.model.errors import InputError, Refused
from workbench.model.lease import Lease, Shape
from workbench.model.reasons import Reason
from workbench.model.wording import listed, span

Fate = Literal["yields", "requeued", "runs_on", "moved", "at_risk"]


class Overlap(NamedTuple):
    lease: Lease
    fate: Fate
    text: str


def book(
    state: State, hosts: list[str], at: int | None, end: int, reason: str | None, user: str, *, force: bool
) -> tuple[Lease, list[Overlap]]:
    """It is never refused for what is on the hosts. With `force`, what still runs at its start is requeued."""
    ledger = state.ledger
    if delegated := [name for name in hosts if state.hosts[name].config.delegated]:
        raise Refused(f"Another scheduler runs {delegated[0]}, and keeps its calendar. Drain it without a time.")
    if at is not None and at < ledger.now - reservations.GRACE_S:
        raise Refused(f"The start, {ledger.show_time(at)}, has passed. Leave --at out to start now.")
    start = max(at or 0, ledger.now)
    if end <= start:
        raise InputError("The window would end before it starts.")
    reservations.prepare_to_book(state)
    ledger.last_id += 1
    window = Lease(
        id=ledger.last_id,
        kind="reservation",
        state="booked",
        shape=Shape(cpus_milli=0, exclusive=True, maintenance=True, nodes=len(hosts), hosts=tuple(hosts)),
        duration_s=end - start,
        not_before=start,
        name=reason or "maintenance",
        user=user,
        order=state.last_job_id,
        requeues=force,
    )
    overlaps = _claim(state, window, start, end)
    state.note("maintenance.booked", f"{listed(hosts)}: {_described(state, window)}", user=user, lease=window.id)
    return window, overlaps


def extend(state: State, window: Lease, more_s: int, user: str) -> list[Overlap]:
    overlaps = _claim(state, window, window.start, window.run.end + more_s)
    state.note("maintenance.extended", f"lease {window.id} extended by {span(more_s)}", user=user, lease=window.id)
    return overlaps


def end_early(state: State, hosts: Collection[str], user: str) -> None:
    """Take hosts out of the windows that are open."""
    ledger = state.ledger
    for window in [each for each in ledger.windows.values() if each.start <= ledger.now]:
        rest = [name for name in window.hosts if name not in hosts]
        if not rest:
            reservations.cancel(state, window, user)
        elif len(rest) < len(window.hosts):
            capacities, start, end = list(ledger.calendar.claims[window.id]), window.start, window.run.end
            window.shape = replace(window.shape, nodes=len(rest), hosts=tuple(rest))
            windows.claim(ledger, window, rest, start, end)
            restore_victims(ledger, capacities, start, end)


def _described(state: State, window: Lease) -> str:
    return windows.words(state.ledger, window) + (f", {window.name}" if window.name != "maintenance" else "")


def _on_hosts(state: State, hosts: Collection[str]) -> list[Lease]:
    """With the jobs that run inside reservations."""
    calendar = state.ledger.calendar
    capacities = (
        each[name] for each in (calendar.capacities, *calendar.inner.values()) for name in hosts if name in each
    )
    found = {lease.id: lease for capacity in capacities for lease in capacity.leases.values()}
    return [found[number] for number in sorted(found)]


def _claim(state: State, window: Lease, start: int, end: int) -> list[Overlap]:
    ledger, hosts = state.ledger, list(window.shape.hosts)
    fixed = [each for each in _on_hosts(state, hosts) if each.has_started or each.is_guaranteed]
    before = {each: (each.plan, each.slots, windows.met_by(ledger, each)) for each in fixed}
    windows.claim(ledger, window, hosts, start, end)
    if window.id not in ledger.leases:
        ledger.adopt(window)
    reservations.rescue(state)  # It tells the owners of the bookings.
    overlaps = []
    for lease, (plan, slots, met) in before.items():
        meets = windows.met_by(ledger, lease)
        if not lease.has_started:
            if lease.slots != slots:
                overlaps.append(Overlap(lease, "moved", f"has moved to {listed(lease.hosts)}"))
            elif meets is not None and met is None:
                overlaps.append(Overlap(lease, "at_risk", "is at risk, since no other host is free for it"))
        elif (lease.plan != plan or meets is not met) and (warning := yield_warning(ledger, lease)):
            is_requeued = window.requeues and _can_requeue(lease)
            fate: Fate = "yields" if warning.code == "will_yield" else "requeued" if is_requeued else "runs_on"
            overlaps.append(Overlap(lease, fate, warning.text))
            _warn(state, lease, warning)
    return overlaps


def _warn(state: State, lease: Lease, warning: Reason) -> None:
    state.ledger.changed[lease.id] = lease
    for task in state.tasks_under(lease):
        state.touch(task)  # Its reason now holds the warning.
    kind = "lease.warned" if lease.job is None else "job.warned"
    state.note(kind, f"{lease.name} {warning}", job=lease.job, lease=lease.id)


def _can_requeue(lease: Lease) -> bool:
    shape = lease.shape
    return lease.job is not None and lease.has_started and not shape.service and not shape.needs_no_resources


def follow(state: State) -> None:
    """Before a pass, close the hosts of the windows whose time has come, and open those of the ones that are over."""
    ledger = state.ledger
    if not ledger.windows and ledger.closed_hosts == {}:
        return
    open_now = [each for each in ledger.windows.values() if each.start <= ledger.now < each.plan[-1].end]
    closed = {name: each.id for each in sorted(open_now, key=lambda each: each.requeues) for name in each.shape.hosts}
    if closed == ledger.closed_hosts:
        return
    ledger.closed_hosts = closed
    changed: dict[tuple[int | None, int | None], list[str]] = {}
    for host in state.hosts.values():
        if host.window != closed.get(host.name):
            changed.setdefault((host.window, closed.get(host.name)), []).append(host.name)
    for (former, number), hosts in changed.items():
        host_events.set_window(state, hosts, number)
        if number is None:
            state.note("maintenance.ended", f"the maintenance of {listed(hosts)} is over", lease=former)
            continue
        window = ledger.windows[number]
        state.note("maintenance.started", f"{listed(hosts)}: {_described(state, window)}", lease=number)
        for lease in _on_hosts(state, hosts) if window.requeues else ():
            if _can_requeue(lease) and lease.phase != "shutdown" and lease.id in ledger.leases:
                _requeue(state, lease)


def _requeue(state: State, lease: Lease) -> None:
    if lease.phase == "suspend" and lease.preempt == "checkpoint":
        return  # It is saving its work, and gone in a moment.
    if state.jobs[lease.job or 0].request.terminal:
        stop_tasks(state, lease, "cancelled", Reason("preempted", "its host closed for maintenance"))
    else:
        stop_tasks(state, lease, "waiting", Reason("requeued", "requeued for maintenance"))
