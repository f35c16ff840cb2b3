"""Make room for a guaranteed lease: the fewest victims, the newest first, each as late as it can be."""

from collections.abc import Callable, Collection, Iterable
from itertools import combinations, islice

from workbench.core.calendar.host_capacity import HostCapacity
from workbench.core.calendar.timeline import Timeline
from workbench.core.scheduler.ledger import Ledger
from workbench.core.scheduler.replanning import apply_plan, displace_bookings, guarantees_of_others, needed_at
from workbench.core.scheduler.segment_plans import Plan, replan_parked, replan_run
from workbench.model.lease import Lease

Force = Callable[[Lease], bool]
"""Whether the asker may, and wants to, requeue a lease that is open-ended and chose no preempt mode."""
WorstCase = Callable[[HostCapacity], Timeline]
Fit = Callable[[WorstCase], Plan | None]
"""The guaranteed lease's plan, if the hosts' worst cases were as given."""

MOST_TRIALS = 300
"""Finding the smallest set is exponential, so the search for a better one than the greedy ones is bounded."""


def no_force(lease: Lease) -> bool:
    return False


def in_the_way(ledger: Ledger, capacities: Iterable[HostCapacity], start: int, end: int) -> list[Lease]:
    """The leases that may hold something of these spaces in a range and cannot simply be moved. Newest first."""
    calendar, found = ledger.calendar, {}
    for capacity in capacities:
        for lease in capacity.leases.values():
            if lease.is_guaranteed or lease.has_started or not lease.is_open_ended:
                until = lease.yield_at if calendar.may_go_on(lease) else lease.plan[-1].end
                if lease.start < end and until > start:
                    found[lease.id] = lease
    return sorted(found.values(), key=lambda lease: (-lease.order, -lease.id))


def may_preempt(ledger: Ledger, lease: Lease, force: Force) -> bool:
    if not ledger.settings.preemption or lease.phase == "shutdown":
        return False
    if lease.preempt != "never" and not lease.is_guaranteed:
        return lease.phase != "suspend" or lease.preempt == "suspend"
    return lease.is_open_ended and force(lease)


def notice_s(ledger: Ledger, lease: Lease) -> int:
    """How long before its resources are needed a victim has to hear of it."""
    if lease.phase not in ("resume", "run"):
        return max(0, lease.plan[0].end - ledger.now) if lease.phase == "suspend" else 0
    overheads = ledger.overheads
    ending = (
        overheads.suspend_s(lease, lease.slots)
        if overheads.can_suspend(lease)
        else overheads.shutdown_s(lease.shape.nodes)
    )
    return max(0, lease.run.start - ledger.now) + ending


def _can_yield_by(ledger: Ledger, lease: Lease, start: int) -> bool:
    if lease.phase not in ("resume", "run"):
        return start >= ledger.now + notice_s(ledger, lease)
    ends_by_itself = lease.duration_s is not None and lease.cut is None and not lease.will_suspend
    if ends_by_itself and start >= lease.run.end:
        return False  # Only its shutdown is in the way, and that is never preempted.
    in_time = start >= ledger.now + notice_s(ledger, lease)
    if ledger.overheads.worth_saving(lease, start - lease.run.start) and (in_time or not ledger.overheads.simulated):
        return in_time
    return start >= max(ledger.now, lease.run.start) + ledger.overheads.shutdown_s(lease.shape.nodes)


def worst_case_without(
    ledger: Ledger, victims: Collection[Lease], until: int, known: dict[object, Timeline]
) -> WorstCase:
    """As if the victims were gone, but for what those that are suspended in place keep until `until`."""
    calendar, ids = ledger.calendar, {victim.id for victim in victims}

    def worst_case(capacity: HostCapacity) -> Timeline:
        here = frozenset(ids & capacity.leases.keys())
        if not here:
            return calendar.worst_case(capacity, bookings=True)
        if (capacity, here) not in known:
            timeline = known[capacity, here] = calendar.build_worst_case(capacity, bookings=True, without=here)
            for victim in map(capacity.leases.__getitem__, here):
                if victim.has_started and victim.preempt == "suspend" and ledger.overheads.can_suspend(victim):
                    timeline.add(ledger.now, until, calendar.vectors(victim, victim.slots, parked=True)[capacity])
        return known[capacity, here]

    return worst_case


def preempt_for(
    ledger: Ledger, lease: Lease, capacities: Iterable[HostCapacity], start: int, end: int, fit: Fit, force: Force
) -> bool:
    """Book the lease at the cost of victims. If that cannot be done, nothing changes."""
    candidates = [
        other
        for other in in_the_way(ledger, capacities, start, end)
        if other is not lease and may_preempt(ledger, other, force) and _can_yield_by(ledger, other, start)
    ]
    while candidates:
        known: dict[object, Timeline] = {}

        def plan_without(victims: Collection[Lease], known: dict[object, Timeline] = known) -> Plan | None:
            return fit(worst_case_without(ledger, victims, end, known))

        if plan_without(candidates) is None:
            return False
        victims = _fewest(candidates, lambda victims: plan_without(victims) is not None)
        plan = plan_without(victims)
        assert plan is not None
        stubborn = _evict(ledger, lease, plan, victims)
        if stubborn is None:
            return True
        candidates.remove(stubborn)
    return False


def _fewest(candidates: list[Lease], suffice: Callable[[Collection[Lease]], bool]) -> list[Lease]:
    """`candidates` come newest first, and together they suffice."""
    age = {lease.id: rank for rank, lease in enumerate(candidates)}
    on_host: dict[str, list[Lease]] = {}
    for lease in candidates:
        for host in lease.hosts:
            on_host.setdefault(host, []).append(lease)
    # Where whole hosts are wanted, emptying those with the fewest leases beats taking the newest everywhere.
    by_host = list({lease.id: lease for leases in sorted(on_host.values(), key=len) for lease in leases}.values())
    best = min(
        (_needed_of(order, suffice) for order in (candidates, by_host)),
        key=lambda victims: (len(victims), sorted((age[victim.id] for victim in victims), reverse=True)),
    )
    for size in range(1, len(best)):
        for victims in islice(combinations(candidates, size), MOST_TRIALS if size > 1 else None):
            if suffice(victims):
                return list(victims)
        if size == 4:
            break
    return best


def _needed_of(order: list[Lease], suffice: Callable[[Collection[Lease]], bool]) -> list[Lease]:
    """The shortest start of `order` that suffices, less those in it that turn out not to be needed."""
    low, high = 0, len(order)
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if suffice(order[:middle]) else (middle + 1, high)
    victims = order[:low]
    for victim in reversed(victims[:-1]):
        if suffice(rest := [other for other in victims if other is not victim]):
            victims = rest
    return victims


def _evict(ledger: Ledger, lease: Lease, plan: Plan, victims: list[Lease]) -> Lease | None:
    """Book the plan and cut the victims around it. If one cannot be cut, undo it all and return that one."""
    before = {each: Plan(each.slots, each.plan, each.yield_at, each.cut) for each in (lease, *victims)}
    for victim in victims:
        ledger.calendar.unbook(victim)
    apply_plan(ledger, lease, plan)
    started = sorted((victim for victim in victims if victim.has_started), key=lambda v: (v.phase != "run", v.order))
    for victim in started:
        others = guarantees_of_others(ledger, victim)
        if victim.phase in ("suspend", "parked"):
            cut = replan_parked(ledger, victim, others)
        else:
            cut = replan_run(ledger, victim, needed_at(ledger, victim, others), others, to_the_limit=True)
        if cut is None:
            for each, former in before.items():
                apply_plan(ledger, each, former)
            return victim
        apply_plan(ledger, victim, cut)
    for victim in victims:
        if not victim.has_started:
            ledger.displace(victim)
    for each in (lease, *started):
        displace_bookings(ledger, ledger.calendar.claims[each.id])
    ledger.victims += started
    ledger.needs_replan = True
    return None
