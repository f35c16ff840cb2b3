"""Real hosts that cannot start tasks."""

import os
import shutil
import subprocess

import pytest

from tests.features.faults.disks import SmallDisk
from tests.lab import is_alive, until


def test_a_full_host_drains_itself_and_undrain_brings_it_back(make_lab, tmp_path):
    lab = make_lab({"n1": {"work_dir": str(tmp_path / "disk")}, "n2": {}})
    with SmallDisk(tmp_path / "disk") as disk:
        assert disk.wb(lab, "up").status == 0
        (lab.up().project / "large").write_bytes(os.urandom(5 << 20))
        too_large = lab.wait(lab.client.submit(["true"], stage=["large"], host=["n1"], array="0-5"))
        assert too_large.counts == {"failed": 6} and "they need 6 MiB" in too_large.reason
        assert lab.host("n1").state == "up"

        disk.fill()
        job = lab.wait(lab.client.submit(f"echo $WORKBENCH_TASK_INDEX >>{lab.scratch}/ran", array="0-19"))
        assert job.counts == {"succeeded": 20}
        assert sorted(map(int, (lab.scratch / "ran").read_text().split())) == list(range(20))
        pinned = lab.client.submit(["true"], host=["n1"])
        host = until(lambda: (host := lab.host("n1")).state == "drained" and host)
        assert "No space left on device" in host.reason and "workbench undrain n1" in host.reason
        assert any("No space left" in finding.message for finding in lab.client.doctor())

        disk.make_room()
        lab.client.undrain("n1")
        assert lab.wait(pinned).state == "succeeded"


def test_what_is_removed_of_a_busy_hosts_folder_is_made_again(make_lab):
    lab = make_lab().up()
    running = lab.until_state(lab.client.submit(lab.gate()), "running")
    for number, part in enumerate(("*", "*/n1/content", "*/n1/*.pyz")):
        subprocess.run(f"rm -r {part}", shell=True, cwd=lab.folder / "work", check=True)
        (lab.project / "input").write_text(str(number))
        assert lab.wait(lab.client.submit(["cat", "input"], stage="input", array="0-1")).state == "succeeded"
        assert list((lab.folder / "work").glob(part))
    lab.open_gate()
    assert lab.wait(running).state == "succeeded"
    assert lab.client.tasks(running.id)[0].attempt == 1


def test_a_jobs_own_mistake_drains_nothing_and_a_folder_on_one_host_is_found(make_lab):
    lab = make_lab(2, ssh=True).up()
    (lab.ssh.hosts["n2"].home / "data").mkdir()
    nowhere = lab.client.submit(["true"], workdir="/no/such/folder", array="0-7")
    no_program = lab.client.submit(["no-such-program"], array="0-7")
    on_one = lab.client.submit(["true"], workdir="~/data", array="0-7")
    assert lab.wait(nowhere).counts == lab.wait(no_program).counts == {"failed": 8}
    assert "/no/such/folder does not exist" in lab.wait(nowhere).reason
    assert lab.wait(on_one).counts == {"succeeded": 8}
    assert [host.state for host in lab.client.hosts()] == ["up", "up"]


@pytest.mark.slow
@pytest.mark.parametrize("retries", [0, 1])
def test_a_task_whose_record_was_removed_is_still_found(make_lab, retries):
    lab = make_lab().up()
    tally = lab.scratch / "tally"
    script = f"echo start $WORKBENCH_ATTEMPT $$ >>{tally}; {lab.gate()}; echo end $WORKBENCH_ATTEMPT >>{tally}"
    job = lab.client.submit(script, retries=retries, cpus=2)
    pid = int(until(lambda: tally.exists() and tally.read_text().split())[2])
    shutil.rmtree(lab.folder / "work")
    lab.kill_controller()
    lab.up()
    if retries:
        lab.open_gate()
        lab.wait(job)
        assert [line.split()[:2] for line in tally.read_text().splitlines()] == [["start", "1"], ["end", "1"]]
    else:
        assert lab.host("n1").free.cpus == 0
        lab.client.down(cancel=True)
        assert not is_alive(pid)


def test_doctor_tells_how_full_a_disk_is_now(make_lab, tmp_path):
    lab = make_lab({"n1": {"work_dir": str(tmp_path / "disk")}})
    with SmallDisk(tmp_path / "disk", size="30m") as disk:
        assert disk.wb(lab, "up").status == 0
        before = [finding.message for finding in lab.up().client.doctor() if "free" in finding.message]
        disk.fill()
        after = [finding.message for finding in lab.client.doctor() if "free" in finding.message]
    assert before and after and before != after
