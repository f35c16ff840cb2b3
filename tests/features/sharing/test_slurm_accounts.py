"""A member's job on a real Slurm. The whole lab lives in Slurm's network, since only root could enter that."""

from contextlib import ExitStack, closing

import pytest

from tests.features.sharing.machine import Machine, require_accounts, uid_of
from tests.features.sharing.sharedlab import SharedLab
from tests.features.slurm.cluster import Slurm

pytestmark = pytest.mark.slow


def test_a_members_job_is_submitted_to_slurm_under_their_own_account(tmp_path_factory):
    require_accounts()
    with ExitStack() as stack:
        slurm = stack.enter_context(closing(Slurm()))
        machine = stack.enter_context(closing(Machine(tmp_path_factory.mktemp("campus"), [slurm.folder])))
        slurm.start(within=machine.enter)
        machine.enter = slurm.enter
        lab = stack.enter_context(closing(SharedLab(machine)))
        lab.add_host("login", shares_homes=True, environment=f"SLURM_CONF={slurm.folder}/slurm.conf")
        campus = {"default": True, "slurm": {"login": "login", "poll": "1s"}}
        lab.keys |= {"hosts": [{"name": "n1", "transport": "simulated"}], "partitions": {"campus": campus}}
        lab.keys["shared_disk"] = True
        lab.up()
        ada = lab.ada

        ada.write("a.sbatch", f"#!/bin/sh\n#SBATCH -o out.txt\nid -un\n{lab.gate('end')}\n")
        job = ada.until_state(ada.sbatch("a.sbatch"), "running")
        assert slurm.ask("squeue", "-h", "-o", "%u") == "ada"
        refused = lab.dee.wb("submit", "--", "true")
        assert refused.status == 1 and "campus refused the login as dee" in refused.err, refused
        lab.kill_controller()
        lab.keeper.up()
        lab.open_gate("end")
        assert ada.finish(job).state == "succeeded"
        output = ada.project / "out.txt"
        assert (output.read_text(), output.stat().st_uid) == ("ada\n", uid_of("ada"))
        assert slurm.ask("squeue", "-h", "--states=all", "-o", "%u") == "ada"
