import shutil
import signal
from contextlib import ExitStack

import pytest

from tests.lab import Lab, until
from workbench.protocol.views import ENDED_STATES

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


@pytest.fixture(scope="session")
def _common_lab(tmp_path_factory, private_home):
    with Lab(tmp_path_factory.mktemp("lab"), 2, ssh=True) as lab:
        yield lab.up()


@pytest.fixture
def common_lab(_common_lab, monkeypatch):
    """Two idle sshd hosts and an empty submit folder, for tests that change neither the hosts nor the cluster file."""
    lab = _common_lab
    monkeypatch.chdir(lab.project)
    yield lab
    if live := [job.id for job in lab.client.jobs() if job.state not in ENDED_STATES]:
        lab.client.cancel(*live)
    lab.client.undrain("n1", "n2")
    until(lambda: lab.client.status().tasks_running == 0)
    for folder in (lab.project, lab.scratch):
        shutil.rmtree(folder)
        folder.mkdir()


@pytest.fixture
def make_lab(tmp_path_factory, monkeypatch):
    """Makes a `Lab`, moves into its submit folder, and ends all its processes after the test."""
    with ExitStack() as labs:

        def make(hosts=1, **options):
            lab = labs.enter_context(Lab(tmp_path_factory.mktemp("lab"), hosts, **options))
            monkeypatch.chdir(lab.project)
            return lab

        yield make
