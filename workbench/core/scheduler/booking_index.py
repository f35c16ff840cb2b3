"""Very many future bookings, kept in order, so that one end does not have to read them all."""

from bisect import bisect_left, insort
from collections.abc import Iterable

from workbench.model.lease import FOREVER, Lease, Shape

Entry = tuple[int, int, Lease]
"""What it is sorted by, the booking's number, and the lease."""


class BookingIndex:
    def __init__(self, leases: Iterable[Lease]) -> None:
        self.stale = {lease.id: lease for lease in leases}
        """The leases whose plan or booking has changed since `refresh`."""
        self.unplaced: dict[int, Lease] = {}
        self.by_start: list[Entry] = []
        self.by_length: dict[tuple[Shape, str], list[Entry]] = {}
        """For each shape and role."""
        self._listed: dict[int, tuple[int, int, int, tuple[Shape, str]]] = {}

    def refresh(self) -> None:
        for lease_id in self.stale:
            self._unlist(lease_id)
        for lease in self.stale.values():
            if lease.booking is None or lease.shape.service:
                continue
            if not lease.plan:
                self.unplaced[lease.id] = lease
                continue
            start, length_s, key = lease.plan[0].start, lease.duration_s or FOREVER, (lease.shape, lease.role)
            insort(self.by_start, (start, lease.booking, lease))
            insort(self.by_length.setdefault(key, []), (length_s, lease.booking, lease))
            self._listed[lease.id] = start, length_s, lease.booking, key
        self.stale = {}

    def _unlist(self, lease_id: int) -> None:
        self.unplaced.pop(lease_id, None)
        if lease_id in self._listed:
            start, length_s, booking, key = self._listed.pop(lease_id)
            del self.by_start[bisect_left(self.by_start, (start, booking))]
            del self.by_length[key][bisect_left(self.by_length[key], (length_s, booking))]
            if not self.by_length[key]:
                del self.by_length[key]
