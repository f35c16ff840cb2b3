import json
import os
import pty
import shutil
import signal
import sys
from datetime import datetime
from pathlib import Path

import pytest

from workbench import Client, InputError

SAMPLES = Path(__file__).parents[3] / "sample_clusters"


def submit(wb, *words):
    outcome = wb("submit", *words)
    assert outcome.status == 0, outcome.err
    return int(outcome.out)


def state(wb, job):
    return json.loads(wb("show", job, "--json").out)["state"]


def test_run_passes_on_words_streams_and_exit_code(wb):
    words = ["a b", "'\"$HOME", "two\nlines", "実験", "--", "--help", ""]
    program = "import json, sys; print(json.dumps(sys.argv[1:])); print('oops', file=sys.stderr); sys.exit(7)"
    outcome = wb("run", "--", sys.executable, "-c", program, *words)
    assert (outcome.status, json.loads(outcome.out)) == (7, words)
    assert "oops\n" in outcome.err


def test_run_prefixes_the_lines_of_an_array(wb):
    outcome = wb("run", "--array", "0-11", "--", "sh", "-c", "echo one; printf $WORKBENCH_TASK_INDEX")
    assert outcome.status == 0
    assert sorted(outcome.out.splitlines()) == sorted(f"[{n}] {line}" for n in range(12) for line in ("one", n))


def test_run_says_that_a_job_timed_out(wb):
    outcome = wb("run", "--time", "1s", "--", "sleep", "60")
    assert outcome.status == 124
    assert "timed out" in outcome.err


def test_run_follows_a_job_through_its_retries(wb):
    assert wb("run", SAMPLES / "laptop/flaky.yaml")[:2] == (0, "attempt 1\nattempt 2\n")


def test_the_samples_run_and_bring_their_results_back(wb):
    assert wb("run", SAMPLES / "laptop/hello.yaml").out.startswith("Hello from job")
    assert wb("run", SAMPLES / "laptop/pi.yaml", "--array", "2-3").status == 0
    assert wb("run", SAMPLES / "gpu-lab/train.yaml").status == 0
    shutil.copy(SAMPLES / "laptop/pi.py", ".")
    assert wb("sbatch", "--wait", "--array", "1", SAMPLES / "laptop/pi.sbatch").status == 0
    assert float(Path("3/pi.txt").read_text()) == pytest.approx(3.14, abs=0.05)
    assert json.loads(Path("out/model.json").read_text())["slope"] == pytest.approx(3, abs=0.05)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_interrupting_run_cancels_the_job(wb, spawn, number):
    process = spawn("run", "--", "sh", "-c", "echo $WORKBENCH_JOB_ID; sleep 60")
    job = int(process.stdout.readline())
    process.send_signal(number)
    assert process.wait() == 128 + number
    assert state(wb, job) == "cancelled"


def test_run_says_why_it_waits_and_that_it_was_cancelled(wb, spawn):
    process = spawn("run", "--hold", "--", "true")
    _, job, explanation = process.stderr.readline().split(maxsplit=2)
    assert explanation.startswith("is held")
    assert wb("cancel", job).status == 0
    assert process.wait() == 1
    assert "was cancelled" in process.stderr.read()


def test_a_closed_pipe_leaves_the_job_running_without_a_traceback(wb, spawn):
    process = spawn("run", "--", "sh", "-c", "while echo $WORKBENCH_JOB_ID; do sleep 0.05; done")
    job = int(process.stdout.readline())
    process.stdout.close()
    assert process.wait() == 141
    assert process.stderr.read().endswith(f"Job {job} goes on. `workbench cancel {job}` stops it.\n")
    assert state(wb, job) == "running"
    wb("cancel", job)


def test_files_are_captured_at_submission_and_come_back_whole(wb):
    content = os.urandom(2 * 2**20 + 5)
    Path("data.bin").write_bytes(content)
    Path("empty").touch()
    job = submit(wb, "--hold", "--stage", ".", "--collect", "*", "--", "chmod", "4755", "data.bin")
    Path("data.bin").write_text("edited")
    wb("release", job)
    assert wb("wait", job).status == 0

    assert sorted(wb("collect", job, "back").out.split()) == ["back/data.bin", "back/empty"]
    assert Path("back/data.bin").read_bytes() == content
    assert Path("back/data.bin").stat().st_mode & 0o4100 == 0o100
    missed = wb("collect", job, "--collect", "*.png")
    assert missed.status == 1
    assert "matches '*.png'" in missed.err


def test_a_file_rewritten_during_the_upload_submits_nothing(wb):
    Path("big.bin").write_bytes(os.urandom(4 * 2**20))

    def rewrite(done, total):
        Path("big.bin").write_bytes(bytes(4 * 2**20))

    with Client() as client:
        before = len(client.jobs(all=True))
        with pytest.raises(InputError, match=r"big\.bin changed while"):
            client.submit(["true"], stage="big.bin", progress=rewrite)
        assert len(client.jobs(all=True)) == before


def test_collect_does_not_write_through_links(wb, tmp_path):
    Path("seed").touch()
    job = submit(wb, "--stage", "seed", "--", "sh", "-c", "mkdir out; echo new > out/a; echo new > b")
    wb("wait", job)
    (tmp_path / "elsewhere").mkdir()
    Path("out").symlink_to(tmp_path / "elsewhere")
    Path("b").symlink_to(tmp_path / "elsewhere/b")

    outcome = wb("collect", job, "--collect", "out/a", "--collect", "b")

    assert outcome.status == 1
    assert "leads outside" in outcome.err
    assert list((tmp_path / "elsewhere").iterdir()) == []
    assert Path("b").read_text() == "new\n"


def test_collect_leaves_results_that_are_already_in_place(wb):
    job = submit(wb, "--collect", "result", "--", "touch", "result")
    wb("wait", job)
    inode = Path("result").stat().st_ino
    assert wb("collect", job).out == "result\n"
    assert (Path("result").stat().st_ino, os.listdir()) == (inode, ["result"])


def test_wait_fails_for_a_failed_job_and_gives_up_on_time(wb):
    failed, held = submit(wb, "--", "false"), submit(wb, "--hold", "--", "true")
    assert f"Job {failed} failed" in wb("wait", failed).err
    outcome = wb("wait", failed, held, "--timeout", "0s", "--json")
    assert (outcome.status, [job["state"] for job in json.loads(outcome.out)]) == (1, ["failed", "held"])
    wb("cancel", held)


def test_wait_draws_a_bar_on_a_terminal(wb, spawn):
    job = submit(wb, "--hold", "--array", "1-3", "--", "true")
    terminal, its_end = pty.openpty()
    process = spawn("wait", str(job), stderr=its_end, env={"TERM": "xterm"})
    assert b"0/3 [---" in os.read(terminal, 200)
    wb("release", job)
    assert process.wait() == 0
    os.close(terminal)
    os.close(its_end)


def test_every_report_is_text_without_escapes_or_json_with_offsets(wb):
    job = submit(wb, "--name", "a\x1b[2J", "--comment", "\x1b]0;x\a", "--", "sh", "-c", "echo out; echo err >&2")
    assert wb("logs", job, "-f").out == "out\n"
    assert wb("logs", f"{job}.0", "--stderr").out == "err\n"
    lists = ["status", "hosts", "offers", "leases", "jobs", "tasks", "events", "doctor", "reload", "up"]
    for words in [*lists, f"show {job}", f"why {job}", "drain n[1-2]", "undrain n1 n2"]:
        text = wb(*words.split())
        assert (text.status, bool(text.out), "\x1b" in text.out) == (0, True, False), words
        assert json.loads(wb(*words.split(), "--json").out), words
    submitted = datetime.fromisoformat(json.loads(wb("show", job, "--json").out)["submitted_at"])
    assert submitted.utcoffset() == datetime.now().astimezone().utcoffset()


def test_the_table_of_leases_is_not_buried_by_those_of_ended_tasks(wb):
    assert wb("run", "--array", "0-11", "--", "true").status == 0
    table, listed = wb("leases"), json.loads(wb("leases", "--json").out)
    left_out = len(listed) - len(table.out.splitlines()[1:])
    assert left_out >= 2 and f"--all lists {left_out} more leases" in table.err


def test_a_dry_run_and_a_refusal_queue_nothing(wb):
    before = len(json.loads(wb("jobs", "--all", "--json").out))
    assert json.loads(wb("submit", "--dry-run", "--json", "--cpus", "2", "--", "true").out)["cpus"] == 2
    assert wb("submit", "--cpus", "999", "--", "true")[:2] == (1, "")
    assert len(json.loads(wb("jobs", "--all", "--json").out)) == before


@pytest.mark.parametrize("words", ["jobs --json", "submit -- true"])
def test_everyday_commands_import_nothing_slow(wb, spawn, words):
    _, imports = spawn(*words.split(), env={"PYTHONPROFILEIMPORTTIME": "1"}).communicate()
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "workbench.client.client" in modules
    assert not modules & {"rich", "textual", "asyncio", "paramiko", "pathspec", "pydantic"}
