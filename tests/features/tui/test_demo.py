"""`workbench demo` on a real terminal, from its first job to the last trace of it."""

import contextlib
import fcntl
import os
import pty
import select
import signal
import struct
import subprocess
import sys
import termios
import time
from pathlib import Path

import pytest

from tests.features.tui.driver import DEADLINE_S
from workbench import Client
from workbench.demo.lab import throwaway_lab
from workbench.demo.scenes import SCENES


def processes_with(variable):
    found = []
    for environ in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if variable.encode() in environ.read_bytes().split(b"\0"):
                found.append((environ.parent / "cmdline").read_bytes())
    return found


def read_until(terminal, condition):
    output, deadline = b"", time.monotonic() + DEADLINE_S
    while not condition(output):
        assert time.monotonic() < deadline, output[-3000:]
        if terminal is None:
            time.sleep(0.05)
        elif select.select([terminal], [], [], 0.05)[0]:
            with contextlib.suppress(OSError):
                output += os.read(terminal, 65536)


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["ctrl-c", "sigterm", "hang-up"])
def test_the_demo_leaves_nothing_behind(tmp_path, ending):
    terminal, seat = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", 36, 120, 0, 0))
    environment = os.environ | {"TMPDIR": str(tmp_path), "TERM": "xterm-256color"}
    command = ["setsid", "--ctty", sys.executable, "-m", "workbench", "demo"]
    demo = subprocess.Popen(command, stdin=seat, stdout=seat, stderr=seat, env=environment)
    os.close(seat)
    try:
        read_until(terminal, lambda output: b"DEMO" in output and "● running".encode() in output)
        assert len(processes_with(f"TMPDIR={tmp_path}")) > 2
        if ending == "ctrl-c":
            os.write(terminal, b"\x03")
        elif ending == "sigterm":
            demo.terminate()
        else:
            os.close(terminal)
            terminal = None
        read_until(terminal, lambda _: demo.poll() is not None and not processes_with(f"TMPDIR={tmp_path}"))
    finally:
        demo.send_signal(signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            demo.wait(10)
        demo.kill()
        if terminal is not None:
            os.close(terminal)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_every_scene_is_accepted_and_a_signal_outside_the_tui_clears_the_lab():
    with pytest.raises(SystemExit), throwaway_lab() as cluster_file, Client(cluster_file) as client:
        for scene in SCENES:
            scene.perform(client)
        jobs, services, leases, gpus = client.jobs(), client.services(), client.leases(), client.gpus()
        signal.raise_signal(signal.SIGHUP)
    assert len(jobs) >= len(SCENES) and len({job.role for job in jobs}) >= 3 and len({job.user for job in jobs}) >= 4
    assert gpus and all(gpu.simulated for gpu in gpus)
    assert any(lease.kind == "maintenance" for lease in leases) and any(lease.series for lease in leases)
    assert {service.instances for service in services} == {"*", 2}
    assert not cluster_file.parent.exists()
