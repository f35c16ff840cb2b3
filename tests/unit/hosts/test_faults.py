"""Tasks outlive links and runners, and nothing runs twice or is left behind."""

import os
import signal
import subprocess

import pytest

from tests.unit.hosts.rig import process_state, until
from workbench.hosts import session
from workbench.model.errors import Unavailable


def reconnect(rig, fault):
    seen = len(rig.reasons)
    fault()
    until(lambda: len(rig.reasons) > seen, "the link to break")
    rig.connect()


def kill_runner(rig):
    os.kill(rig.facts[-1]["pid"], signal.SIGKILL)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["cut link", "killed runner"])
def test_every_task_runs_once_through_faults(lab, make_rig, fault):
    host = lab.add_host("n1")
    rig = make_rig("n1", ssh=lab.settings()).connect()
    long = rig.launch("echo $$; exec sleep 600")
    pid = rig.first_line(long)
    launches = [rig.describe(f"echo {n} >> ~/ran; echo {n}; exit {n}") for n in range(12)]
    for start in range(0, 12, 4):
        batch = launches[start : start + 4]
        rig.together(*(("launch", launch) for launch in batch))
        rig.call("reports", [])
        reconnect(rig, host.cut_links if fault == "cut link" else lambda: kill_runner(rig))
    rig.together(*(("launch", launch) for launch in launches))
    for n, launch in enumerate(launches):
        assert (rig.ended(launch["key"]), rig.log(launch["key"])) == (("exited", n), f"{n}\n")
    assert sorted(map(int, (host.home / "ran").read_text().split())) == list(range(12))
    assert rig.call("reports", [long])[0]["state"] == "running"
    rig.order("stop", long, 5)
    assert (rig.ended(long), process_state(pid)) == (("stopped", 143), None)


def test_limit_is_enforced_and_recorded_with_no_runner(make_rig):
    rig = make_rig().connect()
    key = rig.launch("echo $PPID; sleep 600", time_s=0.5)
    supervisor = rig.first_line(key)
    rig.close()
    until(lambda: process_state(supervisor) is None and process_state(rig.facts[0]["pid"]) is None)
    until(lambda: not list((rig.root / "supervisors").iterdir()), "the idle supervisors to exit")
    [report] = make_rig().connect().call("reports", [key])
    assert (report["state"], report["cause"]) == ("ended", "time_limit")
    assert report["started_ago_s"] - report["ended_ago_s"] >= 0.5


@pytest.mark.parametrize("watched", [True, False])
def test_task_of_a_killed_supervisor_is_killed_and_lost(make_rig, watched):
    rig = make_rig().connect()
    key = rig.launch("setsid sleep 600 & a=$!; env -i sleep 600 & echo $PPID $$ $a $!; wait")
    supervisor, *pids = rig.first_line(key).split()
    if not watched:
        rig.close()
    os.kill(int(supervisor), signal.SIGKILL)
    if not watched:
        rig = make_rig().connect()
        rig.call("reports", [key])
    assert rig.ended(key) == ("lost", None)
    assert [process_state(pid) for pid in pids] == [None, None, None]


def test_task_from_before_a_reboot_is_lost(make_rig):
    rig = make_rig().connect()
    (rig.root / "attempts/old.record").write_text('{"key": "old", "boot": "earlier", "supervisor": "x"}\n')
    rig.call("reports", ["old"])
    assert rig.ended("old") == ("lost", None)
    assert rig.latest["old"]["detail"] == "the host restarted"


def test_silent_runner_breaks_the_link_and_is_fenced_out(make_rig, monkeypatch):
    monkeypatch.setattr(session, "SILENCE_S", 0.4)
    rig = make_rig().connect()
    old = rig.facts[0]["pid"]
    os.kill(old, signal.SIGSTOP)
    with pytest.raises(Unavailable, match="silent"):
        rig.call("reports", ["any"])
    monkeypatch.undo()
    assert rig.connect().output("echo back") == "back\n"
    assert process_state(old) is None


def test_exit_status_is_recorded_on_a_full_disk(lab, make_rig):
    if not lab.isolated:
        pytest.skip("mounting a small disk needs root")
    host = lab.add_host("n1")
    (host.home / "small").mkdir()
    rig = make_rig("n1", ssh=lab.settings(), work_dir="small").connect()
    inside = ["nsenter", "--mount", "--target", str(rig.facts[0]["pid"])]
    subprocess.run([*inside, "mount", "-t", "tmpfs", "-o", "size=4m", "none", host.home / "small"], check=True)
    reconnect(rig, host.cut_links)
    assert "MiB of disk is free" in " ".join(rig.link.warnings)
    key = rig.launch("cat /dev/zero > filler; exit 7")
    assert rig.ended(key) == ("exited", 7)
    refused = rig.launch("true")
    assert rig.ended(refused) == ("launch_failed", None)
    assert "No space left" in rig.latest[refused]["detail"]
    reconnect(rig, host.cut_links)
    assert rig.call("reports", [key])[0]["exit_code"] == 7
