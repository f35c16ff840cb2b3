"""A lab that an ordinary account runs for a group, with hosts behind real sshds."""

import os
import pickle
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import yaml

import workbench
from tests.features.sharing.machine import GROUP, USERS, uid_of
from tests.lab import Outcome, is_alive, until
from tests.sshlab import SSHD, end_marked_processes, free_port, make_key, require_sshd
from workbench.protocol.frames import ERRORS

ACCESS = {"group": GROUP, "admins": ["ops"], "run_as": "submitter", "max_booking": "2h"}
WITHOUT_KEY = ("dee", "eve")
_ERRORS = ERRORS | {
    "Conflict": workbench.Refused,
    "WorkbenchError": workbench.WorkbenchError,
    "TimeoutError": TimeoutError,
}


class User:
    """Has the methods of `Client`, run in this user's own process, and `call` for one operation as it is."""

    def __init__(self, lab, name):
        self.name = name
        self.project = lab.machine.home(name) / "project"
        self._lab = lab
        self._proxy = None
        self._env = {
            "HOME": str(self.project.parent),
            "PATH": "/usr/bin:/bin",
            "WORKBENCH_CLUSTER": str(lab.cluster_file),
            "PYTHONPATH": str(Path(workbench.__file__).parents[1]),
        }

    def spawn(self, *command, env=None, **streams):
        return subprocess.Popen(self._lab.machine.as_user(self.name, *command), env=self._env | (env or {}), **streams)

    def sh(self, *command, stdin="", env=None):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with self.spawn(*command, env=env, text=True, **streams) as process:
            try:
                out, err = process.communicate(stdin, timeout=60)
            finally:
                process.kill()
        return Outcome(process.returncode, out, err)

    def wb(self, *words, **options):
        return self.sh(sys.executable, "-m", "workbench", *words, **options)

    def write(self, name, text):
        path = self.project / name
        path.write_text(text)
        os.chown(path, uid_of(self.name), -1)
        return path

    def log(self, target):
        return b"".join(self.logs(target)).decode()

    def finish(self, job):
        return self.wait(job.id, timeout=60)

    def until_state(self, job, state):
        return until(lambda: (found := self.show(job.id)).state == state and found)

    def start_client(self):
        if self._proxy is None:
            script = Path(__file__).resolve().with_name("proxy.py")
            self._proxy = self.spawn(sys.executable, script, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def close_client(self):
        if self._proxy is not None:
            self._proxy.kill()
            self._proxy.communicate()
            self._proxy = None

    def __getattr__(self, method):
        if method.startswith("_"):
            raise AttributeError(method)
        return partial(self._ask, method)

    def _ask(self, method, /, *arguments, **keywords):
        self.start_client()
        pickle.dump((method, arguments, keywords), self._proxy.stdin)
        self._proxy.stdin.flush()
        error, result = pickle.load(self._proxy.stdout)
        if error is not None:
            raise _ERRORS[error](result)
        return result


class SharedLab:
    """Each of `USERS` is an attribute. Every host has homes of its own, unless it is added with `shares_homes`."""

    def __init__(self, machine):
        require_sshd()
        self.machine = machine
        self.folder = machine.folder
        self.cluster_file = self.folder / "cluster.yaml"
        self.scratch = self.folder / "scratch"
        """Open to every user on every host."""
        self.scratch.mkdir()
        self.scratch.chmod(0o1777)
        (self.folder / "bin").mkdir()
        (self.folder / "bin" / "python3").symlink_to(os.path.realpath(sys.executable))
        self._servers = []
        self._mounts = {}
        """By host: the mount namespace that all its processes are in."""
        self._ssh = machine.home("keeper") / ".ssh"
        self._ssh.mkdir(parents=True)
        self.key = make_key(self._ssh / "id_ed25519")
        self._host_key = make_key(self.folder / "host_key")
        for name in ("config", "known_hosts"):
            (self._ssh / name).touch()
        self._make_homes(self.folder / "homes")
        for user in USERS:
            setattr(self, user, User(self, user))
        self.state_dir = machine.home("keeper") / ".local/state/workbench/lab"
        self.socket = f"/tmp/workbench-{GROUP}-lab/controller.sock"
        self.keys = {"name": "lab", "shared_disk": False, "access": ACCESS, "scheduling": {"shutdown_time": "1s"}}
        """What the cluster file says between tests."""

    def home_on(self, host, user):
        return self.folder / "hosts" / host / user

    def add_host(self, name, *, shares_homes=False, environment=""):
        port, config, log = free_port(), self.folder / f"{name}.conf", self.folder / f"{name}.log"
        config.write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey {self.folder}/host_key\nPidFile none\nUsePAM no\n"
            "PasswordAuthentication no\nKbdInteractiveAuthentication no\nMaxStartups 100\n"
            f"SetEnv PATH={self.folder}/bin:/usr/bin:/bin {environment}\n"
        )
        log.touch()
        command = [SSHD, "-D", "-f", config, "-E", log]
        if not shares_homes:
            self._make_homes(homes := self.folder / "hosts" / name)
            script = f'mount --bind "{homes}" "{self.folder}/homes"; exec "$@"'
            command = ["unshare", "--mount", "sh", "-ec", script, "sh", *command]
        server = subprocess.Popen([*self.machine.enter, *command], stdin=subprocess.DEVNULL)
        self._servers.append(server)
        until(lambda: "Server listening" in log.read_text() or server.poll() is not None)
        if server.poll() is not None:
            assert "in use" in log.read_text(), log.read_text()  # Another test took the port first.
            self.add_host(name, shares_homes=shares_homes, environment=environment)
            return
        self._mounts[name] = os.readlink(f"/proc/{server.pid}/ns/mnt")
        with (self._ssh / "known_hosts").open("a") as file:
            file.write(f"[127.0.0.1]:{port} {self._host_key}\n")
        with (self._ssh / "config").open("a") as file:
            file.write(f"Host {name}\n  HostName 127.0.0.1\n  Port {port}\n")

    def processes_on(self, host, user=None, holding=b""):
        """Those of the lab's users, or of one, on a host that has homes of its own."""
        uids, found = [uid_of(each) for each in ([user] if user else USERS)], []
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if os.readlink(entry / "ns/mnt") == self._mounts[host] and holding in (entry / "cmdline").read_bytes():
                    uid = int((entry / "status").read_text().partition("\nUid:")[2].split()[0])
                    found += [int(entry.name)] * (uid in uids)
        return found

    @contextmanager
    def cut_off(self, host):
        """Its links break, and new ones find a closed port. Its tasks go on."""
        config = self._ssh / "config"
        before = config.read_text()
        config.write_text(f"Host {host}\n  Port {free_port()}\n{before}")
        try:
            for pid in self.processes_on(host, holding=b"sshd"):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            yield
        finally:
            config.write_text(before)

    @contextmanager
    def own_terminals(self, host, options):
        """A /dev/pts with these mount options, for a host that has homes of its own."""
        enter = ["nsenter", f"--target={self.processes_on(host)[0]}", "--mount"]
        subprocess.run(
            [*enter, "mount", "-t", "devpts", "-o", f"newinstance,{options}", "none", "/dev/pts"], check=True
        )
        try:
            yield
        finally:
            subprocess.run([*enter, "umount", "--lazy", "/dev/pts"], check=True)

    def _make_homes(self, homes):
        for user in USERS:
            home = homes / user
            for each in (home / ".ssh", *[home / "project"] * (homes.name == "homes")):
                each.mkdir(parents=True, exist_ok=True)
            (home / ".profile").write_text(f'PATH="{self.folder}/bin:$PATH"\n')
            (home / ".ssh/authorized_keys").write_text("" if user in WITHOUT_KEY else f"restrict {self.key}\n")
            for path in (home, *home.rglob("*")):
                os.chown(path, uid_of(user), uid_of(user))
                path.chmod(0o700 if path.is_dir() else 0o600)

    def write(self, **changes):
        """The cluster file with these keys in place of the usual ones. None leaves a key out."""
        stated = {key: value for key, value in (self.keys | changes).items() if value is not None}
        self.cluster_file.write_text(yaml.safe_dump(stated))
        os.chown(self.cluster_file, uid_of("keeper"), -1)
        self.is_changed = bool(changes)

    def configure(self, **changes):
        self.write(**changes)
        self.keeper.reload()

    def up(self):
        self.write()
        for user in (self.keeper, self.ada, self.bob):
            user.start_client()
        until(lambda: all(host.state == "up" for host in self.keeper.hosts()))

    def gate(self, name):
        return f"until [ -e '{self.scratch / name}' ]; do sleep 0.03; done"

    def open_gate(self, name):
        (self.scratch / name).touch()

    def kill_controller(self):
        pid = self.keeper.status().pid
        os.kill(pid, 9)
        until(lambda: not is_alive(pid))

    def reset(self):
        """Leave nothing for the next test to trip over."""
        keeper = self.keeper
        if self.is_changed:
            self.configure()
        for service in keeper.services():
            keeper.service_remove(service.id)
        for job in keeper.jobs():
            if job.ended_at is None:
                keeper.cancel(job.id)
        for lease in keeper.leases():
            if lease.job is None and lease.state in ("booked", "active"):
                keeper.lease_cancel(lease.id)
        until(lambda: not keeper.services() and not keeper.status().tasks_running)

    def close(self):
        for user in USERS:
            getattr(self, user).close_client()
        for part in ("cmdline", "environ"):  # Every process of the lab names its folder, which no other test shares.
            end_marked_processes(part, f"{self.folder}/homes/" if part == "environ" else f"{self.folder}/cluster.yaml")
        for server in self._servers:
            server.kill()
            server.wait()
