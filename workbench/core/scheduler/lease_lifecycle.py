"""Take leases through their segments, as time passes and as the executor confirms each step."""

from heapq import heappop

from msgspec.structs import replace

from workbench.core.calendar.packed_resources import larger
from workbench.core.scheduler.ledger import Ledger
from workbench.core.scheduler.replanning import (
    guarantees_of_others,
    needed_at,
    restore,
    restore_victims,
    roll_forward,
    stretch,
)
from workbench.core.scheduler.transfers import note_image_arrived, note_image_used
from workbench.model.cluster import Amounts
from workbench.model.lease import ENDLESS_S, FOREVER, PREPARING, Lease, LeaseState, Segment, SegmentKind
from workbench.model.request import LARGEST

LATE_S = 2
"""A start within this much of its plan is on time: the core counts whole seconds."""


def advance(ledger: Ledger, now: int) -> None:
    """Move the clock, and cross every segment boundary up to it. Starts are left for the next pass."""
    if now > ledger.now:
        ledger.now = ledger.calendar.now = now
    timers = ledger.timers
    while timers and timers[0][0] <= ledger.now:
        at, lease_id = heappop(timers)
        if ledger.wake_at.get(lease_id) == at:
            del ledger.wake_at[lease_id]
            _cross_boundary(ledger, ledger.leases[lease_id])


def next_wake(ledger: Ledger) -> int | None:
    timers = ledger.timers
    while timers and ledger.wake_at.get(timers[0][1]) != timers[0][0]:
        heappop(timers)
    return timers[0][0] if timers else None


def _cross_boundary(ledger: Ledger, lease: Lease) -> None:
    if lease.phase is None and lease.plan[0].kind in PREPARING:
        lease.phase = lease.plan[0].kind
        ledger.touch(lease)
        ledger.executor.prepare(lease)
    elif lease.phase in (None, "parked"):
        ledger.due[lease.id] = lease
    elif lease.phase in PREPARING:
        if lease.phase == "transfer":
            note_image_arrived(ledger, lease)
            ledger.needs_replan |= lease.booking is not None  # It stayed put while its hosts were being prepared.
        _enter_next(ledger, lease, None, lease.plan[0].end)
    elif lease.phase == "resume":
        _enter_next(ledger, lease, "run", lease.plan[0].end)
    elif lease.phase == "run":
        _end_run(ledger, lease)
    elif lease.phase == "suspend" and not lease.awaited:
        lease.state = "suspended"
        _enter_next(ledger, lease, "parked", lease.plan[0].end)
        ledger.hold(lease)
        ledger.needs_replan = True  # The booking that it made room for may have been cancelled meanwhile.


def _enter_next(ledger: Ledger, lease: Lease, phase: SegmentKind | None, ended_at: int) -> None:
    done, *rest = lease.plan
    lease.past.append(Segment(done.kind, done.start, max(done.start, ended_at), tuple(lease.hosts)))
    lease.phase = phase
    ledger.set_plan(lease, lease.slots, rest)


def begin(ledger: Ledger, lease: Lease) -> None:
    """Start a booked lease, or continue a parked one. The caller has checked that its resources are really free."""
    ledger.due.pop(lease.id, None)
    lease.state, lease.why = "active", None
    if lease.phase == "parked":
        _enter_next(ledger, lease, "resume", lease.plan[0].end)
        ledger.hold(lease)
        _note_lateness(ledger, lease, ledger.now - lease.plan[0].start)
        ledger.executor.resume(lease)
        return
    ledger.revoke_booking(lease)
    ledger.order.note_start(lease)
    ledger.needs_replan |= lease.shape.per_host  # The room that was kept for it is now its own.
    lease.phase, lease.awaited, lease.late_s = lease.plan[0].kind, not lease.is_reservation, 0
    ledger.calendar.mark_started(lease)
    note_image_used(ledger, lease)
    ledger.hold(lease)
    ledger.touch(lease)
    if lease.is_reservation and not ledger.overheads.simulated and not lease.shape.maintenance:
        _take_whole_hosts(ledger, lease)
        ledger.calendar.open_reservation(lease)
    if ledger.calendar.may_go_on(lease) and lease.yield_at < FOREVER and not lease.will_suspend:
        roll_forward(ledger, lease)
    ledger.executor.start(lease)


def _take_whole_hosts(ledger: Ledger, lease: Lease) -> None:
    """An exclusive reservation hands out all that per-host services leave, so from its start it claims all of that."""
    if not lease.shape.exclusive:
        return
    slots = []
    for slot in lease.slots:
        capacity = ledger.calendar.capacities[slot.host]
        used = ledger.calendar.planned_without(capacity, lease).peak(ledger.now, lease.plan[-1].end)
        used = larger(used, capacity.held - ledger.calendar.holds[lease.id][capacity], capacity.guards)
        whole = capacity.all_that_is_free(lease.role, used, Amounts(LARGEST, LARGEST, 0))
        slots.append(replace(whole, gpus=slot.gpus))
    ledger.set_plan(lease, slots, lease.plan)
    ledger.hold(lease)


def confirm_start(ledger: Ledger, lease: Lease, at: int) -> None:
    """The work really began `at`, which is when its time limit starts to count."""
    if lease.awaited and lease.phase in ("resume", "run"):
        lease.awaited = False
        ledger.changed[lease.id] = lease
        _note_lateness(ledger, lease, at - lease.plan[0].start)


def _note_lateness(ledger: Ledger, lease: Lease, late_s: int) -> None:
    if late_s >= LATE_S and lease.duration_s not in (None, ENDLESS_S):
        lease.late_s = late_s
        stretch(ledger, lease)


def _end_run(ledger: Ledger, lease: Lease) -> None:
    if lease.cut == "requeue" or lease.plan[1].kind == "suspend":
        restore(ledger, lease, displacing=False)
    elif ledger.calendar.may_go_on(lease):
        roll_forward(ledger, lease)
    elif lease.awaited:
        _note_lateness(ledger, lease, max(LATE_S, ledger.now - lease.run.start))
    if lease.run.end > ledger.now:
        return
    if lease.plan[1].kind == "shutdown":
        lease.preemptions += lease.cut == "requeue"
        _shut_down(ledger, lease, lease.run.end)
        ledger.executor.stop(lease)
        return
    lease.preemptions += 1
    lease.done_s += 0 if lease.awaited else max(0, ledger.now - lease.run.start - lease.late_s)
    lease.late_s, lease.awaited = 0, True
    _enter_next(ledger, lease, "suspend", lease.run.end)
    ledger.executor.suspend(lease)


def confirm_suspension(ledger: Ledger, lease: Lease) -> None:
    """The processes are stopped in place, or have saved their checkpoint and gone."""
    if lease.phase != "suspend" or not lease.awaited:
        return
    lease.awaited = False
    if lease.preempt == "suspend":
        ledger.changed[lease.id] = lease
        ledger.wake(lease, lease.plan[0].end)
    else:
        lease.saved_on = lease.slots
        release(ledger, lease, again=True)


def begin_shutdown(ledger: Ledger, lease: Lease) -> None:
    """The work is ending before its plan does. Its resources stay held until `release`."""
    if lease.phase != "shutdown":
        planned_end, lease.cut = lease.plan[-1].end, None
        _shut_down(ledger, lease, ledger.now)
        ledger.needs_replan |= lease.plan[-1].end < planned_end
        if lease.is_guaranteed:
            restore_victims(ledger, list(ledger.calendar.claims[lease.id]), ledger.now, planned_end)


def _shut_down(ledger: Ledger, lease: Lease, at: int) -> None:
    current = lease.plan[0]
    at = max(at, current.start)
    lease.past.append(Segment(current.kind, current.start, at, tuple(lease.hosts)))
    end, planned_end = at + ledger.overheads.shutdown_s(lease.shape.nodes), lease.plan[-1].end
    if end > planned_end:
        # It ended just before a suspension that is quicker than a shutdown. Whoever that was for starts on time.
        end = min(
            end, max(at, planned_end, needed_at(ledger, lease, guarantees_of_others(ledger, lease, bookings=True)))
        )
    shutdown = Segment("shutdown", at, end)
    lease.parked_at_end = lease.phase == "parked"
    lease.phase, lease.awaited = "shutdown", False
    ledger.cut_short(lease, shutdown)


def release(ledger: Ledger, lease: Lease, *, again: bool = False, state: LeaseState = "done") -> None:
    """Nothing of the lease is left on its hosts. With `again` it goes back to the queue, else it ends."""
    if lease.has_started:
        _close_segment(ledger, lease)
    else:
        ledger.queue.discard(lease)
        ledger.revoke_booking(lease)
    plan, capacities = lease.plan, list(ledger.calendar.claims.get(lease.id, ()))
    if not lease.has_started:
        ledger.unbook(lease)
    ledger.release_resources(lease)
    if lease.shape.service and plan:  # What could be booked at no time may now find one.
        ledger.queue.try_all_again()
    ledger.calendar.close_reservation(lease)
    lease.phase, lease.cut, lease.yield_at = None, None, FOREVER
    lease.awaited = lease.parked_at_end = False
    lease.late_s = 0
    ledger.set_plan(lease, [] if again else lease.slots, [])
    if again:
        ledger.requeue(lease)
    else:
        lease.state = state
        del ledger.leases[lease.id]
        if ledger.guaranteed.pop(lease.id, None) is not None:
            ledger.windows.pop(lease.id, None)
    # On real hosts a booking may be waiting for this very confirmation, even one that comes on time.
    if plan and (plan[-1].end != ledger.now or not ledger.overheads.simulated):
        ledger.needs_replan = True
        if lease.is_guaranteed:
            restore_victims(ledger, capacities, plan[0].start, plan[-1].end)


def _close_segment(ledger: Ledger, lease: Lease) -> None:
    current = lease.plan[0]
    end = max(current.start, ledger.now)
    lease.past.append(Segment(current.kind, current.start, end, tuple(lease.hosts)))
    if current.kind in ("resume", "run", "parked"):
        lease.past.append(Segment("shutdown", end, end, tuple(lease.hosts)))
