"""Showing, trying and applying the policy."""

from typing import Annotated

from msgspec import Meta

from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import ADMIN, ANYONE
from workbench.controller.calls.context import Controller
from workbench.controller.calls.registry import operation
from workbench.controller.dispatch.blocking_io import in_own_thread
from workbench.controller.policy.replay import replay
from workbench.controller.store.policy_records import Version
from workbench.controller.views.presenter import instant
from workbench.formats.text.lua import read_script
from workbench.model.errors import InputError, Refused
from workbench.policy.messages import Script
from workbench.protocol import views

Limit = Annotated[int, Meta(ge=0, le=2**31)]


@operation(ANYONE)
async def policy_show(controller: Controller, caller: Caller, version: int | None = None) -> views.Policy:
    loader = controller.gate.loader
    await loader.refresh()
    shown = loader.current if version is None else _version(controller, version)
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


@operation(ADMIN)
async def policy_check(
    controller: Controller, caller: Caller, text: str | None = None, source: str | None = None
) -> views.PolicyCheck:
    return (await replay(controller.engine, await _script(controller, text, source), 0)).check


@operation(ADMIN)
async def policy_test(
    controller: Controller, caller: Caller, limit: Limit, text: str | None = None, source: str | None = None
) -> views.PolicyTrial:
    await controller.links.first_contact(wait_s=2)
    return await replay(controller.engine, await _script(controller, text, source), limit)


@operation(ADMIN)
async def policy_apply(
    controller: Controller,
    caller: Caller,
    text: str | None = None,
    source: str | None = None,
    version: int | None = None,
) -> views.Policy:
    if (text is None) == (version is None):
        raise InputError("Give either a script or the number of an earlier version.")
    script = await _script(controller, text, source) if version is None else _version(controller, version).script
    await controller.gate.loader.apply(script, caller.user)
    return await policy_show(controller, caller)


@operation(ADMIN)
async def policy_remove(controller: Controller, caller: Caller) -> views.Policy:
    await controller.gate.loader.remove(caller.user)
    return await policy_show(controller, caller)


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
