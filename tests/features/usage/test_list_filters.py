"""Choosing rows of `jobs`, `tasks` and `leases`, and `cancel --user`."""

import pytest

from workbench import InputError, Refused

FOREVER = ["sleep", "600"]


def ids(rows):
    return [row.id for row in rows]


def test_lists_are_filtered_and_a_users_jobs_are_cancelled(make_lab):
    lab = make_lab({name: {"transport": "simulated", "gpus": 1} for name in ("n1", "n2")})
    client = lab.client
    done = lab.wait(client.submit(["true"], name="fit-0", host="n2"))
    first = lab.until_state(client.submit(FOREVER, name="fit-1", host="n1", gpus=1, time="2h"), "running")
    held = client.submit(FOREVER, name="eval[a]", array="0-2499", hold=True)
    later = client.submit(FOREVER, name="later", at="+3h", time="1h", host="n2")

    assert ids(client.jobs(name="fit-*")) == [done.id, first.id]
    assert ids(client.jobs(name="eval[a]", mine=True)) == [held.id]
    assert ids(client.jobs(state="Running, held", user=["nobody", first.user])) == [first.id, held.id]
    assert (ids(client.jobs(host="n2", all=True)), client.jobs(user="nobody")) == ([done.id], [])
    assert ids(client.tasks(host="n[1-2]")) == [f"{done.id}.0", f"{first.id}.0"]
    assert ids(client.tasks(state="held")) == [f"{held.id}.{index}" for index in range(2500)]
    assert ids(client.tasks(state="waiting")) == [f"{later.id}.0"]
    assert [lease.job for lease in client.leases(host="n2", state="booked")] == [later.id]
    running, booked = lab.wb("jobs", "--state", "running", "--state", "waiting").out.splitlines()[1:]
    assert " n1 " in running and " 1h59m" in running and " starts " in booked

    with pytest.raises(InputError, match="running"):
        client.jobs(state="runing")
    with pytest.raises(Refused, match="no host 'n3'"):
        client.tasks(host="n3")
    for careless in ({"user": ""}, {"user": []}, {"state": "held"}, {"user": first.user, "name": ""}):
        with pytest.raises(InputError):
            client.cancel(**careless)
    assert lab.wb("cancel").status == lab.wb("cancel", first.id, "--user", first.user).status == 2
    assert client.cancel(user="nobody") == []
    assert lab.wb("cancel", "--user", first.user, "--state", "held").out.count("Job") == 1
    assert ids(client.cancel(user=first.user)) == [first.id, later.id]
