"""`shell --job`, `shell --keep` and `attach`."""

import base64
import signal
import subprocess

import pytest

from tests.features.jobs.test_shell import Terminal
from tests.lab import is_alive, until
from workbench import InputError, Refused
from workbench.client.connection.connection import new_token
from workbench.model.request import JobRequest
from workbench.protocol import calls


def test_command_has_the_tasks_folder_variables_and_gpus_on_a_full_host(lab):
    (lab.project / "data.txt").write_text("staged\n")
    setup = f"export FROM_SETUP=yes; touch {lab.scratch}/set-up"
    job = lab.client.submit(["sleep", "600"], exclusive=True, gpus=1, setup=setup, stage=lab.project / "data.txt")
    until((lab.scratch / "set-up").exists)
    line = 'cat data.txt -; echo "$WORKBENCH_JOB_ID $CUDA_VISIBLE_DEVICES $FROM_SETUP $MORE"; echo no >&2; exit 3'
    process = lab.spawn("shell", "--job", job.id, "--env", "MORE=x", "--", "sh", "-c", line, stdin=subprocess.PIPE)
    assert process.communicate("typed\n", timeout=30) == (f"staged\ntyped\n{job.id} 0 yes x\n", "no\n")
    assert (process.returncode, lab.client.show(job.id).state) == (3, "running")


def test_guest_ends_with_its_job_and_with_its_client(lab):
    job = lab.until_state(lab.client.submit("sleep 600"), "running")
    words = "shell", "--job", job.id, "--", "sh", "-c", "echo $$; exec sleep 600"
    leaving, staying = lab.spawn(*words), lab.spawn(*words)
    first, second = int(leaving.stdout.readline()), int(staying.stdout.readline())
    leaving.terminate()
    until(lambda: not is_alive(first), 10)
    assert is_alive(second)
    lab.client.cancel(job.id)
    assert staying.wait(30) != 0 and f"Job {job.id} " in staying.stderr.read()
    lab.wait(job)
    assert not is_alive(second)
    with pytest.raises(Refused, match=r"has ended \(cancelled\)"):
        lab.client.shell(job=job.id)


def test_guest_without_a_command_is_a_shell_on_a_terminal(lab):
    job = lab.until_state(lab.client.submit("sleep 600"), "running")
    with Terminal(lab.spawn, "shell", "--job", job.id) as terminal:
        terminal.type('echo "<$WORKBENCH_JOB_ID $(stty size)>"; exit 7\n')
        terminal.expect(f"<{job.id} 31 97>")
        assert terminal.process.wait(30) == 7


def test_guest_takes_no_resource_flags(lab):
    with pytest.raises(InputError, match="takes no --gpus"):
        lab.client.shell(job=1, gpus=1)


@pytest.mark.slow
def test_guest_counts_towards_the_memory_limit(lab):
    job = lab.until_state(lab.client.submit("sleep 600", mem="100M"), "running")
    lab.spawn("shell", "--job", job.id, "--", "python3", "-c", "import time; x = b'x' * (300 << 20); time.sleep(600)")
    assert "over its limit" in lab.wait(job).reason


def test_kept_shell_outlives_its_terminal_and_the_controller(lab):
    with Terminal(lab.spawn, "shell", "--keep", "--patience", "1s") as first:
        job = int(first.expect(r"Job (\d+) is a shell")[1])
        first.type("kept=$((6 * 7)); echo screen-$kept\n")
        first.expect("screen-42")
    first.process.wait(30)
    lab.kill_controller()
    with Terminal(lab.spawn, "attach", job, size=(50, 132)) as second:
        second.expect("screen-42")
        second.type('echo "<$kept $(stty size)>"\n')
        second.expect("<42 50 132>")
        second.type("\x1b[92;5u")  # Ctrl-\ as some editors have a terminal spell it.
        second.expect(f"workbench attach {job}")
        assert second.process.wait(30) == 0
    with Terminal(lab.spawn, "attach", job) as third:
        third.expect("<42 50 132>")
        third.type("exit 5\n")
        assert third.process.wait(30) == 5


def test_attach_follows_any_other_job_and_ctrl_c_leaves_it(lab):
    job = lab.client.submit(f"echo early; {lab.gate('attach')}; echo late; exit 4")
    leaving, staying = lab.spawn("attach", job.id), lab.spawn("attach", job.id)
    assert leaving.stdout.readline() == "early\n"
    leaving.send_signal(signal.SIGINT)
    assert leaving.wait(30) == 130 and "goes on" in leaving.stderr.read()
    lab.open_gate("attach")
    assert (staying.communicate(timeout=30)[0], staying.returncode) == ("early\nlate\n", 4)


def test_client_of_the_first_release_still_polls_its_shell(lab):
    way = lab.client._connection
    job = way.call(calls.Submit(JobRequest(command="cat; exit 3", terminal=True), new_token()))

    def ask(**message):
        call = calls.Shell(job.id, 30, {"size": None, "env": {}, **message})
        return until(lambda: "retry" not in (answer := way.call_for_bytes(call))[0] and answer)

    assert ask(offset=0, keys=base64.b64encode(b"typed").decode(), is_last=True)[0] == {"offset": 5}
    assert ask(piece=0, wait_s=5)[1] == b"typed"
    assert ask(piece=1, wait_s=5)[0] == {"pieces": [], "status": 3}
    ask(leave=True)
    assert lab.wait(job).exit_code == 3


@pytest.mark.slow
def test_kept_shell_works_on_unwatched_and_leaves_its_last_screen(lab):
    line = f"echo ready; {lab.gate('kept')}; seq 500000; exit 4"
    with Terminal(lab.spawn, "shell", "--keep", "--", "sh", "-c", line) as first:
        job = int(first.expect(r"Job (\d+) is a shell")[1])
        with Terminal(lab.spawn, "attach", job) as second:
            first.expect("attached from another terminal")
            second.expect("ready")
            second.type("\x1c")
            assert second.process.wait(30) == 0
    lab.open_gate("kept")
    assert lab.wait(job).exit_code == 4
    outcome = lab.wb("attach", job)
    assert outcome.status == 4 and outcome.out.endswith("499999\n500000\n") and len(outcome.out) < 1 << 20


@pytest.mark.slow
def test_kept_shell_that_ends_out_of_reach_says_that_its_screen_is_shown_again(lab):
    line = f"echo ready; {lab.gate('unheard')}; echo finished"
    with Terminal(lab.spawn, "shell", "--keep", "--", "sh", "-c", line) as terminal:
        job = int(terminal.expect(r"Job (\d+) is a shell")[1])
        terminal.expect("ready")
        terminal.process.send_signal(signal.SIGSTOP)
        lab.kill_controller()
        lab.open_gate("unheard")
        lab.wait(job)
        terminal.process.send_signal(signal.SIGCONT)
        terminal.expect(r"its last screen\.\]\s+ready\s+finished")
        assert terminal.process.wait(30) == 0


def test_shell_in_a_project_has_its_files_and_defaults(lab):
    (lab.project / "notes.txt").write_text("mine\n")
    (defaults := lab.project / ".workbench.yaml").write_text("gpus: 1\nretries: 2\n")
    try:
        process = lab.spawn("shell", stdin=subprocess.PIPE)
        assert process.communicate("cat notes.txt; echo $CUDA_VISIBLE_DEVICES", timeout=30)[0] == "mine\n0\n"
    finally:
        defaults.unlink()
