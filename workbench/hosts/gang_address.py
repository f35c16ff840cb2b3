"""The address by which a gang's other hosts reach its first."""

import ipaddress
from contextlib import suppress

from workbench.hosts.transports.stream import LinkFailure
from workbench.model.cluster import HostConfig
from workbench.runner.messages import Facts


def gang_address(config: HostConfig, facts: Facts, peers: list[Facts]) -> str:
    """It may run `ssh -G`, so it blocks."""
    if stated := config.attributes.get("gang_address"):
        return stated
    if all(peer["network"] == facts["network"] for peer in peers):
        return "127.0.0.1"
    if config.transport not in ("local", "simulated"):
        for address in (_dialled(config), facts["ssh_address"]):
            if address and not _is_loopback(address):
                return address
    return facts["attributes"]["hostname"]


def _dialled(config: HostConfig) -> str | None:
    """None behind a jump host or a proxy, where the name may mean something to the proxy alone."""
    from workbench.hosts.transports.ssh_config import route

    with suppress(LinkFailure):
        hops = route(config)
        if len(hops) == 1 and not hops[0].proxy_command:
            return hops[0].hostname
    return None


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address.lower().partition(".")[0] in ("localhost", "ip6-localhost")
