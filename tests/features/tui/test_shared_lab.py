"""The TUI of a member who is no admin."""

import grp
import os
import pwd
import re
import socket
import subprocess
import tempfile

import pytest

from tests.features.tui.driver import asynchronous, open_tui
from workbench import Client, Refused
from workbench.protocol import shared_socket, signposts
from workbench.tui import commands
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
        monkeypatch.setattr(shared_socket, "is_guest", lambda cluster: True)
        monkeypatch.setattr(shared_socket, "connect_as_guest", connect_as_member)
        yield lab
    assert has_signpost(lab)
    lab.close()
    assert not has_signpost(lab)


def has_signpost(lab):
    return any(each.state_dir == str(lab.state_dir) for _, _, each in signposts._signposts())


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


@asynchronous
async def test_a_member_is_refused_at_once_what_is_for_admins_or_belongs_to_another(lab):
    lab.client.reserve(now=True, for_="1h", host="n1", cpus=0.1, name="kept")
    lab.client.service_apply({"id": "web", "cmd": "sleep 1", "cpus": 0.1, "instances": 0})
    lab.client.submit(["true"], hold=True, name="homed", workdir="/srv/theirs")
    only_admins, theirs = "Only an admin may .*Ask root", " belongs to root. Ask them"
    refusals = [
        ("Hosts", "n1", "▌ n1 +● up", ["d"], only_admins),
        ("Offers", None, "Free now.*\n.*\n.*▌ n1", ["l"], only_admins),
        ("Policy", None, "template ── admins only", ["e", "ctrl+r", "ctrl+s", "ctrl+o"], only_admins),
        ("Leases", 2, "▌ +2 +kept", ["x", "e", "i", "c"], "Lease 2" + theirs),
        ("Services", None, "▌ /?web", ["x", "r", "c"], "The service /?web" + theirs),
        ("Jobs", 1, "▌ +1 +theirs", ["x", "m", "C"], "Job 1" + theirs),
    ]
    async with open_tui(lab, (80, 24)) as tui:
        said = []
        tui.app.toast = lambda message, severity: said.append(message)
        tui.burst("3", "t")
        await tui.see("kept")
        for view, row, shown, keys, reason in refusals:
            tui.app.show_row(view, row)
            await tui.see(shown)
            assert not {command.name for command in commands.actions(tui.app)} & {"drain", "launch", "edit", "try"}
            said.clear()
            tui.burst(*keys)
            await tui.until(lambda keys=keys: len(said) == len(keys), f"refusals in {view}")
            assert all(re.match(reason, message) for message in said) and len(tui.app.screen_stack) == 1

        said.clear()
        tui.burst("enter")
        await tui.see(r"▌ +1\.0")
        tui.burst("x", "escape", "slash", *"homed", "enter", "c")
        await tui.see("New job like")
        assert said == ["Job 1 belongs to root. Ask them, or an admin: root."]
        assert not tui.app.screen.form["workdir"]


@asynchronous
async def test_a_member_gets_toasts_only_for_their_own_work(lab):
    async with open_tui(lab) as tui:
        await tui.see("theirs")
        lab.wait(lab.client.submit("exit 7"))
        with Client(lab.cluster_file) as member:
            member.submit("exit 9")
        await tui.see(r"✗ Task 3\.0: .*exit 9")
        assert len(tui.app._notifications) == 1


def test_nobody_in_a_shared_lab_may_go_by_another_name(lab):
    with Client(lab.cluster_file) as member:
        for client in (member, lab.client):
            client._connection.alias = "root"
            with pytest.raises(Refused, match="the name of their account"):
                client.cancel(1)
    lab.client._connection.alias = None
    assert lab.client.show(1).state == "running"
