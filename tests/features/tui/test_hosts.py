"""The Hosts view, and the actions on hosts and leases, against a real controller."""

import contextlib
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from tests.features.tui.driver import asynchronous, open_tui
from tests.features.tui.test_timeline import host, lease
from workbench.protocol import views
from workbench.tui.hosts import gauges, names
from workbench.tui.hosts.board import glyphs
from workbench.tui.hosts.census import Census, HostRow
from workbench.tui.timeline.bars import by_host
from workbench.tui.views.host_actions import HOST_ACTIONS
from workbench.tui.views.lease_rows import LEASE_ACTIONS


def text(line):
    return "".join(part for part, _ in line)


def test_domains_go_only_where_width_is_short_and_hosts_stay_apart():
    lab = ["gpu01.vision.cs.example", "10.0.0.7", "desk"]
    assert list(map(names.without_domain, lab)) == ["gpu01", "10.0.0.7", "desk"]
    assert names.drops_domains(lab, 80) and not names.drops_domains(lab, 160)
    assert not names.drops_domains([*lab, "gpu01.speech.cs.example"], 80)


def test_each_gpu_shows_its_owner_or_why_it_is_not_offered():
    ann, bob = ([views.GpuHolder(job=1, user=user)] for user in ("ann", "bob"))
    devices = [
        {"state": "reserved", "reserved": 1, "holders": ann},
        {"state": "reserved", "reserved": 0.5, "holders": bob},
        {"state": "reserved", "reserved": 1, "holders": ann + bob},
        {"state": "outside", "outside": [views.OutsideProcess(user="eve")]},
        {"state": "free"},
    ]
    gpus = [views.GpuDevice(index=index, id=str(index), **device) for index, device in enumerate(devices)]
    row = HostRow(host(gpu_devices=gpus), [], [], ())
    assert text(gauges.gpu_cells(row, 1)) == "Ab■!·"
    assert text(gauges.gpu_cells(row, 3)) == "Ann bob ■■■ !ev ···"
    gpus[0].utilisation, gpus[1].utilisation, gpus[4].utilisation = 98, 0, 0
    assert text(gauges.gpu_cells(row, 3)) == "An▇ bo0 ■■■ !ev ···"
    assert text(gauges.gpu_cells(row, 1)) == "▇0■!·"
    assert (text(gauges.holders(row)), glyphs(row)[0]) == ("!eve", "·!")


def test_load_history_skips_repeats_and_shows_a_time_that_was_not_watched():
    census, start = Census(), datetime.now(UTC)
    for second, used in ((0, 0), (1, 4), (5, 2), (500, 4)):
        sampled = host(used_cpus=used, last_contact=start + timedelta(seconds=second))
        (row,) = census.receive(views.Changes(cursor="", complete=False, status=None, hosts=[sampled]))
    assert text(gauges.cpu_load(row, 4)) == "▁▅·█ 100%"


def test_slurms_hosts_and_services_leases_take_no_action():
    row = HostRow(host(transport="slurm", gpus=2, free=views.Resources(cpus=3)), [], [], ())
    shown = gauges.standing(row), gauges.free(row), gauges.gpu_cells(row, 1)
    assert (*map(text, shown), row.fullness) == ("Slurm's", "3 cpu", "-/2", 0.25)
    assert not any(action.applies(row) for action in HOST_ACTIONS)
    plain = lease(0, ("run", 60), state="active")
    assert [action.label for action in LEASE_ACTIONS if action.applies(plain)] == ["extend", "cancel"]
    assert not any(action.applies(replace(plain, service="web")) for action in LEASE_ACTIONS)


def test_a_lease_that_moved_has_each_segment_on_its_own_host():
    moved = lease(0, ("run", 60), ("suspend", 5), ("resume", 5), ("run", 60))
    for segment, name in zip(moved.segments, ("n0", "n0", "n1", "n1"), strict=True):
        segment.hosts = [name]
    kinds = {name: [segment.kind for segment in part.segments] for name, part in by_host(moved).items()}
    assert kinds == {"n0": ["run", "suspend"], "n1": ["resume", "run"]}


@asynchronous
async def test_hosts_marked_in_the_grid_are_drained_undrained_and_booked(make_lab):
    lab = make_lab({"n[001-120]": {"transport": "simulated"}})
    async with open_tui(lab, (80, 24)) as tui:
        tui.burst("1")
        await tui.see("n001 sim +● up", "120/120")
        await tui.press("t")
        await tui.see(r"n001 +\[··\]( ··\s){14} *.*\n.*n016")
        tui.burst("down", "right", "space", "space", "d")
        await tui.see(r"Drain 2 hosts\?", "n017", "n018")
        tui.burst("enter")
        await tui.lose_sight_of("Drain 2")
        assert not any(each.reason for each in lab.client.hosts())
        tui.burst("d")
        await tui.see("r types a reason")
        await tui.press("r")
        await tui.type("new [b]fan")
        await tui.press("enter", "y")
        await tui.see("n016 +·· +‖ +‖ ", "Draining")
        assert {it.name: it.reason for it in lab.client.hosts() if it.reason} == dict.fromkeys(
            ("n017", "n018"), "new [b]fan"
        )
        await tui.click("‖ ")
        await tui.see(r"n017 sim +‖ drained +new \[b\]fan")
        tui.burst("u")
        await tui.see("n017 sim +● up")
        tui.burst("b")
        await tui.see("workbench reserve --now --for 1h --host n017")
        tui.burst("enter")
        await tui.see(r"held by \S+→", r"\[██\]")
        assert [(each.hosts, each.exclusive) for each in lab.client.leases()] == [(["n017"], True)]
        tui.burst("w")
        await tui.see("Lease 1 +● active .*the whole host, until")


@pytest.fixture
def typed_into_shells(monkeypatch):
    """Pilot has no terminal to hand over, so the real `workbench shell` reads its commands from a pipe."""
    script = 'echo "$WORKBENCH_HOST" >> {}; exit\n'

    def type_into(app, tally):
        def call(command):
            return subprocess.run(command, input=script.format(tally), text=True, timeout=30).returncode

        monkeypatch.setattr(app, "suspend", contextlib.nullcontext)
        monkeypatch.setattr(subprocess, "call", call)

    return type_into


@pytest.mark.slow
@asynchronous
async def test_shells_open_on_a_host_and_in_a_booking_and_extend_takes_force(make_lab, typed_into_shells):
    lab = make_lab(2, scheduling={"assumed_time": "1h"})
    lab.client.reserve(now=True, for_="2h", host="n1", exclusive=True, name="mine")
    lab.client.reserve(at="+3h", for_="1h", host="n1", exclusive=True, name="next")
    tally = lab.scratch / "tally"
    tally.touch()
    async with open_tui(lab) as tui:
        typed_into_shells(tui.app, tally)
        tui.burst("1")
        await tui.see("n2 +● up")
        tui.burst("j", "c")
        await tui.until(lambda: tally.read_text() == "n2\n", "a shell on n2")
        tui.burst("3")
        await tui.see("Lease +1 mine")
        tui.burst("c")
        await tui.until(lambda: tally.read_text() == "n2\nn1\n", "a shell in the booking")
        before = lab.client.leases()[0].end
        tui.burst("t", "slash", *"mine", "enter")
        await tui.see("Lease +1 mine", "/mine")
        await tui.press("e")
        await tui.type("2h")
        await tui.press("enter")
        await tui.see(r"In the way: lease 2 .*until (\w+ \d+|\d\d:\d\d)")
        await tui.press("backspace", "m", "tab", "space")
        await tui.see("workbench lease extend 1 2m --force")
        await tui.press("ctrl+s")
        await tui.see("Lease 1 now ends")
        assert lab.client.leases()[0].end - before == timedelta(minutes=2)
