"""What a member may ask for."""

import pytest

from tests.lab import until
from workbench import Refused

ROLES = {
    "vision": {"weight": 3, "members": ["ada"]},
    "students": {"max": {"cpus": 1}, "members": ["bob"]},
    "guests": {"weight": 0.5},
    "cy": {"weight": 5},
}


def test_only_an_admin_jumps_the_queue(lab):
    ada, ops = lab.ada, lab.ops
    job = ada.submit(["id", "-un"], hold=True)
    everywhere = {"id": "everywhere", "cmd": "sleep 600", "cpus": 0.1, "instances": "*"}
    for refused in (
        lambda: ada.launch(job.id, on="n1"),
        lambda: ada.exec(["true"]),
        lambda: ada.service_apply(everywhere),
        lambda: ada.call("modify", targets=[str(job.id)], changes={"cpus_milli": 0}),
    ):
        with pytest.raises(Refused, match="Only an admin may"):
            refused()
    ops.launch(job.id, on="n1")
    assert (ada.finish(job).state, ada.log(job.id)) == ("succeeded", "ada\n")
    assert ops.service_apply(everywhere, dry_run=True).starts == ["n1", "n2"]


def test_only_an_admin_lifts_an_admins_hold(lab):
    ada, job = lab.ada, lab.ada.submit(["true"], hold=True, after=lab.ada.submit(["true"], hold=True).id)
    assert "until an admin runs" in lab.ops.hold(job.id)[0].reason
    ada.hold(job.id)
    ada.cancel(job.id)
    ada.retry(job.id)
    with pytest.raises(Refused, match="Only an admin may release job"):
        ada.release(job.id)
    lab.ops.release(job.id)
    ada.hold(job.id)
    assert ada.release(job.id)[0].state == "waiting"


def test_in_fifo_order_no_member_raises_their_priority(lab):
    lab.configure(scheduling={"order": "fifo", "shutdown_time": "1s"})
    job = lab.ada.submit(["true"], hold=True, nice=5)
    for refused in (lambda: lab.ada.submit(["true"], nice=-1), lambda: lab.ada.modify(job.id, nice=-1)):
        with pytest.raises(Refused, match="pass other users' jobs"):
            refused()
    lab.ops.modify(job.id, nice=-5)
    assert lab.ada.modify(job.id, name="still mine")[0].nice == -5


def test_a_members_services_are_bounded_in_all(lab):
    ada = lab.ada
    ada.service_apply({"id": "a", "cmd": "exec sleep 600", "cpus": 3})
    ada.service_apply({"id": "b", "cmd": "exec sleep 600", "cpus": 2, "instances": 0})
    for refused in (
        lambda: ada.service_scale("b", 1),
        lambda: ada.service_apply({"id": "c", "cmd": "true", "cpus": 2}),
        lambda: ada.service_apply({"id": "c", "cmd": "true", "cpus": 0.1, "gpus": 1}),
    ):
        with pytest.raises(Refused, match=r"access.max_services"):
            refused()
    assert lab.ops.service_scale("b", 1).service.user == "ada"


def test_a_booking_has_a_longest_length_however_it_is_asked_for(lab):
    ada = lab.ada
    lease = ada.reserve(at="+1d", **{"for": "2h"})
    job = ada.submit(["true"], at="+2d", time="90m")
    for refused in (
        lambda: ada.reserve(now=True, **{"for": "121m"}),
        lambda: ada.reserve(at="+3d", until="+4d"),
        lambda: ada.lease_extend(lease.id, "1m"),
        lambda: ada.submit(["true"], at="+3d", time="3h"),
        lambda: ada.submit(["true"], deadline="+3d", time="3h"),
        lambda: ada.submit(["true"], now=True),
        lambda: ada.lease_extend(job.lease, "31m"),
        lambda: ada.modify(job.id, time="3h"),
    ):
        with pytest.raises(Refused, match=r"Only an admin may book .*2h.*access.max_booking"):
            refused()
    ada.lease_extend(job.lease, "30m")
    assert lab.ops.lease_extend(lease.id, "1h").end > lease.end
    assert ada.submit(["true"], time="3d", hold=True).time_s == 3 * 86400  # One that waits its turn is no booking.


def test_a_partitions_time_is_no_way_around_the_longest_booking(lab):
    lab.configure(partitions={"long": {"default": True, "max_time": "7d"}, "short": {"default_time": "1h"}})
    with pytest.raises(Refused, match="without a --time of 2h or less"):
        lab.ada.submit(["true"], at="+1d")
    assert lab.ada.submit(["true"], at="+1d", partition="short").time_s == 3600


def test_force_requeues_only_ones_own_jobs(lab):
    lab.ada.until_state(lab.ada.submit(["sleep", "600"], host="n1", cpus=4), "running")
    booking = {"at": "+1h", "for": "1h", "host": "n1", "force": True}
    with pytest.raises(Refused, match="sleep"):
        lab.bob.reserve(**booking)
    assert lab.ada.reserve(**booking).state == "booked"


def test_nobody_invents_a_role_or_takes_one_that_does_not_list_them(lab):
    lab.configure(roles=ROLES)
    ada, bob = lab.ada, lab.bob
    assert [ada.submit(["true"], hold=True, role=each).role for each in (None, "vision", "guests")] == [
        *("ada", "vision", "guests")
    ]
    job = bob.submit(["true"], hold=True)
    assert job.role == "students"
    bob.write("r.sbatch", "#!/bin/sh\n#SBATCH --account=vision\ntrue\n")
    for refused in (
        *(lambda role=role: ada.submit(["true"], role=role) for role in ("invented", "students", "bob", "cy")),
        *(lambda role=role: bob.submit(["true"], role=role) for role in ("invented", "vision", "guests", "bob")),
        lambda: bob.modify(job.id, role="vision"),
        lambda: bob.reserve(now=True, role="vision", **{"for": "1h"}),
        lambda: bob.subscribe("vision"),
        lambda: bob.sbatch("r.sbatch"),
        lambda: bob.service_apply({"id": "s", "cmd": "true", "role": "vision"}),
    ):
        with pytest.raises(Refused, match="may not use the role"):
            refused()
    assert bob.modify(job.id, role="")[0].role == "students"
    assert lab.ops.submit(["true"], hold=True, role="vision").role == "vision"


def test_a_member_stays_under_the_quota_with_every_kind_of_work(lab):
    lab.configure(roles=ROLES)
    bob = lab.bob
    bob.until_state(bob.submit(["sleep", "600"], host="n1"), "running")
    second = bob.submit(["sleep", "600"])
    service = bob.service_apply({"id": "capped", "cmd": "exec sleep 600", "cpus": 1}).service
    assert service.role == "students"
    with pytest.raises(Refused, match="students"):
        bob.reserve(now=True, **{"for": "1h"})
    assert "students" in until(lambda: bob.why(second.id).reason)
    assert (bob.show(second.id).state, bob.service("capped").running) == ("waiting", 0)
