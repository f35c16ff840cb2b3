"""Book a series of reservations, whole or not at all."""

from msgspec.structs import replace

from workbench.core.jobs import reservations
from workbench.core.scheduler import guaranteed
from workbench.core.scheduler.lease_lifecycle import release
from workbench.core.scheduler.preemption import Force, no_force
from workbench.core.state import State
from workbench.model.errors import InputError, Refused
from workbench.model.lease import Lease, Shape
from workbench.model.request import JobRequest


def occurrences(request: JobRequest) -> list[JobRequest]:
    """A request for each. One that is no series has one."""
    first = replace(request, repeats=())
    return [first, *(replace(first, at=at, until=request.until and end) for at, end in request.repeats)]


def reserve(state: State, request: JobRequest, shape: Shape, user: str, may_force: Force) -> list[Lease]:
    ledger, requests = state.ledger, occurrences(request)
    if request.at is None:
        raise InputError("--repeat needs --at, for the time of the first.")
    leases = [reservations.new_reservation(state, each, shape, user) for each in requests]
    shutdown_s = ledger.overheads.shutdown_s(shape.nodes)
    starts = [reservations.start_of(state, each) for each in requests]
    ends = [start + (lease.duration_s or 0) + shutdown_s for start, lease in zip(starts, leases, strict=True)]
    if any(end > start for end, start in zip(ends, starts[1:], strict=False)):
        raise InputError("Each booking of the series would last into the next. Make them shorter.")
    reservations.prepare_to_book(state)
    first_id = ledger.last_id + 1
    ledger.last_id += len(leases)  # Work that starts meanwhile takes ids too.
    for number, (lease, start) in enumerate(zip(leases, starts, strict=True)):
        lease.id, lease.series, lease.not_before = first_id + number, first_id, start
    booked: list[Lease] = []
    for lease in (*leases[1:], leases[0]):  # The first may start at once, and could then not be taken back.
        try:
            guaranteed.book(ledger, lease, may_force if request.force else no_force)
        except Refused as refusal:
            _take_back(state, booked)
            which = f"number {lease.id - first_id + 1} of {len(leases)}, at {ledger.show_time(lease.not_before or 0)}"
            refusal.args = (f"Nothing was booked, because {which}, does not fit. {refusal}",)
            raise
        booked.append(lease)
    ledger.victims = list(dict.fromkeys(ledger.victims))
    reservations.warn_victims(state)
    ids, when = f"leases {first_id} to {leases[-1].id}", ledger.show_time(leases[0].start)
    state.note("lease.booked", f"{leases[0].name} booked as {ids}, from {when}", user=user, lease=first_id)
    return leases


def _take_back(state: State, leases: list[Lease]) -> None:
    """The earliest goes first, so that work which was cut short for it is restored as far as the next, and so on."""
    for lease in leases:
        release(state.ledger, lease, state="cancelled")
        del state.ledger.changed[lease.id]
    state.ledger.victims = []
