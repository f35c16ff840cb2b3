"""What one member may take from another's jobs."""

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


def test_a_scheduler_is_told_no_parameters_of_anothers_job(lab):
    job = lab.ada.submit("echo {word}", grid="word=private", hold=True).id
    for user, params in ((lab.ada, {"word": "private"}), (lab.bob, {})):
        key = user.call("subscribe", role=None, timeout_s=60, suppressed=True)
        [task] = user.call("scheduler_news", key=key, offers=[], tasks=[[job, ["", 0]]])["tasks"]
        assert task.get("params", {}) == params
        user.call("unsubscribe", key=key)
