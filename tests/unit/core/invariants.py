"""What must hold after every step, worked out from the leases alone and not by the calendar's own arithmetic."""

from collections import Counter
from itertools import pairwise

from workbench.core.scheduler.bookings import quota_in_the_way
from workbench.core.scheduler.placement import find_plan
from workbench.core.scheduler.queue import SERVICES
from workbench.core.scheduler.quotas import exceeded_quota
from workbench.model.lease import PREPARING


def check_nothing_queued_fits(ledger):
    """The pass's shortcuts must hide no start. Without backfilling, work that fits does wait for its turn."""
    if ledger.settings.backfilling == 0:
        return
    prunes, ledger.prunes = ledger.prunes, False
    for shape_class in set(ledger.queue.class_of.values()):
        lease = shape_class.leases[0][1]
        if lease.offered or quota_in_the_way(ledger, lease):
            continue
        plan = find_plan(ledger, lease, ledger.calendar.eligible(lease.shape, lease.role), later=False)
        if plan is not None:
            is_over_quota = exceeded_quota(ledger, lease, ledger.now, plan.segments[-1].end, plan.slots)
            assert lease.shape.exclusive and is_over_quota, f"lease {lease.id} waits, though {plan} fits"
    ledger.prunes = prunes


def usage(lease, host, parked):
    used = Counter()
    for slot in lease.slots:
        if slot.host == host:
            used["cpus"] += 0 if parked else slot.cpus_milli
            used["mem"] += slot.mem_mb
            for share in slot.gpus:
                used[share.id] += share.milli
    return used


def takes_shared(lease, host, parked):
    """Whether it uses more of a host than what is reserved there for its role."""
    return not lease.shape.per_host and any(
        slot.gpus
        or slot.mem_mb > slot.pool_mem_mb
        or (not parked and (lease.shape.exclusive or slot.cpus_milli > slot.pool_cpus_milli))
        for slot in lease.slots
        if slot.host == host
    )


def check_within_capacity(capacity, holders, when):
    """`holders` are pairs of a lease and whether it is parked."""
    inventory = capacity.inventory
    holders = [each for each in holders if not each[0].shape.maintenance]  # A window may overlap anything.
    sizes = {"cpus": inventory.cpus_milli, "mem": inventory.mem_mb} | {gpu.id: 1000 for gpu in inventory.gpus}
    used = sum((usage(lease, capacity.name, parked) for lease, parked in holders), Counter())
    for resource, total in used.items():
        assert total <= sizes[resource], f"{capacity.name} has {resource} overcommitted {when}: {holders}"
    if any(lease.shape.exclusive and not parked for lease, parked in holders):
        sharing = [lease for lease, parked in holders if takes_shared(lease, capacity.name, parked)]
        assert len(sharing) == 1, f"an exclusive lease shares {capacity.name} {when}: {sharing}"


def check_calendar(ledger):
    calendar = ledger.calendar
    for within, capacities in [(None, calendar.capacities), *calendar.inner.items()]:
        for capacity in capacities.values():
            leases = [
                each for each in ledger.leases.values() if each.shape.within == within and capacity.name in each.hosts
            ]
            assert {each.id for each in leases} == capacity.leases.keys()
            check_within_capacity(capacity, [(each, each.is_parked) for each in leases if each.has_started], "now")
            segments = [(each, segment) for each in leases for segment in each.plan if segment.kind not in PREPARING]
            for time in {max(edge, ledger.now) for _, segment in segments for edge in (segment.start, segment.end)}:
                planned = [
                    (lease, segment.kind == "parked" or lease.parked_at_end)
                    for lease, segment in segments
                    if segment.start <= time < segment.end
                ]
                check_within_capacity(capacity, planned, f"in the plan for {time}")
                claims = [calendar.vectors(lease, lease.slots, parked=parked)[capacity] for lease, parked in planned]
                assert capacity.timeline.at(time) == sum(claims), f"{capacity.name}'s timeline differs from the plans"
            if not leases:
                assert capacity.held == 0 and not any(capacity.timeline.used)
    for lease in ledger.leases.values():
        assert (lease.state == "queued") == (not lease.plan), lease
        awaits_replanning = ledger.carried.is_unfinished and lease.booking is not None
        assert (lease.id in ledger.queue.class_of) == (
            lease.state == "queued" and not lease.paused and not lease.shape.service and not awaits_replanning
        ), lease
        assert all(segment.start <= segment.end for segment in lease.plan), lease
        assert all(first.end <= second.start for first, second in pairwise(lease.plan)), lease
        assert not lease.plan or lease.plan[-1].kind in ("shutdown", "suspend"), lease
        if lease.plan:
            assert sum(slot.nodes for slot in lease.slots) == lease.shape.nodes
            assert lease.shape.pack or len(lease.hosts) == lease.shape.nodes
    allowed = None if ledger.carried.is_unfinished else ledger.settings.backfilling
    assert allowed is None or all(
        len(each) <= max(allowed, 0) for where, each in ledger.bookings.items() if where != SERVICES
    )


def check_invariants(state, attempts):
    check_calendar(state.ledger)
    check_jobs(state, attempts)


def check_jobs(state, attempts):
    alive = Counter((attempt.job, attempt.index) for attempt in attempts)
    assert max(alive.values(), default=0) <= 1, "a task runs twice"
    per_host = Counter(
        (state.jobs[each.job].name, each.host) for each in attempts if state.jobs[each.job].shape.per_host
    )
    assert max(per_host.values(), default=0) <= 1, "a per-host service has two instances on one host"
    ports = Counter(
        (lease.hosts[0], port) for lease in state.ledger.leases.values() if lease.has_started for port in lease.ports
    )
    assert max(ports.values(), default=0) <= 1, "a port is given out twice"
    for attempt in attempts:
        task = state.tasks[attempt.job][attempt.index]
        lease = state.ledger.leases[task.lease]
        assert task.attempt == attempt.number and lease.has_started and attempt.host in lease.hosts
    for job in state.jobs.values():
        tasks, leases = state.tasks[job.id].values(), state.job_leases[job.id]
        assert sum(job.counts.values()) == len(job.all_indexes()) and min(job.counts.values(), default=1) > 0
        assert job.counts.get("waiting", 0) == len(job.pending) + len(job.gated) + sum(
            t.state == "waiting" and t.lease is not None for t in tasks
        )
        assert leases or job.is_kept or job.held or job.follows or job.begin_at, (
            f"nothing will ever move job {job.id} on"
        )
        throttle = job.request.array and job.request.array.throttle
        assert not throttle or job.shape.delegated or len(leases) <= throttle
