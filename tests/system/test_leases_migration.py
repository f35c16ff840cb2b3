"""A checkpointed job moves to another host with its files."""

import pytest

from tests.lab import Lab, until

DESCRIBE = "{ find . -mindepth 1 -printf '%p %y %m %l\\n'; find . -type f -exec cksum {} +; } | sort | cksum"
SAVER = f"""
cd "$WORKBENCH_CHECKPOINT_DIR"
if [ -n "$WORKBENCH_RESUMED" ]; then echo "$WORKBENCH_HOST"; {DESCRIBE}; exit; fi
[ "$WORKBENCH_ATTEMPT" = 1 ] || exec echo afresh
save() {{
    mkdir -p deep/empty; head -c 2500000 /dev/urandom > deep/weights; : > "$(printf 'odd \\377')"
    chmod 750 deep/weights; ln -s deep/weights latest; chmod 555 deep; {DESCRIBE}; exit
}}
trap save USR1
echo ready
while :; do sleep 0.03; done
"""


@pytest.fixture
def lab(tmp_path):
    scheduling = {"checkpoint_time": "1s"}
    with Lab(tmp_path, {"n1": {"cpus": 1}, "n2": {"cpus": 1}}, ssh=True, scheduling=scheduling) as lab:
        yield lab.up()


def checkpointed_on_n1(lab):
    """It resumes once n2 is undrained."""
    lab.client.drain("n2")
    job = lab.client.submit(SAVER, time="1h", preempt="checkpoint")
    until(lambda: "ready" in lab.log(job.id))
    lab.client.reserve(now=True, force=True, for_="1h", host="n1")
    return lab.until_state(job, "suspended")


def silence_n1(lab):
    lab.rewrite({"n1": {"cpus": 1, "address": "127.0.0.1", "port": 1}, "n2": {"cpus": 1}})
    lab.client.reload()


def test_a_checkpoint_waits_for_its_silent_host_through_a_restart_and_then_moves_whole(lab):
    job = checkpointed_on_n1(lab)
    saved = lab.log(job.id).splitlines()[1]
    silence_n1(lab)
    lab.client.undrain("n2")
    until(lambda: "still trying to copy its checkpoint from n1" in (lab.client.show(job.id).reason or ""))
    assert lab.client.show(job.id).state == "starting"

    lab.kill_controller()
    lab.rewrite({"n1": {"cpus": 1}, "n2": {"cpus": 1}})

    assert lab.wait(job).state == "succeeded"
    assert lab.log(job.id).splitlines() == ["n2", saved]
    assert lab.client.tasks(job.id)[0].attempt == 2


def test_a_job_can_be_cancelled_during_the_copy_and_its_retry_starts_afresh(lab):
    job = checkpointed_on_n1(lab)
    silence_n1(lab)
    lab.client.undrain("n2")
    lab.until_state(job, "starting")

    lab.client.cancel(job.id)
    assert lab.wait(job).state == "cancelled"
    lab.client.retry(job.id)

    assert lab.wait(job).state == "succeeded"
    assert lab.log(job.id) == "afresh\n"
