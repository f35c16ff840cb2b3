import pytest

from tests.lab import Lab, until


@pytest.fixture(scope="module")
def shared_lab(tmp_path_factory):
    hosts = {"n1": {"gpus": 1, "cpus": 4}}
    with Lab(tmp_path_factory.mktemp("inside"), hosts, ssh=True) as lab:
        yield lab.up()


@pytest.fixture
def lab(shared_lab, monkeypatch):
    monkeypatch.chdir(shared_lab.project)
    yield shared_lab
    live = [job.id for job in shared_lab.client.jobs() if not job.ended_at]
    for job in live:
        shared_lab.client.cancel(job)
    until(lambda: all(job.ended_at for job in shared_lab.client.jobs()))
