"""The one record of which resources are taken on which host, over time."""

from collections.abc import Callable, Container, Iterable, Mapping

from workbench.core.calendar.fair_share import Shares
from workbench.core.calendar.host_capacity import CPUS, HostCapacity
from workbench.core.calendar.packed_resources import guard_bits, lane_of
from workbench.core.calendar.timeline import Timeline
from workbench.model.cluster import Amounts, Partition
from workbench.model.constraints import Fields, allows
from workbench.model.host import Host, Inventory
from workbench.model.lease import FOREVER, HORIZON, PREPARING, Lease, Shape, Slot, node_slots

Claim = tuple[int, int, int]
"""Start, end and vector."""


class Calendar:
    def __init__(self, shares: Shares) -> None:
        self.shares = shares
        self.now = 0
        self.steps = 0
        """The work that searches have done in this round."""
        self.packs = True
        """Whether placement fills hosts, or spreads over them."""
        self.siblings: Callable[[Lease], Iterable[Lease]] = lambda lease: ()
        """The leases that its relative constraints count."""
        self.capacities: dict[str, HostCapacity] = {}
        self.inner: dict[int, dict[str, HostCapacity]] = {}
        """For each active reservation, its share of each of its hosts."""
        self.partitions: Mapping[str, Partition] = {}
        self.claims: dict[int, dict[HostCapacity, list[Claim]]] = {}
        self.all_cpus = Timeline(0, guard_bits(1), 0)
        """The CPUs of all hosts as one pool: a quick bound that spares most searches of them one by one."""
        self._cpus_counted: dict[str, int] = {}
        self._cpu_claims: dict[int, list[Claim]] = {}
        self.holds: dict[int, dict[HostCapacity, int]] = {}
        self.freed: dict[HostCapacity, None] = {}
        """The hosts that gained room since the last pass, in order."""
        self.kept: dict[HostCapacity, int] = {}
        """What per-host services wait for. Jobs leave that much alone, so that room adds up as it comes free."""
        self.with_room: dict[HostCapacity, None] = {}
        self.layout = 0
        """Goes up when hosts come, go or change, so that whatever was worked out from them is done again."""
        self._eligible: dict[tuple[Shape, str], dict[HostCapacity, None]] = {}

    # Hosts

    def set_host(self, host: Host) -> None:
        """Add a host, or rebuild its space after its resources changed."""
        old = self.capacities.get(host.name)
        rank = old.rank if old else max((capacity.rank for capacity in self.capacities.values()), default=-1) + 1
        inventory = host.inventory()
        leases = list(old.leases.values()) if old else []
        holding = {lease.id for lease in leases if lease.id in self.holds}
        for lease in leases:
            self.unbook(lease)
            self.release_resources(lease)
        if old:
            self._forget(old)
        # Never less than before, since work that started on a host stays there when the host shrinks.
        self._count_at_least(host.name, inventory.cpus_milli)
        self._open(self.capacities, HostCapacity(host, inventory, host.config.reserved, rank, self.now))
        for lease in leases:
            self.book(lease)
            if lease.id in holding:
                self.hold(lease)
        self.allow_for_shrunken_hosts([self.capacities[host.name]])

    def allow_for_shrunken_hosts(self, capacities: Iterable[HostCapacity]) -> None:
        """What leases take beyond a host's size, or of its new reserve, must not come out of the other hosts' CPUs."""
        for capacity in capacities:
            if capacity.leases:
                reserved = sum(pool.cpus_milli for pool in capacity.host.config.reserved.values())
                planned = lane_of(capacity.timeline.peak(self.now, FOREVER), CPUS)
                self._count_at_least(capacity.name, planned + reserved)

    def _count_at_least(self, host: str, cpus_milli: int) -> None:
        more = max(0, cpus_milli - self._cpus_counted.setdefault(host, 0))
        self._cpus_counted[host] += more
        self.all_cpus.capacity += more

    def remove_host(self, name: str) -> None:
        self._forget(self.capacities.pop(name))
        self.all_cpus.capacity -= self._cpus_counted.pop(name)

    def open_reservation(self, lease: Lease) -> None:
        capacities = self.inner[lease.id] = {}
        for capacity in self.share_of(lease):
            self._open(capacities, capacity)

    def share_of(self, lease: Lease) -> list[HostCapacity]:
        """Empty capacities of the size of a reservation's slots, for the jobs that are submitted into it."""
        capacities = []
        for name in lease.hosts:
            outer, slots = self.capacities[name], [slot for slot in lease.slots if slot.host == name]
            charges = slots if lease.has_started else [outer.charge(slot, lease.shape) for slot in slots]
            shares = [share for slot in slots for share in slot.gpus]
            inventory = Inventory(
                sum(charge.cpus_milli for charge in charges),
                sum(charge.mem_mb for charge in charges),
                tuple(gpu for gpu in outer.inventory.gpus if any(share.id == gpu.id for share in shares)),
                outer.inventory.attributes,
            )
            capacities.append(HostCapacity(outer.host, inventory, {}, outer.rank, self.now))
            capacities[-1].narrow_gpus(shares)
        return capacities

    def close_reservation(self, lease: Lease) -> None:
        for capacity in self.inner.pop(lease.id, {}).values():
            self._forget(capacity)

    def capacities_for(self, shape: Shape) -> dict[str, HostCapacity]:
        return self.capacities if shape.within is None else self.inner.get(shape.within, {})

    def exclusion(self, shape: Shape, role: str, capacity: HostCapacity) -> str | None:
        """Why a request may not use a host at all, however empty."""
        if shape.delegated != capacity.host.config.delegated:
            return "not in that partition" if shape.delegated else "run by another scheduler"
        if shape.hosts and capacity.name not in shape.hosts:
            return "not among the hosts asked for"
        if capacity.name in shape.exclude:
            return "excluded by name"
        if capacity.name in shape.avoid:
            return "the job has failed there"
        for constraint in shape.constraints:
            if not allows(constraint, capacity.fields):
                if (constraint.field, constraint.operator) == ("container", "HAS"):
                    return f"has no {(constraint.value or '').replace('|', ' or ')} to run the image"
                return f"fails the constraint {constraint}"
        if shape.partition is not None and shape.within is None:
            partition = self.partitions.get(shape.partition)
            if partition is None or capacity.name not in partition.hosts:
                return f"not in partition {shape.partition}"
        if shape.exclusive and shape.within is None and self.shares.has_quota(role):
            whole = capacity.free(0, role)
            all_nodes = Amounts(
                whole.cpus_milli * shape.nodes, whole.mem_mb * shape.nodes, whole.gpus_milli * shape.nodes
            )
            if excess := self.shares.excess(role, Amounts(), all_nodes):
                return f"too large to take whole, since {excess}"
        return None

    def eligible(self, shape: Shape, role: str) -> dict[HostCapacity, None]:
        """The hosts that could hold a node of this shape if they were empty, whether or not they answer."""
        found = self._eligible.get((shape, role))
        if found is None:
            self.steps += len(self.capacities)
            if len(self._eligible) > 4096:
                self._eligible.clear()
            found = self._eligible[shape, role] = {
                capacity: None
                for capacity in self.capacities_for(shape).values()
                if not self.exclusion(shape, role, capacity) and capacity.count(shape, role, 0, 1)
            }
        return found

    def peers(self, lease: Lease) -> list[Fields]:
        """The host of each node that the rest of the lease's job has placed, oldest first."""
        capacities = self.capacities_for(lease.shape)
        others = (other for other in self.siblings(lease) if other is not lease and other.plan)
        return [capacities[slot.host].fields for other in others for slot in node_slots(other.slots)]

    def layout_changed(self) -> None:
        self.layout += 1
        self._eligible.clear()

    def _open(self, capacities: dict[str, HostCapacity], capacity: HostCapacity) -> None:
        capacities[capacity.name] = capacity
        self.with_room[capacity] = self.freed[capacity] = None
        self.layout_changed()

    def _forget(self, capacity: HostCapacity) -> None:
        self.with_room.pop(capacity, None)
        self.freed.pop(capacity, None)
        self.kept.pop(capacity, None)
        self.layout_changed()

    # Plans

    def vectors(self, lease: Lease, slots: Iterable[Slot], *, parked: bool = False) -> dict[HostCapacity, int]:
        capacities, shape, role = self.capacities_for(lease.shape), lease.shape, lease.role
        vectors: dict[HostCapacity, int] = {}
        for slot in slots:
            capacity = capacities[slot.host]
            vectors[capacity] = vectors.get(capacity, 0) + capacity.vector(slot, shape, role, parked=parked)
        return vectors

    def book(self, lease: Lease) -> None:
        """Write a lease's plan into the timelines. It is the caller who checks that it fits."""
        ranges: list[tuple[int, int, bool]] = []
        resumes = False
        for segment in lease.plan:
            if segment.kind not in PREPARING:
                parked = segment.kind == "parked" or lease.parked_at_end
                start = ranges.pop()[0] if ranges and ranges[-1][2] == parked else segment.start
                ranges.append((start, segment.end, parked))
                resumes |= parked
        kept = self.vectors(lease, lease.slots, parked=True) if resumes else {}
        is_guarantee = resumes or (lease.is_guaranteed and not lease.has_started)
        claims, now, is_open_ended = self.claims.setdefault(lease.id, {}), self.now, lease.is_open_ended
        for capacity, vector in self.vectors(lease, lease.slots).items():
            timeline = capacity.timeline
            timeline.forget_before(now)
            own = claims[capacity] = []
            for start, end, parked in ranges:
                own.append((start, end, kept[capacity] if parked else vector))
                timeline.add(start, end, own[-1][2])
            capacity.leases[lease.id] = lease
            if capacity.worst_cases:
                capacity.worst_cases.clear()
            if is_guarantee:
                capacity.guarantees.add(lease.id)
            if is_open_ended:
                capacity.open_ended.add(lease.id)
        if lease.shape.within is None:
            cpus = sum([slot.cpus_milli for slot in lease.slots])
            self.all_cpus.forget_before(now)
            own = self._cpu_claims[lease.id] = []
            for start, end, parked in ranges:
                if not parked:
                    own.append((start, end, cpus))
                    self.all_cpus.add(start, end, cpus)

    def unbook(self, lease: Lease) -> None:
        claimed = self.claims.pop(lease.id, None)
        if claimed is None:
            return
        for capacity, claims in claimed.items():
            for start, end, vector in claims:
                capacity.timeline.add(start, end, -vector)
            del capacity.leases[lease.id]
            if capacity.worst_cases or capacity.guarantees or capacity.open_ended:
                capacity.worst_cases.clear()
                capacity.guarantees.discard(lease.id)
                capacity.open_ended.discard(lease.id)
            self.freed[capacity] = None
        for start, end, cpus in self._cpu_claims.pop(lease.id, ()):
            self.all_cpus.add(start, end, -cpus)

    def cut_short(self, lease: Lease, end: int) -> None:
        """Give back what lies after `end` of a running lease's one claim on each host."""
        for capacity, claims in self.claims[lease.id].items():
            self._end_claim(capacity.timeline, claims, end)
            capacity.worst_cases.clear()
            self.freed[capacity] = None
        if lease.shape.within is None:
            self._end_claim(self.all_cpus, self._cpu_claims[lease.id], end)

    def _end_claim(self, timeline: Timeline, claims: list[Claim], end: int) -> None:
        ((start, planned_end, vector),) = claims
        timeline.forget_before(self.now)
        timeline.add(end, planned_end, -vector)
        claims[0] = start, end, vector

    def earliest_start_bound(self, lease: Lease, start: int, length: int) -> int:
        """No plan of this length can start earlier, since the cluster as a whole lacks the CPUs."""
        shape = lease.shape
        if shape.within is not None or shape.exclusive or not shape.cpus_milli:
            return start
        own = self._cpu_claims.get(lease.id)  # Where its own claim begins, it has the CPUs.
        free_from = max(start, own[0][0]) if own else FOREVER
        return self.all_cpus.first_fit(shape.cpus_milli * shape.nodes, start, length, free_from)

    def mark_started(self, lease: Lease) -> None:
        """A booking that begins as planned keeps its claims, but counts differently in worst cases."""
        for capacity in self.claims[lease.id]:
            capacity.worst_cases.clear()
            if lease.is_guaranteed:
                capacity.guarantees.discard(lease.id)

    def worst_case(self, capacity: HostCapacity, *, bookings: bool = False) -> Timeline:
        """If open-ended work goes on until it has to yield. It caches `build_worst_case`."""
        if bookings and not capacity.open_ended:
            return capacity.timeline
        found = capacity.worst_cases.get(bookings)
        if found is None:
            found = capacity.worst_cases[bookings] = self.build_worst_case(capacity, bookings=bookings)
        return found

    def build_worst_case(self, capacity: HostCapacity, *, bookings: bool, without: Container[int] = ()) -> Timeline:
        """Best-effort bookings count only with `bookings`, and then only those with a time limit."""
        timeline = Timeline(capacity.total, capacity.guards, self.now)
        for lease in capacity.leases.values():
            movable = not lease.is_guaranteed and not lease.has_started
            if lease.id in without or (movable and (lease.is_open_ended or not bookings)):
                continue
            claims = self.claims[lease.id][capacity]
            for claim in claims:
                timeline.add(*claim)
            if self.may_go_on(lease):
                timeline.add(claims[-1][1], lease.yield_at, claims[-1][2])
        return timeline

    def planned_without(self, capacity: HostCapacity, *leases: Lease) -> Timeline:
        timeline = Timeline(capacity.total, capacity.guards, self.now)
        timeline.times, timeline.used = capacity.timeline.times[:], capacity.timeline.used[:]
        for lease in leases:
            for start, end, vector in self.claims.get(lease.id, {}).get(capacity, ()):
                timeline.add(start, end, -vector)
        return timeline

    @staticmethod
    def may_go_on(lease: Lease) -> bool:
        """Whether the end of its plan is only an assumption."""
        ends_freely = lease.cut is None and lease.plan[-1].kind == "shutdown" and lease.phase != "shutdown"
        return lease.is_open_ended and ends_freely

    # What is really in use

    def hold(self, lease: Lease) -> None:
        self.release_resources(lease)
        holds = self.holds[lease.id] = self.vectors(lease, lease.slots, parked=lease.is_parked)
        for capacity, vector in holds.items():
            capacity.held += vector
            if not capacity.has_room:
                self.with_room.pop(capacity, None)

    def release_resources(self, lease: Lease) -> None:
        for capacity, vector in self.holds.pop(lease.id, {}).items():
            capacity.held -= vector
            self.freed[capacity] = None
            if capacity.has_room:
                self.with_room[capacity] = None

    def keep_room_for(self, lease: Lease) -> None:
        for capacity in self.eligible(lease.shape, lease.role):
            (slot,) = capacity.take(lease.shape, lease.role, 0, 1)
            self.kept[capacity] = self.kept.get(capacity, 0) + capacity.vector(slot, lease.shape, lease.role)

    def can_hold(self, lease: Lease) -> bool:
        own = self.holds.get(lease.id, {})
        return all(
            capacity.timeline.fits(
                vector, capacity.held - own[capacity] if own else capacity.in_use if lease.job else capacity.held
            )
            for capacity, vector in self.vectors(lease, lease.slots).items()
        )

    def charge(self, lease: Lease, slots: Iterable[Slot]) -> Amounts:
        capacities = self.capacities_for(lease.shape)
        cpus = mem = gpus = 0
        if not lease.shape.exclusive and not lease.shape.gpus_milli and not lease.offered:
            return Amounts(lease.shape.cpus_milli * lease.shape.nodes, lease.shape.mem_mb * lease.shape.nodes)
        for slot in slots:
            each = capacities[slot.host].charge(slot, lease.shape)
            cpus, mem, gpus = cpus + each.cpus_milli, mem + each.mem_mb, gpus + each.gpus_milli
        return Amounts(cpus, mem, gpus)

    def free_until(self, capacity: HostCapacity) -> int | None:
        """When a booking next takes some of what is free now."""
        rise = capacity.timeline.next_rise(self.now)
        return None if rise >= HORIZON else rise
