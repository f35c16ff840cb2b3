"""`--port` and `forward`."""

import hashlib
import os
import re
import socket
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.lab import until
from tests.sshlab import free_port
from workbench import InputError, Refused

ECHO = """
import os, socket, threading
def serve(connection):
    with connection:
        while data := connection.recv(1 << 16):
            connection.sendall(data)
server = socket.create_server(("127.0.0.1", int(os.environ["PORT"])), backlog=256)
while True:
    threading.Thread(target=serve, args=(server.accept()[0],)).start()
"""


def echo_job(lab, **flags):
    return lab.client.submit(["python3", "-c", ECHO], port="auto", **flags)


def echoed(port, data):
    with socket.create_connection(("127.0.0.1", port), 30) as connection, ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: (connection.sendall(data), connection.shutdown(socket.SHUT_WR)))
        return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def is_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_tasks_get_ports_of_their_own_and_a_forward_carries_many_connections(lab):
    job, notes = echo_job(lab, array="0-1"), []
    with (
        lab.client.forward(f"{job.id}.0", note=notes.append) as first,
        lab.client.forward(f"{job.id}.1") as second,
        ThreadPoolExecutor(20) as pool,
    ):
        assert first.remote_port != second.remote_port
        assert f"Port {first.remote_port} is busy here, so {first.port} takes its place." in notes
        sent = [os.urandom(3 << 20), *(os.urandom(size * 1000) for size in range(19))]
        assert list(pool.map(lambda data: echoed(first.port, data), sent)) == sent
        lab.client.cancel(f"{job.id}.1")
        assert "has ended" in second.wait() and is_closed(second.port)
    assert is_closed(first.port)


def test_run_forwards_while_attached(lab):
    local = free_port()
    process = lab.spawn(
        "run", "--port", f"{local}:auto", "--", "sh", "-c", "echo hi >a; exec python3 -m http.server -b 127.0.0.1 $PORT"
    )
    url = next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line)))
    assert url == f"http://127.0.0.1:{local}/" and urllib.request.urlopen(url + "a").read() == b"hi\n"
    process.terminate()
    process.wait(30)


def test_closed_and_foreign_ports_are_refused(lab):
    job = lab.until_state(lab.client.submit("sleep 600"), "running")
    with pytest.raises(Refused, match="nothing listens on port"):
        lab.client.forward(job.id, free_port(), timeout=0)
    with socket.create_server(("127.0.0.1", 0)) as other, pytest.raises(Refused, match="outside the job"):
        lab.client.forward(job.id, other.getsockname()[1], timeout=0)
    with pytest.raises(InputError, match="Name the port"):
        lab.client.forward(job.id)
    for port in ("0", "65536", "a:b", "1:2:3", "-1", ""):
        with pytest.raises(InputError, match="is not a port"):
            lab.client.forward(job.id, port)


@pytest.mark.slow
def test_stalled_reader_holds_up_only_itself_in_bounded_memory(lab):
    with (
        lab.client.forward(echo_job(lab).id) as forward,
        socket.create_connection(("127.0.0.1", forward.port)) as stuck,
    ):
        stuck.settimeout(2)
        block, sent, digest = os.urandom(1 << 16), 0, hashlib.sha256()
        with pytest.raises(TimeoutError):
            while sent < 1 << 28:
                sent += (count := stuck.send(block))
                digest.update(block[:count])
        assert sent < 64 << 20  # Nearly all of it lies in the kernel's buffers for four sockets.
        assert echoed(forward.port, b"others") == b"others"
        stuck.settimeout(30)
        stuck.shutdown(socket.SHUT_WR)
        assert hashlib.sha256(b"".join(iter(lambda: stuck.recv(1 << 20), b""))).digest() == digest.digest()


@pytest.mark.slow
def test_forward_picks_up_after_a_broken_link_and_a_new_controller(lab):
    with lab.client.forward(echo_job(lab).id) as forward:
        with socket.create_connection(("127.0.0.1", forward.port), 30) as cut:
            cut.sendall(b"a")
            assert cut.recv(1) == b"a"
            lab.ssh.hosts["n1"].cut_links()
            with pytest.raises(ConnectionResetError):
                cut.recv(1)
        assert echoed(forward.port, b"again") == b"again"
        lab.kill_controller()
        assert echoed(forward.port, b"and again") == b"and again"


@pytest.mark.slow
def test_forward_follows_a_service_to_its_next_instance(lab):
    app = {"id": "echo", "args": ["python3", "-c", ECHO], "cpus": 0.1, "mem": 100, "ports": [0]}
    lab.client.service_apply(app)
    try:
        with lab.client.forward("/echo") as forward:
            assert echoed(forward.port, b"first") == b"first"
            lab.client.service_restart("echo")
            until(lambda: lab.client.show(int(forward.task.split(".")[0])).ended_at)
            assert echoed(forward.port, b"next") == b"next"
    finally:
        lab.client.service_remove("echo")


@pytest.mark.slow
def test_streams_pass_a_jump_host_to_the_oldest_python(make_lab):
    lab = make_lab({"gate": {}}, ssh=True)
    lab.ssh.add_host("far", python=os.environ.get("WORKBENCH_TEST_PYTHON38"))
    with lab.ssh.ssh_config.open("a") as file:
        file.write("Host far\n  ProxyJump gate\n")
    lab.rewrite({"far": {}})
    job, data = echo_job(lab), os.urandom(3 << 20)
    with lab.client.forward(job.id) as forward:
        assert echoed(forward.port, data) == data
    (config := lab.scratch / "config").write_text(lab.wb("ssh-config").out)
    ssh = ["ssh", "-F", config, f"{job.id}.workbench", "cat"]
    assert subprocess.run(ssh, input=data, capture_output=True, timeout=60).stdout == data


def test_copy_goes_on_while_someone_types(lab):
    job, data = echo_job(lab), os.urandom(6 << 20)
    with lab.client.forward(job.id) as forward:
        typist = lab.spawn("shell", "--job", job.id, "--", "cat", stdin=subprocess.PIPE)
        os.write(typist.stdin.fileno(), b"key\n")
        assert typist.stdout.readline() == "key\n"
        assert echoed(forward.port, data) == data
