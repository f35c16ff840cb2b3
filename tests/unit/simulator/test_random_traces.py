"""What must hold for any trace under any settings. WORKBENCH_TEST_SEEDS sets how many are tried."""

import os
import random
from collections import Counter, defaultdict
from itertools import accumulate, combinations, pairwise

import pytest

from workbench.core.scheduler.overheads import Overrides
from workbench.formats.traces.workload import Request
from workbench.model.cluster import HostConfig, Scheduling
from workbench.model.host import Host, Inventory
from workbench.model.lease import PREPARING, Image, Shape
from workbench.simulator.engine import Engine

SEEDS = int(os.environ.get("WORKBENCH_TEST_SEEDS", "200"))


def random_settings(pick):
    return Scheduling(
        order=pick(["fifo", "fair"]),
        backfilling=pick([0, 1, 2, None]),
        preemption=pick([True, True, False]),
        suspension=pick(["all", "all", "serial-only", "none"]),
        suspend_rate=32,
        resume_rate=64,
        suspendresume_exclusion=pick(["local", "global"]),
        threshold_factor=pick([0, 1, 3]),
        migration=pick([True, False]),
        migration_bandwidth=100,
        shutdown_time_s=pick([0, 10, 60]),
        enactment_overhead_s=pick([0, 2]),
        transfer=pick(["none", "none", "unicast", "multicast"]),
        transfer_bandwidth=100,
        transfer_cache_mb=pick([0, 1000]),
    )


def random_requests(chance):
    pick, arrival, grain = chance.choice, 0, chance.choice([1, 50])
    for number in range(1, 26):
        arrival += grain * chance.randint(0, 200 // grain)
        kind = pick(["best-effort"] * 4 + ["reservation", "reservation", "immediate", "deadline"])
        duration_s = grain * chance.randint(1, 900 // grain)
        start = arrival + grain * chance.randint(0, 900 // grain) if kind in ("reservation", "deadline") else None
        yield Request(
            id=number,
            arrival=arrival,
            kind=kind,
            start=start,
            deadline=start + duration_s * pick([1, 2, 6]) if kind == "deadline" else None,
            shape=Shape(
                nodes=pick([1, 1, 2, 3, 5]), cpus_milli=pick([500, 1000]), mem_mb=pick([0, 512, 1024]), pack=True
            ),
            duration_s=duration_s,
            real_s=pick([duration_s, chance.randint(1, duration_s)]),
            preemptible=chance.random() < 0.8,
            image=pick([None, Image("a", 500), Image("b", 400), Image("c", 300)]),
            user=pick("xyz"),
        )


def held_segments(entry):
    """Each segment that holds hosts, with the slots of its run."""
    run_plans, previous, slots = iter(entry.run_plans), None, None
    for segment in entry.lease.past:
        if segment.kind == "resume" or (segment.kind == "run" and previous != "resume"):
            slots = next(run_plans)
        if segment.kind not in PREPARING:
            yield segment, slots
        previous = segment.kind


def check_hosts(entries, host, settings):
    changes, turns = defaultdict(Counter), []
    for entry in entries:
        for segment, slots in held_segments(entry):
            if segment.kind in ("suspend", "resume") and segment.start < segment.end:
                turns.append((segment, {slot.host for slot in slots}))
            for slot in slots:
                for resource in ("cpus_milli", "mem_mb"):
                    changes[slot.host, resource][segment.start] += getattr(slot, resource)
                    changes[slot.host, resource][segment.end] -= getattr(slot, resource)
    for (_, resource), steps in changes.items():
        assert max(accumulate(steps[time] for time in sorted(steps))) <= getattr(host, resource)
    for (first, here), (second, there) in combinations(turns, 2):
        if settings.suspendresume_exclusion == "global" or here & there:
            assert first.end <= second.start or second.end <= first.start


def check_image_server(entries, settings):
    transfers = [(s, entry.lease.image) for entry in entries for s in entry.lease.past if s.kind == "transfer"]
    for (first, image), (second, other) in combinations(transfers, 2):
        joined = settings.transfer == "multicast" and (first.start, image) == (second.start, other)
        assert joined or min(first.end, second.end) <= max(first.start, second.start)


def check_lease(request, lease):
    runs = [segment for segment in lease.past if segment.kind == "run"]
    saved = sum(
        run.end - run.start for run, then in pairwise(lease.past) if (run.kind, then.kind) == ("run", "suspend")
    )
    assert (lease.state, lease.past[-1].kind) == ("done", "shutdown")
    assert request.arrival <= lease.past[0].start
    assert all(first.end <= second.start for first, second in pairwise(lease.past))
    assert saved + runs[-1].end - runs[-1].start == request.real_s
    if request.kind != "best-effort" or not request.preemptible:
        assert len(runs) == 1
    if request.kind == "reservation":
        assert runs[0].start == request.start
    if request.kind == "deadline":
        assert request.start <= runs[0].start <= request.deadline - request.duration_s


@pytest.mark.slow
def test_random_traces_keep_every_guarantee():
    seen = set()
    for seed in range(SEEDS):
        chance = random.Random(seed)
        settings, requests = random_settings(chance.choice), list(random_requests(chance))
        host = Inventory(chance.choice([1000, 2000, 4000]), chance.choice([2048, 4096]))
        hosts = [Host(HostConfig(name=f"host{n}"), host, link="up") for n in range(1, chance.randint(1, 4) + 1)]
        engine = Engine(hosts, settings, Overrides())
        try:
            entries = list(engine.run(requests))
            assert sorted(entry.request.id for entry in entries) == sorted(request.id for request in requests)
            check_hosts(entries, host, settings)
            check_image_server(entries, settings)
            for entry in entries:
                if entry.rejection is not None:
                    assert not entry.lease.past
                    assert entry.request.kind != "best-effort" or "never" in entry.rejection
                else:
                    check_lease(entry.request, entry.lease)
        except Exception as error:
            error.add_note(f"seed {seed}: {settings}")
            raise
        seen |= {segment.kind for entry in entries for segment in entry.lease.past}
    assert seen == {"transfer", "migrate", "resume", "run", "suspend", "shutdown"}
