"""Applying services and changing them."""

from collections import deque

from msgspec.structs import replace

from workbench.controller.access import request_rules
from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import ANYONE, owner_of
from workbench.controller.calls.context import Controller
from workbench.controller.calls.jobs import await_hosts
from workbench.controller.calls.registry import handles
from workbench.controller.views.services import service_view
from workbench.core.services import deployment
from workbench.core.services.deployment import Preview
from workbench.model.errors import InputError, Refused
from workbench.model.service import Definition
from workbench.model.wording import no_such
from workbench.protocol import calls, views

ENDED_LOOKED_AT = 1000
ENDED_LISTED = 50


@handles(calls.Services, ANYONE)
async def services(controller: Controller, caller: Caller, call: calls.Services) -> list[views.Service]:
    await controller.links.first_contact(wait_s=1)
    return service_views(controller)


def service_views(controller: Controller) -> list[views.Service]:
    present = controller.present()
    return [service_view(present, service) for _, service in sorted(present.state.services.items())]


@handles(calls.ServiceTasks, ANYONE)
async def service_tasks(controller: Controller, caller: Caller, call: calls.ServiceTasks) -> list[views.Task]:
    """The instances that have output: the live ones, then those that ended lately, the latest first."""
    host = call.host
    present = controller.present()
    state = present.state
    service = deployment.find(state, call.id)
    if host is not None and host not in state.hosts:
        raise Refused(no_such("host", host, state.hosts))
    live = [task for task in service_view(present, service).tasks if host in (None, task.host)]
    ended = []
    for job in map(controller.records.job, state.service_jobs[service.id]):
        latest = list(deque(job.all_indexes(), maxlen=ENDED_LOOKED_AT))
        for task in controller.records.tasks(job, latest):
            if task.attempt and task.state in views.ENDED_STATES and host in (None, task.host):
                ended.append((task.ended_at or 0, job, task))
    ended.sort(key=lambda each: -each[0])
    live.sort(key=lambda task: task.host or "")
    return live + [present.task(job, task) for _, job, task in ended[:ENDED_LISTED]]


@handles(calls.ServiceApply, ANYONE)
async def service_apply(controller: Controller, caller: Caller, call: calls.ServiceApply) -> views.ServiceChange:
    """Repeating it is harmless, since the same definition changes nothing.

    `unfetched` marks a dry run that names URLs, so that `staged` has only its sources right.
    """
    definition, dry_run = call.definition, call.dry_run
    request = definition.request
    if request.instance is None or not request.command:
        raise InputError("A service needs an id and a command.")
    if request.staged and not dry_run and controller.content.missing([request.staged.manifest]):
        raise Refused("The fetched files did not reach the controller. Apply it again.")
    await await_hosts(controller, request, books=True)
    request_rules.check_service(controller.engine.state, caller, definition)
    admitting = controller.gate.admitting(
        request, caller.user, call.token, "service", dry_run=dry_run, preflight=call.preflight
    )
    async with admitting as (admitted, told):
        definition = replace(definition, request=deployment.as_service(admitted))
        with controller.engine.changing() as state:
            request_rules.check_service(state, caller, definition)  # Other calls ran while the policy was asked.
            if dry_run and call.unfetched and (present := state.services.get(definition.id)):
                definition = _with_present_files(definition, present.definition)
                told = [*told, "The fetched and staged content was not compared. If it differs, applying upgrades."]
            preview = deployment.preview(state, definition, caller.user)
            if not dry_run:
                deployment.apply(state, definition, caller.user, call.token)
    return await _outcome(controller, definition.id, preview, told, dry_run=dry_run)


def _with_present_files(definition: Definition, present: Definition) -> Definition:
    asked, held = definition.request.staged, present.request.staged
    if asked is None or held is None or asked.sources != held.sources:
        return definition
    return replace(definition, request=replace(definition.request, staged=held))


@handles(calls.ServiceScale, owner_of("service", "id"))
async def service_scale(controller: Controller, caller: Caller, call: calls.ServiceScale) -> views.ServiceChange:
    service = deployment.find(controller.engine.state, call.id)
    deployment.check_can_scale(service)
    asked = service.definition.request
    async with controller.gate.admitting(asked, caller.user, call.token, "service", dry_run=True) as (_, told):
        with controller.engine.changing() as state:
            service = deployment.find(state, call.id)
            request_rules.check_service(state, caller, replace(service.definition, instances=call.instances))
            preview = deployment.preview(state, replace(service.definition, instances=call.instances), service.user)
            if not call.dry_run:
                deployment.scale(state, service, call.instances, caller.user)
    return await _outcome(controller, service.id, preview, told, dry_run=call.dry_run)


@handles(calls.ServiceRestart, owner_of("service", "id"))
async def service_restart(controller: Controller, caller: Caller, call: calls.ServiceRestart) -> views.Service:
    is_repeat = controller.engine.store.job_with_token(call.token) is not None
    with controller.engine.changing() as state:
        if not is_repeat:
            deployment.restart(state, deployment.find(state, call.id), caller.user, call.token)
    return await _current(controller, call.id)


@handles(calls.ServiceRollback, owner_of("service", "id"))
async def service_rollback(controller: Controller, caller: Caller, call: calls.ServiceRollback) -> views.Service:
    with controller.engine.changing() as state:
        service = deployment.find(state, call.id)
        for earlier in service.earlier[-1:]:
            count = earlier.instances if service.is_per_host else service.definition.instances
            wanted = earlier if earlier.instances is None else replace(earlier, instances=count)
            request_rules.check_service(state, caller, wanted)
        deployment.rollback(state, service, caller.user, call.token)
    return await _current(controller, call.id)


@handles(calls.ServiceRemove, owner_of("service", "id"))
async def service_remove(controller: Controller, caller: Caller, call: calls.ServiceRemove) -> views.Service:
    """Its instances may still be stopping. It is listed until they have."""
    with controller.engine.changing() as state:
        service = deployment.find(state, call.id)
        deployment.remove(state, service, caller.user)
    await controller.engine.committed()
    return service_view(controller.present(), service)


async def _current(controller: Controller, name: str) -> views.Service:
    await controller.engine.committed()
    present = controller.present()
    return service_view(present, deployment.find(present.state, name))


async def _outcome(
    controller: Controller, name: str, preview: Preview, told: list[str], *, dry_run: bool
) -> views.ServiceChange:
    return views.ServiceChange(
        id=name,
        change=preview.change,
        dry_run=dry_run,
        starts=preview.starts,
        stops=preview.stops,
        service=None if dry_run else await _current(controller, name),
        notes=[*told, *preview.warnings],
    )
