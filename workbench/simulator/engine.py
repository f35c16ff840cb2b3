"""The virtual clock. It stands in for the hosts: it answers the ledger's orders at the moment that they are due."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from heapq import heappop, heappush
from operator import attrgetter

from msgspec import Struct

from workbench.core.scheduler import bookings, guaranteed, lease_lifecycle, scheduling_pass
from workbench.core.scheduler.explain import never_fits
from workbench.core.scheduler.ledger import Ledger
from workbench.core.scheduler.overheads import Overrides
from workbench.core.scheduler.quotas import demand
from workbench.formats.traces.workload import Request
from workbench.model.cluster import Amounts, Scheduling
from workbench.model.errors import Refused
from workbench.model.host import Host
from workbench.model.lease import FOREVER, WHOLE_GPU, Lease, PreemptMode, Slot

Progress = Callable[[int, int], None]
"""Called with the leases that have ended and the leases in all."""


class Entry(Struct):
    """A request of the trace, and what became of it."""

    request: Request
    lease: Lease
    run_plans: list[list[Slot]] = []
    """Where it was, every time that it started."""
    rejection: str | None = None


class _Array:
    """As on a cluster, one lease at a time stands in the queue for its tasks."""

    def __init__(self, width: int) -> None:
        self.room = width
        self.pending: deque[Lease] = deque()
        self.queued: Lease | None = None


class Engine:
    def __init__(
        self, site: Sequence[Host], settings: Scheduling, overrides: Overrides, *, admits_reservations: bool = True
    ) -> None:
        self.ledger = Ledger(settings, self, simulated=True)
        self.ledger.overheads.overrides = overrides
        for host in site:
            self.ledger.calendar.set_host(host)
        sizes = [host.inventory() for host in site]
        self.ledger.shares.total = Amounts(
            sum(each.cpus_milli for each in sizes),
            sum(each.mem_mb for each in sizes),
            sum(WHOLE_GPU * len(each.gpus) for each in sizes),
        )
        self.admits_reservations = admits_reservations
        self._arrived = 0
        self._live: dict[int, Entry] = {}
        self._ended: list[Entry] = []
        self._arrays: dict[int, _Array] = {}
        self._real_ends: list[tuple[int, int, int]] = []
        """When the work would be done, the lease, and which of its runs that holds for."""
        self._answers: list[tuple[int, int]] = []
        """When a shutdown or suspension is over, and the lease."""

    def run(self, requests: Sequence[Request], progress: Progress | None = None) -> Iterator[Entry]:
        """Yield each entry as it ends. Keeping them all would take memory, and much of the garbage collector's time."""
        ledger, coming = self.ledger, deque(sorted(requests, key=attrgetter("arrival")))
        while (now := self._next_instant(coming[0].arrival if coming else FOREVER)) < FOREVER:
            ledger.now = ledger.calendar.now = now
            self._end_early()
            lease_lifecycle.advance(ledger, now)
            self._answer()
            arrivals = []
            while coming and coming[0].arrival == now:
                arrivals.append(coming.popleft())
            if arrivals:
                self._admit(arrivals)
            scheduling_pass.schedule(ledger)
            ledger.changed.clear()
            ledger.victims.clear()
            yield from self._ended
            self._ended.clear()
            if progress is not None:
                progress(self._arrived - len(ledger.leases), len(requests))
        if self._live:
            raise RuntimeError(f"lease {min(self._live)} never ended")

    def _next_instant(self, arrival: int) -> int:
        wake = lease_lifecycle.next_wake(self.ledger)
        return min(
            arrival,
            FOREVER if wake is None else wake,
            self._real_ends[0][0] if self._real_ends else FOREVER,
            self._answers[0][0] if self._answers else FOREVER,
        )

    def _end_early(self) -> None:
        while self._real_ends and self._real_ends[0][0] <= self.ledger.now:
            _, lease_id, run_plan = heappop(self._real_ends)
            entry = self._live.get(lease_id)
            if entry is None or (lease := entry.lease).phase != "run" or run_plan != len(entry.run_plans):
                continue
            if not lease.is_guaranteed and not self.ledger.overheads.shutdown_s(lease.shape.nodes):
                self._release(lease, again=False)  # As when a real task exits.
            else:
                lease_lifecycle.begin_shutdown(self.ledger, lease)
                self.stop(lease)

    def _answer(self) -> None:
        while self._answers and self._answers[0][0] <= self.ledger.now:
            lease = self._live[heappop(self._answers)[1]].lease
            if lease.phase == "suspend":
                lease_lifecycle.confirm_suspension(self.ledger, lease)
            else:
                self._release(lease, again=lease.cut == "requeue")

    def _release(self, lease: Lease, *, again: bool) -> None:
        lease_lifecycle.release(self.ledger, lease, again=again)
        if again:
            return
        self._ended.append(entry := self._live.pop(lease.id))
        if (array := self._array_of(entry.request)) is not None:
            array.room += 1
            self._queue_next(array)

    def _admit(self, arrivals: list[Request]) -> None:
        """Guaranteed requests are decided first, on a calendar that is up to date."""
        bookings.settle(self.ledger)
        entries = [self._new_entry(request) for request in arrivals]
        if len(entries) > 1:
            entries.sort(key=lambda entry: not entry.lease.is_guaranteed)
        for entry in entries:
            try:
                self._submit(entry.request, entry.lease)
            except Refused as refusal:
                entry.rejection = str(refusal)
                self._ended.append(self._live.pop(entry.lease.id))

    def _new_entry(self, request: Request) -> Entry:
        preempt: PreemptMode = "checkpoint" if request.saves_work else "requeue"
        lease = Lease(
            id=request.id,
            kind=request.kind,
            shape=request.shape,
            duration_s=None if request.is_open_ended else request.duration_s,
            preempt=preempt if request.preemptible and request.kind == "best-effort" else "never",
            not_before=request.start,
            deadline=request.deadline,
            image=request.image,
            user=request.user,
            role=request.role or request.user,
            nice=request.nice,
            order=self._arrived,
        )
        self._arrived += 1
        entry = self._live[request.id] = Entry(request, lease)
        return entry

    def _submit(self, request: Request, lease: Lease) -> None:
        shares = self.ledger.shares
        if lease.kind == "reservation" and not self.admits_reservations:
            raise Refused("The admission policy is no-ARs.")
        if lease.is_guaranteed:
            guaranteed.book(self.ledger, lease)
        elif obstacle := never_fits(self.ledger, lease.shape, lease.role):
            raise Refused(f"This could never run: {obstacle}.")
        elif shares.has_quota(lease.role) and (excess := shares.excess(lease.role, Amounts(), demand(lease.shape))):
            raise Refused(f"This could never run: {excess}.")
        elif (member := request.array) is None:
            self.ledger.adopt(lease)
        else:
            array = self._arrays.get(member[0]) or self._arrays.setdefault(member[0], _Array(member[1]))
            array.pending.append(lease)
            self._queue_next(array)

    def _array_of(self, request: Request) -> _Array | None:
        return None if request.array is None else self._arrays[request.array[0]]

    def _queue_next(self, array: _Array) -> None:
        if array.pending and array.queued is None and array.room:
            array.queued, array.room = array.pending.popleft(), array.room - 1
            self.ledger.adopt(array.queued)

    # The ledger's executor

    def start(self, lease: Lease) -> None:
        lease_lifecycle.confirm_start(self.ledger, lease, self.ledger.now)
        entry = self._live[lease.id]
        run_plans, real_s = entry.run_plans, entry.request.real_s
        run_plans.append(lease.slots)
        if (array := self._array_of(entry.request)) is not None and array.queued is lease:
            array.queued = None
            self._queue_next(array)
        if real_s < (lease.duration_s or FOREVER):
            heappush(self._real_ends, (lease.run.start + real_s - lease.done_s, lease.id, len(run_plans)))

    def stop(self, lease: Lease) -> None:
        shutdown, real_s = lease.plan[0], self._live[lease.id].request.shutdown_s
        heappush(
            self._answers, (shutdown.end if real_s is None else min(shutdown.end, shutdown.start + real_s), lease.id)
        )

    def suspend(self, lease: Lease) -> None:
        heappush(self._answers, (lease.plan[0].end, lease.id))

    def prepare(self, lease: Lease) -> None:
        """A copy takes just the time that was planned, so it needs no answer."""

    def resume(self, lease: Lease) -> None:
        raise RuntimeError(f"lease {lease.id} was parked, which no lease of a trace can be")

    def miss(self, lease: Lease) -> None:
        raise RuntimeError(f"lease {lease.id} missed its booking")
