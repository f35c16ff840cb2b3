import pytest

from tests.sshlab import SshLab, end_marked_processes
from tests.unit.hosts.rig import Rig
from workbench.model.cluster import HostConfig


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    with SshLab(tmp_path / "lab") as lab:
        yield lab


@pytest.fixture
def make_rig(tmp_path):
    rigs = []

    def make(name="here", **fields):
        if "ssh" not in fields:
            fields = {"transport": "local", "work_dir": str(tmp_path / "work"), **fields}
        rigs.append(Rig(HostConfig(name=name, **fields), tmp_path, fields.get("work_dir")))
        return rigs[-1]

    yield make
    for rig in rigs:
        rig.close()
    end_marked_processes("cmdline", f"{tmp_path}/work/")


@pytest.fixture(scope="module", params=["local", "ssh"])
def rig(request, tmp_path_factory):
    """A connected host that the tests of one file share."""
    folder = tmp_path_factory.mktemp("rig")
    if request.param == "local":
        rig = Rig(HostConfig(name="here", transport="local", work_dir=str(folder / "work")), folder, folder / "work")
        yield rig.connect()
        rig.close()
        end_marked_processes("cmdline", f"{folder}/work/")
        return
    with SshLab(folder / "lab") as lab:
        work_dir = lab.add_host("n1").home / ".local/state/workbench/hosts"
        rig = Rig(HostConfig(name="n1", ssh=lab.settings()), lab.private_folder, work_dir)
        yield rig.connect()
        rig.close()
