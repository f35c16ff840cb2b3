"""A user's own notices: where they go, and for which events."""

from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import ANYONE
from workbench.controller.calls.context import Controller
from workbench.controller.calls.registry import handles
from workbench.controller.notices.routing import route_of
from workbench.controller.store.outbox import Recipient
from workbench.model.errors import InputError, Refused
from workbench.model.notices import WARNINGS, Route, events_in, without_secrets
from workbench.protocol import calls, views


@handles(calls.Notices, ANYONE)
async def notices(controller: Controller, caller: Caller, call: calls.Notices) -> views.Notices:
    cluster, route = controller.engine.cluster, _route(controller, caller)
    recipient = Recipient(caller.user, route.to or "")
    problem = controller.notices.failures.get(recipient)
    try:
        if route.to is not None:
            cluster.member_notices.address(route.to, is_owner=caller.runs_controller)
    except Refused as refusal:
        problem = str(refusal).removesuffix(".")
    return views.Notices(
        to=route.to,
        events=list(route.events),
        waiting=len(controller.engine.store.outbox.waiting(recipient)),
        problem=problem,
        domains=list(cluster.member_notices.domains),
        schemes=["*"] if caller.runs_controller else list(cluster.member_notices.schemes),
    )


def _route(controller: Controller, caller: Caller) -> Route:
    return route_of(controller.engine.cluster, controller.notices.chosen, caller.user) or Route(to=None, events=())


@handles(calls.NoticesSet, ANYONE)
async def notices_set(controller: Controller, caller: Caller, call: calls.NoticesSet) -> views.Notices:
    before, events = _route(controller, caller), events_in(call.events)
    if (given := call.to or before.to) is None:
        raise InputError("Say where your notices go: a mail address, or a URL such as slack://TOKEN.")
    to = controller.engine.cluster.member_notices.address(given.strip(), is_owner=caller.runs_controller)
    if "://" in to and (problem := await controller.notices.try_out(Recipient(caller.user, to), None)):
        raise InputError(f"{problem}. Check it against Apprise's page for that service.")
    kept = before.events if caller.user in controller.notices.chosen else ()
    controller.notices.choose(caller.user, Route(to=to, events=events or kept or ("job.ended", *WARNINGS)))
    return await notices(controller, caller, calls.Notices())


@handles(calls.NoticesOff, ANYONE)
async def notices_off(controller: Controller, caller: Caller, call: calls.NoticesOff) -> views.Notices:
    controller.notices.choose(caller.user, Route(to=None, events=()))
    return await notices(controller, caller, calls.Notices())


@handles(calls.NoticesTest, ANYONE)
async def notices_test(controller: Controller, caller: Caller, call: calls.NoticesTest) -> list[views.Finding]:
    cluster = controller.engine.cluster
    if call.lab:
        caller.check_admin("test the lab's notices")
        recipients = [Recipient("", each.to) for each in cluster.notices if each.to]
    else:
        to, allowed = _route(controller, caller).to, cluster.member_notices.address
        recipients = [Recipient(caller.user, allowed(to, is_owner=caller.runs_controller))] if to else []
    if not recipients:
        raise Refused("The cluster file has no `notices`." if call.lab else "Choose an address with `notices set`.")
    findings = []
    for recipient in recipients:
        problem = await controller.notices.try_out(recipient, f"{caller.user} is testing these notices.")
        message = f"{without_secrets(recipient.address)}: {problem or 'a notice was sent'}"
        findings.append(views.Finding(host=None, level="error" if problem else "ok", message=message))
    return findings
