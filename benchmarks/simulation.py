"""The KTH trace, beside AccaSim."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import Row, Skipped, ask_peer, medians
from workbench import Client

TRACE = Path(os.environ.get("KTH_TRACE", Path(__file__).parents[2] / "shared/public/kth/KTH-SP2.swf"))
ROUNDS = 3
EASY = {"order": "fifo", "backfilling": "aggressive", "suspension": "none", "shutdown_time": "0s"}


def measure() -> Iterator[Row]:
    if not TRACE.exists():
        raise Skipped("the KTH-SP2 trace was not found; name it in KTH_TRACE")
    pool_s, hosts_s = medians(ROUNDS, lambda: _cpu_s(None), lambda: _cpu_s("100x1"))
    yield Row("`simulate` of KTH-SP2 as 100 hosts", hosts_s, "CPU s", "as one pool", pool_s, 3)
    nodes_s, pool_s, their_pool_s = medians(
        ROUNDS, lambda: _accasim_s(100, 1), lambda: _cpu_s(None), lambda: _accasim_s(1, 100)
    )
    for site, theirs_s in (("100 nodes", nodes_s), ("one pool", their_pool_s)):
        yield Row("`simulate` of KTH-SP2 as one pool", pool_s, "CPU s", f"AccaSim with {site}", theirs_s, 0.6)


def _accasim_s(nodes: int, processors: int) -> float:
    return float(ask_peer("accasim", "run_accasim.py", TRACE.resolve(), nodes, processors)["cpu_s"])


def _cpu_s(site: str | None) -> float:
    began = time.process_time()
    Client.simulate(TRACE, site=site, set=EASY)
    return time.process_time() - began
