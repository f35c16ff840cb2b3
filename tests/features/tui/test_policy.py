"""The Policy view, and the policy's part in the forms, against a real controller."""

import pytest

from tests.features.tui.driver import asynchronous, open_tui
from workbench.model.errors import InputError, Refused
from workbench.tui.policy.lua import STARTER, find_syntax_fault
from workbench.tui.policy.outside import edit_outside

TOP = ("pageup", "pageup", "home")


def script(body=""):
    return (
        f"function slurm_job_submit(job_desc)\n  {body}\n  return slurm.SUCCESS\nend\n"
        "function slurm_job_modify() return slurm.SUCCESS end\n"
    )


@pytest.fixture
def lab(make_lab):
    return make_lab(1)


@pytest.mark.slow
@asynchronous
async def test_the_template_is_tried_then_applied_and_the_forms_obey_it(lab):
    lab.client.submit(["true"], name="endless", hold=True)
    lab.client.submit(["true"], name="month", time="30d", hold=True)
    async with open_tui(lab) as tui:
        tui.burst("6")
        await tui.see("this is a template", r"3 +local DEFAULT_MINUTES")
        tui.burst("ctrl+r")
        await tui.see(
            "month .*✗ refused +≠ accepted .*at most 336 hours", "endless .*~ amended .*time", "1 newly refused"
        )
        assert lab.client.policy_show().text is None
        tui.burst("ctrl+s")
        await tui.see(r"would refuse 1 recent request\?", r"│ +\d month  \w+  .*at most 336 hours")
        assert lab.client.policy_show().text is None
        tui.burst("y")
        await tui.see("✓ version 1 in force")

        tui.burst("4")
        await tui.see("month +‖ held")
        tui.burst("space", "space", "m")
        await tui.see("Modify 2 jobs", r"Time +\(various\)")
        await tui.type("20d")
        tui.burst("enter")
        await tui.see("✗ .*at most 336 hours")
        await tui.press("backspace", "h", "enter")
        await tui.see("Modified 2 jobs")
        assert [job.time_s for job in lab.client.jobs()] == [20 * 3600] * 2

        await tui.press("n")
        await tui.type("true")
        tui.burst("enter")
        await tui.see("Submitted job 3", "No time limit was given")


@asynchronous
async def test_typing_runs_nothing_and_a_broken_script_is_marked_and_not_applied(lab, tmp_path):
    lab.client.policy_apply(text=script())
    async with open_tui(lab, (80, 24)) as tui:
        tui.burst("6")
        await tui.see("version 1 in force")
        tui.burst("e", "4", "q", "z", "backspace", "n", "enter")
        await tui.see("1✗ 4qn +│", "✗ Line 1: ", "not applied", "6 Policy ●")
        tui.burst("up", "ctrl+k")
        await tui.type(f"os.execute('touch {tmp_path}/ran')")
        await tui.lose_sight_of("✗")
        assert not (tmp_path / "ran").exists()

        tui.burst("enter", *"error('no')", *TOP, "ctrl+s")
        await tui.see(r"2✗ error\('no'\)", "✗ Line 2: no ", "Not applied")
        assert lab.client.policy_show().text == script()

        tui.burst("escape", "4")
        await tui.see("No jobs yet", "6 Policy ●")
        tui.burst("q")
        await tui.see("edits to the policy are not applied")
        tui.burst("n")
        await tui.lose_sight_of(r"Quit\?")
        tui.burst("6")
        await tui.see(r"error\('no'\)")


@asynchronous
async def test_a_change_elsewhere_spares_the_edits_and_an_earlier_version_can_return(lab):
    refusing = script("do return slurm.ERROR end")
    lab.client.policy_apply(text=refusing)
    async with open_tui(lab) as tui:
        tui.burst("6")
        await tui.see("version 1 in force")
        tui.burst("e", "down", "ctrl+k", *"-- mine")
        await tui.see("-- mine")
        lab.client.policy_apply(text=script("-- theirs"))
        tui.burst("ctrl+s")
        await tui.see("changed meanwhile", "changed elsewhere: version 2")
        assert "theirs" in lab.client.policy_show().text
        tui.burst("y")
        await tui.see("✓ version 3 in force", "-- mine")

        tui.burst("escape", "v", "G", "b")
        await tui.see(r"Go back to version 1\?")
        tui.burst("y")
        await tui.see("do return slurm.ERROR end")
    assert lab.client.policy_show().text == refusing
    with pytest.raises(Refused):
        lab.client.submit(["true"])


@asynchronous
async def test_a_policy_file_that_does_not_load_is_announced_on_every_view(make_lab, tmp_path):
    (tmp_path / "rules.lua").write_text("function (")
    async with open_tui(make_lab(1, policy=str(tmp_path / "rules.lua"))) as tui:
        await tui.see("▲ ", "No jobs yet")
        tui.burst("1")
        await tui.see("▲ ", "╭─ Hosts")


def test_the_syntax_check_names_the_line():
    assert find_syntax_fault(STARTER) is None
    assert find_syntax_fault("-- é\r\nx = = 1").line == 2


def test_the_users_editor_changes_the_draft_unless_it_fails(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("VISUAL", "sed -i s/old/new/")
    assert edit_outside("-- old é\n") == "-- new é\n"
    monkeypatch.setenv("VISUAL", "false")
    with pytest.raises(InputError, match="status 1"):
        edit_outside("-- old\n")
    assert list(tmp_path.iterdir()) == []


def test_the_editor_reads_a_script_as_the_lua_that_would_run_it():
    assert find_syntax_fault("local half = 7 // 2") is None
    assert find_syntax_fault("local half = 7 // 2\nlocal = 1").line == 2
