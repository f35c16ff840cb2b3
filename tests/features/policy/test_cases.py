"""Outcomes recorded with a real Slurm, and the sample policies."""

import json
from pathlib import Path

import pytest

from workbench import Refused

CASES = Path(__file__).with_name("cases")
SAMPLES = Path(__file__).parents[3] / "sample_clusters" / "policies"


@pytest.mark.parametrize("case", sorted(CASES.glob("*.json")), ids=lambda path: path.stem)
def test_outcome_is_the_recorded_one(lab, case):
    expected = json.loads(case.read_text())
    lab.client.policy_apply(case.with_suffix(".lua"))
    if not expected["accepted"]:
        with pytest.raises(Refused, match=expected["message"] or f"{case.stem}.lua:3:"):
            lab.client.sbatch(case.with_suffix(".sbatch"), dry_run=True)
        return
    job = lab.client.sbatch(case.with_suffix(".sbatch"), dry_run=True)
    assert {name: getattr(job, name) for name in expected["job"]} == expected["job"]
    assert job.notes == ([expected["message"]] if expected["message"] else [])


def test_sample_requires_a_time_limit(lab):
    lab.client.policy_apply(SAMPLES / "require-time-limit.lua")
    with pytest.raises(Refused, match="Time limit specification required"):
        lab.client.submit("true")
    job = lab.client.submit("true", time="1m", hold=True)
    with pytest.raises(Refused, match="needs a time limit"):
        lab.client.modify(job.id, time="")


def test_sample_routes_gpu_jobs(lab):
    lab.client.policy_apply(SAMPLES / "route-gpu-jobs.lua")
    assert lab.client.submit("true", gpus=1, dry_run=True).partition == "gpu"
    job = lab.client.submit("true", hold=True)
    assert job.partition == "batch"
    with pytest.raises(Refused, match="asks for GPUs"):
        lab.client.modify(job.id, partition="gpu")


def test_sample_caps_each_users_gpus(lab):
    lab.client.policy_apply(SAMPLES / "cap-user-gpus.lua")
    lab.client.reserve(at="+2h", for_="1h", gpus=1)
    lab.client.submit("true", gpus=1, array="0-9%2", hold=True)
    last = lab.client.submit("true", gpus=1, hold=True)
    with pytest.raises(Refused, match="You have 4 GPUs and ask for 1 more"):
        lab.client.submit("true", gpus=1)
    with pytest.raises(Refused, match="You have 3 GPUs and ask for 2 more"):
        lab.client.modify(last.id, gpus=2)
    lab.client.cancel(last.id)
    assert lab.client.submit("true", gpus=1, hold=True).gpus == 1
