"""A mount that never answers, as a dead NFS server's, under the controller and under a host's folder."""

from tests.faults.disks import SmallDisk
from tests.lab import is_alive, until
from workbench.controller.returns import COPIES_AT_ONCE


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
            lab.rewrite({"n1": {}, "n2": {"work_dir": str(lab.home / "work")}})
            client.reload()
            assert ("n1", "ok") in [(each.host, each.level) for each in client.doctor(hosts=["n1"])]
            staged = lab.wait(client.submit(["cat", "data"], stage=["data"], host="n1"))
            assert lab.log(staged.id) == "staged"
            assert client.show(job.id).returning_output and lab.host("n2").runner_pid is None
            pid = client.status().pid
            client.down()
            until(lambda: not is_alive(pid))
