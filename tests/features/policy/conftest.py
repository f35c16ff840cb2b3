import pytest

from tests.lab import Lab

PARTITIONS = {"batch": {"default": True, "max_time": "24h"}, "short": {"max_time": "1h"}, "gpu": {"max_time": "48h"}}


@pytest.fixture(scope="module")
def shared_lab(tmp_path_factory):
    hosts = {"n1": {"cpus": 8, "mem": 32000, "gpus": 2}}
    with Lab(tmp_path_factory.mktemp("lab"), hosts, partitions=PARTITIONS) as lab:
        yield lab.up()


@pytest.fixture
def lab(shared_lab, monkeypatch):
    """One controller for a whole file. Each test applies its own policy, and its jobs are cancelled after it."""
    monkeypatch.chdir(shared_lab.project)
    yield shared_lab
    client = shared_lab.client
    if live := [job.id for job in client.jobs() if job.ended_at is None]:
        client.cancel(*live)
        for job in live:
            shared_lab.wait(job)
    if booked := [lease.id for lease in client.leases() if lease.state == "booked"]:
        client.lease_cancel(*booked)
