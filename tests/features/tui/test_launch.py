"""Launching from the Offers view."""

from tests.features.tui.driver import asynchronous, open_tui


@asynchronous
async def test_a_job_is_launched_on_the_marked_hosts_or_the_dialog_says_why_not(make_lab):
    lab = make_lab({"n1": {}, "n2": {"reserved": {"ops": {"cpus": 1}}}, "n3": {}}).up()
    client = lab.client
    client.submit(["sleep", "600"], name="wide", nodes=3, hold=True)
    pair = client.submit(["sleep", "600"], name="pair", nodes=2, hold=True)
    async with open_tui(lab) as tui:
        await tui.press("2")
        await tui.see("ops alone", "n3 .*any role")
        await tui.press("space", "end", "space", "l")
        await tui.see("wide", "workbench launch 1 --on n1,n3")
        await tui.press("enter")
        await tui.see("✗ Job 1 cannot start there now: it needs 3 nodes")
        await tui.press("down", "enter")
        await tui.see("Launched job 2")
        with client.subscribe("own", offer_timeout=60):
            await tui.see("own .*open +expires in")
    assert [task.host for task in client.tasks(pair.id)] == ["n1", "n3"]
