"""A host's folder holds its only record of what has run there, and users and cleaners delete it."""

import os
import shutil
import signal

import pytest

from tests.lab import is_alive, until


def delete(lab, what):
    (folder,) = (lab.folder / "work").glob("*/n1")
    if what == "folder":
        shutil.rmtree(lab.folder / "work")
    for path in folder.glob("attempts/*") if "attempts" in what else ():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    if "journal" in what:
        (folder / "journal").unlink()


def launch_unheard(lab, script, **flags):
    """The runner reads the launch only once the controller is dead."""
    runner = lab.host("n1").runner_pid
    os.kill(runner, signal.SIGSTOP)
    job = lab.client.submit(script, **flags)
    lab.until_state(job, "starting")
    lab.kill_controller()
    return job, runner


@pytest.mark.parametrize(
    ("what", "retries"),
    [
        ("folder", 0),
        pytest.param("folder", 1, marks=pytest.mark.slow),
        pytest.param("attempts", 0, marks=pytest.mark.slow),
        pytest.param("attempts and journal", 0, marks=pytest.mark.slow),
    ],
)
def test_an_attempt_that_ran_unheard_does_not_start_again(make_lab, what, retries):
    lab = make_lab().up()
    tally = lab.scratch / "tally"
    job, runner = launch_unheard(lab, f"echo $WORKBENCH_ATTEMPT >>{tally}", retries=retries)
    os.kill(runner, signal.SIGCONT)
    until(lambda: tally.exists() and not lab.processes())
    delete(lab, what)
    job = lab.wait(job)
    if retries:
        assert (job.state, tally.read_text().split()) == ("succeeded", ["1", "2"])
    else:
        assert (job.state, job.reason, tally.read_text()) == ("failed", "lost: its host has no record of it", "1\n")


@pytest.mark.slow
def test_a_launch_that_never_arrived_is_repeated_while_the_journal_lasts(make_lab):
    lab = make_lab().up()
    job, runner = launch_unheard(lab, "echo $WORKBENCH_ATTEMPT")
    os.kill(runner, signal.SIGKILL)
    until(lambda: not lab.processes())
    delete(lab, "attempts")
    assert (lab.wait(job).state, lab.log(job.id)) == ("succeeded", "1\n")


@pytest.mark.parametrize("is_linked", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_folder_that_was_deleted_before_a_launch_costs_it_nothing(make_lab, is_linked):
    lab = make_lab().up()
    runner = lab.host("n1").runner_pid
    lab.wait(lab.client.submit(["true"]))
    if not is_linked:
        lab.client.down()
        until(lambda: not is_alive(runner))
    delete(lab, "folder")
    job = lab.wait(lab.client.submit(["true"], array="1-4", cpus=0.25))
    assert [(task.state, task.attempt) for task in lab.client.tasks(job.id)] == [("succeeded", 1)] * 4


def test_gc_takes_cleared_jobs_out_of_the_journal(make_lab):
    lab = make_lab().up()
    live = lab.client.submit(lab.gate())
    lab.until_state(live, "running")
    lab.wait(lab.client.submit(["true"]))
    (journal,) = (lab.folder / "work").glob("*/n1/journal")
    identity, of_live, _ = journal.read_text().split()
    lab.client.gc(older_than=0)
    assert journal.read_text().split() == [identity, of_live]
