"""A whole throw-away cluster for end-to-end tests: its file, its controller and its hosts."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import yaml

from tests.sshlab import SshLab, end_marked_processes
from workbench import Client
from workbench.protocol import signposts

HOST_DEFAULTS = {"cpus": 2, "mem": "4G"}


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def until(condition, timeout_s=60):
    """Return the first true value that `condition` gives."""
    deadline, pause_s = time.monotonic() + timeout_s, 0.02
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout_s} s: {condition}"
        time.sleep(pause_s)
        pause_s = min(1.2 * pause_s, 0.1)  # Asking takes CPU time from what is awaited.
    return value


def is_alive(pid):
    """A zombie counts as gone, since a container's first process may never reap it."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] not in (b"Z", b"X")
    except OSError:
        return False


class Lab:
    """`hosts` is a count (n1, n2, ...) or each host's keys by its name. Other keywords are keys of the cluster file.

    Hosts have 2 CPUs and 4G unless they say otherwise, and a key set to None is left out. With `ssh`, each host that
    names no port or transport is a real sshd, which as root cannot see `project`, the submit folder.
    """

    def __init__(self, folder, hosts=1, *, ssh=False, **cluster_keys):
        self.folder = Path(folder).resolve()
        self.ssh = SshLab(self.folder / "ssh") if ssh else None
        private = self.ssh.private_folder if ssh else self.folder
        self.project = private / "project"
        self.home = private / "home"
        self.cluster_file = private / "cluster.yaml"
        self.scratch = self.folder / "scratch"
        """A folder that the test and every host can see, for gates and tallies."""
        for each in (self.project, self.home, self.scratch):
            each.mkdir(parents=True)
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
        self.env |= {"HOME": str(self.home), "WORKBENCH_CLUSTER": str(self.cluster_file)}
        """The environment of `wb` and `spawn`."""
        self._keys = {"name": "lab", "state_dir": str(private / "state"), "shared_disk": not ssh}
        if ssh:
            self._keys["ssh"] = {"config": str(self.ssh.ssh_config)}
        self._client = None
        self._spawned = []
        try:
            self.rewrite(hosts, **cluster_keys)
        except BaseException:
            self.close()
            raise

    @property
    def state_dir(self):
        return Path(self._keys["state_dir"])

    @property
    def client(self):
        """Starts the controller on its first call, and again after `kill_controller`."""
        self._client = self._client or Client(self.cluster_file)
        return self._client

    def rewrite(self, hosts=None, **cluster_keys):
        """Replace these keys in the cluster file. The controller reads it at the next `reload` or start."""
        if isinstance(hosts, int):
            hosts = {f"n{number}": {} for number in range(1, hosts + 1)}
        if hosts is not None:
            self._keys["hosts"] = [self._host_entry(name, keys) for name, keys in hosts.items()]
        self._keys |= cluster_keys
        self._keys["scheduling"] = {"shutdown_time": "1s", **self._keys.get("scheduling", {})}
        self.cluster_file.write_text(yaml.safe_dump(_stated(self._keys), sort_keys=False))

    def up(self):
        """Start the controller and wait until every host has answered."""
        until(lambda: all(host.runner_pid and host.state != "unreachable" for host in self.client.hosts()))
        return self

    def spawn(self, *words, env=None, program=(sys.executable, "-m", "workbench"), **streams):
        """Start the real command line in `project`, and return its process."""
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        command = [*program, *map(str, words)]
        process = subprocess.Popen(command, cwd=self.project, env=self.env | (env or {}), text=True, **streams)
        self._spawned.append(process)
        return process

    def wb(self, *words, **options):
        """Run the real command line to its end."""
        process = self.spawn(*words, **options)
        out, err = process.communicate(timeout=120)
        return Outcome(process.returncode, out, err)

    def host(self, name):
        return next(host for host in self.client.hosts() if host.name == name)

    def log(self, target, **options):
        return b"".join(self.client.logs(target, **options)).decode()

    def wait(self, job):
        """Return the job, given as itself or its id, once it has ended."""
        return self.client.wait(getattr(job, "id", job), timeout=120)

    def until_state(self, job, state):
        """Return the job, given as itself or its id, once it is in this state."""
        job_id = getattr(job, "id", job)
        return until(lambda: (found := self.client.show(job_id)).state == state and found)

    def gate(self, name="gate"):
        """A shell command that waits until `open_gate` is called with the same name."""
        return f"until [ -e '{self.scratch / name}' ]; do sleep 0.03; done"

    def open_gate(self, name="gate"):
        (self.scratch / name).touch()

    def kill_controller(self):
        pid = self.client.status().pid
        os.kill(pid, signal.SIGKILL)
        until(lambda: not is_alive(pid))

    def processes(self):
        """The command line, by pid, of each controller, runner, supervisor and task of this lab."""
        found, marker = {}, os.fsencode(f"{self.folder}/")
        for entry in Path("/proc").glob("[0-9]*"):
            try:
                command, environment = (entry / "cmdline").read_bytes(), (entry / "environ").read_bytes()
            except OSError:
                continue
            if marker in command + environment and not command.startswith((b"sshd", b"/usr/sbin/sshd")):
                found[int(entry.name)] = command.replace(b"\0", b" ").decode(errors="replace")
        return found

    def close(self):
        if self._client:
            self._client.close()
        for process in self._spawned:
            with process:
                process.kill()
        # Every process of the lab names its folder, which no other test shares.
        end_marked_processes("cmdline", f"{self.cluster_file}")
        if self.ssh:
            self.ssh.close()
        for part in ("cmdline", "environ"):
            end_marked_processes(part, f"{self.folder}/")
        for path in Path(signposts.FOLDER).glob(f"{signposts.PREFIX}*"):  # A shared lab leaves one.
            with suppress(OSError):
                if f'"{self.state_dir}"'.encode() in path.read_bytes():
                    path.unlink()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _host_entry(self, name, keys):
        entry = {"name": name, **HOST_DEFAULTS, **keys}
        if entry.get("transport", "ssh" if self.ssh else "local") == "local":
            entry = {"transport": "local", "work_dir": str(self.folder / "work"), **entry}
        elif self.ssh and "port" not in entry and name not in self.ssh.hosts:
            self.ssh.add_host(name)
        return _stated(entry)


def _stated(keys):
    return {key: value for key, value in keys.items() if value is not None}
