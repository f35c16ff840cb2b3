"""Submitting jobs and changing them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from workbench.controller.access import member_limits, request_rules
from workbench.controller.access.caller import Caller
from workbench.controller.access.earlier_jobs import check_earlier_jobs
from workbench.controller.access.permissions import ADMIN, ANYONE, owner_of
from workbench.controller.calls.batch_dependencies import as_slurm_reads
from workbench.controller.calls.context import Controller
from workbench.controller.calls.modify import ask_to_release
from workbench.controller.calls.registry import handles
from workbench.controller.change_feed import deadline_in
from workbench.controller.dispatch.launch_spec import attempt_key
from workbench.controller.notices.routing import mail_notes
from workbench.core.jobs import admission, commands, manual_launch, reservations
from workbench.core.jobs.job_lifecycle import new_lease
from workbench.core.scheduler.explain import hosts_with_room, is_crowded_out, yield_warning
from workbench.core.state import State
from workbench.formats.slurm import gang_arrays, job_desc
from workbench.model.effects import Event
from workbench.model.errors import Refused, Unavailable, WorkbenchError
from workbench.model.job import Job
from workbench.model.lease import WHOLE_GPU, Lease
from workbench.model.request import JobRequest
from workbench.model.request_limits import check_secrets
from workbench.model.wording import amount, span
from workbench.protocol import calls, views

FIRST_CONTACT_S = 5
HANDOVER_S = 10


def may_force(caller: Caller) -> Callable[[Lease], bool]:
    return lambda victim: caller.may_touch(victim.user)


def victim_notes(events: Iterable[Event]) -> list[str]:
    return [f"Job {event.job}: {event.message}." for event in events if event.kind == "job.warned"]


async def await_hosts(controller: Controller, request: JobRequest, *, books: bool) -> None:
    """A request that no host could meet can be refused only once the hosts are measured.

    A booking is decided once and for all, so it waits for every host that is still connecting.
    """
    await controller.links.first_contact(
        FIRST_CONTACT_S, until=lambda: not books and admission.is_decidable(controller.engine.state, request)
    )
    check_not_closing(controller)


def check_not_closing(controller: Controller) -> None:
    if controller.closing:
        raise Refused("The controller is shutting down. Try again in a moment.")


def as_submitted(controller: Controller, request: JobRequest, *, dry_run: bool = False) -> JobRequest:
    """What the policy sees and the store keeps. Refused unless its files are here."""
    job_desc.check_kept(request.slurm)
    request = gang_arrays.on_its_own(request)
    if request.staged and not dry_run and controller.content.missing([request.staged.manifest]):
        raise Refused("The staged files did not reach the controller. Submit again.")
    if not request.export and all(host.transport != "local" for host in controller.engine.cluster.hosts):
        return replace(request, submitter_env={})  # It may hold secrets, and no task would get it.
    return request


async def await_policy_hosts(controller: Controller) -> None:
    """The policy reads the partitions' sizes, and the choice among several partitions depends on them."""
    if controller.gate.loader.is_wanted:
        await controller.links.first_contact(wait_s=1)


@handles(calls.Submit, ANYONE)
async def submit(controller: Controller, caller: Caller, call: calls.Submit) -> views.Job:
    """A `preflight` is a dry run that the real call follows, with the same token, once the files are uploaded."""
    request, dry_run = call.request, call.dry_run
    engine, books = controller.engine, reservations.guaranteed_kind(request) is not None
    await await_policy_hosts(controller)
    if (earlier := submitted_before(controller, call.token)) is not None:
        return earlier
    request, gpu_notes = _with_reserved_gpus(engine.state, as_submitted(controller, request, dry_run=dry_run))
    request, dependency_notes = as_slurm_reads(controller.records, request)
    values = {} if dry_run else check_secrets(request, call.secrets)
    admitting = controller.gate.admitting(
        request, caller.user, call.token, "job", dry_run=dry_run, preflight=call.preflight
    )
    async with admitting as (request, told):
        await await_hosts(controller, request, books=books)
        if (earlier := submitted_before(controller, call.token)) is not None:
            return earlier
        check_earlier_jobs(engine, caller, request, is_uploaded=dry_run or controller.content.expects(call.token))
        ended = controller.records.ended_dependencies(request)
        request = _on_real_hosts(engine.state, request) if request.terminal else request
        with engine.changing() as state:
            is_split = gang_arrays.is_gang_array(request)
            parts = gang_arrays.split(request, state.last_job_id + 1) if is_split else [request]
            job = admission.admit(state, parts[0], caller.user, call.token, ended)
            if books:
                request_rules.check_booked_job(state.cluster, caller, job)
                start = reservations.start_of(state, request)
                member_limits.check_bookings(state, caller, [start], job.shape.nodes * (job.time_s or 0))
            member_limits.check_queue(state, caller)
            events = len(state.changes.events)
            fits_now = hosts_with_room(state.ledger, new_lease(state, job)) if dry_run and not call.preflight else []
            for place, part in enumerate(() if dry_run else parts):
                if is_split:  # Each is admitted as the first was. The last answers to the call's token.
                    token = call.token if part is parts[-1] else f"{call.token}-{place}"
                    job = admission.admit(state, part, caller.user, token, ended)
                with _keeping_secrets(controller, [(job, values)]):
                    admission.enter(state, job, may_force(caller))
            victims = victim_notes(state.changes.events[events:])
    try:
        await engine.committed()
    except Unavailable:
        if request.staged and not dry_run:  # Its files may be what has filled the disk.
            await controller.collector.discard_upload(caller.connection)
        raise
    if job.shape.delegated and not dry_run:
        job = await _await_handover(controller, job)
    view = controller.present().job(job)
    if dry_run:
        view.id, view.fits_now = None, fits_now
        view.notes = told + ["A dry run does not try the calendar, so the booking may still be refused."] * books
    else:
        view.notes = told + _notes(controller, job) + victims
    if (
        "gpu_type" in job.request.slurm
        and not job.shape.delegated
        and not admission.knows_gpu_models(controller.engine.state)
    ):
        view.notes.append("The GPU type is not checked, because no host has the attribute gpu_model.")
    elif "," in str(job.request.slurm.get("gpu_type")) and not job.shape.delegated:
        view.notes.append("Its host has each of these GPU types, but the job may get any of that host's GPUs.")
    view.notes += mail_notes(controller.engine.cluster, controller.notices.chosen, job)
    if is_split and not dry_run:
        view.notes.append(f"Its tasks have several hosts, so each is a job: {job.id - len(parts) + 1} to {job.id}.")
    view.notes += dependency_notes + gpu_notes + _simulation_notes(controller.engine.state, job)
    return view


@contextmanager
def _keeping_secrets(controller: Controller, given: list[tuple[Job, dict[str, str]]]) -> Iterator[None]:
    """For jobs that are about to be live, unless they are refused."""
    secrets, given = controller.engine.store.secrets, [(job, values) for job, values in given if job.request.secret]
    try:
        for job, values in given:
            secrets.keep(job.token, check_secrets(job.request, values))
        yield
    except WorkbenchError:
        for job, _ in given:
            secrets.erase(job.token)
        raise


def _with_reserved_gpus(state: State, request: JobRequest) -> tuple[JobRequest, list[str]]:
    """Whoever opens a shell in a reservation wants to see its GPUs. A job that names none is told that it gets none."""
    reservation = state.ledger.leases.get(request.within or 0)
    if request.gpus_milli is not None or request.gpu_mem_mb or request.exclusive or reservation is None:
        return request, []
    if not reservation.is_reservation or not any(slot.gpus for slot in reservation.slots):
        return request, []
    if request.terminal and (free := reservations.gpus_free_in(state, reservation)):
        free = min(free, WHOLE_GPU) if reservation.open_to else free  # The rest are for the rest of the class.
        note = f"The shell takes {amount(free, 'GPU')} of reservation {reservation.id}. --gpus 0 leaves them to jobs."
        return replace(request, gpus_milli=free), [note]
    return request, [f"It will see none of the GPUs of reservation {reservation.id}. Ask for them with --gpus."]


def _on_real_hosts(state: State, request: JobRequest) -> JobRequest:
    simulated = [name for name, host in state.hosts.items() if host.config.transport == "simulated"]
    if set(request.hosts or state.hosts) <= set(simulated):
        raise Refused("A simulated host runs nothing, so it has no shell. Choose a real host.")
    return replace(request, exclude=tuple(dict.fromkeys([*request.exclude, *simulated])))


def _simulation_notes(state: State, job: Job) -> list[str]:
    if all(host.config.transport != "simulated" for host in state.hosts.values()):
        return []
    capacities = state.ledger.calendar.capacities.values()
    allowed = [
        capacity for capacity in capacities if not state.ledger.calendar.exclusion(job.shape, job.role, capacity)
    ]
    simulated = sum(capacity.host.config.transport == "simulated" for capacity in allowed)
    if 0 < simulated < len(allowed):
        return [f"Of its {len(allowed)} possible hosts, {simulated} are simulated and would not run its command."]
    return ["Its hosts are simulated, so its command is not run."] if simulated else []


async def _await_handover(controller: Controller, job: Job) -> Job:
    """Wait a moment, so that a refusal by the other scheduler reaches the submitter as one."""
    deadline, links = deadline_in(HANDOVER_S), controller.links
    await links.first_contact(HANDOVER_S)
    if job.account is not None and job.shape.partition in controller.engine.state.hosts:
        with suppress(Unavailable):  # The job then fails or waits, and says why.
            await links.reach(job.shape.partition or "", job.account)
    while task := next(iter(controller.engine.state.tasks.get(job.id, {}).values()), None):
        link = links.delegate(task.host, job.account)
        if (
            link is None
            or link.is_with_slurm(attempt_key(job, task))
            or not await controller.engine.change_feed.wait(deadline)
        ):
            break
    job = controller.records.job(job.id)
    if job.state == "failed" and job.started_at is None:
        raise Refused(f"Job {job.id}: {job.reason}.")
    return job


def submitted_before(controller: Controller, token: str) -> views.Job | None:
    job_id = controller.engine.store.job_with_token(token)
    return None if job_id is None else controller.present().job(controller.records.job(job_id))


def _notes(controller: Controller, job: Job) -> list[str]:
    state = controller.engine.state
    leases = state.job_leases.get(job.id, {}).values()
    notes = [f"Job {job.id} {warning}." for lease in leases if (warning := yield_warning(state.ledger, lease))]
    eligible = state.ledger.calendar.eligible(job.shape, job.role)
    needs_room = job.shape.within is None and not job.shape.delegated and not job.shape.needs_no_resources
    if needs_room and not any(capacity.host.can_book for capacity in eligible):
        notes.append("No host that fits is available now, so it waits. `workbench hosts` shows why.")
    elif needs_room and state.services and all(is_crowded_out(capacity, job.shape, job.role) for capacity in eligible):
        notes.append(
            "Per-host services leave too little on every host that fits, so it waits until they are removed. "
            "Ask for less, or for --exclusive, which takes all that they leave."
        )
    if job.shape.within is not None and (reservation := state.ledger.leases.get(job.shape.within)):
        runs = [each for each in reservation.plan if each.kind == "run"]
        left_s = sum(each.end - max(each.start, state.ledger.now) for each in runs)
        if (job.time_s or 0) > left_s:
            notes.append(
                f"Reservation {reservation.id} leaves it {span(max(0, left_s))} at most, less than its --time."
            )
    if job.request.preempt not in (None, "never") and any(lease.is_guaranteed for lease in leases):
        notes.append("A job that is booked with --at, --now or --deadline keeps its time, whatever --preempt says.")
    return notes[:1]


@handles(calls.Cancel, owner_of("job", "targets"))
async def cancel(controller: Controller, caller: Caller, call: calls.Cancel) -> list[views.Job]:
    found = [controller.records.target(target) for target in call.targets]
    ended_before = {job.id for job, _ in found if job.ended_at is not None}
    services = {job.id for job, _ in found if job.shape.service}
    with controller.engine.changing() as state:
        for job, index in found:
            commands.cancel(state, job, index, caller.user)
    replies = await _after_commit(controller, found)
    for reply in replies:
        if reply.id in ended_before:
            reply.notes.append(f"Job {reply.id} had already ended as {reply.state}.")
        elif reply.id in services:
            reply.notes.append(
                f"Job {reply.id} belongs to the service {reply.name}, which replaces the instances that are cancelled. "
                f"`workbench service remove {reply.name}` stops it for good."
            )
    return replies


@handles(calls.Hold, owner_of("job", "targets"))
async def hold(controller: Controller, caller: Caller, call: calls.Hold) -> list[views.Job]:
    found = _whole_jobs(controller, call.targets)
    with controller.engine.changing() as state:
        for job, _ in found:
            commands.check_can_hold(state, job)
        for job, _ in found:
            commands.set_held(state, job, True, caller.user, by_admin=caller.user != job.user)
    return await _after_commit(controller, found)


@handles(calls.Retry, owner_of("job", "targets"))
async def retry(controller: Controller, caller: Caller, call: calls.Retry) -> list[views.Job]:
    records = controller.records
    wanted: dict[int, tuple[Job, set[int] | None]] = {}
    for job, index in map(records.target, call.targets):
        job, indexes = wanted.get(job.id, (job, set()))
        is_whole = index is None or indexes is None or not job.has_separate_tasks
        wanted[job.id] = job, None if is_whole or index is None or indexes is None else indexes | {index}
    retries = []
    for job, indexes in sorted(wanted.values(), key=lambda each: each[0].id):
        request_rules.check_account(controller.engine.cluster, caller, job)
        if job.request.secret and job.ended_at is not None and job.user != caller.user:  # It would get the admin's.
            raise Refused(f"Job {job.id} needs the secrets of {job.user} again, so only they can retry it.")
        if job.request.terminal:
            raise Refused(f"Job {job.id} was a shell. Open another with `workbench shell`.")
        controller.engine.store.retention.check_kept(job.id, "it cannot be retried. Submit it again")
        tasks = controller.engine.store.unsuccessful_tasks(job.id)
        if tasks and job.shape.nodes > 1:  # A gang runs again whole.
            tasks = [task for task in records.all_tasks(job) if task.hosts or task.state == "failed"]
        tasks = [task for task in tasks if indexes is None or task.index in indexes]
        retries.append(commands.Retry(job, tasks, indexes, records.ended_dependencies(job.request)))
    ended = [each.job for each in retries if each.job.ended_at is not None]
    secrets = [(job, call.secrets | call.own_secrets.get(str(job.id), {})) for job in ended]
    with controller.engine.changing() as state, _keeping_secrets(controller, secrets):
        member_limits.check_queue(state, caller, sum(not member_limits.is_waiting(each.job) for each in retries))
        commands.retry(state, retries, caller.user)
    return await _after_commit(controller, [(each.job, None) for each in retries])


def _whole_jobs(controller: Controller, targets: list[str]) -> list[tuple[Job, int | None]]:
    found = [controller.records.target(target) for target in targets]
    for job, index in found:
        if index is not None and job.request.array is not None:
            raise Refused(f"Holding applies to a whole job. Give {job.id}, not {job.id}.{index}.")
    return found


async def _after_commit(controller: Controller, found: list[tuple[Job, int | None]]) -> list[views.Job]:
    await controller.engine.committed()
    present = controller.present()
    return [present.job(controller.records.job(job_id)) for job_id in dict.fromkeys(job.id for job, _ in found)]


@handles(calls.Launch, ADMIN)
async def launch(controller: Controller, caller: Caller, call: calls.Launch) -> views.Job:
    engine, records = controller.engine, controller.records

    def have_answered() -> bool:
        return all(engine.state.hosts[name].link != "connecting" for name in call.hosts if name in engine.state.hosts)

    await controller.links.first_contact(FIRST_CONTACT_S, until=have_answered)
    notes = await ask_to_release(controller, caller, call.job)
    found = records.job(call.job)
    try:
        with engine.changing() as state:
            manual_launch.launch(state, found, call.hosts, caller.user)
    except Refused as error:
        error.args = ("\n".join([*notes, str(error)]),)
        raise
    await engine.committed()
    return replace(controller.present().job(records.job(call.job)), notes=notes)
