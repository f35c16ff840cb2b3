"""A link for each host and account. `effects.py` gives them orders, and `host_reports.py` listens to them."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from workbench.controller.change_feed import deadline_in
from workbench.controller.dispatch.member_links import MemberLink, MemberListener, accounts_on, logged_in_as
from workbench.controller.engine import Engine
from workbench.controller.store.blobs import Content
from workbench.core.jobs import host_events
from workbench.core.state import State
from workbench.hosts.link import HostLink
from workbench.hosts.listener import LinkListener
from workbench.hosts.simulated.link import SimulatedLink
from workbench.hosts.slurm.link import SlurmLink
from workbench.model.cluster import HostConfig
from workbench.model.errors import Unavailable, WorkbenchError

LOGIN_WAIT_S = 30.0


class LinkPool:
    _listener: MemberListener

    def __init__(self, engine: Engine, content: Content) -> None:
        self._engine = engine
        self._content = content
        self.own: dict[str, HostLink] = {}
        """The controller's own link to each host."""
        self._accounts: dict[str, dict[str, MemberLink]] = {}
        """By host, then account."""
        self._background: set[asyncio.Task[None]] = set()
        self._began_connecting = 0.0

    def start(self, listener: MemberListener) -> None:
        self._listener = listener
        self._doubt_live_attempts()
        self.follow_cluster()

    def to(self, host: str, account: str | None = None) -> HostLink:
        """The link for a job's account. A member's starts to connect when it is first asked for."""
        if host not in self.own:
            raise Unavailable(f"{host} is no longer in the cluster file.")
        member = self.member(host, account)
        return self.own[host] if member is None else member.use()

    async def reach(self, host: str, account: str, *, afresh: bool = False) -> HostLink:
        """A member's link, once it is connected. `afresh` logs in again even if that was refused a moment ago."""
        member = self.member(host, account)
        if member is not None and afresh:
            member.end_pause()
        link = self.to(host, account)
        with suppress(TimeoutError):
            await asyncio.wait_for(link.attempt(), LOGIN_WAIT_S)
        if not link.connected:
            raise Unavailable(f"{self.login_problem(host, account) or f'{host} does not answer'}.")
        return link

    def login_problem(self, host: str, account: str | None) -> str | None:
        member = self._accounts.get(host, {}).get(account or "")
        return None if member is None else member.problem

    async def has_left(self, host: str, account: str) -> bool:
        """Whether a member's login fails, and the controller's own link sees no process of theirs on the host."""
        if self.login_problem(host, account) is None or self.delegate(host) is not None:
            return False
        try:
            return await self.to(host).runs_nothing(account)
        except WorkbenchError:
            return False

    def is_up(self, host: str) -> bool:
        return host in self.own and self.own[host].connected

    def journal(self, host: str, account: str | None) -> str | None:
        """Its identity, if there is a link."""
        link = self._existing(host, account)
        return None if link is None else link.journal

    def delegate(self, host: str, account: str | None = None) -> SlurmLink | None:
        link = self._existing(host, account)
        return link if isinstance(link, SlurmLink) else None

    def retry_all(self, *, even_if_refused: bool = False) -> None:
        for link in self.own.values():
            if even_if_refused or not link.is_refused:
                link.retry_now()

    def is_login_refused(self, host: str, account: str) -> bool:
        member = self._accounts.get(host, {}).get(account)
        return member is not None and member.is_refused

    def end_pauses(self, host: str) -> None:
        for member in self._accounts.get(host, {}).values():
            member.end_pause()

    async def refresh(self, host: str) -> None:
        """Have each runner there read its login environment again."""
        links = [self.own.get(host), *(member.link for member in self._accounts.get(host, {}).values())]
        await asyncio.gather(*(link.refresh() for link in links if link is not None))

    async def disk_trouble(self, host: str) -> str | None:
        """As the controller's own runner finds it, which no member controls."""
        try:
            return await self.to(host).disk_trouble()
        except WorkbenchError:
            return None

    def member(self, host: str, account: str | None) -> MemberLink | None:
        """None where the controller's own link serves: simulated and local hosts have no logins."""
        known = self._engine.state.hosts.get(host) if account else None
        if not account or known is None or known.config.transport in ("simulated", "local"):
            return None
        members = self._accounts.setdefault(host, {})
        if account not in members:

            def make(listener: LinkListener) -> HostLink:
                # The name keeps accounts apart where they share a work_dir.
                config = logged_in_as(self.own[host].config, account)
                return self._new_link(config, f"{self._engine.store.id}@{account}", listener)

            members[account] = MemberLink(self._engine, self, self._listener, host, account, make)
        return members[account]

    def _existing(self, host: str, account: str | None) -> HostLink | None:
        member = self.member(host, account)
        return self.own.get(host) if member is None else member.link

    def _new_link(self, config: HostConfig, folder: str, listener: LinkListener) -> HostLink:
        kind = SlurmLink if config.slurm else SimulatedLink if config.transport == "simulated" else HostLink
        return kind(config, folder, listener, self._content.path)

    def _detach_members(self, state: State, host: str) -> list[HostLink]:
        return [link for member in self._accounts.get(host, {}).values() if (link := member.detach(state))]

    def _doubt_live_attempts(self) -> None:
        """An earlier controller may have launched them."""
        state = self._engine.state
        for host in state.hosts:
            for account in accounts_on(state, host):
                if (member := self.member(host, account)) is not None:
                    member.doubt_live_attempts(state)

    async def first_contact(self, wait_s: float, *, until: Callable[[], bool] = lambda: False) -> None:
        """Wait a little for hosts that have neither answered nor failed yet, as just after a start."""
        # Counted from when they began, so that a host that hangs delays only the first commands.
        deadline = self._began_connecting + wait_s
        while deadline > deadline_in(0) and not until():
            if all(host.link != "connecting" for host in self._engine.state.hosts.values()):
                return
            await self._engine.change_feed.wait(deadline)

    async def close(self) -> None:
        state = self._engine.state
        members = [link for host in list(self._accounts) for link in self._detach_members(state, host)]
        links, self.own = self.own, {}
        await asyncio.gather(*(link.close() for link in (*links.values(), *members)))

    def in_background(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.get_running_loop().create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    def follow_cluster(self) -> None:
        state = self._engine.state
        hosts = state.hosts
        for name, link in list(self.own.items()):
            if name not in hosts or _route(link.config) != _route(hosts[name].config):
                for each in (*self._detach_members(state, name), self.own.pop(name)):
                    self.in_background(each.close())
                self._listener.forget(name)
                if name in hosts:
                    with self._engine.changing() as state:
                        host_events.on_connecting(state, name)
        for name, host in hosts.items():
            if name not in self.own:
                self.own[name] = self._new_link(host.config, self._engine.store.id, self._listener)
                self.own[name].start()
                self._began_connecting = deadline_in(0)


def _route(config: HostConfig) -> object:
    """What a link depends on. Other changes to a host leave its link alone."""
    if config.transport == "simulated":
        return config.cpus_milli, config.mem_mb, config.gpus, config.gpu_mem_mb, config.attributes.get("gpu_model")
    return config.transport, config.address, config.port, config.ssh, config.work_dir, config.slurm
