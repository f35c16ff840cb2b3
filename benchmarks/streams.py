"""A key's echo and a forwarded port, beside plain ssh over the same sshd."""

import os
import pty
import select
import socket
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from benchmarks.measuring import Row, lab, medians, wall_s
from tests.lab import Lab, until
from tests.sshlab import free_port
from workbench.runner.frames import reuse_memory

KEYS, COPY_MB, MARGIN_MS = 100, 200, 5
SERVER = """
import os, socket, threading
def serve(connection):
    with connection:
        word, block = connection.recv(1), bytes(1 << 20)
        for _ in range(int(os.environ["COPY_MB"]) if word == b"d" else 0):
            connection.sendall(block)
        while connection.recv(1 << 20):
            pass
server = socket.create_server(("127.0.0.1", int(os.environ["PORT"])))
while True:
    threading.Thread(target=serve, args=(server.accept()[0],)).start()
"""


def download(port: int) -> None:
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(b"d")
        connection.shutdown(socket.SHUT_WR)
        assert sum(map(len, iter(partial(connection.recv, 1 << 20), b""))) == COPY_MB << 20


def upload(port: int) -> None:
    with socket.create_connection(("127.0.0.1", port)) as connection:
        for block in (b"u", *[bytes(1 << 20)] * COPY_MB):
            connection.sendall(block)
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(1) == b""


@contextmanager
def running(process: subprocess.Popen[str]) -> Iterator[subprocess.Popen[str]]:
    with process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def terminal(spawn: Callable[..., subprocess.Popen[str]]) -> Iterator[int]:
    near, far = pty.openpty()
    with running(spawn("echo ready; exec cat", stdin=far, stdout=far, stderr=far)):
        shown = b""
        while b"ready" not in shown:
            shown += os.read(near, 4096)
        while select.select([near], [], [], 0.2)[0]:
            os.read(near, 4096)
        yield near
    for descriptor in (near, far):
        os.close(descriptor)


def echo_ms(near: int, meanwhile: Callable[[], object] | None) -> float:
    """Keys count only while the copying lasts. `meanwhile` is repeated until it returns true."""
    done, waits_s = threading.Event(), []

    def keep_copying() -> None:
        while not done.is_set() and not (meanwhile() if meanwhile else done.wait()):
            pass

    copier = threading.Thread(target=keep_copying)
    copier.start()
    time.sleep(0.3)
    while len(waits_s) < KEYS and copier.is_alive():
        time.sleep(0.01)
        waits_s.append(wall_s(lambda: (os.write(near, b"x"), os.read(near, 1))))
    done.set()
    copier.join()
    return 1000 * statistics.median(waits_s)


def stage(ours: Lab) -> Callable[[], object]:
    """Each call sends the host a file that it has never seen, and which the controller has already."""
    ready = []
    for number in range(2):
        (path := ours.project / f"large{number}").write_bytes(os.urandom(COPY_MB << 20))
        ready.append(ours.client.submit("true", stage=path, hold=True).id)
        path.unlink()

    def send() -> bool:
        ours.wait(ours.client.release(ready.pop())[0])
        return not ready

    return send


def measure() -> Iterator[Row]:
    reuse_memory()  # Or the first download would pay for this process's page faults.
    with lab({"n1": {"cpus": 4}}, ssh=True) as ours, ExitStack() as stack:
        ssh = ["ssh", "-F", str(ours.ssh.ssh_config), "-oIgnoreUnknown=ObscureKeystrokeTiming"]
        ssh += ["-oObscureKeystrokeTiming=no"]  # It would hold each key back for up to 20 ms.
        remote, port, their_port = free_port(), free_port(), free_port()
        job = ours.up().client.submit(["python3", "-c", SERVER], env={"PORT": remote, "COPY_MB": COPY_MB})
        stack.enter_context(running(ours.spawn("forward", job.id, f"{port}:{remote}"))).stdout.readline()
        stack.enter_context(running(subprocess.Popen([*ssh, "-N", "-L", f"{their_port}:127.0.0.1:{remote}", "n1"])))
        until(lambda: socket.socket().connect_ex(("127.0.0.1", their_port)) == 0)
        for copy in (download, upload):
            times_s = medians(3, *(partial(wall_s, partial(copy, each)) for each in (port, their_port)))
            yield Row(f"A forwarded port: {COPY_MB} MB, {copy.__name__}", times_s[0], "s", "`ssh -L`", times_s[1], 2)

        shell = stack.enter_context(terminal(partial(ours.spawn, "shell", "--job", job.id, "--", "sh", "-c")))
        plain = stack.enter_context(terminal(lambda line, **ends: subprocess.Popen([*ssh, "-t", "n1", line], **ends)))
        for work, our_copy, their_copy in (
            ("A key's echo", None, None),
            ("The same during a download", partial(download, port), partial(download, their_port)),
            ("The same during an upload", partial(upload, port), partial(upload, their_port)),
            ("The same while files are staged", stage(ours), partial(upload, their_port)),
        ):
            our_ms, their_ms = echo_ms(shell, our_copy), echo_ms(plain, their_copy)
            yield Row(work, our_ms, "ms", f"`ssh`'s {their_ms:.2f} ms and {MARGIN_MS} more", their_ms + MARGIN_MS, 1)
