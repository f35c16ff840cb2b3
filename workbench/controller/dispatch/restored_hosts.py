"""After a restore, look on each host for tasks that began after the backup. Nothing may start on top of them."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from workbench.controller.access import accounts
from workbench.controller.dispatch.blocking_io import in_own_thread
from workbench.controller.dispatch.launch_spec import job_key
from workbench.controller.dispatch.links import LinkPool
from workbench.controller.dispatch.member_links import accounts_on, attempts_of
from workbench.controller.engine import Engine
from workbench.core.jobs import host_events
from workbench.formats.text.sanitize import plain
from workbench.hosts.link import HostLink
from workbench.model.errors import Unavailable, WorkbenchError
from workbench.model.wording import listed

PAUSE_S = 2.0
Forgotten = dict[str | None, set[str] | None]
"""By account: the keys of its attempts, or None if it has processes there and no longer takes the login."""


async def watch(
    engine: Engine, links: LinkPool, host: str, is_current: Callable[[], bool], admit: Callable[[], None]
) -> None:
    """`admit` lets the host count as up. It is called once the host is known to be clear, or has been drained."""

    def is_wanted() -> bool:
        return is_current() and host in engine.state.hosts and engine.state.hosts[host].forgotten_tasks is not None

    forgotten: Forgotten | None = None
    while is_wanted():
        is_first = forgotten is None
        try:
            found = await (_find(engine, links, host) if forgotten is None else _follow(engine, links, host, forgotten))
        except WorkbenchError as error:
            if is_first and is_wanted():
                with suppress(Unavailable), engine.changing() as state:
                    host_events.on_disconnected(state, host, f"it cannot be checked after the restore: {error}")
        else:
            if not is_wanted():
                return
            forgotten, reason = found, _in_words(found)
            with suppress(Unavailable), engine.changing() as state:
                host_events.set_drained_by(state, host, "restore", reason)
            if is_first:
                admit()
            if reason is None:
                with suppress(Unavailable), engine.changing() as state:
                    host_events.end_search(state, host)
                return
        await asyncio.sleep(PAUSE_S)


def _in_words(forgotten: Forgotten) -> str | None:
    names = []
    for account, keys in forgotten.items():
        if keys is None:
            names.append(f"any of {account}, who has processes there and refuses the login")
        for key in sorted(keys or ()):
            job, _, rest = key.partition(".")
            task = plain(f"{job.partition('-')[0]}.{rest.partition('.')[0]}")[:40]
            names.append(f"{task} of {account}" if account else task)
    return f"until the tasks end that began after the backup: {listed(names)}" if names else None


async def _link(links: LinkPool, host: str, account: str | None) -> HostLink:
    return links.to(host) if account is None else await links.reach(host, account)


async def _find(engine: Engine, links: LinkPool, host: str) -> Forgotten:
    cluster, users = engine.cluster, {job.user for job in engine.state.jobs.values()}
    if (access := cluster.access) is not None:
        users |= {*access.admins, *await in_own_thread(lambda: accounts.in_group(access.group))}
    found: Forgotten = {}
    for account in {None, *map(cluster.account_of, users), *accounts_on(engine.state, host)}:
        if account is not None and await links.to(host).runs_nothing(account):
            continue
        had_enrolled = engine.store.logins.of(account or "").get(host, "never") is None
        try:
            alive = await (await _link(links, host, account)).live_attempts()
            found[account] = alive - attempts_of(engine.state, host, account).keys()
        except WorkbenchError:
            if account is None or not links.is_login_refused(host, account):
                raise
            found[account] = None if had_enrolled else set()
    return found


async def _follow(engine: Engine, links: LinkPool, host: str, forgotten: Forgotten) -> Forgotten:
    """An instance of a known service is always stopped. It would never end, and the service starts another."""
    left: Forgotten = {}
    for account, keys in forgotten.items():
        if keys is None and not await links.to(host).runs_nothing(account or ""):
            left[account] = None
        elif keys:
            link, state = await _link(links, host, account), engine.state
            services = {job_key(job) for job in state.jobs.values() if job.shape.service}
            stops_all = host in state.hosts and state.hosts[host].forgotten_tasks == "stop"
            for key in keys - attempts_of(state, host, account).keys():
                if stops_all or key.partition(".")[0] in services:
                    link.stop(key, state.ledger.settings.shutdown_time_s)
            left[account] = (keys & await link.live_attempts()) - attempts_of(engine.state, host, account).keys()
    return left
