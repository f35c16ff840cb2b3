"""The real ssh, scp and rsync, through the lines of `ssh-config`."""

import os
import shutil
import subprocess

import pytest

from tests.lab import is_alive, until


@pytest.fixture
def run(lab, tmp_path):
    config = tmp_path / "config"
    config.write_text(lab.wb("ssh-config", env={"XDG_DATA_HOME": str(tmp_path / "it's 100% data")}).out)

    def run(program, *words, **options):
        way = ["-e", f"ssh -F {config}"] if program == "rsync" else ["-F", config]
        options = {"input": "", "timeout": 60} | options
        return subprocess.run([program, *way, *words], capture_output=True, text=True, cwd=tmp_path, **options)

    run.config = config
    return run


def test_ssh_lands_inside_the_job(lab, run):
    job = lab.client.submit("echo made >here; sleep 600", gpus=1, env={"MINE": "x"})
    lab.until_state(job, "running")
    done = run("ssh", f"{job.id}.workbench", 'cat here; echo "$WORKBENCH_JOB_ID $CUDA_VISIBLE_DEVICES $MINE"; exit 6')
    assert (done.returncode, done.stdout, done.stderr) == (6, f"made\n{job.id} 0 x\n", "")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("rsync"), reason="rsync is missing")
def test_rsync_and_scp_copy_both_ways(lab, run, tmp_path):
    name = f"{lab.until_state(lab.client.submit('sleep 600'), 'running').id}.workbench"
    (tmp_path / "up").mkdir()
    (tmp_path / "up/a b").write_bytes(data := os.urandom(5 << 20))
    for words in (("rsync", "-a", "up", f"{name}:"), ("scp", "-r", f"{name}:up", "down")):
        assert (done := run(*words)).returncode == 0, done.stderr
    assert (tmp_path / "down/a b").read_bytes() == data


@pytest.mark.slow
def test_other_keys_and_ended_jobs_are_refused(lab, run):
    job = lab.until_state(lab.client.submit("sleep 600"), "running")
    lines = run.config.read_text().splitlines()
    for setting, other, complaint in (
        ("IdentityFile", lab.ssh.identity_file, "Permission denied"),
        ("UserKnownHostsFile", lab.ssh.known_hosts, "Host key verification failed"),
    ):
        run.config.write_text("\n".join(f"{setting} {other}" if setting in line else line for line in lines))
        assert complaint in run("ssh", f"{job.id}.workbench", "true").stderr
    lab.client.cancel(job.id)
    lab.wait(job)
    assert "has ended" in run("ssh", f"{job.id}.workbench", "true").stderr


@pytest.mark.slow
def test_command_ends_with_its_ssh(lab, run):
    job = lab.until_state(lab.client.submit("sleep 600"), "running")
    command = ["ssh", "-F", run.config, f"{job.id}.workbench", "echo $$; exec sleep 600"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as ssh:
        pid = int(ssh.stdout.readline())
        ssh.kill()
    until(lambda: not is_alive(pid), 15)
