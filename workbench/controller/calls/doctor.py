"""What `doctor` checks: the controller, each host, and for a member the login in their name."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from workbench.controller.access import member_limits
from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import ANYONE
from workbench.controller.calls.context import Controller
from workbench.controller.calls.hosts import check_known
from workbench.controller.calls.registry import handles
from workbench.controller.dispatch.blocking_io import in_own_thread
from workbench.hosts.transports.stream import LinkFailure
from workbench.model.cluster import HostConfig
from workbench.model.errors import Unavailable, WorkbenchError
from workbench.model.wording import counted
from workbench.protocol import calls, views


async def _examine_login(controller: Controller, caller: Caller, host: str) -> views.Finding:
    links, account = controller.links, controller.engine.cluster.account_of(caller.user)
    own = links.to(host)
    await own.attempt()
    if not own.connected:
        ask = " or ".join(caller.admins)
        return views.Finding(host=host, level="error", message=f"the controller cannot reach it; ask {ask}")
    if account is None:
        return views.Finding(host=host, level="ok", message="tasks run under the lab's account")
    try:
        await (await links.reach(host, account, afresh=True)).refresh()
    except Unavailable as error:
        fix = await asyncio.to_thread(_key_advice, own.config) if links.is_login_refused(host, account) else ""
        return views.Finding(host=host, level="error", message=f"{error}{fix}")
    return views.Finding(host=host, level="ok", message=f"tasks run as {account}")


def _key_advice(config: HostConfig) -> str:
    from workbench.hosts.transports.ssh_config import route
    from workbench.hosts.transports.ssh_login import public_key

    try:
        key = public_key(route(config)[-1])
    except LinkFailure:
        key = None
    if key is None:
        return " The controller has no key file to name; ask an admin to set ssh.identity_file."
    return (
        f" Run `workbench members enroll`, or add this line to ~/.ssh/authorized_keys there: restrict {key} workbench"
    )


MARKER_S = 2


@handles(calls.Doctor, ANYONE)
async def doctor(controller: Controller, caller: Caller, call: calls.Doctor) -> list[views.Finding]:
    state = controller.engine.state
    check_known(state, call.hosts)
    findings = [
        views.Finding(host=None, level="error", message=fault) for fault in filter(None, [controller.engine.fault])
    ]
    await controller.gate.loader.refresh()
    if (warning := controller.gate.loader.warning) is not None:
        level = "warning" if controller.gate.loader.current else "error"
        findings.append(views.Finding(host=None, level=level, message=warning))
    if (warning := controller.notifier.warning) is not None:
        findings.append(views.Finding(host=None, level="warning", message=warning))
    warnings = await controller.notices.warnings(caller.user, of_the_lab=caller.is_admin and not call.hosts)
    if caller.is_admin:
        warnings += [*await controller.caretaker.warnings(), *await controller.health_checks.warnings()]
    findings += [views.Finding(host=None, level="warning", message=each) for each in warnings]
    if shutil.disk_usage(state.cluster.state_dir).free < 2**30:
        findings.append(
            views.Finding(host=None, level="warning", message=f"{state.cluster.state_dir} has under 1 GB free.")
        )
    if controller.sharing_fault is not None:
        findings.append(views.Finding(host=None, level="error", message=controller.sharing_fault))
    if caller.is_admin:
        unbounded = member_limits.unbounded(state.cluster)
        findings += [views.Finding(host=None, level="warning", message=each) for each in unbounded]
    if not caller.runs_controller:
        findings += await asyncio.gather(
            *(_examine_login(controller, caller, name) for name in call.hosts or state.hosts)
        )
        if not caller.is_admin:
            return findings
        findings = [each for each in findings if each.host is None or each.level != "ok"]
    async with _marker_file(state.cluster.state_dir) as marker:
        for each in await asyncio.gather(
            *(_examine(controller, name, marker) for name in call.hosts or list(state.hosts))
        ):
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
    runtimes = capacity.inventory.attributes.get("container", "").replace(",", ", ")
    summary += f"; containers through {runtimes}" * (runtimes not in ("", "none"))
    summary += "".join(f"; no {each}, as {why}" for each, why in link.unusable_runtimes.items() if not runtimes)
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
