"""Keep a busy host where its tasks are. Sought anywhere else, they would count as lost while they still run."""

import logging
from collections.abc import Iterable

from msgspec.structs import replace

from workbench.core.state import State
from workbench.model.cluster import Cluster, HostConfig
from workbench.model.errors import Refused
from workbench.model.host import Host
from workbench.model.job import Task

log = logging.getLogger(__name__)


def refuse_moves(state: State, cluster: Cluster) -> None:
    """For a reload. A host that does not answer may change its address, since that may be the only way to reach it."""
    for new in cluster.hosts:
        host = state.hosts.get(new.name)
        if host is None or host.config == new or not state.tasks_on(new.name):
            continue
        old, moved = host.config, _moved_folder(host.config, new)
        if host.link == "up" and (old.address or old.name, old.port) != (new.address or new.name, new.port):
            moved = moved or "address or port"
        if moved:
            raise Refused(
                f"The {moved} of {new.name} cannot change while tasks run there, so nothing was changed. "
                f"Run `workbench drain {new.name}`, and reload when they have ended."
            )


def postpone_moves(cluster: Cluster, stored: Iterable[Host], tasks: Iterable[Task]) -> Cluster:
    """For a start, where a refusal would leave no controller to see the tasks end."""
    busy = {task.host for task in tasks if task.order is not None}
    before = {host.name: host.config for host in stored if host.name in busy}

    def settled(new: HostConfig) -> HostConfig:
        old = before.get(new.name, new)
        if (moved := _moved_folder(old, new)) is None:
            return new
        log.warning("%s keeps its old %s for the tasks that run there; reload when they have ended", new.name, moved)
        if old.delegated != new.delegated:
            return old
        return replace(new, transport=old.transport, work_dir=old.work_dir, ssh=replace(new.ssh, user=old.ssh.user))

    return replace(cluster, hosts=tuple(map(settled, cluster.hosts)))


def _moved_folder(old: HostConfig, new: HostConfig) -> str | None:
    """The key whose change puts the host's records somewhere else."""
    changed = {
        "transport": old.transport != new.transport,
        "work_dir": old.work_dir != new.work_dir,
        "scheduler": old.delegated != new.delegated,
        "user": old.ssh.user != new.ssh.user,
    }
    return next((key for key, differs in changed.items() if differs), None)
