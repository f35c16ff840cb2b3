"""Reading the cluster file. Whatever this depends on besides the file's text belongs in the key of `outline.py`."""

import os
import re
import zlib
from typing import Literal

from msgspec.structs import replace

from workbench.formats.cluster.access import read_access, read_users
from workbench.formats.cluster.health import read_health_check
from workbench.formats.cluster.hosts import read_gpus, read_hosts, read_named, read_ssh
from workbench.formats.cluster.notices import read_member_notices, read_notices
from workbench.formats.cluster.notify import read_notify
from workbench.formats.cluster.scheduling import read_scheduling
from workbench.formats.cluster.upkeep import is_off, or_off, read_history, read_idle_gpus
from workbench.formats.locations import cluster_path, default_path, state_home
from workbench.formats.text import hostnames
from workbench.formats.text.located_values import Node, Reader, positive, suggest
from workbench.formats.text.sanitize import plain, quoted
from workbench.model.cluster import Cluster, HostConfig, OutsideGpuUse, Partition, Role, Scheduling, SshSettings
from workbench.model.errors import InputError

_KEYS = (
    "name",
    "state_dir",
    "shared_disk",
    "policy",
    "gpu_spelling",
    "gpu_ids",
    "outside_gpu_use",
    "idle_gpus",
    "retention",
    "history",
    "notify",
    "notices",
    "member_notices",
    "health_check",
    "ssh",
    "hosts",
    "partitions",
    "roles",
    "access",
    "scheduling",
)
_PARTITION_KEYS: dict[str, tuple[str, Reader]] = {
    "default": ("default", Node.boolean),
    "default_time": ("default_time_s", positive(Node.duration)),
    "max_time": ("max_time_s", positive(Node.duration)),
    "default_mem_per_cpu": ("default_mem_per_cpu_mb", positive(Node.size)),
    "default_qos": ("default_qos", Node.word),
    "default_account": ("default_role", lambda node: node.word().lower()),
}
_QUOTA_KEYS: dict[str, tuple[str, Reader]] = {
    "cpus": ("max_cpus_milli", Node.cpus),
    "mem": ("max_mem_mb", Node.size),
    "gpus": ("max_gpus_milli", read_gpus),
}
_ROLE_KEYS: dict[str, tuple[str, Reader]] = {
    "weight": ("weight", positive(Node.number)),
    "max": ("max", lambda node: node.read(_QUOTA_KEYS)),
    "members": ("members", read_users),
}
_OUTSIDE_GPU_USE_KEYS: dict[str, tuple[str, Reader]] = {
    "ignore_below": ("ignore_below_mb", Node.size),
    "ignore": ("ignore", lambda node: tuple(entry.word().strip() for entry in node.one_or_more())),
}
_ABSENT = Node({})


def find_cluster(path: str | None) -> Cluster:
    """Read `path`, else $WORKBENCH_CLUSTER, else the default file. Without any, the cluster is this machine alone."""
    found = cluster_path(path)
    if os.path.lexists(found):
        return load_cluster(found)
    if path is not None:
        raise InputError(f"{found}: no such cluster file. Check the path, or write one with `workbench init`.")
    if os.environ.get("WORKBENCH_CLUSTER"):
        raise InputError(f"{found}: no such cluster file. $WORKBENCH_CLUSTER names it; correct that or unset it.")
    return built_in_cluster()


def built_in_cluster() -> Cluster:
    return Cluster(
        name="local", state_dir=_state_dir("local"), hosts=(HostConfig(name="localhost", transport="local"),)
    )


def load_cluster(path: str) -> Cluster:
    from workbench.formats.text.yaml import load_yaml

    path = os.path.abspath(os.path.expanduser(path))
    return read_cluster(load_yaml(path), path)


def read_cluster(root: Node, path: str) -> Cluster:
    keys = root.fields(_KEYS)
    ssh, section = read_ssh(keys.get("ssh", _ABSENT)), keys.get("partitions", _ABSENT)
    logins = _read_logins(section, ssh)
    if "hosts" not in keys and not logins:
        raise root.error("a cluster file needs `hosts`, such as `hosts: [gpu1, gpu2]`.")
    hosts = read_hosts(keys["hosts"], ssh) if "hosts" in keys and (keys["hosts"].value or not logins) else ()
    name = keys["name"].parse(check_cluster_name) if "name" in keys else None
    stem = re.sub(r"[^\w.-]", "_", os.path.splitext(os.path.basename(path))[0])
    return Cluster(
        name=name or stem,
        path=path,
        state_dir=keys["state_dir"].path() if "state_dir" in keys else _state_dir(name or _unnamed_folder(path)),
        shared_disk=keys["shared_disk"].boolean() if "shared_disk" in keys else True,
        policy=keys["policy"].path() if "policy" in keys else None,
        gpu_spelling=_read_gpu_spelling(keys.get("gpu_spelling", Node("gres/gpu"))),
        gpu_ids=_read_gpu_ids(keys.get("gpu_ids", Node("index"))),
        outside_gpu_use=OutsideGpuUse(**keys.get("outside_gpu_use", _ABSENT).read(_OUTSIDE_GPU_USE_KEYS)),
        idle_gpus=read_idle_gpus(keys.get("idle_gpus", _ABSENT)),
        retention_s=or_off(Node.duration)(keys.get("retention", Node("7d"))),
        notify=read_notify(keys["notify"]) if "notify" in keys else None,
        notices=read_notices(keys["notices"]) if "notices" in keys else (),
        member_notices=read_member_notices(keys.get("member_notices", _ABSENT)),
        health_check=read_health_check(keys["health_check"]) if "health_check" in keys else None,
        hosts=hosts + logins,
        partitions=_read_partitions(section, [host.name for host in hosts]),
        history_s=read_history(keys.get("history", Node("off"))),
        turned_off=tuple(key for key, node in (keys | keys.get("access", _ABSENT).mapping()).items() if is_off(node)),
        roles=_read_roles(keys.get("roles", _ABSENT)),
        access=read_access(keys["access"], path, name or stem, hosts) if "access" in keys else None,
        scheduling=read_scheduling(keys.get("scheduling", _ABSENT), Scheduling()),
    )


def check_cluster_name(name: str) -> str:
    if not re.fullmatch(r"[^./][^/]{0,59}", name) or plain(name) != name:
        raise InputError(f"{quoted(name)} cannot name a folder. Use up to 60 characters, with no '/' and no '.' first.")
    return name


def _state_dir(folder: str) -> str:
    return os.path.join(state_home(), "workbench", folder)


def _unnamed_folder(path: str) -> str:
    """Two files that are both called cluster.yaml must not share a store, and links to one file must."""
    real = os.path.realpath(path)
    if real == os.path.realpath(default_path()):
        return "cluster"
    stem = re.sub(r"[^\w.-]", "_", os.path.splitext(os.path.basename(real))[0])[:60]
    return f"{stem}-{zlib.crc32(os.fsencode(real)):08x}"


def _read_gpu_ids(node: Node) -> Literal["index", "uuid"]:
    return "uuid" if node.choice("index", "uuid") == "uuid" else "index"


def _read_gpu_spelling(node: Node) -> str:
    spelling = re.sub(r":(N|n|[0-9]+)\Z", "", node.text().strip())
    return node._replace(value=spelling).choice("gres/gpu", "gres:gpu", "gpu")


def _read_logins(section: Node, ssh: SshSettings) -> tuple[HostConfig, ...]:
    sections = {
        name: node.fields((*_PARTITION_KEYS, "hosts", "slurm")).get("slurm")
        for name, node in read_named(section).items()
    }
    if not any(sections.values()):
        return ()
    from workbench.formats.cluster.slurm_partition import read_slurm

    return tuple(read_slurm(node, name, ssh) for name, node in sections.items() if node is not None)


def _read_partitions(section: Node, hosts: list[str]) -> dict[str, Partition]:
    readers = _PARTITION_KEYS | {"hosts": ("hosts", lambda node: _read_members(node, hosts))}
    partitions: dict[str, Partition] = {}
    for name, node in read_named(section).items():
        stated = node.read(readers | {"slurm": ("slurm", lambda _: True)})
        if stated.pop("slurm", False):
            if "hosts" in stated or name in hosts:
                raise node.error("a partition with `slurm` lists no hosts, and has a name that no host has.")
            stated["hosts"], stated["default"] = (name,), stated.get("default", not hosts and not partitions)
        partition = Partition(hosts=stated.pop("hosts", tuple(hosts)), **stated)
        if partition.default and (others := [other for other, found in partitions.items() if found.default]):
            raise node.error(f"{quoted(others[0])} is the default partition already. Keep one default.")
        if partition.max_time_s and (partition.default_time_s or 0) > partition.max_time_s:
            raise node.error("`default_time` is longer than `max_time`.")
        partitions[name] = partition
    return partitions


def _read_members(node: Node, hosts: list[str]) -> tuple[str, ...]:
    known = set(hosts)
    members: dict[str, None] = {}
    for entry in node.one_or_more():
        for name in entry.parse(hostnames.expand):
            if name not in known:
                raise entry.error(f"{quoted(name)} is not one of the cluster's hosts. {suggest(name, hosts)}")
            members[name] = None
    if not members:
        raise node.error("list at least one host, or leave `hosts` out to mean all of them.")
    return tuple(members)


def _read_roles(section: Node) -> dict[str, Role]:
    entries = section.mapping()
    read_named(section._replace(value={name: node for name, node in entries.items() if name != "*"}))
    roles = {name: read_role(node) for name, node in entries.items()}
    if "*" in roles and roles["*"].members is not None:
        raise entries["*"].error('"*" stands for each role that has no entry, so it takes no `members`.')
    return roles


def read_role(node: Node, base: Role | None = None) -> Role:
    stated = node.read(_ROLE_KEYS)
    quotas = stated.pop("max", {})
    return replace(base or Role(), **stated, **quotas)
