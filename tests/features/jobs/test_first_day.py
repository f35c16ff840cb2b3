"""What a newcomer's first jobs meet, on two sshd hosts that share no disk."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.lab import Lab, until

STOCK_BASHRC = """case $- in *i*) ;; *) return ;; esac
conda() { [ "$1" = activate ] && export CONDA_DEFAULT_ENV=$2; }
module() { export LOADED=$2; }
"""
TOKEN = "hf_0123456789abcdefghij"


@pytest.fixture(scope="module")
def shared_lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab"), 2, ssh=True) as lab:
        yield lab.up()


@pytest.fixture
def lab(shared_lab, monkeypatch):
    for folder in (shared_lab.project, shared_lab.scratch):
        shutil.rmtree(folder)
        folder.mkdir()
    monkeypatch.chdir(shared_lab.project)
    return shared_lab


def output(lab, command, **flags):
    job = lab.wait(lab.client.submit(command, **flags))
    assert job.state == "succeeded", (job.reason, lab.log(job.id, stderr=True))
    return lab.log(job.id)


def test_pythons_output_comes_at_once_unless_the_job_says_otherwise(lab):
    job = lab.client.submit(["python3", "-c", "import time; print('epoch 1'); time.sleep(600)"])
    until(lambda: lab.log(job.id) == "epoch 1\n")
    lab.client.cancel(job.id)
    assert output(lab, 'echo "<$PYTHONUNBUFFERED>"', env={"PYTHONUNBUFFERED": ""}) == "<>\n"


def test_a_failure_shows_the_end_of_its_standard_error(lab):
    run = lab.wb("run", "--array", "0-1", "--", "sh", "-c", "echo out; seq 30 >&2; exit $WORKBENCH_TASK_INDEX")
    job = lab.client.jobs(all=True)[-1].id
    quoted = f"The standard error of task {job}.1 ends with:\n" + "".join(f"  {line}\n" for line in range(21, 31))
    assert quoted in run.err and quoted in lab.wb("wait", job).err and quoted in lab.wb("show", job).out
    assert f"`workbench logs {job} --stderr`" in lab.wb("logs", job).err


def test_logs_point_to_the_stream_that_has_something(lab):
    job, notes = lab.wait(lab.client.submit("echo warning >&2")), []
    assert (lab.log(job.id, stderr=True, note=notes.append), notes) == ("warning\n", [])
    assert lab.log(job.id, note=notes.append) == "" and "--stderr" in notes[0]


def test_a_signal_is_named(lab):
    job = lab.wait(lab.client.submit(["sh", "-c", "kill -SEGV $$"]))
    assert (job.reason, job.exit_code) == ("killed by SIGSEGV", 139)


def test_logs_take_a_whole_array_and_its_last_lines(lab):
    job = lab.client.submit("seq 30000", array="1-5")
    followed = lab.log(job.id, follow=True).splitlines()
    assert sorted(followed) == sorted(f"[{task}] {line}" for task in range(1, 6) for line in range(1, 30001))
    assert lab.wb("logs", job.id, "--tail", 1).out == "".join(f"[{task}] 30000\n" for task in range(1, 6))
    for lines in (0, 2, 29_000, 30_000, 40_000):
        expected = [str(line) for line in range(max(1, 30_001 - lines), 30_001)]
        assert lab.log(f"{job.id}.2", tail=lines).split() == expected
    assert lab.log(f"{job.id}.2", tail=1, follow=True) == "30000\n"


def test_setup_finds_what_a_stock_bashrc_keeps_for_interactive_shells(lab):
    home = lab.ssh.hosts["n1"].home
    (home / ".bashrc").write_text(STOCK_BASHRC)
    assert output(lab, ["printenv", "CONDA_DEFAULT_ENV"], setup="conda activate ml", host="n1") == "ml\n"
    assert output(lab, "echo $CONDA_DEFAULT_ENV", setup="if true; then conda activate b; fi", host="n1") == "b\n"
    assert output(lab, ["printenv", "LOADED"], setup="module load cuda", host="n1") == "cuda\n"


@pytest.mark.parametrize("command", ["reload", "doctor"])
def test_a_tool_that_is_new_on_the_path_is_found(lab, command):
    home = lab.ssh.hosts["n2"].home
    (home / command).mkdir()
    (home / command / f"after-{command}").symlink_to("/bin/true")
    with open(home / ".profile", "a") as profile:
        profile.write(f'PATH="$HOME/{command}:$PATH"\n')
    assert lab.wait(lab.client.submit([f"after-{command}"], host="n2")).exit_code == 127
    getattr(lab.client, command)()
    output(lab, [f"after-{command}"], host="n2")


@pytest.mark.parametrize("setup", [None, "true"])
@pytest.mark.parametrize("command", [["only-on-n2"], "only-on-n2 --seed 1"])
def test_a_program_that_one_host_lacks_runs_on_the_other(lab, command, setup):
    shutil.copy("/bin/true", lab.ssh.hosts["n2"].home / "bin/only-on-n2")
    assert lab.wait(lab.client.submit(command, array="1-12", setup=setup)).counts == {"succeeded": 12}
    assert [host.state for host in lab.client.hosts()] == ["up", "up"]


@pytest.mark.parametrize("command", [["python", "-V"], "python -V"])
def test_python_on_a_host_that_has_only_python3_gets_a_hint(lab, command):
    job = lab.wait(lab.client.submit(command, host="n1", env={"PATH": str(lab.ssh.hosts["n1"].python.parent)}))
    assert job.exit_code == 127 and "python3" in job.reason


def test_mapped_files_do_not_count_as_memory_and_shared_memory_does(lab):
    touch = "m = mmap.mmap({}); [m[at] for at in range(0, len(m), 4096)]; time.sleep({})"
    file = "f = open('big', 'w+b'); [f.write(bytes(2**20)) for _ in range(150)]; f.flush(); "
    mapped = file + touch.format("f.fileno(), 0, prot=mmap.PROT_READ", 2.5)
    jobs = [
        lab.client.submit(["python3", "-c", f"import mmap, time; {code}"], mem="60M")
        for code in (mapped, touch.format("-1, 150 << 20", 600))
    ]
    assert [lab.wait(job).state for job in jobs] == ["succeeded", "failed"]


def test_environments_and_caches_come_back_only_by_name(lab):
    (lab.project / ".gitignore").write_text("out/\n.venv/\n")
    files = ".venv/bin/python env/pyvenv.cfg env/lib/a.py src/__pycache__/a.pyc out/model.pt"
    run = lab.wb("run", "--stage", ".", "--", "sh", "-c", f"for f in {files}; do install -D /dev/null $f; done")
    job = lab.client.jobs(all=True)[-1].id
    assert "left out/model.pt on n" in run.err and f"`workbench collect {job}`" in run.err
    assert lab.client.collect(job) == lab.client.collect(job, collect=["**/*"])[-1:] == ["out/model.pt"]
    assert lab.client.collect(job, collect=[".venv"]) == [".venv/bin/python"]


def test_a_secret_reaches_its_task_and_is_gone_afterwards(lab, monkeypatch):
    (lab.project / ".env").write_text(f"TOKEN={TOKEN}\nPLAIN=seen\n")
    (lab.project / "fit.sh").write_text(f'echo "$TOKEN" | rev; echo $PLAIN; {lab.gate()}; exit 1')
    monkeypatch.setenv("INDEX_URL", f"https://ada:{TOKEN}@127.0.0.1/")
    job = lab.client.submit(["sh", "fit.sh"], env_file=".env", secret="TOKEN", export=True)
    until(lambda: lab.log(job.id) == f"{TOKEN[::-1]}\nseen\n")
    assert TOKEN not in "".join(lab.wb("show", job.id, *flags).out for flags in ([], ["--json"]))
    lab.open_gate()
    assert lab.wait(job).options == {"secret": ["TOKEN"]}

    kept = [path for folder in (lab.state_dir, lab.ssh.folder / "homes") for path in folder.rglob("*")]
    until(
        lambda: (
            not any(path.is_file() and not path.is_symlink() and TOKEN.encode() in path.read_bytes() for path in kept)
        )
    )
    assert "TOKEN is not set" in lab.wb("retry", job.id).err
    assert lab.wb("retry", job.id, env={"TOKEN": "second"}).status == 0
    lab.wait(job)
    assert lab.log(job.id) == "dnoces\nseen\n"


def test_a_waiting_jobs_secret_outlives_the_controller(lab, monkeypatch):
    monkeypatch.setenv("TOKEN", TOKEN)
    job = lab.client.submit("echo $TOKEN | rev", secret="TOKEN", hold=True)
    lab.kill_controller()
    lab.client.release(job.id)
    assert lab.log(job.id, follow=True) == f"{TOKEN[::-1]}\n"
    [store] = lab.state_dir.glob("*.db")
    with closing(sqlite3.connect(f"file:{store}?mode=ro", uri=True)) as database:
        assert TOKEN not in "".join(database.iterdump())
    lab.up()


def test_export_leaves_the_login_of_a_host_with_another_home_alone(lab):
    laptop = {"USER": "laptop", "PATH": f"/laptop/bin:{os.environ['PATH']}", "SEED": "7"}
    home, user, path, seed = lab.wb(
        "run", "--export", "--host", "n1", "--", "printenv", "HOME", "USER", "PATH", "SEED", env=laptop
    ).out.split()
    assert (home, seed) == (str(lab.ssh.hosts["n1"].home), "7") and "laptop" not in user + path


def test_export_passes_the_path_to_a_host_that_shares_the_home_but_not_the_project(make_lab):
    lab = make_lab(ssh=True, shared_disk=True)
    mine = {"HOME": str(lab.ssh.hosts["n1"].home), "PATH": f"/envs/ml/bin:{os.environ['PATH']}"}
    assert lab.wb("run", "--export", "--", "printenv", "PATH", env=mine).out.startswith("/envs/ml/bin:")


@pytest.mark.parametrize("command", ["exit 127", "true; no-such-program", "sh -c no-such-program"])
def test_a_command_that_ran_is_not_tried_again_for_its_status(lab, command):
    job = lab.wait(lab.client.submit(command))
    assert (job.exit_code, lab.client.tasks(job.id, all=True)[0].attempt) == (127, 1)


def test_a_gang_tells_torchrun_of_its_world(lab):
    lines = output(lab, "echo $PET_NNODES $PET_NODE_RANK $LOCAL_RANK $PET_MASTER_ADDR:$PET_MASTER_PORT", nodes=2)
    first, second = (line.split() for line in lines.splitlines())
    assert (first[1:4], second[1:4], first[4]) == (["2", "0", "0"], ["2", "1", "0"], second[4])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_during_collect_leaves_no_partial_file(lab, number):
    job = lab.wait(lab.client.submit(["truncate", "-s", "20G", "large"]))
    collect = lab.spawn("collect", job.id)
    until(lambda: any(lab.project.iterdir()))
    collect.send_signal(number)
    assert (collect.wait(60), list(lab.project.iterdir())) == (-number, [])


def test_sigterm_during_unpacking_leaves_no_temporary_file(lab):
    os.mkfifo(lab.project / "stuck.tar")
    submit = lab.spawn("submit", "--unpack", "stuck.tar", "--", "true", env={"TMPDIR": str(lab.scratch)})
    until(lambda: any(lab.scratch.glob("workbench-*")))
    submit.terminate()
    assert (submit.wait(60), list(lab.scratch.iterdir())) == (-signal.SIGTERM, [])


def test_sigterm_takes_back_a_booking_whose_id_was_not_printed(make_lab, tmp_path):
    policy, asked, gate = tmp_path / "job_submit.lua", tmp_path / "asked", tmp_path / "gate"
    policy.write_text(
        f"function slurm_job_submit() io.open('{asked}', 'w'):close()\n"
        f"while not io.open('{gate}') do end return 0 end\n"
        "function slurm_job_modify() return 0 end\n"
    )
    lab = make_lab(policy=str(policy)).up()
    reserve = lab.spawn("reserve", "--at", "+1h", "--for", "1h")
    until(asked.exists)
    reserve.terminate()
    assert "Taking the lease back" in reserve.stderr.readline()
    gate.touch()
    assert (reserve.wait(60), reserve.stdout.read()) == (-signal.SIGTERM, "")
    assert all(lease.state == "cancelled" for lease in lab.client.leases(all=True))


def test_a_time_that_the_clocks_pass_twice_is_shown_with_its_zone():
    code = "from datetime import *; from workbench.cli.output import when; "
    code += "print(*(when(datetime(2127, 10, 26, hour, 30, tzinfo=UTC)) for hour in range(3)), sep=',')"
    zone = {"TZ": "CET-1CEST,M3.5.0,M10.5.0/3"}
    shown = subprocess.check_output([sys.executable, "-c", code], env=os.environ | zone, text=True)
    assert shown == "2127-10-26 02:30 CEST,2127-10-26 02:30 CET,2127-10-26 03:30\n"
