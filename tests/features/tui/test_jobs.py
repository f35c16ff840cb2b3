"""The Jobs view's forms and log, against a real controller."""

from datetime import datetime

import pytest
from rich.cells import cell_len

from tests.features.tui.driver import asynchronous, open_tui
from workbench.tui import cells
from workbench.tui.dialogs.job_form import command_of, file_of, flags_of, form_of

POLICY = """
function slurm_job_submit(job, partitions, uid)
  if job.name == "[/bold]" then slurm.log_user("no train[gpu] 模型") return slurm.ERROR end
  return slurm.SUCCESS
end
function slurm_job_modify() return slurm.SUCCESS end
"""


@pytest.fixture
def lab(make_lab):
    return make_lab({"n1": {}, "n2": {}}, scheduling={"shutdown_time": "1s"})


@pytest.mark.slow
@asynchronous
async def test_a_script_is_judged_while_typing_then_submitted_modified_released_and_collected(lab):
    client = lab.client
    (lab.project / "policy.lua").write_text(POLICY)
    client.policy_apply(lab.project / "policy.lua")
    (lab.project / "fit.sh").write_text("#!/bin/sh\n#SBATCH --hold --comment=draft\necho $1 > result.txt\n")
    async with open_tui(lab) as tui:
        await tui.press("n")
        await tui.type("seven")
        await tui.see(r"Accepted.*Fits now: n\[1-2\]")
        await tui.press("tab")
        await tui.type("[/bold]")
        await tui.see(r"Would be refused.*no train\[gpu\] 模型")
        await tui.press("x", "tab")
        await tui.type("fit.sh")
        assert client.jobs() == []
        await tui.press("enter")
        await tui.see(r"\[/bold\]x +‖ held")

        await tui.press("m")
        await tui.click("draft")
        await tui.press("minus", "enter")
        await tui.see("Modified job 1")
        assert client.show(1).comment is None

        await tui.press("u")
        await tui.see(r"Release 1 job\?")
        await tui.press("enter")
        assert client.show(1).state == "held"
        await tui.click("u release")
        await tui.click("Release 1 job ")
        await tui.see("✓ succeeded")

        await tui.press("C")
        await tui.type("back")
        await tui.press("tab")
        await tui.type("*.txt")
        await tui.press("enter")
        await tui.see("Collected 1 file")
    assert [path.read_text() for path in (lab.project / "back").rglob("result.txt")] == ["seven\n"]

    other = client.submit(["true"], exclude="n2", constraint="hostname:LIKE:n.*", after=1, hold=True, nice=3)
    for job in (client.show(1), other):
        form = form_of(job)
        clone = client.submit(command_of(form), file=file_of(form), dry_run=True, **flags_of(form))
        for name in ("command", "batch", "name", "exclude", "constraints", "after", "nice"):
            assert getattr(clone, name) == getattr(job, name)


@asynchronous
async def test_a_log_is_searched_wrapped_and_read_back_to_its_start_and_its_first_attempt(lab):
    script = (
        r"echo Opening; seq -f 'line %0100g' 1500; "
        r"printf '\033[2J[/bold] 模型 %090d the end\n' 0; echo try=$WORKBENCH_ATTEMPT; exit 1"
    )
    lab.client.submit(script, name="模型\x1b[2J")
    lab.client.wait(1)
    lab.client.retry(1)
    async with open_tui(lab, size=(80, 24)) as tui:
        await tui.see(r"模型\\x1b\[2J +✗ failed")
        assert {cell_len(line) for line in tui.lines} == {80}
        await tui.press("l")
        await tui.see("try=2", r"│ \[/bold\] 模型 0", "ended")
        assert "the end" not in tui.text
        await tui.press("W")
        await tui.see("the end", "try=2")
        assert {cell_len(line) for line in tui.lines} == {80}

        tui.burst("slash", *"00140", "enter")
        await tui.see("001409 ")
        tui.burst(*"n")
        await tui.see("001400 ")
        tui.burst("slash", *"opening", "enter")
        await tui.see("not in what is loaded")
        await tui.press("home")
        await tui.until(lambda: tui.app.focused.scroll_y > 0, "earlier output")
        await tui.press("n")
        await tui.see("│ Opening ")

        await tui.press("escape", "less_than_sign")
        await tui.see("try=1", "try 1 of 2")
        await tui.press("greater_than_sign")
        await tui.see("try=2")


@asynchronous
async def test_the_list_names_partitions_and_gpus_and_modify_closes_by_mouse_and_turns_switches(make_lab):
    partitions = {"batch": {"hosts": ["n1"], "default": True}, "long": {"hosts": ["n1"]}}
    lab = make_lab({"n1": {"transport": "simulated", "cpus": 16, "mem": "128G", "gpus": 1}}, partitions=partitions)
    lab.client.submit(["true"], hold=True, partition="long", cpus=12, mem="100G", gpus=0.5, nodes=1, pack=True)
    async with open_tui(lab, (160, 30)) as tui:
        await tui.see("PARTITION", r"long +12 +100G +0\.5 ")
        tui.burst("slash", *"lonx", "backspace", "g", "enter", "m")
        await tui.click("Close")
        await tui.lose_sight_of("Modify job")
        await tui.see("/long ")
        tui.burst("m")
        await tui.see("Pack +yes", "Exclusive +no")
        tui.app.screen.fill("pack", "No")
        tui.app.screen.fill("exclusive", "perhaps")
        tui.burst("ctrl+s")
        await tui.see("Exclusive: Type yes or no")
        tui.app.screen.fill("exclusive", "yes")
        tui.burst("ctrl+s")
        await tui.see("Modified job 1")
    assert (lab.client.show(1).pack, lab.client.show(1).exclusive) == (False, True)


def test_a_reason_gives_todays_instants_as_the_local_clock():
    instant = datetime.now().astimezone().replace(hour=12, minute=30, second=5, microsecond=0)
    [(text, _)] = cells.reason("running", f"will be suspended at {instant.isoformat()}")
    assert text == "will be suspended at 12:30:05"
