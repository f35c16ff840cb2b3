"""Maintenance windows. One takes its hosts whatever else is booked there, so it alone may overlap other leases."""

from workbench.core.calendar.host_capacity import HostCapacity
from workbench.core.scheduler.ledger import Ledger
from workbench.core.scheduler.preemption import in_the_way, may_preempt, no_force
from workbench.core.scheduler.replanning import apply_plan, displace_bookings, guarantees_of_others, needed_at
from workbench.core.scheduler.segment_plans import replan_run
from workbench.model.lease import Lease, Segment, Slot


def claim(ledger: Ledger, window: Lease, hosts: list[str], start: int, end: int) -> None:
    """Put it on the calendar, or change it. Backfill places move, and running work yields if it chose a way to."""
    ledger.set_plan(
        window, [Slot(host, 1, 0) for host in hosts], [Segment("run", start, end), Segment("shutdown", end, end)]
    )
    window.duration_s = end - start
    if window.has_started:
        ledger.hold(window)
    capacities = list(ledger.calendar.claims[window.id])
    for lease in in_the_way(ledger, capacities, max(start, ledger.now), end):
        if lease.phase in ("resume", "run") and may_preempt(ledger, lease, no_force):
            others = guarantees_of_others(ledger, lease)
            if plan := replan_run(ledger, lease, needed_at(ledger, lease, others), others, to_the_limit=True):
                apply_plan(ledger, lease, plan)
                displace_bookings(ledger, ledger.calendar.claims[lease.id])
    displace_bookings(ledger, capacities)
    ledger.needs_replan, ledger.rescued_layout = True, -1


def met_by(ledger: Ledger, lease: Lease) -> Lease | None:
    """The first window that a lease would be running in, as it is planned."""
    shape = lease.shape
    if not ledger.windows or not lease.plan or shape.maintenance or shape.per_host or shape.needs_no_resources:
        return None
    end = lease.yield_at if ledger.calendar.may_go_on(lease) else lease.plan[-1].end
    spans = [(each.start, each.end) for each in lease.plan if each.kind == "run"] or [(lease.start, end)]
    spans[-1] = spans[-1][0], end
    hosts = set(lease.hosts)
    met = (
        window
        for window in ledger.windows.values()
        if any(first < window.plan[-1].end and window.start < last for first, last in spans)
        and not hosts.isdisjoint(window.hosts)
    )
    return min(met, key=lambda window: window.start, default=None)


def on_host(ledger: Ledger, capacity: HostCapacity, start: int, end: int) -> Lease | None:
    here = (each for each in ledger.windows.values() if each.id in capacity.leases)
    return next((each for each in here if each.start < end and start < each.plan[-1].end), None)


def words(ledger: Ledger, window: Lease) -> str:
    span = f"from {ledger.show_time(window.start)} to {ledger.show_time(window.plan[-1].end)}"
    return f"maintenance {span} (lease {window.id})"
