"""Looking after the hosts and the controller itself."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import ADMIN, ANYONE
from workbench.controller.calls import queries
from workbench.controller.calls.context import Controller
from workbench.controller.calls.doctor import examine_login
from workbench.controller.calls.registry import operation
from workbench.controller.change_feed import deadline_in
from workbench.controller.dispatch.blocking_io import in_own_thread
from workbench.controller.host_readdressing import refuse_moves
from workbench.core.jobs import commands, host_events, reservations
from workbench.core.state import State
from workbench.formats.cluster.file import find_cluster
from workbench.model.errors import Refused, WorkbenchError
from workbench.model.wording import counted, no_such
from workbench.protocol import shared_socket, views

CONFIRMATION_S = 15
"""How long after the last SIGKILL was due `down --cancel` still waits for hosts."""
MARKER_S = 2


@operation(ADMIN)
async def reload(controller: Controller, caller: Caller, path: str | None = None) -> views.Status:
    running = controller.engine.state.cluster
    cluster = await in_own_thread(lambda: find_cluster((path if caller.runs_controller else None) or running.path))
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
    return await queries.status(controller, caller)


@operation(ADMIN)
async def down(controller: Controller, caller: Caller, cancel: bool = False) -> views.Stopped:
    silent = await _cancel_everything(controller, caller) if cancel else []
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
        state.changes.services.update(state.services)
        for lease in [lease for lease in state.ledger.guaranteed.values() if lease.is_reservation]:
            reservations.cancel(state, lease, caller.user)
    await engine.committed()
    controller.closing = True
    controller.links.retry_all()
    deadline = deadline_in(0) + max([engine.state.ledger.settings.shutdown_time_s, *graces]) + CONFIRMATION_S
    while True:
        busy = [host for host in engine.state.hosts.values() if engine.state.tasks_on(host.name)]
        if all(host.link == "unreachable" for host in busy) or not await engine.change_feed.wait(deadline):
            break
    # Runners and their idle supervisors leave with their link, so hosts that are still connecting are waited for.
    await controller.links.first_contact(wait_s=2)
    return [host.name for host in busy]


@operation(ADMIN)
async def drain(
    controller: Controller, caller: Caller, hosts: list[str], reason: str | None = None
) -> list[views.Host]:
    return await _set_drained(controller, caller, hosts, reason or f"drained by {caller.user}")


@operation(ADMIN)
async def undrain(controller: Controller, caller: Caller, hosts: list[str]) -> list[views.Host]:
    return await _set_drained(controller, caller, hosts, None)


async def _set_drained(
    controller: Controller, caller: Caller, names: list[str], reason: str | None
) -> list[views.Host]:
    await controller.links.first_contact(wait_s=2)
    with controller.engine.changing() as state:
        _check_known(state, names)
        for name in names:
            host_events.set_drained(state, name, reason, caller.user)
            if reason is None:
                controller.links.end_pauses(name)
    await controller.engine.committed()
    return [host for host in controller.present().hosts() if host.name in names]


def _check_known(state: State, names: Sequence[str]) -> None:
    for name in names:
        if name not in state.hosts:
            raise Refused(no_such("host", name, state.hosts))


@operation(ADMIN)
async def trust(controller: Controller, caller: Caller, host: str, fingerprint: str) -> bool:
    _check_known(controller.engine.state, [host])
    await controller.links.to(host).trust(fingerprint)
    with controller.engine.changing() as state:
        state.note("host.trusted", f"the key {fingerprint} was approved for {host}", user=caller.user, host=host)
    return True


@operation(ANYONE)
async def doctor(controller: Controller, caller: Caller, hosts: list[str]) -> list[views.Finding]:
    state = controller.engine.state
    _check_known(state, hosts)
    findings = [
        views.Finding(host=None, level="error", message=fault) for fault in filter(None, [controller.engine.fault])
    ]
    await controller.gate.loader.refresh()
    if (warning := controller.gate.loader.warning) is not None:
        level = "warning" if controller.gate.loader.current else "error"
        findings.append(views.Finding(host=None, level=level, message=warning))
    if (warning := controller.notifier.warning) is not None:
        findings.append(views.Finding(host=None, level="warning", message=warning))
    if shutil.disk_usage(state.cluster.state_dir).free < 2**30:
        findings.append(
            views.Finding(host=None, level="warning", message=f"{state.cluster.state_dir} has under 1 GB free.")
        )
    if controller.sharing_fault is not None:
        findings.append(views.Finding(host=None, level="error", message=controller.sharing_fault))
    if not caller.runs_controller:
        findings += await asyncio.gather(*(examine_login(controller, caller, name) for name in hosts or state.hosts))
        if not caller.is_admin:
            return findings
        findings = [each for each in findings if each.host is None or each.level != "ok"]
    async with _marker_file(state.cluster.state_dir) as marker:
        for each in await asyncio.gather(*(_examine(controller, name, marker) for name in hosts or list(state.hosts))):
            findings += each
    return findings


@asynccontextmanager
async def _marker_file(state_dir: str) -> AsyncIterator[Path | None]:
    """Work lives in the home folder, so that is where sharing is tested."""
    stack, marker = ExitStack(), None

    def write() -> Path:
        folder = Path.home() if os.access(Path.home(), os.W_OK) else Path(state_dir)
        file = tempfile.NamedTemporaryFile(buffering=0, dir=folder, prefix=".workbench-probe-")  # noqa: SIM115
        stack.enter_context(file)
        file.write(os.fsencode(file.name))
        os.fsync(file.fileno())
        return Path(file.name)

    with suppress(OSError):  # On a full or hung disk, all else is still examined.
        marker = await asyncio.wait_for(in_own_thread(write), MARKER_S)
    try:
        yield marker
    finally:
        with suppress(OSError):
            await asyncio.wait_for(in_own_thread(stack.close), MARKER_S)


async def _examine(controller: Controller, name: str, marker: Path | None) -> list[views.Finding]:
    link = controller.links.to(name)
    if link.connected:
        await controller.links.refresh(name)
    await link.attempt()
    capacity = controller.engine.state.ledger.calendar.capacities[name]
    if not link.connected:
        key = link.unknown_key
        unknown = views.HostKey(host=name, key_type=key.key_type, fingerprint=key.fingerprint) if key else None
        return [
            views.Finding(
                host=name, level="error", message=capacity.host.link_reason or "no answer", unknown_key=unknown
            )
        ]
    shares_disk = None
    with suppress(WorkbenchError):
        shares_disk = await link.sees_file(str(marker), str(marker)) if marker else None
    models = capacity.inventory.attributes.get("gpu_model")
    summary = capacity.describe(None) + (f" ({models})" if models else "")
    summary += "; simulated, so it runs nothing" * (link.config.transport == "simulated")
    if (delegate := controller.links.delegate(name)) is not None:
        await delegate.look_at_nodes()
        summary, shares_disk = f"Slurm's login node, with {counted(len(delegate.nodes), 'node')} behind it", None
    findings = [views.Finding(host=name, level="ok", message=summary, shares_disk=shares_disk)]
    warnings = [
        *link.warnings,
        *capacity.host.config.notes,
        *controller.gpus.warnings(controller.engine.state, capacity),
    ]
    if capacity.host.drain_reason is not None:
        warnings.append(f"it takes no new work: {capacity.host.drain_reason}")
    if shares_disk is False and controller.engine.state.cluster.shared_disk:
        warnings.append("it does not see this machine's home folder; put `shared_disk: false` in the cluster file")
    return findings + [views.Finding(host=name, level="warning", message=warning) for warning in warnings]
