from pathlib import Path

import pytest

from tests.lab import Lab, until
from workbench.cli.main import execute
from workbench.client.output.log_cursor import read_whole_log
from workbench.formats.cluster.file import find_cluster
from workbench.protocol.views import LogPosition

AWKWARD = "[/bold]train[gpu]\x1b[31m模型"
SHOWN = "[/bold]train[gpu]\\x1b[31m模型"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    hosts = {name: {"transport": "simulated", "cpus": 8, "gpus": 2} for name in ("s1", "s2")}
    with Lab(tmp_path_factory.mktemp("lab"), hosts) as lab:
        yield lab


def test_commands_decide_how_tasks_end_and_none_is_run(lab):
    client, trace = lab.client, lab.scratch / "trace"
    jobs = [
        client.submit(["true"], nodes=2),
        client.submit("false"),
        client.submit("sleep 0.1"),
        client.submit("sleep 1h", time="1s"),
        client.submit(f"touch {trace}", time="1s"),
    ]
    assert [lab.wait(job).state for job in jobs] == ["succeeded", "failed", "succeeded", "timed_out", "succeeded"]
    assert not trace.exists()
    assert lab.log(jobs[2].id).startswith("This task is simulated")
    assert "simulated" in jobs[0].notes[-1]
    assert client.status().simulated == 2
    assert all(segment.hosts for lease in client.leases() for segment in lease.segments)


def test_tasks_go_on_after_a_restart_and_a_dry_run_sees_what_is_left(lab):
    job = lab.until_state(lab.client.submit("sleep 1h", gpus=2, host="s1"), "running")
    lab.kill_controller()
    until(lambda: all(host.state == "up" for host in lab.client.hosts()))
    assert lab.client.submit("true", gpus=1, dry_run=True).fits_now == ["s2"]
    assert lab.client.submit("true", gpus=1, nodes=2, dry_run=True).fits_now == []
    assert [(task.state, task.attempt, task.simulated) for task in lab.client.tasks(job.id)] == [("running", 1, True)]
    lab.client.cancel(job.id)
    assert lab.wait(job).state == "cancelled"


def test_service_becomes_healthy_and_its_leases_and_events_name_it(lab):
    app = lab.scratch / "app.yaml"
    app.write_text("{id: web, cmd: serve, instances: 2, healthChecks: [{protocol: COMMAND, command: {value: 'true'}}]}")
    service = lab.client.service_apply(app).id
    until(lambda: lab.client.services()[0].healthy == 2)
    assert sum(lease.service == service for lease in lab.client.leases()) == 2
    assert {event.service for event in lab.client.events() if event.kind.startswith("service.")} == {service}


def test_awkward_names_show_as_plain_text(lab, capsys):
    job = lab.client.submit(["echo", AWKWARD], name=AWKWARD, comment=AWKWARD, host="s2")
    lab.until_state(job, "running")
    lab.client.drain("s2", reason=AWKWARD)
    showing = [["jobs"], ["leases"], ["hosts"], ["events"], ["show", job.id], ["drain", AWKWARD], ["logs", AWKWARD]]
    others = [["why", job.id], ["tasks"], ["offers"], ["usage"], ["cancel", job.id], ["wait", job.id], [AWKWARD]]
    for words in showing + others:
        execute(["-c", str(lab.cluster_file), *map(str, words)])
        printed = "".join(capsys.readouterr())
        assert "\x1b" not in printed, words
        assert words not in showing or SHOWN in printed, words
    lab.client.undrain("s2")


def test_log_that_rotates_while_it_is_read_repeats_nothing():
    class Rotating:
        def read_log(self, job, *, offset, **_):
            start = max(offset, 4) if offset else 0
            position = LogPosition(attempt=1, offset=start, size=8, ended=True, task_ended=True)
            return position, b"abcdefgh"[start : start + 2]

    assert b"".join(read_whole_log(Rotating(), 1, follow=False, stderr=False, attempt=None)) == b"abefgh"


def test_sample_cluster_has_200_simulated_hosts():
    cluster = find_cluster(str(Path(__file__).parents[3] / "sample_clusters/simulated/cluster.yaml"))
    assert [host.transport for host in cluster.hosts] == ["simulated"] * 200


def test_one_hosts_task_is_retried_alone(lab):
    job = lab.wait(lab.client.submit("false", each_host=True, cpus=0.1))
    lab.client.retry(f"{job.id}.1")
    lab.wait(job)
    assert [task.attempt for task in lab.client.tasks(job.id)] == [1, 2]
