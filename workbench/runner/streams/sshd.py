"""An SSH server for one connection, on the pipes of a guest in a task. It needs no root and no port."""

from __future__ import annotations

import ctypes
import hashlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress

from .. import processes
from ..records import explain
from ..spawn import image_shell_words
from . import in_container

_PLACES = "/usr/sbin:/sbin:/usr/local/sbin:/usr/bin:/bin"
_SFTP_PLACES = "/usr/lib/openssh:/usr/libexec/openssh:/usr/lib/ssh:/usr/libexec/ssh:/usr/libexec"
_SFTP = "workbench-sftp"
_OPTIONS = (
    *("AuthenticationMethods=publickey", "PasswordAuthentication=no", "KbdInteractiveAuthentication=no", "UsePAM=no"),
    *("StrictModes=no", "PermitUserRC=no", "PrintMotd=no", "PrintLastLog=no", "LogLevel=ERROR", "PidFile=none"),
    *("PermitUserEnvironment=yes", f"Subsystem=sftp {_SFTP}"),
)
_OF_THE_CONNECTION = ("TERM", "SSH_AUTH_SOCK", "SSH_CLIENT", "SSH_CONNECTION", "SSH_TTY")
_NESTED = "1"  # Or bash would read ~/.bashrc for a command, whose output breaks rsync and whose PATH is not the task's.
_PR_SET_PDEATHSIG = 1


def serve_ssh(root: str, account: str, client_key: str) -> None:
    """Print the server's public key on a line, and become the server."""
    own = processes.user_name(os.getuid())
    if account != own:
        sys.exit(f"workbench: the task runs as {own}, not as {account}: give ssh `-l {own}`")
    try:
        host_key = _host_key(f"{root}/ssh")
        allowed = f"{root}/ssh/{hashlib.sha256(client_key.encode()).hexdigest()[:32]}.pub"
        with tempfile.NamedTemporaryFile("w", dir=f"{root}/ssh", delete=False) as file:
            file.write(f'environment="SHLVL={_NESTED}" {client_key}\n')
        os.replace(file.name, allowed)
        session = shlex.join([sys.executable, "-IS", os.path.abspath(sys.argv[0]), "ssh_session", str(os.getppid())])
        options = [*_OPTIONS, f'AuthorizedKeysFile="{allowed.replace("%", "%%")}"', f"ForceCommand=exec {session}"]
        command = [_program("sshd"), "-f", "/dev/null", "-h", host_key, *(f"-o{each}" for each in options)]
        _run([*command, "-t"])
        os.write(1, _run([_program("ssh-keygen"), "-y", "-f", host_key]))
    except OSError as error:
        sys.exit(f"workbench: this host cannot run an SSH server for you: {explain(error)}. `shell --job` needs none")
    os.execve(command[0], [*command, "-i", "-e"], {"WORKBENCH_SANDBOX": os.environ["WORKBENCH_SANDBOX"]})


def run_session(guest: int) -> int:
    """What the server runs for each session. It gives back the folder and variables that `guest`, its terminal, has."""
    env = processes.environment_of(guest)
    env.update({name: os.environ[name] for name in _OF_THE_CONNECTION if name in os.environ})
    env["SHLVL"] = _NESTED
    os.chdir(f"/proc/{guest}/cwd")
    line = os.environ.get("SSH_ORIGINAL_COMMAND", "")
    if line.strip() == _SFTP:
        server = shutil.which("sftp-server", path=_SFTP_PLACES)
        words = [server or sys.exit("workbench: this host has no sftp-server: use `scp -O` or rsync")]
    elif processes.CONTAINER_ENTRY in env:
        mark = in_container.with_mark(env[in_container.GUEST], {})
        words = [*json.loads(env[processes.CONTAINER_ENTRY]), *mark, *image_shell_words(line)]
    else:
        words = [env.get("SHELL") or "/bin/sh", *(["-c", line] if line else [])]
    if os.isatty(0):
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these two.
            signal.signal(number, signal.SIG_DFL)
        os.execvpe(words[0], words, env)
    # Without a pty nothing would tell the command that its client has gone.
    signal.signal(signal.SIGUSR1, lambda *_: os.killpg(0, signal.SIGHUP))
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGUSR1, 0, 0, 0)
    child = subprocess.Popen(words, env=env)
    for descriptor in (0, 1):
        os.close(descriptor)
    status = child.wait()
    return status if status >= 0 else 128 - status


def _host_key(place: str) -> str:
    os.makedirs(place, 0o700, exist_ok=True)
    path = f"{place}/host_key"
    if not os.path.exists(path):
        with tempfile.TemporaryDirectory(dir=place) as scratch, suppress(FileExistsError):
            _run([_program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", f"{scratch}/key"])
            os.link(f"{scratch}/key", path)
    return path


def _program(name: str) -> str:
    path = shutil.which(name, path=f"{_PLACES}:{os.environ.get('PATH', '')}")
    if path is None:
        raise OSError(f"OpenSSH's {name} is not installed, or you may not run it")
    return os.path.abspath(path)


def _run(command: list[str]) -> bytes:
    """Without the task's variables, whose libraries may not suit the host's programs."""
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env={})
    if done.returncode:
        raise OSError(f"{command[0]} says: {' '.join(done.stderr.decode(errors='replace').split())[-300:]}")
    return done.stdout
