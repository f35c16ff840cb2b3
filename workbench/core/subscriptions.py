"""Offers for schedulers that users write themselves.

A subscription stands in the queue as a lease that never starts, so it gets its turn in the fair order. Each offer made
to it is a short lease, so that what is offered stays locked and counts towards the role's share. None of it is stored.
"""

from collections.abc import Collection, Sequence
from heapq import heappush

from workbench.core.calendar.host_capacity import HostCapacity
from workbench.core.scheduler.host_search import Search
from workbench.core.scheduler.lease_lifecycle import release
from workbench.core.scheduler.offer_log import Offer, OfferState
from workbench.core.scheduler.quotas import demand
from workbench.core.state import State, Subscription
from workbench.model.cluster import Amounts
from workbench.model.errors import Refused
from workbench.model.lease import Lease, Segment, Shape
from workbench.model.reasons import Reason

SMALLEST = Shape(cpus_milli=10)
"""Less than this is not worth offering."""
EXPIRY_FILTER_S = 5


def subscribe(state: State, role: str, user: str, name: str, timeout_s: int) -> Subscription:
    ledger = state.ledger
    bid = Lease(
        id=ledger.last_id + 1,
        shape=SMALLEST,
        duration_s=timeout_s,
        name=name,
        user=user,
        role=role,
        order=state.last_job_id,
        offered=True,
    )
    subscription = state.subscriptions[bid.id] = Subscription(bid, timeout_s)
    ledger.bidders[bid.id] = lambda capacities: _make_offer(state, subscription, capacities)
    ledger.adopt(bid)
    return subscription


def unsubscribe(state: State, subscription: Subscription) -> None:
    for offer_id in list(subscription.open):
        close(state, subscription, offer_id, "rescinded", "its scheduler left")
    del state.subscriptions[subscription.id], state.ledger.bidders[subscription.id]
    release(state.ledger, subscription.bid, state="cancelled")


def suppress(state: State, subscription: Subscription, keep: Collection[int]) -> None:
    """Make no more offers, and take back the open ones that are not in `keep`."""
    for offer_id in [offer_id for offer_id in subscription.open if offer_id not in keep]:
        close(state, subscription, offer_id, "declined", "its scheduler wants no more")
    state.ledger.queue.discard(subscription.bid)


def revive(state: State, subscription: Subscription) -> None:
    subscription.filters.clear()
    state.ledger.queue.discard(subscription.bid)
    state.ledger.queue.add(subscription.bid)


def _make_offer(state: State, subscription: Subscription, capacities: Collection[HostCapacity]) -> bool:
    """Offer one host. The next has to wait for the subscription's next turn."""
    ledger, bid = state.ledger, subscription.bid
    assert ledger.offers is not None
    now, end = ledger.now, ledger.now + subscription.timeout_s
    search = Search(ledger.calendar, bid, capacities)
    for capacity in capacities:
        if not capacity.host.can_start:
            continue
        slot = capacity.all_that_is_free(bid.role, search.used(capacity, now, end), ledger.shares.headroom(bid.role))
        free = Amounts(slot.cpus_milli, slot.mem_mb, sum(share.milli for share in slot.gpus))
        until, declined = subscription.filters.get(capacity.name, (0, free))
        if free.cpus_milli < SMALLEST.cpus_milli or (until > now and fits_inside(free, declined)):
            continue
        offer = Offer(
            ledger.offers.next_id(),
            capacity.name,
            bid.role,
            free,
            ledger.calendar.free_until(capacity),
            now,
            "open",
            expires_at=end,
            share=ledger.shares.dominant(bid.role),
        )
        lease = Lease(
            id=ledger.last_id + 1,
            shape=Shape(cpus_milli=slot.cpus_milli, mem_mb=slot.mem_mb),
            duration_s=subscription.timeout_s,
            name=f"offer {offer.id}",
            user=bid.user,
            role=bid.role,
            offered=True,
            state="active",
            phase="run",
            slots=[slot],
            plan=[Segment("run", now, end), Segment("shutdown", end, end)],
        )
        ledger.adopt(lease)
        subscription.open[offer.id] = offer, lease
        return True
    return False


def fits_inside(part: Amounts, whole: Amounts) -> bool:
    return part.cpus_milli <= whole.cpus_milli and part.mem_mb <= whole.mem_mb and part.gpus_milli <= whole.gpus_milli


def open_offer(state: State, subscription: Subscription, offer_id: int) -> Offer:
    if offer_id not in subscription.open:
        assert state.ledger.offers is not None
        past = next((offer for offer in state.ledger.offers.recent if offer.id == offer_id), None)
        fate = f": it was {past.state}" + (f" ({past.reason})" if past.reason else "") if past else ""
        raise Refused(f"Offer {offer_id} is not open{fate}.")
    return subscription.open[offer_id][0]


def close(state: State, subscription: Subscription, offer_id: int, outcome: OfferState, reason: str | None) -> None:
    offer, lease = subscription.open.pop(offer_id)
    offer.state = outcome
    offer.why = None if reason is None else Reason("declined" if outcome == "declined" else "rescinded", reason)
    assert state.ledger.offers is not None
    state.ledger.offers.recent.append(offer)
    release(state.ledger, lease)


def decline(state: State, subscription: Subscription, offer_id: int, reason: str | None, filter_s: int) -> None:
    offer = open_offer(state, subscription, offer_id)
    close(state, subscription, offer_id, "declined", reason or "declined by its scheduler")
    keep_back(state, subscription, offer.host, offer.free, filter_s)


def keep_back(state: State, subscription: Subscription, host: str, amounts: Amounts, filter_s: int) -> None:
    if filter_s > 0:
        until = state.ledger.now + filter_s + 1  # The clock counts whole seconds, and a filter may not be cut short.
        subscription.filters[host] = until, amounts
        heappush(state.begins, (until, 0))


def expire(state: State, lease: Lease) -> None:
    for subscription in state.subscriptions.values():
        for offer, held in list(subscription.open.values()):
            if held is lease:
                close(state, subscription, offer.id, "rescinded", "it was not answered in time")
                keep_back(state, subscription, offer.host, offer.free, EXPIRY_FILTER_S)


def rescind(state: State, reason: str, hosts: Collection[str] | None = None) -> None:
    for subscription in state.subscriptions.values():
        for offer, _ in list(subscription.open.values()):
            if hosts is None or offer.host in hosts:
                close(state, subscription, offer.id, "rescinded", reason)


def total_demand(shapes: Sequence[Shape]) -> Amounts:
    parts = [demand(shape) for shape in shapes]
    return Amounts(*(sum(getattr(part, name) for part in parts) for name in Amounts.__struct_fields__))
