"""The number of hosts for a batch script that leaves it open, as `-n 400`, `--gpus=16` and `-N 2-4` do."""

from msgspec.structs import replace

from workbench.core.jobs import admission
from workbench.core.jobs.job_lifecycle import new_lease
from workbench.core.scheduler.explain import hosts_with_room, never_fits
from workbench.core.state import State
from workbench.formats.slurm import task_layout
from workbench.formats.text import hostnames
from workbench.model.errors import Refused
from workbench.model.request import JobRequest


def is_open(state: State, request: JobRequest) -> bool:
    """Whether the hosts' sizes have a say in which or how many it gets."""
    return len(host_counts(state, request)) > 1 or ("nodelist" in request.slurm and (request.nodes or 1) > 1)


def host_counts(state: State, request: JobRequest) -> range:
    """Those that it allows."""
    least = request.nodes or 1
    if request.script is None or request.parameter_names or request.pack or request.each_host:
        return range(least, least + 1)
    fields = task_layout.stated_fields(request)
    tasks, gpus = fields.get("num_tasks"), task_layout.parse_gpus(fields.get("tres_per_job", "")).number
    most = least if tasks and "ntasks_per_node" in fields else fields.get("max_nodes") or tasks or gpus or least
    most = min(most, tasks or most, gpus or most, len(state.hosts if _may_add_hosts(request) else request.hosts))
    return range(least, max(least, most) + 1)


def _may_add_hosts(request: JobRequest) -> bool:
    return not request.hosts or request.slurm.get("nodelist") == hostnames.compress(request.hosts)


def _with_enough_hosts(state: State, request: JobRequest, user: str) -> JobRequest:
    """`-w` names hosts that the job must have. The scheduler knows only those that it may use, so name the rest."""
    lacking = (request.nodes or 1) - len(request.hosts)
    if not request.hosts or lacking <= 0 or not _may_add_hosts(request):
        return request
    one = replace(request, nodes=1, after=(), singleton=False)
    try:
        shape, _ = admission.first_that_fits(state, one, request.role or user)
    except Refused:
        return request
    if shape.delegated:
        return request
    role, anywhere = request.role or user, replace(shape, hosts=())
    others = [each.name for each in state.ledger.calendar.eligible(anywhere, role) if each.name not in request.hosts]
    others = [name for name in others if never_fits(state.ledger, replace(shape, hosts=(name,)), role) is None]
    free = _hosts_with_room(state, replace(one, hosts=()), user)
    return replace(request, hosts=(*request.hosts, *sorted(others, key=lambda name: name not in free)[:lacking]))


def spread(state: State, request: JobRequest, user: str) -> JobRequest:
    """On the fewest hosts that could run it. A range takes more, if that many have room now and it may start now."""
    counts = host_counts(state, request)
    if len(counts) == 1:
        return _with_enough_hosts(state, request, user)
    waits = request.hold or request.after or request.singleton or request.begin or request.deadline or request.within
    takes_more = "max_nodes" in request.slurm and not waits
    role, chosen, refusals = request.role or user, None, []
    for count in counts:
        candidate = request if count == counts[0] else task_layout.lay_out(request, {"min_nodes": count})
        candidate = _with_enough_hosts(state, candidate, user)
        try:
            shape, _ = admission.first_that_fits(state, candidate, role)
        except Refused as refusal:
            refusals.append(refusal)
            continue
        if chosen is None and (shape.delegated or not takes_more):
            return candidate
        if chosen is None or (not shape.delegated and _hosts_with_room(state, candidate, user)):
            chosen = candidate
    if chosen is None:
        raise Refused(f"{refusals[-1]} That is on {counts[-1]} hosts, and it can run on no fewer either.")
    return chosen


def _hosts_with_room(state: State, request: JobRequest, user: str) -> list[str]:
    one_task = request if request.parameter_names else replace(request, array=None)
    return hosts_with_room(state.ledger, new_lease(state, admission.admit(state, one_task, user, "", {})))
