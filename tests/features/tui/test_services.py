"""The Services view against a real controller with `local` hosts."""

import json

import pytest

from tests.features.tui.driver import asynchronous, open_tui

SERVE = 'echo "serving [b] on $WORKBENCH_HOST"; exec sleep 600'


@pytest.fixture
def lab(make_lab):
    return make_lab({"n1": {"cpus": 2}, "n2": {"cpus": 2}}, scheduling={"shutdown_time": "1s"})


@asynchronous
async def test_a_service_is_applied_scaled_and_removed_only_after_a_yes(lab, tmp_path):
    file = tmp_path / "web app.json"
    async with open_tui(lab) as tui:
        tui.burst("5", "a")
        await tui.see("Apply a service")
        await tui.type(str(file))
        tui.burst("enter")
        await tui.see("✗ ")
        file.write_text(json.dumps({"id": "web", "cmd": SERVE, "cpus": 0.1, "instances": 1}))
        tui.burst("enter")
        await tui.see(r"Apply /?web\?", "Starts 1 instance", "Stops nothing")
        assert lab.client.services() == []
        tui.burst("y")
        await tui.see(r"web +● healthy +1/1 +● +v1", r"serving \[b\] on n")

        tui.burst("c")
        await tui.see("It has 1 now")
        tui.burst("2", "enter")
        await tui.see(r"Scale /?web to 2\?", "Starts 1 instance")
        tui.burst("enter")
        await tui.see("It has 1 now")
        assert lab.client.services()[0].instances == 1
        tui.burst("enter")
        await tui.see(r"to 2\?")
        tui.burst("y")
        await tui.see(r"2/2 +●● ")

        tui.burst("enter", "x")
        await tui.see(r"Remove /?web\?", "stops 2 running instances")
        tui.burst("y")
        await tui.see("No services yet. Press a")
        assert lab.client.services() == []


@asynchronous
async def test_a_per_host_service_shows_each_host_refuses_scaling_and_rolls_back(lab):
    lab.client.submit(["sleep", "600"], host="n2", cpus=2)
    monitor = {"id": "monitor", "cmd": SERVE, "cpus": 0.5, "instances": "*"}
    async with open_tui(lab, (80, 24)) as tui:
        await tui.see("● running")
        lab.client.service_apply(monitor)
        tui.burst("5")
        await tui.see(r"monitor +! degraded +1/2 \* +●○")
        tui.burst("enter")
        await tui.see("n1 +● healthy", "n2 +○ waiting.*(?i:cpu)")
        tui.burst("y")
        await tui.see(r"service\.created")
        tui.burst("escape", "escape", "3")
        await tui.see("monitor, 0.5/2 cpu ▂{20}")

        lab.client.service_apply(monitor | {"cmd": "exec sleep 601"})
        tui.burst("5")
        await tui.see("b roll back")
        tui.burst("b")
        await tui.see(r"Roll back /?monitor\?")
        tui.burst("y")
        await tui.until(lambda: lab.client.services()[0].command == SERVE, "the first command again")
        tui.burst("c")
        await tui.see("monitor runs on every matching host")


@pytest.mark.slow
@asynchronous
async def test_a_service_that_backs_off_shows_the_log_of_the_failure_and_can_be_restarted(lab):
    lab.client.service_apply({"id": "broken", "cmd": "echo no such model; exit 3", "cpus": 0.1, "backoffSeconds": 200})
    async with open_tui(lab) as tui:
        tui.burst("5")
        await tui.see(r"broken +! degraded +0/1 +↻ +v1 +1 +in \dm.*exit 3", "no such model")

        job = lab.client.services()[0].job
        tui.burst("r")
        await tui.see(r"Restart /broken\?")
        tui.burst("y")
        await tui.until(lambda: lab.client.services()[0].job != job, "the job of a new deployment")
