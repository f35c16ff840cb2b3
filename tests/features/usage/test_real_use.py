"""What work really uses: `show`, `gpus`, `usage`, `metrics`, and the warnings of `idle_gpus`."""

import csv
import json
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.features.jobs.test_gpus import smi  # noqa: F401 - a fixture
from tests.lab import until
from workbench import InputError
from workbench.formats.cluster.file import read_cluster
from workbench.formats.text.yaml import parse_yaml

FOREVER = ["sleep", "600"]
HOSTS = {
    "a": {"transport": "simulated", "cpus": 4, "gpus": 2, "attributes": {"gpu_model": '=A "100"'}},
    "b": {"transport": "simulated", "cpus": 4, "gpus": 2, "attributes": {"gpu_model": "T4"}},
}
BURN = "import time\nheld = b'x' * (80 << 20)\nwhile time.process_time() < {}: pass"


def kinds(lab, lease):
    return [event.kind for event in lab.client.events(limit=1000) if event.lease == lease]


def test_a_task_shows_what_it_used_beside_what_it_asked_for(common_lab):
    job = common_lab.wait(common_lab.client.submit([sys.executable, "-c", BURN.format(0.3)], mem="1G"))
    (task,) = common_lab.client.tasks(job.id)
    assert 0.3 <= task.used.cpu_s < 5 and 80 <= task.used.peak_mem_mb < 200 and task.used.gpu_utilisation is None
    assert f"{task.used.peak_mem_mb}M at most, of 1G asked" in common_lab.wb("show", job.id).out
    assert f"{task.used.peak_mem_mb}M/1G" in common_lab.wb("tasks", job.id).out


def test_gpus_usage_and_metrics_agree_on_who_holds_what(make_lab):
    lab = make_lab(HOSTS)
    client = lab.client
    job = lab.until_state(client.submit(FOREVER, gpus=1, cpus=2, host="a", time="1h"), "running")
    booking = client.reserve(at="+1h", for_="1h", gpus=2, host="b")
    gpus = client.gpus()
    assert [(gpu.host, gpu.index, [each.job for each in gpu.holders], gpu.until) for gpu in gpus] == [
        ("a", 0, [job.id], job.ends_at),
        ("a", 1, [], None),
        ("b", 0, [], booking.start),
        ("b", 1, [], booking.start),
    ]
    assert f"{job.user} (job {job.id})" in lab.wb("gpus").out

    until(lambda: client.usage()[0].gpu_hours)
    assert lab.wb("metrics", "-o", lab.scratch / "lab.prom").status == 0
    families = text_string_to_metric_families((lab.scratch / "lab.prom").read_text())
    found = {each.name: each for family in families for each in family.samples}
    holder = {"cluster": "lab", "host": "a", "gpu": "0", "model": '=A "100"', "user": job.user}
    assert (found["workbench_gpu_holder"].labels, found["workbench_user_held_cpus"].value) == (holder, 2)

    client.cancel(job.id)
    lab.wait(job)
    lab.kill_controller()
    (user,) = client.usage()
    assert (user.jobs, user.cpu_hours) == (1, pytest.approx(2 * user.gpu_hours, abs=2e-6)) and user.longest_wait_s < 30
    assert 0 < user.gpu_share <= 1 / 4 and user.gpu_share == pytest.approx(user.cpu_share, abs=1e-5)
    assert [(row.name, row.gpu_hours) for row in client.usage(by="host")] == [("a", user.gpu_hours), ("b", 0)]
    rows = csv.DictReader(lab.wb("usage", "--by", "gpu-model", "--csv").out.splitlines())
    assert [(row["name"], float(row["gpu_hours"])) for row in rows] == [('\'=A "100"', user.gpu_hours), ("T4", 0)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{}", (3600, None)),
        ("OFF", (None, None)),
        ("{warn_after: 1h, stop_after: off}", (3600, None)),
        ("{stop_after: 30m}", (900, 1800)),
        ("{warn_after: off, stop_after: 1h}", "without a warning"),
        ("{warn_after: 2h, stop_after: 1h}", "without a warning"),
        ("{warn: 1h}", "warn_after"),
    ],
)
def test_idle_gpus_is_read_or_refused(text, expected):
    root = parse_yaml(f"hosts: [a]\nidle_gpus: {text}", "lab.yaml")
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            read_cluster(root, "lab.yaml")
    else:
        rules = read_cluster(root, "lab.yaml").idle_gpus
        assert (rules.warn_after_s, rules.stop_after_s) == expected


@pytest.mark.slow
def test_an_idle_gpu_is_warned_of_and_stopped_only_if_the_lab_says_so(smi, make_lab):  # noqa: F811
    loads = {"idle": "0", "busy": "70", "unknown": "[N/A]"}
    rows = (f"{index}, GPU-{name}, 24576, 300, {load}, [N/A], T4\n" for index, (name, load) in enumerate(loads.items()))
    (smi / "devices").write_text("".join(rows))
    (smi / "apps").write_text("")
    lab = make_lab({"n1": {"cpus": 4}}, idle_gpus={"warn_after": "2s"}).up()
    client = lab.client
    until(lambda: lab.host("n1").free.gpus == 3)
    jobs = [lab.until_state(client.submit(FOREVER, gpus=1), "running") for _ in loads]
    idle, busy, unknown = (next(job for job in jobs if job.id == gpu.holders[0].job) for gpu in client.gpus())

    until(lambda: client.show(idle.id).reason_code == "idle")
    assert [(gpu.is_wasted, gpu.idle_s) for gpu in client.gpus()[1:]] == [(False, 0), (False, None)]
    assert "held but idle" in lab.wb("gpus").out and 70 in client.gpus()[1].load_history
    row = until(lambda: next((row for row in client.usage() if row.idle_gpu_hours), None))
    assert row.idle_gpu_hours < row.gpu_hours / 2 and kinds(lab, idle.lease).count("gpu.idle") == 1

    lab.rewrite(idle_gpus={"warn_after": "2s", "stop_after": "3s"})
    client.reload()
    assert (lab.wait(idle).state, client.tasks(idle.id)[0].reason_code) == ("cancelled", "left_idle")
    assert [kind for kind in kinds(lab, idle.lease) if "gpu" in kind] == ["gpu.idle", "gpu.idle", "gpu.reclaimed"]
    assert [(client.show(job.id).state, client.show(job.id).reason) for job in (busy, unknown)] == [
        ("running", None)
    ] * 2
    assert [client.tasks(job.id)[0].used.gpu_utilisation for job in (idle, busy, unknown)] == [0, 70, None]
    assert json.loads(lab.wb("samples", busy.id, "--json").out)[-1]["gpu_utilisation"] == 70
    client.down()
    assert client.usage()[0].idle_gpu_hours >= row.idle_gpu_hours and client.samples(busy.id)


@pytest.mark.slow
def test_a_reservation_that_nobody_uses_is_warned_of_and_cancelled_but_no_maintenance(make_lab):
    lab = make_lab({**HOSTS, "c": HOSTS["b"]}, idle_gpus={"warn_after": "2s", "stop_after": "6s"})
    client = lab.client
    unused, used = (client.reserve(now=True, for_="1h", cpus=2, host=host) for host in "ab")
    client.submit(FOREVER, in_=used.id)
    assert lab.wb("drain", "c", "--for", "1h").status == 0
    assert until(lambda: [each.lease for each in client.attention() if each.kind == "unused_booking"]) == [unused.id]
    (ended,) = until(lambda: client.leases(state="cancelled"))
    assert (ended.id, ended.reason_code) == (unused.id, "left_idle")
    assert [event.lease for event in client.events() if event.kind == "lease.idle"] == [unused.id]
    assert [row.name for row in client.usage(by="host") if row.idle_cpu_hours] == ["a"]


@pytest.mark.slow
def test_a_reservation_that_runs_only_short_jobs_is_in_use(make_lab):
    lab = make_lab(2, idle_gpus={"warn_after": "2s", "stop_after": "6s"}).up()
    used, unused = (lab.client.reserve(now=True, for_="1h", cpus=2, host=host) for host in ("n1", "n2"))

    def use_and_look():
        lab.wait(lab.client.submit(["true"], in_=used.id))
        return lab.client.leases(state="cancelled")

    until(use_and_look)
    assert [event.lease for event in lab.client.events(limit=10_000) if event.kind == "lease.idle"] == [unused.id]
