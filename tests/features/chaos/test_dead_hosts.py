"""Hosts that restart or are declared dead, and tasks that try to outstay their lease."""

import json
import os
import pty
import sys

import pytest

from tests.lab import is_alive, until
from workbench import Refused

STRAYS = """
import os, signal, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
for way in ("ignores", "setsid", "forks twice"):
    if os.fork() == 0:
        if way != "ignores":
            os.setsid()
        if way == "forks twice" and os.fork():
            os._exit(0)
        with open(sys.argv[1], "a") as file:
            print(os.getpid(), file=file)
        time.sleep(600)
while not os.path.exists(sys.argv[2]):
    time.sleep(0.02)
"""


def look_for(pids):
    """A command that fails if any process named in this file is alive."""
    return f"for pid in $(cat {pids}); do if grep -qs '^State:.[^ZX]' /proc/$pid/status; then exit 1; fi; done"


def pids_in(path, count):
    until(lambda: path.exists() and len(path.read_text().split()) == count)
    return [int(word) for word in path.read_text().split()]


def silence(lab, name):
    lab.ssh.hosts[name].stop()
    until(lambda: lab.host(name).state == "unreachable")


@pytest.mark.parametrize("ending", ["exit", "supervisor killed"])
def test_the_next_task_finds_no_stray_of_the_last(make_lab, ending):
    lab = make_lab({"n1": {"cpus": 1}})
    pids = lab.scratch / "pids"
    lab.client.submit([sys.executable, "-c", STRAYS, str(pids), str(lab.scratch / "gate")])
    strays = pids_in(pids, 3)
    seeker = lab.client.submit(look_for(pids))
    assert all(map(is_alive, strays))
    if ending == "exit":
        lab.open_gate()
    else:
        for pid in [pid for pid, command in lab.processes().items() if " supervisor " in command]:
            os.kill(pid, 9)
    assert lab.wait(seeker).state == "succeeded"


def test_a_restarted_hosts_tasks_are_lost_and_follow_their_retries(make_lab):
    lab = make_lab(1, ssh=True)
    once, again = (lab.client.submit(lab.gate(), retries=retries) for retries in (0, 1))
    lab.until_state(once, "running"), lab.until_state(again, "running")
    lab.ssh.hosts["n1"].power_off()
    lab.open_gate()
    lab.ssh.hosts["n1"].start()
    assert lab.wait(once).reason == "lost: " + ("the host restarted" if lab.ssh.isolated else "its supervisor died")
    assert lab.wait(again).state == "succeeded"
    assert [task.attempt for task in lab.client.tasks(all=True)] == [1, 2]


@pytest.mark.slow
def test_a_dead_hosts_work_moves_and_its_stale_tasks_are_stopped_when_it_returns(make_lab):
    lab = make_lab({"n1": {}, "n2": {}}, ssh=True).up()
    booking = lab.client.reserve(at="+3d", for_="1h", cpus=2)
    assert booking.hosts == ["n1"]
    pids = lab.scratch / "pids"
    stay = f"if [ $WORKBENCH_HOST = n1 ]; then trap '' TERM; echo $$ >> {pids}; sleep 600; fi; {lab.gate()}"
    once = lab.client.submit(stay, host="n1")
    gang = lab.client.submit(stay, nodes=2, retries=1)
    stale = pids_in(pids, 2)
    lab.until_state(once, "running")
    with pytest.raises(Refused, match="n1 still has a link"):
        lab.client.declare_dead("n1")
    lab.rewrite({"n1": {}, "n2": {}, "n3": {}})
    lab.client.reload()
    silence(lab, "n1")

    declared = json.loads(lab.wb("declare-dead", "n1", "--json").out)
    assert [(host["name"], len(host["lost"])) for host in declared] == [("n1", 2)]
    assert "declared n1 dead" in lab.wait(once).reason
    until(lambda: {(task.attempt, task.state) for task in lab.client.tasks(gang.id)} == {(2, "running")})
    assert next(each for each in lab.client.leases() if each.id == booking.id).hosts != ["n1"]
    assert all(map(is_alive, stale))

    lab.kill_controller()
    assert lab.host("n1").reason.startswith("declared dead")
    lab.ssh.hosts["n1"].start()
    lab.client.reload()
    until(lambda: lab.host("n1").state == "up")
    assert not any(map(is_alive, stale))
    assert lab.wait(lab.client.submit("true", host="n1", cpus=2)).state == "succeeded"
    lab.open_gate()
    assert lab.wait(gang).state == "succeeded"
    assert "declared n1 dead" in lab.client.show(once.id).reason


def test_a_host_removed_while_silent_leaves_once_declared_dead_and_is_cleared_if_put_back(make_lab):
    lab = make_lab({"n1": {}, "n2": {"transport": "local"}}, ssh=True)
    job = lab.client.submit(f"echo $$ > {lab.scratch}/pids; exec sleep 600", host="n1")
    (stale,) = pids_in(lab.scratch / "pids", 1)
    silence(lab, "n1")
    lab.rewrite({"n2": {"transport": "local"}})
    lab.client.reload()

    for answer, status, hosts in ((b"n\n", 1, {"n1", "n2"}), (b"y\n", 0, {"n2"})):
        ours, theirs = pty.openpty()
        with open(ours, "r+b", buffering=0) as keyboard, open(theirs, "r+b", buffering=0) as terminal:
            keyboard.write(answer)
            assert lab.wb("declare-dead", "n1", stdin=terminal, stderr=terminal).status == status
        assert {host.name for host in lab.client.hosts()} == hosts
    assert lab.wait(job).state == "failed" and is_alive(stale)

    lab.ssh.hosts["n1"].start()
    lab.rewrite({"n1": {}, "n2": {"transport": "local"}})
    lab.client.reload()
    until(lambda: lab.host("n1").state == "up")
    assert not is_alive(stale)
