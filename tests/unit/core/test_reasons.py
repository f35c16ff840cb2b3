import msgspec
import pytest

from tests.unit.core.harness import Sim
from workbench.core.scheduler import explain
from workbench.model.job import Task
from workbench.protocol import views


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("lost: its host restarted", "lost"),
        ("task 4.2: exit 3", "exit"),
        ("attempt 1 failed (lost: its host restarted)", "retrying"),
        ("rank 1: exit 1", "rank_failed"),
        ("lease 3 was cancelled by ada", "cancelled"),
        ("its booking was missed: at risk: n1 is drained", "missed"),
        ("job 3, which it had to follow, did not succeed", "dependency_failed"),
        ("reached its time limit of 1h", "time_limit"),
        ("Slurm cancelled it", "other"),
    ],
)
def test_what_release_0_1_stored_or_sent_gets_its_code_when_read(text, code):
    record = {"id": "1.0", "job": 1, "index": 0, "attempt": 1, "state": "failed", "reason": text}
    assert [msgspec.convert(record, kind).reason_code for kind in (Task, views.Task)] == [code, code]


def test_a_code_outlives_a_restart_whatever_the_words():
    sim = Sim()
    sim.add_host("n1")
    job = sim.submit(array="0-1")
    sim.finish(job, 0, exit_code=139)
    sim.restart()
    assert sim.jobs[job].reason_code == "signal"


def test_a_declined_offer_has_the_code_that_why_gives(cluster):
    cluster.submit(mem_mb=8000)
    waiting = cluster.submit(mem_mb=4096)
    [lease] = cluster.state.job_leases[waiting].values()
    offer = cluster.ledger.offers.recent[-1]
    assert (offer.state, offer.reason_code) == ("declined", "resources")
    assert explain.obstacles(cluster.ledger, lease) == {offer.why: ["n1"]}
