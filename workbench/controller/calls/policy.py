"""Showing, trying and applying the policy."""

from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import ADMIN, ANYONE
from workbench.controller.calls.context import Controller
from workbench.controller.calls.registry import handles
from workbench.controller.dispatch.blocking_io import in_own_thread
from workbench.controller.policy.replay import replay
from workbench.controller.store.policy_records import Version
from workbench.controller.views.presenter import instant
from workbench.formats.text.lua import read_script
from workbench.model.errors import InputError, Refused
from workbench.policy.messages import Script
from workbench.protocol import calls, views


@handles(calls.PolicyShow, ANYONE)
async def policy_show(controller: Controller, caller: Caller, call: calls.PolicyShow) -> views.Policy:
    loader = controller.gate.loader
    await loader.refresh()
    shown = loader.current if call.version is None else _version(controller, call.version)
    return views.Policy(
        text=shown.script.text if shown else None,
        path=loader.path,
        version=shown.number if shown else None,
        applied_at=instant(shown.applied_at) if shown else None,
        warning=loader.warning,
        log=list(loader.log),
        versions=[
            views.PolicyVersion(version=number, applied_at=instant(at), user=user)
            for number, at, user in controller.engine.store.policy_history()
        ],
    )


@handles(calls.PolicyCheck, ADMIN)
async def policy_check(controller: Controller, caller: Caller, call: calls.PolicyCheck) -> views.PolicyCheck:
    return (await replay(controller.engine, await _script(controller, call.text, call.source), 0)).check


@handles(calls.PolicyTest, ADMIN)
async def policy_test(controller: Controller, caller: Caller, call: calls.PolicyTest) -> views.PolicyTrial:
    await controller.links.first_contact(wait_s=2)
    return await replay(controller.engine, await _script(controller, call.text, call.source), call.limit)


@handles(calls.PolicyApply, ADMIN)
async def policy_apply(controller: Controller, caller: Caller, call: calls.PolicyApply) -> views.Policy:
    if (call.text is None) == (call.version is None):
        raise InputError("Give either a script or the number of an earlier version.")
    script = (
        await _script(controller, call.text, call.source)
        if call.version is None
        else _version(controller, call.version).script
    )
    await controller.gate.loader.apply(script, caller.user)
    return await policy_show(controller, caller, calls.PolicyShow())


@handles(calls.PolicyRemove, ADMIN)
async def policy_remove(controller: Controller, caller: Caller, call: calls.PolicyRemove) -> views.Policy:
    await controller.gate.loader.remove(caller.user)
    return await policy_show(controller, caller, calls.PolicyShow())


async def _script(controller: Controller, text: str | None, source: str | None) -> Script:
    loader = controller.gate.loader
    if text is not None:
        return loader.script(text, source)
    if (path := loader.path) is not None:
        return loader.script(await in_own_thread(lambda: read_script(path)), None)
    if loader.current is None:
        raise InputError("The cluster has no policy. Name a file.")
    return loader.current.script


def _version(controller: Controller, number: int) -> Version:
    if not 0 < number < 2**63 or (found := controller.engine.store.policy(number)) is None:
        raise Refused(f"There is no version {number} of the policy. `workbench policy history` lists them.")
    return found
