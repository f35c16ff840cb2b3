import pytest

from tests.unit.core.harness import Sim


@pytest.fixture
def cluster():
    """One host, n1, with 4 CPUs and 8G."""
    sim = Sim()
    sim.add_host("n1")
    return sim
