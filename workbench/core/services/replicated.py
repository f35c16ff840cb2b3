"""Keep a stated number of instances alive, and roll them over from one version to the next."""

from collections import Counter

from workbench.core.services import instances
from workbench.core.services.instances import Live, has_come, is_healthy, is_ready
from workbench.core.state import State
from workbench.model.service import Service


def reconcile(state: State, service: Service) -> None:
    wanted = service.definition.instances or 0
    present = [live for live in instances.live_instances(state, service) if not _is_written_off(state, service, live)]
    staying = [live for live in present if not live.is_stopping]
    new = [live for live in staying if live.job.id == service.job and not _must_move(state, live)]
    old = [live for live in staying if live.job.id != service.job or _must_move(state, live)]
    for live in _in_order_of_stopping(state, service, new, len(new) - wanted):
        instances.stop(state, live, "the service was scaled down")
        new.remove(live)
    if not old and service.stable is None:
        for _ in range(wanted - len(new)):
            instances.start(state, service, state.jobs[service.job])
        return
    _roll(state, service, old, new)


def _roll(state: State, service: Service, old: list[Live], new: list[Live]) -> None:
    """Old instances go as fast as the floor allows, and new ones come as fast as the ceiling does."""
    wanted = service.definition.instances or 0
    floor, ceiling = service.definition.bounds(wanted)
    ready = sum(is_ready(state, service, live) for live in new)
    # While the new version has yet to prove itself, an old instance that is not ready may still become so.
    for live in _in_order_of_stopping(state, service, old, len(old) - max(0, floor - ready)):
        instances.stop(
            state, live, "its host is draining" if live.job.id == service.job else "a new version replaces it"
        )
        old.remove(live)
    if service.stable is not None and service.halted is not None:
        for _ in range(floor - ready - len(old)):
            instances.start(state, service, state.jobs[service.stable])
    present = sum(not _is_written_off(state, service, live) for live in instances.live_instances(state, service))
    for _ in range(min(wanted - len(new), ceiling - present)):
        instances.start(state, service, state.jobs[service.job])
    if ready >= wanted:
        service.stable = None


def _must_move(state: State, live: Live) -> bool:
    host = state.hosts[live.task.host] if live.lease.has_started else None
    return host is not None and host.is_emptying


def _is_written_off(state: State, service: Service, live: Live) -> bool:
    """Whether its host has been silent for so long that it no longer counts."""
    definition, host = service.definition, state.hosts[live.task.host] if live.lease.has_started else None
    if host is None or host.silent_since is None or definition.inactive_after_s is None:
        return False
    expunge_s = definition.expunge_after_s
    if expunge_s is not None and has_come(state, service, host.silent_since + expunge_s):
        instances.stop(state, live, "its host was silent for too long")
    return has_come(state, service, host.silent_since + definition.inactive_after_s)


def _in_order_of_stopping(state: State, service: Service, among: list[Live], count: int) -> list[Live]:
    """First those that do not run, then the unhealthy, then from the fullest group, then by age."""
    left, chosen = list(among), []
    capacities, sign = state.ledger.calendar.capacities, 1 if service.definition.kill_oldest_first else -1
    fields = [each.field for each in service.definition.request.constraints if each.operator in ("GROUP_BY", "MAX_PER")]

    def groups(live: Live) -> list[tuple[str, str | None]]:
        return [(field, capacities[live.task.host].fields.get(field)) for field in fields if live.lease.has_started]

    def key(live: Live) -> tuple[float, ...]:
        fullness = sum(sizes[group] for group in groups(live))
        return (
            live.lease.has_started,
            is_healthy(state, live),
            -fullness,
            sign * (live.task.started_at or 0),
            sign * live.lease.id,
        )

    sizes = Counter(group for live in left for group in groups(live))
    left.sort(key=key)
    for _ in range(count):
        if fields:
            left.sort(key=key)
        chosen.append(left.pop(0))
        sizes.subtract(groups(chosen[-1]))
    return chosen
