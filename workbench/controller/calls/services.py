"""Applying services and changing them."""

from collections import deque
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from workbench.controller.access import request_rules
from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import ANYONE, owner_of
from workbench.controller.calls.context import Controller
from workbench.controller.calls.jobs import Token, await_hosts
from workbench.controller.calls.registry import operation
from workbench.controller.views.services import service_view
from workbench.core.services import deployment
from workbench.core.services.deployment import Preview
from workbench.model.errors import InputError, Refused
from workbench.model.service import MOST_INSTANCES, Definition
from workbench.model.wording import no_such
from workbench.protocol import views

ENDED_LOOKED_AT = 1000
ENDED_LISTED = 50


@operation(ANYONE)
async def services(controller: Controller, caller: Caller) -> list[views.Service]:
    await controller.links.first_contact(wait_s=1)
    return service_views(controller)


def service_views(controller: Controller) -> list[views.Service]:
    present = controller.present()
    return [service_view(present, service) for _, service in sorted(present.state.services.items())]


@operation(ANYONE)
async def service_tasks(controller: Controller, caller: Caller, id: str, host: str | None = None) -> list[views.Task]:
    """The instances that have output: the live ones, then those that ended lately, the latest first."""
    present = controller.present()
    state = present.state
    service = deployment.find(state, id)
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


@operation(ANYONE)
async def service_apply(
    controller: Controller,
    caller: Caller,
    definition: Definition,
    token: Token,
    dry_run: bool = False,
    preflight: bool = False,
    unfetched: bool = False,
) -> views.ServiceChange:
    """Repeating it is harmless, since the same definition changes nothing.

    `unfetched` marks a dry run that names URLs, so that `staged` has only its sources right.
    """
    request = definition.request
    if request.instance is None or not request.command:
        raise InputError("A service needs an id and a command.")
    if request.staged and not dry_run and controller.content.missing([request.staged.manifest]):
        raise Refused("The fetched files did not reach the controller. Apply it again.")
    await await_hosts(controller, request, books=True)
    request_rules.check_service(controller.engine.state, caller, definition)
    admitting = controller.gate.admitting(request, caller.user, token, "service", dry_run=dry_run, preflight=preflight)
    async with admitting as (admitted, told):
        definition = replace(definition, request=deployment.as_service(admitted))
        with controller.engine.changing() as state:
            request_rules.check_service(state, caller, definition)  # Other calls ran while the policy was asked.
            if dry_run and unfetched and (present := state.services.get(definition.id)):
                definition = _with_present_files(definition, present.definition)
                told = [*told, "The fetched and staged content was not compared. If it differs, applying upgrades."]
            preview = deployment.preview(state, definition, caller.user)
            if not dry_run:
                deployment.apply(state, definition, caller.user, token)
    return await _outcome(controller, definition.id, preview, told, dry_run=dry_run)


def _with_present_files(definition: Definition, present: Definition) -> Definition:
    asked, held = definition.request.staged, present.request.staged
    if asked is None or held is None or asked.sources != held.sources:
        return definition
    return replace(definition, request=replace(definition.request, staged=held))


@operation(owner_of("service", "id"))
async def service_scale(
    controller: Controller,
    caller: Caller,
    id: str,
    instances: Annotated[int, Meta(ge=0, le=MOST_INSTANCES)],
    token: Token,
    dry_run: bool = False,
) -> views.ServiceChange:
    service = deployment.find(controller.engine.state, id)
    deployment.check_can_scale(service)
    asked = service.definition.request
    async with controller.gate.admitting(asked, caller.user, token, "service", dry_run=True) as (_, told):
        with controller.engine.changing() as state:
            service = deployment.find(state, id)
            request_rules.check_service(state, caller, replace(service.definition, instances=instances))
            preview = deployment.preview(state, replace(service.definition, instances=instances), service.user)
            if not dry_run:
                deployment.scale(state, service, instances, caller.user)
    return await _outcome(controller, service.id, preview, told, dry_run=dry_run)


@operation(owner_of("service", "id"))
async def service_restart(controller: Controller, caller: Caller, id: str, token: Token) -> views.Service:
    is_repeat = controller.engine.store.job_with_token(token) is not None
    with controller.engine.changing() as state:
        if not is_repeat:
            deployment.restart(state, deployment.find(state, id), caller.user, token)
    return await _current(controller, id)


@operation(owner_of("service", "id"))
async def service_rollback(controller: Controller, caller: Caller, id: str, token: Token) -> views.Service:
    with controller.engine.changing() as state:
        service = deployment.find(state, id)
        for earlier in service.earlier[-1:]:
            count = earlier.instances if service.is_per_host else service.definition.instances
            wanted = earlier if earlier.instances is None else replace(earlier, instances=count)
            request_rules.check_service(state, caller, wanted)
        deployment.rollback(state, service, caller.user, token)
    return await _current(controller, id)


@operation(owner_of("service", "id"))
async def service_remove(controller: Controller, caller: Caller, id: str) -> views.Service:
    """Its instances may still be stopping. It is listed until they have."""
    with controller.engine.changing() as state:
        service = deployment.find(state, id)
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
