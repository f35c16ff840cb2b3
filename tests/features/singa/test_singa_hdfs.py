import os
from pathlib import Path

import pytest

from tests.features.singa.standin import SINGA_CONF, command_line, install, write_job
from workbench.client.singa.launch import SingaLaunch

pytestmark = pytest.mark.hdfs

HOLD_ALL = """
function slurm_job_submit(job) job.priority = 0 return slurm.SUCCESS end
function slurm_job_modify() return slurm.SUCCESS end
"""


@pytest.fixture
def hdfs():
    import hdfs_native

    client = hdfs_native.Client(f"hdfs://{os.environ['HDFS_NAMENODE']}")
    assert not client.glob_status("/singa"), "This HDFS has a /singa already. Use a throw-away one."
    yield client
    client.delete("/singa", recursive=True)


def test_hdfs_is_written_and_read_as_the_launcher_did(hdfs, make_lab, tmp_path, monkeypatch, capfd):
    lab = make_lab(2, ssh=True)
    program, run = install(lab), command_line(lab, tmp_path, monkeypatch, capfd)
    Path("scheduler.conf").write_text(f'namenode: "{os.environ["HDFS_NAMENODE"]}"\njob_counter: 5\n')
    text = write_job("nworker_groups: 2")

    def singa(*words):
        return run("job.conf", "--program", program, "--env", "PEERS=2", *words)

    def stored():
        files = (each.path for each in hdfs.list_status("/singa", recursive=True) if not each.isdir)
        return {path: hdfs.read(path).read().decode() for path in files}

    outcome = singa()
    assert (outcome.status, "/singa/singa.conf does not exist" in outcome.err) == (1, True), outcome
    outcome = singa("-singa_conf", "singa.conf")
    assert outcome.status == 0, outcome
    assert stored() == {"/singa/singa.conf": SINGA_CONF, "/singa/1/job.conf": text}

    hdfs.delete("/singa/singa.conf")
    with hdfs.create("/singa/singa.conf") as file:
        file.write(b'log_dir: "/theirs"')
    assert singa().status == 0
    assert (lab.scratch / "2.1.files").read_text() == text + 'log_dir: "/theirs"'

    hdfs.create("/singa/3").close()  # A file where the next job's folder belongs.
    before = stored()
    outcome = singa("-singa_conf", "singa.conf")
    assert (outcome.status, "Job 3 was cancelled" in outcome.err) == (1, True), outcome
    assert (lab.client.show(3).started_at, stored()) == (None, before)

    lab.client.policy_apply(text=HOLD_ALL)
    launch = SingaLaunch(lab.client._cluster, "job.conf", None, None, program, {})
    assert lab.client.show(launch.submit(lab.client, dry_run=False).id).state == "held"
    assert stored()["/singa/4/job.conf"] == text
