"""Which hosts need the packages of an environment carried to them."""

import asyncio
import subprocess
import sys
from contextlib import suppress
from functools import cache

from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import ANYONE
from workbench.controller.calls.context import Controller
from workbench.controller.calls.jobs import FIRST_CONTACT_S
from workbench.controller.calls.registry import handles
from workbench.model.errors import WorkbenchError
from workbench.protocol import calls, views


@handles(calls.OfflineHosts, ANYONE)
async def offline_hosts(controller: Controller, caller: Caller, call: calls.OfflineHosts) -> list[views.Platform]:
    await controller.links.first_contact(FIRST_CONTACT_S)
    usual_index = await asyncio.to_thread(_usual_index)
    for_another = controller.engine.cluster.account_of(caller.user) is not None
    kinds: dict[tuple[str, ...], list[str]] = {}

    async def ask(name: str) -> None:
        link = controller.links.to(name)
        if link.connected and link.config.transport != "simulated":
            with suppress(WorkbenchError):
                if kind := await link.platform_if_offline(
                    call.routes, usual_index, call.stated, for_another=for_another
                ):
                    kinds.setdefault(kind, []).append(name)

    await asyncio.gather(*(ask(name) for name in controller.links.own if not call.hosts or name in call.hosts))
    return [
        views.Platform(name=name, pythons=pythons, hosts=sorted(hosts))
        for (name, *pythons), hosts in sorted(kinds.items())
    ]


@cache
def _usual_index() -> str:
    """The one that uv uses when nothing names another."""
    from uv import find_uv_bin

    words = ["pip", "compile", "-", "--emit-index-url", "--no-header", "--no-config", "--no-cache", "--offline"]
    said = subprocess.run([find_uv_bin(), *words, "--python", sys.executable], input=b"", capture_output=True, env={})
    return said.stdout.decode().partition("--index-url ")[2].strip()
