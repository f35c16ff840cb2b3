"""Keep a job off a host that fails its tasks while other hosts run them, and drain one that does so to several users.

A quick failure frees its slot at once, so one bad host would otherwise take a whole array. A job avoids a host only
while another shows that it can do better. Without that, the fault is taken to be the job's, which then fails promptly.
"""

from collections.abc import Collection

from msgspec.structs import replace

from workbench.core.jobs.host_events import set_drained
from workbench.core.state import State
from workbench.model.host import Host
from workbench.model.job import Job, Task
from workbench.model.lease import Lease
from workbench.model.wording import listed

QUICK_S = 60
"""Long enough for a program to load its libraries and find that the GPU is broken."""
STRIKES = 3
STRIKES_AFTER_SUCCESS = 10
"""Some tasks of a sweep fail by themselves, so a host that has run others gets more benefit of the doubt."""
MOST_HOSTS_SEARCHED = 10
"""For a program that has not started anywhere yet. More likely than not, its name is mistyped."""
USERS_TO_DRAIN = 2


def can_move(job: Job) -> bool:
    shape = job.shape
    return not (shape.service or shape.delegated or shape.needs_no_resources or job.pinned or job.request.terminal)


def note_outcome(state: State, job: Job, task: Task) -> None:
    """Call it for each attempt that has ended by itself."""
    if not can_move(job):
        return
    if task.state == "failed" and _ran_s(state, task) < QUICK_S:
        _note_quick_failure(state, job, task)
    elif task.state == "succeeded":
        _note_success(state, job, task)
    if job.strikes or job.failing_hosts:
        state.jobs_to_steer.add(job.id)


def _ran_s(state: State, task: Task) -> float:
    return 0 if task.started_at is None else (task.ended_at or state.clock) - task.started_at


def _note_quick_failure(state: State, job: Job, task: Task) -> None:
    host, proven = task.host, state.proven_hosts.setdefault(job.id, set())
    further_s = 2 * _ran_s(state, task) + 1
    if any(each.job == job.id and _ran_s(state, each) > further_s for each in state.tasks_on(host)):
        proven.add(host)
    if task.unstarted == "program":
        job.strikes[host] = STRIKES_AFTER_SUCCESS
    elif host not in task.hosts[:-1]:  # One task that keeps failing says nothing about the host.
        job.strikes[host] = job.strikes.get(host, 0) + 1
    if any(each.order and each.host != host and _ran_s(state, each) > QUICK_S for each in state.tasks[job.id].values()):
        _blame(state, job, _suspects(state, job) & {host})


def _note_success(state: State, job: Job, task: Task) -> None:
    host = state.hosts[task.host]
    if host.failed_jobs:
        host.failed_jobs = {}
        state.changes.hosts[host.name] = host
    state.proven_hosts.setdefault(job.id, set()).add(host.name)
    if job.strikes:
        job.strikes.pop(host.name, None)
        state.jobs_to_steer.add(job.id)
        _blame(state, job, _suspects(state, job))


def _suspects(state: State, job: Job) -> set[str]:
    proven = state.proven_hosts.get(job.id, ())
    return {
        host
        for host, strikes in job.strikes.items()
        if strikes >= (STRIKES_AFTER_SUCCESS if host in proven else STRIKES)
    }


def _blame(state: State, job: Job, names: set[str]) -> None:
    """The job has really worked on another host. It counts against each of these once."""
    for name in sorted(names.intersection(state.hosts).difference(job.blamed)):
        job.blamed.append(name)
        host = state.changes.hosts[name] = state.hosts[name]
        host.failed_jobs[job.user] = job.id
        if len(host.failed_jobs) >= USERS_TO_DRAIN and host.drain_reason is None:
            jobs = listed(f"{number} of {user}" for user, number in host.failed_jobs.items())
            reason = f"it failed jobs that other hosts ran ({jobs}); mend that, then run `workbench undrain {name}`"
            set_drained(state, name, reason, None)


def _runs_elsewhere(state: State, job: Job, hosts: Collection[str]) -> bool:
    """Whether a host other than these, which still takes work, has run one of the job's tasks or is running one."""

    def is_other(name: str) -> bool:
        return name not in hosts and name in state.hosts and state.hosts[name].can_book

    live = (task.host for task in state.tasks[job.id].values() if task.order)
    return job.shape.nodes == 1 and any(map(is_other, (*state.proven_hosts.get(job.id, ()), *live)))


def _has_a_good_host(state: State, job: Job, hosts: Collection[str]) -> bool:
    """One that is drained or silent is waited for, since the failing hosts would use up the job in seconds."""
    live = (task.host for task in state.tasks[job.id].values() if task.order)
    good = (state.hosts.get(name) for name in (*state.proven_hosts.get(job.id, ()), *live) if name not in hosts)
    return job.shape.nodes == 1 and any(host and not _has_left(state, host) for host in good)


def _has_left(state: State, host: Host) -> bool:
    return host.removed or host.name in state.dead_hosts


def may_start_elsewhere(state: State, job: Job, lease: Lease) -> bool:
    """For an ended lease whose program could not be run."""
    suspects = _suspects(state, job)
    if _has_a_good_host(state, job, suspects):
        return True
    return len(suspects) < MOST_HOSTS_SEARCHED and _has_room_elsewhere(state, job, suspects, lease)


def _has_room_elsewhere(state: State, job: Job, hosts: Collection[str], leaving: Lease | None = None) -> bool:
    calendar, shape = state.ledger.calendar, job.shape
    freed = calendar.holds.get(leaving.id, {}) if leaving else {}
    room = sum(
        capacity.count(shape, job.role, capacity.held - freed[capacity] if capacity in freed else capacity.in_use, most)
        for most in [shape.nodes if shape.pack else 1]
        for capacity in calendar.eligible(shape, job.role)
        if capacity.host.can_start and capacity.name not in hosts
    )
    return room >= shape.nodes


def steer(state: State) -> None:
    """Before a pass, bring what the jobs avoid up to date with their latest outcomes."""
    if any(host is None or _has_left(state, host) for host in state.changes.hosts.values()):
        state.jobs_to_steer.update(job.id for job in state.jobs.values() if job.failing_hosts)
    while state.jobs_to_steer:
        if (job := state.jobs.get(state.jobs_to_steer.pop())) is not None:
            _steer(state, job)


def _steer(state: State, job: Job) -> None:
    suspects, unsuitable = _suspects(state, job), set(job.shape.avoid).difference(job.failing_hosts)
    waiting = [
        lease for lease in state.job_leases[job.id].values() if not lease.has_started and not lease.is_guaranteed
    ]
    is_searching = any(lease.tasks for lease in waiting) and _has_room_elsewhere(state, job, suspects)
    failing = sorted(suspects - unsuitable) if is_searching or _has_a_good_host(state, job, suspects) else []
    if failing != job.failing_hosts:
        for name in set(failing).difference(job.failing_hosts):
            state.note("job.avoiding", f"{job.name} keeps off {name}, which fails its tasks", job=job.id, host=name)
        job.failing_hosts, job.shape = failing, replace(job.shape, avoid=tuple(sorted({*unsuitable, *failing})))
        state.changes.jobs[job.id] = job
    for lease in waiting:
        avoid = {*job.shape.avoid, *lease.failed_on}
        # Otherwise a retry merely prefers other hosts, since they may be busy for days.
        own = tuple(sorted(avoid)) if lease.failed_on and _runs_elsewhere(state, job, avoid) else job.shape.avoid
        if lease.shape.avoid != own:
            with state.ledger.dequeued(lease):
                lease.shape = replace(lease.shape, avoid=own)
