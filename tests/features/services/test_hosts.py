"""Services on real hosts: their launch, checks, logs and upgrades."""

import os
import signal
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

from tests.lab import is_alive, until
from tests.sshlab import free_port
from workbench import Client
from workbench.model.errors import Refused
from workbench.runner.files.gc import INSTANCES_KEPT
from workbench.runner.services.rotation import PIECE_BYTES, PIECES_KEPT

SERVER = """
import os, socket
server = socket.create_server(("127.0.0.1", int(os.environ["PORT"])))
while True:
    with server.accept()[0] as peer:
        peer.recv(4096)
        peer.sendall("HTTP/1.0 {STATUS} X\\r\\n\\r\\n{WORD}".format(**os.environ).encode())
"""


def app(command, **fields):
    return {"id": "/app", "cmd": command, "cpus": 0.1, "backoffSeconds": 0, **fields}


def settled(lab, count):
    def replicas():
        found = lab.client.service("/app")
        return found.state == "healthy" and len(found.replicas) == count and found.replicas

    return until(replicas)


def pid_of(lab, replica):
    return int(until(lambda: lab.log(replica.task)).split()[0])


@pytest.mark.slow
def test_every_matching_host_keeps_exactly_one_instance(make_lab):
    wanted = {"attributes": {"rack": "a"}}
    lab = make_lab({"n1": wanted}, ssh=True)
    fields = {"instances": "*", "constraints": [["rack", "IS", "a"]]}
    lab.client.service_apply(app("echo $$; exec sleep 6006", **fields))
    settled(lab, 1)
    lab.rewrite({"n1": wanted, "n2": wanted})
    lab.client.reload()
    first, second = (pid_of(lab, each) for each in settled(lab, 2))

    os.kill(first, signal.SIGKILL)
    until(lambda: lab.client.service("/app").restarts == 1)
    pids = {each.host: pid_of(lab, each) for each in settled(lab, 2)}
    assert first not in pids.values() and second in pids.values()

    lab.kill_controller()
    assert all(map(is_alive, pids.values()))
    settled(lab.up(), 2)
    assert {pid for pid, command in lab.processes().items() if command.startswith("sleep 6006")} == {*pids.values()}
    assert lab.client.jobs() == lab.client.jobs(all=True) == []
    assert {(each.open_ended, each.end) for each in lab.client.leases() if each.state == "active"} == {(True, None)}

    lab.rewrite({"n1": wanted, "n2": {"attributes": {"rack": "b"}}})
    lab.client.reload()
    assert [each.host for each in settled(lab, 1)] == ["n1"]
    assert not is_alive(pids["n2"])
    assert lab.wb("down", "--cancel", "--yes").status == 0
    assert not is_alive(pids["n1"])
    assert pid_of(lab, settled(lab, 1)[0]) != pids["n1"]


def web(word, status=200, **check):
    return {
        "id": "/app",
        "args": [sys.executable, "-ISc", SERVER],
        "cpus": 0.1,
        "instances": 2,
        "env": {"WORD": word, "STATUS": str(status)},
        "upgradeStrategy": {"minimumHealthCapacity": 1, "maximumOverCapacity": 0.5},
        "healthChecks": [{"protocol": "HTTP", **check}],
    }


def answers(replicas):
    found, opener = [], urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for port in (each.ports[0] for each in replicas if each.state == "healthy"):
        with suppress(OSError), opener.open(f"http://127.0.0.1:{port}/", timeout=10) as reply:
            found.append(reply.read().decode())
    return found


def test_an_upgrade_keeps_its_floor_and_a_broken_one_halts_until_rolled_back(make_lab):
    lab = make_lab(2, ssh=True)
    lab.client.service_apply(web("one"))
    assert answers(settled(lab, 2)) == ["one", "one"]

    def keeps_serving_until(state):
        def look():
            before = lab.client.service("/app")
            served = answers(before.replicas)
            is_unchanged = lab.client.service("/app").replicas == before.replicas
            assert before.healthy >= 2
            assert len(served) >= 2 or not is_unchanged
            return is_unchanged and before.state == state and served

        return until(look)

    lab.client.service_apply(web("two"))
    assert keeps_serving_until("healthy") == ["two", "two"]
    serving = [each.task for each in settled(lab, 2)]
    lab.client.service_apply(web("bad", 500, gracePeriodSeconds=1, intervalSeconds=1, maxConsecutiveFailures=1))
    assert keeps_serving_until("halted") == ["two", "two"]
    assert "unhealthy" in lab.client.service("/app").reason
    assert [each.service for each in lab.client.attention() if each.kind == "rollout_stalled"] == ["/app"]
    lab.client.service_rollback("/app")
    assert keeps_serving_until("healthy") == ["two", "two"]
    assert [each.task for each in settled(lab, 2)] == serving


def test_a_command_check_sees_the_instance_leaves_no_strays_and_outlasts_its_runner(make_lab):
    lab = make_lab()
    command = f"setsid sleep 600 & echo $! >> {lab.scratch}/strays; [ $(cat well) = $PORT_WEB_UI ]"
    check = {"protocol": "COMMAND", "command": {"value": command}, "delaySeconds": 0, "intervalSeconds": 1}
    script = "echo $$ $PWD $MESOS_SANDBOX $HOST $MARATHON_APP_ID $PORT0 $PORT_80; echo $PORT > well; exec sleep 600"
    fields = {"env": {"HOST": "mine"}, "portDefinitions": [{"port": 80, "name": "web-ui"}]}
    lab.client.service_apply(app(script, healthChecks=[check | {"maxConsecutiveFailures": 1}], **fields))
    (replica,) = settled(lab, 1)
    pid, folder, *rest = lab.log(replica.task).split()
    assert rest == [folder, "mine", "/app", str(replica.ports[0]), str(replica.ports[0])]
    assert not is_alive(int((lab.scratch / "strays").read_text().split()[0]))

    lab.kill_controller()
    Path(folder, "well").write_text("no")
    until(lambda: lab.client.service("/app").restarts == 1)  # Well within the 300 s of grace, which the pass ended.
    assert not is_alive(int(pid))
    assert settled(lab, 1)[0].task != replica.task


def test_init_does_not_hide_a_cluster_whose_only_work_is_a_service(make_lab):
    lab = make_lab()
    lab.client.service_apply(app("exec sleep 600"))
    settled(lab, 1)
    with pytest.raises(Refused, match="jobs or services"):
        Client.init("127.0.0.1", cluster=lab.cluster_file, force=True, port=str(free_port()), name="other")


def test_logs_stay_bounded_and_are_followed_across_rotations(make_lab):
    lab = make_lab()
    script = f"echo first; {lab.gate()}; head -c {6 * PIECE_BYTES} /dev/zero; echo last; exec sleep 600"
    lab.client.service_apply(app(script))
    task = settled(lab, 1)[0].task
    following = lab.client.logs(task, follow=True)
    assert next(following) == b"first\n"
    lab.open_gate()
    assert any(b"last\n" in chunk for chunk in following)
    kept = sum(path.stat().st_size for path in lab.folder.glob("work/*/n1/attempts/*.stdout/*"))
    assert (PIECES_KEPT - 1) * PIECE_BYTES <= kept < (PIECES_KEPT + 0.1) * PIECE_BYTES
    log = lab.log(task)
    assert (len(log), log[-5:]) == (kept, "last\n")


def test_a_crash_loop_leaves_few_files_and_gc_clears_those(make_lab):
    lab, crashes = make_lab(), INSTANCES_KEPT + 2
    script = f"echo $$; [ $WORKBENCH_TASK_INDEX -ge {crashes} ] && exec sleep 600"
    lab.client.service_apply(app(script, instances=crashes))
    until(lambda: lab.client.service("/app").restarts == crashes)
    replicas = settled(lab, crashes)

    def count(part):
        return len(list(lab.folder.glob(f"work/*/n1/attempts/*.{part}")))

    until(lambda: count("sandbox") == crashes + INSTANCES_KEPT)
    lab.client.gc(older_than=0)
    assert count("record") == count("stdout") == crashes
    assert is_alive(pid_of(lab, replicas[0]))
    with pytest.raises(Refused, match="were cleared"):
        lab.log(f"{lab.client.service('/app').job}.0")
