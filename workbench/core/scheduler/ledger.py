"""Every live lease, with the calendar, queue and timers that follow from them."""

from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import contextmanager
from heapq import heapify, heappush
from typing import Protocol

from workbench.core.calendar.calendar import Calendar
from workbench.core.calendar.fair_share import Shares
from workbench.core.calendar.host_capacity import HostCapacity
from workbench.core.scheduler.booking_index import BookingIndex
from workbench.core.scheduler.budget import FEWEST_REPLANNED, PLAN_STEPS, ROUND_STEPS, TURN_STEPS, Carried, Moves
from workbench.core.scheduler.offer_log import OfferLog
from workbench.core.scheduler.order import Order
from workbench.core.scheduler.overheads import Overheads
from workbench.core.scheduler.queue import SERVICES, Domain, Queue, domain
from workbench.model.cluster import Amounts, Scheduling
from workbench.model.lease import ENDLESS_S, PREPARING, Lease, Segment, Slot

HANDLED = frozenset({"transfer", "suspend", "resume"})


class Executor(Protocol):
    """Whoever does the work under leases: jobs on real hosts, or the simulator. It answers through `lifecycle`."""

    def prepare(self, lease: Lease) -> None:
        """Its transfer or migration begins."""

    def start(self, lease: Lease) -> None:
        """It holds its resources. Answer with `confirm_start`, and in the end with `release`."""

    def suspend(self, lease: Lease) -> None:
        """Answer with `confirm_suspension`."""

    def resume(self, lease: Lease) -> None:
        """A parked lease has its CPUs again."""

    def stop(self, lease: Lease) -> None:
        """Its run is over; `lease.cut` tells if that is early. Answer with `release`."""

    def miss(self, lease: Lease) -> None:
        """Its time passed before it could start. It is ended after this call."""


class Ledger:
    def __init__(self, settings: Scheduling, executor: Executor, *, simulated: bool = False) -> None:
        self.now = 0
        """The calendar's, which `advance` sets with it."""
        self.settings = settings
        self.executor = executor
        self.overheads = Overheads(settings, simulated)
        self.shares = Shares()
        self.calendar = Calendar(self.shares)
        self.queue = Queue(settings)
        self.calendar.packs = settings.placement == "pack"
        self.shares.set_half_life(settings.fair_share_half_life_s, 0)
        self.shares.keeps_use = not simulated or settings.order == "fair"
        self.order = Order(self.calendar)
        self.offers = None if simulated else OfferLog()
        self.leases: dict[int, Lease] = {}
        self.last_id = 0
        self.changed: dict[int, Lease] = {}

        self.bookings: dict[Domain, dict[int, Lease]] = {}
        """The best-effort leases that hold a future booking."""
        self.last_booking = 0
        self.booking_index: BookingIndex | None = None
        """Kept only while there are very many."""
        self.needs_replan = False
        """Room has come free sooner than planned, so bookings may move up."""
        self.moves: Moves | None = None
        self.booked_last: dict[Hashable, list[tuple[int, int]]] = {}
        """By shape: the lengths and starts, both rising, of the bookings made since room last came free."""
        self.budget: int | None = None if simulated else ROUND_STEPS
        self.carried = Carried()
        self.due: dict[int, Lease] = {}
        """Leases whose time to start or go on has come."""
        self.handling: dict[int, Lease] = {}
        """The leases whose plan has a transfer, suspension or resumption. Those exclude each other."""
        self.guaranteed: dict[int, Lease] = {}
        self.windows: dict[int, Lease] = {}
        """Those of `guaranteed` that are for maintenance."""
        self.closed_hosts: dict[str, int] | None = None
        """The window that each host was last found to be in."""
        self.image_caches: dict[str, dict[str, int]] = {}
        """For each host, the sizes of the images that it has, least recently used first."""
        self.bidders: dict[int, Callable[[Collection[HostCapacity]], bool]] = {}
        """For the queued leases that stand for subscriptions: what makes them an offer of one of the given hosts."""
        self.victims: list[Lease] = []
        """Running leases that were just cut short, and whose owners have yet to be told."""
        self.prunes = True
        """Whether passes take the shortcuts of `pruning.py`."""
        self.sampled_up_to = 0
        self.passed_layout = self.rescued_layout = -1
        self.show_time: Callable[[int], str] = "{} s".format
        """How instants read in reasons."""

        self.timers: list[tuple[int, int]] = []
        self.wake_at: dict[int, int] = {}

    @property
    def is_spent(self) -> bool:
        return self.budget is not None and self.calendar.steps >= self.budget

    @property
    def bookings_replanned(self) -> int:
        """How many bookings one round can afford to plan again."""
        return max(FEWEST_REPLANNED, ROUND_STEPS // (2 * len(self.calendar.capacities) + PLAN_STEPS + TURN_STEPS))

    @property
    def has_many_bookings(self) -> bool:
        """A partition's first booking does not count, so that `aggressive` never has many."""
        if sum(map(len, self.bookings.values())) <= FEWEST_REPLANNED:
            return False
        further = sum([len(each) - 1 for where, each in self.bookings.items() if each and where != SERVICES])
        return further > 0 and further >= self.bookings_replanned

    def configure(self, settings: Scheduling) -> None:
        self.settings = self.overheads.settings = settings
        queued = [self.leases[lease_id] for lease_id in self.queue.class_of]
        self.queue = Queue(settings)
        self.calendar.packs = settings.placement == "pack"
        self.shares.set_half_life(settings.fair_share_half_life_s, self.now)
        for lease in queued:
            self.queue.add(lease)
        self.needs_replan = True

    def adopt(self, lease: Lease) -> None:
        """Take in a new lease that is queued, or a stored one in any live state."""
        self.leases[lease.id] = self.changed[lease.id] = lease
        self.last_id = max(self.last_id, lease.id)
        if lease.queued_at is None and not lease.has_started:
            lease.queued_at = self.now
        if lease.is_guaranteed:
            self.guaranteed[lease.id] = lease
            if lease.shape.maintenance:
                self.windows[lease.id] = lease
        if lease.state == "queued":
            lease.booking = None
            self.requeue(lease)
            return
        self.set_plan(lease, lease.slots, lease.plan)
        if lease.booking is not None:
            self.bookings.setdefault(domain(lease), {})[lease.id] = lease
            self.last_booking = max(self.last_booking, lease.booking)
        if lease.has_started:
            self.hold(lease)
            if lease.is_reservation and not lease.shape.maintenance:
                self.calendar.open_reservation(lease)

    def forget(self, lease: Lease) -> None:
        """Drop every trace of a lease that was tried and refused."""
        self.set_plan(lease, [], [])
        del self.changed[lease.id]

    def set_plan(self, lease: Lease, slots: list[Slot], plan: list[Segment]) -> None:
        """With `cut_short`, the one way that a lease's claims change."""
        self.calendar.unbook(lease)
        lease.slots, lease.plan = slots, plan
        if self.booking_index is not None:
            self.booking_index.stale[lease.id] = lease
        self.due.pop(lease.id, None)
        if plan and not HANDLED.isdisjoint([segment.kind for segment in plan]):
            self.handling[lease.id] = lease
        else:
            self.handling.pop(lease.id, None)
        if plan:
            self.calendar.book(lease)
        self.touch(lease)

    def cut_short(self, lease: Lease, shutdown: Segment) -> None:
        """Leave a lease only its shutdown. Most runs end early, and their claims need only be trimmed."""
        is_plain = lease.id not in self.handling and not lease.parked_at_end
        if not is_plain or shutdown.start > self.now or shutdown.end > lease.plan[-1].end:
            self.set_plan(lease, lease.slots, [shutdown])
            return
        self.calendar.cut_short(lease, shutdown.end)
        lease.plan = [shutdown]
        self.touch(lease)

    def touch(self, lease: Lease) -> None:
        """Note that a lease has changed, and wake at its next boundary."""
        self.changed[lease.id] = lease
        if not lease.plan or lease.phase == "shutdown" or (lease.duration_s == ENDLESS_S and lease.phase == "run"):
            self.wake_at.pop(lease.id, None)
        else:
            self.wake(lease, lease.plan[0].start if lease.phase is None else lease.plan[0].end)

    def wake(self, lease: Lease, at: int) -> None:
        if self.wake_at.get(lease.id) == at:
            return
        self.wake_at[lease.id] = at
        heappush(self.timers, (at, lease.id))
        if len(self.timers) > 2 * len(self.wake_at) + 1000:  # Most leases end long before their timers.
            self.timers[:] = [(time, lease_id) for lease_id, time in self.wake_at.items()]
            heapify(self.timers)

    def hold(self, lease: Lease) -> None:
        self.calendar.hold(lease)
        # Work inside a reservation is paid for by the reservation, and maintenance by nobody.
        if lease.shape.within is None and not lease.shape.maintenance and self.shares.are_read:
            charge = lease.charged = self.calendar.charge(lease, lease.slots)
            held = Amounts(0, charge.mem_mb, charge.gpus_milli) if lease.is_parked else charge
            self.shares.set_charge(lease, held, self.now)

    def release_resources(self, lease: Lease) -> None:
        self.calendar.release_resources(lease)
        self.shares.set_charge(lease, None, self.now)

    def may_book(self, where: Domain) -> bool:
        allowed = self.settings.backfilling
        return allowed is None or len(self.bookings.get(where, ())) < allowed

    def waiting_services(self) -> list[Lease]:
        return list(self.bookings.get(SERVICES, {}).values())

    def grant_booking(self, lease: Lease) -> None:
        if lease.booking is None:
            lease.booking = self.last_booking = self.last_booking + 1
            self.bookings.setdefault(domain(lease), {})[lease.id] = lease
            if self.booking_index is not None:
                self.booking_index.stale[lease.id] = lease

    def revoke_booking(self, lease: Lease) -> None:
        if lease.booking is not None:
            lease.booking = None
            del self.bookings[domain(lease)][lease.id]
            if self.booking_index is not None:
                self.booking_index.stale[lease.id] = lease

    def unbook(self, lease: Lease) -> None:
        """Take an unstarted lease off the calendar. It keeps its right to a future booking."""
        if lease.phase in PREPARING:
            lease.past.append(Segment(lease.phase, lease.plan[0].start, self.now, tuple(lease.hosts)))
        lease.phase, lease.state = None, "queued"
        self.set_plan(lease, [], [])

    def requeue(self, lease: Lease) -> None:
        """Put a lease that is off the calendar back at its place in the queue."""
        self.guaranteed.pop(lease.id, None)
        lease.state, lease.kind = "queued", "best-effort"
        if lease.shape.service:
            self.needs_replan |= lease.booking is None
            self.grant_booking(lease)
        else:
            self.revoke_booking(lease)
            lease.not_before = None
            if not lease.paused:
                self.queue.add(lease)
        self.changed[lease.id] = lease

    @contextmanager
    def dequeued(self, lease: Lease) -> Iterator[None]:
        """Change an unstarted best-effort lease. It loses any booking and keeps its age."""
        self.queue.discard(lease)
        self.revoke_booking(lease)
        self.needs_replan |= bool(lease.plan)
        self.unbook(lease)
        yield
        self.requeue(lease)

    def displace(self, lease: Lease) -> None:
        """Move a best-effort booking out of the way. The next pass books it again before anything else."""
        self.unbook(lease)
        if lease.booking is None:
            self.requeue(lease)
        self.needs_replan = True
