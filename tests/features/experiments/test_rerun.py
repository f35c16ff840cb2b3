"""Running a job again, over sshd."""

import json
import subprocess

import pytest

from workbench import InputError, Refused

FIT = 'test "$1" != {} || exit 3\necho "{{\\"by\\": \\"{}\\"}}" >> $WORKBENCH_METRICS\n'


def test_the_failures_of_a_sweep_are_mended_and_its_results_are_whole(common_lab):
    lab, client = common_lab, common_lab.client
    script = lab.project / "fit.sh"
    script.write_text(FIT.format("b", "old"))
    first = lab.wait(client.submit(["sh", "fit.sh", "{x}"], grid="x=a,b,c", mem="100M"))
    script.write_text(FIT.format("none", "new"))

    same = client.rerun(first.id, failed=True, mem="", name="again")
    assert (same.snapshot, same.array, same.mem_mb, same.rerun_of) == (first.snapshot, "1", None, first.id)
    assert "has changed" in same.notes[0] and lab.wait(same).exit_code == 3
    assert f"rerun {same.id} --failed --restage" in client.retry(same.id)[0].notes[0]
    lab.wait(same)

    mended = lab.wait(int(lab.wb("rerun", same.id, "--failed", "--restage").out))
    assert mended.snapshot != first.snapshot
    assert [(row.task, row.params["x"], row.metrics["by"]) for row in client.results(mended.id)] == [
        (f"{first.id}.0", "a", "old"),
        (f"{mended.id}.1", "b", "new"),
        (f"{first.id}.2", "c", "old"),
    ]
    assert client.collect(mended.id, "mended", collect=["fit.sh"]) == ["mended/1-x=b/fit.sh"]
    with pytest.raises(Refused, match="No task of job"):
        client.rerun(mended.id, failed=True)


def test_flags_change_a_sweep_without_leaving_a_placeholder_unfilled(common_lab):
    client = common_lab.client
    job = client.submit(["echo", "{x}{y}"], grid=["x=a,b", "y=0-2"], array="%2", hold=True).id

    def again(**flags):
        new = client.rerun(job, dry_run=True, **flags)
        return new.array, new.options.get("grid")

    assert again(grid="x=c") == ("0-2%2", ["x=c", "y=0-2"])
    assert again(array="%5") == ("0-5%5", ["x=a,b", "y=0-2"])
    assert again(array="4")[0] == "4"
    assert again(command=["true"], grid="") == (None, None)
    for flags, words in (
        ({"grid": ""}, "which the new sweep lacks"),
        ({"array": "6"}, "goes beyond"),
        ({"stage": "."}, "Add --restage"),
        ({"failed": True, "grid": "x=1"}, "--failed chooses"),
    ):
        with pytest.raises(InputError, match=words):
            again(**flags)


def test_a_job_records_its_commit_and_whether_the_tree_was_dirty(common_lab):
    lab = common_lab

    def git(*words):
        identity = ["-c", "user.name=a", "-c", "user.email=a@example.org"]
        return subprocess.run(["git", *identity, *words], check=True, capture_output=True, text=True).stdout.strip()

    (lab.project / "a.sh").write_text("true")
    assert lab.client.submit(["sh", "a.sh"], dry_run=True).commit is None
    git("init"), git("add", "."), git("commit", "-m", "Begin")
    clean = lab.client.submit(["sh", "a.sh"], dry_run=True)
    (lab.project / "a.sh").write_text("false")
    dirty = lab.client.submit(["sh", "a.sh"], hold=True)
    assert (clean.commit, clean.dirty, dirty.dirty) == (git("rev-parse", "HEAD"), False, True)
    shown = lab.wb("show", dirty.id).out
    assert f"{clean.commit}, with uncommitted changes" in shown and dirty.snapshot in shown


@pytest.mark.slow
def test_the_line_that_a_death_by_memory_suggests_works(common_lab):
    lab = common_lab
    eat = "import time; x = bytearray(b'x') * (70 << 20); time.sleep(1)"
    told = lab.wb("run", "--mem", "60M", "--", "python3", "-c", eat).err
    assert "MiB when it was stopped" in told
    _, *words = told.split("`")[1].split()
    assert " ".join(words) in lab.wb("wait", words[1]).err
    assert lab.wait(int(lab.wb(*words).out)).state == "succeeded"


@pytest.mark.slow
def test_after_gc_only_todays_files_can_run_and_the_policy_decides_anew(make_lab):
    lab = make_lab(ssh=True)
    lab.client.policy_apply(
        text="function slurm_job_submit(job) job.comment = (job.comment or '') .. 'x' return 0 end\n"
        "function slurm_job_modify() return 0 end"
    )
    (lab.project / "a.sh").write_text("echo hello")
    job = lab.wait(lab.client.submit(["sh", "a.sh"])).id
    lab.client.gc(older_than=0)
    status, _, err = lab.wb("rerun", job)
    assert status == 1 and "Add --restage" in err
    new = json.loads(lab.wb("rerun", job, "--restage", "--json").out)
    assert lab.wait(new["id"]).comment == "x" and lab.log(new["id"]) == "hello\n"


@pytest.mark.slow
@pytest.mark.parametrize("nodes", [1, 2])
def test_a_job_goes_on_from_its_checkpoint_after_each_time_limit(common_lab, nodes):
    lab = common_lab
    script = """
        cd $WORKBENCH_CHECKPOINT_DIR; n=$(cat n 2>/dev/null || echo 0); echo "$n $WORKBENCH_RESUMED"
        trap 'sleep $WORKBENCH_TASK_INDEX; echo $((n + 1)) > n; exit 0' USR1
        [ $n = 2 ] || while :; do sleep 0.05; done
    """
    job = lab.client.submit(script, time="2s", resume=2, nodes=nodes)
    assert "booking" not in lab.wb("attach", job.id).err
    job = lab.wait(job)
    assert job.state == "succeeded"
    assert [lab.log(f"{job.id}.{nodes - 1}", attempt=each) for each in (1, 2, 3)] == ["0 \n", "1 1\n", "2 1\n"]


def test_restage_says_when_it_cannot_take_todays_script(common_lab):
    lab, script = common_lab, common_lab.project / "gone.sh"
    script.write_text("#!/bin/sh\ncat kept.txt\n")
    (lab.project / "kept.txt").touch()
    job = lab.client.sbatch("gone.sh", hold=True)
    lab.client.cancel(job.id)
    script.unlink()
    notes = lab.client.rerun(job.id, restage=True, dry_run=True).notes
    assert any("gone.sh cannot be read again, so the old job's text runs" in note for note in notes)
