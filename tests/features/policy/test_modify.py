"""`modify`, and what the policy makes of it, of `release` and of leases."""

import json

import pytest

from tests.features.policy.scripts import policy
from workbench import InputError, Refused

AT_MOST_2H = (
    "slurm.log_user('%s %s %s', job_desc.kind, job_desc.partition, job_rec and job_rec.name)"
    " if job_desc.time_limit > 120 and job_desc.time_limit ~= slurm.NO_VAL then job_desc.time_limit = 120 end"
)


def test_a_waiting_job_changes_and_the_policy_sees_only_the_change(lab):
    lab.client.policy_apply(text=policy(modify=AT_MOST_2H))
    job = lab.client.submit("true", name="a", partition="gpu", comment="x", hold=True)
    done = lab.wb("modify", job.id, "--time", "9h", "--cpus", "2", "--comment", "", "--json")
    (changed,) = json.loads(done.out)
    assert (changed["time_s"], changed["cpus"], changed["comment"], changed["state"]) == (7200, 2, None, "held")
    assert done.err == "job nil a\n"
    with pytest.raises(Refused, match="could never run"):
        lab.client.modify(job.id, cpus=99)
    with pytest.raises(InputError, match="cannot be modified"):
        lab.client.modify(job.id, array="0-3")


def test_a_running_job_takes_a_new_time_limit_and_nothing_larger(lab):
    lab.client.policy_apply(text=policy(modify=AT_MOST_2H))
    job = lab.until_state(lab.client.submit(lab.gate("never"), time="1h"), "running")
    lab.client.lease_extend(job.lease, "5h")
    assert lab.client.show(job.id).time_s == 7200
    with pytest.raises(Refused, match="no more time"):
        lab.client.lease_extend(job.lease, "1h")
    assert lab.client.modify(job.id, time="1h")[0].time_s == 3600
    with pytest.raises(Refused, match="only its time limit"):
        lab.client.modify(job.id, cpus=2)
    lab.client.modify(job.id, time="1s")
    assert lab.wait(job).state == "timed_out"


def test_the_policy_can_refuse_a_release(lab):
    lab.client.policy_apply(text=policy(modify="if job_rec.comment ~= 'ok' then return slurm.ERROR end"))
    stays, goes = (lab.client.submit("true", hold=True, comment=comment) for comment in ("no", "ok"))
    with pytest.raises(Refused):
        lab.client.release(goes.id, stays.id)
    assert lab.client.show(goes.id).state == "held"
    lab.client.release(goes.id)
    assert lab.wait(goes).state == "succeeded"


def test_the_policy_sees_and_shortens_a_reservation(lab):
    lab.client.policy_apply(text=policy(AT_MOST_2H, AT_MOST_2H))
    lease = lab.client.reserve(at="+1h", until="+9h", name="demo")
    assert ((lease.end - lease.start).total_seconds(), lease.notes) == (7200, ["reservation nil nil"])
    short = lab.client.reserve(at="+1h", for_="10m", name="short")
    assert lab.client.lease_extend(short.id, "10m").notes == ["reservation nil short"]
