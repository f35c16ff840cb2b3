"""Who may call each operation. A new one fails here until it has a line in a table."""

import pytest

from workbench import Refused
from workbench.controller.calls.registry import OPERATIONS
from workbench.controller.server import server  # noqa: F401 - registers the handlers

TOKEN = "0" * 32
FOR_MEMBERS = {
    *("status", "hosts", "offers", "leases", "jobs", "tasks", "show", "why", "events", "changes", "usage", "doctor"),
    "offline_hosts",
    *("services", "service_tasks", "policy_show", "gpus", "samples", "activity", "attention", "free_slots"),
    *("members", "enrolment", "notices", "notices_set", "notices_off", "notices_test"),
    # What these may ask for is in test_entitlements.py.
    *("submit", "reserve", "service_apply", "subscribe", "missing_content", "put_content"),
    "host_accounts",
    *("slurm_jobs", "slurm_cluster"),
    "owed_output",  # It is empty for all but the job's own user.
}
FOR_ADMINS = {
    *("reload", "down", "gc", "drain", "undrain", "trust", "declare_dead", "launch", "history"),
    *("maintain", "offboard"),
    *("policy_check", "policy_test", "policy_apply", "policy_remove"),
}


def for_owners(job=0, lease=0, service="", key=""):
    """With arguments that name these."""
    return {
        **{name: {"targets": [str(job)]} for name in ("cancel", "hold", "release", "retry")},
        "modify": {"targets": [f"{job}.0"], "changes": {"name": "mine"}},
        "requeue": {"target": str(job), "attempt": 1},
        "signal_job": {"target": str(job), "signal": 10},
        "read_log": {"target": f"{job}.0"},
        "results": {"job": job},
        "past_job": {"job": job},
        "metric_history": {"tasks": [f"{job}.0"]},
        "list_results": {"target": str(job), "patterns": ["*"]},
        "read_result": {"task": f"{job}.0", "path": "a", "offset": 0, "limit": 1},
        "read_results": {"tasks": [[f"{job}.0", [["a", 0, 1]]]]},
        "mark_collected": {"attempts": [[job, 0, 1]]},
        "settle_output": {"job": job, "index": 0, "attempt": 1},
        "shell": {"job": job, "patience_s": 1},
        **{name: {"target": str(job)} for name in ("locate", "open_terminal", "open_port")},
        "lease_extend": {"lease": lease, "duration_s": 60, "token": TOKEN},
        "lease_cancel": {"leases": [lease]},
        "service_scale": {"id": service, "instances": 1, "token": TOKEN},
        **{name: {"id": service, "token": TOKEN} for name in ("service_restart", "service_rollback")},
        "service_remove": {"id": service},
        **{name: {"key": key} for name in ("unsubscribe", "revive_offers")},
        "scheduler_news": {"key": key, "offers": [], "tasks": []},
        "accept_offer": {"key": key, "offer": 1, "tasks": [[{"command": "true"}, TOKEN]], "filter_s": 0},
        "decline_offer": {"key": key, "offer": 1, "reason": None, "filter_s": 0},
        "suppress_offers": {"key": key, "keep": []},
    }


def test_every_operation_is_in_one_table():
    tables = {"anyone": FOR_MEMBERS, "admin": FOR_ADMINS, "owner": for_owners()}
    stated = sorted((name, who) for who, names in tables.items() for name in names)
    assert sorted((name, operation.permission.who) for name, operation in OPERATIONS.items()) == stated


def test_an_outsider_is_refused_every_operation(lab):
    for name in OPERATIONS:
        with pytest.raises(Refused, match=r"lab is for the group researchers, and eve is not in it. Ask keeper or ops"):
            lab.eve.call(name)


def test_a_member_is_refused_every_operation_of_admins(lab):
    for name in FOR_ADMINS:
        with pytest.raises(Refused, match=r"Only an admin may .* Ask keeper or ops"):
            lab.ada.call(name)


def test_a_member_is_refused_every_operation_on_what_another_owns(lab):
    ada = lab.ada
    job = ada.until_state(ada.submit(["sleep", "600"], host="n1"), "running")
    lease = ada.reserve(at="+1d", until="+25h")
    ada.service_apply({"id": "idle", "cmd": "true", "instances": 0})
    key = ada.call("subscribe", role=None, timeout_s=60, suppressed=True)
    before = ada.events()[-1].id
    for name, arguments in for_owners(job.id, lease.id, "idle", key).items():
        with pytest.raises(Refused, match=r"belongs to ada. Ask them, or an admin: keeper, ops"):
            lab.bob.call(name, **arguments)
    for refused in (
        lambda: lab.bob.lease_cancel(job.lease),
        lambda: lab.bob.service_apply({"id": "idle", "cmd": "false"}),
        lambda: lab.bob.submit(["true"], **{"in": lease.id}),
    ):
        with pytest.raises(Refused, match="belongs to ada"):
            refused()
    assert lab.bob.call("owed_output", job=job.id) == []
    assert ada.events()[-1].id == before and ada.show(job.id).state == "running"
    ada.call("unsubscribe", key=key)


def test_one_job_of_another_in_a_list_stops_the_whole_call(lab):
    own, others = (user.submit(["true"], hold=True) for user in (lab.bob, lab.ada))
    with pytest.raises(Refused, match=f"Job {others.id} belongs to ada"):
        lab.bob.cancel(own.id, others.id)
    assert lab.bob.show(own.id).state == "held"
