"""Change the plan of a lease that has started: roll it forward, stretch it, cut it short or make it whole again."""

from collections.abc import Iterable

from workbench.core.calendar.host_capacity import HostCapacity
from workbench.core.calendar.timeline import Timeline
from workbench.core.scheduler.ledger import Ledger
from workbench.core.scheduler.segment_plans import Others, Plan, free_until, replan_parked, replan_run
from workbench.model.lease import FOREVER, Lease, Segment


def apply_plan(ledger: Ledger, lease: Lease, plan: Plan) -> None:
    lease.yield_at, lease.cut = plan.yield_at, plan.cut
    ledger.set_plan(lease, plan.slots, plan.segments)


def displace_bookings(ledger: Ledger, capacities: Iterable[HostCapacity]) -> None:
    """Lift the best-effort bookings that no longer fit, the latest made first."""
    for capacity in list(capacities):
        bookings = [lease for lease in capacity.leases.values() if not lease.is_guaranteed and not lease.has_started]
        for lease in sorted(bookings, key=lambda lease: -(lease.booking or 0)):
            for start, end, vector in ledger.calendar.claims[lease.id][capacity]:
                if end > ledger.now and not capacity.timeline.fits(
                    vector, capacity.timeline.peak(max(start, ledger.now), end) - vector
                ):
                    ledger.displace(lease)
                    break


def guarantees_of_others(ledger: Ledger, lease: Lease, *, bookings: bool = False) -> Others:
    """The worst case without this lease, worked out once for each space."""
    found: dict[HostCapacity, list[Timeline]] = {}

    def others(capacity: HostCapacity) -> list[Timeline]:
        if capacity not in found:
            found[capacity] = [ledger.calendar.build_worst_case(capacity, bookings=False, without=(lease.id,))]
            if bookings:
                found[capacity].append(ledger.calendar.planned_without(capacity, lease))
        return found[capacity]

    return others


def needed_at(ledger: Ledger, lease: Lease, others: Others) -> int:
    return free_until(ledger, lease, lease.slots, others, ledger.now)


def run_end(lease: Lease) -> int:
    """When the run in progress is planned to be off its CPUs."""
    return next(segment.end for segment in lease.plan if segment.kind in ("suspend", "shutdown"))


def roll_forward(ledger: Ledger, lease: Lease) -> None:
    """Plan open-ended work for another `assumed_time`, or for what is left until it has to yield."""
    others = guarantees_of_others(ledger, lease)
    # After a long sleep of the controller, what it had to yield to may be over.
    limit = lease.yield_at if lease.yield_at > ledger.now else max(lease.yield_at, needed_at(ledger, lease, others))
    plan = replan_run(ledger, lease, limit, others)
    if plan is None:  # Too late to save it in good order; stopping it at once is the best that is left.
        run, shutdown_s = lease.run, ledger.overheads.shutdown_s(lease.shape.nodes)
        end = max(run.start, min(run.end, lease.yield_at - shutdown_s))
        ending = [Segment("run", run.start, end), Segment("shutdown", end, end + shutdown_s)]
        plan = Plan(lease.slots, [*lease.plan[: lease.plan.index(run)], *ending], lease.yield_at, "requeue")
    _adopt(ledger, lease, plan)


def stretch(ledger: Ledger, lease: Lease) -> None:
    """Give a run that began late, or was granted more time, as much as guaranteed bookings allow."""
    others = guarantees_of_others(ledger, lease)
    has_guarantees = any(capacity.guarantees - {lease.id} for capacity in ledger.calendar.claims[lease.id])
    limit = max(needed_at(ledger, lease, others), run_end(lease)) if has_guarantees else FOREVER
    if (plan := replan_run(ledger, lease, limit, others)) is not None:
        _adopt(ledger, lease, plan)


def restore(ledger: Ledger, lease: Lease, *, displacing: bool) -> None:
    """Let a lease that was cut short run for longer, if what it was cut for has gone."""
    others = guarantees_of_others(ledger, lease, bookings=not displacing)
    limit = needed_at(ledger, lease, others)
    guaranteed = lease.yield_at if ledger.calendar.may_go_on(lease) and not lease.will_suspend else run_end(lease)
    if limit > max(guaranteed, ledger.now):
        plan = replan_run(ledger, lease, limit, others, to_the_limit=not displacing and limit < FOREVER)
        if plan is not None:
            _adopt(ledger, lease, plan)


def restore_victims(ledger: Ledger, capacities: Iterable[HostCapacity], start: int, end: int) -> None:
    """A guaranteed booking from `start` to `end` is off the calendar, so those who were to yield to it carry on."""
    leases = {lease.id: lease for capacity in capacities for lease in capacity.leases.values()}
    for lease in sorted(leases.values(), key=lambda lease: lease.order):
        if lease.phase in ("resume", "run") and not lease.is_reservation:
            in_place = lease.preempt == "suspend" and lease.will_suspend
            if in_place or start <= lease.yield_at <= end:
                restore(ledger, lease, displacing=True)


def continue_sooner(ledger: Ledger, lease: Lease) -> None:
    """Move up the rest of a parked lease."""
    plan = replan_parked(ledger, lease, guarantees_of_others(ledger, lease, bookings=True))
    if plan is not None and plan.segments[0].end < lease.plan[0].end:
        apply_plan(ledger, lease, plan)


def _adopt(ledger: Ledger, lease: Lease, plan: Plan) -> None:
    apply_plan(ledger, lease, plan)
    displace_bookings(ledger, ledger.calendar.claims[lease.id])
