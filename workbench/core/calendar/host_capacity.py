"""The capacity of one host, or of a reservation's share of it, and how a lease's nodes fit into it."""

from collections.abc import Mapping

from workbench.core.calendar.packed_resources import (
    LANE_BITS,
    LANE_MAX,
    guard_bits,
    in_lane,
    lane_of,
    larger,
    remainder,
)
from workbench.core.calendar.timeline import Timeline
from workbench.model.cluster import Amounts
from workbench.model.constraints import fields_of
from workbench.model.host import Gpu, Host, Inventory
from workbench.model.lease import WHOLE_GPU, GpuShare, Lease, Shape, Slot
from workbench.model.wording import amount, size

CPUS, MEM, SEATS = 0, 1, 2
ALL_SEATS = 1 << 30
"""Ordinary work takes one seat and exclusive work takes them all, so exclusiveness is counted like the rest."""
ONE_SEAT = in_lane(SEATS, 1)


class HostCapacity:
    """Lanes: CPUs, memory and seats; two for each role's pool; share and memory for each GPU; one for each counter."""

    def __init__(self, host: Host, inventory: Inventory, reserved: Mapping[str, Amounts], rank: int, now: int) -> None:
        self.host = host
        self.name = host.name
        self.rank = rank
        self.inventory = inventory
        self.fields = fields_of(host.name, inventory.attributes, host.config.numeric_attributes)
        self.pool_lanes: dict[str, int] = {}
        self.gpu_lanes: dict[str, int] = {}
        self.gpu_roles: dict[str, str] = {}
        self.counter_lanes: dict[str, int] = {}
        lanes = self._lay_out_lanes(reserved)
        self.total = sum(in_lane(lane, value) for lane, value in enumerate(lanes))
        self._cpus, self._mem_mb = lanes[CPUS], lanes[MEM]
        self.guards = guard_bits(len(lanes))
        self._each_gpu = sum(in_lane(lane, 1) for lane in self.gpu_lanes.values())
        self.timeline = Timeline(self.total, self.guards, now)
        self.held = 0
        """What is really in use. Work that outlasts its plan stays in here, so nothing starts on top of it."""
        self.foreign = 0
        """What others use outside Workbench, and is therefore not offered."""
        self.bar_foreign_gpus()
        self.leases: dict[int, Lease] = {}
        self.guarantees: set[int] = set()
        """The leases that will take more of it later, and cannot be moved to make room."""
        self.open_ended: set[int] = set()
        self.worst_cases: dict[bool, Timeline] = {}
        self.packing_order: tuple[int, tuple[int, ...]] = -1, ()
        """A cache, with the `held` that it is for."""

    def _lay_out_lanes(self, reserved: Mapping[str, Amounts]) -> list[int]:
        lanes = [self.inventory.cpus_milli, self.inventory.mem_mb, ALL_SEATS]
        unreserved_gpus = list(self.inventory.gpus)
        for role, pool in reserved.items():
            self.pool_lanes[role] = len(lanes)
            lanes += [min(pool.cpus_milli, lanes[CPUS]), min(pool.mem_mb, lanes[MEM])]
            lanes[CPUS] -= lanes[-2]
            lanes[MEM] -= lanes[-1]
            for _ in range(min(-(-pool.gpus_milli // WHOLE_GPU), len(unreserved_gpus))):
                self.gpu_roles[unreserved_gpus.pop().id] = role
        for gpu in self.inventory.gpus:
            self.gpu_lanes[gpu.id] = len(lanes)
            # A card that is sold as 24 GB reports a little less, such as 24,564 MiB.
            lanes += [WHOLE_GPU, max(gpu.mem_mb, round(gpu.mem_mb / 1024) * 1024)]
        for name, total in self.inventory.counters.items():
            self.counter_lanes[name] = len(lanes)
            lanes.append(total)
        return lanes

    def bar_foreign_gpus(self) -> None:
        lanes = (self.gpu_lanes[gpu] for gpu in self.host.foreign_gpus if gpu in self.gpu_lanes)
        self.foreign = sum(in_lane(lane, WHOLE_GPU) for lane in lanes)

    def admits(self, shape: Shape, *, starting: bool) -> bool:
        """A drain keeps out neither operators' commands nor per-host services, which leave by a rule of their own."""
        host = self.host
        if shape.per_host or not (shape.cpus_milli or shape.delegated):
            return host.link == "up" if starting else host.link != "unreachable"
        if host.drain_reason is not None or host.removed or (starting and host.window is not None):
            return False
        return host.link == "up" or (host.link == "connecting" and not starting)

    @property
    def in_use(self) -> int:
        return larger(self.held, self.foreign, self.guards)

    def narrow_gpus(self, shares: list[GpuShare]) -> None:
        """Offer only these shares of the GPUs, as a reservation of half a GPU does."""
        for gpu, lane in self.gpu_lanes.items():
            milli = sum(share.milli for share in shares if share.id == gpu)
            if milli < WHOLE_GPU:
                mem_mb = sum(share.mem_mb for share in shares if share.id == gpu)
                self.total -= in_lane(lane, WHOLE_GPU - milli)
                self.total -= in_lane(lane + 1, lane_of(self.total, lane + 1) - mem_mb)
        self.timeline.capacity = self.total

    def vector(self, slot: Slot, shape: Shape, role: str, *, parked: bool = False) -> int:
        """What a slot takes. Parked work keeps all but its CPUs."""
        if not (parked or slot.gpus or self.pool_lanes or shape.is_special):
            return slot.cpus_milli + (slot.mem_mb << LANE_BITS) + ONE_SEAT
        pool = self.pool_lanes.get(role)
        pool_cpus, pool_mem = (0, 0) if pool is None else (slot.pool_cpus_milli, slot.pool_mem_mb)
        vector = (slot.mem_mb - pool_mem) << LANE_BITS
        if not parked:
            vector += slot.cpus_milli - pool_cpus
        for share in slot.gpus:
            if (lane := self.gpu_lanes.get(share.id)) is not None:
                vector += in_lane(lane, share.milli) + in_lane(lane + 1, share.mem_mb)
        for name, each in shape.counters:
            vector += in_lane(self.counter_lanes[name], each * slot.nodes)
        if shape.exclusive and not parked:
            vector += ALL_SEATS << (SEATS * LANE_BITS)
            for lane in self.pool_lanes.values() if shape.maintenance else ():
                vector += in_lane(lane, lane_of(self.total, lane))
        elif vector and not shape.per_host:  # Work that lives on its role's pool alone is in no exclusive job's way.
            vector += ONE_SEAT
        if pool is not None:
            vector += in_lane(pool, 0 if parked else pool_cpus) + in_lane(pool + 1, pool_mem)
        return vector

    def take(self, shape: Shape, role: str, used: int, wanted: int) -> list[Slot]:
        """Slots for as many as `wanted` nodes, on top of `used`."""
        if not shape.is_special and role not in self.pool_lanes:
            nodes = self.count(shape, role, used, wanted)
            return [Slot(self.name, nodes, nodes * shape.cpus_milli, nodes * shape.mem_mb)] if nodes else []
        room = remainder(self.total, used, self.guards)
        slots: list[Slot] = []
        while len(slots) < wanted and isinstance(slot := self._fit_node(shape, role, room), Slot):
            slots.append(slot)
            room -= self.vector(slot, shape, role)
        return slots

    def count(self, shape: Shape, role: str, used: int, wanted: int) -> int:
        """How many nodes `take` would place."""
        if shape.is_special or role in self.pool_lanes:
            if self.pool_lanes or not shape.adds_only_whole_gpus:
                return len(self.take(shape, role, used, wanted))
            wanted = min(wanted, self._whole_gpus(used, shape.gpu_mem_mb) // (shape.gpus_milli // WHOLE_GPU))
        nodes = (self._cpus - (used & LANE_MAX)) // shape.cpus_milli
        if nodes > 0 and shape.mem_mb:
            nodes = min(nodes, (self._mem_mb - (used >> LANE_BITS & LANE_MAX)) // shape.mem_mb)
        if nodes <= 0 or used >> (SEATS * LANE_BITS) & LANE_MAX >= ALL_SEATS:
            return 0
        return nodes if nodes < wanted else wanted

    def _whole_gpus(self, used: int, mem_mb: int) -> int:
        """How many are unused, and have that much memory."""
        needed = self._each_gpu * (WHOLE_GPU + in_lane(1, mem_mb))
        enough = (remainder(self.total, used, self.guards) | self.guards) - needed
        return (enough & (enough >> LANE_BITS) & (self._each_gpu << (LANE_BITS - 1))).bit_count()

    def all_that_is_free(self, role: str, used: int, at_most: Amounts) -> Slot:
        room, free, pool = remainder(self.total, used, self.guards), self.free(used, role), self.pool_lanes.get(role)
        cpus, mem, gpus_left = (
            min(free.cpus_milli, at_most.cpus_milli),
            min(free.mem_mb, at_most.mem_mb),
            min(free.gpus_milli, at_most.gpus_milli),
        )
        shares = []
        for gpu, lane in self.gpu_lanes.items():
            if self.gpu_roles.get(gpu, role) == role and (milli := min(lane_of(room, lane), gpus_left)):
                shares.append(GpuShare(gpu, milli, lane_of(room, lane + 1)))
                gpus_left -= milli
        pooled = (0, 0) if pool is None else (min(cpus, lane_of(room, pool)), min(mem, lane_of(room, pool + 1)))
        return Slot(self.name, 1, cpus, mem, tuple(shares), *pooled)

    def shortfall(self, shape: Shape, role: str, used: int) -> str | None:
        """Why one node does not fit on top of `used`, in words that follow "needs"."""
        found = self._fit_node(shape, role, remainder(self.total, used, self.guards))
        if isinstance(found, Slot):
            return None
        if found == "cpus":
            return amount(shape.cpus_milli, "CPU")
        if found == "mem":
            return f"{size(shape.mem_mb)} of memory"
        if found == "gpus":
            return amount(shape.gpus_milli, "GPU") + (f" with {size(shape.gpu_mem_mb)}" if shape.gpu_mem_mb else "")
        if found == "seats":
            return "the whole host" if shape.exclusive else "a host that no exclusive job holds"
        return f"more {found}"

    def free(self, used: int, role: str | None = None) -> Amounts:
        """What is left for a role, or for all roles together."""
        room = remainder(self.total, used, self.guards)
        shared = bool(lane_of(room, SEATS))
        pools = [lane for owner, lane in self.pool_lanes.items() if role in (None, owner)]
        gpus = (gpu for gpu in self.inventory.gpus if role is None or self.gpu_roles.get(gpu.id, role) == role)
        return Amounts(
            shared * lane_of(room, CPUS) + sum(lane_of(room, lane) for lane in pools),
            shared * lane_of(room, MEM) + sum(lane_of(room, lane + 1) for lane in pools),
            shared * sum(lane_of(room, self.gpu_lanes[gpu.id]) for gpu in gpus),
        )

    def most_free(self) -> tuple[int, int, int]:
        """The CPUs, memory and GPUs that no lease holds now, whoever they are reserved for."""
        if self.pool_lanes or self.gpu_lanes:
            free = self.free(self.held)
            return free.cpus_milli, free.mem_mb, free.gpus_milli
        return self._cpus - (self.held & LANE_MAX), self._mem_mb - lane_of(self.held, MEM), 0

    def describe(self, role: str | None, used: int = 0) -> str:
        """All that a role could have of it, on top of `used`."""
        free = self.free(used, role)
        gpus = f", {amount(free.gpus_milli, 'GPU')}" if free.gpus_milli else ""
        return f"{amount(free.cpus_milli, 'CPU')}{gpus} and {size(free.mem_mb)} of memory"

    @property
    def has_room(self) -> bool:
        """A quick test that is false only if nothing at all could start here now."""
        return (self.held & LANE_MAX) < self._cpus or bool(self.pool_lanes)

    def charge(self, slot: Slot, shape: Shape) -> Amounts:
        """What a slot counts for in its role's share: exclusive work pays for all that it keeps from others."""
        gpus = sum(share.milli for share in slot.gpus)
        if shape.exclusive:
            cpus, mem = lane_of(self.total, CPUS), lane_of(self.total, MEM)
            return Amounts(cpus + slot.pool_cpus_milli, mem + slot.pool_mem_mb, gpus)
        return Amounts(slot.cpus_milli, slot.mem_mb, gpus)

    def _fit_node(self, shape: Shape, role: str, room: int) -> Slot | str:
        """A slot for one node, or the name of what is lacking."""
        pool = self.pool_lanes.get(role)
        pool_cpus = 0 if pool is None else min(shape.cpus_milli, lane_of(room, pool))
        pool_mem = 0 if pool is None else min(shape.mem_mb, lane_of(room, pool + 1))
        within_pool = (pool_cpus, pool_mem) == (shape.cpus_milli, shape.mem_mb) and not shape.gpus_milli
        if lane_of(room, SEATS) < (ALL_SEATS if shape.exclusive else 0 if within_pool or shape.per_host else 1):
            return "seats"
        gpus = self._choose_gpus(shape, role, room)
        if gpus is None:
            return "gpus"
        cpus = shape.cpus_milli
        if shape.exclusive and cpus <= 1000:  # The default of one CPU must not fail on what per-host services leave.
            cpus = max(1, min(cpus, pool_cpus + lane_of(room, CPUS)))
        if cpus - pool_cpus > lane_of(room, CPUS):
            return "cpus"
        if shape.mem_mb - pool_mem > lane_of(room, MEM):
            return "mem"
        for name, each in shape.counters:
            if name not in self.counter_lanes or each > lane_of(room, self.counter_lanes[name]):
                return name
        return Slot(self.name, 1, cpus, shape.mem_mb, gpus, pool_cpus, pool_mem)

    def _choose_gpus(self, shape: Shape, role: str, room: int) -> tuple[GpuShare, ...] | None:
        if not shape.gpus_milli and not shape.exclusive:
            return ()
        each = WHOLE_GPU if shape.exclusive else min(shape.gpus_milli, WHOLE_GPU)
        wanted = -(-shape.gpus_milli // WHOLE_GPU)

        def left(gpu: Gpu, offset: int = 0) -> int:
            return lane_of(room, self.gpu_lanes[gpu.id] + offset)

        usable = [
            gpu
            for gpu in self.inventory.gpus
            if self.gpu_roles.get(gpu.id, role) == role and left(gpu) >= each and left(gpu, 1) >= shape.gpu_mem_mb
        ]
        if len(usable) < wanted:
            return None
        if not shape.exclusive:
            # The role's own first, then the fullest and smallest, to keep whole and large ones for others.
            usable = sorted(usable, key=lambda gpu: (gpu.id not in self.gpu_roles, left(gpu), gpu.mem_mb))[:wanted]
        return tuple(GpuShare(gpu.id, each, shape.gpu_mem_mb) for gpu in sorted(usable, key=lambda gpu: gpu.index))
