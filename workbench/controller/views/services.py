"""Turn a service into the object that clients see."""

from workbench.controller.views.presenter import Presenter, fields_of, instant, units
from workbench.core.services import per_host
from workbench.core.services.instances import Live, is_healthy, live_instances
from workbench.model.reasons import Reason
from workbench.model.service import EVERYWHERE, Service
from workbench.protocol import views


def service_view(present: Presenter, service: Service) -> views.Service:
    state, definition = present.state, service.definition
    job, found = state.jobs.get(service.job), live_instances(state, service)
    desired = definition.instances or 0
    if service.removing:
        desired = 0
    elif service.is_per_host and job is not None:
        desired = len(per_host.wanted_hosts(state, job.shape, job.role))
    replicas = [_replica(present, service, live) for live in found]
    healthy, request = sum(is_healthy(state, live) for live in found), definition.request
    summary, reason = _summary(service, desired, healthy, replicas)
    return views.Service(
        id=service.id,
        instances="*" if definition.instances is None else definition.instances,
        desired=desired,
        running=sum(live.task.state == "running" for live in found),
        healthy=healthy,
        tasks=[present.task(live.job, live.task) for live in found if live.lease.has_started],
        replicas=replicas,
        state=summary,
        reason=reason,
        version=service.version,
        job=service.job,
        user=service.user,
        role=request.role or service.user,
        command=request.command if isinstance(request.command, str) else list(request.command),
        cpus=units(request.cpus_milli or 1000),
        mem_mb=request.mem_mb,
        gpus=units(request.gpus_milli or 0),
        constraints=[str(each) for each in request.constraints],
        labels=request.instance.labels if request.instance else {},
        restarts=service.restarts,
        next_retry=min((each.next_retry for each in replicas if each.next_retry), default=None),
        can_roll_back=bool(service.earlier),
        changed_at=instant(service.changed_at),
    )


def _replica(present: Presenter, service: Service, live: Live) -> views.Replica:
    state, task, lease = present.state, live.task, live.lease
    word: str = task.state
    reason = present.task_reason(live.job, task)
    waits_until = lease.not_before if not lease.has_started and (lease.not_before or 0) > state.clock else None
    if not lease.has_started:
        backoff = service.backoffs.get(live.host or EVERYWHERE)
        word = "waiting" if waits_until is None else "backing_off"

        reason = present.lease_reason(lease)
        if waits_until and backoff:
            reason = Reason("backing_off", f"the last one ended: {backoff.reason}")
    elif state.hosts[task.host].link == "unreachable":
        word = "unreachable"
    elif task.state == "running":
        word = "healthy" if is_healthy(state, live) else "checking" if task.healthy is None else "unhealthy"
    return views.Replica(
        task=task.id,
        host=live.host,
        state=word,
        **fields_of(reason),
        is_current=live.job.id == service.job,
        ports=lease.ports,
        started_at=instant(task.started_at),
        next_retry=instant(waits_until),
    )


def _summary(service: Service, desired: int, healthy: int, replicas: list[views.Replica]) -> tuple[str, str | None]:
    troubled = next((each for each in replicas if each.state != "healthy" and each.state != "stopping"), None)
    trouble = troubled and f"{troubled.host or troubled.task}: {troubled.reason or troubled.state}"
    if service.removing:
        return "removing", trouble or None
    if service.halted is not None:
        return "halted", f"{service.halted}. `workbench service rollback {service.id}` goes back."
    if service.stable is not None or not all(each.is_current for each in replicas):
        return "upgrading", trouble or None
    if not desired:
        return "idle", "no host matches its constraints" if service.is_per_host else None
    if healthy >= desired:
        return "healthy", None
    is_starting = all(each.state in ("healthy", "starting", "checking") for each in replicas)
    return "starting" if is_starting else "degraded", trouble or None
