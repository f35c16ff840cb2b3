"""A member who works from a laptop, and an admin who does not run the controller."""

import re
import sys

from tests.sshlab import make_key


def test_a_member_with_connect_is_themselves_and_gets_their_output(lab):
    ada, home = lab.ada, lab.machine.home("ada")
    lab.add_host("head", shares_homes=True)
    port = re.search(r"127\.0\.0\.1:(\d+)", (lab.folder / "head.conf").read_text())[1]
    with (home / ".ssh/authorized_keys").open("a") as file:
        file.write(make_key(lab.folder / "laptop_key") + "\n")
    ada.write("key", (lab.folder / "laptop_key").read_text()).chmod(0o600)
    ada.write("known", (lab.machine.home("keeper") / ".ssh/known_hosts").read_text())
    env = {
        "WORKBENCH_CONNECT": f"ada@127.0.0.1:{port}",
        "WORKBENCH_SSH_OPTIONS": "-F none -i key -o UserKnownHostsFile=known",
        "WORKBENCH_REMOTE_PROGRAM": f"PYTHONPATH={ada._env['PYTHONPATH']} {sys.executable} -m workbench",
    }
    ended = ada.wb("-c", lab.cluster_file, "sbatch", "-W", "-o", "remote.out", "--wrap", "id -un", env=env)
    assert ended.status == 0, ended.err
    assert (ada.project / "remote.out").read_text() == "ada\n"
    assert "Only an admin" in ada.wb("-c", lab.cluster_file, "drain", "n1", env=env).err


def test_an_admin_cannot_install_the_controller_under_their_own_account(lab):
    assert "Only keeper can start" in lab.ops.wb("up", "--install").err
