"""Real PyTorch launchers on sshd hosts that share no disk. `make test-training` runs these."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.lab import until

pytestmark = [pytest.mark.training, pytest.mark.timeout(600)]
SAMPLE = Path(__file__).parents[3] / "sample_clusters/torchrun/train.py"
LIGHTNING = """
import lightning, torch

class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
    def training_step(self, batch):
        return self.layer(batch).square().mean()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)
    def on_train_end(self):
        print(f"rank {self.global_rank} of {self.trainer.world_size}")

trainer = lightning.Trainer(
    accelerator="cpu", devices=2, num_nodes=2, strategy="ddp", max_epochs=1, logger=False, enable_progress_bar=False
)
trainer.fit(Line(), torch.utils.data.DataLoader(torch.randn(16, 1)))
"""


@pytest.fixture
def torch_bin():
    return Path(os.environ["WORKBENCH_TEST_TORCH"]).absolute() / "bin"


@pytest.fixture
def lab(make_lab, torch_bin):
    lab = make_lab({name: {"gpus": 2, "gpu_mem": "1G"} for name in ("n1", "n2")}, ssh=True)
    for host in lab.ssh.hosts.values():
        (host.home / ".profile").write_text(f'PATH="{torch_bin}:$PATH"\n')
    return lab


def ranks_in(text):
    return sorted(set(re.findall(r"rank (\d) of (\d)", text)))


def test_bare_torchrun_forms_one_world_streams_and_returns_its_checkpoint(lab, torch_bin):
    shutil.copy(SAMPLE, lab.project)
    command = ("torchrun", "--nproc-per-node", 2, "train.py", "--save-when", lab.scratch / "gate")
    run, seen = lab.spawn("run", "--nodes", 2, "--cpus", 2, "--collect", "out/*", "--", *command), ""
    while seen.count("epoch 5") < 4:  # No rank can end before the gate opens, so these lines came live.
        seen += (line := run.stdout.readline())
        assert line, run.stderr.read()
    lab.open_gate()

    assert run.wait(120) == 0
    assert ranks_in(seen) == [(str(rank), "4") for rank in range(4)]
    [checkpoint] = lab.project.rglob("model.pt")
    read = f"import torch; print(round(torch.load('{checkpoint}')['weight'].item(), 2))"
    assert subprocess.check_output([torch_bin / "python", "-c", read], text=True) == "3.0\n"


def test_lightning_starts_a_process_for_each_of_two_devices(lab):
    (lab.project / "fit.py").write_text(LIGHTNING)
    outcome = lab.wb("run", "--nodes", 2, "--gpus", 2, "--", "python", "fit.py")
    assert (outcome.status, ranks_in(outcome.out)) == (0, [(str(rank), "4") for rank in range(4)]), outcome.err


def test_lightning_under_srun_meets_at_the_listed_host_and_goes_on_after_requeueing_itself(lab):
    fit = LIGHTNING.replace("max_epochs=1", "max_epochs=1 if restarted else -1").replace(
        "    def on_train_end(self):",
        "    def on_train_batch_end(self, *_):\n        print('training')\n        time.sleep(0 if restarted else 99)\n"
        "    def on_train_end(self):",
    )
    (lab.project / "fit.py").write_text(f"import os, time\nrestarted = 'SLURM_RESTART_COUNT' in os.environ\n{fit}")
    job = lab.client.sbatch(wrap="unset MASTER_ADDR MASTER_PORT; srun python fit.py", nodes=2, ntasks_per_node=2)
    lab.until_state(job, "running")
    until(
        lambda: lab.log(f"{job.id}.0").count("training") == 4, 200
    )  # Lightning hangs if ranks save at different steps.
    assert lab.wb("scancel", "--signal=USR1", job.id).status == 0
    assert lab.client.wait(job.id, timeout=120).state == "succeeded", lab.log(f"{job.id}.0")
    assert (lab.client.tasks(job.id)[0].attempt, len(ranks_in(lab.log(f"{job.id}.0")))) == (2, 4)
