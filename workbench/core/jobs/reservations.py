"""What users do with leases: book a reservation or a job's own time, extend one, cancel one."""

from msgspec.structs import replace

from workbench.core import subscriptions
from workbench.core.jobs.executor import stop_tasks, vacate
from workbench.core.jobs.job_lifecycle import drop_lease, drop_waiting_tasks, reconcile_job
from workbench.core.scheduler import guaranteed
from workbench.core.scheduler.bookings import settle
from workbench.core.scheduler.explain import yield_warning
from workbench.core.scheduler.lease_lifecycle import begin_shutdown, release
from workbench.core.scheduler.preemption import Force, no_force
from workbench.core.state import State
from workbench.model.effects import Signal
from workbench.model.errors import Conflict, InputError, Refused
from workbench.model.lease import ENDLESS_S, WHOLE_GPU, Image, Kind, Lease, Shape
from workbench.model.reasons import Reason
from workbench.model.request import JobRequest
from workbench.model.wording import span

GRACE_S = 60
"""A start that passed less than this long ago means now, as with `--at 14:00` typed at 14:00."""


def guaranteed_kind(request: JobRequest) -> Kind | None:
    """The kind of lease that a request asks for, or None for best effort."""
    if request.now and (request.at is not None or request.deadline is not None):
        raise InputError("--now cannot be combined with --at or --deadline.")
    if request.deadline is not None:
        return "deadline"
    return "immediate" if request.now else "reservation" if request.at is not None else None


def refuse_if_delegated(shape: Shape, what: str) -> None:
    if shape.delegated:
        raise Refused(
            f"{what} needs hosts in our own calendar, and another scheduler runs partition {shape.partition}."
        )


def start_of(state: State, request: JobRequest) -> int:
    now = state.ledger.now
    return now if request.at is None or now - GRACE_S <= request.at < now else request.at


def prepare_to_book(state: State) -> None:
    """Call it before the lease is given its id: work that starts here makes its next leases, which take ids."""
    subscriptions.rescind(state, "a booking came first")
    settle(state.ledger)


def book(state: State, lease: Lease, request: JobRequest, may_force: Force) -> None:
    """Book a guaranteed lease for a request. Victims' owners are told."""
    ledger, force = state.ledger, may_force if request.force else no_force
    lease.not_before, lease.deadline = start_of(state, request), request.deadline
    try:
        guaranteed.book(ledger, lease, force)
    except Conflict as conflict:
        # Nothing can be stopped in no time, so to force "now" is to start as soon as the victims are gone.
        soonest = conflict.earliest_start and int(conflict.earliest_start.timestamp())
        if not (
            request.force
            and request.now
            and lease.duration_s
            and soonest
            and soonest <= ledger.now + guaranteed.longest_notice_s(ledger)
        ):
            raise
        if request.until is not None:
            lease.duration_s -= soonest - ledger.now
            if lease.duration_s <= 0:
                raise
        lease.kind, lease.not_before = "reservation", int(soonest)
        guaranteed.book(ledger, lease, force)
    warn_victims(state)


def warn_victims(state: State) -> None:
    victims, state.ledger.victims = state.ledger.victims, []
    for victim in victims:
        if warning := yield_warning(state.ledger, victim):
            for task in state.tasks_under(victim):
                state.touch(task)  # Its reason now holds the warning.
            state.note("job.warned", f"{victim.name} {warning}", job=victim.job, lease=victim.id)


def reserve(state: State, request: JobRequest, shape: Shape, user: str, may_force: Force) -> Lease:
    lease = new_reservation(state, request, shape, user)
    prepare_to_book(state)
    lease.id = state.ledger.last_id + 1
    book(state, lease, request, may_force)
    when = state.ledger.show_time(lease.start)
    state.note("lease.booked", f"{lease.name} booked as lease {lease.id} for {when}", user=user, lease=lease.id)
    return lease


def new_reservation(state: State, request: JobRequest, shape: Shape, user: str) -> Lease:
    """It has no id yet. The shutdown comes out of its time, so that reservations can follow each other on the hour."""
    refuse_if_delegated(shape, "A reservation")
    if request.cpus_milli is None:
        shape = _with_a_cpu_for_each_gpu(state, shape, request.role or user)
    kind, start = guaranteed_kind(request), start_of(state, request)
    if kind is None or (request.time_s is None) == (request.until is None):
        raise InputError("A reservation needs --at TIME or --now, and either --for DURATION or --until TIME.")
    end = request.until if request.until is not None else min(start, request.at or start) + (request.time_s or 0)
    shutdown_s = state.ledger.overheads.shutdown_s(shape.nodes)
    if start >= state.ledger.now and end - start <= shutdown_s:
        if request.at is not None and end - request.at > shutdown_s:
            raise Refused("That time has passed. Give a later --at, or --now.")
        raise InputError(
            "The reservation would end before it starts."
            if end <= start
            else f"A reservation has to be longer than the {span(shutdown_s)} of shutdown that come out of it."
        )
    return Lease(
        id=0,
        kind=kind,
        image=Image.of(request),
        shape=shape,
        duration_s=max(1, end - start - shutdown_s),
        name=request.name or "reservation",
        user=user,
        role=request.role or user,
        order=state.last_job_id,
        open_to=request.open_to,
    )


def _with_a_cpu_for_each_gpu(state: State, shape: Shape, role: str) -> Shape:
    """So that each GPU can have a job of its own, as far as that rules no host out."""
    sizes = [capacity.free(0, role).cpus_milli for capacity in state.ledger.calendar.eligible(shape, role)]
    cpus_milli = min([shape.gpus_milli // WHOLE_GPU * 1000, *sizes])
    return replace(shape, cpus_milli=cpus_milli) if cpus_milli > shape.cpus_milli and not shape.exclusive else shape


def gpus_free_in(state: State, reservation: Lease) -> int:
    """The most thousandths of GPUs that one task in the reservation could have now, or at its start."""
    calendar = state.ledger.calendar
    inner = calendar.inner.get(reservation.id)
    capacities = calendar.share_of(reservation) if inner is None else inner.values()
    most = 0
    for capacity in capacities:
        free = capacity.free(capacity.in_use).gpus_milli
        amounts = (*range(free // WHOLE_GPU * WHOLE_GPU, 0, -WHOLE_GPU), free % WHOLE_GPU)
        fitting = (
            each for each in amounts if capacity.count(Shape(cpus_milli=0, gpus_milli=each), "", capacity.in_use, 1)
        )
        most = max(most, next(fitting, 0))
    return most


def extend(state: State, lease: Lease, more_s: int, user: str, force: Force = no_force) -> None:
    if lease.duration_s is None or lease.duration_s == ENDLESS_S:
        raise Refused(f"Lease {lease.id} has no time limit to extend.")
    guaranteed.extend(state.ledger, lease, more_s, force)
    warn_victims(state)
    if lease.job is not None:
        job = state.changes.jobs[lease.job] = state.jobs[lease.job]
        if not job.has_separate_tasks:
            job.time_s = lease.duration_s
        for task in state.tasks_under(lease):
            if task.order is not None and task.time_s is not None:
                task.time_s += more_s
                state.touch(task)
                state.changes.effects.append(Signal(job, task, "set_time_limit"))
    state.note(
        "lease.extended", f"lease {lease.id} extended by {span(more_s)}", user=user, lease=lease.id, job=lease.job
    )


def cancel(state: State, lease: Lease, user: str) -> None:
    """The work under a lease is cancelled with it."""
    if lease.is_reservation and lease.phase == "shutdown":
        return  # It is ending, and its jobs with it.
    reason = Reason("cancelled", f"lease {lease.id} was cancelled by {user}")
    state.note("lease.cancelled", reason.text, user=user, lease=lease.id, job=lease.job)
    if lease.job is None:
        lease.why = Reason("cancelled", f"cancelled by {user}")
        if lease.has_started:
            begin_shutdown(state.ledger, lease)
        vacate(state, lease, "cancelled", reason)
        if not lease.has_started and lease.id in state.ledger.leases:
            release(state.ledger, lease, state="cancelled")
        return
    job = state.jobs[lease.job]
    if lease.has_started:
        stop_tasks(state, lease, "cancelled", reason)
    elif lease.id == job.next_lease:
        drop_waiting_tasks(state, job, reason)
    else:
        drop_lease(state, job, lease, reason)
    reconcile_job(state, job)


def rescue(state: State) -> None:
    """Look after the guaranteed leases when hosts have changed, or room has come free for one that is at risk."""
    ledger = state.ledger
    if ledger.rescued_layout == ledger.calendar.layout and not (ledger.needs_replan and state.has_leases_at_risk):
        return
    ledger.rescued_layout = ledger.calendar.layout
    for lease, moved in guaranteed.rescue(ledger):
        if moved:
            state.note(
                "lease.moved", f"lease {lease.id} moved to {', '.join(lease.hosts)}", lease=lease.id, job=lease.job
            )
        else:
            state.note("lease.at_risk", f"lease {lease.id} is {lease.reason}", lease=lease.id, job=lease.job)
    state.has_leases_at_risk = any(lease.reason for lease in ledger.guaranteed.values())
    warn_victims(state)
