"""Fair shares, `launch`, `usage` and users' own schedulers, on a live cluster."""

import json
import sys
from datetime import datetime, timedelta
from pathlib import Path

import pytest

import workbench
from tests.lab import until
from workbench import InputError, Refused, Rescinded
from workbench.client.periods import read_period

FOREVER = ["sleep", "600"]
EXAMPLE = Path(__file__).parents[3] / "sample_clusters/laptop/scheduler.py"
POLICY = """
function slurm_job_submit(job)
  if job.name == "banned" then return slurm.ERROR end
  job.comment = "seen"
  return slurm.SUCCESS
end
function slurm_job_modify(change, job)
  if job.name == "kept" then slurm.log_user("ask first") return slurm.ERROR end
  return slurm.SUCCESS
end
"""


def placed(client, job):
    counts = client.show(job.id).counts
    return counts.get("starting", 0) + counts.get("running", 0)


def locked(client):
    return [offer for offer in client.offers() if offer.state == "open" and offer.expires_at]


@pytest.mark.parametrize("how", ["queued before the host", "released together"])
def test_dominant_shares_come_out_as_in_the_paper(make_lab, how):
    client, held = make_lab({"n1": {"cpus": 9, "mem": "18G"}}).up().client, how == "released together"
    if not held:
        client.drain("n1")
    a = client.submit(FOREVER, role="a", array="0-9", cpus=1, mem="4G", hold=held)
    b = client.submit(FOREVER, role="b", array="0-9", cpus=3, mem="1G", hold=held)
    client.release(a.id, b.id) if held else client.undrain("n1")
    assert (placed(client, a), placed(client, b)) == (3, 2)
    assert {row.name: row.share for row in client.usage(by="role")} == pytest.approx({"a": 2 / 3, "b": 2 / 3})


def test_offers_show_weights_quotas_reserves_and_rescinding(make_lab):
    roles = {"a": {"weight": 3}, "c": {"max": {"cpus": 1}}}
    lab = make_lab({"n1": {"cpus": 6, "reserved": {"ops": {"cpus": 1}}}}, roles=roles).up()
    client = lab.client
    jobs = [client.submit(FOREVER, role=role, array="0-9", hold=True) for role in "cab"]
    client.release(jobs[0].id)
    client.release(jobs[1].id, jobs[2].id)
    assert [placed(client, job) for job in jobs] == [1, 3, 1]
    offers = client.offers()
    assert [(each.role, each.cpus) for each in offers if each.state == "open" and each.cpus] == [("ops", 1)]
    assert {each.reason for each in offers if each.role == "c"} == {None, "role c may hold 1 CPU at most"}
    assert {each.weight for each in offers if each.role == "a"} == {3}
    with client.subscribe("ops") as subscription:
        (offer,) = subscription.offers(30)
        client.drain("n1")
        rescinded = next(iter(subscription))
    assert (rescinded.id, rescinded.cpus, rescinded.state) == (offer.id, 1, "rescinded")
    assert rescinded.reason in lab.wb("offers").out


def test_launch_asks_the_policy_and_says_why_not(make_lab):
    lab = make_lab(2).up()
    client = lab.client
    client.policy_apply(text=POLICY)
    client.submit(FOREVER, cpus=2, host="n1")
    job, kept = client.submit(FOREVER, hold=True), client.submit(FOREVER, hold=True, name="kept")
    for target, host, message in ((job, "n1", "n1: waiting for 1 CPU"), (job, "n9", "n9"), (kept, "n2", "ask first")):
        with pytest.raises(Refused, match=message):
            client.launch(target.id, on=host)
        assert client.show(target.id).state == "held"
    assert lab.wb("launch", job.id, "--on", "n[1-2]").status == 0
    assert [task.host for task in client.tasks(job.id)] == ["n2"]


def test_usage_counts_a_reservation_once_and_keeps_it_over_a_restart(make_lab):
    lab = make_lab({"n1": {"gpus": 2}}, roles={"r": {"weight": 2, "max": {"gpus": 1}}}).up()
    client = lab.client
    lease = client.reserve(now=True, for_="1h", cpus=2, gpus=1, role="r")
    client.submit(FOREVER, in_=lease.id, role="r")
    (live,) = until(lambda: [row for row in client.usage() if row.cpu_hours])
    assert (live.held.cpus, live.share, live.weight, live.max_gpus) == (2, 1, 2, 1)
    client.lease_cancel(lease.id)
    (ended,) = until(lambda: [each for each in client.leases() if each.id == lease.id and each.state == "cancelled"])
    lab.kill_controller()
    (row,) = json.loads(lab.wb("usage", "--by", "role", "--since", "1h", "--json").out)
    hours = (ended.end - ended.start) / timedelta(hours=1)
    assert (row["cpu_hours"], row["gpu_hours"]) == pytest.approx((2 * hours, hours), abs=1e-6)
    assert client.usage(until="1h") == []


@pytest.mark.parametrize("text", ["7d", "-2h", "90m ago", "23:59", "0:00", "Sun 23:59", "mon", "yesterday", "today"])
def test_a_period_starts_in_the_past(text):
    since = read_period(text, None)[0]
    assert 0 <= datetime.now().timestamp() - since <= 7 * 86400 + 3700


def test_the_example_scheduler_runs_its_trials(make_lab):
    lab = make_lab(2)
    outcome = lab.wb(EXAMPLE, program=[sys.executable])
    assert (outcome.status, outcome.out.count("is running"), outcome.out.count("is succeeded")) == (0, 8, 8), outcome
    assert [job.role for job in lab.client.jobs()] == ["search"] * 8


def test_tasks_pass_the_policy_and_are_followed_through_a_restart(make_lab):
    lab = make_lab().up()
    client = lab.client
    client.policy_apply(text=POLICY)
    (lab.project / "data").write_text("staged")
    with client.subscribe("own") as subscription:
        (offer,) = subscription.offers(30)
        assert (locked(client), client.leases()) == ([offer], [])
        for bad, message in (({"name": "banned"}, "policy refused"), ({"cpus": 2}, "more than offer")):
            with pytest.raises(Refused, match=message):
                subscription.accept(offer, ["true", {"command": "true", **bad}])
        assert client.jobs() == []
        (job,) = subscription.accept(offer, [{"command": f"{lab.gate()}; cat data", "stage": "data"}], filter=0)
        (rest,) = subscription.offers(30)
        lab.until_state(job, "running")
        lab.kill_controller()
        lab.open_gate()
        lab.wait(job)
        with pytest.raises(Rescinded):
            subscription.accept(rest, ["true"])
        assert [task.state for task in subscription.updates()][-2:] == ["running", "succeeded"]
        assert (job.comment, lab.log(job.id), rest.cpus) == ("seen", "staged", 1)
        assert [each.cpus for each in subscription.offers(30)] == [2]
    assert (locked(client), len(client.jobs())) == ([], 1)


def test_offers_are_filtered_suppressed_revived_and_expire(make_lab):
    client = make_lab().up().client
    with pytest.raises(InputError, match="offer_timeout"):
        client.subscribe("own", offer_timeout="1h")
    with client.subscribe("own", offer_timeout=2) as subscription:
        subscription.decline(subscription.offers(30)[0], reason="too small", filter="1h")
        assert (subscription.offers(0), client.offers()[-1].reason) == ([], "too small")
        subscription.revive()
        assert locked(client)
        subscription.suppress()
        assert (subscription.offers(0), locked(client)) == ([], [])
        subscription.revive()
        events = iter(subscription)
        assert [next(events).reason for _ in range(2)] == [None, "it was not answered in time"]


def test_a_dead_scheduler_frees_its_offers(make_lab):
    lab = make_lab().up()
    script = "import time, workbench; c = workbench.Client(); c.subscribe(offer_timeout=120); time.sleep(600)"
    scheduler = lab.spawn("-c", script, program=[sys.executable])
    until(lambda: locked(lab.client))
    job = lab.client.submit(["true"])
    assert job.state == "waiting"
    scheduler.kill()
    assert lab.client.wait(job.id, timeout=30).state == "succeeded"


def test_every_public_name_can_be_imported():
    assert all(getattr(workbench, name).__name__ == name for name in workbench.__all__ if name != "__version__")
