"""Keep exactly one instance on each host that matches, and upgrade them one host at a time."""

from workbench.core.calendar.host_capacity import HostCapacity
from workbench.core.jobs.reservations import warn_victims
from workbench.core.scheduler import guaranteed
from workbench.core.scheduler.preemption import may_preempt, no_force, notice_s
from workbench.core.services import instances
from workbench.core.services.instances import Live, is_ready
from workbench.core.state import State
from workbench.model.lease import Shape
from workbench.model.service import Service


def wanted_hosts(state: State, shape: Shape, role: str) -> list[str]:
    calendar = state.ledger.calendar
    matching = (capacity for capacity in calendar.capacities.values() if not calendar.exclusion(shape, role, capacity))
    return [capacity.name for capacity in sorted(matching, key=lambda capacity: capacity.rank) if _is_in_use(capacity)]


def _is_in_use(capacity: HostCapacity) -> bool:
    """A draining host keeps its per-host services until the other work has left."""
    if capacity.host.drain_reason is None and not capacity.host.removed:
        return True
    return any(lease.has_started and not lease.shape.per_host for lease in capacity.leases.values())


def reconcile(state: State, service: Service) -> None:
    job = state.jobs[service.job]
    wanted = dict.fromkeys(wanted_hosts(state, job.shape, job.role))
    on_host: dict[str, Live] = {}
    for live in instances.live_instances(state, service):
        if live.host is None or live.host not in wanted or live.host in on_host:
            instances.stop(state, live, "the service no longer wants an instance on this host")
        if live.host is not None and live.lease.id in state.ledger.leases:
            on_host.setdefault(live.host, live)
    _step_upgrade(state, service, {host: live for host, live in on_host.items() if host in wanted}, wanted)
    upgraded = {*service.upgraded, service.upgrading}
    for host in wanted:
        version = service.job if service.stable is None or host in upgraded else service.stable
        found = on_host.get(host)
        if found is not None and found.job.id != version and (host == service.upgrading or not found.lease.has_started):
            instances.stop(state, found, "a new version replaces it")
        if found is None or found.lease.id not in state.ledger.leases:
            instances.start(state, service, state.jobs[version], host)


def _step_upgrade(state: State, service: Service, on_host: dict[str, Live], wanted: dict[str, None]) -> None:
    """Go on to the next host only once the new instance on this one is ready."""
    host = service.upgrading
    if host is not None and host in wanted and state.hosts[host].link != "unreachable":
        live = on_host.get(host)
        if live is None or live.job.id != service.job or not is_ready(state, service, live):
            return
        service.upgraded.append(host)
        service.halted = None
    outdated = (host for host in wanted if host in on_host and on_host[host].job.id != service.job)
    running = [host for host in outdated if on_host[host].lease.has_started and state.hosts[host].link != "unreachable"]
    service.upgrading = running[0] if running else None
    if service.upgrading is None:
        service.stable, service.upgraded = None, []


def make_room(state: State) -> bool:
    """Preempt for the instances that wait on full hosts. Return whether any did."""
    ledger, made = state.ledger, False
    for lease in [lease for lease in ledger.waiting_services() if lease.shape.per_host and lease.phase is None]:
        capacity = ledger.calendar.capacities.get(lease.shape.hosts[0])
        running = (
            [other for other in capacity.leases.values() if other.has_started]
            if capacity and capacity.host.can_start
            else []
        )
        victims = [other for other in running if may_preempt(ledger, other, no_force)]
        first = max(ledger.now, lease.not_before or 0)
        soon = first + sum(notice_s(ledger, victim) for victim in victims)
        if not victims or (lease.plan and lease.start <= soon) or lease.booking is None:
            continue
        ledger.unbook(lease)
        ledger.needs_replan = made = True
        start = guaranteed.earliest_start(ledger, lease, first, no_force)
        if start is not None and start <= soon:
            guaranteed.guarantee(ledger, lease, start)
    warn_victims(state)
    return made
