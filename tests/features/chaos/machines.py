"""The machines of a chaos run. Each has the lab's accounts, a small disk for their homes, and its own /tmp."""

import os
import secrets
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tests.features.chaos.wire import Wire
from tests.features.sharing.machine import Machine, uid_of
from tests.features.slurm.cluster import Slurm
from tests.lab import until
from tests.sshlab import SSHD

OWNER, MEMBERS = "keeper", ("ada", "bob")
ACCOUNTS = (OWNER, *MEMBERS)
DISK_MB = 640
GPUS = 2
NVIDIA_SMI = """#!/bin/sh
[ -e /run/bad ] && { echo "Unable to determine the device handle"; exit 15; }
case $1 in --query-gpu=*) exec cat /run/gpus;; esac
"""
PROFILE = """PATH="{folder}/bin:$PATH"
export XDG_RUNTIME_DIR=/run/user/$(id -u) CONTAINERS_CONF=/run/containers.conf
"""
# crun refuses a machine whose cgroups are of both versions.
CONTAINERS_CONF = '[engine]\nruntime = "runc"\nevents_logger = "none"\n'
BOOT = """
mount --bind /run/boot_id /proc/sys/kernel/random/boot_id
for folder in /run/user /dev/shm; do mount -t tmpfs none $folder; done
for uid in {uids}; do install -d -m 700 -o $uid /run/user/$uid; done
echo ready; sleep infinity; :
"""


class Process(NamedTuple):
    pid: int
    uid: int
    words: list

    def __str__(self):
        return f"{self.pid} of uid {self.uid}: {' '.join(self.words)[:200]}"


class LabMachine(Machine):
    def __init__(self, folder, name, **options):
        super().__init__(folder, **options)
        self.name = name
        self.run("mount", "-t", "tmpfs", "none", "/var/tmp")
        self.homes = self.seen(self.folder / "homes")
        self.run("mount", "-t", "tmpfs", "-o", f"size={DISK_MB}m,mode=755", "none", self.folder / "homes")
        self._network = os.readlink(f"/proc/{self.pid}/ns/net")

    def run(self, *command):
        subprocess.run([*self.enter, *map(str, command)], check=True)

    def write(self, account, name, data):
        """A private file in that account's home."""
        path = self.homes / account / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data if isinstance(data, bytes) else data.encode())
        for each in (path, *path.parents[: len(Path(name).parts)]):
            os.chown(each, uid_of(account), uid_of(account))
            each.chmod(0o700 if each.is_dir() else 0o600)

    def processes(self):
        found = []
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError):
                if os.readlink(f"/proc/{pid}/ns/net") == self._network:
                    with open(f"/proc/{pid}/cmdline", errors="replace") as file:
                        words = file.read().split("\0")
                    found.append(Process(int(pid), os.stat(f"/proc/{pid}").st_uid, words))
        return found

    def fill_disk(self, leaving_bytes):
        """It shrinks to what it holds, which is quicker than writing a large file."""
        while True:
            disk = os.statvfs(self.homes)
            with suppress(subprocess.CalledProcessError):  # It has come to hold more meanwhile.
                return self._resize_disk((disk.f_blocks - disk.f_bfree) * disk.f_frsize + leaving_bytes)

    def free_disk(self):
        self._resize_disk(DISK_MB << 20)

    def _resize_disk(self, size):
        command = [*self.enter, "mount", "-o", f"remount,size={size}", self.folder / "homes"]
        subprocess.run(command, check=True, stderr=subprocess.DEVNULL)


class Host(LabMachine):
    """It has a network of its own, and from each boot to its power cut a process namespace and a boot id."""

    def __init__(self, folder, number, key):
        super().__init__(folder, f"n{number}", own_network=True)
        self.wire = Wire(number, self)
        for account in ACCOUNTS:
            self.write(account, ".ssh/authorized_keys", f"restrict {key}\n")
            self.write(account, ".profile", PROFILE.format(folder=self.folder))
            (self.homes / account / "shared").mkdir()  # A container sees little more than its user's home.
            self.run("mount", "--bind", self.folder / "shared", self.home(account) / "shared")
        ranges = (f"{account}:{3_000_000 + 65536 * place}:65536\n" for place, account in enumerate(ACCOUNTS))
        self.seen("/run/subids").write_text("".join(ranges))
        self.seen("/run/user").mkdir()
        self.seen("/run/containers.conf").write_text(CONTAINERS_CONF)
        for name in ("/etc/subuid", "/etc/subgid"):
            self.run("mount", "--bind", "/run/subids", name)
        gpus = (f"{index}, GPU-{self.name}-{index}, 24576, 3, 0, [N/A], RTX 4090\n" for index in range(GPUS))
        self.seen("/run/gpus").write_text("".join(gpus))
        self.seen("/run/sshd_config").write_text(
            f"ListenAddress {self.wire.address}\nHostKey {self.folder}/host_key\nPidFile none\nUsePAM no\n"
            "PasswordAuthentication no\nKbdInteractiveAuthentication no\nMaxStartups 100\n"
            f"SetEnv PATH={self.folder}/bin:/usr/bin:/bin\n"
        )
        self._boot = self._first_pid = self._sshd = None
        self.start()

    def start(self):
        if not self._boot:
            self.seen("/run/boot_id").write_text(f"{secrets.token_hex(16)}\n")
            script = BOOT.format(uids=" ".join(str(uid_of(account)) for account in ACCOUNTS))
            command = [*self.enter, "unshare", "--pid", "--fork", "--mount-proc", "sh", "-ec", script]
            self._boot = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
            assert self._boot.stdout.readline() == b"ready\n"
            self._first_pid = int(Path(f"/proc/{self._boot.pid}/task/{self._boot.pid}/children").read_text())
        if not self._sshd:
            log = self.seen("/run/sshd.log")
            log.write_text("")
            enter = ["nsenter", f"--target={self._first_pid}", "--mount", "--net", "--pid"]
            self._sshd = subprocess.Popen([*enter, SSHD, "-D", "-f", "/run/sshd_config", "-E", "/run/sshd.log"])
            until(lambda: "Server listening" in log.read_text())

    def stop_sshd(self):
        """Close the port and every connection. Tasks go on."""
        while found := [each.pid for each in self.processes() if each.words[0].startswith(("sshd", SSHD))]:
            send(found, signal.SIGKILL)
        self._sshd.wait()
        self._sshd = None

    def power_off(self):
        """The kernel ends all processes of a namespace together with its first."""
        os.kill(self._first_pid, signal.SIGKILL)
        self._sshd.wait()
        self._boot.communicate()
        self._boot = self._sshd = None

    def links(self, account):
        return [each.pid for each in self.processes() if each.words[0].startswith(f"sshd: {account}")]

    def in_role(self, role, account):
        """Its runners or its supervisors."""
        return [each.pid for each in self.processes() if each.uid == uid_of(account) and each.words[4:5] == [role]]

    def containers(self, account):
        """As Podman lists them, running or not."""
        enter = ["nsenter", f"--target={self._first_pid}", "--mount", "--net", "--pid"]
        become = ["setpriv", f"--reuid={account}", f"--regid={account}", "--init-groups", "--reset-env"]
        script = ". ~/.profile; podman ps --all --external --format '{{.Names}} {{.Status}}'"
        listing = subprocess.run([*enter, *become, "sh", "-c", script], capture_output=True, text=True)
        return (listing.stderr if listing.returncode else listing.stdout).splitlines()

    def folders(self, account):
        return list((self.homes / account / ".local/state/workbench/hosts").glob(f"*/{self.name}"))


class LoginNode(Host):
    """Its Slurm shares its disk and network but not its processes, so jobs there outlast its power cuts."""

    def __init__(self, folder, number, key):
        super().__init__(folder, number, key)
        self.slurm = Slurm(folder)
        self.slurm.start(self.enter, own_network=False)
        for account in ACCOUNTS:
            profile = PROFILE.format(folder=self.folder) + f"export SLURM_CONF={self.slurm.folder}/slurm.conf\n"
            self.write(account, ".profile", profile)


def send(pids, number):
    """Say whether any of them was there."""
    sent = False
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)
            sent = True
    return sent
