"""What one member may take from another's jobs."""

import json

import pytest

from workbench import Refused


def test_only_its_owner_takes_a_jobs_files_or_results(lab):
    ada = lab.ada
    job = ada.finish(ada.submit("id -un > who", stage=[], host="n1")).id
    with pytest.raises(Refused, match="belongs to ada"):
        lab.bob.submit("cat who", from_=f"{job}:who")
    with pytest.raises(Refused, match="belongs to ada"):
        lab.bob.call("submit", request={"command": "true", "completes": job}, token="1" * 32)
    with pytest.raises(Refused, match="only they can run it again"):
        lab.ops.rerun(job)
    assert ada.log(ada.finish(ada.submit("cat who", from_=f"{job}:who", host="n2")).id) == "ada\n"
    assert ada.finish(ada.rerun(job)).state == "succeeded"


@pytest.mark.slow
def test_the_path_of_from_is_told_only_to_its_owner(lab):
    ada, bob = lab.ada, lab.bob
    source = ada.submit(f"{lab.gate('from')}; exit $WORKBENCH_TASK_INDEX", array="0-1", stage=[]).id
    missing, cancelled = (ada.submit("true", from_=f"{source}.{index}:patient-4711") for index in (0, 1))
    lab.open_gate("from")
    assert "patient-4711" in ada.finish(missing).advice and ada.finish(cancelled).state == "cancelled"
    seen = [bob.jobs(all=True), bob.tasks(all=True), bob.events(), bob.why(missing.id), bob.why(cancelled.id)]
    assert "could not be had" in str(seen) and "patient-4711" not in str(seen)


@pytest.mark.slow
def test_an_admins_retry_hands_none_of_their_own_secrets_to_a_member(lab):
    submit = "submit", "--secret", "TOKEN", "--", "false"
    job = lab.ada.wait(int(lab.ada.wb(*submit, env={"TOKEN": "of-ada"}).out), timeout=60)
    outcome = lab.ops.wb("retry", job.id, env={"TOKEN": "of-ops"})
    assert outcome.status == 1 and "only they can retry it" in outcome.err
    assert lab.ada.show(job.id).ended_at == job.ended_at


def test_a_scheduler_is_told_no_parameters_of_anothers_job(lab):
    job = lab.ada.submit("echo {word}", grid="word=private", hold=True).id
    for user, params in ((lab.ada, {"word": "private"}), (lab.bob, {})):
        key = user.call("subscribe", role=None, timeout_s=60, suppressed=True)
        [task] = user.call("scheduler_news", key=key, offers=[], tasks=[[job, ["", 0]]])["tasks"]
        assert task.get("params", {}) == params
        user.call("unsubscribe", key=key)


def test_asking_for_an_index_tells_nothing_of_the_labs_private_folders(lab):
    def is_found(user, path):
        indexes = {"default": "", "extra": [], "links": [], "trusted": [], "none": True, "best_match": False}
        routes = {"project_indexes": indexes, "user_indexes": indexes, "is_locked": True, "locked_urls": [path]}
        return not user.call("offline_hosts", routes=json.dumps(routes), hosts=["n1"])

    private = str(lab.machine.home("keeper") / ".ssh/authorized_keys")
    assert is_found(lab.keeper, private) and not is_found(lab.ada, private)
    assert is_found(lab.ada, "/usr/bin")
