"""Keep the hosts in step with the cluster file, with their links and with operators' drains."""

from collections.abc import Iterable

from workbench.core import subscriptions
from workbench.core.jobs import gangs
from workbench.core.state import State
from workbench.model.cluster import Amounts, Cluster
from workbench.model.host import Drainer, Host, Inventory
from workbench.model.reasons import Reason
from workbench.model.wording import span


def configure(state: State, cluster: Cluster) -> None:
    """Take on a cluster file. A host that has left it is kept until its work has ended."""
    ledger, wanted = state.ledger, {config.name: config for config in cluster.hosts}
    state.cluster = cluster
    ledger.calendar.partitions, ledger.shares.roles = cluster.partitions, cluster.roles
    for name, config in wanted.items():
        host = state.hosts.get(name)
        if host is None or host.config != config or host.removed:
            host = state.hosts[name] = host or Host(config)
            host.config, host.removed = config, False
            ledger.calendar.set_host(host)
            state.changes.hosts[name] = host
    for host in state.hosts.values():
        if host.name not in wanted and not host.removed:
            host.removed = True
            state.changes.hosts[host.name] = host
    for rank, name in enumerate(wanted):
        ledger.calendar.capacities[name].rank = rank
    ledger.configure(cluster.scheduling)
    _hosts_changed(state)


def on_connecting(state: State, name: str) -> None:
    """The way to a host has changed, so its link starts afresh."""
    host = state.changes.hosts[name] = state.hosts[name]
    host.link, host.link_reason = "connecting", None
    _hosts_changed(state)


def on_connected(state: State, name: str, found: Inventory) -> None:
    host = state.hosts[name]
    if host.silent_since is not None:
        silence = span(max(1, state.ledger.now - host.silent_since))
        state.note("host.reachable", f"{name} answers again, after {silence}", host=name)
    host.link, host.link_reason, host.silent_since = "up", None, None
    if host.found != found:
        host.found = found
        state.ledger.calendar.set_host(host)
    state.changes.hosts[name] = host
    state.note("host.up", f"{name} is up", host=name)
    _hosts_changed(state)


def on_found(state: State, name: str, found: Inventory) -> None:
    """A host that is up has found other GPUs than before."""
    host = state.changes.hosts[name] = state.hosts[name]
    subscriptions.rescind(state, "its GPUs changed", [name])
    host.found = found
    state.ledger.calendar.set_host(host)
    _hosts_changed(state)


def on_disconnected(state: State, name: str, reason: str) -> None:
    """A silent host is not a dead one: its tasks keep their leases."""
    host = state.hosts[name]
    if (host.link, host.link_reason) == ("unreachable", reason):
        return
    was, host.link, host.link_reason = host.link, "unreachable", reason
    host.silent_since = host.silent_since or state.ledger.now
    state.changes.hosts[name] = host
    if was == "up":
        _rescind_standing(state, name, "the host is unreachable")
    for lease in {state.ledger.leases[task.lease] for task in state.tasks_on(name) if task.lease is not None}:
        if gangs.is_staging(lease):
            gangs.unstage(state, lease, Reason("unstaged", f"{name} went silent before every host was staged"))
    if was != "unreachable":
        state.note("host.unreachable", f"{name} is unreachable: {reason}", host=name)
        _hosts_changed(state)


def on_gpus_seen(state: State, name: str, foreign: tuple[str, ...], unknown: tuple[str, ...] = ()) -> None:
    host, calendar = state.hosts[name], state.ledger.calendar
    if (host.foreign_gpus, host.unknown_gpus) != (foreign, unknown):
        host.foreign_gpus, host.unknown_gpus = foreign, unknown
        state.changes.hosts[name] = host
        for capacities in (calendar.capacities, *calendar.inner.values()):
            if name in capacities:
                capacities[name].bar_foreign_gpus()
        subscriptions.rescind(state, "its GPUs changed hands", [name])
        _hosts_changed(state)


def set_drained(state: State, name: str, reason: str | None, user: str | None) -> None:
    """With a reason the host takes no new work; without one it does again."""
    host = state.hosts[name]
    if host.drained_by is not None:  # From now on the drain is the caller's, even if its words are the same.
        host.drained_by, state.changes.hosts[name] = None, host
    if host.drain_reason != reason:
        if host.can_start:
            _rescind_standing(state, name, "the host is draining")
        host.drain_reason, host.failed_launches, host.failed_jobs = reason, 0, {}
        host.drained_by = "failures" if reason is not None and user is None else None
        for job in state.jobs.values() if reason is None else ():
            if job.strikes.pop(name, None):
                state.changes.jobs[job.id] = job
                state.jobs_to_steer.add(job.id)
        state.changes.hosts[name] = host
        kind = "host.undrained" if reason is None else "host.draining"
        state.note(kind, f"{name} takes work again" if reason is None else f"{name}: {reason}", user=user, host=name)
        _hosts_changed(state)


def set_drained_by(state: State, name: str, drainer: Drainer, reason: str | None) -> None:
    """A drain that ends by itself never takes the place of an operator's, and so never ends one."""
    host = state.hosts[name]
    if drainer == "restore" and reason is not None and host.drained_by == "health_check":
        host.drained_by = drainer  # Or a pass would let work start on top of the forgotten tasks.
    if host.drain_reason == reason or (host.drain_reason is not None and host.drained_by != drainer):
        return
    if host.drain_reason is not None and reason is not None:
        host.drain_reason, state.changes.hosts[name] = reason, host  # New words are no new event.
    else:
        set_drained(state, name, reason, None)
        host.drained_by = drainer if reason else None


def stop_forgotten(state: State, names: Iterable[str]) -> list[str]:
    """Return those of the hosts that may have such tasks. Each comes back by itself once it is clear."""
    hosts = [state.hosts[name] for name in names if state.hosts[name].forgotten_tasks is not None]
    for host in hosts:
        host.forgotten_tasks, state.changes.hosts[host.name] = "stop", host
    return [host.name for host in hosts]


def end_search(state: State, name: str) -> None:
    """After a restore: the host is clear of forgotten tasks, or an operator who has seen them takes it back."""
    host = state.hosts[name]
    if host.forgotten_tasks is not None and host.link == "up":
        host.forgotten_tasks, state.changes.hosts[name] = None, host


def set_window(state: State, names: list[str], window: int | None) -> None:
    for name in names:
        host = state.changes.hosts[name] = state.hosts[name]
        if host.can_start:
            _rescind_standing(state, name, "the host is closed for maintenance")
        host.window = window
    _hosts_changed(state)


def drop_removed_hosts(state: State) -> None:
    calendar = state.ledger.calendar
    for name in [name for name in state.leaving if not calendar.capacities[name].leases]:
        calendar.remove_host(name)
        del state.hosts[name]
        state.leaving.remove(name)
        state.changes.hosts[name] = None
        state.note("host.removed", f"{name} left the cluster", host=name)


def _rescind_standing(state: State, name: str, reason: str) -> None:
    ledger, capacity = state.ledger, state.ledger.calendar.capacities[name]
    if ledger.offers is not None:
        ledger.offers.rescind_standing(name, capacity.free(capacity.in_use), ledger.now, reason)


def _hosts_changed(state: State) -> None:
    ledger = state.ledger
    subscriptions.rescind(
        state, "its host has gone", {host.name for host in state.hosts.values() if not host.can_start}
    )
    state.leaving = [host.name for host in state.hosts.values() if host.removed]
    inventories = [
        capacity.inventory for capacity in ledger.calendar.capacities.values() if capacity.host.link != "unreachable"
    ]
    ledger.shares.total = Amounts(
        sum(each.cpus_milli for each in inventories),
        sum(each.mem_mb for each in inventories),
        sum(1000 * len(each.gpus) for each in inventories),
    )
    ledger.calendar.layout_changed()
    ledger.needs_replan = True
    for capacity in ledger.calendar.capacities.values():
        if not capacity.host.can_book:
            for lease in [
                lease for lease in capacity.leases.values() if not lease.is_guaranteed and not lease.has_started
            ]:
                if not capacity.admits(lease.shape, starting=False):
                    ledger.displace(lease)
