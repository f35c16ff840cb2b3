"""Real SSH hosts for tests: OpenSSH's server on loopback ports, with throw-away keys.

As root each host has a mount namespace of its own, in which the other hosts' homes and `private_folder` are empty.
"""

import contextlib
import functools
import os
import pwd
import secrets
import shlex
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from workbench.model.cluster import SshSettings

SSHD = "/usr/sbin/sshd"


def require_sshd():
    if os.path.exists(SSHD):
        return
    reason = f"{SSHD} is missing: install openssh-server"
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def make_key(path, kind="ed25519", passphrase=""):
    """Write a key pair and return its public half as `TYPE BASE64`."""
    subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-C", "", "-f", path], check=True)
    return Path(f"{path}.pub").read_text().strip()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _live_processes():
    """Each pid's (name, parent)."""
    found = {}
    for entry in Path("/proc").iterdir():
        if entry.name.isdigit():
            with contextlib.suppress(OSError):
                head, _, tail = (entry / "stat").read_text(errors="replace").rpartition(") ")
                if tail and tail[0] != "Z":
                    found[int(entry.name)] = (head.partition("(")[2], int(tail.split()[1]))
    return found


def _with_descendants(roots, processes):
    family = set(roots)
    while more := {pid for pid, (_, parent) in processes.items() if parent in family} - family:
        family |= more
    return family


def _mentions(pid, part, text):
    try:
        return text.encode() in Path(f"/proc/{pid}/{part}").read_bytes()
    except OSError:
        return False


def _kill(pids, number=signal.SIGKILL):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def end_marked_processes(part, marker):
    """Kill the processes whose `environ` or `cmdline` holds a marker unique to one test, and their descendants."""
    deadline = time.monotonic() + 10
    while True:
        processes = _live_processes()
        marked = [pid for pid in processes if pid != os.getpid() and _mentions(pid, part, marker)]
        if not marked:
            return
        assert time.monotonic() < deadline, f"processes {marked} would not die"
        _kill(_with_descendants(marked, processes))
        time.sleep(0.01)


@functools.cache
def _can_isolate():
    probe = ["unshare", "--mount", "mount", "-t", "tmpfs", "none", "/run"]
    try:
        return os.geteuid() == 0 and subprocess.run(probe, capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


class SshHost:
    def __init__(self, lab, name, shell, python):
        self.name = name
        self.port = free_port()
        self.home = lab.folder / "homes" / name
        self.python = self.home / "bin" / "python3"
        self._lab = lab
        self._shell = shell
        self._folder = lab.folder / "servers" / name
        self._server = None
        self._folder.mkdir(parents=True)
        self.python.parent.mkdir(parents=True)
        self.python.symlink_to(python)
        (self.home / ".profile").write_text('PATH="$HOME/bin:$PATH"\n')
        self.public_key = make_key(self._folder / "host_key")
        self._boot_id = None
        self.sshd_options = []
        """More lines for sshd_config, read by the next `start`."""

    def start(self):
        if self._server:
            return
        log = self._folder / "sshd.log"
        log.write_text("")
        (self._folder / "sshd_config").write_text(self._config())
        command = [SSHD, "-D", "-f", str(self._folder / "sshd_config"), "-E", str(log)]
        if self._lab.isolated:
            command = ["unshare", "--mount", "sh", "-ec", f"{self._mounts()}\nexec {shlex.join(command)}"]
        elif os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        server = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
        deadline = time.monotonic() + 30
        while "Server listening" not in log.read_text():
            if server.poll() is not None or time.monotonic() > deadline:
                server.kill()
                server.wait()
                raise RuntimeError(f"sshd did not start: {log.read_text()}")
            time.sleep(0.005)
        self._server = server

    def stop(self):
        """Close the port and every connection. Tasks go on."""
        if self._server:
            self._server.send_signal(signal.SIGSTOP)  # So that no connection slips in.
            self.cut_links()
            self._server.kill()
            self._server.wait()
            self._server = None

    def own_pids(self):
        """The runner, supervisors and tasks."""
        processes, marker = _live_processes(), f"HOME={self.home}\0"
        return _with_descendants([pid for pid in processes if _mentions(pid, "environ", marker)], processes)

    def power_off(self):
        """End every process of the host at once. In an isolated lab, the next `start` has a new boot id."""
        self.stop()
        frozen = set()
        while fresh := self.own_pids() - frozen:  # So that no supervisor sees its task die.
            _kill(sorted(fresh), signal.SIGSTOP)
            frozen |= fresh
        _kill(frozen)
        end_marked_processes("environ", f"HOME={self.home}\0")
        self._boot_id = self._folder / "boot_id"
        self._boot_id.write_text(f"{secrets.token_hex(16)}\n")

    def link_pids(self):
        if not self._server:
            return []
        processes = _live_processes()
        family = _with_descendants([self._server.pid], processes) - {self._server.pid}
        return [pid for pid in family if processes[pid][0].startswith("sshd")]

    def cut_links(self):
        _kill(self.link_pids())

    def _config(self):
        lines = [
            "MaxStartups 100",  # Unlike most keywords, it takes its last value.
            *self.sshd_options,
            f"ListenAddress 127.0.0.1:{self.port}",
            f'HostKey "{self._folder}/host_key"',
            f'AuthorizedKeysFile "{self._lab.authorized_keys}"',
            "PidFile none",
            "StrictModes no",
            "UsePAM no",
            "PermitUserRC no",
            "PasswordAuthentication no",
            "KbdInteractiveAuthentication no",
            f'SetEnv "HOME={self.home}" "PATH={self.python.parent}:{self._lab.search_path}" {self._lab.marker}',
        ]
        return "\n".join(lines) + "\n"

    def _mounts(self):
        accounts = [
            f"{a.pw_name}:x:{a.pw_uid}:{a.pw_gid}::"
            + (f"{self.home}:{self._shell}" if a.pw_uid == 0 else f"{a.pw_dir}:{a.pw_shell}")
            for a in pwd.getpwall()
        ]
        (self._folder / "passwd").write_text("\n".join(accounts) + "\n")
        steps = [
            ["mount", "-t", "tmpfs", "-o", "mode=755", "none", "/run"],
            ["mkdir", "/run/sshd", "/run/home"],
            ["mount", "--bind", self.home, "/run/home"],
            ["mount", "-t", "tmpfs", "none", self.home.parent],
            ["mkdir", self.home],
            ["mount", "--bind", "/run/home", self.home],
            ["mount", "-t", "tmpfs", "none", self._lab.private_folder],
            ["mount", "--bind", self._folder / "passwd", "/etc/passwd"],
        ]
        if self._boot_id:
            steps.append(["mount", "--bind", self._boot_id, "/proc/sys/kernel/random/boot_id"])
        return "\n".join(shlex.join(map(str, step)) for step in steps)


class SshLab:
    def __init__(self, folder):
        require_sshd()
        self.folder = Path(folder).resolve()
        self.isolated = _can_isolate()
        self.hosts = {}
        self.user = pwd.getpwuid(os.geteuid()).pw_name
        self.marker = f"SSHLAB_ID={secrets.token_hex(8)}"
        self.search_path = "/usr/local/bin:/usr/bin:/bin"
        self.private_folder = self.folder / "private"
        self.private_folder.mkdir(parents=True)
        self.ssh_config = self.folder / "ssh_config"
        self.known_hosts = self.folder / "known_hosts"
        self.identity_file = self.folder / "id_ed25519"
        self.authorized_keys = self.folder / "authorized_keys"
        self.authorized_keys.write_text(make_key(self.identity_file) + "\n")
        self.ssh_config.touch()
        self.known_hosts.touch()

    def add_host(self, name, shell="/bin/bash", python=None):
        """Start a host whose key is already known. `shell` takes effect only when the lab is isolated."""
        host = self.hosts[name] = SshHost(self, name, shell, python or os.path.realpath(sys.executable))
        try:
            host.start()
        except RuntimeError:  # Another test took the port first.
            host.port = free_port()
            host.start()
        with self.known_hosts.open("a") as file:
            file.write(f"[127.0.0.1]:{host.port} {host.public_key}\n")
        with self.ssh_config.open("a") as file:
            file.write(
                f"Host {name}\n  HostName 127.0.0.1\n  Port {host.port}\n  User {self.user}\n"
                f'  IdentityFile "{self.identity_file}"\n  IdentitiesOnly yes\n'
                f'  UserKnownHostsFile "{self.known_hosts}"\n  GlobalKnownHostsFile /dev/null\n'
            )
        return host

    def settings(self):
        return SshSettings(config=str(self.ssh_config))

    def close(self):
        for host in self.hosts.values():
            host.stop()
        end_marked_processes("environ", self.marker)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
