"""`--connect`, through a real sshd, to a controller on its far side."""

import os
import shlex
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

import pytest

from tests.lab import Lab, until
from tests.sshlab import SshLab, free_port
from workbench import Client, Unavailable, WorkbenchError
from workbench.cli.main import execute


@pytest.fixture(scope="module")
def far(tmp_path_factory):
    with SshLab(tmp_path_factory.mktemp("ssh")) as ssh, Lab(tmp_path_factory.mktemp("lab")) as lab:
        lab.head = ssh.add_host("head")
        (lab.head.home / ".bashrc").write_text("printf 'Welcome, with no newline'; echo noise >&2\n")
        program = lab.head.home / ".local/bin/workbench"
        program.parent.mkdir(parents=True)
        program.write_text(f'#!/bin/sh\necho >> ~/logins\nexec {shlex.quote(sys.executable)} -m workbench "$@"\n')
        program.chmod(0o755)
        lab.options = f"-F {shlex.quote(str(ssh.ssh_config))}"
        lab.words = ("--connect", "head", "--ssh-options", lab.options, "-c", lab.cluster_file)
        yield lab


@pytest.fixture(scope="module")
def client(far):
    with Client(far.cluster_file, connect="head", ssh_options=far.options) as client:
        yield client


@pytest.fixture
def laptop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_many_threads_share_one_login(far, client):
    logins = (far.head.home / "logins").read_text()
    with ThreadPoolExecutor(16) as pool:
        assert len(set(pool.map(lambda _: client.status().pid, range(64)))) == 1
    assert (far.head.home / "logins").read_text() == logins


def test_files_travel_both_ways_and_no_path_of_the_laptop_does(client, laptop):
    (laptop / "data").write_bytes(data := os.urandom(3_000_000))
    job = client.submit("cp data copy; pwd; env", stage=["data"], collect=["copy"], export=True)
    assert str(laptop).encode() not in b"".join(client.logs(job.id, follow=True))
    assert client.wait(job.id).submit_dir is None
    client.collect(job.id)
    assert (laptop / "copy").read_bytes() == data


@pytest.mark.slow
def test_a_rerun_takes_the_laptops_files_and_an_executor_works(client, laptop):
    (laptop / "a.sh").write_text("echo old")
    job = client.wait(client.submit(["sh", "a.sh"]).id).id
    (laptop / "a.sh").write_text("echo new")
    for restage, expected in ((False, b"old\n"), (True, b"new\n")):
        assert b"".join(client.logs(client.rerun(job, restage=restage).id, follow=True)) == expected
    with client.executor() as executor:
        assert list(executor.map(lambda n: -n, (1, 2))) == [-1, -2]


def test_sbatch_output_comes_back(client, laptop):
    (laptop / "job.sh").write_text("#!/bin/sh\n#SBATCH -e logs/%j.err\necho out; echo err >&2\n")
    job = client.sbatch("job.sh")
    assert client.wait(job.id).state == "succeeded"
    assert (laptop / f"slurm-{job.id}.out").read_text() == "out\n"
    assert (laptop / f"logs/{job.id}.err").read_text() == "err\n"
    client.collect(job.id, "again")
    assert (laptop / f"again/slurm-{job.id}.out").read_text() == "out\n"


def test_output_is_appended_once_even_if_the_link_breaks_before_that_is_recorded(client, laptop, monkeypatch):
    (laptop / "all.out").write_text("before\n")
    job, call = client.sbatch(wrap="echo out", output="all.out", open_mode="append"), client._connection.send

    def breaking(operation, *arguments, **options):
        if operation == "settle_output":
            raise Unavailable("broke")
        return call(operation, *arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(client._connection, "send", breaking)
        client.wait(job.id)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(client.wait, [job.id] * 4))
    assert (laptop / "all.out").read_text() == "before\nout\n"


def test_collect_appends_output_and_does_not_replace_it_with_the_sandboxs_copy(far, client, laptop):
    (laptop / "all.out").write_text("before\n")
    job = client.sbatch(wrap="echo out", output="all.out", open_mode="append")
    far.wait(job)
    assert client.collect(job.id) == [str(laptop / "all.out")]
    assert (laptop / "all.out").read_text() == "before\nout\n"


def test_a_late_wait_fetches_output_and_writes_only_inside_the_folder(far, client, laptop, monkeypatch):
    (laptop / "in").mkdir()
    monkeypatch.chdir("in")
    job = client.sbatch(wrap="echo out; echo err >&2", output="kept", error="link/err")
    (laptop / "in/link").symlink_to(laptop)
    until(lambda: far.client.show(job.id).state == "succeeded")
    assert execute([*map(str, far.words), "wait", str(job.id)]) == 0
    assert (laptop / "in/kept").read_text() == "out\n"
    assert not (laptop / "err").exists()
    assert not client.show(job.id).returning_output


def test_a_policy_is_applied_from_the_laptops_file(client, laptop):
    text = "function slurm_job_submit() return 0 end\nfunction slurm_job_modify() return 0 end\n"
    (laptop / "p.lua").write_text(text)
    assert client.policy_apply("p.lua").text == text
    client.policy_remove()


def test_a_shell_carries_input_and_status(far):
    shell = far.spawn(*far.words, "shell", "--", "sh", "-c", "cat; exit 3", stdin=subprocess.PIPE)
    assert (shell.communicate("typed", timeout=60)[0], shell.returncode) == ("typed", 3)


def test_ctrl_c_cancels_the_job_through_the_same_login(far):
    run = far.spawn(*far.words, "run", "--", "sh", "-c", "echo on; exec sleep 600", start_new_session=True)
    assert run.stdout.readline() == "on\n"
    logins = (far.head.home / "logins").read_text()
    os.killpg(run.pid, signal.SIGINT)
    assert "was cancelled" in run.communicate(timeout=60)[1]
    assert (far.head.home / "logins").read_text() == logins


def test_a_second_signal_does_not_overtake_the_cancellation(far):
    run = far.spawn(*far.words, "run", "--", "sh", "-c", "echo $WORKBENCH_JOB_ID; exec sleep 600")
    job = int(run.stdout.readline())
    run.send_signal(signal.SIGINT)
    run.terminate()
    run.communicate(timeout=60)
    assert far.client.wait(job, timeout=30).state == "cancelled"


def test_a_forked_child_is_told_to_log_in_itself_and_leaves_the_parents_login(client):
    pid = client.status().pid
    if not (child := os.fork()):
        try:
            signal.alarm(30)
            with client, pytest.raises(WorkbenchError, match="new Client"):
                client.status()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert not client._connection.tunnel.is_broken and client.status().pid == pid


def test_a_broken_connection_is_named_and_mended(far, client):
    pid = client.status().pid
    far.head.stop()
    with pytest.raises(WorkbenchError, match="connection to head broke"):
        client.status()
    far.head.start()

    def answers():
        try:
            return client.status().pid == pid
        except WorkbenchError:
            return False

    until(answers)


def test_each_obstacle_is_explained(far, client):
    def refusal(**changes):
        with pytest.raises(WorkbenchError) as caught:
            Client(**{"cluster": far.cluster_file, "connect": "head", "ssh_options": far.options} | changes)
        return str(caught.value)

    assert "[USER@]HOST[:PORT]" in refusal(connect="-x")
    assert "Connection refused" in refusal(connect=f"head:{free_port()}")
    assert "--remote-program" in refusal(remote_program="/no/such/program")
    assert refusal(cluster="absent.yaml").startswith("On head: ")
    with pytest.raises(WorkbenchError, match="run it there"):
        client.up(install=True)
    assert "this machine alone" in far.wb("--connect", "head", "serve").err


@pytest.mark.slow
def test_ports_and_ssh_lead_into_a_job(far, client, laptop):
    job = client.submit("echo far >page; exec python3 -m http.server -b 127.0.0.1 $PORT", port="auto")
    with client.forward(job.id) as forward:
        assert urlopen(forward.url + "page").read() == b"far\n"
        far.head.cut_links()
        assert urlopen(forward.url + "page").read() == b"far\n"
    (laptop / "config").write_text(far.wb(*far.words, "ssh-config").out)
    ssh = ["ssh", "-n", "-F", "config", f"{job.id}.workbench", "cat page"]
    logins = (far.head.home / "logins").read_text()
    assert subprocess.run(ssh, capture_output=True, timeout=60).stdout == b"far\n"
    assert (far.head.home / "logins").read_text() != logins
    client.cancel(job.id)


@pytest.mark.slow
def test_slurms_commands_keep_to_the_far_cluster(far, tmp_path):
    assert far.wb(*far.words, "slurm-commands", tmp_path).status == 0
    logins = far.head.home / "logins"
    before = logins.read_text() if logins.exists() else ""
    lines = "id=$(sbatch -H --parsable --wrap true); squeue -hj $id -o %T; scancel $id; "
    lines += "sacct -nXPj $id -o state; srun echo ran"
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "WORKBENCH_CLUSTER": "/nowhere"}
    outcome = far.wb("-ec", lines, program=["sh"], env=env)
    assert outcome[:2] == (0, "PENDING\nCANCELLED\nran\n"), outcome.err
    assert logins.read_text() != before
