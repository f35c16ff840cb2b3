"""Listing a shared lab's members, helping one to enrol, and ending all that one has."""

import asyncio
import subprocess
from collections import Counter
from contextlib import suppress

from workbench.controller.access import accounts
from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import ADMIN, ANYONE
from workbench.controller.access.request_rules import usable_roles
from workbench.controller.calls.context import Controller
from workbench.controller.calls.hosts import check_known
from workbench.controller.calls.registry import handles
from workbench.controller.dispatch.blocking_io import in_own_thread
from workbench.controller.dispatch.member_links import logged_in_as
from workbench.controller.views.services import service_view
from workbench.core.jobs import commands, reservations
from workbench.core.services import deployment
from workbench.core.state import State
from workbench.formats.accounts import is_in_group
from workbench.hosts.transports.stream import LinkFailure
from workbench.model.cluster import Access, HostConfig
from workbench.model.errors import Refused, Unavailable
from workbench.model.job import Job
from workbench.model.lease import Lease
from workbench.model.notices import Route
from workbench.model.service import Service
from workbench.protocol import calls, views

LOGINS_AT_ONCE = 8


def _access(controller: Controller) -> Access:
    if (access := controller.engine.cluster.access) is None:
        raise Refused("This lab is not shared, so it has no members. Add `access` to the cluster file.")
    return access


def _belongings(state: State) -> tuple[list[Job], list[Lease], list[Service]]:
    """A maintenance window is the lab's, whoever booked it."""
    booked = state.ledger.guaranteed.values()
    return (
        [job for job in state.jobs.values() if not job.shape.service],
        [each for each in booked if each.is_reservation and not each.shape.maintenance and each.phase != "shutdown"],
        list(state.services.values()),
    )


@handles(calls.Members, ANYONE)
async def members(controller: Controller, caller: Caller, call: calls.Members) -> list[views.Member]:
    access, state = _access(controller), controller.engine.state
    jobs, leases, services = (Counter(each.user for each in kind) for kind in _belongings(state))
    others = {*jobs, *leases, *services, *caller.admins, caller.user}

    def look_up() -> tuple[set[str], set[str]]:  # A directory server may list nobody, and still answer by name.
        group = accounts.in_group(access.group) | {each for each in others if is_in_group(each, access.group)}
        return group, {each for each in group | others if accounts.exists(each)}

    group, existing = await in_own_thread(look_up)
    users, cluster = sorted(group | others), state.cluster
    if call.check:
        await _try_logins(controller, [x for x in existing if caller.may_touch(x) and x in (*group, *caller.admins)])
    rows = []
    for user in users:
        status = "owner" if user == caller.admins[0] else "admin" if user in caller.admins else "member"
        if user not in existing or (status == "member" and user not in group):
            status = "removed" if user in {*jobs, *leases, *services} else "unknown"
        rows.append(
            views.Member(
                user=user,
                status=status,
                roles=list(usable_roles(cluster, user)),
                jobs=jobs[user],
                reservations=leases[user],
                services=services[user],
                logins=_logins(controller, user),
            )
        )
    return rows


def _logins(controller: Controller, user: str) -> list[views.Login]:
    cluster, rows = controller.engine.cluster, []
    known = controller.engine.store.logins.of(user)
    for host in cluster.hosts:
        if cluster.account_of(user) is None or host.transport == "simulated":
            state, problem = ("ok", None) if controller.links.is_up(host.name) else ("untried", None)
        else:
            problem = known.get(host.name)
            state = "untried" if host.name not in known else "failed" if problem else "ok"
        rows.append(views.Login(host=host.name, state=state, problem=problem))
    return rows


async def _try_logins(controller: Controller, users: list[str]) -> None:
    links, turns = controller.links, asyncio.Semaphore(LOGINS_AT_ONCE)

    async def log_in(host: str, account: str) -> None:
        async with turns:
            with suppress(Unavailable):
                await links.reach(host, account, afresh=True)

    names = list(filter(None, map(controller.engine.cluster.account_of, users)))
    await asyncio.gather(*(log_in(host, name) for name in names for host in list(links.own) if links.is_up(host)))


@handles(calls.Enrolment, ANYONE)
async def enrolment(controller: Controller, caller: Caller, call: calls.Enrolment) -> list[views.Enrolment]:
    _access(controller)
    state = controller.engine.state
    check_known(state, call.hosts)
    if (account := state.cluster.account_of(caller.user)) is None:
        return []
    hosts = [x for x in state.cluster.hosts if x.transport != "simulated" and x.name in (call.hosts or [x.name])]
    known = controller.engine.store.logins.of(account)
    has_worked = {host for host, problem in known.items() if problem is None}
    return await in_own_thread(lambda: [_way_to(logged_in_as(x, account), x.name in has_worked) for x in hosts])


def _way_to(config: HostConfig, has_worked: bool) -> views.Enrolment:
    from workbench.hosts.transports.ssh_config import route
    from workbench.hosts.transports.ssh_login import public_key

    try:
        *jumps, hop = route(config)
    except LinkFailure as failure:
        raise Refused(f"The controller has no way to {config.name}: {failure}.") from None
    if (key := public_key(hop)) is None:
        raise Refused(f"The controller has no key file for {config.name}. Ask an admin to set ssh.identity_file.")
    name = hop.host_key_alias or (hop.hostname if hop.port == 22 else f"[{hop.hostname}]:{hop.port}")
    found = (
        subprocess.run(["ssh-keygen", "-F", name, "-f", file], capture_output=True, text=True, errors="replace").stdout
        for file in (*hop.user_known_hosts, *hop.global_known_hosts)
    )
    options = {"HostName": hop.hostname, "Port": hop.port, "User": hop.user, "HostKeyAlias": hop.host_key_alias}
    options["ProxyJump"] = ",".join(f"[{each.hostname}]:{each.port}" for each in jumps)
    return views.Enrolment(
        host=config.name,
        alias=hop.alias,
        ssh_options={option: str(value) for option, value in options.items() if value},
        known_hosts="".join(found),
        line=f"restrict {key} workbench",
        has_worked=has_worked,
    )


@handles(calls.Offboard, ADMIN)
async def offboard(controller: Controller, caller: Caller, call: calls.Offboard) -> views.Offboarding:
    access, engine, user = _access(controller), controller.engine, call.user
    is_member, exists = await in_own_thread(lambda: (is_in_group(user, access.group), accounts.exists(user)))
    jobs, leases, services = _belongings(engine.state)
    jobs, leases = [x for x in jobs if x.user == user], [x for x in leases if x.user == user]
    services = [each for each in services if each.user == user]
    if not (exists or jobs or leases or services or user in controller.notices.chosen):
        raise Refused(f"There is no user {user!r}. `workbench members` lists them.")
    booked, present = {each.id for each in leases}, controller.present()
    guests = [job for job in engine.state.jobs.values() if job.shape.within in booked and job.user != user]
    notes = [f"Job {job.id} of {job.user} is in reservation {job.shape.within}, and ends with it." for job in guests]
    if is_member:
        notes.append(f"{user} is still in the group {access.group}. Root ends that: gpasswd -d {user} {access.group}")
    if user in caller.admins:
        notes.append(f"{user} is still an admin, by the cluster file.")
    found = views.Offboarding(
        user=user,
        dry_run=call.dry_run,
        jobs=[present.job(job) for job in jobs],
        leases=[present.lease(lease) for lease in leases],
        services=[service_view(present, service) for service in services],
        notes=notes,
    )
    if not call.dry_run:
        controller.notices.choose(user, Route(to=None, events=()))
        with engine.changing() as state:
            for service in services:
                deployment.remove(state, service, caller.user)
            for job in sorted(jobs, key=lambda job: -job.id):
                commands.cancel(state, job, None, caller.user)
            for lease in leases:
                if lease.id in state.ledger.leases:
                    reservations.cancel(state, lease, caller.user)
            state.note("member.offboarded", f"all the work of {user} was ended", user=caller.user)
        await engine.committed()
    return found
