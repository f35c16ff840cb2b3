"""GPUs, Usage and Attention, and the ways from them to a job, on simulated hosts."""

from datetime import timedelta

import pytest

from tests.features.tui.driver import asynchronous, open_tui
from tests.lab import until
from workbench import Refused

FOREVER = ["sleep", "infinity"]
GPU_HOST = {"transport": "simulated", "cpus": 8, "mem": "64G", "gpus": 2, "attributes": {"gpu_model": "NVIDIA A100"}}


@pytest.fixture
def lab(make_lab):
    return make_lab({"g1": GPU_HOST, "g2": GPU_HOST}, idle_gpus={"warn_after": "1s"})


def by(lab, user):
    lab.client._connection.alias = user
    return lab.client


@asynchronous
async def test_a_gpu_a_host_and_a_concern_lead_to_their_work(lab):
    by(lab, "ada").submit(FOREVER, name="[b]train", host="g1", gpus=1, time="1h")
    by(lab, "bob").submit(FOREVER, name="nap", host="g1", gpus=1)
    by(lab, "bob").reserve(at="+1h", for_="1h", host="g2", gpus=2, name="course")
    lab.client.drain("g2", reason="new fan")
    async with open_tui(lab) as tui:
        await tui.see(r"gpu [■·]* ?2/4", "9 Attention +✗1")
        await tui.press("7")
        await tui.see(r"g1 sim +0 +A100 .* ada #1 +\S.* \[b\]train", r"bob #2 +∞", r"g2 sim +0 .*‖ drained")
        await tui.press("down", "enter")
        await tui.see(r"▌ +2 +nap")

        await tui.press("1")
        await tui.see(r"g1 sim .* A100 +ada→")
        await tui.press("enter", "enter")
        await tui.see(r"job +1 \[b\]train +ada", "job +2 nap +bob")
        await tui.press("enter")
        await tui.see(r"▌ +1 +\[b\]train")

        await tui.press("9")
        await tui.see("▌ ✗ at risk +lease 3 course +bob +- +g2 is drained", "drained +g2 .*new fan")
        await tui.press("enter")
        await tui.see("Lease +3 course +◇ booked")

        await tui.press("8")
        await tui.see("by user, last 7 days", "ada +■+·+ +25%", "bob +■")
        await tui.press("b", "b", "p")
        await tui.see("by host, last 30 days", "g1 ")
        assert "SHARE NOW" not in tui.text


@pytest.mark.slow
@asynchronous
async def test_an_idle_holder_stands_out_and_its_toast_covers_no_row(lab):
    async with open_tui(lab, size=(80, 24)) as tui:
        await tui.press("7")
        lab.client.submit(FOREVER, name="nap", host="g1", gpus=1, env={"SIMULATED_GPU_LOAD": "0"})
        lab.client.submit(FOREVER, name="busy", host="g1", gpus=1)
        await tui.see(r" 0% .*#1 +∞ +! idle \d+s", "2 free · 1 held · 1 idle", "Job 1: nap has left its GPU idle", "!1")
        assert tui.lines[-3].startswith("╰") and "Job 1" in tui.lines[-2]
        await tui.press("9")
        await tui.see("! idle GPU +job 1 nap")
        assert "busy" not in tui.text
        lab.client.cancel(1)
        await tui.see("Nothing needs attention")


def test_free_slots_are_those_that_reserve_accepts_and_book_nothing(lab):
    client, whole = lab.client, {"host": "g1", "exclusive": True}
    first = client.reserve(at="+2h", for_="1h", **whole)
    second = client.reserve(at="+210m", for_="1h", host="g1", gpus=1)
    now, later = client.free_slots(now=True, for_="1h", **whole)
    assert (now.is_as_asked, now.end, now.hosts) == (True, first.start, ["g1"])
    assert (later.is_as_asked, later.start, later.end) == (False, second.end, None)

    gap, _ = client.free_slots(at=first.start, for_="20m", **whole)
    assert (gap.is_as_asked, gap.start, gap.end) == (False, first.end, second.start)
    assert len(client.leases()) == 2
    assert client.reserve(at=gap.start, for_="20m", **whole).end == gap.start + timedelta(minutes=20)
    with pytest.raises(Refused, match="could never run"):
        client.free_slots(now=True, for_="1h", gpus=3)


def concerns(lab):
    return {(each.kind, each.level, each.subject) for each in lab.client.attention()}


@pytest.mark.slow
def test_attention_names_silent_and_sick_hosts(make_lab):
    hosts = {"gone": {"transport": "ssh", "address": "127.0.0.1", "port": 1}, "n1": {"mem": "1T"}}
    lab = make_lab(hosts, health_check={"command": "echo no fan; exit 1"})
    until(lambda: concerns(lab) >= {("host_unreachable", "error", "gone"), ("host_sick", "error", "n1")})
    assert "no fan" in lab.wb("attention").out
    lab.client.drain("n1", reason="ordered a fan")
    assert ("host_drained", "note", "n1") in concerns(lab) and ("host_sick", "error", "n1") not in concerns(lab)


@pytest.mark.slow
def test_attention_names_the_longest_waits_but_no_held_job_and_a_service_that_lacks_room(make_lab):
    lab = make_lab({"g1": GPU_HOST, "g2": GPU_HOST}, scheduling={"max_wait": "2s"})
    client = lab.client
    client.submit(FOREVER, nodes=2, gpus=2)
    client.submit(FOREVER, gpus=1, hold=True)
    client.submit(FOREVER, gpus=1, after=1)
    for _ in range(6):
        client.submit(FOREVER, name="next", gpus=1)
    client.service_apply({"id": "web", "cmd": "sleep infinity", "cpus": 8, "instances": 1})
    waits = {("long_wait", "warning", f"job {job} next") for job in range(4, 9)}
    until(lambda: concerns(lab) == waits | {("service_degraded", "warning", "/web")})
