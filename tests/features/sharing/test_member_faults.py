"""A member's work when it moves between hosts, and when a host or a login fails under it."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial

from tests.features.jobs.test_shell import Terminal
from tests.features.leases.test_leases_migration import SAVER
from tests.lab import is_alive, until


def kill(pids):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    until(lambda: not any(map(is_alive, pids)))


def until_host(lab, name, state):
    return until(lambda: next((host for host in lab.keeper.hosts() if (host.name, host.state) == (name, state)), None))


def started(lab, user, name, **flags):
    """A job whose first attempt goes on for good, and the pid of that."""
    mark = lab.scratch / name
    job = user.submit(f'[ "$WORKBENCH_ATTEMPT" = 1 ] || exec id -un; echo $$ > {mark}; exec sleep 600', **flags)
    user.until_state(job, "running")
    return job, int(until(lambda: mark.exists() and mark.read_text()))


def test_a_members_checkpoint_moves_between_their_own_folders(lab):
    ada = lab.ada
    lab.configure(scheduling={"shutdown_time": "1s", "checkpoint_time": "1s"})
    lab.keeper.drain("n2")
    job = ada.submit(SAVER, time="1h", preempt="checkpoint", cpus=4)
    ada.until_state(job, "running")
    until(lambda: "ready" in ada.log(job.id))
    lab.keeper.reserve(now=True, force=True, for_="1h", host="n1")
    ada.until_state(job, "suspended")
    saved = ada.log(job.id).splitlines()[1]
    lab.keeper.undrain("n2")
    assert ada.finish(job).state == "succeeded"
    assert ada.log(job.id).splitlines() == ["n2", saved]
    assert list(lab.home_on("n2", "ada").rglob("weights")) and not list(lab.home_on("n2", "keeper").rglob("weights"))


def test_openssh_logs_in_as_the_member_and_names_a_refusal(lab):
    lab.configure(hosts=[*lab.keys["hosts"], {"name": "n5", "address": "n2", "transport": "openssh"}])
    job = lab.ada.submit(["id", "-un"], host="n5")
    assert (lab.ada.finish(job).state, lab.ada.log(job.id)) == ("succeeded", "ada\n")
    assert "n5 refused the login as dee" in lab.dee.finish(lab.dee.submit(["true"], host="n5")).reason


def test_a_members_shell_has_a_terminal_of_their_own(lab):
    with Terminal(partial(lab.ada.spawn, sys.executable, "-m", "workbench"), "shell", "--host", "n1") as terminal:
        terminal.type('echo "<$(id -un) $(stat -c %U "$(tty)") $(stty size)>"; exit 7\n')
        terminal.expect("<ada ada 31 97>")
        assert terminal.process.wait(60) == 7


def test_a_members_tasks_are_retried_when_one_host_restarts_and_a_dead_one_returns(lab):
    lost, _ = started(lab, lab.ada, "restarted", host="n1", retries=1)
    stale, pid = started(lab, lab.ada, "stale", host="n2", retries=1)
    with lab.cut_off("n1"), lab.cut_off("n2"):
        kill(lab.processes_on("n1"))
        until_host(lab, "n2", "unreachable")
        lab.keeper.declare_dead("n2")
        assert is_alive(pid)
    lab.keeper.reload()  # It cuts short the pause before hosts are tried again.
    until_host(lab, "n2", "up")
    assert not is_alive(pid)
    for job in (lost, stale):
        assert (lab.ada.finish(job).state, lab.ada.log(job.id)) == ("succeeded", "ada\n")


def test_a_member_who_has_left_blocks_no_lease_and_no_host_once_their_processes_are_gone(lab):
    fay = lab.fay  # No other test has her, and every lab on this machine shares one /proc.
    cancelled, _ = started(lab, fay, "cancelled", host="n1")
    stale, _ = started(lab, fay, "departed", host="n2")
    fay.close_client()
    for host in ("n1", "n2"):
        (lab.home_on(host, "fay") / ".ssh/authorized_keys").write_text("")
    kill(lab.processes_on("n1", "fay", b"sshd"))
    with lab.cut_off("n2"):
        until_host(lab, "n2", "unreachable")
        lab.keeper.declare_dead("n2")
    lab.keeper.reload()
    until(lambda: "cannot be stopped: n2 refused the login as fay" in until_host(lab, "n2", "unreachable").reason)
    until(lambda: "n1 refused the login as fay" in (lab.keeper.tasks(cancelled.id)[0].reason or ""))

    kill(lab.processes_on("n1", "fay") + lab.processes_on("n2", "fay"))
    assert lab.keeper.show(cancelled.id).state == "running"  # It may have succeeded, which only her login can tell.
    lab.keeper.cancel(cancelled.id)
    assert [lab.keeper.finish(job).state for job in (cancelled, stale)] == ["cancelled", "failed"]
    until_host(lab, "n2", "up")


def test_a_host_that_is_full_for_a_member_drains_itself(lab):
    disk = lab.scratch / "disk"
    disk.mkdir()
    subprocess.run([*lab.machine.enter, "mount", "-t", "tmpfs", "-o", "size=8m,mode=1777", "none", disk], check=True)
    lab.add_host("full", shares_homes=True)
    for user in ("keeper", "ada"):
        getattr(lab, user).sh("sh", "-c", f"mkdir {disk}/{user} && ln -s {disk}/{user} ~/small")
    lab.configure(hosts=[*lab.keys["hosts"], {"name": "full", "cpus": 4, "work_dir": "~/small"}])
    assert lab.ada.finish(lab.ada.submit(["true"], host="full")).state == "succeeded"
    lab.ada.sh("sh", "-c", f"cat /dev/zero >{disk}/filler")
    job = lab.ada.submit(["true"], host="full", array="0-3")
    assert "No space left" in until_host(lab, "full", "drained").reason
    lab.ada.sh("rm", f"{disk}/filler")
    lab.keeper.undrain("full")
    assert lab.ada.finish(job).counts == {"succeeded": 4}


def test_a_task_goes_elsewhere_if_its_members_link_keeps_failing_on_one_host(lab):
    lab.configure(hosts=[{"name": "n1", "cpus": 1}, {"name": "n2", "cpus": 1}])
    blocker = lab.home_on("n1", "lee") / ".local"
    blocker.symlink_to("/nowhere")
    try:
        job = lab.lee.finish(lab.lee.submit(["true"], array="0-1"))
    finally:
        blocker.unlink()
    assert job.counts == {"succeeded": 2}
    assert any(event.kind == "task.requeued" for event in lab.lee.events(job=job.id))
