import subprocess

import pytest

from tests.lab import Outcome


class Commands:
    """A shell in the lab's submit folder, with Slurm's commands first on its PATH."""

    def __init__(self, lab):
        self.lab, self.bin = lab, lab.folder / "slurm-bin"
        assert self.bin.exists() or lab.wb("slurm-commands", self.bin).status == 0
        self.env = lab.env | {"PATH": f"{self.bin}:{lab.env['PATH']}"}

    def __call__(self, line, **options):
        options = {"cwd": self.lab.project, "env": self.env, "input": ""} | options
        done = subprocess.run(["bash", "-c", line], capture_output=True, text=True, timeout=170, **options)
        return Outcome(done.returncode, done.stdout, done.stderr)

    def out(self, line, **options):
        outcome = self(line, **options)
        assert outcome.status == 0, outcome
        return outcome.out.rstrip("\n")


@pytest.fixture
def make_shell():
    return Commands
