"""The TUI of a member who is no admin."""

import grp
import os
import pwd
import socket
import subprocess
import tempfile

import pytest

from tests.tui.driver import asynchronous, open_tui
from workbench import Client
from workbench.api import sharing
from workbench.tui.details.log import LogTab


@pytest.fixture
def lab(make_lab, monkeypatch):
    """Root's job runs in it. Every later connection is made by `nobody`, as far as the kernel can tell."""
    if os.getuid():
        pytest.skip("acting as another user needs root")
    member = pwd.getpwnam("nobody")

    def connect_as_member(cluster):
        sock = socket.socket(socket.AF_UNIX)
        subprocess.run(["true"], user=member.pw_uid, preexec_fn=lambda: sock.connect(cluster.access.socket), check=True)
        return sock

    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        access = {"group": grp.getgrgid(member.pw_gid).gr_name, "run_as": "controller", "socket": f"{folder}/lab.sock"}
        lab = make_lab(1, access=access)
        lab.until_state(lab.client.submit(f"echo private; {lab.gate()}", name="theirs"), "running")
        monkeypatch.setattr(sharing, "is_guest", lambda cluster: True)
        monkeypatch.setattr(sharing, "connect_as_guest", connect_as_member)
        yield lab


@asynchronous
async def test_another_users_log_is_asked_for_once_and_its_refusal_raises_no_toast(lab):
    async with open_tui(lab) as tui:
        await tui.see("│ Job 1 belongs to root. Ask them", "not shown")
        assert tui.app.query_one("JobsView").query_one(LogTab)._reader is None
        assert "private" not in tui.text and "USER" not in tui.text and not tui.app._notifications

        with Client(lab.cluster_file) as member:
            member.submit(["echo", "my own"], name="mine")
        await tui.see("USER", "mine +✓ succeeded .* nobody ", "theirs +● running .* root ")
        tui.burst("G")
        await tui.see("│ my own")
        assert not tui.app._notifications
