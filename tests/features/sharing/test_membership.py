"""Who gets in, under what name, and what they see of each other."""

import json
import socket
import sys

import msgspec
import pytest

from tests.features.sharing.sharedlab import ACCESS
from tests.lab import until
from workbench import Refused, Unavailable, WorkbenchError
from workbench.protocol.frames import PROTOCOL, Request, frame

SAYS_WHO_IT_IS = """
import json, socket, struct, sys
claims = dict.fromkeys(("user", "caller"), "keeper") | {"uid": 0, "is_admin": True}
with socket.socket(socket.AF_UNIX) as sock:
    sock.connect(sys.argv[1])
    call = json.dumps({"protocol": 1, **claims, **json.loads(sys.argv[2])}).encode()
    sock.sendall(struct.pack("!II", len(call), 0) + call)
    replies = sock.makefile("rb")
    print(replies.read(struct.unpack("!II", replies.read(8))[0]).decode())
"""
POLICY = """
function slurm_job_submit(job) slurm.log_info("saw %s", job.environment.KEY or "nothing") return slurm.SUCCESS end
function slurm_job_modify() return slurm.SUCCESS end
"""


def send(user, path, operation, **arguments):
    call = json.dumps({"operation": operation, "arguments": arguments})
    return user.sh(sys.executable, "-c", SAYS_WHO_IT_IS, path, call, env={"USER": "keeper", "LOGNAME": "keeper"})


def test_identity_comes_from_the_socket_whatever_the_message_says(lab):
    request = {"command": "true", "hold": True, "submitter_env": {"USER": "keeper"}}
    assert (
        json.loads(send(lab.bob, lab.socket, "submit", request=request, token="c" * 32).out)["result"]["user"] == "bob"
    )
    assert "Only an admin" in json.loads(send(lab.bob, lab.socket, "drain", hosts=["n1"]).out)["message"]
    with pytest.raises(WorkbenchError, match="user"):
        lab.bob.call("submit", request=request, token="d" * 32, user="keeper")


def test_a_token_of_another_member_names_another_job(lab):
    request = {"command": "true", "hold": True}
    first, again, other = (each.call("submit", request=request, token="e" * 32) for each in (lab.ada, lab.ada, lab.bob))
    assert first["id"] == again["id"] != other["id"] and other["user"] == "bob"


def test_a_primary_group_counts_and_the_private_folder_stays_closed(lab):
    assert json.loads(send(lab.cy, lab.socket, "status").out)["result"]["cluster"] == "lab"
    assert lab.state_dir.stat().st_mode & 0o777 == 0o700
    assert "PermissionError" in send(lab.cy, lab.keeper.status().socket, "status").err


def test_root_is_no_member(lab):
    with socket.socket(socket.AF_UNIX) as sock:
        sock.connect(str(lab.machine.seen(lab.socket)))
        sock.sendall(frame(Request(PROTOCOL, "jobs")))
        assert b"root is not in it" in sock.recv(4096)


def test_leaving_the_group_reaches_an_open_connection(lab):
    assert lab.lee.status().cluster == "lab"
    lab.machine.set_group({"ada", "bob", "dee"})
    with pytest.raises(Refused, match="lee is not in it"):
        until(lambda: not lab.lee.status())


def test_without_access_no_other_user_gets_in(lab):
    lab.ada.status()
    lab.configure(access=None, state_dir=str(lab.state_dir))
    assert not lab.machine.seen(lab.socket).exists()
    with pytest.raises(Refused, match="This controller serves only keeper"):
        lab.ada.jobs()  # On the connection that is still open.
    outcome = lab.ada.wb("jobs")
    assert outcome.status == 1 and "belongs to another user" in outcome.err, outcome


def test_nothing_is_sent_to_a_listener_that_is_not_the_owner(lab):
    text = lab.cluster_file.read_text().replace("access:\n", "access:\n  owner: ops\n")
    outcome = lab.ada.wb("-c", lab.ada.write("other.yaml", text), "jobs")
    assert outcome.status == 1 and "is served by keeper, but the lab belongs to ops" in outcome.err


def test_members_are_told_when_their_socket_cannot_be_made(lab):
    lab.configure(access=ACCESS | {"socket": str(lab.ada.project.parents[1] / "controller.sock")})
    assert "Members cannot reach the controller" in lab.keeper.status().warnings[0]
    lab.configure()
    assert lab.keeper.status().warnings == []


def test_an_environment_shows_only_to_its_owner_and_the_admins(lab):
    ada, bob = lab.ada, lab.bob
    lab.keeper.policy_apply(text=POLICY)
    try:
        ada.write("hush-file", "")
        job = ada.submit("echo $KEY; false", env={"KEY": "hush-env"}, setup=": hush-setup", stage="hush-file")
        app = {"id": "quiet", "cmd": "echo $KEY; exec sleep 600", "cpus": 0.1, "env": {"KEY": "hush-service"}}
        service = ada.service_apply(app).service
        ada.write("b.sbatch", "#!/bin/sh\n#SBATCH -H --mail-user=hush-mail --export=KEY=hush-export\n: hush-script\n")
        batch = ada.sbatch("b.sbatch")
        ada.finish(job)
        until(lambda: ada.service("quiet").running)

        def seen_by(user):
            ids, kinds = (job.id, service.job, batch.id), ["hosts", "jobs", "leases", "offers", "services", "events"]
            replies = [user.jobs(all=True), user.tasks(all=True), user.leases(all=True), user.offers(all=True)]
            replies += [user.events(limit=1000), user.services(), user.policy_show(), user.hosts(), user.usage()]
            replies += [[user.show(each), user.why(each), user.changes(kinds=kinds, tasks_of=each)] for each in ids]
            return msgspec.json.encode([*replies, user.call("service_tasks", id="quiet")]).decode()

        assert "hush" not in seen_by(bob) and "echo $KEY; false" in seen_by(bob)
        for user in (ada, lab.ops):
            assert all(f"hush-{each}" in seen_by(user) for each in ("env", "setup", "file", "service", "mail"))
            assert user.log(job.id) == "hush-env\n"
        assert "saw hush-env" in str(lab.ops.policy_show().log) and ada.policy_show().text == POLICY
        for refused in (lambda: bob.logs("quiet"), lambda: bob.collect(job.id), lambda: bob.policy_test(text=POLICY)):
            with pytest.raises(Refused, match=r"belongs to ada|Only an admin"):
                refused()
    finally:
        lab.keeper.policy_remove()


def test_events_say_who_did_each_change(lab):
    ada, ops = lab.ada, lab.ops
    blocker = ada.until_state(ada.submit(["sleep", "600"], host="n1", cpus=4), "running")
    start = max((each.id for each in ada.events()), default=0)
    job = ada.submit(["sleep", "600"], host="n1", time="1h")
    ops.hold(job.id)
    ada.modify(job.id, name="renamed")
    ops.release(job.id)
    ops.cancel(job.id)
    ada.retry(job.id)
    ops.hold(job.id)
    ada.finish(ada.cancel(blocker.id)[0])
    ops.launch(job.id, on="n1")
    lease = ada.reserve(at="+1d", until="+25h")
    ops.lease_extend(lease.id, "1m")
    ops.lease_cancel(lease.id)
    ada.service_apply({"id": "told", "cmd": "sleep 600", "instances": 0})
    ops.service_restart("told")
    ops.service_remove("told")
    ops.drain("n2", reason="fans")
    lab.keeper.undrain("n2")
    assert ops.wb("policy", "edit", env={"VISUAL": "sed -i '1i -- by ops'"}).status == 0
    ops.policy_remove()
    ops.gc(older_than="30d")
    ops.reload()
    ops.down()
    with pytest.raises(Unavailable, match="Only keeper can start"):
        ops.up()
    lab.keeper.up()
    expected = (
        "job.submitted ada, job.held ops, job.modified ada, job.released ops, job.cancelling ops, job.retried ada, "
        "job.held ops, job.cancelling ada, job.launched ops, job.released ops, "
        "lease.booked ada, lease.extended ops, lease.cancelled ops, service.created ada, "
        "service.restarted ops, service.removing ops, host.draining ops, host.undrained keeper, policy.applied ops, "
        "policy.removed ops, cluster.cleared ops, cluster.reloaded ops, controller.stopped ops"
    )
    changes = [each for each in lab.bob.events() if each.id > start and each.user]
    assert [f"{each.kind} {each.user}" for each in changes] == expected.split(", ")
    assert all(each.message.endswith(f" by {each.user}") for each in changes)
    assert "renamed: name changed, by ada\n" in lab.bob.wb("events").out
