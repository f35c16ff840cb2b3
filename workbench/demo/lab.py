"""A cluster of `local` hosts and simulated GPU hosts in a temporary folder, which leaves nothing behind."""

import json
import shutil
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

from workbench.client.client import Client

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

HOSTS = (
    ("node1", 8, "32G", {"rack": "a"}),
    ("node2", 8, "32G", {"rack": "a"}),
    ("node3", 4, "16G", {"rack": "b"}),
    ("bigmem", 16, "128G", {"rack": "b", "disk": "nvme"}),
)
"""Names, CPUs, memory and attributes. The figures are only stated; the demo's jobs use next to nothing."""
GPU_HOSTS = (
    ("gpu1", 4, "A100", "80G"),
    ("gpu2", 4, "A100", "80G"),
    ("gpu3", 4, "A6000", "48G"),
    ("gpu4", 2, "RTX 4090", "24G"),
)
"""Names, GPUs, their model and their memory. These hosts are simulated."""

POLICY = """\
-- The lab's rules. Press e and change one, then Ctrl+R to see its effect.
local MAX_HOURS = 48
local CI_MINUTES = 10

local function check_time(job_desc)
  if job_desc.time_limit ~= slurm.NO_VAL and job_desc.time_limit > MAX_HOURS * 60 then
    slurm.log_user("The limit is %d hours. Save checkpoints and run in parts.", MAX_HOURS)
    slurm.log_info("refused %s: %d minutes", job_desc.name or "a change", job_desc.time_limit)
    return slurm.ERROR
  end
  return slurm.SUCCESS
end

function slurm_job_submit(job_desc, part_list, submit_uid)
  if job_desc.account == "ci" and job_desc.time_limit == slurm.NO_VAL then
    job_desc.time_limit = CI_MINUTES
    slurm.log_user("CI jobs get %d minutes unless they ask.", CI_MINUTES)
    slurm.log_info("gave %s a time limit", job_desc.name or "a job")
  end
  return check_time(job_desc)
end

function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)
  return check_time(job_desc)
end
"""


def write_cluster_file(folder: Path) -> Path:
    simulated = [
        {
            "name": name,
            "transport": "simulated",
            "cpus": 8 * gpus,
            "mem": f"{64 * gpus}G",
            "gpus": gpus,
            "gpu_mem": gpu_mem,
            "attributes": {"rack": "c", "gpu_model": model},
        }
        for name, gpus, model, gpu_mem in GPU_HOSTS
    ]
    cluster = {
        "name": "demo-lab",
        "state_dir": "state",
        "policy": "job_submit.lua",
        "hosts": [
            {
                "name": name,
                "transport": "local",
                "cpus": cpus,
                "mem": mem,
                "gpus": 0,
                "attributes": attributes,
                "work_dir": str(folder / "hosts" / name),
            }
            for name, cpus, mem, attributes in HOSTS
        ]
        + simulated,
        "idle_gpus": {"warn_after": "15s"},
        "roles": {"vision": {"weight": 2}, "speech": {"weight": 1, "max": {"gpus": 6}}, "ci": {"weight": 1}},
        "scheduling": {"shutdown_time": "2s", "suspend_rate": 512, "resume_rate": 512},
    }
    (folder / "job_submit.lua").write_text(POLICY, encoding="utf-8")
    path = folder / "cluster.yaml"
    path.write_text(json.dumps(cluster, indent=2, ensure_ascii=False), encoding="utf-8")  # JSON is YAML too.
    return path


@contextmanager
def throwaway_lab() -> Iterator[Path]:
    """Yield the cluster file of a running lab. Ctrl-C, SIGTERM and SIGHUP leave the block as `SystemExit`."""
    caught: list[int] = []
    interruptible = False

    def on_signal(number: int, _: FrameType | None) -> None:
        nonlocal interruptible
        caught.append(number)
        # Setting up and clearing away must run to their end, or a controller would be left that nobody knows of.
        if interruptible:
            interruptible = False
            raise SystemExit(128 + number)

    before = {number: signal.signal(number, on_signal) for number in ENDING_SIGNALS}
    try:
        with _running_lab() as cluster_file:
            try:
                interruptible = True
                if caught:
                    raise SystemExit(128 + caught[0])
                yield cluster_file
            finally:
                interruptible = False
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _running_lab() -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="workbench-demo-"))
    try:
        cluster_file = write_cluster_file(folder)
        with Client(cluster_file) as client:
            client.up()
        try:
            yield cluster_file
        finally:
            with Client(cluster_file) as client:
                client.down(cancel=True)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
