"""What `usage` adds up, and the clock of an idle GPU."""

import random
import sqlite3
from contextlib import closing

from workbench.controller.dispatch.gpu_loads import SILENCE_S, GpuLoad
from workbench.controller.store import holdings, usage
from workbench.controller.store.holdings import Account, Period, Rates
from workbench.model.cluster import Amounts
from workbench.model.lease import Lease, Segment, Shape

ADA = Account("ada", "ada", "n1", "")


def test_parked_time_holds_gpus_alone_and_copying_holds_nothing():
    past = [("transfer", 0, 5), ("run", 5, 10), ("suspend", 10, 11), ("parked", 11, 20), ("shutdown", 20, 22)]
    segments = [Segment(*each, ("n1", "n2", "n3")) for each in past]
    lease = Lease(id=1, shape=Shape(), duration_s=1, state="done", past=segments, charged=Amounts(2000, 0, 500))
    held = [(each.end - each.start, each.rates) for each in holdings.held(lease, {}, 99)]
    assert sum(length * rates.cpus for length, rates in held) == 2000 * 6
    assert sum(length * rates.gpus for length, rates in held) == 500 * 17


def test_stored_sums_are_exact_for_any_period_and_for_quarter_hours_once_thinned():
    rng, first = random.Random(1), 1_800_000_000
    periods = [sorted(rng.sample(range(first, first + rng.choice([2000, 10**5, 10**7])), 2)) for _ in range(120)]

    def check(since, until):
        found = usage.summed(db, since, until, []).get(ADA, usage.Sums())
        waits = [end - start for start, end in periods[:60] if since <= start < until]
        assert found.cpus == 2000 * sum(max(0, min(end, until) - max(start, since)) for start, end in periods[:60])
        assert (found.jobs, found.wait_s, found.longest_wait_s) == (len(waits), sum(waits), max(waits, default=0))

    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(f"CREATE TABLE meta (key TEXT PRIMARY KEY, value); {usage.SCHEMA_OF_0_1} {usage.SCHEMA}")
        for start, end in periods[:60]:
            buckets = usage.Buckets()
            buckets.add(Period(ADA, start, end, Rates(2000)))
            buckets.count_start(ADA, start, end - start)
            buckets.write(db)
        for period in periods[40:]:
            check(*period)
        while usage.thin(db, first + 2 * 10**7, 7):
            pass
        assert db.execute("SELECT count(*) FROM usage_sums WHERE width = 1").fetchone() == (0,)
        for period in periods[40:]:
            check(*(at - at % usage.QUARTER_S for at in period))


def test_unknown_load_and_silence_are_never_idle():
    gpu = GpuLoad()
    assert gpu.idle_s(100) is None
    for at in (100, 130, 160):
        gpu.note(0, at)
    assert (gpu.idle_s(165), gpu.idle_s(161 + SILENCE_S)) == (60, None)
    for interruption, shown in ((None, None), (1, 0)):
        gpu.note(interruption, 170)
        assert gpu.idle_s(170) == shown
        gpu.note(0, 170)
        assert gpu.idle_s(170) < 1
    gpu.note(0, 300)
    assert gpu.idle_s(300) < 1
    gpu.note(80, 310)
    assert gpu.history(310)[-5:] == [0, 0, None, None, 40]


def test_hours_that_release_0_1_stored_still_count():
    start, end = 1_800_000_123, 1_800_200_456
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(usage.SCHEMA_OF_0_1)
        for width in usage.WIDTHS_OF_0_1_S:
            for at, cpus in ((start, 2000), (end, -2000)):
                row = (width, at - at % width, cpus, cpus * (at % width))
                db.execute("INSERT INTO usage_steps VALUES (?, ?, 'ada', 'ada', ?, 0, ?, 0)", row)
        for since, until, seconds in ((0, end + 10**6, end - start), (start + 7, end - 70_000, end - start - 70_007)):
            assert usage.summed(db, since, until, []) == {Account("ada", "ada", "", ""): usage.Sums(2000 * seconds)}
