"""Declaring a silent host dead."""

import asyncio

from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import ADMIN
from workbench.controller.calls.context import Controller
from workbench.controller.calls.registry import operation
from workbench.controller.dispatch.launch_spec import attempt_key
from workbench.core.jobs import dead_hosts
from workbench.model.errors import InputError, Refused
from workbench.model.wording import no_such
from workbench.protocol import views

LAST_TRY_S = 3


@operation(ADMIN)
async def declare_dead(
    controller: Controller, caller: Caller, hosts: list[str], dry_run: bool = False
) -> list[views.DeadHost]:
    engine, names = controller.engine, list(dict.fromkeys(hosts))
    if not names:
        raise InputError("Name at least one host to declare dead.")
    # The pause between tries grows, so a host may have been back for a while.
    known = [name for name in names if name in engine.state.hosts]
    if tries := [asyncio.create_task(controller.links.to(name).attempt()) for name in known]:
        for unfinished in (await asyncio.wait(tries, timeout=LAST_TRY_S))[1]:
            unfinished.cancel()
    for name in names:
        _check_silent(controller, name)
    with engine.changing() as state:
        found = [views.DeadHost(name=name, lost=[task.id for task in state.tasks_on(name)]) for name in names]
        for name in [] if dry_run else names:
            dead_hosts.declare_dead(state, name, caller.user, attempt_key)
    await engine.committed()
    return found


def _check_silent(controller: Controller, name: str) -> None:
    hosts = controller.engine.state.hosts
    if name not in hosts and dead_hosts.resuming_from(controller.engine.state, name):
        return  # It has left the cluster file, and only checkpoints still wait for it.
    if name not in hosts:
        raise Refused(no_such("host", name, hosts))
    if hosts[name].link == "up" or controller.links.to(name).connected:
        raise Refused(
            f"{name} still has a link, so nothing was changed. To empty it, use `workbench drain` and `cancel`. "
            "If it has only just died, wait until `workbench hosts` shows it as unreachable."
        )
    if hosts[name].link == "connecting":
        raise Refused(f"{name} is still being tried. Wait until `workbench hosts` shows it as unreachable.")
