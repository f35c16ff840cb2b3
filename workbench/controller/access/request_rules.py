"""What a member may ask for. These rules judge a request as it was made: what the policy writes is the operator's."""

from msgspec.structs import replace

from workbench.controller.access import member_limits
from workbench.controller.access.caller import Caller
from workbench.core.jobs.reservations import guaranteed_kind, start_of
from workbench.core.state import State
from workbench.formats.accounts import is_in_group
from workbench.model.cluster import Amounts, Cluster, Role
from workbench.model.errors import Refused
from workbench.model.job import Job
from workbench.model.lease import Lease
from workbench.model.request import JobRequest
from workbench.model.service import Definition
from workbench.model.wording import span

_BLANK = JobRequest(command="")


def usable_roles(cluster: Cluster, user: str) -> list[str]:
    """The first is the default. Whoever a role with a quota lists has only the roles that list them."""
    listing = [name for name, role in cluster.roles.items() if user in (role.members or ()) or name == user]
    listing = [name for name in listing if user in (cluster.roles[name].members or (user,))]
    if limited := [name for name in listing if _has_quota(cluster.roles[name])]:
        return list(dict.fromkeys([*limited, *listing]))
    group = cluster.access.group if cluster.access else ""
    # A role that is named after a member is that member's own.
    for_all = [name for name, role in cluster.roles.items() if role.members is None and not is_in_group(name, group)]
    for_all = [name for name in for_all if name != "*"]
    own = [user] if user not in cluster.roles or user in listing else []
    return list(dict.fromkeys([*own, *listing, *for_all]))


def _has_quota(role: Role) -> bool:
    return any(quota is not None for quota in (role.max_cpus_milli, role.max_mem_mb, role.max_gpus_milli))


def default_role(cluster: Cluster, user: str, partition: str | None = None) -> str:
    """The partition's counts only for those who may use it, or it would be a way round a quota."""
    stated = cluster.partition_named(partition).default_role
    if stated and (cluster.access is None or stated in usable_roles(cluster, user)):
        return stated
    return user if cluster.access is None else next(iter(usable_roles(cluster, user)), user)


def with_default_role(cluster: Cluster, user: str, request: JobRequest) -> JobRequest:
    if request.role or (role := default_role(cluster, user, request.partition)) == user:
        return request
    return replace(request, role=role)


def check_role(cluster: Cluster, caller: Caller, role: str | None) -> None:
    if caller.is_admin:
        return
    usable = usable_roles(cluster, caller.user)
    if (role or next(iter(usable), None)) not in usable:
        choice = f"Use {' or '.join(usable)}, or ask" if usable else "Ask"
        raise Refused(
            f"{caller.user} may not use the role {role or caller.user!r}. {choice} {' or '.join(caller.admins)}."
        )


def check_request(state: State, caller: Caller, request: JobRequest, before: JobRequest = _BLANK) -> None:
    """With `before`, only what has changed is judged, since an admin or the policy may have set the rest."""
    if caller.is_admin:
        return
    if before is _BLANK or request.role != before.role:
        check_role(state.cluster, caller, request.role)
    if before is _BLANK and request.staged:
        member_limits.check_staged(state.cluster, caller, request.staged.size_bytes)
    if request.cpus_milli == 0:
        caller.check_admin("use `exec`, whose tasks take no resources and wait for nobody")
    if request.within is not None and request.within != before.within:
        if (reservation := state.ledger.leases.get(request.within)) is None:
            raise Refused(f"There is no reservation {request.within}. `workbench leases` lists them.")
        if not is_open_to(state.cluster, reservation, caller.user):
            caller.check_owns(f"Reservation {reservation.id}", reservation.user)
    if state.cluster.scheduling.order == "fifo" and _rank(request) < min(0, _rank(before)):
        caller.check_admin("give a negative nice or a priority, which under `order: fifo` pass other users' jobs")
    if guaranteed_kind(request) is not None and (before is _BLANK or request.time_s != before.time_s):
        until_s = 0 if request.until is None else request.until - start_of(state, request)
        check_booking(state.cluster, caller, max(request.time_s or 0, until_s))


def is_open_to(cluster: Cluster, reservation: Lease, user: str) -> bool:
    return reservation.open_to is not None and reservation.open_to in ("*", user, *usable_roles(cluster, user))


def _rank(request: JobRequest) -> int:
    return (request.nice or 0) - (request.priority or 0)


def check_booking(cluster: Cluster, caller: Caller, length_s: int) -> None:
    if cluster.access is not None and length_s > cluster.access.max_booking_s:
        caller.check_admin(f"book more than {span(cluster.access.max_booking_s)} (`access.max_booking`)")


def check_booked_job(cluster: Cluster, caller: Caller, job: Job) -> None:
    """A job that states no time has its partition's, or none at all, and only admission tells which."""
    if job.request.time_s is not None or cluster.access is None:
        return
    if job.time_s is None or job.time_s > cluster.access.max_booking_s:
        most = span(cluster.access.max_booking_s)
        caller.check_admin(f"book a job without a --time of {most} or less (`access.max_booking`)")


def check_account(cluster: Cluster, caller: Caller, job: Job) -> None:
    """A job keeps the account that it was submitted for, so an old one must be no way into the lab's account."""
    if job.account is None and cluster.account_of(job.user) is not None:
        caller.check_admin(f"change or repeat job {job.id}, which is from before `run_as: submitter`")


def check_service(state: State, caller: Caller, definition: Definition) -> None:
    """Services are placed before waiting jobs, so those of a member are bounded."""
    if (present := state.services.get(definition.id)) is not None:
        caller.check_owns(f"The service {present.id}", present.user)
    if caller.is_admin or state.cluster.access is None:
        return
    if definition.instances is None:
        caller.check_admin('run a service with "instances": "*"')
    others = [each.definition for each in state.services.values() if each.user == caller.user and each is not present]
    limit, wanted = state.cluster.access.max_services, _demand([*others, definition])
    held = _demand([*others, present.definition] if present else others)
    for name, unit, scale in (("cpus_milli", "CPUs", 1000), ("mem_mb", "MiB", 1), ("gpus_milli", "GPUs", 1000)):
        if getattr(wanted, name) > max(getattr(limit, name), getattr(held, name)):
            most = f"{getattr(limit, name) / scale:g} {unit}"
            caller.check_admin(f"run services that take more than {most} in all (`access.max_services`)")


def _demand(definitions: list[Definition]) -> Amounts:
    parts = [(each.instances or 0, each.request) for each in definitions]
    return Amounts(
        sum(count * (request.cpus_milli or 1000) for count, request in parts),
        sum(count * (request.mem_mb or 0) for count, request in parts),
        sum(count * (request.gpus_milli or 1000 * bool(request.gpu_mem_mb)) for count, request in parts),
    )
