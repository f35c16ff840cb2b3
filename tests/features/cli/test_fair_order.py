"""Recent use, `why`, long lists and `simulate --history`, on a real controller."""

import json
import sqlite3
from contextlib import closing

import pytest

from workbench import InputError

HOST = {"n1": {"transport": "simulated", "cpus": 2, "gpus": 2}}


def recent_shares(lab):
    return {row.name: row.recent_share for row in lab.client.usage(by="role")}


def test_recent_use_outlasts_a_crash_and_is_seeded_from_a_store_without_it(make_lab):
    lab = make_lab(HOST, scheduling={"fair_share_half_life": "1h"})
    jobs = (
        lab.client.submit(["sleep", "2"], gpus=2, role="vision"),
        lab.client.submit(["sleep", "2"], mem="4G", role="m"),
    )
    for job in jobs:
        lab.wait(job)
    before = recent_shares(lab)
    assert 1 / 7200 < before["vision"] < 5 / 3600
    assert "use counts half after 1h" in lab.wb("usage").err
    lab.kill_controller()
    assert recent_shares(lab) == pytest.approx(before, rel=0.02)
    lab.client.down()
    with closing(sqlite3.connect(lab.state_dir / "store.db")) as db, db:
        assert db.execute("DELETE FROM meta WHERE key GLOB 'use *'").rowcount == 2
    assert recent_shares(lab)["vision"] == pytest.approx(before["vision"], rel=0.1)
    lab.rewrite(scheduling={"fair_share_half_life": "off"})
    lab.client.reload()
    assert recent_shares(lab) == {"vision": None, "m": None}


def test_why_names_whose_work_is_in_the_way(make_lab):
    lab = make_lab({"n1": HOST["n1"] | {"cpus": 4}})
    running = lab.client.submit(["sleep", "600"], gpus=2, time="1h", role="vision")
    lab.client.submit(["sleep", "600"], time="1h")
    waiting = lab.client.submit(["true"], gpus=1, time="1h", role="vision")
    why = lab.client.why(waiting.id)
    assert [(each.user, each.state, each.jobs) for each in why.in_the_way] == [(running.user, "running", [running.id])]
    out = lab.wb("why", waiting.id).out
    assert f"running  job {running.id}" in out and "Role vision holds 100% of the lab now" in out


def test_a_list_of_many_pages_is_whole(make_lab):
    lab = make_lab(HOST)
    job = lab.client.submit(["true"], array="1-4500", hold=True)
    assert [task["index"] for task in json.loads(lab.wb("tasks", job.id, "--json").out)] == list(range(1, 4501))
    assert len(lab.wb("tasks", job.id).out.splitlines()) == 4501
    assert json.loads(lab.wb("leases", "--all", "--json").out) == []


def test_history_replays_what_happened_and_tries_other_hosts_and_quotas(make_lab):
    lab = make_lab(HOST)
    assert "Nothing ran" in lab.wb("simulate", "--history", "1d").err
    booking = lab.client.reserve(now=True, for_="1h", gpus=1)
    lab.wait(lab.client.submit(["sleep", "1"], gpus=1, array="1-3", role="vision"))
    lab.client.lease_cancel(booking.id)
    history = lab.client.history("1d")
    same = history.replay()
    assert (same.summary.done, same.summary.rejected) == (4, 0)
    assert same.real.mean_wait_s >= 1 and same.real.mean_start_error_s <= 1
    assert history.replay({"hosts.n1.count": 2}).summary.max_wait_s == 0
    assert history.replay({"hosts.n1.count": 2, "roles.vision.max.gpus": 1}).summary.max_wait_s >= 2
    assert history.replay({"roles.vision.max.cpus": 0.5}).summary.rejected == 3
    for key, words in (("hosts.n9.count", "n9"), ("roles.nobody.weight", "nobody"), ("roles.vision", "Write it like")):
        with pytest.raises(InputError, match=words):
            history.replay({key: 2})
    out = lab.wb("simulate", "--history", "1d", "--compare", "hosts.n1.count=1,2").out
    assert "100% of starts are within a minute of the real ones" in out
    assert lab.wb("simulate", "--history", "1d", "--site", "1x1").status == 2
