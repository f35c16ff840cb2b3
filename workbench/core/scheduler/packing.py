"""Which host to fill, so that whole hosts, whole GPUs and the large GPUs stay free for the work that needs them."""

from collections.abc import Iterable
from itertools import islice

from workbench.core.calendar.calendar import Calendar
from workbench.core.calendar.host_capacity import CPUS, MEM, HostCapacity
from workbench.core.calendar.packed_resources import lane_of, remainder
from workbench.model.lease import WHOLE_GPU, Lease


def is_packed(calendar: Calendar, lease: Lease) -> bool:
    """Services spread, so that one host's end takes few instances. So does work that constraints lay out."""
    return calendar.packs and not lease.shape.service and not lease.shape.is_relative


def waste(capacity: HostCapacity, lease: Lease, used: int) -> tuple[int, int]:
    """What a node costs other work in GPUs, on top of `used`. Lower is better."""
    if not capacity.gpu_lanes:
        return 0, 0
    shape, room = lease.shape, remainder(capacity.total, used, capacity.guards)
    if shape.gpus_milli:
        (slot,) = capacity.take(shape, lease.role, used, 1)
        lanes = [capacity.gpu_lanes[share.id] for share in slot.gpus]
        splits_gpu = shape.gpus_milli < WHOLE_GPU and lane_of(room, lanes[0]) == WHOLE_GPU
        return splits_gpu, max(lane_of(capacity.total, lane + 1) for lane in lanes) // 1024
    gpus, cpus, mem_mb = _free_gpus(capacity, room), lane_of(room, CPUS), lane_of(room, MEM)
    before = min(gpus, _served(capacity, cpus, mem_mb))
    return 1, before - min(gpus, _served(capacity, cpus - shape.cpus_milli, mem_mb - shape.mem_mb))


def _served(capacity: HostCapacity, cpus_milli: int, mem_mb: int) -> int:
    """How many GPUs could still have a CPU each, with that CPU's part of the host's memory."""
    whole = capacity.inventory
    if whole.mem_mb:
        cpus_milli = min(cpus_milli, mem_mb * whole.cpus_milli // whole.mem_mb)
    return max(0, cpus_milli // 1000)


def _free_gpus(capacity: HostCapacity, room: int) -> int:
    return sum(lane_of(room, lane) > 0 for lane in capacity.gpu_lanes.values())


def looseness(capacity: HostCapacity, used: int, start: int, end: int) -> tuple[int, ...]:
    """Lower is better: a host with few GPUs, that is in use, whose work ends no sooner, and that has the least left."""
    room = remainder(capacity.total, used, capacity.guards)
    busy_until = capacity.timeline.busy_until(start)
    longer_s = max(0, end - busy_until)
    return len(capacity.gpu_lanes), not used, longer_s, _free_gpus(capacity, room), lane_of(room, CPUS), busy_until


def lacking(capacity: HostCapacity, lease: Lease) -> int:
    """How many of the lease's datasets the host would have to be sent."""
    return sum(each not in capacity.host.datasets for each in lease.image.datasets) if lease.image else 0


def likeliest(candidates: Iterable[HostCapacity], lease: Lease, most: int) -> list[HostCapacity]:
    """The few that `waste` and `looseness` should choose among, going only by what is held now."""
    shape, role = lease.shape, lease.role
    ordered = sorted(candidates, key=_rough_order)
    if lease.image and lease.image.datasets:
        ordered.sort(key=lambda each: (_rough_order(each)[:-1], lacking(each, lease)))
    fitting = (each for each in ordered if each.host.can_start and each.count(shape, role, each.in_use, 1))
    return list(islice(fitting, most))


def _rough_order(capacity: HostCapacity) -> tuple[int, ...]:
    if capacity.packing_order[0] != capacity.held:
        cpus, _, gpus = capacity.most_free()
        sizes = [gpu.mem_mb for gpu in capacity.inventory.gpus]
        has_split_gpu = bool(gpus % WHOLE_GPU)
        order = min(sizes, default=-1), len(sizes), not capacity.held, not has_split_gpu, gpus, cpus, capacity.rank
        capacity.packing_order = capacity.held, order
    return capacity.packing_order[1]
