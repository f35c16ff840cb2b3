"""A checkpointed job moves to another host with its files."""

import shutil

import pytest

from tests.lab import Lab, until
from workbench.runner.files.checkpoints import Checkpoints
from workbench.runner.records import Folder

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


def checkpointed_on_n1(lab, **flags):
    """It resumes once n2 is undrained."""
    lab.client.drain("n2")
    job = lab.client.submit(SAVER, time="1h", preempt="checkpoint", **flags)
    lab.until_state(job, "running")  # One that still counts as starting is requeued instead.
    until(lambda: "ready" in lab.log(job.id))
    lab.client.reserve(now=True, force=True, for_="1h", host="n1")
    return lab.until_state(job, "suspended")


def silence_n1(lab):
    lab.rewrite({"n1": {"cpus": 1, "address": "127.0.0.1", "port": 1}, "n2": {"cpus": 1}})
    lab.client.reload()


def test_a_checkpoint_is_copied_in_its_migrate_segment_and_resumes_on_the_other_host(lab):
    job = checkpointed_on_n1(lab, mem="64M")
    saved = lab.log(job.id).splitlines()[1]

    lab.client.undrain("n2")

    assert lab.wait(job).state == "succeeded"
    assert lab.log(job.id).splitlines() == ["n2", saved]
    [lease] = [each for each in lab.client.leases() if each.id == job.lease]
    assert "migrate" in [segment.kind for segment in lease.segments]


@pytest.mark.slow
def test_a_job_whose_checkpoint_was_deleted_starts_afresh(lab):
    job = checkpointed_on_n1(lab)
    shutil.rmtree(lab.ssh.hosts["n1"].home / ".local")
    lab.client.undrain("n2")
    assert lab.wait(job).state == "succeeded"
    assert lab.log(job.id) == "afresh\n"
    assert any("was deleted on n1" in event.message for event in lab.client.events(job=job.id))


def test_a_whole_copy_replaces_an_older_one_but_never_one_with_its_own_stamp(tmp_path):
    source, target = (Checkpoints(Folder(str(tmp_path / host))) for host in ("a", "b"))
    old, new = (tmp_path / host / "checkpoints" / "task" for host in ("b", "a"))
    for folder, name in ((old, "old"), (new, "new")):
        folder.mkdir(parents=True)
        (folder / name).write_text(name)

    def copy(stamp):
        call = {"task": "task", "copy": "1", "stamp": stamp}
        pieces, blob = source.read(call | {"first": True})
        target.write(call | {"first": True, "pieces": pieces}, blob)
        midway = sorted(each.name for each in old.iterdir())
        target.write(call | {"first": False, "pieces": []}, b"")
        return midway, sorted(each.name for each in old.iterdir())

    assert copy("task.1") == (["old"], ["new"])
    (old / "progress").touch()
    assert copy("task.1") == (["new", "progress"], ["new", "progress"])
    assert copy("task.2") == (["new", "progress"], ["new"])


@pytest.mark.slow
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
