"""Hosts that fall silent or drain themselves, as the Hosts view shows them."""

from tests.features.faults.disks import SmallDisk
from tests.features.tui.driver import asynchronous, open_tui
from tests.lab import until


@asynchronous
async def test_a_silent_host_shows_its_last_error_and_is_declared_dead_only_after_a_yes(make_lab):
    lab = make_lab({"n1": {}, "n2": {"transport": "simulated"}}, ssh=True)
    job = lab.until_state(lab.client.submit(lab.gate(), host="n1"), "running")
    async with open_tui(lab) as tui:
        tui.burst("1")
        await tui.see("▌ n1 +● up", "d drain")
        assert "declare dead" not in tui.text
        lab.ssh.hosts["n1"].stop()
        await tui.see("▌ n1 +✗ unreachable", "(?i)Last error .*refused", "hosts 1/2", "D declare dead")
        tui.burst("D")
        await tui.see(r"Declare 1 host dead\?", "gives up 1 task", "twice")
        tui.burst("enter")
        await tui.lose_sight_of("Declare 1")
        assert lab.client.show(job.id).state == "running"
        tui.burst("D")
        await tui.see("Declare 1")
        tui.burst("y")
        await tui.see("Declared n1 dead, and gave up 1 task", "Last error +declared dead")
    assert lab.client.show(job.id).state == "failed"


@asynchronous
async def test_a_host_that_drained_itself_says_why(make_lab, tmp_path):
    lab = make_lab({"n1": {"work_dir": str(tmp_path / "disk")}})
    with SmallDisk(tmp_path / "disk") as disk:
        assert disk.wb(lab, "up").status == 0
        lab.up()
        async with open_tui(lab, (80, 24)) as tui:
            disk.fill()
            lab.client.submit(["true"], array="0-5")
            until(lambda: lab.host("n1").state == "drained")
            await tui.see("✗ n1: 3 launches in a row")
            tui.burst("1")
            await tui.see("▌ n1 +‖ drained .*3 launches")
            tui.burst("enter")
            await tui.see("GPUs +── n1", "Reason +3 launches in a row failed", r"No[\s│]+space", r"undrain[\s│]+n1")
