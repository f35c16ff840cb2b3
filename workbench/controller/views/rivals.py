"""Whose work keeps a lease waiting, and how its role stands against the others."""

from collections.abc import Iterable

from workbench.controller.views.presenter import instant
from workbench.core.scheduler import explain
from workbench.core.scheduler.ledger import Ledger
from workbench.model.lease import Lease
from workbench.protocol import views

IDS_NAMED = 5


def in_the_way(ledger: Ledger, lease: Lease) -> list[views.InTheWay]:
    """What runs comes first, and there whoever has the most leases."""
    groups: dict[tuple[bool, str], list[Lease]] = {}
    for other in explain.leases_in_the_way(ledger, lease):
        groups.setdefault((not other.has_started, other.user), []).append(other)
    return [
        views.InTheWay(
            user=user,
            state="booked" if is_booked else "running",
            leases=len(leases),
            jobs=_first(each.job for each in leases if each.job is not None),
            reservations=_first(each.id for each in leases if each.is_reservation),
        )
        for (is_booked, user), leases in sorted(groups.items(), key=lambda group: (group[0][0], -len(group[1])))
    ]


def _first(ids: Iterable[int]) -> list[int]:
    return sorted(set(ids))[:IDS_NAMED]


def standing(ledger: Ledger, lease: Lease) -> views.Standing | None:
    if not ledger.queue.fair or lease.shape.service or lease.paused:
        return None
    shares, settings, role = ledger.shares, ledger.settings, lease.role
    roles = {role, *(other for other, _ in ledger.queue.user_queues)}
    standings = {each: shares.standing(each, None, ledger.now) / shares.weight(each) for each in roles}
    recent = shares.fraction(shares.recent_mean(role, None, ledger.now))
    may_be_overdue = settings.max_wait_s is not None and not lease.plan
    return views.Standing(
        role=role,
        share=round(shares.of_user(role, None), 6),
        recent_share=round(recent, 9) if settings.fair_share_half_life_s else None,
        weight=shares.weight(role),
        roles_ahead=sorted((each for each in roles if standings[each] < standings[role]), key=standings.__getitem__),
        overdue_at=instant((lease.queued_at or 0) + (settings.max_wait_s or 0)) if may_be_overdue else None,
    )
