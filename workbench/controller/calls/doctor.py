"""What `doctor` checks for a member: that the controller can work on each host in their name."""

import asyncio

from workbench.controller.access.caller import Caller
from workbench.controller.calls.context import Controller
from workbench.hosts.transports.stream import LinkFailure
from workbench.model.cluster import HostConfig
from workbench.model.errors import Unavailable
from workbench.protocol import views


async def examine_login(controller: Controller, caller: Caller, host: str) -> views.Finding:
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
    return f" Add this line to ~/.ssh/authorized_keys there: restrict {key} workbench"
