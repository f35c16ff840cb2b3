"""Which script is in force, and trying another."""

import pytest

from tests.features.policy.scripts import policy
from workbench import Refused

COUNTING = policy("calls = calls + 1 job_desc.comment = calls", top="calls = 0")


def comment(lab):
    return lab.client.submit("true", dry_run=True).comment


def test_the_last_good_policy_outlives_broken_files_and_restarts(make_lab):
    lab = make_lab(policy="job_submit.lua", gpu_spelling="gpu:N")
    main, module = lab.folder / "job_submit.lua", lab.folder / "site.lua"
    with pytest.raises(Refused, match=r"no such file.*Requests are refused"):
        comment(lab)
    module.write_text("return 'one'")
    main.write_text(policy("job_desc.comment = job_desc.gres or word", top="word = require('site')"))
    assert comment(lab) == "one"
    module.write_text("return 'two'")
    assert comment(lab) == "two"

    module.write_text("return return")
    lab.kill_controller()
    job = lab.client.submit("true", dry_run=True)
    assert job.comment == "two"
    assert "site.lua:1:" in job.notes[0] and "Version 2 stays in force" in job.notes[0]
    assert lab.client.status().warnings == [lab.client.policy_show().warning] == job.notes
    assert job.notes[0] in [finding.message for finding in lab.client.doctor()]

    main.write_text("half an edit")
    assert lab.client.policy_rollback().warning is None
    assert (comment(lab), module.read_text()) == ("one", "return 'one'")
    assert (lab.folder / "job_submit.lua.broken").read_text() == "half an edit"

    lab.rewrite(policy=None)
    lab.client.reload()
    assert comment(lab) is None
    assert not any("policy.worker" in command for command in lab.processes().values())


def test_globals_persist_and_each_submission_runs_the_hook_once(lab):
    lab.client.policy_apply(text=COUNTING)
    (lab.project / "data").write_text("x")
    assert lab.client.submit("true", stage="data", hold=True, name="staged").comment == "1"
    trial = lab.client.policy_test(text=COUNTING, limit=1000)
    assert [result.name for result in trial.results].count("staged") == 1
    assert comment(lab) == "2"


def test_the_replay_sees_requests_as_they_were_made(lab):
    lab.client.policy_apply(text=policy("if job_desc.name == 'b' then return -1 end job_desc.time_limit = 5"))
    first = lab.client.submit("true", name="a", hold=True)
    with pytest.raises(Refused):
        lab.client.submit("true", name="b", time="1h")
    lab.client.submit("true", name="only tried", dry_run=True)
    new = policy("if job_desc.time_limit == slurm.NO_VAL then error('untimed') end job_desc.time_limit = 30")
    b, a = lab.client.policy_test(text=new, limit=2).results
    assert (a.job, a.was_accepted, a.accepted, a.line) == (first.id, True, False, 3)
    assert (b.job, b.was_accepted, b.accepted) == (None, False, True)
    assert [(each.field, each.before, each.after) for each in b.changes] == [("time_limit", "1h", "30m")]
    (lab.project / "new.lua").write_text(new)
    assert "time_limit: 1h -> 30m" in lab.wb("policy", "test", "new.lua", "-n", "2").out


@pytest.mark.parametrize(
    ("text", "error", "line"),
    [("\nif", ":2:", 2), ("function slurm_job_submit() end", "slurm_job_modify", None), ("return 1", "returned", None)],
)
def test_check_says_why_a_script_does_not_load(lab, text, error, line):
    found = lab.client.policy_check(text=text)
    assert not found.ok and error in found.error and found.line == line


def test_edit_applies_a_good_script_and_keeps_a_broken_one(lab):
    lab.client.policy_apply(text=policy("job_desc.comment = 'old'"))
    assert lab.wb("policy", "edit", env={"VISUAL": "sed -i s/old/new/"}).status == 0
    refused = lab.wb("policy", "edit", env={"VISUAL": "sed -i s/end/oops/", "TMPDIR": str(lab.scratch)})
    (draft,) = lab.scratch.glob("policy-draft-*")
    assert refused.status == 1 and str(draft) in refused.err and "oops" in draft.read_text()
    assert comment(lab) == "new"
    assert lab.wb("policy", "check", draft).status == 1
    lab.client.policy_remove()
    assert comment(lab) is None
