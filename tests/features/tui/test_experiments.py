"""Sweeps, plots and the ways into a job, against a real controller."""

import re
import sys
import urllib.request

import pytest

from tests.features.tui.driver import asynchronous, open_tui
from workbench.tui.dialogs.job_form import check, command_of, flags_of, form_of

TRAIN = """
import json, os, sys, time
lr = float(sys.argv[1])
def report(step):
    with open(os.environ["WORKBENCH_METRICS"], "a") as file:
        print(json.dumps({"step": step, "loss": lr / step if lr < 5 else float("nan")}), file=file)
report(1), report(2)
while not os.path.exists(sys.argv[2]):
    time.sleep(0.05)
report(40)
assert lr < 5, "diverged"
"""


@pytest.fixture
def lab(make_lab):
    return make_lab({"n1": {"cpus": 4}}, scheduling={"shutdown_time": "1s"})


@pytest.mark.slow
@asynchronous
async def test_a_sweep_is_sorted_and_plotted_while_it_runs_and_its_failure_is_read_and_run_again(lab, tmp_path):
    command = [sys.executable, "-c", TRAIN, "{lr}", str(tmp_path / "go")]
    lab.client.submit(command, name="search", grid="lr=9,0.8,0.2")
    async with open_tui(lab) as tui:
        await tui.see(r"search +● running .* cpu +\d+%")
        await tui.press("enter")
        await tui.see(r"1\.0 .* 9 +nan +2 ", r"1\.1 .* 0\.8 +0\.4 +2 ", "loss by step", r"━ 1\.2 lr=0\.2")
        await tui.click("loss")
        await tui.see(r"loss▲.*\n.* 1\.2 .*\n.* 1\.1 .*\n.* 1\.0 ")
        await tui.press("S")
        await tui.see(r"loss▼.*\n.* 1\.1 .*\n.* 1\.2 .*\n.* 1\.0 ")
        await tui.press("g", "space")
        await tui.lose_sight_of(r"━ 1\.2")
        await tui.press("p")
        await tui.see(r"CPUs mean [\d.]+ of 1", "Memory peak")
        await tui.press("v")
        (tmp_path / "go").touch()
        await tui.see(r"0\.8 +0\.02 +40 ", r"│ +1 +20 +40 ")

        await tui.press("escape", "escape")
        await tui.see("search +✗ failed", "AssertionError: diverged", r"task 1\.0 · stderr")
        await tui.press("R")
        await tui.type("2")
        await tui.see("workbench rerun 1 --failed --cpus 2")
        await tui.press("enter")
        await tui.see("▌ +2 +search")
    assert [(task.params, task.asked.cpus) for task in lab.client.tasks(2)] == [({"lr": "9"}, 2)]


@pytest.mark.slow
@asynchronous
async def test_a_jobs_files_are_read_and_copied_and_its_port_is_forwarded(lab, tmp_path):
    serve = f"mkdir out; echo '[/b] first' > 'out/a[1].txt'; exec {sys.executable} -m http.server -b 127.0.0.1 $PORT"
    (tmp_path / "there").mkdir()
    lab.client.submit(serve, name="board", port="auto", workdir=tmp_path / "there")
    async with open_tui(lab, (80, 24)) as tui:
        await tui.see("board +● running")
        await tui.press("f", "enter")
        await tui.see(r"Jobs ── 1 ── 1\.0 at http://")
        url = re.search(r"http://127\.0\.0\.1:\d+/", tui.text)[0]
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url + "out/") as page:
            assert b"a[1].txt" in page.read()
        await tui.press("F")
        await tui.see("no longer forwarded")

        await tui.press("b")
        await tui.see("▌ out/")
        await tui.press("enter")
        await tui.see(r"▌ a\[1\]\.txt", r"│ \[/b\] first")
        await tui.press("C", "enter")
        await tui.see("Collected 1 file")
        await tui.press("escape", "escape")
        await tui.see("board +● running")
    assert (lab.project / "out" / "a[1].txt").read_text() == "[/b] first\n"


@pytest.mark.slow
@asynchronous
async def test_a_failure_with_nothing_on_standard_error_opens_on_its_output(lab):
    lab.wait(lab.client.submit("echo only here; exit 1"))
    async with open_tui(lab) as tui:
        await tui.see("│ only here", "stdout")
        await tui.press("e")
        await tui.see("Nothing on stderr")


@pytest.mark.slow
@asynchronous
async def test_a_folded_section_opens_by_key_and_for_a_field_that_is_wrong(lab):
    async with open_tui(lab, (80, 24)) as tui:
        await tui.press("n")
        await tui.type("true")
        await tui.see("▸ Queueing")
        assert "Retries" not in tui.text
        tui.app.screen.fill("retries", "many")
        await tui.press("enter")
        await tui.see("▾ Queueing", "✗ Retries")
        await tui.click("Where")
        await tui.see("Partition")


def test_the_form_takes_each_flag_for_sweeps_files_and_ports_and_a_clone_repeats_it(lab, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "set.txt").write_text("data")
    (lab.project / "runs.csv").write_text("model\nsmall\nlarge\n")
    (lab.project / "requirements.txt").write_text("")
    first = lab.client.submit(["true"], hold=True)
    for typed in (
        {"grid": "lr=0.1,0.01 seed=0-1", "array": "%2", "params": "runs.csv", "time": "1h", "resume": "2"},
        {"data": "~/set.txt:set", "from": f"{first.id}:out", "port": "auto 16006:6006", "deps": "requirements.txt"},
    ):
        form = {"command": "echo {lr}", "hold": True, **typed}
        assert check(form) == {}
        job = lab.client.submit(command_of(form), **flags_of(form))
        assert job.command == ["echo", "{lr}"] and job.options.keys() == typed.keys() - {"array", "time"}
        monkeypatch.chdir(tmp_path)
        again = form_of(job)
        assert check(again) == {}
        clone = lab.client.submit(command_of(again), dry_run=True, **flags_of(again))
        assert sum(clone.counts.values()) == sum(job.counts.values())
        assert clone.options.keys() == job.options.keys() and again["array"] == typed.get("array", "")
        assert bool(again["workdir"]) == ("from" not in typed)
        monkeypatch.chdir(lab.project)
