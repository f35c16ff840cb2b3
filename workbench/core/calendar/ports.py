"""Hand out the ports of services' instances."""

from zlib import crc32

from workbench.core.calendar.calendar import Calendar
from workbench.core.calendar.host_capacity import HostCapacity
from workbench.model.lease import Lease
from workbench.model.service_instance import Instance

FIRST_PORT, PORT_COUNT = 20_000, 12_000
"""Below the range from which Linux takes the ports of outgoing connections."""


def taken_port(capacity: HostCapacity, lease: Lease) -> int | None:
    """A fixed port of the lease that another has on this host. Instances have no end, so time does not matter."""
    others = (other for other in capacity.leases.values() if other.shape.service and other is not lease)
    taken = {port for other in others for port in (*other.shape.ports, *other.ports)}
    return next((port for port in lease.shape.ports if port in taken), None)


def assign_ports(calendar: Calendar, lease: Lease, instance: Instance, seed: str) -> list[int]:
    """Each lease looks from another place, so a port that an outside process holds fails one launch only."""
    leases = calendar.capacities[lease.hosts[0]].leases.values()
    taken = {port for other in leases for port in (*other.shape.ports, *other.ports)}
    offset = crc32(f"{seed}.{lease.id}".encode())
    free = (port for step in range(PORT_COUNT) if (port := FIRST_PORT + (offset + step) % PORT_COUNT) not in taken)
    return [port.number if instance.require_ports and port.number else next(free) for port in instance.ports]
