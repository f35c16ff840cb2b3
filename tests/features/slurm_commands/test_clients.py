"""Programs that were written for Slurm, with the real packages, on sshd hosts."""

import os
import shutil
from pathlib import Path

import pytest

from tests.lab import until
from workbench.protocol.views import ENDED_STATES
from workbench.slurm_commands.programs import NAMES

pytestmark = pytest.mark.clients

PROGRAMS = Path(__file__).with_name("clients")
PACKAGES = Path(os.environ.get("WORKBENCH_TEST_CLIENTS", "build/clients")).absolute()


@pytest.mark.parametrize(
    "program",
    [
        *(f"{path.name} batch" for path in sorted(PROGRAMS.glob("drive_*.py"))),
        "drive_snakemake.py batch --slurm-status-command squeue",
        "drive_snakemake.py batch --slurm-array-jobs all",
    ],
)
def test_a_client_works_unchanged(make_lab, make_shell, program):
    assert (PACKAGES / "bin/python").exists(), "run `make test-clients`, which installs the packages"
    lab = make_lab(2, ssh=True, shared_disk=True, partitions={"batch": {"default": True}}).up()
    shell, missing = make_shell(lab), lab.folder / "no-slurm"
    missing.mkdir()
    for name in NAMES:  # They stand before any Slurm that this machine has.
        (missing / name).write_text(f"#!/bin/sh\necho {name} >> {missing}/used; exit 127\n")
        (missing / name).chmod(0o755)
        for host in lab.ssh.hosts.values():
            shutil.copy(missing / name, host.python.with_name(name))
    env = shell.env | {"PATH": f"{shell.bin}:{missing}:{PACKAGES}/bin:{lab.env['PATH']}"}
    outcome = shell(f"python {PROGRAMS}/{program}", cwd=lab.scratch, env=env)
    assert outcome.status == 0, outcome.out + outcome.err
    assert not (missing / "used").exists()
    assert lab.client.jobs() and until(lambda: all(job.state in ENDED_STATES for job in lab.client.jobs()))
