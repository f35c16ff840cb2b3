"""The hosts of a simulation: from `--site`, from Haizea's resource lists, or from the cluster file."""

import os
import re
from collections.abc import Mapping

from msgspec.structs import replace

from workbench.formats.text.sanitize import quoted
from workbench.formats.text.units import parse_cpus, parse_integer, parse_size
from workbench.model.cluster import Cluster
from workbench.model.errors import InputError
from workbench.model.host import Gpu, Inventory
from workbench.model.wording import listed

MOST_HOSTS = 5000
MOST_GPUS = 64
"""On one host."""
UNCOUNTED_MB = 1 << 50
"""The memory of a host for which none was stated."""
MILLI_PER_PERCENT = 10


def parse_site(text: str) -> list[Inventory]:
    """From `COUNTxCPUS[xMEM[xGPUS]]`, or several with `+` between them."""
    hosts = [host for group in text.split("+") for host in _equal_hosts(group)]
    if len(hosts) > MOST_HOSTS:
        raise InputError(f"{quoted(text)} has {len(hosts):,} hosts. The most is {MOST_HOSTS:,}.")
    return hosts


def _equal_hosts(text: str) -> list[Inventory]:
    parts = re.split("[x×]", text.strip().lower())
    if len(parts) not in (2, 3, 4) or not all(parts):
        raise InputError(
            f"{quoted(text)} is not a site. Write COUNTxCPUS, COUNTxCPUSxMEM or COUNTxCPUSxMEMxGPUS, "
            "like 4x8 or 4x8x32G."
        )
    count, cpus = parse_integer(parts[0], 1, MOST_HOSTS), parse_cpus(parts[1])
    if not cpus:
        raise InputError(f"{quoted(text)} has hosts without CPUs. Give each at least one.")
    gpus = _devices(parse_integer(parts[3], 0, MOST_GPUS) if parts[3:] else 0)
    return [Inventory(cpus, parse_size(parts[2]) if parts[2:] else UNCOUNTED_MB, gpus)] * count


def _devices(count: int) -> tuple[Gpu, ...]:
    return tuple(Gpu(str(index), index) for index in range(count))


def with_gpus(hosts: list[Inventory]) -> list[Inventory] | None:
    """Turn the resource named GPU into devices. None if a host has so many that they can only be a pool's count."""
    if any(host.counters.get("gpu", 0) > MOST_GPUS for host in hosts):
        return None
    return [
        replace(host, gpus=_devices(host.counters["gpu"]), counters=without_gpus(host.counters))
        if "gpu" in host.counters
        else host
        for host in hosts
    ]


def without_gpus(counters: Mapping[str, int]) -> dict[str, int]:
    return {name: amount for name, amount in counters.items() if name != "gpu"}


def parse_resources(text: str) -> list[Inventory]:
    """From Haizea's `4 CPU:100,Memory:1024`."""
    count, *pairs = re.split(r"[\s,]+", re.sub(r"\s*:\s*", ":", text.strip()))
    amounts = {name.lower(): amount for name, _, amount in (pair.partition(":") for pair in pairs)}
    if not (amounts.get("cpu") and amounts.get("memory")):
        raise InputError(f"{quoted(text)} is not a site. Write it like 4 CPU:100,Memory:1024.")
    host = inventory_of({name: parse_integer(amount) for name, amount in amounts.items()})
    return [host] * parse_integer(count, 1, MOST_HOSTS)


def inventory_of(amounts: Mapping[str, int]) -> Inventory:
    """From resources under their lower-case names, with CPU in percent of a core."""
    counters = {name: amount for name, amount in amounts.items() if name not in ("cpu", "memory")}
    return Inventory(amounts.get("cpu", 0) * MILLI_PER_PERCENT, amounts.get("memory", 0), counters=counters)


def site_of_cluster(cluster: Cluster) -> list[Inventory]:
    """No host is asked, so all but this machine need their CPUs stated."""
    if unknown := [host.name for host in cluster.hosts if host.cpus_milli is None and host.transport != "local"]:
        raise InputError(
            f"The trace names no site, and {cluster.path} states no `cpus` for {listed(unknown)}. "
            "State them there, or give --site, like --site 4x8x32G."
        )
    return [
        Inventory(
            (os.cpu_count() or 1) * 1000 if host.cpus_milli is None else host.cpus_milli,
            UNCOUNTED_MB if host.mem_mb is None else host.mem_mb,
            counters={"gpu": host.gpus} if host.gpus else {},
        )
        for host in cluster.hosts
    ]
