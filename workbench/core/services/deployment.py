"""What users do to services, and the round that brings each service to what it should be."""

from msgspec import Struct
from msgspec.structs import replace

from workbench.core.jobs import admission
from workbench.core.jobs.job_lifecycle import reconcile_job
from workbench.core.jobs.reservations import refuse_if_delegated
from workbench.core.scheduler.explain import never_fits
from workbench.core.services import instances, per_host, replicated
from workbench.core.state import State
from workbench.model.errors import InputError, Refused
from workbench.model.index_ranges import Indexes
from workbench.model.job import Job
from workbench.model.lease import Shape
from workbench.model.request import JobRequest
from workbench.model.service import Change, Definition, Service
from workbench.model.wording import no_such

VERSIONS_KEPT = 10
INSTANCE_FIELDS = (
    *("command", "name", "instance", "cpus_milli", "mem_mb", "gpus_milli", "gpu_mem_mb", "role", "comment"),
    *("hosts", "exclude", "partition", "constraints", "env", "setup", "workdir", "staged", "image"),
)


class Preview(Struct):
    change: Change
    starts: list[str | None]
    """The host of each instance that would start, or None where that is not known yet."""
    stops: list[str | None]
    warnings: list[str]


def find(state: State, name: str) -> Service:
    service_id = "/" + name.strip("/")
    if service_id not in state.services:
        raise Refused(no_such("service", service_id, state.services))
    return state.services[service_id]


def as_service(request: JobRequest) -> JobRequest:
    """Drop what has no meaning for an instance, as a policy that was written for jobs may have set it."""
    return JobRequest(**{name: getattr(request, name) for name in INSTANCE_FIELDS})


def shape_of(state: State, definition: Definition) -> Shape:
    request, instance = definition.request, definition.request.instance
    assert instance is not None
    shape = admission.shape_of(state, request)
    if request.partition:
        refuse_if_delegated(shape, "A service")
    constraints = shape.constraints
    if definition.instances is None:
        implied = ("hostname", "UNIQUE"), ("@hostname", "UNIQUE")
        constraints = tuple(each for each in constraints if (each.field, each.operator) not in implied)
        if relative := [each for each in constraints if each.is_relative]:
            raise InputError(f'With "instances": "*" a constraint can only choose hosts, and {relative[0]} does not.')
    partition = shape.partition if request.partition else None  # A service is not bound to the default partition.
    is_per_host = definition.instances is None
    return replace(
        shape,
        constraints=constraints,
        partition=partition,
        ports=instance.fixed_ports,
        per_host=is_per_host,
        service=True,
        delegated=False,
    )


def preview(state: State, definition: Definition, user: str) -> Preview:
    """What `apply` would do. It refuses the same things."""
    shape, role = shape_of(state, definition), definition.request.role or user
    service, warnings = state.services.get(definition.id), []
    change = _change(service, definition)
    present = (
        [] if service is None else [each for each in instances.live_instances(state, service) if not each.is_stopping]
    )
    hosts = [each.host for each in present]
    wanted: list[str | None] = [None] * (definition.instances or 0)
    if definition.instances is None:
        wanted = [*per_host.wanted_hosts(state, shape, role)]
        if not wanted:
            warnings.append("No host matches its constraints, so it has no instance until one does.")
        for capacity in map(state.ledger.calendar.capacities.__getitem__, filter(None, wanted)):
            if capacity.host.is_measured and (lacking := capacity.shortfall(shape, role, 0)):
                warnings.append(f"{capacity.name} is too small for {lacking}, so its instance will wait.")
    elif wanted and (obstacle := never_fits(state.ledger, shape, role)):
        warnings.append(f"Its instances will wait: {obstacle}.")
    if change in ("created", "upgraded"):
        return Preview(change, wanted, hosts, warnings)
    return Preview(
        change, wanted[len(hosts) :] if definition.instances is not None else [], hosts[len(wanted) :], warnings
    )


def _change(service: Service | None, definition: Definition) -> Change:
    if service is None:
        return "created"
    if service.removing:
        raise Refused(f"{service.id} is still being removed. Apply it again once its instances have stopped.")
    if not _runs_the_same(service.definition, definition):
        return "upgraded"
    if service.definition == definition:
        return "unchanged"
    return "scaled" if replace(service.definition, instances=definition.instances) == definition else "updated"


def _runs_the_same(first: Definition, second: Definition) -> bool:
    return first.request == second.request and (first.instances is None) == (second.instances is None)


def apply(state: State, definition: Definition, user: str, token: str) -> Service:
    shape, service = shape_of(state, definition), state.services.get(definition.id)
    change = _change(service, definition)
    if service is None:
        job = _new_version(state, definition, shape, user, token)
        service = state.services[definition.id] = Service(
            definition=definition, user=user, job=job.id, changed_at=state.clock
        )
    elif change == "unchanged":
        return service
    elif change == "upgraded":
        service.earlier = [*service.earlier, service.definition][-VERSIONS_KEPT:]
        _upgrade(state, service, definition, token)
    service.definition = definition
    _note(state, service, change, user)
    return service


def check_can_scale(service: Service) -> None:
    if service.is_per_host:
        raise Refused(
            f"{service.id} has one instance on each matching host, so it cannot be scaled. Change its constraints."
        )


def scale(state: State, service: Service, count: int, user: str) -> None:
    check_can_scale(service)
    apply(state, replace(service.definition, instances=count), user, "")


def restart(state: State, service: Service, user: str, token: str) -> None:
    """Replace every instance as an upgrade would."""
    _change(service, service.definition)
    _upgrade(state, service, service.definition, token, afresh=True)
    _note(state, service, "restarted", user)


def rollback(state: State, service: Service, user: str, token: str) -> None:
    """The number of instances stays as it is now."""
    if not service.earlier:
        raise Refused(f"{service.id} has no earlier version to go back to.")
    definition = service.earlier[-1]
    if definition.instances is not None and not service.is_per_host:
        definition = replace(definition, instances=service.definition.instances)
    _change(service, definition)
    _upgrade(state, service, definition, token)
    service.definition = definition
    service.earlier.pop()
    _note(state, service, "rolled_back", user)


def remove(state: State, service: Service, user: str) -> None:
    service.removing = True
    _note(state, service, "removing", user)


def _upgrade(state: State, service: Service, definition: Definition, token: str, *, afresh: bool = False) -> None:
    shape = shape_of(state, definition)
    stable = state.jobs[service.stable or service.job]
    if not afresh and service.stable is not None and (stable.request, stable.shape) == (definition.request, shape):
        service.job, service.stable = stable.id, None  # Going back: the instances that never left stay as they are.
    else:
        service.job = _new_version(state, definition, shape, service.user, token).id
        service.stable = stable.id if stable.shape.per_host == shape.per_host else None
    service.version += 1
    service.backoffs, service.upgraded, service.halted = {}, [], None


def _new_version(state: State, definition: Definition, shape: Shape, user: str, token: str) -> Job:
    job = Job(
        id=state.last_job_id + 1,
        token=token,
        request=definition.request,
        name=definition.id,
        user=user,
        account=state.cluster.account_of(user),
        role=definition.request.role or user,
        shape=shape,
        time_s=None,
        nice=0,
        submitted_at=state.clock,
        pending=Indexes(),
        counts={},
        is_kept=True,
    )
    state.last_job_id = job.id
    state.changes.new_jobs[job.id] = job
    state.adopt_job(job)
    return job


def _note(state: State, service: Service, what: str, user: str) -> None:
    service.changed_at = state.clock
    state.changes.services[service.id] = service
    state.note(
        f"service.{what}", f"{service.id} {what.replace('_', ' ')}", user=user, job=service.job, service=service.id
    )


def reconcile(state: State) -> None:
    """Look at the services that something has happened to."""
    ended, state.failed_instances = state.failed_instances, []
    for job, task in ended:
        if (service := state.services.get(job.name)) is not None:
            instances.note_failure(state, service, job, task)
    if not state.services:
        return
    calendar, changes = state.ledger.calendar, state.changes
    is_draining = any(host.is_emptying for host in state.hosts.values())
    everything = calendar.layout != state.services_layout or (is_draining and bool(state.ledger.changed))
    state.services_layout = calendar.layout
    for service in list(state.services.values()):
        is_due = state.service_alarms.get(service.id, state.ledger.now + 1) <= state.ledger.now
        has_updates = service.id in changes.services or not state.service_jobs[service.id].isdisjoint(changes.jobs)
        if everything or is_due or has_updates:
            state.service_alarms.pop(service.id, None)
            _reconcile(state, service)


def _reconcile(state: State, service: Service) -> None:
    before = service.stable, service.upgrading, service.halted
    if service.removing or state.is_closing:
        for live in instances.live_instances(state, service):
            instances.stop(state, live, "the service was removed" if service.removing else "the controller was stopped")
    else:
        (per_host if service.is_per_host else replicated).reconcile(state, service)
    if before[0] is not None and service.stable is None:
        service.halted = None
        state.note("service.deployed", f"version {service.version} of {service.id} is deployed", job=service.job)
    for job in [state.jobs[job_id] for job_id in state.service_jobs[service.id]]:
        if job.is_kept and (service.removing or job.id not in (service.job, service.stable)):
            job.is_kept = False
            reconcile_job(state, job)
    if service.removing and not state.service_jobs[service.id]:
        del state.services[service.id], state.service_jobs[service.id]
        state.changes.services[service.id] = None
        state.note("service.removed", f"{service.id} removed", service=service.id)
    elif before != (service.stable, service.upgrading, service.halted):
        state.changes.services[service.id] = service
