"""Draining hosts, approving their keys, and declaring a silent one dead."""

import asyncio
from collections.abc import Sequence

from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import ADMIN
from workbench.controller.calls.context import Controller
from workbench.controller.calls.registry import handles
from workbench.controller.dispatch.launch_spec import attempt_key
from workbench.core.jobs import dead_hosts, host_events, maintenance
from workbench.core.state import State
from workbench.model.errors import InputError, Refused
from workbench.model.wording import no_such
from workbench.protocol import calls, views

LAST_TRY_S = 3


@handles(calls.DeclareDead, ADMIN)
async def declare_dead(controller: Controller, caller: Caller, call: calls.DeclareDead) -> list[views.DeadHost]:
    engine, names = controller.engine, list(dict.fromkeys(call.hosts))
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
        for name in [] if call.dry_run else names:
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


@handles(calls.Drain, ADMIN)
async def drain(controller: Controller, caller: Caller, call: calls.Drain) -> list[views.Host]:
    return await _set_drained(controller, caller, call.hosts, call.reason or f"drained by {caller.user}")


@handles(calls.Undrain, ADMIN)
async def undrain(controller: Controller, caller: Caller, call: calls.Undrain) -> list[views.Host]:
    if not call.stop_forgotten:
        return await _set_drained(controller, caller, call.hosts, None)
    with controller.engine.changing() as state:
        check_known(state, call.hosts)
        names = host_events.stop_forgotten(state, call.hosts)
    await controller.engine.committed()
    return [host for host in controller.present().hosts() if host.name in names]


async def _set_drained(
    controller: Controller, caller: Caller, names: list[str], reason: str | None
) -> list[views.Host]:
    await controller.links.first_contact(wait_s=2)
    with controller.engine.changing() as state:
        check_known(state, names)
        for name in names:
            host_events.set_drained(state, name, reason, caller.user)
            if reason is None:
                host_events.end_search(state, name)
                controller.links.end_pauses(name)
        if reason is None:
            maintenance.end_early(state, names, caller.user)
    await controller.engine.committed()
    return [host for host in controller.present().hosts() if host.name in names]


def check_known(state: State, names: Sequence[str]) -> None:
    for name in names:
        if name not in state.hosts:
            raise Refused(no_such("host", name, state.hosts))


@handles(calls.Trust, ADMIN)
async def trust(controller: Controller, caller: Caller, call: calls.Trust) -> bool:
    check_known(controller.engine.state, [call.host])
    await controller.links.to(call.host).trust(call.fingerprint)
    with controller.engine.changing() as state:
        state.note(
            "host.trusted", f"the key {call.fingerprint} was approved for {call.host}", user=caller.user, host=call.host
        )
    return True
