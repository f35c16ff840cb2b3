"""Booking reservations, and extending and cancelling leases."""

from collections.abc import Iterable
from itertools import islice

from workbench.controller.access import member_limits, request_rules
from workbench.controller.access.bookings import check_open_to
from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import ANYONE, owner_of
from workbench.controller.calls.context import Controller
from workbench.controller.calls.jobs import await_hosts, await_policy_hosts, may_force, victim_notes
from workbench.controller.calls.registry import handles
from workbench.controller.policy.modify_hook import allowed_extension_s
from workbench.controller.views.presenter import instant
from workbench.core.jobs import admission, maintenance, reservations, series
from workbench.core.scheduler import guaranteed
from workbench.core.scheduler.explain import never_fits
from workbench.core.scheduler.preemption import no_force
from workbench.core.state import State
from workbench.model.effects import Prepare
from workbench.model.errors import Refused
from workbench.model.lease import HORIZON, Lease
from workbench.model.request import JobRequest
from workbench.model.wording import amount, size
from workbench.policy.messages import Fields
from workbench.policy.records import minutes
from workbench.protocol import calls, views

MOST_SLOTS = 3


@handles(calls.Reserve, ANYONE)
async def reserve(controller: Controller, caller: Caller, call: calls.Reserve) -> views.Lease:
    request = call.request
    engine = controller.engine
    check_open_to(engine.cluster, request.open_to)
    await await_policy_hosts(controller)
    if (earlier := await done_before(controller, call.token)) is not None:
        return earlier
    async with controller.gate.admitting(request, caller.user, call.token, "reservation") as (request, told):
        await await_hosts(controller, request, books=True)
        if (earlier := await done_before(controller, call.token)) is not None:
            return earlier
        with engine.changing() as state:
            shape, events = admission.shape_of(state, request), len(state.changes.events)
            _check_member_limits(state, caller, request, shape.nodes)
            if request.repeats:
                lease = series.reserve(state, request, shape, caller.user, may_force(caller))[0]
            else:
                lease = reservations.reserve(state, request, shape, caller.user, may_force(caller))
            state.changes.receipts[call.token] = lease.id
            notes = _holding_notes(state, request, lease) + victim_notes(state.changes.events[events:])
    await engine.committed()
    if lease.image is not None and all(segment.kind != "transfer" for segment in lease.plan):
        with engine.changing() as state:  # No time is booked for the copy, so it is made at once.
            state.changes.effects.append(Prepare(None, lease))
    return await _after_commit(controller, lease, told + notes)


@handles(calls.FreeSlots, ANYONE)
async def free_slots(controller: Controller, caller: Caller, call: calls.FreeSlots) -> list[views.FreeSlot]:
    controller.engine.wake()
    state = controller.engine.state
    request = request_rules.with_default_role(state.cluster, caller.user, call.request)
    lease = reservations.new_reservation(state, request, admission.shape_of(state, request), caller.user)
    if obstacle := never_fits(state.ledger, lease.shape, lease.role):
        raise Refused(f"This could never run: {obstacle}.")
    asked, force = reservations.start_of(state, request), may_force(caller) if request.force else no_force
    return [
        views.FreeSlot(
            start=instant(slot.start),
            end=instant(slot.end) if slot.end < HORIZON else None,
            hosts=slot.hosts,
            is_as_asked=slot.start == asked,
        )
        for slot in islice(guaranteed.free_slots(state.ledger, lease, max(asked, state.ledger.now), force), MOST_SLOTS)
    ]


def _check_member_limits(state: State, caller: Caller, request: JobRequest, nodes: int) -> None:
    bookings = [(reservations.start_of(state, each), each) for each in series.occurrences(request)]
    length_s = sum(each.time_s or 0 if each.until is None else max(0, each.until - start) for start, each in bookings)
    member_limits.check_bookings(state, caller, [start for start, _ in bookings], nodes * length_s)


def _holding_notes(state: State, request: JobRequest, lease: Lease) -> list[str]:
    """Whoever books only GPUs is thinking of a part of the host to go with them."""
    shape, host = lease.shape, state.ledger.calendar.capacities[lease.hosts[0]].inventory
    if shape.exclusive or not shape.gpus_milli or (request.cpus_milli and request.mem_mb):
        return []
    part = shape.gpus_milli / (1000 * len(host.gpus))
    cpus = request.cpus_milli or max(shape.cpus_milli, int(part * host.cpus_milli) // 1000 * 1000)
    mem = size(request.mem_mb or int(part * host.mem_mb) // 1024 * 1024 or int(part * host.mem_mb))
    memory = "" if shape.mem_mb else " and no memory, so none of them can ask for --mem"
    return [
        f"Its jobs share {amount(shape.cpus_milli, 'CPU')}{memory}. "
        f"For its GPUs' part of {lease.hosts[0]}, book with --cpus {cpus / 1000:g} --mem {mem}."
    ]


@handles(calls.LeaseExtend, owner_of("lease", "lease"))
async def lease_extend(controller: Controller, caller: Caller, call: calls.LeaseExtend) -> views.Lease:
    duration_s = call.duration_s
    if (earlier := await done_before(controller, call.token)) is not None:
        return earlier
    if (window := controller.engine.state.ledger.windows.get(call.lease)) is not None:
        caller.check_admin("extend a maintenance window")
        with controller.engine.changing() as state:
            if window.id not in state.ledger.windows:
                raise Refused(f"Lease {window.id} has ended, so it cannot be extended.")
            overlaps = maintenance.extend(state, window, duration_s, caller.user)
            state.changes.receipts[call.token] = window.id
        return await window_view(controller, window, overlaps)
    duration_s, told = await _permitted_extension(controller, caller, _lease(controller, call.lease), duration_s)
    if (earlier := await done_before(controller, call.token)) is not None:
        return earlier
    found = _lease(controller, call.lease)
    with controller.engine.changing() as state:
        if found.id not in state.ledger.leases:
            raise Refused(f"Lease {found.id} has ended, so it cannot be extended.")
        if found.is_guaranteed and found.duration_s is not None:
            request_rules.check_booking(state.cluster, caller, found.duration_s + duration_s)
            member_limits.check_bookings(state, caller, [], found.shape.nodes * duration_s)
        if found.job is not None and found.duration_s is not None:
            admission.time_limit(state, found.shape.partition, found.duration_s + duration_s)
        events = len(state.changes.events)
        reservations.extend(state, found, duration_s, caller.user, may_force(caller) if call.force else no_force)
        state.changes.receipts[call.token] = found.id
        notes = victim_notes(state.changes.events[events:])
    return await _after_commit(controller, found, told + notes)


async def _permitted_extension(
    controller: Controller, caller: Caller, lease: Lease, more_s: int
) -> tuple[int, list[str]]:
    """The policy is asked about the whole new limit, and asked again if another extension lands meanwhile."""
    while lease.duration_s is not None and lease.id in controller.engine.state.ledger.leases:
        duration_s = lease.duration_s
        subject = lease if lease.job is None else controller.records.job(lease.job)
        asked: Fields = {"time_limit": minutes(duration_s + more_s)}
        permit = await controller.gate.permit(asked.copy, subject, caller.user)
        if lease.duration_s == duration_s:
            return allowed_extension_s(duration_s, more_s, permit.writes), permit.notes
    return more_s, []


@handles(calls.LeaseCancel, owner_of("lease", "leases"))
async def lease_cancel(controller: Controller, caller: Caller, call: calls.LeaseCancel) -> list[views.Lease]:
    found = [_lease(controller, lease_id) for lease_id in dict.fromkeys(call.leases)]
    with controller.engine.changing() as state:
        ended_before = {lease.id for lease in found if lease.id not in state.ledger.leases}
        for lease in found:
            if lease.id in state.ledger.leases:
                reservations.cancel(state, lease, caller.user)
    return [
        await _after_commit(controller, lease, [f"Lease {lease.id} had already ended."] * (lease.id in ended_before))
        for lease in found
    ]


def _lease(controller: Controller, lease_id: int) -> Lease:
    if (lease := controller.records.lease(lease_id)) is None:
        raise Refused(f"There is no lease {lease_id}. `workbench leases` lists them; a job's id is another number.")
    return lease


async def done_before(controller: Controller, token: str) -> views.Lease | None:
    """The answer to a call that is repeated because the controller died between storing it and saying so."""
    await controller.engine.committed()
    lease_id = controller.engine.store.receipt(token)
    lease = None if lease_id is None else controller.records.lease(lease_id)
    return None if lease is None else await _after_commit(controller, lease, [])


async def _after_commit(controller: Controller, lease: Lease, notes: Iterable[str]) -> views.Lease:
    await controller.engine.committed()
    view = controller.present().lease(lease)
    view.notes = list(notes)
    if lease.series is not None:
        booked = controller.engine.state.ledger.guaranteed.values()
        view.occurrences = sorted(each.id for each in booked if each.series == lease.series)
    return view


async def window_view(controller: Controller, window: Lease, overlaps: list[maintenance.Overlap]) -> views.Lease:
    notes = []
    for lease, _, text in overlaps:
        what = f"Reservation {lease.id}" if lease.job is None else f"Job {lease.job}"
        notes.append(f"{what} ({lease.name}) of {lease.user} {text}.")
    if any(fate == "runs_on" and lease.job is not None and not lease.shape.service for lease, fate, _ in overlaps):
        notes.append("To have such jobs requeued at the start, which loses their work, cancel this and add --force.")
    view = await _after_commit(controller, window, notes)
    view.overlaps = [views.Overlap(lease=x.id, job=x.job, user=x.user, fate=fate) for x, fate, _ in overlaps]
    return view
