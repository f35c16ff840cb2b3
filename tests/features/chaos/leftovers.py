"""Look, as root, at what a chaos run has left on each machine. Nothing here asks Workbench."""

import os
import re
import stat
from pathlib import Path

from tests.features.chaos.machines import ACCOUNTS, MEMBERS, OWNER
from tests.features.chaos.project import signature
from tests.features.chaos.workload import SECRET
from tests.features.sharing.machine import uid_of

LISTENING = "0A"
PODMANS_PAUSE = re.compile(r"\S*(podman|catatonit -P) ")
"""Without root, Podman keeps one such process for all of an account's containers."""
LASTING_ON_A_HOST = re.compile(
    r"\.profile|\.ssh/authorized_keys|\.local/share/containers/.*|\.config/cni/.*"
    r"|\.local/state/workbench/hosts/[^/]+/n\d/(workbench-\w+\.pyz|lock|journal|supervisors\.log|supervisors/\w+|cleared/.+)"
)
LASTING_IN_THE_STATE = re.compile(r"store\.db(-wal|-shm)?|controller\.(log|lock|sock)")
LASTING_IN_TMP = re.compile(r"workbench-lab\..*|workbench-researchers-lab/controller\.sock")


def files_under(top):
    """By their relative paths. It stays on one file system."""
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if os.lstat(f"{folder}/{name}").st_dev == top.stat().st_dev]
        for name in names:
            yield str(Path(folder, name).relative_to(top)), Path(folder, name)


def crossings(machine):
    """Secrets on a disk once no job needs them, and members' files where another could read them."""
    for top in (machine.homes, machine.seen("/tmp")):
        for name, path in files_under(top):
            try:
                status = path.lstat()
                data = path.read_bytes() if stat.S_ISREG(status.st_mode) else b""
            except FileNotFoundError:
                continue
            is_podmans = name.endswith("libpod/bolt_state.db")  # The manual warns of it.
            if re.search(SECRET.encode() + rb"\w+-(?!container)" * is_podmans, data):
                yield f"a secret is on the disk of {machine.name}: {name}"
            for account in (each for each in ACCOUNTS if signature(each) in data):
                keepers = (account, OWNER) if machine.name == "controller" else (account,)
                if status.st_uid not in map(uid_of, keepers) or _is_open_to_others(top, path):
                    yield f"a file of {account} is open to another member on {machine.name}: {name}"


def _is_open_to_others(top, path):
    folders = (each for each in path.parents if each.is_relative_to(top))
    return path.stat().st_mode & stat.S_IROTH and all(each.stat().st_mode & stat.S_IXOTH for each in folders)


def listeners(machine):
    for table in ("tcp", "tcp6"):
        for row in map(str.split, Path(f"/proc/{machine.pid}/net/{table}").read_text().splitlines()[1:]):
            if row[3] == LISTENING and row[7] != "0":  # Root's are sshd and Slurm.
                yield f"a listener is left on {machine.name}: port {int(row[1].partition(':')[2], 16)}"


def slurm_jobs(login):
    return [
        f"a job is left in Slurm: {each}" for each in login.slurm.ask("squeue", "-h", "-o", "%i %T %k").splitlines()
    ]


def containers(host):
    for account in MEMBERS:
        yield from (f"a container is left on {host.name}, of {account}: {each}" for each in host.containers(account))


def processes(machine):
    for each in machine.processes():
        if each.uid != 0 and not PODMANS_PAUSE.fullmatch(" ".join(each.words)):
            yield f"a process is left on {machine.name}: {each}"


def files(lab):
    """After `gc` has cleared every job."""
    places = [(lab.machine, lab.state_dir, LASTING_IN_THE_STATE)]
    machines = lab.machine, *lab.hosts
    places += [(machine, machine.seen(top), LASTING_IN_TMP) for machine in machines for top in ("/tmp", "/var/tmp")]
    places += [(host, host.homes / account, LASTING_ON_A_HOST) for host in lab.hosts for account in ACCOUNTS]
    for machine, top, lasting in places:
        if left := [name for name, _ in files_under(top) if not lasting.fullmatch(name)]:
            yield f"{len(left)} files are left on {machine.name}, in {top.name}: {', '.join(left[:4])}"


def tracebacks(lab):
    logs = [lab.state_dir / "controller.log", lab.folder / "clients.log"]
    logs += [each / "supervisors.log" for host in lab.hosts for name in ACCOUNTS for each in host.folders(name)]
    for log in logs:
        if log.exists() and "Traceback" in (text := log.read_text()):
            yield f"{log.name} holds a traceback:\n{text[text.index('Traceback') :][:3000]}"
