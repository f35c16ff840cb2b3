"""What a hundred connected SSH hosts cost while nothing runs. One sshd serves them all."""

import time
from collections.abc import Iterator

from benchmarks.measuring import Row, cpu_s, lab, memory_mb

HOSTS, WINDOW_S = 100, 15


def measure() -> Iterator[Row]:
    with lab({"first": {}}, ssh=True) as ours:
        server = ours.ssh.hosts["first"]
        keys = {"identity_file": str(ours.ssh.identity_file), "known_hosts": str(ours.ssh.known_hosts)}
        ours.rewrite(
            {f"n{number}": {"address": "127.0.0.1", "port": server.port, "ssh": keys} for number in range(HOSTS)}
        )
        pid = ours.up().client.status().pid
        time.sleep(3)
        first_s = cpu_s(pid)
        time.sleep(WINDOW_S)
        percent = 100 * (cpu_s(pid) - first_s) / WINDOW_S
        runner_mb = max(memory_mb(host.runner_pid) for host in ours.client.hosts())
    yield Row(f"{HOSTS} idle SSH hosts: the controller", percent, "% of a core", "limit", 5, 1)
    yield Row(f"{HOSTS} idle SSH hosts: the largest runner", runner_mb, "MB", "limit", 25, 1)
