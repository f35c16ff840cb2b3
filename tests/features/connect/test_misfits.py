"""Clients that stall, flood or talk nonsense, and parts of other versions."""

import random
import re
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec
import pytest

from tests.lab import Lab, until
from workbench import WorkbenchError
from workbench.controller.server.connection_limits import CONNECTIONS_PER_USER
from workbench.model.request import JobRequest
from workbench.protocol.frames import LENGTHS, PROTOCOL, Request, frame


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab.up()


@pytest.fixture
def dial(lab):
    path = lab.client.status().socket
    with ExitStack() as sockets:

        def dial(data=b"", wait_s=30):
            sock = sockets.enter_context(socket.socket(socket.AF_UNIX))
            sock.connect(path)
            sock.settimeout(wait_s)
            with suppress(OSError):
                sock.sendall(data)
            return sock

        yield dial


def peak_mb(lab):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{lab.client.status().pid}/status").read_text())[1]) >> 10


def test_half_frames_take_bounded_memory(lab, dial):
    before = peak_mb(lab)
    for _ in range(30):
        dial(LENGTHS.pack(15 << 20, 0) + bytes(14 << 20))
    assert peak_mb(lab) - before < 200


def test_a_flood_of_output_and_of_calls_whose_replies_nobody_reads(lab, dial):
    before, job = peak_mb(lab), lab.wait(lab.client.submit("head -c 50000000 /dev/zero"))
    for _ in range(5):
        dial(frame(Request(PROTOCOL, "read_log", {"target": str(job.id)})) * 200)
    dial(frame(Request(PROTOCOL, "status")) * 100_000, wait_s=0.3)
    assert lab.wait(lab.client.submit(["true"])).state == "succeeded"
    assert peak_mb(lab) - before < 100


def test_garbage_harms_nobody(lab, dial):
    pid, chance = lab.client.status().pid, random.Random(1)
    for size in range(1, 60):
        dial(chance.randbytes(size))
        dial(LENGTHS.pack(size, 0) + chance.randbytes(size))
    assert lab.client.status().pid == pid


def test_too_many_connections_cost_the_stalest(lab, dial):
    first = dial()
    for _ in range(CONNECTIONS_PER_USER):
        dial()
    assert first.recv(1) == b""
    assert lab.client.status().hosts_up == 1


def test_a_newer_client_works_until_it_asks_for_something_new(lab):
    def call(operation, **arguments):
        return lab.client._connection.send(operation, arguments, repeatable=False)

    request = msgspec.to_builtins(JobRequest(command=("true",)))
    assert call("submit", request=request | {"novel": None}, token="a" * 24, dry_run=True, novel=False)
    for operation, arguments in [
        ("novel", {}),
        ("hosts", {"novel": 1}),
        ("modify", {"targets": [str(lab.client.submit(["true"], hold=True).id)], "changes": {"novel": None}}),
        ("submit", {"request": request | {"novel": 1}, "token": "b" * 24}),
    ]:
        with pytest.raises(WorkbenchError, match=r"older than your client.*novel.*workbench down"):
            call(operation, **arguments)


def test_status_and_doctor_point_out_another_version(lab, monkeypatch):
    monkeypatch.setattr("workbench.client.client.__version__", "99.0")
    assert "this client 99.0" in lab.client.status().warnings[-1]
    assert "this client 99.0" in lab.client.doctor()[0].message


def test_any_client_can_stop_the_controller_and_a_changed_runner_adopts_its_task(lab, dial):
    job = lab.until_state(lab.client.submit(f"{lab.gate()}; echo done"), "running")
    stopping = dial(frame(Request(PROTOCOL + 1, "down", {"novel": 1})))
    assert b"error" not in stopping.makefile("rb").read()
    changed = "from workbench.hosts import handshake as h; h._sources()['main.py'] += '# newer'"
    program = (sys.executable, "-c", f"{changed}; from workbench.cli.main import main; main()")
    lab.spawn("serve", program=program, stderr=subprocess.DEVNULL)
    until(lab.client._connection.is_running)
    lab.up()
    assert len({name for each in lab.processes().values() for name in re.findall(r"workbench-\w+\.pyz", each)}) == 2
    lab.open_gate()
    assert (lab.wait(job).state, lab.log(job.id)) == ("succeeded", "done\n")
