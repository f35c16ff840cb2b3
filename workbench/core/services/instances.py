"""Start, stop and judge single instances."""

from heapq import heappush

from msgspec import Struct
from msgspec.structs import replace

from workbench.core.jobs.executor import stop_tasks
from workbench.core.jobs.job_lifecycle import drop_lease, new_lease, reconcile_job
from workbench.core.state import State
from workbench.model.job import Job, Task
from workbench.model.lease import ENDLESS_S, Lease
from workbench.model.reasons import Reason
from workbench.model.service import EVERYWHERE, Backoff, Service

STEADY_S = 3
"""How long an instance with no checks runs before an upgrade relies on it. A broken one runs for a moment too."""


class Live(Struct):
    """An instance that has a lease."""

    job: Job
    task: Task
    lease: Lease

    @property
    def is_stopping(self) -> bool:
        return self.task.order == "stop"

    @property
    def host(self) -> str | None:
        """Where it runs, or where it has to."""
        if self.lease.has_started:
            return self.task.host
        return self.lease.shape.hosts[0] if self.job.shape.per_host else None


def live_instances(state: State, service: Service) -> list[Live]:
    """Of every version, oldest first."""
    return [
        Live(state.jobs[job_id], state.tasks[job_id][lease.tasks[0]], lease)
        for job_id in sorted(state.service_jobs.get(service.id, ()))
        for lease in state.job_leases[job_id].values()
    ]


def is_healthy(state: State, live: Live) -> bool:
    instance = live.job.request.instance
    assert instance is not None
    answers = live.task.state == "running" and state.hosts[live.task.host].link != "unreachable"
    return answers and (bool(live.task.healthy) or not instance.health_checks)


def is_ready(state: State, service: Service, live: Live) -> bool:
    instance = live.job.request.instance
    assert instance is not None
    if not is_healthy(state, live) or (instance.readiness_checks and not live.task.ready):
        return False
    if instance.health_checks or instance.readiness_checks:
        return True
    return has_come(state, service, int(live.task.started_at or state.clock) + STEADY_S)


def has_come(state: State, service: Service, time: int) -> bool:
    """If not, the service is looked at again then."""
    if time > state.ledger.now and time < state.service_alarms.get(service.id, time + 1):
        state.service_alarms[service.id] = time
        heappush(state.begins, (time, 0))
    return time <= state.ledger.now


def start(state: State, service: Service, job: Job, host: str | None = None) -> None:
    """Its lease is made at once, even during a backoff, so that waiting jobs cannot take its room meanwhile."""
    task = state.tasks[job.id][job.instances] = Task(job.id, job.instances)
    job.instances += 1
    job.counts["waiting"] = job.counts.get("waiting", 0) + 1
    lease = new_lease(state, job)
    lease.duration_s, lease.image, lease.tasks, task.lease = ENDLESS_S, None, [task.index], lease.id
    if host is not None:
        lease.shape = replace(job.shape, hosts=(host,))
    if job.id == service.job:
        lease.not_before = service.delay_until(host or EVERYWHERE)
    elif service.restarts:  # An earlier version that fails too must not spin.
        lease.not_before = state.ledger.now + 1
    state.changes.jobs[job.id] = job
    state.touch(task)
    state.adopt_lease(lease)


def stop(state: State, live: Live, cause: str) -> None:
    reason = Reason("unwanted", cause)
    if not live.lease.has_started:
        drop_lease(state, live.job, live.lease, reason)
        reconcile_job(state, live.job)
    elif not live.is_stopping:
        stop_tasks(state, live.lease, "cancelled", reason)


def note_failure(state: State, service: Service, job: Job, task: Task) -> None:
    """An instance ended unasked. Exit 0 counts too, since a service is meant to stay."""
    service.restarts += 1
    state.changes.services[service.id] = service
    if job.id != service.job:
        return
    key, reason = task.host if service.is_per_host else EVERYWHERE, task.reason or "exit 0"
    last = service.backoffs.get(key)
    calm_since = max(last.at, task.started_at or state.clock) if last else 0
    is_streak = last is not None and state.clock - calm_since < service.definition.max_delay_s
    service.backoffs[key] = Backoff(last.failures + 1 if last and is_streak else 1, state.clock, reason)
    if service.stable is not None:
        if service.halted is None:
            state.note("service.halted", f"the upgrade of {service.id} is halted: {reason} on {task.host}", task=task)
        service.halted = f"the new version failed on {task.host}: {reason}"


def on_checked(
    state: State, job_id: int, index: int, attempt: int, *, healthy: bool | None, ready: bool, failure: str | None
) -> None:
    """`healthy` is None until a check has counted. A `failure` means enough have failed to replace it."""
    task = state.tasks.get(job_id, {}).get(index)
    if task is None or task.attempt != attempt or task.order != "run" or task.lease is None:
        return
    job = state.jobs[job_id]
    if (task.healthy, task.ready) != (healthy, ready):
        if healthy is False and task.healthy is not False:
            state.note("task.unhealthy", f"{job.name} is unhealthy on {task.host}", task=task)
        task.healthy, task.ready = healthy, ready
        state.changes.jobs[job_id] = job
        state.touch(task)
    if failure is not None:
        stop_tasks(state, state.ledger.leases[task.lease], "failed", Reason("unhealthy", f"unhealthy: {failure}"))
