"""The TUI through `--connect`, and a real sshd."""

import shlex
import sys

from tests.features.tui.driver import asynchronous, open_tui
from tests.sshlab import SshLab


@asynchronous
async def test_the_banner_tells_a_broken_link_from_a_controller_that_is_gone(make_lab, tmp_path, monkeypatch):
    lab = make_lab({"n1": {"transport": "simulated"}})
    lab.client.up()
    with SshLab(tmp_path / "ssh") as ssh:
        head = ssh.add_host("head")
        monkeypatch.setenv("WORKBENCH_CONNECT", "head")
        monkeypatch.setenv("WORKBENCH_SSH_OPTIONS", shlex.join(["-F", str(ssh.ssh_config)]))
        monkeypatch.setenv("WORKBENCH_REMOTE_PROGRAM", shlex.join([sys.executable, "-m", "workbench"]))
        async with open_tui(lab, (120, 24)) as tui:
            lab.client.down()
            await tui.see("The controller on head is gone", "U starts it")
            head.stop()
            await tui.see("The connection to head broke", "refused", "✗ stale")
            assert "gone" not in tui.text and "start the controller" not in tui.text
