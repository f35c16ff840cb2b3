"""The whole TUI against a real controller with `local` hosts."""

import threading

import pytest

from tests.features.tui.driver import asynchronous, open_tui
from workbench.client.connection.connection import Connection

FOREVER = ["sleep", "600"]


@pytest.fixture
def lab(make_lab):
    return make_lab({"n1": {"attributes": {"rack": "[red]a"}}, "n2": {}}, scheduling={"shutdown_time": "1s"})


@pytest.fixture
def client(lab):
    return lab.client


@pytest.mark.slow
@asynchronous
async def test_the_form_keeps_its_input_until_the_job_is_submitted_and_clones_it(lab, client):
    async with open_tui(lab) as tui:
        await tui.see("No jobs yet. Press n", "hosts 2/2")
        await tui.press("n")
        await tui.type("echo 'hello [b]'")
        await tui.press("tab")
        await tui.type("[/bold]")
        await tui.press("tab", "tab", "9", "q", "enter")
        await tui.see(r"CPUs +9q.*\n.*✗ CPUs: '9q' is not a number")

        await tui.press("backspace", "enter")
        await tui.see("✗ .*9", r"workbench submit --name '\[/bold\]' --cpus 9 -- echo 'hello \[b\]'")
        await tui.lose_sight_of("Submitting")
        assert client.jobs() == []

        await tui.press("backspace", "2", "ctrl+s")
        await tui.see(r"1 +\[/bold\] +✓ succeeded", r"│ hello \[b\]")
        await tui.press("c")
        await tui.see("New job like 1")
        await tui.press("enter")
        await tui.see(r"▌ +2 +\[/bold\]")
        await tui.press("enter")
        await tui.see(r"Jobs › 2 \[/bold\] › tasks")
    assert [(job.name, job.command, job.cpus) for job in client.jobs()] == [("[/bold]", ["echo", "hello [b]"], 2)] * 2


@asynchronous
async def test_waiting_work_explains_itself_and_cancel_defaults_to_no(lab, client):
    client.submit(FOREVER, name="sweep", cpus=2, array="0-2")
    client.submit(FOREVER, name="late", cpus=2)
    async with open_tui(lab) as tui:
        await tui.see(r"▌ +2 +late +○ waiting +2 .* for 2 CPUs", "sweep +● running .*○1 ●2", "running 2 +waiting 2")
        await tui.press("w")
        await tui.see(r"2 hosts .*n\[1-2\]")
        await tui.press("h")
        await tui.see("late +‖ held", "u release")
        assert "h hold" not in tui.text
        await tui.press("u", "y", "y")
        await tui.see("late +○ waiting", r"job\.submitted")

        await tui.press("space", "space", "x")
        await tui.see(r"Cancel 2 jobs\?", "sweep +1 waiting, 2 running", "stops 2 running tasks and takes 2 tasks")
        await tui.press("enter")
        await tui.see("2 marked")
        await tui.press("escape", "enter")
        await tui.see(r"▌ 1\.0 +● running .* n\d", r"1\.2 +○ waiting")
        await tui.press("end", "x", "y")
        await tui.see(r"1\.2 +⊘ cancelled")
        assert [job.counts for job in client.jobs()] == [{"running": 2, "cancelled": 1}, {"waiting": 1}]

        await tui.press("r")
        await tui.see(r"1\.2 +○ waiting")
    assert client.show(1).counts == {"running": 2, "waiting": 1}


@asynchronous
async def test_a_log_opens_at_its_tail_and_follows_until_scrolled(lab, client, tmp_path):
    script = (
        "seq 100000; echo oops >&2; printf '10%%\\r\\033[2J\\033[32mhalf way'; "
        f"until [ -e {tmp_path}/go ]; do sleep 0.05; done; printf '\\rfinished\\n'; seq 3"
    )
    client.submit(script, name="chatty")
    async with open_tui(lab, size=(80, 24)) as tui:
        await tui.see("chatty +● running")
        assert "Logs" not in tui.text
        await tui.press("l")
        await tui.see("│ 100000 ", "│ half way ", "following")
        await tui.press("home")
        await tui.see("scrolled")
        await tui.lose_sight_of("half way")
        top = tui.lines[4]
        (tmp_path / "go").touch()
        await tui.see("ended")
        assert top.strip("│ ").isdigit() and int(top.strip("│ ")) > 90_000 and "finished" not in tui.text
        await tui.press("end")
        await tui.see("│ finished ", "│ 3 ")
        assert "half way" not in tui.text
        await tui.press("e")
        await tui.see("│ oops ", "stderr")
        await tui.press("escape")
        await tui.see("chatty +✓ succeeded")


@asynchronous
async def test_a_log_moves_on_to_the_next_attempt(lab, client):
    client.submit('echo "attempt $WORKBENCH_ATTEMPT"; exit 3', name="flaky")
    async with open_tui(lab) as tui:
        await tui.see("flaky +✗ failed", "│ attempt 1 ", "ended")
        tui.burst("slash", "r", "q")
        await tui.see("Nothing matches “rq”")
        await tui.press("escape")
        await tui.see("│ attempt 1 ")
        await tui.press("r")
        await tui.see("│ attempt 2 ", "try 2")
        assert "│ attempt 1 " not in tui.text


@asynchronous
async def test_hosts_offers_and_leases_show_one_running_job(lab, client, monkeypatch):
    client.submit(FOREVER, name="train", mem="1G", host="n1", time="1h", role="vision")
    callers, call = set(), Connection.send

    def recording(*arguments, **keywords):
        callers.add(threading.current_thread())
        return call(*arguments, **keywords)

    monkeypatch.setattr(Connection, "send", recording)
    async with open_tui(lab) as tui:
        await tui.see("train +● running")
        await tui.press("3", "t")
        await tui.see(r"train +\w+ +● active +best-effort +1\.0 .*n1 +1 cpu 1G", "Run .* 1h")
        await tui.click("Offers")
        await tui.see("n1 +1 +3G", "n2 +2 +4G", "vision .*✓ accepted")
        await tui.press("p")
        await tui.see("paused")
        await tui.press("1")
        await tui.see(r"n1 +● up .* 1/2 .* 1G/4G ", r"rack=\[red\]a")
        await tui.press("d")
        await tui.see(r"Drain 1 host\?", "n1 +1 task")
        await tui.press("y")
        await tui.see("n1 +◑ draining")
        await tui.press("u")
        await tui.see("n1 +● up")
        await tui.press("T", "question_mark")
        await tui.see("d +drain: start nothing new")
    assert callers and threading.main_thread() not in callers
    assert client.show(1).state == "running"


@pytest.mark.slow
@asynchronous
async def test_a_lost_controller_makes_the_data_stale_until_it_is_back(lab, client):
    client.submit(FOREVER, name="train")
    async with open_tui(lab) as tui:
        await tui.see("train +● running")
        lab.kill_controller()
        await tui.see("✗ stale", "The controller is gone", "train +● running")
        client.submit(FOREVER, name="later")
        await tui.see("● live", "later +● running")
        await tui.lose_sight_of("is gone")

        client.down()
        await tui.see("✗ stale", "U starts it")
        await tui.press("U")
        await tui.see("● live")
