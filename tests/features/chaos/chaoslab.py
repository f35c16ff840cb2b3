"""The lab of a chaos run: a controller's machine, hosts on wires, and members who each work as themselves."""

import compileall
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import yaml

from tests.features.chaos import sabotage
from tests.features.chaos.machines import ACCOUNTS, NVIDIA_SMI, OWNER, Host, LabMachine, LoginNode
from tests.features.containers.image import write_archive
from tests.features.sharing.machine import GROUP, uid_of
from tests.sshlab import make_key

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parents[2]
RELEASE = "8f9b0022596254db9f5514ffc0fc7815b84efed0"
"""The commit of release 0.1."""
HOSTS, HOST_CPUS = 4, 4


class Failed(Exception):
    """A call that Workbench refused or could not finish, as faults make it do."""


class Member:
    """Has the methods of `Client`, run in that account's own process by whichever release is installed."""

    def __init__(self, lab, name):
        self.name = name
        self._lab = lab
        self._process = self._release = None
        self._turn = threading.Lock()

    def __getattr__(self, method):
        return lambda *arguments, **keywords: self._ask(method, arguments, keywords)

    def close(self):
        with self._turn:
            self._quit()

    def _quit(self):
        if self._process:
            self._process.communicate()
        self._process = self._release = None

    def _ask(self, *call):
        with self._turn:
            if self._release != self._lab.installed:
                self._quit()
                self._release = self._lab.installed
                self._process = self._lab.spawn(self.name, self._lab.folder / "member.py")
            self._process.stdin.write(json.dumps(call).encode() + b"\n")
            self._process.stdin.flush()
            if not (line := self._process.stdout.readline()):
                self._quit()  # Its traceback is in clients.log, which fails the run.
                raise Failed("the client died")
        reply = json.loads(line, object_hook=lambda fields: SimpleNamespace(**fields))
        if hasattr(reply, "error"):
            raise Failed(reply.error)
        return reply.result


class ChaosLab:
    """It works on copies of the product, so the source may be edited meanwhile. Its processes end with the run's."""

    def __init__(self, folder, *, from_release, edits=()):
        self.folder = folder
        (folder / "shared").mkdir()
        self.marks = folder / "shared/marks"
        self.marks.touch()
        self.marks.chmod(0o666)
        self._install(from_release, edits)
        key, host_key = make_key(folder / "key"), make_key(folder / "host_key")
        (folder / "homes").mkdir()
        self.machine = LabMachine(folder, "controller")
        self.login = LoginNode(folder, HOSTS + 1, key)
        self.hosts = [*(Host(folder, number, key) for number in range(1, HOSTS + 1)), self.login]
        self.state_dir = self.machine.homes / OWNER / ".local/state/workbench/lab"
        for account in ACCOUNTS:
            self.machine.write(account, "project/.keep", "")
        self.machine.write(OWNER, ".ssh/id_ed25519", (folder / "key").read_text())
        self.machine.write(OWNER, ".ssh/known_hosts", f"10.0.*.2 {host_key}\n")
        self._write_cluster_file()
        self._members = []
        self.operator = self.member(OWNER)

    @property
    def is_upgraded(self):
        return self._running == self.folder / "today"

    def member(self, name):
        self._members.append(Member(self, name))
        return self._members[-1]

    def mark(self, *words, **facts):
        with self.marks.open("a") as file:
            file.write(" ".join([*words, *(f"{name}={value}" for name, value in facts.items())]) + "\n")

    def spawn(self, account, *arguments):
        """Python, as that account in its project."""
        env = {"HOME": str(self.machine.home(account)), "PATH": "/usr/bin:/bin", "PYTHONPATH": str(self.installed)}
        env["WORKBENCH_CLUSTER"] = str(self.folder / "cluster.yaml")
        command = self.machine.as_user(account, sys.executable, *arguments)
        with (self.folder / "clients.log").open("ab") as log:
            streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            return subprocess.Popen(command, env=env, start_new_session=True, **streams)

    def controllers(self):
        return [each.pid for each in self.machine.processes() if each.uid == uid_of(OWNER) and "serve" in each.words]

    def upgrade(self):
        """As the manual says: install, `down`, `up`. Faults go on, so it may take several tries."""
        self.installed = self.folder / "today"
        for member in self._members:
            if member.name == OWNER:  # Its old process would start the old controller again.
                member.close()
        while True:
            with suppress(Failed):
                self.operator.down()
                self.operator.gpus()  # Release 0.1 has no such call.
                break
            time.sleep(0.2)
        self._running = self.installed
        self.mark("upgraded", "controller")

    def close_clients(self):
        for member in self._members:
            member.close()

    def keep_evidence(self):
        """The disks end with the run."""
        for machine in (self.machine, *self.hosts):
            with suppress(shutil.Error):  # Sockets cannot be copied.
                large = shutil.ignore_patterns(
                    "content", "prepared", "spares", "in", "set", "made", "*.pyz", "shared", "vfs"
                )
                shutil.copytree(machine.homes, self.folder / "disks" / machine.name, symlinks=True, ignore=large)

    def _install(self, from_release, edits):
        folder = self.folder
        shutil.copytree(REPOSITORY / "workbench", folder / "today/workbench")
        for edit in edits:
            sabotage.apply(folder / "today/workbench", *edit)
        self.installed = self._running = folder / ("0.1" if from_release else "today")
        if from_release:
            self.installed.mkdir()
            archive = subprocess.check_output(["git", "archive", RELEASE, "workbench"], cwd=REPOSITORY)
            subprocess.run(["tar", "-x"], input=archive, cwd=self.installed, check=True)
        for release in {self.installed, folder / "today"}:
            compileall.compile_dir(release, quiet=1)  # Members may not write there.
        shutil.copy(HERE / "member.py", folder)
        shutil.copy(HERE / "task.sh", folder / "shared")
        libraries = re.findall(r"(?<=\s)/\S+", subprocess.check_output(["ldd", "/bin/bash"], text=True))
        bash = {path[1:]: Path(path).read_bytes() for path in ("/bin/bash", *libraries)}
        write_archive(folder / "image.tar", more_files=bash)
        (folder / "bin").mkdir()
        (folder / "bin/python3").symlink_to(os.path.realpath(sys.executable))
        (folder / "bin/nvidia-smi").write_text(NVIDIA_SMI)
        (folder / "bin/nvidia-smi").chmod(0o755)

    def _write_cluster_file(self):
        own = self.hosts[:HOSTS]
        keys = {
            "name": "lab",
            "shared_disk": False,
            "access": {"group": GROUP, "run_as": "submitter"},
            "scheduling": {"shutdown_time": "1s", "checkpoint_time": "1s"},
            "hosts": [
                {"name": each.name, "address": each.wire.address, "cpus": HOST_CPUS, "mem": "4G"} for each in own
            ],
            "partitions": {
                "lab": {"hosts": [each.name for each in own], "default": True},
                self.login.name: {"slurm": {"login": self.login.wire.address, "partition": "main", "poll": "1s"}},
            },
        }
        (self.folder / "cluster.yaml").write_text(yaml.safe_dump(keys))
        os.chown(self.folder / "cluster.yaml", uid_of(OWNER), -1)
