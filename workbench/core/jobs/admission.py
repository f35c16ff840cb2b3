"""Turn a request into a job, or refuse it with the reason."""

import re
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from workbench.core.jobs import dependencies, reservations
from workbench.core.jobs.job_lifecycle import new_lease, reconcile_job
from workbench.core.scheduler.explain import never_fits
from workbench.core.scheduler.preemption import Force, no_force
from workbench.core.scheduler.quotas import demand
from workbench.core.state import State
from workbench.model import task_ids
from workbench.model.cluster import Amounts, Partition
from workbench.model.constraints import Constraint, make_constraint
from workbench.model.errors import InputError, Refused
from workbench.model.index_ranges import Indexes
from workbench.model.job import Fallback, Job
from workbench.model.lease import WHOLE_GPU, Shape
from workbench.model.reasons import Reason
from workbench.model.request import WHOLE_CLUSTER, JobRequest
from workbench.model.request_limits import check_bounds
from workbench.model.wording import no_such, span

MOST_TASKS = 1_000_000
INTERPRETERS = ("python", "bash", "sh", "Rscript", "julia", "perl", "node")


def admit(
    state: State,
    request: JobRequest,
    user: str,
    token: str,
    ended: Mapping[int, Job],
    *,
    job_id: int | None = None,
    again: bool = False,
    former_hosts: Container[str] = (),
) -> Job:
    """The job that a request would become. Nothing changes. `ended` holds the ended jobs that the request names.

    It may name `former_hosts`, even if they have left the cluster.
    """
    if not request.command:
        raise InputError("The command is empty.")
    if request.instance is not None:
        raise InputError("A service is started with `workbench service apply`.")
    role = request.role or user
    shape, time_s = first_that_fits(state, request, role, former_hosts)
    _check_lease_flags(request, time_s)
    if request.terminal:
        reservations.refuse_if_delegated(shape, "A shell")
    if request.ports:
        reservations.refuse_if_delegated(shape, "A job with --port")
    if request.secret and shape.delegated:
        raise Refused(f"A secret would have to wait in a file on the login node of {shape.partition}. Use --env there.")
    if reservations.guaranteed_kind(request) or request.each_host or request.preempt not in (None, "never"):
        reservations.refuse_if_delegated(shape, "A job with --at, --now, --deadline, --preempt or --each-host")
    job = Job(
        id=job_id or state.last_job_id + 1,
        token=token,
        request=request,
        name=request.name or default_name(request.command),
        user=user,
        account=state.cluster.account_of(user),
        role=role,
        shape=shape,
        time_s=time_s,
        nice=request.nice or 0,
        submitted_at=state.clock,
        pending=Indexes(),
        counts={},
        held=request.hold,
        fallback=None if shape.delegated else _fallback(state, request, role),
        begin_at=request.begin if request.begin is not None and request.begin > state.ledger.now else None,
    )
    if request.each_host:
        job.pinned = _matching_hosts(state, shape, role)
    job.pending = job.all_indexes()
    job.counts["waiting"] = len(job.pending)
    if not 0 < job.counts["waiting"] <= MOST_TASKS:
        raise InputError(f"An array has from 1 to {MOST_TASKS:,} tasks. Split it into several jobs.")
    dependencies.bind(state, job, ended, again=again)
    return job


def first_that_fits(
    state: State, request: JobRequest, role: str, former_hosts: Container[str] = ()
) -> tuple[Shape, int | None]:
    """The shape and time limit in the first of the request's partitions that could run it."""
    refusals = []
    for partition in _partitions(state, request):
        try:
            shape = shape_of(state, replace(request, partition=partition), former_hosts)
            is_unlimited = request.time_s is None and "time_limit" in request.slurm
            if is_unlimited and shape.partition is not None:
                time_s = state.cluster.partitions[shape.partition].max_time_s
            else:
                time_s = time_limit(state, shape.partition, request.time_s)
            check_can_ever_run(state, shape, role)
        except Refused as refusal:
            refusals.append(refusal)
        else:
            return shape, time_s
    raise refusals[0]


def _fallback(state: State, request: JobRequest, role: str) -> Fallback | None:
    """In the first delegated partition of the request's list, if it has one and may use it."""
    if (
        reservations.guaranteed_kind(request)
        or request.each_host
        or request.within
        or request.terminal
        or request.secret
        or request.ports
        or "," not in (request.partition or "")
    ):
        return None
    for partition in _partitions(state, request):
        if _is_delegated(state, partition):
            with suppress(Refused):
                return Fallback(*first_that_fits(state, replace(request, partition=partition), role))
    return None


def _is_delegated(state: State, partition: str | None) -> bool:
    found = state.cluster.partitions.get(partition or "")
    return found is not None and any(state.hosts[name].config.delegated for name in found.hosts[:1])


def _partitions(state: State, request: JobRequest) -> Sequence[str | None]:
    """Those of a comma list that exist. If none does, the first stays, to be refused by name."""
    if not request.partition or request.partition in state.cluster.partitions:
        return [request.partition]
    if request.partition == WHOLE_CLUSTER and not any(each.default for each in state.cluster.partitions.values()):
        return [None]
    names = [name.strip() for name in request.partition.split(",")]
    return [name for name in names if name in state.cluster.partitions] or [names[0] or request.partition]


def knows_gpu_models(state: State) -> bool:
    return any("gpu_model" in host.inventory().attributes for host in state.hosts.values())


def _gpu_type(state: State, request: JobRequest) -> tuple[Constraint, ...]:
    if "gpu_type" not in request.slurm or not knows_gpu_models(state):
        return ()
    types = str(request.slurm["gpu_type"]).split(",")
    spellings = ("[^a-z0-9]*".join(re.findall("[A-Za-z]+|[0-9]+", each)) for each in types)  # rtx4090 is "RTX 4090".
    return tuple(Constraint("gpu_model", "LIKE", f"(?i)(.*[^a-z0-9])?{each}([^0-9].*)?") for each in spellings)


def _matching_hosts(state: State, shape: Shape, role: str) -> list[str]:
    """Hosts that cannot be used are left out, or the job might never end."""
    calendar = state.ledger.calendar
    capacities = (
        calendar.capacities.values() if shape.within is None else calendar.share_of(state.ledger.leases[shape.within])
    )
    hosts = [
        capacity.name
        for capacity in sorted(capacities, key=lambda capacity: capacity.rank)
        if (capacity.host.link != "unreachable" if shape.needs_no_resources else capacity.host.can_book)
        and not calendar.exclusion(shape, role, capacity)
        and (not capacity.host.is_measured or capacity.take(shape, role, 0, 1))
    ]
    if not hosts:
        raise Refused("No host that matches is available now. `workbench hosts` shows why.")
    return hosts


def _check_lease_flags(request: JobRequest, time_s: int | None) -> None:
    if request.each_host and (request.array or (request.nodes or 1) > 1 or reservations.guaranteed_kind(request)):
        raise InputError("--each-host cannot be combined with --array, --nodes, --at, --now or --deadline.")
    if request.array is not None and (request.nodes or 1) > 1:
        raise InputError("A job is an array or a gang, not both. Submit one gang for each index.")
    if request.resume and time_s is None:
        raise InputError("--resume acts at the time limit, so it needs --time too.")
    if request.resume and request.deadline is not None:
        raise InputError("--resume queues the job again, so it cannot keep a --deadline.")
    if (kind := reservations.guaranteed_kind(request)) is None:
        if request.force:
            raise InputError("--force goes with --at, --now or --deadline.")
        return
    flag = {"reservation": "--at", "immediate": "--now"}.get(kind, "--deadline")
    if time_s is None and kind != "immediate":
        raise InputError(f"{flag} books a stretch of time, so it needs --time too.")
    if request.array is not None:
        raise InputError(
            f"{flag} books one task or gang. For an array, use `workbench reserve` and submit it --in that."
        )
    for other, given in (
        ("--in", request.within),
        ("--after", request.after or request.singleton),
        ("--from", request.inputs),
        ("a begin time", request.begin),
        ("--hold", request.hold),
    ):
        if given:
            raise InputError(f"{flag} cannot be combined with {other}, which leaves the start open.")


def enter(state: State, job: Job, may_force: Force = no_force) -> None:
    """Queue or book a job that `admit` has just made. If its booking is refused, nothing changes."""
    lease = None
    if (kind := reservations.guaranteed_kind(job.request)) is not None:
        reservations.prepare_to_book(state)
        lease = new_lease(state, job, kind)
        reservations.book(state, lease, job.request, may_force)
    state.last_job_id = job.id
    if job.has_separate_tasks:
        job.first_task_id = task_ids.next_block(state.last_task_id, len(job.all_indexes()))
        state.last_task_id = job.first_task_id + len(job.all_indexes()) - 1
    state.changes.new_jobs[job.id] = job
    state.changes.whole_jobs.add(job.id)
    state.adopt_job(job)
    if lease is not None:
        job.next_lease, state.job_leases[job.id][lease.id] = lease.id, lease
    state.note("job.submitted", f"{job.name} submitted", user=job.user, job=job.id)
    reconcile_job(state, job)


def shape_of(state: State, request: JobRequest, former_hosts: Container[str] = ()) -> Shape:
    check_bounds(request)
    for constraint in request.constraints:
        make_constraint(constraint.field, constraint.operator, constraint.value)
    partitions = state.cluster.partitions
    default = next((name for name, each in partitions.items() if each.default), None)
    if request.each_host and request.cpus_milli == 0:  # An operator's command is for the whole cluster.
        default = None
    partition = _partitions(state, request)[0] or default
    if partition is not None and partition not in partitions:
        raise Refused(no_such("partition", partition, partitions))
    delegated = request.within is None and _is_delegated(state, partition)
    for host in () if delegated else (*request.hosts, *request.exclude):
        if host not in state.hosts and host not in former_hosts:
            raise Refused(no_such("host", host, state.hosts))
    if request.within_name is not None:
        raise InputError(f"Give the id of the reservation {request.within_name!r} here. `workbench leases` lists it.")
    if request.within is not None:
        reservation = state.ledger.leases.get(request.within)
        if reservation is not None and reservation.shape.maintenance:
            raise Refused(f"Lease {request.within} is a maintenance window, in which only `workbench exec` runs.")
        if reservation is None or not reservation.is_reservation or reservation.phase == "shutdown":
            raise Refused(
                f"Lease {request.within} is no reservation that is booked or active. `workbench leases` lists them."
            )
    gpus_milli = request.gpus_milli or (WHOLE_GPU if request.gpu_mem_mb else 0)
    if gpus_milli > WHOLE_GPU and gpus_milli % WHOLE_GPU:
        raise InputError("Ask for whole GPUs, or for a fraction of one.")
    return Shape(
        gpus_milli=gpus_milli,
        gpu_mem_mb=request.gpu_mem_mb or 0,
        nodes=request.nodes or 1,
        pack=request.pack,
        within=request.within,
        delegated=delegated,
        cpus_milli=0 if request.cpus_milli == 0 and request.each_host else request.cpus_milli or 1000,
        mem_mb=request.mem_mb or _default_mem_mb(request, partitions.get(partition or "")),
        exclusive=request.exclusive,
        hosts=request.hosts,
        exclude=request.exclude,
        constraints=request.constraints + (() if delegated else _gpu_type(state, request) + _runtime(request)),
        partition=partition if request.within is None else None,
    )


def _default_mem_mb(request: JobRequest, partition: Partition | None) -> int:
    """For jobs only. One in a reservation has what that holds, and an exclusive one has the whole host."""
    is_job = request.command and request.instance is None and request.cpus_milli != 0
    if partition is None or not is_job or request.exclusive or request.within is not None:
        return 0
    return -(-(partition.default_mem_per_cpu_mb or 0) * (request.cpus_milli or 1000) // 1000)


def _runtime(request: JobRequest) -> tuple[Constraint, ...]:
    return (request.image.constraint,) if request.image else ()


def is_decidable(state: State, request: JobRequest) -> bool:
    """False if no host is known to fit it. One that is still connecting may have changed since it last answered."""
    shape = shape_of(state, request)
    return shape.delegated or bool(state.ledger.calendar.eligible(shape, request.role or ""))


def check_is_no_service(job: Job) -> None:
    if job.shape.service:
        raise Refused(f"Job {job.id} is a version of the service {job.name}. Use `workbench service` for it.")


def check_can_ever_run(state: State, shape: Shape, role: str) -> None:
    if shape.delegated:
        if not _is_delegated(state, shape.partition):
            raise Refused(f"The partition {shape.partition} has left the cluster file.")
        if unknown := [each for each in shape.constraints if (each.field, each.operator) != ("features", "HAS")]:
            raise Refused(
                f"The scheduler of {shape.partition} knows only constraints like features:HAS:a100, not {unknown[0]}."
            )
        if shape.gpu_mem_mb or shape.gpus_milli % WHOLE_GPU:
            raise Refused(f"The scheduler of {shape.partition} hands out whole GPUs, whatever their memory.")
        return  # The rest is for that scheduler to say.
    obstacle: Reason | str | None = never_fits(state.ledger, shape, role)
    if obstacle is not None and shape.within is not None and shape.mem_mb:
        reserved = state.ledger.leases[shape.within].shape
        if not reserved.mem_mb and not reserved.exclusive:
            raise Refused(f"Reservation {shape.within} holds no memory. Leave --mem out, or reserve again with --mem.")
    if obstacle is None and shape.within is None:
        obstacle = state.ledger.shares.excess(role, Amounts(), demand(shape))
    if obstacle is not None:
        raise Refused(f"This could never run: {obstacle}.")


def time_limit(state: State, partition: str | None, asked_s: int | None) -> int | None:
    if partition is None or partition not in state.cluster.partitions:  # It may have left the cluster file.
        return asked_s
    limits = state.cluster.partitions[partition]
    if asked_s is not None and limits.max_time_s is not None and asked_s > limits.max_time_s:
        raise Refused(
            f"Partition {partition} allows {span(limits.max_time_s)} at most, and this asks for {span(asked_s)}."
        )
    return asked_s or limits.default_time_s or limits.max_time_s


def default_name(command: tuple[str, ...] | str) -> str:
    words = command.split() if isinstance(command, str) else list(command)
    names = [word.rsplit("/", 1)[-1] for word in words[:2]] or ["job"]
    runs_script = names[0].rstrip("0123456789.") in INTERPRETERS and len(names) > 1 and not words[1].startswith("-")
    return (names[1] if runs_script else names[0])[:60] or "job"
