"""Bookings and preemption, on real hosts behind sshd."""

import hashlib
import time
from datetime import UTC, datetime, timedelta

import pytest

from tests.lab import Lab, until
from workbench import Conflict, Refused


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path, {"n1": {"cpus": 1}}, ssh=True) as lab:
        yield lab.up()


def lease_of(lab, lease):
    return next(each for each in lab.client.leases(all=True) if each.id == getattr(lease, "id", lease))


@pytest.mark.slow
def test_a_reservation_suspends_a_counter_which_then_goes_on_from_where_it_stopped(lab):
    tally = lab.scratch / "tally"
    count = f"i=0; until [ -e {lab.scratch}/gate ]; do i=$((i+1)); echo $i >> {tally}; sleep 0.05; done"
    following = lab.spawn("run", "--time", "5s", "--preempt", "suspend", "--", "sh", "-c", count)
    until(tally.exists)
    booked = lab.client.reserve(at="+2s", for_="8s")
    assert "will be suspended" in booked.notes[0]
    assert booked.end - booked.start == timedelta(seconds=8)

    inside = lab.client.submit(f"wc -l < {tally}; sleep 0.3; wc -l < {tally}", in_=booked.id)
    inside = lab.wait(inside)
    before, after = lab.log(inside.id).split()
    assert (inside.state, before) == ("succeeded", after)
    assert booked.start <= inside.started_at < booked.end
    assert lab.client.show(1).state == "suspended"
    assert lab.client.why(1).expected_start == booked.end

    until(lambda: len(tally.read_text().split()) > int(after) + 2)
    lab.open_gate()
    _, said = following.communicate(timeout=60)
    counter, numbers = lab.client.show(1), tally.read_text().split()
    assert counter.state == "succeeded"
    assert counter.ended_at - counter.started_at > timedelta(seconds=counter.time_s)
    assert numbers == [str(number + 1) for number in range(len(numbers))]
    assert "Job 1 will be suspended" in said and "Job 1 is suspended" in said and "Job 1 goes on" in said


def test_a_requeued_job_runs_again_from_the_start(lab):
    job = lab.client.submit(
        '[ $WORKBENCH_ATTEMPT = 2 ] || sleep 60; echo "resumed=$WORKBENCH_RESUMED"', time="1h", preempt="requeue"
    )
    lab.until_state(job, "running")
    booked = lab.client.reserve(now=True, for_="1h", force=True)
    until(lambda: lease_of(lab, booked).state == "active")
    assert lab.client.show(job.id).state == "waiting"

    lab.client.lease_cancel(booked.id)

    assert lab.wait(job).state == "succeeded"
    assert lab.log(job.id) == "resumed=\n"


def test_an_open_ended_job_yields_only_to_force_and_is_spared_if_the_booking_is_cancelled(lab):
    job = lab.until_state(lab.client.submit(lab.gate(), name="week-long"), "running")
    with pytest.raises(Conflict, match=r"job 1 week-long.*no time limit.*--force") as refusal:
        lab.client.reserve(at="+1h", duration="1h")
    assert refusal.value.leases == [job.lease]
    assert len(lab.client.leases()) == 1

    status, out, err = lab.wb("reserve", "--at", "+1h", "--for", "1h", "--force")
    assert status == 0 and "Job 1: week-long will be requeued" in err
    assert lab.wb("lease", "cancel", int(out)).out == f"Lease {int(out)} was cancelled.\n"

    assert lab.client.show(job.id).reason is None
    lab.open_gate()
    assert lab.wait(job).state == "succeeded"
    assert lab.client.tasks(job.id)[0].attempt == 1


def test_extending_a_lease_moves_the_limit_on_the_host_but_not_into_a_booking(lab):
    job = lab.until_state(lab.client.submit("sleep 2.3", time="2s"), "running")
    lab.client.lease_extend(job.lease, "1m")
    booked = lab.client.reserve(at="+10m", until="+20m")
    with pytest.raises(Conflict, match=f"lease {booked.id}"):
        lab.client.lease_extend(job.lease, "1h")

    ended = lab.wait(job)

    assert (ended.state, ended.time_s) == ("succeeded", 62)
    with pytest.raises(Refused, match="has ended"):
        lab.client.lease_extend(job.lease, 60)


@pytest.mark.slow
def test_a_booking_outlives_the_controller_across_its_start_and_its_end(lab):
    booked = lab.client.reserve(at="+2s", for_="14s")
    running, waiting = (lab.client.submit("sleep 60", **{"in": booked.id}) for _ in range(2))
    lab.kill_controller()
    until(lambda: datetime.now(UTC) > booked.start)
    lab.until_state(running, "running")

    lab.kill_controller()
    until(lambda: time.time() > booked.end.timestamp())

    assert lab.wait(running).state == "timed_out"
    assert lab.wait(waiting).reason == f"reservation {booked.id} ended"
    until(lambda: lease_of(lab, booked).state == "done")
    assert not [command for command in lab.processes().values() if "sleep 60" in command]


def test_a_booking_leaves_a_drained_host_or_is_flagged_and_down_cancels_it(tmp_path):
    with Lab(tmp_path, 2, ssh=True) as lab:
        booked = lab.up().client.reserve(at=datetime.now(UTC) + timedelta(hours=1), time=timedelta(hours=1))
        lab.client.drain(*booked.hosts)
        moved = lease_of(lab, booked)
        assert moved.hosts != booked.hosts and (moved.start, moved.at_risk) == (booked.start, False)

        lab.client.drain(*moved.hosts)
        assert lease_of(lab, booked).at_risk
        assert f"at risk: {moved.hosts[0]} is drained" in lab.wb("leases").out

        lab.client.down(cancel=True)
        assert lab.wb("up").status == 0
        assert lease_of(lab, booked).state == "cancelled"


def test_staged_files_reach_the_host_when_the_transfer_segment_begins(tmp_path):
    with Lab(tmp_path, scheduling={"transfer": "unicast", "transfer_bandwidth": 0.01}) as lab:
        (lab.project / "data").write_text("early")
        job = lab.client.submit("cat data", stage=lab.project / "data", time="1m")
        digest = hashlib.sha256(b"early").hexdigest()
        until(lambda: any((lab.folder / "work").rglob(f"content/{digest}")))
        assert lab.client.show(job.id).reason == "copying its files"


def test_a_repeated_reservation_call_books_once(tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.client.client.new_token", lambda: "ab" * 12)
    with Lab(tmp_path) as lab:
        first = lab.client.reserve(at="+1h", for_="1h")
        lab.kill_controller()
        assert lab.client.reserve(at="+1h", for_="1h").id == first.id
        assert len(lab.client.leases()) == 1
