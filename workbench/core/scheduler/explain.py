"""Say why a lease waits, by the same tests that placement makes."""

from collections import Counter

from workbench.core.calendar.host_capacity import HostCapacity
from workbench.core.calendar.packed_resources import larger
from workbench.core.calendar.ports import taken_port
from workbench.core.calendar.timeline import Timeline
from workbench.core.scheduler import windows
from workbench.core.scheduler.host_search import Search
from workbench.core.scheduler.ledger import Ledger
from workbench.core.scheduler.placement import find_plan, shortest_slot_s
from workbench.core.scheduler.quotas import exceeded_quota
from workbench.core.scheduler.segment_plans import wanted_s
from workbench.model.constraints import allows, spread
from workbench.model.lease import FOREVER, PREPARING, Lease, Shape
from workbench.model.reasons import Reason
from workbench.model.wording import counted, listed

REASON_LIFE_S = 5


def host_obstacle(ledger: Ledger, lease: Lease, capacity: HostCapacity) -> Reason | None:
    """Why a node of the lease cannot start on this host now. Placement's own filters decide; this gives the words."""
    calendar, shape, host = ledger.calendar, lease.shape, capacity.host
    if exclusion := calendar.exclusion(shape, lease.role, capacity):
        return Reason("host_excluded", exclusion)
    own = lease.id in capacity.leases
    planned = calendar.planned_without(capacity, lease) if own else capacity.timeline
    end = ledger.now + shortest_slot_s(ledger, lease, ledger.now)
    verdict = Search(calendar, lease, [capacity], (lambda *_: (planned,)) if own else None).fit(
        capacity, ledger.now, end
    )
    if isinstance(verdict, str) and (window := windows.on_host(ledger, capacity, ledger.now, end)):
        if window.start <= ledger.now:
            return Reason("maintenance", f"closed for {windows.words(ledger, window)}")
        if verdict == "resources" and not shape.service and not capacity.shortfall(shape, lease.role, capacity.in_use):
            return Reason("maintenance", f"it would not end before {windows.words(ledger, window)}")
    if verdict == "host_unavailable":
        return Reason("host_unavailable", "host is " + (host.link if host.link != "up" else "draining"))
    if verdict == "port_taken":
        return Reason("port_taken", f"port {taken_port(capacity, lease)} is taken by another instance")
    if verdict == "resources" and (lacking := capacity.shortfall(shape, lease.role, 0)):
        return Reason("host_too_small", f"too small for {lacking}")
    for constraint in shape.constraints:
        if constraint.is_relative and not allows(constraint, capacity.fields, calendar.peers(lease)):
            return Reason("constraint", f"{constraint} leaves no place here beside its other tasks")
    if lease.saved_on and not ledger.settings.migration and all(slot.host != host.name for slot in lease.saved_on):
        return Reason("checkpoint_elsewhere", "its checkpoint is on another host, and migration is off")
    return _what_takes_the_room(ledger, lease, capacity, planned, end) if verdict == "resources" else None


def _what_takes_the_room(ledger: Ledger, lease: Lease, capacity: HostCapacity, planned: Timeline, end: int) -> Reason:
    shape, role, host, now = lease.shape, lease.role, capacity.host, ledger.now
    taken = larger(planned.at(now), capacity.held, capacity.guards)
    if lacking := capacity.shortfall(shape, role, taken):
        free = f"; free: {capacity.describe(role, taken)}" if shape.per_host else ""
        return Reason("resources", f"waiting for {lacking}{free}")
    if not shape.per_host and capacity.shortfall(shape, role, capacity.held + ledger.calendar.kept.get(capacity, 0)):
        return Reason("service_waiting", "a per-host service is waiting for room here")
    if capacity.shortfall(shape, role, larger(planned.at(now), capacity.in_use, capacity.guards)):
        causes = ["in use outside Workbench"] * (len(host.unknown_gpus) < len(host.foreign_gpus))
        causes += ["split by MIG or not answering nvidia-smi"] * bool(host.unknown_gpus)
        return Reason("gpus_unavailable", f"the GPUs that it needs are {', or '.join(causes)}")
    ahead = [other.id for other in capacity.leases.values() if other is not lease and _takes_more(other, now, end)]
    return Reason("booked_ahead", f"free now, but booked by lease {listed(ahead, 3)} before this would end")


def is_crowded_out(capacity: HostCapacity, shape: Shape, role: str) -> bool:
    """Whether the host's per-host services, which never end, leave too little for a node."""
    taken = sum(
        capacity.vector(slot, other.shape, other.role)
        for other in capacity.leases.values()
        if other.shape.per_host and other.has_started
        for slot in other.slots
    )
    return bool(taken and capacity.shortfall(shape, role, taken))


def _takes_more(lease: Lease, now: int, end: int) -> bool:
    return lease.will_suspend or lease.is_parked if lease.has_started else now <= lease.start < end


def obstacles(ledger: Ledger, lease: Lease) -> dict[Reason, list[str]]:
    """The hosts that cannot take a node now, by cause."""
    found: dict[Reason, list[str]] = {}
    for capacity in ledger.calendar.capacities_for(lease.shape).values():
        if obstacle := host_obstacle(ledger, lease, capacity):
            found.setdefault(obstacle, []).append(capacity.name)
    return found


def leases_in_the_way(ledger: Ledger, lease: Lease) -> list[Lease]:
    """Those that use up its role's quota, or else take what it lacks on the hosts that it is booked on or could use."""
    calendar, now = ledger.calendar, ledger.now
    end = now + wanted_s(ledger, lease, now)
    if exceeded_quota(ledger, lease, now, end):
        holding = (ledger.leases[lease_id] for lease_id in calendar.holds)
        return [other for other in holding if other.role == lease.role and other.shape.within is None]
    found: dict[int, Lease] = {}
    for capacity in calendar.claims.get(lease.id) or calendar.eligible(lease.shape, lease.role):
        obstacle = host_obstacle(ledger, lease, capacity)
        if obstacle is not None and obstacle.code in ("resources", "booked_ahead", "maintenance"):
            has_gpus = capacity.free(capacity.held, lease.role).gpus_milli >= lease.shape.gpus_milli
            for other in capacity.leases.values():
                is_earlier = other.start < (lease.start if lease.plan else end)
                matters = is_earlier if not other.has_started else obstacle.code == "resources"
                if matters and (has_gpus or any(slot.gpus for slot in other.slots)):
                    found[other.id] = other
    return list(found.values())


def hosts_with_room(ledger: Ledger, lease: Lease) -> list[str]:
    """Where a node could start now. None do if a quota is in the way, or if there is no room for all of the nodes."""
    shape, now = lease.shape, ledger.now
    if shape.within is not None and shape.within not in ledger.calendar.inner:
        return []
    if exceeded_quota(ledger, lease, now, now + wanted_s(ledger, lease, now)):
        return []
    capacities = [
        each for each in ledger.calendar.eligible(shape, lease.role) if not host_obstacle(ledger, lease, each)
    ]
    if shape.nodes > 1 and find_plan(ledger, lease, capacities, later=False) is None:
        return []
    return [capacity.name for capacity in sorted(capacities, key=lambda capacity: capacity.rank)]


def expected_start(ledger: Ledger, lease: Lease) -> int | None:
    """Its booking, or else the first time that has room now. Work ahead of it in the queue may take that."""
    if lease.plan:
        return lease.start
    if lease.paused:
        return None
    plan = find_plan(ledger, lease, ledger.calendar.eligible(lease.shape, lease.role), later=True)
    return None if plan is None else next(each.start for each in plan.segments if each.kind not in PREPARING)


def waiting_reason(ledger: Ledger, lease: Lease) -> Reason:
    """One line. Leases of one group share it for a few seconds, because a long queue is listed often."""
    if lease.why is not None:
        return lease.why
    shape_class, stamp = ledger.queue.class_of.get(lease.id), (ledger.calendar.layout, ledger.now // REASON_LIFE_S)
    if shape_class is None:
        return _summary(ledger, lease)
    if shape_class.reason is None or shape_class.reason[0] != stamp:
        shape_class.reason = stamp, _summary(ledger, lease)
    return shape_class.reason[1]


def _summary(ledger: Ledger, lease: Lease) -> Reason:
    shape, now = lease.shape, ledger.now
    if lease.phase == "transfer":
        return Reason("staging", "copying its files")
    if lease.phase is not None:
        return Reason("moving_checkpoint", "moving its checkpoint")
    if lease.is_guaranteed or (lease.plan and not shape.service and ledger.has_many_bookings):
        return Reason("booked", f"booked for {ledger.show_time(lease.start)}")
    if lease.not_before is not None and lease.not_before > now:
        return Reason("backing_off", f"backing off until {ledger.show_time(lease.not_before)}")
    if shape.within is not None and shape.within not in ledger.calendar.inner:
        return Reason("reservation", f"waiting for reservation {shape.within} to start")
    if quota := exceeded_quota(ledger, lease, now, now + wanted_s(ledger, lease, now)):
        return Reason("quota", quota)
    if not (eligible := ledger.calendar.eligible(shape, lease.role)):
        if not all(is_known_enough(capacity, shape) for capacity in ledger.calendar.capacities.values()):
            return Reason("connecting", "waiting for hosts to connect")
        return Reason("never_fits", str(never_fits(ledger, shape, lease.role) or "no host fits"))
    causes = Counter(filter(None, (host_obstacle(ledger, lease, capacity) for capacity in eligible)))
    ready = len(eligible) - causes.total()
    if not causes or ready >= shape.nodes:
        return Reason("priority", "waiting its turn in the queue")
    code, text = max(causes, key=lambda cause: (cause.code != "host_unavailable", causes[cause]))
    if code == "host_unavailable" and len(eligible) > 1:
        text = "no host that fits is up and undrained"
    return Reason(code, f"{text} ({ready} of {shape.nodes} hosts ready)" if shape.nodes > 1 else text)


def is_known_enough(capacity: HostCapacity, shape: Shape) -> bool:
    """Whether it can be said if the host is large enough. One with stated CPUs and memory may still turn up GPUs."""
    return capacity.host.is_measured and (not shape.gpus_milli or capacity.host.has_counted_gpus)


def never_fits(ledger: Ledger, shape: Shape, role: str) -> Reason | None:
    """Why no amount of waiting would help. None also while a host that might fit has never been measured."""
    calendar = ledger.calendar
    if shape.within is None and not shape.is_relative:  # The usual answer, found quickly.
        most, nodes = shape.nodes if shape.pack else 1, 0
        for capacity in calendar.eligible(shape, role):
            nodes += 0 if capacity.host.removed else capacity.count(shape, role, 0, most)
            if nodes >= shape.nodes:
                return None
    capacities = (
        calendar.capacities_for(shape).values()
        if shape.within is None
        else calendar.share_of(ledger.leases[shape.within])
    )
    allowed = [
        capacity
        for capacity in capacities
        if not calendar.exclusion(shape, role, capacity) and not capacity.host.removed
    ]
    if not all(is_known_enough(capacity, shape) for capacity in allowed):
        return None
    most = shape.nodes if shape.pack else 1
    hosts = [(capacity.fields, sum(slot.nodes for slot in capacity.take(shape, role, 0, most))) for capacity in allowed]
    nodes = sum(count for _, count in hosts)
    if nodes >= shape.nodes:
        if not shape.is_relative or spread(shape.constraints, (), [host for host in hosts if host[1]], shape.nodes):
            return None
        return Reason(
            "constraint", f"no {counted(shape.nodes, 'node')} can be placed under {listed(shape.constraints)}"
        )
    where = "" if shape.within is None else f" in reservation {shape.within}"
    if not allowed:
        causes = dict.fromkeys(
            calendar.exclusion(shape, role, capacity) or "leaving the cluster" for capacity in capacities
        )
        return Reason("host_excluded", f"no host{where} qualifies" + (f" ({'; '.join(causes)})" if causes else ""))
    if nodes:
        needs = counted(shape.nodes, "node")
        return Reason("too_few_hosts", f"it needs {needs}, and the hosts that fit{where} have room for {nodes}")
    lacking = dict.fromkeys(str(capacity.shortfall(shape, role, 0)) for capacity in allowed)
    largest = max(allowed, key=lambda capacity: _size_in_lacking_order(capacity, shape, role))
    has = f"the largest, {largest.name}, has {largest.describe(role)}"
    return Reason("host_too_small", f"no host{where} has {' and '.join(lacking)}; {has}")


def _size_in_lacking_order(capacity: HostCapacity, shape: Shape, role: str) -> tuple[float, ...]:
    free = capacity.free(0, role)
    pairs = ((free.gpus_milli, shape.gpus_milli), (free.cpus_milli, shape.cpus_milli), (free.mem_mb, shape.mem_mb))
    return tuple(sorted(has / needs for has, needs in pairs if needs))


def yield_warning(ledger: Ledger, lease: Lease) -> Reason | None:
    """What the owner of a running lease should know about its end."""
    if ledger.windows and lease.phase != "shutdown" and (window := windows.met_by(ledger, lease)):
        return Reason("maintenance", _meeting(ledger, lease, window))
    if lease.phase not in ("resume", "run"):
        return None
    is_planned = lease.will_suspend or lease.cut == "requeue"
    if not is_planned and (lease.cut is not None or lease.yield_at == FOREVER):
        return None
    saves = lease.will_suspend or (not is_planned and ledger.overheads.can_suspend(lease))
    fate = "requeued" if not saves else "suspended" if lease.preempt == "suspend" else "checkpointed"
    when = ledger.show_time(lease.run.end if is_planned else lease.yield_at)
    ends = lease.yield_at, *(each.end for each in lease.plan)
    is_window = any(x.start in ends and not set(x.hosts).isdisjoint(lease.hosts) for x in ledger.windows.values())
    purpose = "for maintenance" if is_window else "to make room for a booking"
    return Reason("will_yield", f"will be {fate} if it still runs at {when}, {purpose}")


def _meeting(ledger: Ledger, lease: Lease, window: Lease) -> str:
    words = windows.words(ledger, window)
    if lease.is_reservation:
        return f"starts no job on the hosts under {words}"
    if lease.shape.service:
        return f"moves to another host, if one has room, for {words}"
    if window.requeues:
        return f"will be requeued if it still runs at the start of {words}"
    return f"is not stopped for {words}, but its host may be restarted under it"
