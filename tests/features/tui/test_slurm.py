"""A lab with a partition on a real Slurm."""

import contextlib

import pytest

from tests.features.slurm.cluster import Slurm
from tests.features.tui.driver import asynchronous, open_tui

pytestmark = pytest.mark.slow


@asynchronous
async def test_both_partitions_share_one_list_and_slurms_nodes_are_marked(make_lab):
    with contextlib.closing(Slurm()) as slurm:
        slurm.start()
        lab = make_lab({"n1": {"transport": "local"}}, ssh=True)
        slurm.install_commands(lab.ssh.add_host("login"), lab.scratch)
        campus = {"slurm": {"login": "login", "partition": "main", "poll": "1s"}}
        lab.rewrite(partitions={"lab": {"hosts": ["n1"], "default": True}, "campus": campus})
        lab.client.submit(lab.gate(), name="here")
        lab.client.submit(f"echo on $SLURMD_NODENAME; {lab.gate()}", name="there", partition="campus")
        async with open_tui(lab) as tui:
            await tui.see("PARTITION", "here +● running .* lab +1 ", "▌ +2 +there +● running .* campus ", "│ on node1")
            tui.burst("1")
            await tui.see("campus slurm .*login node", r"node1 slurm +● up .* 1/4 .* -/3\.9G", "node2 slurm .*idle")
            tui.burst("g", "j")
            await tui.see("▌ n1 +● up", "d drain")
            tui.burst("G")
            await tui.see("Kind +Slurm's")
            await tui.lose_sight_of("d drain|b book|c shell")
            tui.burst("4")
            await tui.see("▌ +2 +there")
            tui.burst("x")
            await tui.see("Cancel 1 job")
            tui.burst("y")
            await tui.see("there +⊘ cancelled", "here +● running")
        assert slurm.ask("squeue", "-h", "-t", "running") == ""
