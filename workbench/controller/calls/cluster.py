"""Reloading the cluster file, and stopping the controller."""

import asyncio
import os
from contextlib import suppress

from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import ADMIN
from workbench.controller.calls import queries
from workbench.controller.calls.context import Controller
from workbench.controller.calls.registry import handles
from workbench.controller.change_feed import deadline_in
from workbench.controller.dispatch.blocking_io import in_own_thread
from workbench.controller.host_readdressing import refuse_moves
from workbench.core.jobs import commands, host_events, reservations
from workbench.formats.cluster.file import find_cluster
from workbench.model.errors import Refused, WorkbenchError
from workbench.protocol import calls, shared_socket, views

CONFIRMATION_S = 15
"""How long after the last SIGKILL was due `down --cancel` still waits for hosts."""


@handles(calls.Reload, ADMIN)
async def reload(controller: Controller, caller: Caller, call: calls.Reload) -> views.Status:
    running = controller.engine.state.cluster
    cluster = await in_own_thread(lambda: find_cluster((call.path if caller.runs_controller else None) or running.path))
    if os.path.realpath(cluster.state_dir) != os.path.realpath(running.state_dir):
        raise Refused(f"The file now names another state_dir than {running.state_dir}. Run `workbench down` first.")
    if shared_socket.is_guest(cluster) and cluster.access is not None:
        raise Refused(
            f"The file now gives the lab to {cluster.access.owner}. Set `access.owner` to {caller.admins[0]}."
        )
    with controller.engine.changing() as state:
        refuse_moves(state, cluster)
        host_events.configure(state, cluster)
        state.note("cluster.reloaded", f"{cluster.path or 'the built-in cluster'} was read again", user=caller.user)
    await controller.engine.committed()
    if controller.on_reloaded is not None:
        await controller.on_reloaded()
    controller.links.retry_all()
    await asyncio.gather(*map(controller.links.refresh, controller.links.own))
    controller.caretaker.keep_signpost()
    status = await queries.status(controller, caller, calls.Status())
    status.warnings += [*await controller.caretaker.warnings(), *await controller.health_checks.warnings()]
    return status


@handles(calls.Down, ADMIN)
async def down(controller: Controller, caller: Caller, call: calls.Down) -> views.Stopped:
    silent = await _cancel_everything(controller, caller) if call.cancel else []
    if controller.engine.cluster.access is not None:
        with suppress(WorkbenchError), controller.engine.changing() as state:
            state.note("controller.stopped", "the controller was told to stop", user=caller.user)
    controller.stop_wanted.set()
    await controller.stopped.wait()
    return views.Stopped(silent_hosts=silent)


async def _cancel_everything(controller: Controller, caller: Caller) -> list[str]:
    """Return the hosts that did not confirm."""
    engine = controller.engine
    with engine.changing() as state:
        graces = [job.request.instance.kill_grace_s for job in state.jobs.values() if job.request.instance]
        for job in sorted(state.jobs.values(), key=lambda job: -job.id):
            if not job.shape.service:
                commands.cancel(state, job, None, caller.user)
        state.is_closing = True
        host_events.stop_forgotten(state, state.hosts)
        state.changes.services.update(state.services)
        for lease in [lease for lease in state.ledger.guaranteed.values() if lease.is_reservation]:
            reservations.cancel(state, lease, caller.user)
    await engine.committed()
    controller.closing = True
    controller.links.retry_all()
    deadline = deadline_in(0) + max([engine.state.ledger.settings.shutdown_time_s, *graces]) + CONFIRMATION_S
    while True:
        busy = [
            host for host in engine.state.hosts.values() if engine.state.tasks_on(host.name) or host.forgotten_tasks
        ]
        if all(host.link == "unreachable" for host in busy) or not await engine.change_feed.wait(deadline):
            break
    # Runners and their idle supervisors leave with their link, so hosts that are still connecting are waited for.
    await controller.links.first_contact(wait_s=2)
    return [host.name for host in busy]
