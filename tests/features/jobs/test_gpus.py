"""GPUs, as a stand-in for nvidia-smi describes them."""

import os
import pwd
import queue
from pathlib import Path

import pytest

from tests.lab import until
from workbench.runner.discovery import gpus

STAND_IN = """#!/bin/sh
cd "${0%/*}"
[ -e hang ] && exec sleep 600
[ "$1" = -L ] && exec sed -E 's/^([0-9]+), ([^,]+),.*, (.*)/GPU \\1: \\3 (UUID: \\2)/' devices
if [ -s dead ] && { [ -z "$4" ] || grep -q "$4" dead; }; then echo "Unable to determine the device handle"; exit 15; fi
case $1 in --query-gpu=*) grep "$4" devices;; *) grep "$4" apps || :;; esac
"""
DEVICES = """0, GPU-a, 24576, 3, 0, [N/A], RTX 4090
1, GPU-b, 24576, 9000, 80, [N/A], RTX 4090
2, GPU-c, 24576, [Insufficient Permissions], [N/A], [N/A], RTX 4090
3, GPU-d, 24576, 0, [N/A], Enabled, RTX 4090
"""


@pytest.fixture
def smi(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(STAND_IN)
    (tmp_path / "nvidia-smi").chmod(0o755)
    (tmp_path / "devices").write_text(DEVICES)
    (tmp_path / "apps").write_text(f"GPU-b, {os.getpid()}, 8990\n")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return tmp_path


def states(lab):
    return [gpu.state for gpu in lab.up().host("n1").gpu_devices]


def survey_again(lab):
    lab.client.down()
    return states(lab)


def test_only_gpus_known_to_be_free_are_given_out(smi, make_lab, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    lab, user = make_lab({"n1": {"cpus": 4}}), pwd.getpwuid(os.getuid()).pw_name
    until(lambda: states(lab) == ["free", "outside", "unknown", "mig"])
    concerns = {each.kind: each.message for each in lab.client.attention()}
    assert concerns["outside_use"] == f"GPU 1: used by {user}" and concerns["gpu_unknown"].endswith("GPU 2")
    host = lab.host("n1")
    assert (host.gpus, host.free.gpus, host.attributes["gpu_model"]) == (4, 1, "RTX 4090")
    assert [(each.pid, each.user) for each in host.gpu_devices[1].outside] == [(os.getpid(), user)]
    assert f"pid {os.getpid()}" in lab.wb("hosts", "--gpus").out
    assert any("GPU 3 is not offered" in finding.message for finding in lab.client.doctor())

    none = lab.wait(lab.client.submit('echo "<${CUDA_VISIBLE_DEVICES-unset}>"', export=True, setup="true"))
    assert lab.log(none.id) == "<>\n"
    script = f"echo GPU-a, $$, 5 >>{smi}/apps; "
    script += f"echo $CUDA_VISIBLE_DEVICES $WORKBENCH_GPU_UUIDS $CUDA_DEVICE_ORDER; {lab.gate()}"
    halves = [lab.client.submit(script, gpus=0.5) for _ in range(2)]
    assert [until(lambda job=job: lab.log(job.id)) for job in halves] == ["GPU-a GPU-a PCI_BUS_ID\n"] * 2  # For MIG.
    assert lab.client.submit(["true"], gpus=0.5).state == "waiting"
    assert survey_again(lab)[0] == "reserved"
    assert [holder.job for holder in lab.host("n1").gpu_devices[0].holders] == [job.id for job in halves]

    (smi / "devices").write_text("")
    assert survey_again(lab) == ["unknown"] * 4
    assert lab.client.tasks(halves[0].id)[0].gpus == ["GPU-a"]


def test_use_that_cannot_be_traced_is_put_down_to_the_task_that_has_just_left(smi, make_lab):
    (smi / "devices").write_text(DEVICES.splitlines()[0])
    lab = make_lab(outside_gpu_use={"ignore_below": 0})
    until(lambda: states(lab) == ["free"])
    lab.wait(lab.client.submit(f"echo GPU-a, $$, 5 >{smi}/apps", gpus=1))
    (smi / "devices").write_text("0, GPU-a, 24576, 77, 0, [N/A], RTX 4090\n")
    until(lambda: lab.host("n1").gpu_devices[0].used_mem_mb == 77)
    assert states(lab) == ["free"]
    assert survey_again(lab) == ["outside"]


def idle(count):
    return "".join(f"{index}, GPU-{index}, 24576, 3, 0, [N/A], RTX 4090\n" for index in range(count))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "dead", "visible"),
    [({}, "", "0,1"), ({"gpu_ids": "uuid"}, "", "GPU-0,GPU-1"), ({}, "GPU-0", "GPU-1,GPU-2")],
)
def test_a_first_command_gets_gpus_by_index_where_that_can_be_trusted(smi, make_lab, keys, dead, visible):
    (smi / "devices").write_text(idle(3))
    (smi / "dead").write_text(dead)
    (smi / "nvidia-smi").write_text(STAND_IN.replace("\n", '\n[ -e "$0.warm" ] || { sleep 2; touch "$0.warm"; }\n', 1))
    assert make_lab(**keys).wb("run", "--gpus", 2, "--", "printenv", "CUDA_VISIBLE_DEVICES").out == f"{visible}\n"


def test_a_gang_with_several_gpus_a_node_leaves_the_local_ranks_to_its_launcher(make_lab):
    lab = make_lab({name: {"gpus": 2, "gpu_mem": "16G"} for name in ("n1", "n2")})
    job = lab.wait(lab.client.submit("echo ${LOCAL_RANK-unset} $PET_NPROC_PER_NODE", gpus=2, nodes=2))
    assert lab.log(job.id) == "[0] unset 2\n[1] unset 2\n"


def test_small_and_named_outside_use_leaves_a_gpu_on_offer(smi, make_lab):
    (smi / "devices").write_text(idle(2))
    (smi / "apps").write_text(f"GPU-0, {os.getpid()}, 250\nGPU-1, {os.getpid()}, 900\n")
    lab = make_lab()
    until(lambda: states(lab) == ["free", "outside"])
    lab.rewrite(outside_gpu_use={"ignore": [Path("/proc/self/comm").read_text().strip()]})
    until(lambda: survey_again(lab) == ["free", "free"])


def test_a_jetsons_gpu_has_the_hosts_memory(smi, make_lab):
    (smi / "devices").write_text("0, 36baf986-26a8-5222-9d8b-823d8d219ac8, [N/A], [N/A], [N/A], [N/A], Orin (nvgpu)\n")
    (smi / "apps").write_text("[N/A], [N/A], [N/A]\n")
    lab = make_lab(gpu_ids="uuid")
    assert lab.wb("run", "--gpus", 1, "--gpu-mem", "1G", "--", "printenv", "CUDA_VISIBLE_DEVICES").out == "0\n"


def test_work_in_a_booking_has_its_gpus(make_lab):
    lab = make_lab({"n1": {"cpus": 8, "gpus": 2, "gpu_mem": "16G"}})
    booking = lab.client.reserve(now=True, for_="1h", gpus=2)
    assert "--cpus 8 --mem 4G" in booking.notes[0]
    assert "Ask for them with --gpus" in lab.client.submit(["true"], in_=booking.id, dry_run=True).notes[-1]
    lab.client.lease_cancel(booking.id)
    whole = until(lambda: lab.host("n1").free.gpus == 2) and lab.client.reserve(now=True, for_="1h", exclusive=True)
    assert lab.wb("shell", "--in", whole.id, "--", "printenv", "CUDA_VISIBLE_DEVICES").out == "0,1\n"


def test_stated_gpus_go_by_index_and_take_their_memory_from_the_file(make_lab):
    lab = make_lab({"n1": {"gpus": 2, "gpu_mem": "16G"}})
    job = lab.wait(lab.client.submit("echo $CUDA_VISIBLE_DEVICES", gpus=2, gpu_mem="16G"))
    assert lab.log(job.id) == "0,1\n"


def test_a_dead_gpu_hides_no_other(smi):
    (smi / "dead").write_text("GPU-b\n")
    probe = gpus.Probe(str(smi), dict(os.environ), lambda: None)
    probe.begin()
    survey = probe.wait(60)
    assert "device handle" in survey["problem"]
    assert [device["processes"] for device in survey["devices"]] == [[], None, [], []]


def test_a_hung_probe_is_given_up(smi, monkeypatch):
    monkeypatch.setattr(gpus, "DEADLINE_S", 0.1)
    (smi / "hang").touch()
    done = queue.SimpleQueue()
    probe = gpus.Probe(str(smi), dict(os.environ), lambda: done.put(True))
    probe.begin()
    done.get(timeout=60)
    assert "did not answer" in probe.latest["problem"]
