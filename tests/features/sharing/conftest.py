from contextlib import closing

import pytest

from tests.features.sharing.machine import Machine
from tests.features.sharing.sharedlab import SharedLab


@pytest.fixture(scope="package")
def running_lab(tmp_path_factory):
    with closing(Machine(tmp_path_factory.mktemp("shared"))) as machine, closing(SharedLab(machine)) as lab:
        for name in ("n1", "n2"):
            lab.add_host(name)
        lab.keys["hosts"] = [{"name": "n[1-2]", "cpus": 4, "mem": "4G"}]
        lab.up()
        yield lab


@pytest.fixture
def lab(running_lab):
    yield running_lab
    running_lab.reset()
