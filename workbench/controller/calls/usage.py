"""Who has used how much, and who holds what now."""

from collections import defaultdict
from dataclasses import dataclass, field

from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import ANYONE
from workbench.controller.calls.context import Controller
from workbench.controller.calls.registry import handles
from workbench.controller.store import holdings
from workbench.controller.store.holdings import Account
from workbench.controller.store.usage import Sums
from workbench.controller.views.activity import activity_views
from workbench.controller.views.attention import concerns
from workbench.controller.views.gpus import gpu_views
from workbench.controller.views.presenter import instant, resources, units
from workbench.core.calendar.fair_share import NO_LIMITS, Shares
from workbench.core.calendar.recent_use import Held, summed
from workbench.core.scheduler.ledger import Ledger
from workbench.model.cluster import Amounts
from workbench.protocol import calls, views

MILLI_SECONDS_AN_HOUR = 1000 * 3600
UNKNOWN, NO_GPU = "(not recorded)", "(no GPU)"


@dataclass
class _Row:
    sums: Sums = field(default_factory=Sums)
    capacity: Sums = field(default_factory=Sums)
    held: list[Amounts] = field(default_factory=list)
    recent: list[Held] = field(default_factory=list)
    roles: set[str] = field(default_factory=set)


def _name(account: Account, by: str) -> str:
    if by in ("user", "role"):
        return account.user if by == "user" else account.role
    return UNKNOWN if not account.host else account.host if by == "host" else account.model or NO_GPU


@handles(calls.Usage, ANYONE)
async def usage(controller: Controller, caller: Caller, call: calls.Usage) -> list[views.Usage]:
    await controller.links.first_contact(wait_s=1)
    controller.engine.wake()  # So that live leases count up to this second.
    ledger, is_of_people = controller.engine.state.ledger, call.by in ("user", "role")
    end = ledger.now if call.until is None else max(0, min(call.until, ledger.now))
    capacities = ledger.calendar.capacities
    live = [period for lease in ledger.leases.values() for period in holdings.held(lease, capacities, ledger.now)]
    live += (*controller.reports.idle.unstored(), *controller.reports.meters.idle_cpus())
    rows: dict[str, _Row] = defaultdict(_Row)
    lab = Sums()
    for account, sums in controller.engine.store.used(max(0, min(call.since or 0, end)), end, live).items():
        if account.user:
            rows[_name(account, call.by)].sums.add(sums)
            rows[_name(account, call.by)].roles.add(account.role)
            continue
        lab.add(sums)
        if call.by == "host" or (account.model and not is_of_people):
            rows[_name(account, call.by)].capacity.add(sums)
    _add_held_now(rows, ledger, call.by)
    if is_of_people:
        _add_roles_and_recent_use(rows, ledger, call.by)
    found = [_view(name, row, lab, ledger.shares, is_of_people) for name, row in rows.items()]
    return sorted(found, key=lambda row: (-row.gpu_hours, -row.cpu_hours, row.name))


def _add_held_now(rows: dict[str, _Row], ledger: Ledger, by: str) -> None:
    capacities = ledger.calendar.capacities
    for lease in ledger.leases.values():
        if (charge := ledger.shares.charge_of(lease)) is None:
            continue
        parts = [("", charge)]
        if by not in ("user", "role"):
            parts = [(slot.host, ledger.calendar.charge(lease, [slot])) for slot in lease.slots]
            if not lease.shape.exclusive and not lease.shape.gpus_milli:
                parts = [(slot.host, Amounts(slot.cpus_milli, slot.mem_mb)) for slot in lease.slots]
        for host, part in parts:
            row = rows[_name(holdings.account_of(lease, capacities, host), by)]
            row.held.append(Amounts(0, part.mem_mb, part.gpus_milli) if lease.is_parked else part)
            row.roles.add(lease.role)


def _add_roles_and_recent_use(rows: dict[str, _Row], ledger: Ledger, by: str) -> None:
    for role, user in ledger.shares.recent.owners():
        if user is not None and (found := rows.get(user if by == "user" else role)) is not None:
            found.recent.append(ledger.shares.recent_mean(role, user, ledger.now))
    for role in ledger.shares.roles.keys() - {"*"} if by == "role" else ():
        rows[role].roles.add(role)


def _hours(milli_seconds: float) -> float:
    return round(milli_seconds / MILLI_SECONDS_AN_HOUR, 6)


def _part(used: float, capacity: float) -> float | None:
    return round(used / capacity, 6) if capacity > 0 else None


def _view(name: str, row: _Row, lab: Sums, shares: Shares, is_of_people: bool) -> views.Usage:
    held = Amounts(*(sum(getattr(part, each) for part in row.held) for each in Amounts.__struct_fields__))
    roles, sums = sorted(row.roles), row.sums
    has_one_role, half_life_s = is_of_people and len(roles) == 1, shares.recent.half_life_s if is_of_people else None
    limits = shares.limits(roles[0]) if has_one_role else NO_LIMITS
    capacity = lab if is_of_people or name == UNKNOWN else row.capacity
    return views.Usage(
        name=name,
        roles=roles,
        cpu_hours=_hours(sums.cpus),
        gpu_hours=_hours(sums.gpus),
        cpu_share=_part(sums.cpus, capacity.cpus),
        gpu_share=_part(sums.gpus, capacity.gpus),
        idle_cpu_hours=_hours(min(sums.idle_cpus, sums.cpus)),
        idle_gpu_hours=_hours(min(sums.idle_gpus, sums.gpus)),
        jobs=int(sums.jobs),
        mean_wait_s=round(sums.wait_s / sums.jobs, 1) if sums.jobs else None,
        longest_wait_s=int(sums.longest_wait_s) if sums.jobs else None,
        held=resources(held),
        share=round(shares.fraction((held.cpus_milli, held.mem_mb, held.gpus_milli)), 6),
        recent_share=round(shares.fraction(summed(row.recent)), 9) if half_life_s else None,
        half_life_s=half_life_s,
        weight=limits.weight if has_one_role else None,
        max_cpus=None if limits.max_cpus_milli is None else units(limits.max_cpus_milli),
        max_mem_mb=limits.max_mem_mb,
        max_gpus=None if limits.max_gpus_milli is None else units(limits.max_gpus_milli),
    )


@handles(calls.Gpus, ANYONE)
async def gpus(controller: Controller, caller: Caller, call: calls.Gpus) -> list[views.Gpu]:
    await controller.links.first_contact(wait_s=2)
    return gpu_views(controller.present())


@handles(calls.Attention, ANYONE)
async def attention(controller: Controller, caller: Caller, call: calls.Attention) -> list[views.Concern]:
    return concerns(controller.present())


@handles(calls.Activity, ANYONE)
async def activity(controller: Controller, caller: Caller, call: calls.Activity) -> list[views.Activity]:
    return list(activity_views(controller.present(), map(controller.records.target, call.targets)))


@handles(calls.Samples, ANYONE)
async def samples(controller: Controller, caller: Caller, call: calls.Samples) -> list[views.Sample]:
    _, task = controller.records.single_task(call.target)
    found = controller.reports.meters.samples(task)
    points = [] if found is None else [point.rounded() for point in found.history.points]
    return [
        views.Sample(
            at=instant(point.at),
            cpus=point.cpus,
            mem_mb=point.mem_mb,
            gpu_utilisation=point.gpu_utilisation,
            gpu_mem_mb=point.gpu_mem_mb,
        )
        for point in points
    ]
