import json
import os
import pty

from tests.lab import until

TRAIN = """\
import os, pathlib, sys, time
from model import SIZE
print("size", SIZE, flush=True)
while not os.path.exists(sys.argv[1]):
    time.sleep(0.02)
pathlib.Path("out").mkdir()
pathlib.Path("out/seen.txt").write_text(" ".join(sorted(os.listdir("."))))
print("diverged", file=sys.stderr)
sys.exit(3)
"""
AWKWARD = ["two words", "it's", '"quoted"', "$HOME", "`id`", "a\nb", "", "*", "\\", "--help", "naïve 日本語 🙂", "%s;"]


def test_init_approves_keys_and_run_carries_the_folder_streams_and_collects(make_lab, monkeypatch):
    lab = make_lab(2, ssh=True)
    monkeypatch.setenv("HOME", str(lab.home))
    lab.ssh.known_hosts.write_text("")
    lab.cluster_file.unlink()
    del lab.env["WORKBENCH_CLUSTER"]
    (lab.project / "train.py").write_text(TRAIN)
    (lab.project / "model.py").write_text("SIZE = 7\n")
    (lab.project / ".gitignore").write_text("*.ckpt\n")
    (lab.project / "old.ckpt").touch()

    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\ny\n")
    init = lab.wb("init", "n1", "n2", "--ssh-config", lab.ssh.ssh_config, stdin=terminal, stderr=terminal)
    shown = os.read(keyboard, 4096)
    os.close(keyboard)
    os.close(terminal)
    assert init.status == 0, init
    assert shown.count(b"SHA256:") == 2
    assert all(host.public_key in lab.ssh.known_hosts.read_text() for host in lab.ssh.hosts.values())
    lab.cluster_file = lab.home / ".config/workbench/cluster.yaml"
    assert all(host.cpus and host.mem_mb and host.state == "up" for host in lab.client.hosts())

    # Without mount namespaces the hosts do share this disk, so the folder has to be named.
    stage = [] if lab.ssh.isolated else ["--stage", "."]
    run = lab.spawn("run", *stage, "--collect", "out/*", "--", "python3", "train.py", lab.scratch / "gate")
    assert run.stdout.readline() == "size 7\n"
    assert [job.state for job in lab.client.jobs()] == ["running"]
    lab.open_gate()
    _, err = run.communicate()
    assert (run.returncode, "diverged" in err) == (3, True)
    seen = (lab.project / "out/seen.txt").read_text().split()
    assert "model.py" in seen and "old.ckpt" not in seen


def test_awkward_arguments_reach_the_program_unchanged(common_lab):
    lab = common_lab
    echo = "import json, os, sys; print(json.dumps([sys.argv[1:], os.environ['WORDS']]))"
    run = lab.wb("run", "--env", f"WORDS={'='.join(AWKWARD)}", "--", "python3", "-c", echo, *AWKWARD)
    assert json.loads(run.out) == [AWKWARD, "=".join(AWKWARD)]


def test_one_channel_serves_all_of_a_hosts_tasks(make_lab):
    lab = make_lab({"n1": {"cpus": 6}}, ssh=True)
    host = lab.ssh.hosts["n1"]
    host.stop()
    host.sshd_options = ["LogLevel VERBOSE"]
    host.start()
    (lab.project / "data").write_text("staged\n")
    job = lab.client.submit(f"cat data; touch made; {lab.gate()}", array="0-5", stage=["data"])
    until(lambda: lab.client.show(job.id).counts == {"running": 6})
    lab.open_gate()
    lab.wait(job)
    assert lab.log(f"{job.id}.5") == "staged\n"
    assert len(lab.client.collect(job.id)) == 6
    log = (lab.ssh.folder / "servers/n1/sshd.log").read_text()
    assert (log.count("Accepted publickey"), log.count("Starting session")) == (1, 1)


def test_later_edits_do_not_change_a_waiting_job_even_across_a_kill(make_lab):
    lab = make_lab(ssh=True)
    script = lab.project / "job.sh"
    script.write_text("echo first")
    job = lab.client.submit(["sh", "job.sh"], hold=True)
    script.write_text("echo later")
    lab.kill_controller()
    lab.client.release(job.id)
    assert lab.wait(job).state == "succeeded"
    assert lab.log(job.id) == "first\n"


def test_a_result_whose_name_is_not_utf8_comes_back_escaped_with_the_others(common_lab):
    lab = common_lab
    job = lab.wait(lab.client.submit("echo 1 > a.txt; echo 2 > $'caf\\xe9.txt'; echo 3 > z.txt"))
    lab.client.collect(job.id, "results")
    results = {path.name: path.read_text() for path in (lab.project / "results").iterdir()}
    assert results == {"a.txt": "1\n", "caf\\xe9.txt": "2\n", "z.txt": "3\n"}
