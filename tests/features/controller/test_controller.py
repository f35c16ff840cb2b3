import json
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.lab import is_alive, until
from tests.sshlab import require_sshd
from workbench.protocol import paths


def controllers(lab):
    return [pid for pid, command in lab.processes().items() if " serve " in command]


def test_racing_commands_start_one_controller(make_lab):
    lab = make_lab()
    racers = [lab.spawn("up", "--json") for _ in range(3)]
    pids = {json.loads(racer.communicate()[0])["pid"] for racer in racers}
    assert len(pids) == 1
    until(lambda: controllers(lab) == list(pids))


@pytest.mark.slow
def test_up_waits_for_a_host_that_is_slow_to_log_in(make_lab):
    lab = make_lab(ssh=True).up()
    lab.client.down()
    host = lab.ssh.hosts["n1"]
    host.stop()
    host.sshd_options.append('ForceCommand sleep 2; eval "$SSH_ORIGINAL_COMMAND"')
    host.start()
    assert "1 of 1 up" in lab.wb("up").out
    lab.client.down()
    host.stop()
    done = lab.wb("up")
    assert "0 of 1 up" in done.out
    assert "`workbench hosts`" in done.err


def test_a_state_dir_too_deep_for_a_socket_works_and_a_removed_socket_comes_back(make_lab):
    lab = make_lab()
    lab.rewrite(state_dir=str(lab.folder.joinpath(*["a deep folder"] * 12)))
    status = lab.client.status()
    os.unlink(status.socket)
    assert lab.wb("run", "--", "echo", "hi").out == "hi\n"
    assert lab.client.status().pid == status.pid
    lab.client.down()
    assert not os.path.exists(status.socket)


def test_a_lock_of_another_machine_holds_until_it_is_taken_over(make_lab):
    lab = make_lab()
    lab.state_dir.mkdir()
    with open(paths.lock_path(str(lab.state_dir)), "w") as lock:
        lock.write("other-machine 4321\n")
    refused = lab.wb("jobs")
    assert refused.status == 1
    assert "other-machine" in refused.err and "--take-over" in refused.err
    assert lab.wb("up", "--take-over").status == 0
    assert lab.wait(lab.client.submit(["true"])).state == "succeeded"


def test_down_leaves_tasks_running_and_down_cancel_leaves_no_process(make_lab):
    lab = make_lab(ssh=True)
    job = lab.client.submit("trap '' TERM; setsid sleep 600 & echo $!; wait")
    pid = int(until(lambda: lab.log(job.id)))
    assert lab.client.down()
    until(lambda: not controllers(lab))
    assert is_alive(pid)

    assert lab.client.down(cancel=True)
    assert not is_alive(pid)
    until(lambda: not lab.processes())
    assert lab.client.show(job.id).state == "cancelled"


def test_changes_stream_only_the_rows_that_changed(make_lab):
    lab = make_lab().up()
    older = lab.client.submit(["true"], hold=True)
    first = lab.client.changes()
    assert first.complete and [job.id for job in first.jobs] == [older.id]

    def watch(cursor):
        states = []
        while "succeeded" not in states:
            changes = lab.client.changes(cursor)
            assert not changes.complete and older.id not in [job.id for job in changes.jobs]
            cursor, states = changes.cursor, states + [job.state for job in changes.jobs]
            if "running" in states:
                lab.open_gate()
        return cursor

    with ThreadPoolExecutor() as threads:
        watcher = threads.submit(watch, first.cursor)
        lab.client.submit(lab.gate(), time="60s")
        cursor = watcher.result()
    lab.kill_controller()
    assert lab.client.changes(cursor).complete


def test_a_host_that_hangs_delays_no_other(make_lab):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        lab = make_lab({"mute": {"address": "127.0.0.1", "port": mute.getsockname()[1]}, "n1": {}}, ssh=True)
        job = lab.wait(lab.client.submit("echo $WORKBENCH_HOST"))
        assert lab.log(job.id) == "n1\n"
        assert lab.host("mute").state == "connecting"
        assert lab.client.down(cancel=True)


@pytest.fixture
def agent_socket(tmp_path_factory):
    require_sshd()
    path = tmp_path_factory.mktemp("agent") / "socket"
    with subprocess.Popen(["ssh-agent", "-D", "-a", path], stdout=subprocess.DEVNULL) as agent:
        until(path.exists)
        yield str(path)
        agent.kill()


def test_the_agent_of_a_later_command_is_adopted(make_lab, agent_socket):
    lab = make_lab(ssh=True)
    key, env = lab.ssh.identity_file, {"SSH_AUTH_SOCK": agent_socket}
    subprocess.run(["ssh-add", "-q", key], env=os.environ | env, check=True)
    subprocess.run(["ssh-keygen", "-qp", "-a1", "-N", "secret", "-f", key], check=True, capture_output=True)
    assert "ssh-add" in until(lambda: lab.host("n1").reason)
    assert lab.wb("run", "--", "echo", "in", env=env).out == "in\n"
