"""`ssh JOB.workbench`: the lines for ssh's configuration, and the ProxyCommand that they name."""

import fcntl
import os
import re
import shlex
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from workbench.client.connection.connection import Connection, new_token
from workbench.client.connection.ssh_target import CONNECT
from workbench.client.output.shell import await_running
from workbench.client.output.terminal import Terminal, write_all
from workbench.formats.text.sanitize import quoted
from workbench.model.errors import InputError, Refused
from workbench.protocol import calls
from workbench.protocol.streams import Entry

_NAME = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,18})?)\.workbench")
_PUBLIC_KEY = re.compile(rb"ssh-ed25519 [A-Za-z0-9+/=]+")
_NO_TERMINAL = "On this host sshd can give no terminal without root, as /dev/pts is not mounted for the group tty."
_KEYS_KEPT = 500
_PATIENCE_S = 120.0


def ssh_config(way: Connection, cluster_file: str | None) -> str:
    """ssh must name the account before it connects, so where hosts differ, it is told to ask for each unusual one."""
    variables, accounts, folder = {CONNECT: ""}, way.call(calls.HostAccounts()), _folder()
    if way.tunnel:
        variables, cluster_file = way.tunnel.variables, way.tunnel.cluster_file
    _client_key(folder)
    words = ["env", *(f"{name}={value}" for name, value in variables.items()), sys.executable, "-P", "-m", "workbench"]
    words += [*(["-c", cluster_file] if cluster_file else []), "ssh-proxy", "--keys", str(folder)]
    for word in (*words, *accounts):
        if re.search(r'["\x00-\x1f]|\$\{', word):
            raise InputError(f"ssh's configuration cannot hold {quoted(word)}. Choose a plainer name.")
    proxy = " ".join(shlex.quote(word).replace("""'"'"'""", r"'\''") for word in words).replace("%", "%%")
    place = str(folder).replace("%", "%%")
    lines = [
        f'Match host *.workbench exec "{proxy} --check %h {shlex.quote(account)}"\n  User "{account}"'
        for account in accounts[1:]
    ]
    settings = [f'User "{account}"' for account in accounts[:1]]
    settings += [f"ProxyCommand {proxy} %h %r", "Port 22", f'IdentityFile "{place}/id_ed25519"', "IdentitiesOnly yes"]
    settings += [f'UserKnownHostsFile "{place}/known_hosts"', "StrictHostKeyChecking yes", "UpdateHostKeys no"]
    return "\n".join([*lines, "Host *.workbench", *(f"  {each}" for each in settings)]) + "\n"


def target_of(name: str) -> str:
    if not (found := _NAME.fullmatch(name)):
        raise InputError(f"{quoted(name)} names no job. Write 23.workbench, or 23.4.workbench for one of its tasks.")
    return found[1]


def runs_as(way: Connection, name: str, account: str) -> bool:
    return await_running(way, target_of(name)).account == account


def serve_proxy(way: Connection, name: str, account: str, keys: str | os.PathLike[str]) -> int:
    """Join our pipes to an SSH server in the task. Its key comes first, by Workbench's own trusted way."""
    target, folder, heard = target_of(name), Path(keys), bytearray()
    has_key = False

    def show(descriptor: int, data: bytes) -> None:
        nonlocal has_key
        if descriptor == 1 and not has_key:
            heard.extend(data)
            line, newline, data = bytes(heard).partition(b"\n")
            if not newline:
                return
            if not (key := _PUBLIC_KEY.match(line)):
                raise Refused(f"The SSH server in job {target} showed no key.")
            _remember(folder / "known_hosts", name, key[0].decode())
            has_key = True
        write_all(descriptor, data)
        if descriptor == 2 and b"chown(/dev/pts/" in data:
            write_all(2, f"{_NO_TERMINAL} `workbench shell --job {target}` gives one.\r\n".encode())

    entry = Entry(ssh=(account, _client_key(folder)))
    with closing(way.another(start=True)) as connection:
        opening = calls.OpenTerminal(await_running(connection, target).task, new_token(), entry)
        terminal = Terminal(connection, opening, _PATIENCE_S, is_pty=False, show=show)
        if terminal.connect():
            terminal.run()
    return 1 if terminal.status is None else terminal.status


def _folder() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "workbench/ssh").absolute()


def _client_key(folder: Path) -> str:
    """Make it if need be, and return its public half."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    path = folder / "id_ed25519"
    if not path.exists():
        command = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "workbench", "-f", str(path)]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if not path.exists():
            raise Refused(f"ssh-keygen made no key: {done.stderr.strip()}")
    return path.with_suffix(".pub").read_text().strip()


def _remember(path: Path, name: str, key: str) -> None:
    """Whole or not at all, since another ssh may be reading the file."""
    with open(path.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        others = (
            [line for line in path.read_text().splitlines() if not line.startswith(f"{name} ")] if path.exists() else []
        )
        fresh = path.with_suffix(".new")
        fresh.write_text("".join(f"{line}\n" for line in [*others[-_KEYS_KEPT:], f"{name} {key}"]))
        fresh.replace(path)
