import fcntl
import os
import pty
import re
import select
import signal
import struct
import subprocess
import termios

import pytest

from tests.lab import Lab, is_alive, until
from workbench.model.errors import InputError, Refused

POLICY = """
function slurm_job_submit(job) slurm.log_user(job.script and "batch" or "interactive") return slurm.SUCCESS end
function slurm_job_modify() return slurm.SUCCESS end
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    hosts = {"n1": {"gpus": 1}, "pretend": {"transport": "simulated"}}
    with Lab(tmp_path_factory.mktemp("lab"), hosts, ssh=True, policy="policy.lua") as lab:
        (lab.cluster_file.parent / "policy.lua").write_text(POLICY)
        until(lambda: all(host.state == "up" for host in lab.client.hosts()))
        yield lab


class Terminal:
    def __init__(self, spawn, *words, size=(31, 97)):
        self.near, far = pty.openpty()
        self.resize(*size)
        self.modes = termios.tcgetattr(self.near)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), far)
        self.process = spawn(
            *words, **streams, start_new_session=True, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        )
        self.far, self.unread = far, ""

    def resize(self, rows, columns):
        fcntl.ioctl(self.near, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.near, keys.encode())

    def expect(self, pattern):
        while not (match := re.search(pattern, self.unread)):
            assert select.select([self.near], [], [], 30)[0], f"no {pattern} in {self.unread!r}"
            self.unread += os.read(self.near, 65536).decode(errors="replace")
        self.unread = self.unread[match.end() :]
        return match

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self.near)
        os.close(self.far)


def test_shell_is_a_terminal_on_the_host_that_outlives_the_controller(lab):
    with Terminal(lab.spawn, "shell", "--gpus", "1") as terminal:
        terminal.expect("interactive")
        terminal.type('echo "<$WORKBENCH_HOST $CUDA_VISIBLE_DEVICES $(stty size)>"\n')
        terminal.expect("<n1 0 31 97>")
        terminal.type("sh -c 'echo $((6 * 7)); exec sleep 600'\n")
        terminal.expect("42\r")
        terminal.type("\x03")
        terminal.resize(40, 120)
        terminal.type('echo "<$? $(stty size)>"\n')
        terminal.expect("<130 40 120>")
        lab.kill_controller()
        terminal.type("exit 7\n")
        assert terminal.process.wait(30) == 7
        assert termios.tcgetattr(terminal.near) == terminal.modes
    assert lab.host("n1").free.gpus == 1


def test_piped_shell_keeps_its_streams_apart_and_leaves_the_booking(lab):
    booking = lab.client.reserve(now=True, duration="1h", host="n1")
    text = "".join(f"{number}\n" for number in range(100_000))
    process = lab.spawn(
        "shell", "--in", booking.id, "--", "sh", "-c", "cat; echo no >&2; exit 3", stdin=subprocess.PIPE
    )
    out, err = process.communicate(text, timeout=30)
    assert (process.returncode, out == text, err.splitlines()[-1]) == (3, True, "no")
    assert next(lease for lease in lab.client.leases() if lease.id == booking.id).state == "active"
    lab.client.lease_cancel(booking.id)


def test_waiting_shell_says_why_and_ctrl_c_cancels_it(lab):
    blocker = lab.client.submit("sleep 600", gpus=1)
    with Terminal(lab.spawn, "shell", "--gpus", "1") as terminal:
        job = int(terminal.expect(r"Job (\d+) waits: .*GPU")[1])
        terminal.type("\x03")
        assert terminal.process.wait(30) == 130
    assert lab.client.show(job).state == "cancelled"
    lab.client.cancel(blocker.id)


def test_host_ends_the_shell_when_client_and_controller_are_both_gone(lab):
    with Terminal(lab.spawn, "shell", "--patience", "1s", "--", "sh", "-c", "echo pid $$.; exec sleep 600") as terminal:
        pid = int(terminal.expect(r"pid (\d+)\.")[1])
        controller = lab.client.status().pid
        os.kill(terminal.process.pid, signal.SIGKILL)
        os.kill(controller, signal.SIGKILL)
        until(lambda: not is_alive(pid) and not is_alive(controller), 20)


def test_closing_the_terminal_cancels_the_shell(lab):
    with Terminal(lab.spawn, "shell", "--", "sh", "-c", "echo job $WORKBENCH_JOB_ID.; exec sleep 600") as terminal:
        job = int(terminal.expect(r"job (\d+)\.")[1])
    assert lab.wait(job).state == "cancelled"


def test_shell_refuses_what_cannot_be_a_terminal(lab):
    with pytest.raises(Refused, match="simulated host runs nothing"):
        lab.client.shell(host="pretend")
    with pytest.raises(InputError, match="array"):
        lab.client.shell(array="1-3")
