"""The `hosts` and `ssh` sections of a cluster file."""

import re
from typing import Any, NamedTuple, get_args

from msgspec.structs import replace

from workbench.formats.job.likely_mistakes import bare_size
from workbench.formats.text import hostnames, units
from workbench.formats.text.located_values import Node, Reader, positive
from workbench.formats.text.sanitize import quoted
from workbench.model.cluster import Amounts, HostConfig, SshSettings, Transport
from workbench.model.errors import InputError

_FAULT_DOMAINS = ("@zone", "@region")


class Destination(NamedTuple):
    names: list[str]
    user: str | None
    port: int | None


def parse_destination(text: str) -> Destination:
    """Read `[USER@]NAME[:PORT]`, where the name may be a range."""
    user, at, rest = text.strip().rpartition("@")
    if rest.count(":") > 1:
        raise InputError(f"{quoted(text)} is not a host name. An IPv6 address goes under a named host's `address`.")
    pattern, colon, port = rest.partition(":")
    return Destination(hostnames.expand(pattern), check_user(user) if at else None, parse_port(port) if colon else None)


def check_user(user: str) -> str:
    if not re.fullmatch(r"\w[\w.@\\-]*\$?", user):
        raise InputError(f"{quoted(user)} is not a user name.")
    return user


def parse_port(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", text.strip()) or not 0 < int(text) < 2**16:
        raise InputError(f"{quoted(text)} is not a port. Give a number from 1 to 65535.")
    return int(text)


def read_gpus(node: Node) -> int:
    return node.parse(lambda text: units.parse_thousandths(text, "GPUs"))


def read_named(node: Node) -> dict[str, Node]:
    """A section whose keys are names that the user chose."""
    for name, entry in node.mapping().items():
        if not re.fullmatch(r"\w[\w.@/-]*", name):
            raise entry.error("this is not a usable name. Use letters, digits, '.', '_' and '-'.")
    return node.mapping()


def _attributes(node: Node) -> dict[str, Node]:
    read_named(node._replace(value={name: each for name, each in node.mapping().items() if name not in _FAULT_DOMAINS}))
    return node.mapping()


def read_address(node: Node) -> str:
    address = node.word().strip()
    if not re.fullmatch(r"\w[\w.-]*|[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*(?:%[\w.-]+)?", address):
        raise node.error(
            f"{quoted(address)} is not a host name or IP address. `user` and `port` are keys of their own."
        )
    return address


SSH_KEYS: dict[str, tuple[str, Reader]] = {
    "user": ("user", lambda node: node.parse(check_user)),
    "identity_file": ("identity_file", Node.path),
    "known_hosts": ("known_hosts", Node.path),
    "config": ("config", Node.path),
}
_AMOUNT_KEYS: dict[str, tuple[str, Reader]] = {
    "cpus": ("cpus_milli", Node.cpus),
    "mem": ("mem_mb", Node.size),
    "gpus": ("gpus_milli", read_gpus),
}
_HOST_KEYS: dict[str, tuple[str, Reader]] = {
    "name": ("name", lambda node: node.parse(parse_destination)),
    "transport": ("transport", lambda node: node.choice(*get_args(Transport))),
    "address": ("address", read_address),
    "port": ("port", lambda node: node.parse(parse_port)),
    "user": SSH_KEYS["user"],
    "ssh": ("ssh", lambda node: node.read(SSH_KEYS)),
    "work_dir": ("work_dir", Node.word),
    "cpus": ("cpus_milli", positive(Node.cpus)),
    "mem": ("mem_mb", positive(Node.size)),
    "gpus": ("gpus", lambda node: node.integer(0, 1024)),
    "gpu_mem": ("gpu_mem_mb", positive(Node.size)),
    "attributes": ("attributes", _attributes),
    "container": ("container", lambda node: node.choice("apptainer", "podman", "docker", "none")),
    "reserved": (
        "reserved",
        lambda node: {role: Amounts(**amounts.read(_AMOUNT_KEYS)) for role, amounts in read_named(node).items()},
    ),
}


def read_ssh(node: Node) -> SshSettings:
    return SshSettings(**node.read(SSH_KEYS))


def read_hosts(node: Node, ssh: SshSettings) -> tuple[HostConfig, ...]:
    """Each host carries the cluster-wide `ssh` settings, under its own."""
    if isinstance(node.value, dict):
        raise node.error("expected a list. Start each host with '- ', like `- gpu1` or `- name: gpu1`.")
    hosts: list[HostConfig] = []
    lines: dict[str, int] = {}
    for entry in node.one_or_more():
        for host in _read_entry(entry, ssh):
            if host.name in lines:
                raise entry.error(f"{quoted(host.name)} is listed twice, first on line {lines[host.name]}. Keep one.")
            lines[host.name] = entry.line
            hosts.append(host)
        if len(hosts) > hostnames.MAX_HOSTS:
            raise entry.error(f"a cluster has at most {hostnames.MAX_HOSTS:,} hosts.")
    if not hosts:
        raise node.error("list at least one host.")
    return tuple(hosts)


def _read_entry(entry: Node, ssh: SshSettings) -> list[HostConfig]:
    stated: dict[str, Any]
    if isinstance(entry.value, dict):
        stated = entry.read(_HOST_KEYS)
    else:
        stated = {} if entry.is_null else {"name": entry.parse(parse_destination)}
    if "name" not in stated:
        raise entry.error("this host has no `name`.")
    names, user, port = stated.pop("name")
    attributes: dict[str, Node] = stated.get("attributes", {})
    stated["attributes"] = {name: value.text() for name, value in attributes.items()}
    if "container" in stated:
        stated["attributes"]["container"] = stated.pop("container")
    stated["numeric_attributes"] = tuple(name for name, value in attributes.items() if _is_number(value))
    own_ssh = stated.pop("ssh", {})
    user = _agreed(entry, "user", user, stated.pop("user", None), own_ssh.get("user"))
    port = _agreed(entry, "port", port, stated.pop("port", None))
    if len(names) > 1 and "address" in stated:
        raise entry.error("several hosts cannot share one `address`. List them one by one.")
    sizes = entry.fields(_HOST_KEYS) if isinstance(entry.value, dict) else {}
    stated["notes"] = tuple(
        note for key, most in (("mem", 1024), ("gpu_mem", 256)) if key in sizes for note in bare_size(sizes[key], most)
    )
    ssh = replace(ssh, **own_ssh | {"user": user or ssh.user})
    hosts = [HostConfig(name=name, port=port, ssh=ssh, **stated) for name in names]
    _check_reserved(entry, hosts[0])
    return hosts


def _is_number(node: Node) -> bool:
    """A label such as 007 is not one."""
    return node.is_unquoted and re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?", node.text()) is not None


def _agreed(entry: Node, key: str, *values: Any) -> Any:
    given = {value for value in values if value is not None}
    if len(given) > 1:
        raise entry.error(f"this host has more than one {key}. Keep one.")
    return given.pop() if given else None


def _check_reserved(entry: Node, host: HostConfig) -> None:
    gpus_milli = None if host.gpus is None else host.gpus * 1000
    for key, total in (("cpus", host.cpus_milli), ("mem", host.mem_mb), ("gpus", gpus_milli)):
        attribute = _AMOUNT_KEYS[key][0]
        if total is not None and sum(getattr(amounts, attribute) for amounts in host.reserved.values()) > total:
            raise entry.mapping()["reserved"].error(f"this is more than the host's `{key}`.")
