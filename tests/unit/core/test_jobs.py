import pytest

from tests.unit.core.harness import Sim
from workbench.core.jobs import host_events
from workbench.core.jobs.task_reports import on_task_reported
from workbench.core.scheduler import explain
from workbench.model.cluster import HostConfig, Partition
from workbench.model.effects import TaskReported
from workbench.model.errors import Refused


def waiting_lease(cluster, job):
    return cluster.ledger.leases[cluster.jobs[job].next_lease]


def test_a_job_declines_an_offer_that_is_too_small_and_accepts_the_next(cluster):
    first = cluster.submit(mem_mb=6144)
    second = cluster.submit(mem_mb=4096)
    assert explain.obstacles(cluster.ledger, waiting_lease(cluster, second)) == {
        ("resources", "waiting for 4G of memory"): ["n1"]
    }

    cluster.finish(first)

    assert cluster.running(second) == [0]
    assert [(offer.job, offer.state, offer.free.mem_mb, offer.reason) for offer in cluster.ledger.offers.recent] == [
        (first, "accepted", 8192, None),
        (second, "declined", 2048, "waiting for 4G of memory"),
        (second, "accepted", 8192, None),
    ]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"cpus": 5}, "no host has 5 CPUs; the largest, n1, has 4 CPUs and 8G of memory"),
        ({"mem_mb": 9000}, "no host has 9000M of memory"),
        ({"gpus": 1}, "no host has 1 GPU"),
        ({"nodes": 2}, "it needs 2 nodes"),
        ({"hosts": ("n11",)}, "Did you mean n1"),
        ({"partition": "gpu"}, "no partition 'gpu'"),
        ({"after": Sim.after(9)}, "no job 9"),
    ],
)
def test_what_could_never_run_is_refused_and_takes_no_id(cluster, fields, words):
    with pytest.raises(Refused, match=words):
        cluster.submit(**fields)
    assert cluster.submit() == 1


def test_a_host_that_was_never_measured_might_fit_anything(cluster):
    cluster.configure(hosts=(*cluster.cluster.hosts, HostConfig(name="n2")))
    assert cluster.state_of(cluster.submit(cpus=64)) == "waiting"


def test_an_array_is_one_queue_entry_and_keeps_to_its_throttle(cluster):
    job = cluster.submit(array="0-99999%2")
    assert cluster.running(job) == [0, 1] and len(cluster.ledger.leases) == 2
    cluster.finish(job, 0)
    assert cluster.running(job) == [1, 2]
    assert cluster.jobs[job].counts == {"succeeded": 1, "running": 2, "waiting": 99997}


def test_a_failed_task_runs_again_as_often_as_asked(cluster):
    job = cluster.submit(retries=1)
    cluster.finish(job, exit_code=3)
    assert cluster.tasks[job, 0].attempt == 2
    cluster.finish(job, exit_code=4)
    assert (cluster.state_of(job), cluster.jobs[job].exit_code, cluster.jobs[job].reason) == ("failed", 4, "exit 4")


def test_a_time_limit_is_not_retried(cluster):
    job = cluster.submit(time_s=60, retries=3)
    cluster.run_until(60)
    assert (cluster.state_of(job), cluster.tasks[job, 0].attempt) == ("timed_out", 1)


def test_a_failure_cancels_a_long_chain_and_a_retry_revives_it(cluster):
    chain = [cluster.submit()]
    for _ in range(30):
        chain.append(cluster.submit(after=cluster.after(chain[-1])))
    cluster.finish(chain[0], exit_code=1)
    assert {cluster.state_of(job) for job in chain[1:]} == {"cancelled"}

    cluster.retry(chain[0])
    cluster.retry(chain[1])
    assert cluster.state_of(chain[1]) == "waiting"
    cluster.finish(chain[0])
    assert cluster.running(chain[1]) == [0]


def test_a_lower_nice_goes_first_even_past_a_booking(cluster):
    running, patient, urgent = cluster.submit(cpus=4), cluster.submit(cpus=4, nice=10), cluster.submit(cpus=4)
    cluster.finish(running)
    assert (cluster.state_of(urgent), cluster.state_of(patient)) == ("running", "waiting")


def test_an_exclusive_job_waits_for_an_empty_host_and_keeps_it(cluster):
    small, whole = cluster.submit(), cluster.submit(exclusive=True)
    assert cluster.state_of(whole) == "waiting"
    cluster.finish(small)
    assert cluster.state_of(cluster.submit(cpus=0.1)) == "waiting"
    assert cluster.state_of(whole) == "running"


def test_holding_an_array_lets_what_runs_go_on(cluster):
    job = cluster.submit(array="0-9", cpus=2)
    cluster.hold(job)
    cluster.finish(job, 0)
    assert cluster.running(job) == [1]
    cluster.hold(job, False)
    assert cluster.running(job) == [1, 2]


def test_single_tasks_can_be_cancelled_and_retried(cluster):
    job = cluster.submit(array="0-3", cpus=4)
    cluster.cancel(job, 2)
    cluster.cancel(job, 0)
    cluster.finish(job, 1)
    cluster.finish(job, 3)
    assert cluster.jobs[job].counts == {"cancelled": 2, "succeeded": 2}
    cluster.retry(job)
    cluster.finish(job, 0)
    cluster.finish(job, 2)
    assert (cluster.state_of(job), cluster.jobs[job].exit_code) == ("succeeded", 0)


def test_resources_stay_taken_until_the_host_confirms_that_the_task_is_gone(cluster):
    cluster.slow = True
    first, second = cluster.submit(cpus=4), cluster.submit(cpus=4)
    cluster.cancel(first)
    cluster.run_until(100)
    assert (cluster.state_of(first), cluster.state_of(second)) == ("stopping", "waiting")
    cluster.obey()
    assert (cluster.state_of(first), cluster.state_of(second)) == ("cancelled", "running")


def test_a_task_on_a_silent_host_is_not_started_elsewhere(cluster):
    job = cluster.submit(time_s=60, retries=5)
    cluster.add_host("n2")
    cluster.cut("n1")
    cluster.run_until(30)
    cluster.finish(job)
    cluster.run_until(1000)
    assert cluster.tasks[job, 0].hosts == ["n1"] and cluster.state_of(job) == "running"
    cluster.reconnect("n1")
    assert cluster.state_of(job) == "succeeded"


def test_a_launch_that_never_arrived_is_sent_again_as_the_same_attempt(cluster):
    cluster.silent.add("n1")
    job = cluster.submit()
    cluster.restart()
    cluster.reconnect("n1")
    assert cluster.running(job) == [0] and cluster.tasks[job, 0].attempt == 1


def test_a_running_task_that_its_host_has_forgotten_is_lost_and_not_sent_again(cluster):
    job = cluster.submit()
    cluster.attempts.clear()
    cluster.reconnect("n1")
    assert cluster.state_of(job) == "failed" and "lost" in cluster.jobs[job].reason


def test_an_old_report_changes_nothing(cluster):
    job = cluster.submit(retries=1)
    cluster.finish(job, exit_code=1)
    on_task_reported(cluster.state, job, 0, TaskReported(attempt=1, state="ended", exit_code=1))
    cluster.decide()
    assert cluster.state_of(job) == "running"


def test_a_removed_host_stays_until_its_work_has_ended(cluster):
    job = cluster.submit()
    cluster.configure(hosts=())
    cluster.decide()
    assert "n1" in cluster.state.hosts
    cluster.finish(job)
    assert not cluster.state.hosts


def test_a_drained_host_takes_nothing_new(cluster):
    cluster.drain("n1")
    job = cluster.submit()
    assert explain.waiting_reason(cluster.ledger, waiting_lease(cluster, job)) == (
        "host_unavailable",
        "host is draining",
    )
    host_events.set_drained(cluster.state, "n1", None, "ops")
    cluster.decide()
    assert cluster.running(job) == [0]


def test_a_partition_sets_the_hosts_and_the_time():
    cluster = Sim(partitions={"short": Partition(hosts=("n2",), default=True, max_time_s=600)})
    cluster.add_host("n1")
    cluster.add_host("n2")
    job = cluster.submit()
    assert (cluster.hosts_of(job), cluster.jobs[job].time_s) == ({"n2": 1}, 600)
    with pytest.raises(Refused, match="allows 10m at most"):
        cluster.submit(time_s=601)


def test_devices_are_handed_out_singly_and_a_claim_across_hosts_is_whole():
    cluster = Sim()
    cluster.add_host("n1", gpus=2)
    cluster.add_host("n2", gpus=1)
    single = cluster.submit(gpus=1, hosts=("n2",))
    pair = cluster.submit(gpus=1, nodes=2)
    assert cluster.running(pair) == []
    cluster.finish(single)
    assert sorted(share.id for slot in cluster.lease_of(pair).slots for share in slot.gpus) == ["n1-gpu0", "n2-gpu0"]
