"""Keep each role within its `max`."""

from workbench.core.calendar.packed_resources import guard_bits, in_lane, lane_of
from workbench.core.calendar.timeline import Timeline
from workbench.core.scheduler.ledger import Ledger
from workbench.model.cluster import Amounts
from workbench.model.lease import FOREVER, Lease, Shape, Slot


def demand(shape: Shape) -> Amounts:
    return Amounts(shape.cpus_milli * shape.nodes, shape.mem_mb * shape.nodes, shape.gpus_milli * shape.nodes)


def exceeded_quota(ledger: Ledger, lease: Lease, start: int, end: int, slots: list[Slot] | None = None) -> str | None:
    """The quota that the lease would break between `start` and `end`, beside all that its role holds or has booked."""
    shares, role = ledger.shares, lease.role
    if not shares.has_quota(role) or lease.shape.within is not None:
        return None
    more = demand(lease.shape) if slots is None else ledger.calendar.charge(lease, slots)
    if start == ledger.now and not lease.has_started and (excess := shares.excess(role, shares.held(role), more)):
        return excess
    guaranteed = [
        other for other in ledger.guaranteed.values() if other.role == role and other.plan and not other.has_started
    ]
    if not guaranteed and not lease.is_guaranteed:
        return None
    running = [ledger.leases[lease_id] for lease_id in ledger.calendar.holds]
    ledger.calendar.steps += len(running) // 4
    timeline = Timeline(0, guard_bits(3), ledger.now)
    for other in (*guaranteed, *running):
        if other.role == role and other is not lease and other.shape.within is None:
            charge = ledger.calendar.charge(other, other.slots)
            vector = charge.cpus_milli + in_lane(1, charge.mem_mb) + in_lane(2, charge.gpus_milli)
            goes_on = lease.is_guaranteed and ledger.calendar.may_go_on(other)
            timeline.add(other.start, min(other.yield_at, FOREVER) if goes_on else other.plan[-1].end, vector)
    peak = timeline.peak(start, end)
    return shares.excess(role, Amounts(*(lane_of(peak, lane) for lane in range(3))), more)
