"""Signals, odd pipes, odd folders and dead hosts, as the client meets them."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.lab import until
from workbench import Client


def test_run_gets_past_a_host_that_is_declared_dead(make_lab):
    lab = make_lab({"n1": {}, "n2": {"transport": "local"}}, ssh=True).up()
    lab.client.drain("n2")
    script = "echo $WORKBENCH_HOST; [ $WORKBENCH_ATTEMPT = 2 ] || sleep 600"
    again, once = (lab.spawn("run", "--retries", retries, "--", "sh", "-c", script) for retries in (1, 0))
    assert (again.stdout.readline(), once.stdout.readline()) == ("n1\n", "n1\n")
    lab.client.undrain("n2")
    lab.ssh.hosts["n1"].power_off()
    until(lambda: lab.host("n1").state == "unreachable")
    lab.client.declare_dead("n1")
    out, err = again.communicate(timeout=60)
    assert (again.returncode, out, err.count("out of reach")) == (0, "n2\n", 1)
    assert once.wait(60) == 1


def test_ctrl_c_while_the_controller_decides_takes_the_job_back(make_lab):
    lab = make_lab()
    hook = f'os.execute("touch {lab.scratch}/asked; {lab.gate()}") return 0'
    lab.client.policy_apply(text=f"function slurm_job_submit() {hook} end function slurm_job_modify() return 0 end")
    run = lab.spawn("run", "--", "sleep", "600")
    until((lab.scratch / "asked").exists)
    run.send_signal(signal.SIGINT)
    said = run.stderr.readline()
    lab.open_gate()
    assert "Taking the job back" in said and run.wait(60) == 130
    assert [lab.wait(job).state for job in lab.client.jobs()] == ["cancelled"]


def test_run_in_the_background_of_a_script_ignores_its_ctrl_c(wb, spawn):
    def ignore():
        signal.signal(signal.SIGINT, signal.SIG_IGN)

    run = spawn("run", "--", "sh", "-c", "echo on; until [ -e go ]; do sleep 0.02; done", preexec_fn=ignore)
    assert run.stdout.readline() == "on\n"
    run.send_signal(signal.SIGINT)
    Path("go").touch()
    assert run.wait(60) == 0


def test_ctrl_c_while_the_modules_load_shows_no_traceback():
    ended = subprocess.run([sys.executable, "-c", "import workbench.cli; raise KeyboardInterrupt"], capture_output=True)
    assert (ended.returncode, ended.stderr) == (-signal.SIGINT, b"")


def test_a_pipe_that_does_not_block_gets_all_the_output(wb, spawn):
    ours, theirs = os.pipe()
    os.set_blocking(theirs, False)
    run = spawn("run", "--", "head", "-c", "3000000", "/dev/zero", stdout=theirs, env={"PYTHONUNBUFFERED": "1"})
    os.close(theirs)
    with open(ours, "rb") as pipe:
        assert (len(pipe.read()), run.wait(60)) == (3_000_000, 0)


def test_a_forked_child_does_not_use_its_parents_socket(cli_cluster):
    with Client(cli_cluster) as client:
        pid = client.status().pid
        [sock] = client._connection._sockets.values()
        if not (child := os.fork()):
            try:
                with client:
                    os._exit(client.status().pid != pid or sock in client._connection._sockets.values())
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
        assert client.status().pid == pid


def test_collect_copes_with_names_that_the_locale_cannot_spell(wb, spawn):
    job = wb("submit", "--stage", ".", "--", "touch", "é").out.strip()
    wb("wait", job)
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    out, _ = spawn("collect", job, "out", "--json", env=ascii_only).communicate(timeout=60)
    assert [os.path.exists(path) for path in json.loads(out)] == [True]
    assert os.listdir("out") == ["é"]


def test_collect_keeps_a_file_that_the_job_appended_to(wb, tmp_path):
    (tmp_path / "there").mkdir()
    words = ("-W", "--parsable", "-J", "all", "-o", "%x.out", "--open-mode=append", "-D", tmp_path / "there")
    job = wb("sbatch", *words, "--wrap", "echo out; touch result").out.strip()
    Path("all.out").write_text("before\nout\n")
    outcome = wb("collect", job, "--collect", "*")
    assert (outcome.out, Path("all.out").read_text()) == ("result\n", "before\nout\n")
    assert "all.out is kept" in outcome.err


def test_a_deleted_folder_is_named(offline):
    Path.cwd().rmdir()
    assert "current folder has been deleted" in offline("-c", "lab.yaml", "jobs").err
