"""A real Slurm of two nodes, in a network namespace of its own, reached through wrappers that log each use."""

import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.lab import until
from tests.sshlab import end_marked_processes

PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
COMMANDS = ("sbatch", "squeue", "sinfo", "scancel", "scontrol")
CONFIGURATION = """\
ClusterName=campus
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
PlugStackConfig=/dev/null
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
MessageTimeout=2
MinJobAge=3600
MaxArraySize=8
GresTypes=gpu
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
NodeName=node1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=6821 CPUs=4 RealMemory=4000
NodeName=node2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=6822 CPUs=4 RealMemory=4000 Gres=gpu:2
PartitionName=main Nodes=node1,node2 Default=YES State=UP
PartitionName=urgent Nodes=node1,node2 PriorityTier=2 State=UP
"""


def require_slurm():
    missing = [name for name in ("slurmctld", "slurmd", "munged", "nsenter", "ip") if not shutil.which(name, path=PATH)]
    reason = f"{missing[0]} is missing: install slurm-wlm, munge and iproute2" if missing else None
    if reason is None and subprocess.run(["unshare", "--net", "--uts", "true"], capture_output=True).returncode:
        reason = "a throw-away Slurm needs root, for a network namespace"
    if reason is not None:
        (pytest.fail if missing and os.environ.get("CI") == "true" else pytest.skip)(reason)


class Slurm:
    def __init__(self, parent=None):
        require_slurm()
        self.folder = Path(tempfile.mkdtemp(prefix="slurm-", dir=parent))  # Munge wants a path that everyone may pass.
        self.folder.chmod(0o755)
        self._marker = f"TEST_SLURM={secrets.token_hex(8)}"
        self._env = {"PATH": PATH, "SLURM_CONF": f"{self.folder}/slurm.conf", "TEST_SLURM": self._marker.split("=")[1]}
        self._daemons = []

    def start(self, within=(), own_network=True):
        """`within` enters a mount namespace, whose accounts Slurm then knows."""
        folder = self.folder
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
        (folder / "gres.conf").write_text("NodeName=node2 Name=gpu File=/dev/null,/dev/zero\n")
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        (folder / "state").mkdir()
        # The C library finds no IPv4 at all while 127.0.0.1 is the only address.
        network = "hostname localhost; ip link set lo up; ip address add 127.0.0.2/8 dev lo; echo; exec sleep infinity"
        unshare = [*within, "unshare", *["--net"] * own_network, "--uts"]
        holder = subprocess.Popen([*unshare, "sh", "-ec", network], env=self._env, stdout=subprocess.PIPE)
        self._daemons.append(holder)
        with holder.stdout:
            holder.stdout.readline()
        self.enter = ["nsenter", f"--target={holder.pid}", "--net", "--uts", *["--mount"] * bool(within)]
        files = (
            f"--{kind}={folder}/munge.{name}"
            for kind, name in (("socket", "sock"), ("key-file", "key"), ("pid-file", "pid"), ("seed-file", "seed"))
        )
        self._daemon("munged", "--foreground", "--origin=127.0.0.1", *files)
        until((folder / "munge.sock").exists)
        self.start_controller()
        for node in ("node1", "node2"):
            self._daemon("slurmd", "-D", "-N", node)
        until(lambda: self.ask("sinfo", "-h", "-o", "%t %D") == "idle 2")

    def start_controller(self):
        self._controller = self._daemon("slurmctld", "-D")
        until(lambda: "is UP" in self.ask("scontrol", "ping"))

    @property
    def controller_pid(self):
        return self._controller.pid

    def stop_controller(self):
        self._controller.terminate()
        self._controller.wait()

    def ask(self, *words):
        return subprocess.run([*self.enter, *words], env=self._env, capture_output=True, text=True).stdout.strip()

    def install_commands(self, host, calls):
        """Put Slurm's commands on a host's PATH. Each logs itself in `calls`, and heeds NAME.instead and NAME.after."""
        for name in COMMANDS:
            path = host.python.with_name(name)
            real = " ".join([*self.enter, shutil.which(name, path=PATH)])
            path.write_text(
                f"#!/bin/sh\necho {name} >> {calls}/log\n"
                f'[ -e {calls}/{name}.instead ] && exec sh {calls}/{name}.instead "$@"\n'
                f'{self._marker} SLURM_CONF={self._env["SLURM_CONF"]} {real} "$@"\n'
                f"status=$?\n[ -e {calls}/{name}.after ] && sh {calls}/{name}.after\nexit $status\n"
            )
            path.chmod(0o755)

    def close(self):
        end_marked_processes("environ", self._marker)
        for daemon in self._daemons:
            daemon.kill()
            daemon.wait()
        shutil.rmtree(self.folder)

    def _daemon(self, *words):
        with open(self.folder / f"{words[0]}.log", "a") as log:
            self._daemons.append(subprocess.Popen([*self.enter, *words], env=self._env, stdout=log, stderr=log))
        return self._daemons[-1]
