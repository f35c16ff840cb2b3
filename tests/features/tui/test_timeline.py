"""The timeline: its geometry on its own, then booking from it against a real controller."""

import re
import time
from datetime import UTC, datetime

import pytest

from tests.features.tui.driver import asynchronous, open_tui
from workbench.protocol.views import Host, Lease, Resources, Segment
from workbench.tui.timeline import drawing
from workbench.tui.timeline.bars import bars_in_sight, horizon_s, pack, share_lines
from workbench.tui.timeline.scale import Scale


def host(**fields):
    same = {"name": "n1", "state": "up", "reason": None, "cpus": 4, "mem_mb": 1024, "gpus": 0, "free_until": None}
    same |= {"free": Resources(cpus=4, mem_mb=1024), "attributes": {}, "transport": "ssh", "partitions": []}
    return Host(**same | fields, tasks=0)


def lease(start, *parts, id=1, name="job", state="booked", open_ended=False, at_risk=False, **fields):
    segments = []
    for kind, length in parts:
        instants = [datetime.fromtimestamp(second, UTC) for second in (start, start + length)]
        segments.append(Segment(kind=kind, start=instants[0], end=instants[1]))
        start += length
    same = {"kind": "best-effort", "job": 1, "tasks": [], "user": "u", "role": "u", "hosts": ["n1"], "nodes": 1}
    same |= {"cpus": 1, "mem_mb": 0, "gpus": 0, "start": None, "end": None, "exclusive": not fields} | fields
    return Lease(id=id, name=name, state=state, open_ended=open_ended, at_risk=at_risk, segments=segments, **same)


def dots(*leases, now=0, full=False, width=20, owners=False):
    scale = Scale(60, 0, width)
    columns = drawing.stack(bars_in_sight(leases, scale), width)
    return drawing.lane(host(cpus=32, gpus=4), columns, [full] * width, scale, now, None, owners=owners)


def drawn(*leases, **options):
    return "".join(dot.text for dot in dots(*leases, **options))


def test_a_bar_has_its_owners_name_and_colour_and_is_as_high_as_its_part_of_the_host():
    one = lease(0, ("run", 1800), state="active", user="ada", gpus=1)
    three = lease(0, ("run", 600), state="active", user="bob", gpus=3, id=2)
    assert drawn(one, width=30, owners=True) == "▂ ada: job, 1/4 gpu " + "▂" * 10
    assert drawn(one, width=16, owners=True) == "▂ ada 1/4 gpu ▂▂"
    assert drawn(one, three, width=17, owners=True) == "█ bob +1 █▂ ada ▂"
    assert len({dots(each)[0].tone for each in (one, three)}) == 2


def test_maintenance_and_series_have_their_own_marks_and_only_the_next_of_a_series_sets_the_zoom():
    assert drawn(lease(60, ("run", 600), kind="maintenance", name="bios"), owners=True).startswith("│▚ bios ▚▚▚·")
    series = [lease(day * 86400 + 60, ("run", 120), id=day + 1, kind="reservation", series=1) for day in range(3)]
    assert drawn(*series).startswith("│↻░·")
    assert horizon_s(series, now=0) == 180


def test_jobs_that_ran_for_seconds_open_no_lane():
    live, brief = lease(0, ("run", 900), state="active"), [lease(5, ("run", 20), state="done", id=n) for n in (2, 3)]
    assert len(pack(bars_in_sight([live, *brief], Scale(1, 0, 100)))) == 1
    assert len(pack(bars_in_sight([live, lease(5, ("run", 80), state="done", id=4)], Scale(1, 0, 100)))) == 2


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


@pytest.mark.slow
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
        await tui.see("Taken at that time", r"Free  from .* on  n\[1-2\]")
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
        await tui.see(r"▌ +2 +reservation +\w+ +◇ booked")
        await tui.press("x", "y")
        await tui.see(r"reservation +\w+ +⊘ cancelled")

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
        await tui.see("█▼═+.*═▲", "▒ visit[^▒]* ▒", r"n2 .*! doomed[^!]* !")
        await tui.click("doomed")
        await tui.see("Reason +at risk")
        step = re.search(r"1 column = \w+", tui.text)[0]
        tui.burst("plus", "L", "L", "L")
        await tui.see("◂ now")
        assert step not in tui.text
        tui.burst("f")
        await tui.see(step, "now┬")
