"""Write the decisions of a pass into the log of offers."""

from collections.abc import Iterable
from itertools import islice

from workbench.core.calendar.host_capacity import HostCapacity
from workbench.core.scheduler.explain import host_obstacle
from workbench.core.scheduler.ledger import Ledger
from workbench.core.scheduler.offer_log import Offer
from workbench.core.scheduler.segment_plans import Plan
from workbench.model.lease import Lease
from workbench.model.reasons import Reason

OFFERS_NOTED = 4
"""How many hosts' offers go into the history for one decision."""
DECLINES_NOTED = 20
"""The same for one pass, so that a long queue cannot flood it."""
_NOT_ENOUGH_HOSTS = Reason("too_few_hosts", "too few other hosts are ready")


def note_accepted(ledger: Ledger, lease: Lease, plan: Plan) -> None:
    if ledger.offers is not None:
        for capacity in islice(ledger.calendar.vectors(lease, plan.slots), OFFERS_NOTED):
            _note(ledger, lease, capacity, None)


class Declines:
    """Those of one pass."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._left = 0 if ledger.offers is None else DECLINES_NOTED

    def on_hosts(self, lease: Lease, tried: Iterable[HostCapacity]) -> None:
        if self._left > 0:
            ledger, offered = self._ledger, islice((each for each in tried if each.host.can_start), OFFERS_NOTED)
            reasons = ((each, host_obstacle(ledger, lease, each) or _NOT_ENOUGH_HOSTS) for each in offered)
            self._left -= sum(_note(ledger, lease, *each) for each in reasons) or 1

    def over_quota(self, lease: Lease, quota: str) -> None:
        if self._left > 0:
            self._left -= 1
            calendar = self._ledger.calendar
            eligible = calendar.eligible(lease.shape, lease.role)
            for capacity in islice(
                (each for each in calendar.with_room if each in eligible and each.host.can_start), 1
            ):
                _note(self._ledger, lease, capacity, Reason("quota", quota))


def _note(ledger: Ledger, lease: Lease, capacity: HostCapacity, declined: Reason | None) -> bool:
    """Return whether it was worth a line."""
    log, free = ledger.offers, capacity.free(capacity.in_use, lease.role)
    assert log is not None
    if not free.cpus_milli:
        return False
    for old in islice(reversed(log.recent), 40) if declined else ():
        if old.job == lease.job and old.host == capacity.name and old.why == declined:
            return False
    until, share = ledger.calendar.free_until(capacity), ledger.shares.dominant(lease.role)
    offer = Offer(
        log.next_id(), capacity.name, lease.role, free, until, ledger.now, "accepted", job=lease.job, share=share
    )
    if declined:
        offer.state, offer.why = "declined", declined
    log.recent.append(offer)
    return True
