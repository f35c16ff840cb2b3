"""What has to be copied before a lease can start: its image from the server, and its checkpoint from its last hosts."""

from collections.abc import Iterator

from workbench.core.scheduler.ledger import Ledger
from workbench.core.scheduler.segment_plans import first_gap
from workbench.model.lease import Lease, Segment, Slot


def needs_transfer(ledger: Ledger, lease: Lease) -> bool:
    """A lease that resumes takes its files along, so its image counts for its first start only."""
    return lease.image is not None and ledger.settings.transfer != "none" and not lease.saved_on


def has_image(ledger: Ledger, lease: Lease, host: str) -> bool:
    return lease.image is None or host in lease.prepared_on or lease.image.id in ledger.image_caches.get(host, ())


def earliest_copies(ledger: Ledger, lease: Lease, slots: list[Slot]) -> list[Segment]:
    """The copies that these slots need, as soon as they can be made."""
    if lease.saved_on:
        length = ledger.overheads.migration_s(lease, slots)
        return [Segment("migrate", ledger.now, ledger.now + length)] if length else []
    length = _transfer_s(ledger, lease, slots)
    if not length:
        return []
    own = first_gap("transfer", ledger.now, length, _transfers_of_others(ledger, lease))
    if ledger.settings.transfer == "multicast" and ledger.overheads.overrides.joins_transfers:
        for other in ledger.handling.values():
            booked = other.plan[0]
            if other.image == lease.image and booked.kind == "transfer" and ledger.now <= booked.start < own.start:
                own = booked
    return [own]


def latest_copies(ledger: Ledger, lease: Lease, slots: list[Slot], start: int) -> list[Segment] | None:
    """The transfer that ends as late as possible before `start`. None if there is no time for it."""
    length, end = _transfer_s(ledger, lease, slots), start
    if not length:
        return []
    for taken in sorted(_transfers_of_others(ledger, lease), key=lambda segment: -segment.end):
        if taken.start < end and taken.end > end - length:
            end = taken.start
    return [Segment("transfer", end - length, end)] if end - length >= ledger.now else None


def note_image_arrived(ledger: Ledger, lease: Lease) -> None:
    lease.prepared_on = list(dict.fromkeys([*lease.prepared_on, *lease.hosts]))
    image, room = lease.image, ledger.settings.transfer_cache_mb
    if image is None or image.size_mb > room:
        return
    for host in lease.hosts:
        cache = ledger.image_caches.setdefault(host, {})
        cache.pop(image.id, None)
        in_use = {other.image.id for other in ledger.calendar.capacities[host].leases.values() if other.image}
        if sum(size for name, size in cache.items() if name in in_use) + image.size_mb > room:
            continue
        for name in [name for name in cache if name not in in_use]:
            if sum(cache.values()) + image.size_mb > room:
                del cache[name]
        cache[image.id] = image.size_mb


def note_image_used(ledger: Ledger, lease: Lease) -> None:
    """A cached image that a lease starts from becomes the last to be evicted."""
    if lease.image is not None:
        for host in lease.hosts:
            if lease.image.datasets:
                ledger.calendar.capacities[host].host.note_datasets(lease.image.datasets)
            if lease.image.id in (cache := ledger.image_caches.get(host, {})):
                cache[lease.image.id] = cache.pop(lease.image.id)


def _transfer_s(ledger: Ledger, lease: Lease, slots: list[Slot]) -> int:
    if lease.image is None or not needs_transfer(ledger, lease):
        return 0
    nodes = sum(slot.nodes for slot in slots if not has_image(ledger, lease, slot.host))
    copies = nodes if ledger.settings.transfer == "unicast" else min(nodes, 1)
    return copies * ledger.overheads.transfer_s(lease.image)


def _transfers_of_others(ledger: Ledger, lease: Lease) -> Iterator[Segment]:
    """One server sends one transfer at a time."""
    return (
        other.plan[0] for other in ledger.handling.values() if other is not lease and other.plan[0].kind == "transfer"
    )
