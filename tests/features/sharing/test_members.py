"""Joining a lab, leaving it, finding it, and being told things in it, with real accounts."""

import os
from contextlib import closing

import pytest

from tests.features.sharing.machine import MEMBERS, uid_of
from tests.features.sharing.sharedlab import ACCESS
from tests.inboxes import MailServer, WebServer
from tests.lab import until
from tests.sshlab import make_key
from workbench import Refused


def logins(viewer, user, **options):
    return [each.state for each in next(x for x in viewer.members(**options) if x.user == user).logins]


@pytest.mark.slow
def test_one_command_enrols_a_member_on_every_host(lab):
    own_key = make_key(path := lab.machine.home("dee") / ".ssh/id_ed25519")
    os.chown(path, uid_of("dee"), -1)
    files = [lab.home_on(host, "dee") / ".ssh/authorized_keys" for host in ("n1", "n2")]
    files[0].write_text(own_key)  # With no end of line.
    try:
        outcome = lab.dee.wb("members", "enroll")
        assert outcome.status == 1 and "tasks run as dee" in outcome.out and "your own ssh failed" in outcome.out
        assert logins(lab.dee, "dee", check=True) == ["ok", "failed"]
        files[1].write_text(f"{own_key}\n")
        assert lab.dee.wb("members", "enroll").status == 0
        assert all(each.read_text() == f"{own_key}\nrestrict {lab.key} workbench\n" for each in files)
        assert lab.dee.finish(lab.dee.submit(["true"], host="n2")).state == "succeeded"
    finally:
        for each in files:
            each.write_text("")
        lab.keeper.down(), lab.keeper.up()
    assert logins(lab.bob, "dee") == ["ok", "ok"]
    statuses = {each.user: each.status for each in lab.bob.members()}
    assert (statuses["keeper"], statuses["ops"], statuses["cy"], "eve" in statuses) == (
        "owner",
        "admin",
        "member",
        False,
    )


@pytest.mark.slow
def test_a_removed_members_jobs_stop_starting_and_offboarding_ends_everything(lab):
    fay, ops, everyone = lab.fay, lab.ops, set(MEMBERS) - {"cy"}
    lab.machine.set_group(everyone)
    first = fay.until_state(fay.submit(lab.gate("fay"), host="n1", cpus=4), "running")
    second, third = (fay.submit(["sleep", "600"], host="n1", cpus=4) for _ in range(2))
    lease = fay.reserve(at="+1d", until="+25h")
    fay.service_apply({"id": "fays", "cmd": "sleep 600", "instances": 0})
    lab.machine.set_group(everyone - {"fay"})
    try:
        assert ops.until_state(second, "held").reason == "held while fay is not a member of the lab"
        lab.open_gate("fay")
        assert ops.finish(first).state == "succeeded" and ops.show(second.id).state == "held"
        assert next(each for each in ops.members() if each.user == "fay").status == "removed"
    finally:
        lab.machine.set_group(everyone)
    ops.until_state(second, "running")
    asked = ops.wb("members", "offboard", "fay")
    assert [line.split()[0] for line in asked.out.splitlines()] == ["job", "job", "reservation", "service"]
    assert asked.status == 1 and "add --yes" in asked.err and ops.show(second.id).state == "running"
    assert "still in the group" in ops.wb("members", "offboard", "fay", "--yes").err
    assert [ops.finish(job).state for job in (second, third)] == ["cancelled"] * 2
    assert next(each for each in ops.leases() if each.id == lease.id).state == "cancelled"
    until(lambda: not ops.services())
    with pytest.raises(Refused, match="There is no user 'fai'"):
        ops.members_offboard("fai")


def test_a_typo_a_forgotten_variable_and_an_unknown_admin_are_each_told(lab):
    lab.write(access=ACCESS | {"admins": ["ops", "opz"]})
    assert "names opz, who has no account" in lab.keeper.reload().warnings[0]
    lab.cluster_file.write_text(lab.cluster_file.read_text() + "rolez: [\n")
    outcome = lab.ada.wb("submit", "--hold", "--", "true")
    assert outcome.status == 0 and "cluster.yaml, line" in outcome.err and "last good file" in outcome.err, outcome
    assert lab.ada.show(int(outcome.out)).user == "ada"
    lab.configure()
    told, outsider = (user.wb("down", env={"WORKBENCH_CLUSTER": ""}).err for user in (lab.ada, lab.eve))
    assert f"export WORKBENCH_CLUSTER={lab.cluster_file}" in told and "WORKBENCH_CLUSTER" not in outsider


@pytest.mark.slow
def test_members_hear_of_their_own_work_at_addresses_that_the_owner_allows(lab):
    ada, bob = lab.ada, lab.bob
    with closing(MailServer()) as mail, closing(WebServer()) as web:
        lab.configure(member_notices={"mail": mail.url, "domains": ["example.org"], "schemes": [f"{web.url}/people"]})
        for address in (f"{web.url}/ops", f"{web.url}/people/a?method=put", "bob@example.com"):
            with pytest.raises(Refused):
                bob.notices_set(address)
        bob.notices_set(f"{web.url}/people/bob", events="job.*,maintenance.*")
        job = ada.until_state(ada.submit(["sleep", "600"], array="0-2", host="n1"), "running")
        until(lambda: ada.show(job.id).counts == {"running": 3})
        window = lab.ops.drain("n1", at="+1h", for_="1h")
        lab.ops.cancel(job.id), lab.ops.lease_cancel(window.id)
        until(lambda: "cancelled by ops" in mail.text_for("ada@example.org"))
        assert mail.text_for("ada@example.org").count("is not stopped for maintenance") == 1
        until(lambda: "cancelled by ops" in web.text_for("/people/bob"))
        assert "n1: maintenance from" in web.text_for("/people/bob") and "Job" not in web.text_for("/people/bob")
        ada.notices_set(f"{web.url}/people/ada", events="maintenance.*")
        lab.machine.set_group(set(MEMBERS) - {"cy", "ada"})
        try:
            window = lab.ops.drain("n2", at="+1h", for_="1h")
            lab.ops.lease_cancel(window.id)
            until(lambda: "n2: maintenance from" in web.text_for("/people/bob"))
            assert not web.text_for("/people/ada")
        finally:
            lab.machine.set_group(set(MEMBERS) - {"cy"})
        until(lambda: ada.wb("notices", "off").status == 0)
        lab.configure()
        assert "opens no URL" in bob.notices().problem and ada.notices().to is None
        bob.notices_off()


def test_a_class_submits_into_a_series_by_its_name(lab):
    lab.configure(roles={"students": {"members": ["bob"]}})
    series = lab.ada.reserve(at="+1d", for_="1h", repeat="daily", count=3, name="ml101", open_to="students")
    lab.ada.lease_cancel(series.occurrences[0])
    assert lab.bob.submit(["true"], in_="ml101").within == series.occurrences[1]
    for refused in (lambda: lab.cy.submit(["true"], in_="ml101"), lambda: lab.bob.lease_cancel(series.occurrences[1])):
        with pytest.raises(Refused, match="belongs to ada"):
            refused()
    assert len(lab.ada.lease_cancel(series.occurrences[1], series=True)) == 2
    with pytest.raises(Refused, match="Only an admin may use `drain`"):
        lab.ada.drain("n1", for_="1h")
    assert "Only an admin may use `simulate --history`" in lab.ada.wb("simulate", "--history", "1d").err


@pytest.mark.slow
def test_a_restore_looks_for_forgotten_tasks_under_each_members_account(lab):
    keeper, folder = lab.keeper, lab.keeper.project / "backup"
    lab.dee.close_client()  # The hosts share this machine's processes, and dee's login may have been taken away.
    keeper.backup(folder)
    job = lab.ada.until_state(lab.ada.submit(lab.gate("forgotten"), host="n1"), "running")
    keeper.down()
    assert keeper.wb("restore", folder, "--force").status == 0
    until(lambda: [each.state for each in keeper.hosts()] == ["drained", "up"])
    assert keeper.hosts()[0].reason.endswith(f"{job.id}.0 of ada")
    lab.open_gate("forgotten")
    until(lambda: keeper.hosts()[0].state == "up")
