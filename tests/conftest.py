import signal
from contextlib import ExitStack

import pytest

from tests.lab import Lab

# A suite that was started in the background ignores SIGINT, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Keep every test away from the real cluster file, state folder and SSH agent."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "WORKBENCH_CLUSTER", "SSH_AUTH_SOCK"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture
def make_lab(tmp_path_factory, monkeypatch):
    """Makes a `Lab`, moves into its submit folder, and ends all its processes after the test."""
    with ExitStack() as labs:

        def make(hosts=1, **options):
            lab = labs.enter_context(Lab(tmp_path_factory.mktemp("lab"), hosts, **options))
            monkeypatch.chdir(lab.project)
            return lab

        yield make
