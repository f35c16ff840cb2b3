"""The numbered tests are the faults of SINGA's Mesos launcher, in the order of the table in docs/topics/singa.md."""

import json
import signal
from pathlib import Path

import pytest

from tests.features.singa.standin import SINGA_CONF, command_line, install, write_job
from tests.lab import Lab, is_alive, until
from tests.sshlab import free_port
from workbench.client.singa.launch import SingaLaunch
from workbench.formats.singa import read_job_conf

ALLREDUCE = "nworkers_per_group: 3 nservers_per_group: 3"
GIVEN = ("job.conf", "-singa_conf", "singa.conf")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    hosts = {"n1": {"cpus": 1}, "n2": {"cpus": 2, "gpus": 2}, "n3": {"cpus": 2}}
    with Lab(tmp_path_factory.mktemp("singa"), hosts, ssh=True) as lab:
        install(lab)
        yield lab.up()


@pytest.fixture
def singa(lab, tmp_path, monkeypatch, capfd):
    run = command_line(lab, tmp_path, monkeypatch, capfd)
    write_job()
    return lambda *words: run("--program", lab.scratch / "singa", *words)


def last_job(lab):
    return max(lab.client.jobs(all=True), key=lambda job: job.id, default=None)


def recorded(lab, job, kind):
    return [path.read_text() for path in sorted(lab.scratch.glob(f"{job.id}.*.{kind}"))]


def queue(lab, **flags):
    """Submit without staying for the end."""
    launch = SingaLaunch(lab.client._cluster, "job.conf", None, "singa.conf", lab.scratch / "singa", flags)
    return launch.submit(lab.client, dry_run=False)


@pytest.mark.parametrize(
    ("cluster", "processes"),
    [
        ("nworkers_per_group: 3 nservers_per_group: 2 server_worker_separate: true", 5),
        (ALLREDUCE, 3),
        ("nworker_groups: 2 nworkers_per_group: 2 nservers_per_group: 2 server_worker_separate: true", 6),
        ("nworker_groups: 2 nworkers_per_procs: 2", 1),
        ("nserver_groups: 0 server_worker_separate: true", 1),
    ],
)
def test_1_the_count_is_the_one_that_singa_needs(tmp_path, cluster, processes):
    write_job(cluster, name=tmp_path / "job.conf")
    assert read_job_conf(str(tmp_path / "job.conf")).figures.runtime_processes == processes


def test_2_each_process_takes_the_cpus_that_were_checked_and_runs_beside_both_files(lab, singa):
    text = write_job(ALLREDUCE, 'name: "mlp"')
    outcome = singa(*GIVEN, "--env", "PEERS=3")
    assert outcome.status == 0, outcome
    job = last_job(lab)
    assert (job.name, job.nodes, job.cpus) == ("mlp", 3, 1)
    assert sorted(line.split()[-1] for line in outcome.out.splitlines()) == ["n1", "n2", "n3"]
    words = f"-conf ./job.conf -singa_conf ./singa.conf -singa_job {job.id} -host 127.0.0.1".split()
    assert [each.splitlines() for each in recorded(lab, job, "args")] == [words] * 3
    assert recorded(lab, job, "files") == [text + SINGA_CONF] * 3


def test_3_a_small_host_hides_no_larger_one(lab, singa):
    write_job("server_worker_separate: true")
    assert singa(*GIVEN, "--env", "PEERS=2").status == 0
    assert {task.host for task in lab.client.tasks(last_job(lab).id, all=True)} == {"n2", "n3"}


def test_4_waiting_jobs_hold_no_hosts_and_do_not_deadlock(lab, singa):
    blocker = lab.client.submit(lab.gate("blocker"), host="n1")
    write_job(ALLREDUCE)
    gangs = [queue(lab, env={"PEERS": "3"}) for _ in range(2)]
    assert lab.wait(lab.client.submit(["true"], host="n2", cpus=2, time="10s")).state == "succeeded"
    assert [lab.client.show(job.id).state for job in gangs] == ["waiting"] * 2
    lab.open_gate("blocker")
    assert [lab.wait(job).state for job in (blocker, *gangs)] == ["succeeded"] * 3


def test_5_a_withdrawn_host_is_not_used_and_no_host_counts_twice(lab, singa):
    write_job(ALLREDUCE)
    lab.client.drain("n1")
    try:
        spread = queue(lab, env={"PEERS": "3"})
        assert singa(*GIVEN, "--pack", "--time", "10s", "--env", "PEERS=3").status == 0
        assert {task.host for task in lab.client.tasks(last_job(lab).id, all=True)} == {"n2", "n3"}
        assert lab.client.show(spread.id).state == "waiting"
    finally:
        lab.client.undrain("n1")
    assert lab.wait(spread).state == "succeeded"


def test_6_a_killed_process_stops_the_rest_and_the_status_is_1(lab, singa):
    write_job(ALLREDUCE)
    then = 'THEN=[ "$WORKBENCH_RANK" = 1 ] && kill -9 $$; exec sleep 600'
    assert singa(*GIVEN, "--env", "PEERS=3", "--env", then).status == 1
    assert [is_alive(int(pid)) for pid in recorded(lab, last_job(lab), "pid")] == [False] * 3


def test_7_a_job_that_could_never_fit_is_refused_at_once(singa):
    write_job("nworker_groups: 4 nworker_grops: 1")
    outcome = singa(*GIVEN)
    assert outcome.status == 1
    assert all(words in outcome.err for words in ("could never run", "4 processes", "--pack", "'nworker_grops'"))


def test_8_it_asks_for_its_gpus_and_for_no_memory(singa):
    write_job("nworkers_per_group: 2 nworkers_per_procs: 2", "gpu: 0 gpu: 1")
    job = json.loads(singa(*GIVEN, "--dry-run", "--json").out)
    assert (job["id"], job["cpus"], job["gpus"], job["mem_mb"]) == (None, 2, 2, None)
    figures = ("name", "hosts_required", "cpus_per_task", "min_cpus_per_host", "runtime_processes", "gpu")
    assert [job[name] for name in figures] == [None, 1, 2, 2, 1, [0, 1]]


def test_9_singa_conf_is_required_and_remembered_and_each_job_has_its_own_copy(lab, singa):
    assert singa(*GIVEN, "--dry-run").status == 0
    outcome = singa("job.conf")
    assert (outcome.status, "-singa_conf FILE" in outcome.err) == (1, True)
    first = queue(lab, hold=True)
    Path("singa.conf").write_text('log_dir: "/second"')
    assert singa(*GIVEN).status == 0
    Path("singa.conf").unlink()
    assert singa("job.conf").status == 0
    assert recorded(lab, last_job(lab), "files")[0].endswith('"/second"')
    lab.client.release(first.id)
    assert recorded(lab, lab.wait(first), "files")[0].endswith(SINGA_CONF)


def test_9_a_failed_upload_cancels_the_job_before_it_starts(lab, singa):
    pytest.importorskip("hdfs_native")
    Path("scheduler.conf").write_text(f'namenode: "127.0.0.1:{free_port()}"')
    assert singa("job.conf", "--dry-run", "--stage", f"http://127.0.0.1:{free_port()}/data.bin").status == 0
    outcome, job = singa(*GIVEN), last_job(lab)
    assert (outcome.status, job.state, job.started_at) == (1, "cancelled", None)
    assert "Cannot write hdfs://" in outcome.err
    assert f"Job {job.id} was cancelled" in outcome.err
    assert not Path(".state").exists()


def test_10_ids_are_the_controllers_and_scheduler_conf_is_never_rewritten(lab, singa):
    Path("scheduler.conf").write_text(text := '# ours\nmaster: "mesos.invalid:5050"\njob_counter: 9000\n')
    jobs = [queue(lab), queue(lab)]
    assert "ignoring `master` and `job_counter`" in " ".join(jobs[0].notes)
    ids = [int(recorded(lab, lab.wait(job), "args")[0].split()[5]) for job in jobs]
    assert ids == [jobs[0].id, jobs[0].id + 1]
    assert Path("scheduler.conf").read_text() == text


def test_11_a_long_and_awkward_program_name_reaches_no_shell(lab, singa):
    program = Path(*["d" * 200] * 3, "it's $(id); `x` singa")
    program.parent.mkdir(parents=True)
    program.write_text('#!/bin/sh\necho "$0 $#"\n')
    program.chmod(0o755)
    assert singa(*GIVEN, "--program", program)[:2] == (0, f"{program} 8\n")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "Usage:"),
        (("job.conf", "-singa_conf"), "Usage:"),
        (("job.conf", "-singa_cnf", "x"), "'-singa_cnf'. Did you mean '-singa_conf'?"),
        (("job.conf", "--nodes", "2"), "--nodes"),
        (("absent.conf",), "absent.conf: no such file"),
        ((*GIVEN, "-scheduler_conf", "absent"), "absent: no such file"),
    ],
)
def test_11_bad_usage_exits_1(singa, words, message):
    outcome = singa(*words)
    assert (outcome.status, message in outcome.err) == (1, True), outcome


def test_12_relative_paths_are_named_until_they_are_staged(lab, singa):
    text = write_job('workspace: "out/"', 'layer { store { path: "data/a.bin" mean_file: "/abs" } }', "other.conf")
    words = ("other.conf", "-singa_conf", "singa.conf")
    assert "not staged: out, data/a.bin." in singa(*words, "--dry-run").err
    for folder in ("out", "data"):
        Path(folder).mkdir()
    Path("data/a.bin").write_text("samples")
    outcome = singa(*words, "--stage", ".", "--env", "THEN=cat data/a.bin")
    assert (outcome.status, outcome.out.endswith("samples"), "not staged" in outcome.err) == (0, True, False)
    assert recorded(lab, last_job(lab), "files") == [text + SINGA_CONF]


def test_python_finds_singa_on_the_path_and_returns_the_ended_job(lab, singa):
    env = {"PATH": f"{lab.scratch}:/usr/bin:/bin", "THEN": "exit 7"}
    job = lab.client.singa("job.conf", singa_conf="singa.conf", env=env)
    assert (job.state, job.exit_code) == ("failed", 7)


def test_ctrl_c_cancels_the_job(lab, singa):
    files = (Path("job.conf").resolve(), "-singa_conf", Path("singa.conf").resolve())
    process = lab.spawn("singa", *files, "--program", lab.scratch / "singa", "--env", "THEN=exec sleep 600")
    assert process.stdout.readline().startswith("trained")
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    until(lambda: last_job(lab).state == "cancelled")
