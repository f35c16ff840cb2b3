"""Every GPU of the lab: who holds it, until when, and whether they use it."""

import time

from msgspec.structs import asdict

from workbench.controller.views.presenter import Presenter, instant, limit_of
from workbench.core.calendar.host_capacity import HostCapacity
from workbench.model.lease import HORIZON, Lease
from workbench.protocol import views


def gpu_views(present: Presenter) -> list[views.Gpu]:
    capacities = sorted(present.state.ledger.calendar.capacities.values(), key=lambda capacity: capacity.rank)
    hosts = [(capacity, present.host(capacity)) for capacity in capacities if capacity.inventory.gpus]
    return [_view(present, capacity, host, device) for capacity, host in hosts for device in host.gpu_devices]


def _view(present: Presenter, capacity: HostCapacity, host: views.Host, device: views.GpuDevice) -> views.Gpu:
    def has_it(lease: Lease) -> bool:
        return any(share.id == device.id for slot in lease.slots if slot.host == capacity.name for share in slot.gpus)

    now, watch = time.time(), present.reports.idle
    leases = [lease for lease in capacity.leases.values() if lease.plan and not lease.offered and has_it(lease)]
    leases = [lease for lease in leases if not (lease.shape.maintenance and lease.has_started)]
    holding = [lease for lease in leases if lease.has_started]
    booking = next((lease for lease in holding if lease.is_reservation), None)
    ends = [limit_of(lease) or HORIZON for lease in holding]
    until = max(ends) if holding else min((lease.start for lease in leases), default=HORIZON)
    idle_s = watch.idle_s(capacity.name, device.id, now) if capacity.host.link == "up" else None
    if idle_s and holding:  # Nobody answers for the time before they had it.
        idle_s = min(idle_s, max(0, now - min(watch.held_since(lease) for lease in holding)))
    warn_after_s = present.state.cluster.idle_gpus.warn_after_s
    return views.Gpu(
        **asdict(device),
        host=capacity.name,
        host_state=host.state,
        simulated=host.transport == "simulated",
        idle_s=None if idle_s is None else int(idle_s),
        is_wasted=bool(holding and idle_s and warn_after_s and idle_s >= warn_after_s),
        until=instant(until) if until < HORIZON else None,
        reservation=booking.id if booking else None,
        reserved_by=booking.user if booking else None,
        load_history=watch.load_history(capacity.name, device.id, now),
    )
