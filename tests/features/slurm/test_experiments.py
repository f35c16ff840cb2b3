"""Pipelines, `--resume` and the executor in a partition that a real Slurm runs."""

import os

import pytest

pytestmark = pytest.mark.slow


def test_files_pass_from_the_lab_to_slurm_and_back(lab):
    client = lab.client
    first = client.submit("echo lab > a").id
    second = client.submit("(cat a; echo {x}) > b", from_=f"{first}:a", grid="x=p,q", partition="campus").id
    third = client.submit("cat 0/b 1/b", from_=f"{second}:b")
    assert lab.log(lab.wait(third).id) == "lab\np\nlab\nq\n"


def test_a_job_resumes_from_its_checkpoint(lab):
    script = """cd $WORKBENCH_CHECKPOINT_DIR; trap 'echo saved > n; exit' USR1
        [ "$WORKBENCH_RESUMED" ] && exec cat n; while :; do sleep 0.05; done"""
    job = lab.wait(lab.client.submit(script, time="2s", resume=1, partition="campus"))
    assert (job.state, lab.log(job.id)) == ("succeeded", "saved\n")


def test_an_executors_calls_run_there(lab):
    with lab.client.executor(partition="campus") as executor:
        assert list(executor.map(lambda n: n * ("SLURM_JOB_ID" in os.environ), (1, 2))) == [1, 2]
