"""Who has used how much, and who holds what now."""

from collections import defaultdict
from dataclasses import dataclass, field

from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import ANYONE
from workbench.controller.calls.context import Controller
from workbench.controller.calls.registry import handles
from workbench.controller.store.usage import Used, used_by_live
from workbench.controller.views.presenter import resources, units
from workbench.core.calendar.fair_share import NO_LIMITS, Shares
from workbench.core.calendar.recent_use import Held, summed
from workbench.model.cluster import Amounts
from workbench.protocol import calls, views

MILLI_SECONDS_AN_HOUR = 1000 * 3600


@dataclass
class _Account:
    cpu: float = 0
    gpu: float = 0
    held: list[Amounts] = field(default_factory=list)
    recent: list[Held] = field(default_factory=list)
    roles: set[str] = field(default_factory=set)


@handles(calls.Usage, ANYONE)
async def usage(controller: Controller, caller: Caller, call: calls.Usage) -> list[views.Usage]:
    await controller.links.first_contact(wait_s=1)
    controller.engine.wake()  # So that live leases count up to this second.
    ledger = controller.engine.state.ledger
    end = ledger.now if call.until is None else max(0, min(call.until, ledger.now))
    start = max(0, min(call.since or 0, end))
    accounts: dict[str, _Account] = defaultdict(_Account)

    def account(user: str, role: str) -> _Account:
        found = accounts[user if call.by == "user" else role]
        found.roles.add(role)
        return found

    live = used_by_live(ledger.leases.values(), start, end, ledger.now)
    for used in _netted([*controller.engine.store.used(start, end), *live]):
        account(used.user, used.role).cpu += used.cpu
        account(used.user, used.role).gpu += used.gpu
    for lease in ledger.leases.values():
        if (charge := ledger.shares.charge_of(lease)) is not None:
            account(lease.user, lease.role).held.append(charge)
    for role, user in ledger.shares.recent.owners():
        if user is not None and (found := accounts.get(user if call.by == "user" else role)) is not None:
            found.recent.append(ledger.shares.recent_mean(role, user, ledger.now))
    for role in ledger.shares.roles if call.by == "role" else ():
        account("", role)
    rows = [_view(name, each, ledger.shares) for name, each in accounts.items()]
    return sorted(rows, key=lambda row: (-row.gpu_hours, -row.cpu_hours, row.name))


def _netted(parts: list[Used]) -> list[Used]:
    """One for each user and role that used anything."""
    sums: dict[tuple[str, str], tuple[float, float]] = {}
    for user, role, cpu, gpu in parts:
        cpu_before, gpu_before = sums.get((user, role), (0, 0))
        sums[user, role] = cpu_before + cpu, gpu_before + gpu
    return [Used(*owner, *amounts) for owner, amounts in sums.items() if any(amounts)]


def _view(name: str, account: _Account, shares: Shares) -> views.Usage:
    held = Amounts(*(sum(getattr(part, each) for part in account.held) for each in Amounts.__struct_fields__))
    roles = sorted(account.roles)
    limits = shares.roles.get(roles[0], NO_LIMITS) if len(roles) == 1 else NO_LIMITS
    return views.Usage(
        name=name,
        roles=roles,
        cpu_hours=round(account.cpu / MILLI_SECONDS_AN_HOUR, 6),
        gpu_hours=round(account.gpu / MILLI_SECONDS_AN_HOUR, 6),
        held=resources(held),
        share=round(shares.fraction((held.cpus_milli, held.mem_mb, held.gpus_milli)), 6),
        recent_share=round(shares.fraction(summed(account.recent)), 9) if shares.recent.half_life_s else None,
        half_life_s=shares.recent.half_life_s,
        weight=limits.weight if len(roles) == 1 else None,
        max_cpus=None if limits.max_cpus_milli is None else units(limits.max_cpus_milli),
        max_mem_mb=limits.max_mem_mb,
        max_gpus=None if limits.max_gpus_milli is None else units(limits.max_gpus_milli),
    )
