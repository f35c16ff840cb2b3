"""A first run over SSH. CI repeats this file on the oldest and the newest Python."""

import subprocess
import sys


def test_a_staged_script_runs_on_a_host_with_this_python(make_lab):
    lab = make_lab(ssh=True)
    (lab.project / "fit.py").write_text("print('fitted'); open('model', 'w').write('weights')")
    assert lab.wb("run", "--collect", "model", "--", "python3", "fit.py")[:2] == (0, "fitted\n")
    assert (lab.project / "model").read_text() == "weights"


def test_the_runner_is_packed_alike_in_every_process():
    """Otherwise each start of the controller would upload it again."""
    code = "from workbench.hosts.handshake import runner_archive; print(runner_archive()[0])"
    assert len({subprocess.check_output([sys.executable, "-c", code]) for _ in range(3)}) == 1
