import pytest

from tests.features.slurm.cluster import Slurm
from tests.lab import Lab


@pytest.fixture(scope="module")
def slurm():
    cluster = Slurm()
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.close()


def with_campus(lab, slurm):
    slurm.install_commands(lab.ssh.add_host("login"), lab.scratch)
    campus = {"slurm": {"login": "login", "partition": "main", "poll": "1s"}}
    lab.rewrite(partitions={"lab": {"hosts": ["n1"], "default": True}, "campus": campus})
    return lab


@pytest.fixture(scope="module")
def common_lab(slurm, tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab"), ssh=True) as lab:
        yield with_campus(lab, slurm)


@pytest.fixture
def lab(request, slurm, make_lab, monkeypatch):
    """Tests share one, which is quicker, unless they ask for `fresh`."""
    is_fresh = "fresh" in request.fixturenames
    lab = with_campus(make_lab(1, ssh=True), slurm) if is_fresh else request.getfixturevalue("common_lab")
    monkeypatch.chdir(lab.project)
    yield lab
    slurm.ask("scancel", "--me")


@pytest.fixture
def fresh():
    """For tests that count from zero, or that break something."""
