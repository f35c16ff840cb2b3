"""The timeline: its geometry on its own, then booking from it against a real controller."""

import re
import time
from datetime import UTC, datetime

import pytest

from tests.features.tui.driver import asynchronous, open_tui
from workbench.protocol.views import Lease, Segment
from workbench.tui.timeline import drawing
from workbench.tui.timeline.bars import bars_in_sight, pack, share_lines
from workbench.tui.timeline.scale import Scale


def lease(start, *parts, id=1, name="job", state="booked", open_ended=False, at_risk=False):
    segments = []
    for kind, length in parts:
        instants = [datetime.fromtimestamp(second, UTC) for second in (start, start + length)]
        segments.append(Segment(kind=kind, start=instants[0], end=instants[1]))
        start += length
    same = {"kind": "best-effort", "job": 1, "tasks": [], "user": "u", "role": "u", "hosts": ["n1"], "nodes": 1}
    same |= {"cpus": 1, "mem_mb": 0, "gpus": 0, "start": None, "end": None}
    return Lease(id=id, name=name, state=state, open_ended=open_ended, at_risk=at_risk, segments=segments, **same)


def drawn(*leases, now=0, full=False):
    scale = Scale(60, 0, 20)
    columns = drawing.stack(bars_in_sight(leases, scale), 20)
    return "".join(dot.text for dot in drawing.lane(columns, [full] * 20, scale, now, None))


def test_segments_shorter_than_a_column_all_show_while_the_bar_has_room():
    short = [("transfer", 1), ("migrate", 1), ("resume", 1), ("run", 300), ("suspend", 1), ("parked", 1)]
    assert drawn(lease(60, *short, ("run", 400), ("shutdown", 1), name="a-long-name")) == "│»↔▲░░▼═░░░×········"
    assert drawn(lease(60, ("resume", 1), ("run", 5), ("shutdown", 1)), full=True) == "│▒" + "·" * 18


def test_runs_show_whether_they_are_active_assumed_over_or_at_risk():
    assert drawn(lease(0, ("run", 9000), state="active", open_ended=True), now=480) == "█ job ███" + "~" * 11
    assert drawn(lease(0, ("run", 180), state="done"), now=240).startswith("━━━·│")
    assert drawn(lease(60, ("run", 480), at_risk=True)).startswith("│! job !!·")


def test_wide_and_control_characters_in_a_name_keep_the_columns():
    assert drawn(lease(60, ("run", 480), name="学習学習")) == "│░学習…░░" + "·" * 11
    assert "\x1b" not in drawn(lease(60, ("run", 900), name="\x1b[2J"))


def test_only_overlapping_leases_need_lanes_and_lines_are_shared_fairly():
    leases = [lease(start, ("run", 300), id=start) for start in (0, 120, 300)]
    assert [[bar.lease.id for bar in lane] for lane in pack(bars_in_sight(leases, Scale(60, 0, 20)))] == [
        [0, 300],
        [120],
    ]
    assert share_lines([9, 1, 2, 9], room=10) == [4, 1, 2, 3]
    assert share_lines([9, 9, 9], room=2) == [1, 1, 1]


def test_ticks_follow_the_local_clock_through_a_clock_change(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        ticks = Scale.placing(datetime(2030, 3, 30, 18).timestamp(), 0, 1800, 40).ticks()
    time.tzset()
    assert ticks == [(0, "18:00"), (12, "Sun Mar 31"), (22, "06:00"), (34, "12:00")]


@pytest.fixture
def lab(make_lab):
    return make_lab({"n1": {}, "n2": {}}, scheduling={"shutdown_time": "1s"})


@asynchronous
async def test_a_conflict_offers_the_earliest_start_and_the_booking_can_be_used_extended_and_cancelled(lab):
    first = lab.client.reserve(now=True, for_="2h", host="n1", exclusive=True, name="[b]first")
    async with open_tui(lab) as tui:
        await tui.press("3")
        await tui.see(r"n1 .* \[b\]first █+×", r"Lease +1 \[b\]first +● active", "▼ suspend")
        tui.burst("right", "right", "space", "space", "n")
        await tui.see(
            r"workbench reserve --at '[-\d: ]+' --for 1h --host 'n\[1-2\]'", r"--nodes\b(.*\n)?.*\b2 --exclusive"
        )
        await tui.press("x", "enter")
        await tui.see(r"For +1hx.*\n.*✗ For: '1hx'")
        await tui.press("backspace", "enter")
        await tui.see(r"In the way: lease 1 .*\[b\]first", r"ctrl\+t books the earliest start")
        assert len(lab.client.leases()) == 1
        await tui.press("ctrl+t")
        await tui.see(r"Lease +2 reservation +◇ booked", "n2 .*▒ reservation ▒")
        booked = lab.client.leases()[1]
        assert (sorted(booked.hosts), booked.start) == (["n1", "n2"], first.end)

        await tui.press("e")
        await tui.type("30m")
        await tui.see("workbench lease extend 2 30m")
        await tui.press("enter")
        await tui.see("Lease 2 now ends")
        assert (lab.client.leases()[1].end - booked.end).total_seconds() == 1800
        tui.burst("t", "x")
        await tui.see(r"Cancel 1 lease\?", "2 reservation")
        await tui.press("enter")
        await tui.see("▌ +2 +reservation +◇ booked")
        await tui.press("x", "y")
        await tui.see("reservation +⊘ cancelled")

        tui.burst("t", "full_stop", "g", "i")
        await tui.see("New job in lease 1")
        await tui.type("sleep 600 " + "0" * 80)
        await tui.see("workbench submit --in 1 -- sleep 600", "Command .*0{20}")
        await tui.press("enter")
        await tui.see("sleep +● running")


@asynchronous
async def test_leases_that_share_a_host_get_lanes_and_the_cursor_moves_among_them(lab):
    lab.client.submit(["sleep", "600"], name="pausable", host="n1", cpus=2, mem="1G", time="2h", preempt="suspend")
    lab.until_state(1, "running")
    lab.client.reserve(at="+30m", for_="40m", host="n1", cpus=2, name="visit")
    lab.client.reserve(at="+30m", for_="40m", host="n2", name="doomed")
    lab.client.drain("n2")
    async with open_tui(lab) as tui:
        await tui.press("3")
        await tui.see("█▼═+.*═▲", "▒ visit ▒", r"n2 .*! doomed !")
        await tui.click("doomed")
        await tui.see("Reason +at risk")
        step = re.search(r"1 column = \w+", tui.text)[0]
        tui.burst("plus", "L", "L", "L")
        await tui.see("◂ now")
        assert step not in tui.text
        tui.burst("f")
        await tui.see(step, "now┬")
