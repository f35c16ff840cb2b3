"""Controllers are detached, so only these fixtures stand between a TUI test and a leaked one."""

import subprocess
import sys
import threading
from pathlib import Path

import pytest

from workbench import Client
from workbench.model.errors import Unavailable

REAPER = """
import sys
from tests.sshlab import end_marked_processes
for folder in sys.stdin.read().splitlines():
    for part in ("cmdline", "environ"):
        end_marked_processes(part, folder + "/")
"""


@pytest.fixture(scope="session")
def reaper():
    """Ends the processes of every lab that it is told of when pytest ends, even by SIGKILL."""
    options = {"stdin": subprocess.PIPE, "text": True, "start_new_session": True, "cwd": Path(__file__).parents[3]}
    with subprocess.Popen([sys.executable, "-c", REAPER], **options) as process:
        yield process.stdin


@pytest.fixture
def make_lab(make_lab, reaper, monkeypatch):
    """The TUI starts the controller on a thread, which must not do so after the lab is cleared."""
    starting, over, up = threading.Lock(), threading.Event(), Client.up

    def up_unless_over(client, *arguments, **keywords):
        with starting:
            if over.is_set():
                raise Unavailable("The test is over.")
            return up(client, *arguments, **keywords)

    def make(*arguments, **options):
        lab = make_lab(*arguments, **options)
        print(lab.folder, file=reaper, flush=True)
        return lab

    monkeypatch.setattr(Client, "up", up_unless_over)
    yield make
    with starting:
        over.set()
