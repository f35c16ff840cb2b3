"""How much of the calendar, the queue and the controller's disk one member may take."""

import os

import pytest

from tests.features.sharing.sharedlab import ACCESS
from tests.lab import until
from workbench import Refused


def test_bookings_are_bounded_ahead_and_in_all_by_every_way_of_booking(lab):
    lab.configure(access=ACCESS | {"booking_horizon": "3d", "max_booked": "3h"})
    ada = lab.ada
    for far in (
        lambda: ada.reserve(at="+4d", for_="10m"),
        lambda: ada.submit(["true"], at="+4d", time="10m"),
        lambda: ada.reserve(at="+1h", for_="10m", repeat="weekly", count=2),
    ):
        with pytest.raises(Refused, match=r"`access.booking_horizon` is 3d, and this would start in [47]d|3d23h"):
            far()
    both = ada.reserve(at="+1d", for_="1h", nodes=2)
    job = ada.submit(["true"], at="+2d", time="30m")
    counted = rf"max_booked` is 3h of host time.*2h30m that ada has booked \(lease {both.id} with 2h, lease {job.lease}"
    for more in (
        lambda: ada.reserve(at="+5h", for_="31m"),
        lambda: ada.reserve(at="+5h", until="+6h"),
        lambda: ada.reserve(at="+5h", for_="20m", repeat="daily", count=2),
        lambda: ada.submit(["true"], deadline="+5h", time="31m"),
        lambda: ada.lease_extend(both.id, "16m"),
        lambda: ada.modify(job.id, time="61m"),
    ):
        with pytest.raises(Refused, match=counted):
            more()
    ada.lease_extend(both.id, "15m")
    lab.bob.reserve(at="+5h", for_="2h")
    lab.ops.reserve(at="+40d", for_="9h")
    ada.lease_cancel(both.id)
    assert ada.reserve(at="+9h", for_="2h").state == "booked"


def test_a_members_queue_is_bounded_and_only_an_admin_cancels_all_of_it(lab):
    lab.configure(access=ACCESS | {"max_waiting": 2})
    ada = lab.ada
    ended = ada.submit(["true"], hold=True)
    ada.cancel(ended.id)
    waiting = [ada.submit(["true"], hold=True, array="0-99").id, ada.submit(["true"], hold=True).id]
    for more in (lambda: ada.submit(["true"]), lambda: ada.retry(ended.id)):
        with pytest.raises(Refused, match=rf"max_waiting` is 2 jobs, and ada has 2 .*\({waiting[0]}, {waiting[1]}\)"):
            more()
    own = lab.bob.submit(["true"], hold=True)
    assert [job.id for job in lab.bob.jobs(mine=True, state="held")] == [own.id]
    with pytest.raises(Refused, match="belongs to ada"):
        lab.bob.cancel(user="ada")
    assert [job.id for job in lab.ops.cancel(user="ada")] == waiting
    assert lab.bob.show(own.id).state == "held"


def test_staged_files_are_bounded_until_they_are_cleared(lab):
    lab.configure(access=ACCESS | {"max_staged": "2M"})
    bob = lab.bob
    lab.keeper.gc(older_than=0)

    def submit(name, size):
        bob.write(name, "").write_bytes(os.urandom(size))
        try:
            return bob.submit(["true"], stage=name, hold=True)
        finally:
            (bob.project / name).unlink()

    with pytest.raises(Refused, match="max_staged` is 2M, and this would stage 3"):
        submit("huge", 3 << 20)
    first = submit("first", 3 << 19)
    with pytest.raises(Refused, match="max_staged` is 2M, and this would take bob over it"):
        submit("second", 3 << 19)
    bob.cancel(first.id, submit("small", 1000).id)
    lab.keeper.gc(older_than=0)
    assert submit("second", 3 << 19).state == "held"


def test_the_star_role_caps_each_member_apart_and_is_no_role_itself(lab):
    lab.configure(roles={"*": {"max": {"cpus": 1}}, "bob": {"weight": 2}})
    jobs = [user.submit(["sleep", "600"], array="0-1") for user in (lab.ada, lab.bob, lab.ops)]
    until(lambda: [lab.ops.show(job.id).counts.get("running") for job in jobs] == [1, 2, 1])
    assert "role ada may hold 1 CPU at most" in lab.ada.why(jobs[0].id).reason
    with pytest.raises(Refused, match="may not use the role"):
        lab.ada.submit(["true"], role="*")
    assert lab.ops.wb("drain", "n[1-2]", "--at", "+2d", "--for", "1h").status == 0
    assert [each.state for each in lab.ops.exec(["true"])] == ["succeeded"] * 2


def test_doctor_tells_admins_what_is_unbounded_unless_that_is_meant(lab):
    def unbounded(user):
        return [each.message.split("`")[1] for each in user.doctor(hosts=["n1"]) if each.message.startswith("`")]

    lab.configure(access=ACCESS | {"max_waiting": "off", "max_staged": "1G"})
    assert unbounded(lab.keeper) == ["access.booking_horizon", "access.max_booked", "roles", "history"]
    assert unbounded(lab.ada) == []
    lab.configure(access=ACCESS, roles={"*": {}})
    assert "roles" not in unbounded(lab.keeper)
