"""The one record of which resources are taken on which host, over time."""

from collections.abc import Callable, Container, Iterable, Mapping

from workbench.core.calendar.fair_share import Shares
from workbench.core.calendar.host_capacity import CPUS, Space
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
        self.siblings: Callable[[Lease], Iterable[Lease]] = lambda lease: ()
        """The leases that its relative constraints count."""
        self.spaces: dict[str, Space] = {}
        self.inner: dict[int, dict[str, Space]] = {}
        """For each active reservation, its share of each of its hosts."""
        self.partitions: Mapping[str, Partition] = {}
        self.claims: dict[int, dict[Space, list[Claim]]] = {}
        self.all_cpus = Timeline(0, guard_bits(1), 0)
        """The CPUs of all hosts as one pool: a quick bound that spares most searches of them one by one."""
        self._cpus_counted: dict[str, int] = {}
        self._cpu_claims: dict[int, list[Claim]] = {}
        self.holds: dict[int, dict[Space, int]] = {}
        self.freed: dict[Space, None] = {}
        """The spaces that gained room since the last pass, in order."""
        self.kept: dict[Space, int] = {}
        """What per-host services wait for. Jobs leave that much alone, so that room adds up as it comes free."""
        self.with_room: dict[Space, None] = {}
        self.layout = 0
        """Goes up when hosts come, go or change, so that whatever was worked out from them is done again."""
        self._eligible: dict[tuple[Shape, str], dict[Space, None]] = {}

    # Hosts

    def set_host(self, host: Host) -> None:
        """Add a host, or rebuild its space after its resources changed."""
        old = self.spaces.get(host.name)
        rank = old.rank if old else max((space.rank for space in self.spaces.values()), default=-1) + 1
        inventory = host.inventory()
        leases = list(old.leases.values()) if old else []
        holding = {lease.id for lease in leases if lease.id in self.holds}
        for lease in leases:
            self.unbook(lease)
            self.let_go(lease)
        if old:
            self._forget(old)
        # Never less than before, since work that started on a host stays there when the host shrinks.
        self._count_at_least(host.name, inventory.cpus_milli)
        self._open(self.spaces, Space(host, inventory, host.config.reserved, rank, self.now))
        for lease in leases:
            self.book(lease)
            if lease.id in holding:
                self.hold(lease)

    def allow_for_shrunken_hosts(self) -> None:
        """After a restart. What stored leases take beyond a host's size must not come out of the other hosts' CPUs."""
        for space in self.spaces.values():
            if space.leases:
                reserved = sum(pool.cpus_milli for pool in space.host.config.reserved.values())
                planned = lane_of(space.timeline.peak(self.now, FOREVER), CPUS)
                self._count_at_least(space.name, planned + reserved)

    def _count_at_least(self, host: str, cpus_milli: int) -> None:
        more = max(0, cpus_milli - self._cpus_counted.setdefault(host, 0))
        self._cpus_counted[host] += more
        self.all_cpus.capacity += more

    def remove_host(self, name: str) -> None:
        self._forget(self.spaces.pop(name))
        self.all_cpus.capacity -= self._cpus_counted.pop(name)

    def open_reservation(self, lease: Lease) -> None:
        spaces = self.inner[lease.id] = {}
        for space in self.share_of(lease):
            self._open(spaces, space)

    def share_of(self, lease: Lease) -> list[Space]:
        """Empty spaces of the size of a reservation's slots, for the jobs that are submitted into it."""
        spaces = []
        for name in lease.hosts:
            outer, slots = self.spaces[name], [slot for slot in lease.slots if slot.host == name]
            charges = slots if lease.has_started else [outer.charge(slot, lease.shape) for slot in slots]
            shares = [share for slot in slots for share in slot.gpus]
            inventory = Inventory(
                sum(charge.cpus_milli for charge in charges),
                sum(charge.mem_mb for charge in charges),
                tuple(gpu for gpu in outer.inventory.gpus if any(share.id == gpu.id for share in shares)),
                outer.inventory.attributes,
            )
            spaces.append(Space(outer.host, inventory, {}, outer.rank, self.now))
            spaces[-1].narrow_gpus(shares)
        return spaces

    def close_reservation(self, lease: Lease) -> None:
        for space in self.inner.pop(lease.id, {}).values():
            self._forget(space)

    def spaces_of(self, shape: Shape) -> dict[str, Space]:
        return self.spaces if shape.within is None else self.inner.get(shape.within, {})

    def exclusion(self, shape: Shape, role: str, space: Space) -> str | None:
        """Why a request may not use a host at all, however empty."""
        if shape.delegated != space.host.config.delegated:
            return "not in that partition" if shape.delegated else "run by another scheduler"
        if shape.hosts and space.name not in shape.hosts:
            return "not among the hosts asked for"
        if space.name in shape.exclude:
            return "excluded by name"
        if space.name in shape.avoid:
            return "the job has failed there"
        for constraint in shape.constraints:
            if not allows(constraint, space.fields):
                return f"fails the constraint {constraint}"
        if shape.partition is not None and shape.within is None:
            partition = self.partitions.get(shape.partition)
            if partition is None or space.name not in partition.hosts:
                return f"not in partition {shape.partition}"
        if shape.exclusive and shape.within is None and self.shares.is_capped(role):
            whole = space.free(0, role)
            all_nodes = Amounts(
                whole.cpus_milli * shape.nodes, whole.mem_mb * shape.nodes, whole.gpus_milli * shape.nodes
            )
            if excess := self.shares.excess(role, Amounts(), all_nodes):
                return f"too large to take whole, since {excess}"
        return None

    def eligible(self, shape: Shape, role: str) -> dict[Space, None]:
        """The spaces that could hold a node of this shape if they were empty, whether or not they answer."""
        found = self._eligible.get((shape, role))
        if found is None:
            if len(self._eligible) > 4096:
                self._eligible.clear()
            found = self._eligible[shape, role] = {
                space: None
                for space in self.spaces_of(shape).values()
                if not self.exclusion(shape, role, space) and space.count(shape, role, 0, 1)
            }
        return found

    def peers(self, lease: Lease) -> list[Fields]:
        """The host of each node that the rest of the lease's job has placed, oldest first."""
        spaces = self.spaces_of(lease.shape)
        others = (other for other in self.siblings(lease) if other is not lease and other.plan)
        return [spaces[slot.host].fields for other in others for slot in node_slots(other.slots)]

    def layout_changed(self) -> None:
        self.layout += 1
        self._eligible.clear()

    def _open(self, spaces: dict[str, Space], space: Space) -> None:
        spaces[space.name] = space
        self.with_room[space] = self.freed[space] = None
        self.layout_changed()

    def _forget(self, space: Space) -> None:
        self.with_room.pop(space, None)
        self.freed.pop(space, None)
        self.kept.pop(space, None)
        self.layout_changed()

    # Plans

    def vectors(self, lease: Lease, slots: Iterable[Slot], *, parked: bool = False) -> dict[Space, int]:
        spaces, shape, role = self.spaces_of(lease.shape), lease.shape, lease.role
        vectors: dict[Space, int] = {}
        for slot in slots:
            space = spaces[slot.host]
            vectors[space] = vectors.get(space, 0) + space.vector(slot, shape, role, parked=parked)
        return vectors

    def book(self, lease: Lease) -> None:
        """Write a lease's plan into the timelines. It is the caller who checks that it fits."""
        ranges: list[tuple[int, int, bool]] = []
        for segment in lease.plan:
            if segment.kind not in PREPARING:
                parked = segment.kind == "parked" or lease.parked_at_end
                joins = bool(ranges) and ranges[-1][2] == parked
                ranges.append((ranges.pop()[0] if joins else segment.start, segment.end, parked))
        resumes = any(parked for _, _, parked in ranges)
        kept = self.vectors(lease, lease.slots, parked=True) if resumes else {}
        is_promise = resumes or (lease.is_firm and not lease.has_started)
        claims, now, is_open_ended = self.claims.setdefault(lease.id, {}), self.now, lease.is_open_ended
        for space, vector in self.vectors(lease, lease.slots).items():
            timeline = space.timeline
            timeline.forget_before(now)
            own = claims[space] = []
            for start, end, parked in ranges:
                own.append((start, end, kept[space] if parked else vector))
                timeline.add(start, end, own[-1][2])
            space.leases[lease.id] = lease
            if space.outlooks:
                space.outlooks.clear()
            if is_promise:
                space.promises.add(lease.id)
            if is_open_ended:
                space.open_ended.add(lease.id)
        if lease.shape.within is None:
            cpus = sum([slot.cpus_milli for slot in lease.slots])
            self._cpu_claims[lease.id] = [(start, end, cpus) for start, end, parked in ranges if not parked]
            self.all_cpus.forget_before(now)
            self._count_cpus(lease, 1)

    def unbook(self, lease: Lease) -> None:
        claimed = self.claims.pop(lease.id, None)
        if claimed is None:
            return
        for space, claims in claimed.items():
            for start, end, vector in claims:
                space.timeline.add(start, end, -vector)
            del space.leases[lease.id]
            if space.outlooks or space.promises or space.open_ended:
                space.outlooks.clear()
                space.promises.discard(lease.id)
                space.open_ended.discard(lease.id)
            self.freed[space] = None
        self._count_cpus(lease, -1)
        self._cpu_claims.pop(lease.id, None)

    def cut_short(self, lease: Lease, end: int) -> None:
        """Give back what lies after `end` of a running lease's one claim on each space."""
        for space, claims in self.claims[lease.id].items():
            self._end_claim(space.timeline, claims, end)
            space.outlooks.clear()
            self.freed[space] = None
        if lease.shape.within is None:
            self._end_claim(self.all_cpus, self._cpu_claims[lease.id], end)

    def _end_claim(self, timeline: Timeline, claims: list[Claim], end: int) -> None:
        ((start, planned_end, vector),) = claims
        timeline.forget_before(self.now)
        timeline.add(end, planned_end, -vector)
        claims[0] = start, end, vector

    def _count_cpus(self, lease: Lease, sign: int) -> None:
        for start, end, cpus in self._cpu_claims.get(lease.id, ()):
            self.all_cpus.add(start, end, sign * cpus)

    def soonest_conceivable(self, lease: Lease, start: int, length: int) -> int:
        """No plan of this length can start earlier, since the cluster as a whole lacks the CPUs."""
        shape = lease.shape
        if shape.within is not None or shape.exclusive:
            return start
        if lease.id not in self._cpu_claims:
            return self.all_cpus.first_fit(shape.cpus_milli * shape.nodes, start, length)
        self._count_cpus(lease, -1)
        soonest = self.all_cpus.first_fit(shape.cpus_milli * shape.nodes, start, length)
        self._count_cpus(lease, 1)
        return soonest

    def mark_started(self, lease: Lease) -> None:
        """A booking that begins as planned keeps its claims, but counts differently in outlooks."""
        for space in self.claims[lease.id]:
            space.outlooks.clear()
            if lease.is_firm:
                space.promises.discard(lease.id)

    def outlook(self, space: Space, *, bookings: bool = False) -> Timeline:
        """The worst case: open-ended work goes on until it has to yield. See `worst_case`."""
        if bookings and not space.open_ended:
            return space.timeline
        found = space.outlooks.get(bookings)
        if found is None:
            found = space.outlooks[bookings] = self.worst_case(space, bookings=bookings)
        return found

    def worst_case(self, space: Space, *, bookings: bool, without: Container[int] = ()) -> Timeline:
        """Best-effort bookings count only with `bookings`, and then only those with a time limit."""
        timeline = Timeline(space.capacity, space.guards, self.now)
        for lease in space.leases.values():
            movable = not lease.is_firm and not lease.has_started
            if lease.id in without or (movable and (lease.is_open_ended or not bookings)):
                continue
            claims = self.claims[lease.id][space]
            for claim in claims:
                timeline.add(*claim)
            if self.may_go_on(lease):
                timeline.add(claims[-1][1], lease.yield_at, claims[-1][2])
        return timeline

    def planned_without(self, space: Space, lease: Lease) -> Timeline:
        timeline = Timeline(space.capacity, space.guards, self.now)
        timeline.times, timeline.used = space.timeline.times[:], space.timeline.used[:]
        for start, end, vector in self.claims.get(lease.id, {}).get(space, ()):
            timeline.add(start, end, -vector)
        return timeline

    @staticmethod
    def may_go_on(lease: Lease) -> bool:
        """Whether the end of its plan is only an assumption."""
        ends_freely = lease.cut is None and lease.plan[-1].kind == "shutdown" and lease.phase != "shutdown"
        return lease.is_open_ended and ends_freely

    # What is really in use

    def hold(self, lease: Lease) -> None:
        self.let_go(lease)
        holds = self.holds[lease.id] = self.vectors(lease, lease.slots, parked=lease.is_parked)
        for space, vector in holds.items():
            space.held += vector
            if not space.has_room:
                self.with_room.pop(space, None)

    def let_go(self, lease: Lease) -> None:
        for space, vector in self.holds.pop(lease.id, {}).items():
            space.held -= vector
            self.freed[space] = None
            if space.has_room:
                self.with_room[space] = None

    def keep_room_for(self, lease: Lease) -> None:
        for space in self.eligible(lease.shape, lease.role):
            (slot,) = space.take(lease.shape, lease.role, 0, 1)
            self.kept[space] = self.kept.get(space, 0) + space.vector(slot, lease.shape, lease.role)

    def can_hold(self, lease: Lease) -> bool:
        own = self.holds.get(lease.id, {})
        return all(
            space.timeline.fits(vector, space.held - own[space] if own else space.in_use if lease.job else space.held)
            for space, vector in self.vectors(lease, lease.slots).items()
        )

    def charge(self, lease: Lease, slots: Iterable[Slot]) -> Amounts:
        spaces = self.spaces_of(lease.shape)
        cpus = mem = gpus = 0
        if not lease.shape.exclusive and not lease.shape.gpus_milli and not lease.offered:
            return Amounts(lease.shape.cpus_milli * lease.shape.nodes, lease.shape.mem_mb * lease.shape.nodes)
        for slot in slots:
            each = spaces[slot.host].charge(slot, lease.shape)
            cpus, mem, gpus = cpus + each.cpus_milli, mem + each.mem_mb, gpus + each.gpus_milli
        return Amounts(cpus, mem, gpus)

    def free_until(self, space: Space) -> int | None:
        """When a booking next takes some of what is free now."""
        rise = space.timeline.next_rise(self.now)
        return None if rise >= HORIZON else rise
