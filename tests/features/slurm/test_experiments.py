"""Pipelines, `--resume`, the executor, data and images in a partition that a real Slurm runs."""

import os

import pytest

from tests.features.containers.image import require, write_archive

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


def test_data_that_a_task_spoils_is_made_again_with_no_controller_to_ask(lab):
    (lab.project / "rows").write_text("whole\n")
    script = "cat rows; chmod u+w rows; echo spoilt > rows"
    job = lab.client.submit(script, data="rows", array="0-1", gpus=2, partition="campus")
    assert lab.client.wait(job.id, timeout=60).state == "succeeded"
    assert [lab.log(f"{job.id}.{index}") for index in (0, 1)] == ["whole\n"] * 2


@pytest.mark.containers
def test_a_script_in_an_image_has_slurms_variables_and_finds_its_files(lab, fresh):
    require("podman", "runc")
    limits = '[containers]\ndefault_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]\n'  # Root's may be out of reach.
    (lab.scratch / "engine.conf").write_text(f'{limits}[engine]\nruntime = "runc"\nevents_logger = "file"\n')
    places = f'graphroot = "{lab.scratch}/images"\nrunroot = "{lab.scratch}/run"'
    (lab.scratch / "storage.conf").write_text(f'[storage]\ndriver = "vfs"\n{places}\n')
    with open(lab.ssh.hosts["login"].home / ".profile", "a") as profile:
        profile.write(f"export CONTAINERS_CONF={lab.scratch}/engine.conf\n")
        profile.write(f"export CONTAINERS_STORAGE_CONF={lab.scratch}/storage.conf\n")
    write_archive(lab.project / "tiny.tar")
    (lab.project / "input").write_text("staged\n")
    script = "#!/bin/sh\n#SBATCH -p campus -c 2\ncd $SLURM_SUBMIT_DIR && cat /tiny input; echo $SLURM_CPUS_PER_TASK\n"
    (lab.project / "job.sh").write_text(script)
    job = lab.wait(lab.client.submit(file="job.sh", image="tiny.tar"))
    assert (job.state, lab.log(job.id)) == ("succeeded", "inside\nstaged\n2\n"), job.reason
