"""The address by which a job's other hosts reach one of them."""

import ipaddress
from contextlib import suppress

from workbench.hosts.transports.stream import DIALLED, LinkFailure
from workbench.model.cluster import HostConfig
from workbench.runner.messages import Facts


def gang_address(config: HostConfig, facts: Facts, peers: list[Facts]) -> str:
    """It may run `ssh -G`, so it blocks."""
    if stated := config.attributes.get("gang_address"):
        return stated
    if all(peer["network"] == facts["network"] for peer in peers):
        return "127.0.0.1"
    return _reachable(config, facts, _dialled(config) if config.transport in ("ssh", "openssh") else None)


def own_address(config: HostConfig, facts: Facts) -> str | None:
    """For a host that has just been reached. None if its name will do."""
    if config.transport == "simulated" or config.delegated:
        return None
    dialled = DIALLED.get(config.name)
    address = dialled if dialled == config.name.lower() else _reachable(config, facts, dialled)
    return None if address.lower() == config.name.lower() else address


def _reachable(config: HostConfig, facts: Facts, dialled: str | None) -> str:
    for address in (dialled, facts["ssh_address"]) if config.transport in ("ssh", "openssh") else ():
        if address and not _is_loopback(address):
            return address
    return facts["attributes"]["hostname"]


def _dialled(config: HostConfig) -> str | None:
    from workbench.hosts.transports.ssh_config import route

    with suppress(LinkFailure):
        route(config)
    return DIALLED.get(config.name)


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address.lower().partition(".")[0] in ("localhost", "ip6-localhost")
