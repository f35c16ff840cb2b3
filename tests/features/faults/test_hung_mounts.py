"""A mount that never answers, as a dead NFS server's, under the controller and under a host's folder."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.features.faults.disks import SmallDisk
from tests.lab import until
from workbench.controller.dispatch.output_copyback import COPIES_AT_ONCE
from workbench.hosts import handshake
from workbench.hosts.transports.local import ProcessStream
from workbench.hosts.transports.stream import FIRST_WORDS, LinkFailure
from workbench.model.cluster import HostConfig


def test_a_hung_mount_holds_up_only_the_work_that_needs_it(make_lab, tmp_path):
    lab = make_lab({"n1": {"cpus": COPIES_AT_ONCE}}, shared_disk=False)
    (lab.project / "data").write_text("staged")
    (lab.project / "a.sbatch").write_text(f"#!/bin/sh\n#SBATCH -a 1-{COPIES_AT_ONCE} -o ../home/%a.out\n{lab.gate()}\n")
    with SmallDisk(tmp_path / "disk") as disk:
        assert disk.wb(lab, "up").status == 0
        client = lab.client
        job = client.sbatch("a.sbatch")
        until(lambda: client.show(job.id).counts == {"running": COPIES_AT_ONCE})
        with disk.hung(lab.home):
            lab.open_gate()
            lab.until_state(job, "succeeded")
            assert ("n1", "ok") in [(each.host, each.level) for each in client.doctor()]
            staged = lab.wait(client.submit(["cat", "data"], stage=["data"]))
            assert lab.log(staged.id) == "staged"
            assert client.show(job.id).returning_output


def test_a_policy_file_whose_read_hangs_does_not_hold_up_staging(make_lab, tmp_path):
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules/job_submit.lua").write_text(
        "function slurm_job_submit() return 0 end\nfunction slurm_job_modify() return 0 end\n"
    )
    lab = make_lab(policy=str(tmp_path / "rules/job_submit.lua"))
    (lab.project / "data").write_text("staged")
    with SmallDisk(tmp_path / "disk") as disk:
        assert disk.wb(lab, "up").status == 0
        client = lab.up().client
        with disk.hung(tmp_path / "rules"), ThreadPoolExecutor(40) as pool:  # More than asyncio ever has threads.
            assert all(pool.map(lambda _: client.submit(["true"], hold=True), range(40)))
            assert lab.log(lab.wait(client.submit(["cat", "data"], stage=["data"])).id) == "staged"


def test_tries_at_a_host_whose_folder_hangs_leave_no_process_there(tmp_path, monkeypatch):
    monkeypatch.setattr(handshake, "GREETING_S", 0.2)
    with (
        SmallDisk(tmp_path / "disk") as disk,
        disk.hung(disk.folder),
        closing(ProcessStream([*disk.enter, sys.executable, "-IS", "-c", FIRST_WORDS])) as stream,
    ):
        with pytest.raises(LinkFailure, match="check that the host's disk answers"):
            handshake.start_runner(stream, HostConfig(name="n1", work_dir=str(disk.folder / "work")), "store")
        until(lambda: stream.read() == b"")  # By itself, since sshd kills nothing when a link closes.
