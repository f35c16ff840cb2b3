"""Traces with known answers: the recorded cases, and other people's traces where they are at hand."""

import json
from pathlib import Path

import pytest

from tests.unit.simulator.traces import PUBLIC, needs_public
from workbench import Client

CASES = sorted((Path(__file__).parent / "cases").glob("*.lwf"))
EASY = {"order": "fifo", "backfilling": "aggressive", "suspension": "none", "shutdown_time": "0s"}


def comparable(segments):
    """Touching segments of one kind are one, and a migration may lie anywhere between its neighbours."""
    merged = []
    for kind, start, end in segments:
        if merged and (merged[-1][0], merged[-1][2]) == (kind, start):
            start = merged.pop()[1]
        merged.append((kind, start, end))
    return [(kind, end - start) if kind == "migrate" else (kind, start, end) for kind, start, end in merged]


@pytest.mark.parametrize("trace", CASES, ids=lambda path: path.stem)
def test_recorded_case(trace):
    case = json.loads(trace.with_suffix(".json").read_text())

    result = Client.simulate(trace, set=case["settings"])

    found = {str(each.id): comparable((s.kind, s.start, s.end) for s in each.segments) for each in result.leases}
    assert found == {number: comparable(segments) for number, segments in case["segments"].items()}
    assert result.summary.rejected == sum(not segments for segments in case["segments"].values())


@needs_public
@pytest.mark.slow
def test_kth_gives_the_published_easy_result():
    summary = Client.simulate(PUBLIC / "kth/KTH-SP2.swf", set=EASY).summary

    assert (summary.done, summary.rejected) == (28481, 0)
    assert summary.mean_wait_s == pytest.approx(6836.9, rel=0.005)
    assert summary.mean_bounded_slowdown == pytest.approx(92.58, rel=0.005)


@needs_public
@pytest.mark.parametrize("site", [None, "100x1"])
def test_the_start_of_kth_is_the_same_on_one_pool_and_on_many_hosts(site):
    summary = Client.simulate(PUBLIC / "kth/KTH-SP2-first1000.swf", site=site, set=EASY).summary

    assert summary.mean_wait_s == pytest.approx(2574.83, rel=0.005)
    assert summary.mean_bounded_slowdown == pytest.approx(47.745, rel=0.005)


@pytest.mark.slow
@needs_public
@pytest.mark.parametrize("trace", sorted(PUBLIC.glob("haizea/**/*.[ls]wf")), ids=lambda path: path.name)
def test_every_entry_of_a_public_haizea_trace_is_accounted_for(trace):
    site = {"withsite": None, "nosite": "4x1x1024"}.get(trace.parent.name, "1x144")
    text = trace.read_text()
    entries = text.count("<lease-request ") if "<" in text else len(text.strip().splitlines())

    summary = Client.simulate(trace, site=site, set={"order": "fifo", "transfer": "multicast"}).summary

    assert summary.done + summary.rejected + summary.skipped == (0 if trace.name == "sample.lwf" else entries)
    assert summary.done or trace.name == "sample.lwf"
