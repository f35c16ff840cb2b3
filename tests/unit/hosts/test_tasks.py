"""What a task gets and how it ends, over both transports."""

import os
import sys
from pathlib import Path

import pytest

from tests.unit.hosts.rig import process_state, until

AWKWARD = ["a b", "it's", '"q"', "$HOME", "`x`", "line\nbreak", "naïve 雪", "", "-n", "*", "\\"]
PRINT_WORDS = ["printf", "%s\\0", *AWKWARD]
UNRULY = """
setsid sleep 600 & a=$!
b=$( (env -i sleep 600 >/dev/null & echo $!) )
trap '' TERM; sleep 600 & c=$!; trap - TERM
echo $a $b $c
"""


def test_exit_code_and_both_logs_come_back(rig):
    key = rig.launch("echo out; echo err >&2; exit 3")
    assert rig.ended(key) == ("exited", 3)
    assert (rig.log(key), rig.log(key, "stderr")) == ("out\n", "err\n")
    assert rig.call("read_log", key, "stdout", -2, 100, 30) == ({"offset": 2, "size": 4, "ended": True}, b"t\n")
    assert rig.ended(rig.launch("kill -9 0")) == ("exited", 137)


@pytest.mark.parametrize("setup", [None, "set -- other words"])
def test_words_reach_the_program_unchanged(rig, setup):
    assert rig.output(PRINT_WORDS, setup=setup, env={"LC_ALL": "C"}).split("\0")[:-1] == AWKWARD


def test_program_that_cannot_run_ends_as_in_a_shell(rig):
    missing, unrunnable = rig.launch(["no-such-program"]), rig.launch(["/etc/passwd"])
    assert (rig.ended(missing), rig.ended(unrunnable)) == (("exited", 127), ("exited", 126))
    assert rig.latest[missing]["detail"] in rig.log(missing, "stderr")


def test_task_starts_in_the_right_folder(rig):
    assert rig.output(["pwd"], submit_dir="/usr") == "/usr\n"
    assert rig.output(["pwd"], submit_dir="/usr", workdir="/etc") == "/etc\n"
    assert rig.output(["pwd"], submit_dir="/no/such/folder").endswith(".sandbox\n")
    assert rig.output(["pwd"], submit_dir="/usr", manifest=rig.manifest()).endswith(".sandbox\n")
    assert rig.output('test "$PWD" -ef "$HOME" && echo home', workdir="~") == "home\n"
    key = rig.launch(["pwd"], workdir="/no/such/folder")
    assert rig.ended(key) == ("launch_failed", None)
    assert "/no/such/folder does not exist" in rig.latest[key]["detail"]


def test_task_gets_clean_surroundings(rig):
    env = dict(entry.split("=", 1) for entry in rig.output(["env", "-0"], env={"A": "x\ny"}).split("\0")[:-1])
    assert env["A"] == "x\ny"
    assert env["PWD"] == env["WORKBENCH_SANDBOX"]
    assert not [name for name in env if name.startswith(("SSH_", "PYTEST", "LC_CTYPE"))]
    for line in rig.output(["grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"]).splitlines():
        assert int(line.split()[1], 16) & 0x7FFFFFFF == 0
    assert rig.output(["readlink", "/proc/self/fd/0"]) == "/dev/null\n"
    assert rig.output(["ls", "/proc/self/fd"]).split() == ["0", "1", "2", "3"]


def test_setup_runs_after_the_tasks_variables_and_can_fail_it(rig):
    assert rig.output("echo $PATH", setup="PATH=/first:$PATH", env={"PATH": "/usr/bin"}) == "/first:/usr/bin\n"
    key = rig.launch(["echo", "ran"], setup="(exit 4)")
    assert rig.ended(key) == ("exited", 4)
    assert "ran" not in rig.log(key)


def test_key_starts_once_however_often_it_is_sent(rig):
    launch = rig.describe("echo ran")
    rig.together(("launch", launch), ("launch", launch))
    rig.ended(launch["key"])
    del rig.latest[launch["key"]]
    rig.order("launch", launch)
    assert rig.ended(launch["key"]) == ("exited", 0)
    assert rig.log(launch["key"]) == "ran\n"


def test_stop_before_launch_leaves_a_tombstone(rig):
    launch = rig.describe("echo ran")
    assert rig.call("reports", [launch["key"]]) == [{"key": launch["key"], "state": "unknown"}]
    rig.together(("stop", launch["key"], 1), ("launch", launch))
    until(lambda: [reports["key"] for reports in rig.reports].count(launch["key"]) == 2)
    assert rig.ended(launch["key"]) == ("stopped", None)
    assert rig.log(launch["key"]) == ""


@pytest.mark.parametrize("cause", ["stopped", "time_limit", "exited"])
def test_no_process_outlives_the_end(rig, cause):
    key = rig.launch(UNRULY + ("" if cause == "exited" else "wait"), grace_s=0.05)
    pids = rig.first_line(key).split()
    if cause == "stopped":
        rig.order("stop", key, 0.05)
    elif cause == "time_limit":
        rig.order("set_time_limit", key, 0.01)
    assert rig.ended(key) == (cause, 0 if cause == "exited" else 143)
    assert [process_state(pid) for pid in pids] == [None, None, None]


def test_suspended_task_stands_still_and_so_does_its_limit(rig):
    key = rig.launch("sleep 600 & echo $$ $!; wait")
    pids = rig.first_line(key).split()
    rig.together(("suspend", key), ("suspend", key), ("set_time_limit", key, 0.001))
    until(lambda: [process_state(pid) for pid in pids] == ["T", "T"])
    assert rig.call("read_log", key, "stderr", 0, 1, 0.1)[0]["ended"] is False
    assert rig.call("reports", [key])[0]["state"] == "suspended"
    rig.order("resume", key)
    assert rig.ended(key) == ("time_limit", 143)


def test_a_container_that_comes_up_after_the_order_to_suspend_is_stopped_too(make_rig, tmp_path, monkeypatch):
    """The stand-in for Podman only makes the moment last in which no container runs yet."""
    os.mkfifo(gate := tmp_path / "gate")
    starts = f"echo starting; read _ < {gate}; sleep 600 & echo $!; wait"
    (tmp_path / "podman").write_text(f"#!/bin/sh\ncase $1 in image) echo id;; run) {starts};; esac\n")
    (tmp_path / "podman").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    rig = make_rig().connect()
    key = rig.launch(["true"], env={}, image={"name": "tiny", "kind": "registry", "runtimes": ["podman"]})
    rig.first_line(key)
    rig.order("suspend", key)
    rig.reaches(key, "suspended")
    gate.write_text("\n")
    [pid] = until(lambda: rig.log(key).split()[1:])
    until(lambda: process_state(pid) == "T")
    rig.order("resume", key)
    until(lambda: process_state(pid) == "S")
    rig.order("stop", key, 5)
    assert rig.ended(key)[0] == "stopped"


def test_checkpoint_is_there_for_the_next_attempt(rig):
    save = "trap 'echo saved > $WORKBENCH_CHECKPOINT_DIR/state; exit 0' USR1; sleep 600 & echo ready; wait"
    key, deaf = rig.launch(save, task="resumable"), rig.launch("trap '' USR1; echo ready; sleep 600")
    rig.first_line(key), rig.first_line(deaf)
    rig.together(("checkpoint", key, 20, 1), ("checkpoint", deaf, 0.05, 1))
    assert (rig.ended(key), rig.ended(deaf)) == (("checkpointed", 0), ("checkpointed", 143))
    assert rig.output("cat $WORKBENCH_CHECKPOINT_DIR/state", task="resumable") == "saved\n"


def test_memory_limit_counts_shared_pages_once(rig):
    hog = "import time; data = b'x' * (80 << 20); time.sleep(600)"
    sharer = "import os, time; data = b'x' * (30 << 20); os.fork(); os.fork(); time.sleep(0.6)"
    over, under = (rig.launch([sys.executable, "-IS", "-c", code], mem_mb=70) for code in (hog, sharer))
    assert (rig.ended(over), rig.ended(under)) == (("memory_limit", 143), ("exited", 0))
    assert "limit of 70 MiB" in rig.latest[over]["detail"]


def test_log_reader_waits_for_an_attempt_that_has_not_arrived(rig):
    launch = rig.describe("echo hello; sleep 600")
    reading = rig.begin("read_log", launch["key"], "stdout", 0, 100, 100)
    rig.order("launch", launch)
    assert reading.result(30)[1] == b"hello\n"
    reading = rig.begin("read_log", launch["key"], "stdout", 6, 100, 100)
    rig.order("stop", launch["key"], 1)
    assert reading.result(30) == ({"offset": 6, "size": 6, "ended": True}, b"")


def test_supervisors_are_reused(rig):
    assert len({rig.output("echo $PPID") for _ in range(5)}) == 1


def test_host_describes_itself(rig):
    facts = rig.facts[0]
    assert facts["cpus"] == len(os.sched_getaffinity(0))
    assert 0 < until(lambda: rig.samples)[0]["used_mem_mb"] < facts["mem_mb"]
    assert rig.root.stat().st_mode & 0o777 == 0o700
    assert "supervisor" not in Path(f"/proc/{facts['pid']}/cmdline").read_text()
