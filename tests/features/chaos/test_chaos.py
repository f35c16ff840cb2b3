"""A short chaos run, and proof that its oracle can fail. `make chaos-sabotage` proves that on the product itself."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.features.chaos.chaoslab import RELEASE, REPOSITORY
from tests.features.chaos.oracle import LINES_TO_START, History, unaccounted, violations
from tests.features.chaos.sabotage import SABOTAGES, apply
from tests.features.containers.image import require
from tests.features.sharing.machine import require_accounts
from tests.features.slurm.cluster import require_slurm
from tests.sshlab import require_sshd

pytestmark = pytest.mark.slow


def marks(*lines):
    return History("".join(f"{line}\n" for line in lines))


def test_overlapping_faults_lose_nothing():
    require_accounts()
    require_sshd()
    require_slurm()
    require("podman", "runc", "newuidmap", "busybox", "ip")
    if not os.path.exists("/dev/net/tun"):
        pytest.skip("the hosts' network needs /dev/net/tun")
    lacks_history = subprocess.run(["git", "cat-file", "-e", RELEASE], cwd=REPOSITORY, capture_output=True).returncode
    command = [sys.executable, "-m", "tests.features.chaos.run", "--faults=30", *["--no-upgrade"] * bool(lacks_history)]
    outcome = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, timeout=400)
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr


@pytest.mark.parametrize("name", SABOTAGES)
def test_each_sabotage_still_fits_the_source(name, tmp_path):
    copy = tmp_path / SABOTAGES[name].file
    copy.parent.mkdir(parents=True)
    shutil.copy(REPOSITORY / "workbench" / SABOTAGES[name].file, copy)
    apply(tmp_path, *SABOTAGES[name].edit)
    compile(copy.read_text(), copy, "exec")


@pytest.mark.parametrize(
    ("reading", "count"),
    [
        (["deleting n1 uid=7", "deleted n1 uid=7", "START", "READ"], 1),
        (["deleting n1 uid=7", "START", "deleted n1 uid=7", "READ"], 0),
        (["START", "deleting n1 uid=8", "deleted n1 uid=8", "READ"], 1),
        (["START", "READ", "deleting n1 uid=7", "deleted n1 uid=7"], 1),
    ],
)
def test_only_a_deletion_under_a_task_excuses_wrong_bytes(reading, count):
    lines = {"START": "start n1 array 1 0 1 1 name=a uid=7 secrets= devices=", "READ": "read n1 array 1 0 1 1 files=b"}
    history = marks("submitted a uid=7 files=a secrets= gpus=0", *(lines.get(each, each) for each in reading))
    assert len(violations(history, host_cpus=2)) == count


@pytest.mark.parametrize(
    ("complaint", "lines"),
    [
        ("started twice", ["start n1 gang 1 0 1 1", "done n1 gang 1 0 1 1", "start n1 gang 1 0 1 1"]),
        ("started twice", ["start n1 gang 1 0 1 1", "start n2 gang 1 0 1 1"]),
        ("twice at once", ["start n1 requeue 1 0 1 1", "start n2 requeue 1 0 2 1", "beat n1 requeue 1 0 1 1"]),
        ("two instances", ["start n1 everywhere 1 0 1 1", "start n1 everywhere 1 1 1 1", "beat n1 everywhere 1 0 1 1"]),
        (
            "overcommitted",
            ["start n1 gang 1 0 1 2", "start n1 gang 2 0 1 1", "done n1 gang 2 0 1 1", "beat n1 gang 1 0 1 2"],
        ),
        ("no cause", ["start n1 array 1 0 1 1", "destroyed n2", "start n1 array 1 0 2 1"]),
    ],
)
def test_the_oracle_names_each_broken_guarantee(complaint, lines):
    (found,) = violations(marks(*lines), host_cpus=2)
    assert complaint in found


@pytest.mark.parametrize(
    ("before", "count"),
    [
        (["start n1 gang 1 0 1 1", "start n2 gang 1 1 1 1", "destroyed n2"], 0),
        (["start n1 gang 1 0 1 1", "start n2 gang 1 1 1 1", "destroyed n3"], 1),
        (["destroyed n2", *["freed n4"] * LINES_TO_START, "start n1 gang 1 0 1 1", "start n2 gang 1 1 1 1"], 1),
        (["destroyed n3", "start n1 gang 1 0 1 1"], 0),
        (["start n1 gang 1 0 1 1"], 1),
    ],
)
def test_a_gang_runs_again_only_if_one_of_its_ranks_may_have_been_destroyed(before, count):
    history = marks(*before, "start n1 gang 1 0 2 1", "start n2 gang 1 1 2 1")
    assert len(violations(history, host_cpus=2)) == count


@pytest.mark.parametrize(("word", "count"), [("continued", 0), ("beat", 1)])
def test_only_a_task_that_was_really_suspended_frees_its_cpus(word, count):
    victim = [f"{each} n1 suspend 1 0 1 2" for each in ("start", "beat", word, "beat", "done")]
    history = marks(*victim[:2], "start n1 booked 2 0 1 2", "done n1 booked 2 0 1 2", *victim[2:])
    assert len(violations(history, host_cpus=2)) == count


def test_the_oracle_does_not_take_the_controllers_word():
    jobs = [{"id": 1, "name": "a", "state": "succeeded"}, {"id": 3, "name": "a", "state": "running"}]
    tasks = [{"id": "1.0", "job": 1, "index": 0, "attempt": 1, "state": "succeeded"}]
    history = marks("start n1 array 1 0 1 1", "start n1 array 1 0 2 1")
    assert list(unaccounted(history, {1: ("array", 2), 2: ("gang", 2)}, jobs, tasks)) == [
        "the submission a became 2 jobs",
        "array job 1 has 1 of its 2 tasks",
        "gang job 2 was acknowledged, and is gone: None",
        "task 1.0 made an attempt that the controller does not know",
        "task 1.0 succeeded, but attempt 1 never finished",
    ]
