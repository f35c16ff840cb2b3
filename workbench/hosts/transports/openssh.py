"""The `openssh` transport: a pipe through the system's `ssh`, for hardware keys, Kerberos and shared connections."""

import base64
import os
import re
import select
import shlex
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

from workbench.hosts.transports import pacing
from workbench.hosts.transports.known_hosts import KnownHosts
from workbench.hosts.transports.local import ProcessStream
from workbench.hosts.transports.ssh_config import Hop, route
from workbench.hosts.transports.stream import REMOTE_COMMAND, LinkFailure, LoginRefused, Rejected, last_line
from workbench.model.cluster import HostConfig

CONNECT_S = 30
LOGIN_S = 90.0
"""Long enough to touch a hardware key."""

_LOGGED_IN = "workbench-has-logged-in"
_OPTIONS = (
    *("BatchMode=yes", "StrictHostKeyChecking=yes", "NoHostAuthenticationForLocalhost=no", "UpdateHostKeys=no"),
    *("ServerAliveInterval=10", "ServerAliveCountMax=3", "ControlMaster=no", "ClearAllForwardings=yes"),
    *("ForwardAgent=no", "ForwardX11=no", "RemoteCommand=none", "PermitLocalCommand=no", "LogLevel=ERROR"),
)
# Only the controller can write to the pipe, so however it dies, the watcher ends ssh and any proxy in its group.
_WATCHED = '(read -r _ <"/dev/fd/$0"; kill -s KILL 0) </dev/null >/dev/null 2>&1 & exec "$@"'
_FIXES = {
    "Permission denied": "add your key to that user's ~/.ssh/authorized_keys, or set ssh.user or ssh.identity_file; "
    "a key with a passphrase needs `ssh-add`",
    "Too many authentication failures": "name one key with ssh.identity_file",
    "Could not resolve": "check the name's spelling, or give the host an address",
    "Connection refused": "check the port, and that sshd is running there",
    "timed out": "check that the host and its network are up",
    "No route to host": "check that the host and its network are up",
}


class OpensshStream(ProcessStream):
    def __init__(self, command: list[str]) -> None:
        watched, lifeline = os.pipe()
        self._lifeline = open(lifeline, "wb", buffering=0)  # noqa: SIM115
        environment = os.environ | {"SSH_ASKPASS_REQUIRE": "never"}
        with open(watched, "rb", buffering=0):
            super().__init__(["/bin/sh", "-c", _WATCHED, str(watched), *command], environment, pass_fds=(watched,))

    def read(self) -> bytes | None:
        self.complaints()  # ssh would stall on a full pipe.
        return super().read()

    def close(self) -> None:
        with self._lifeline:
            super().close()

    def await_login(self) -> bool:
        """False if ssh ends first."""
        deadline, heard, poll = time.monotonic() + LOGIN_S, b"", select.poll()
        poll.register(self.fileno(), select.POLLIN)
        while f"{_LOGGED_IN}\n".encode() not in heard:
            if time.monotonic() > deadline:
                raise LinkFailure(
                    f"ssh did not log in within {LOGIN_S:.0f} s: "
                    "check that no key waits for a touch, and no shell rc file for input"
                )
            poll.poll(1000)
            if (data := self.read()) == b"":
                with suppress(Exception):  # Its last words may follow the end of its output.
                    self._child.wait(2)
                return False
            heard = heard[-100:] + (data or b"")
        return True


def connect(config: HostConfig) -> OpensshStream:
    hops = route(config)
    with pacing.turn(hops[0], hops[:-1]):
        stream = OpensshStream([*_ssh(config, hops), f"echo {_LOGGED_IN}; {REMOTE_COMMAND}"])
        try:
            if not stream.await_login():
                raise _explain(config, hops, stream.complaints())
        except BaseException:
            stream.close()
            raise
    return stream


def _ssh(config: HostConfig, hops: list[Hop], *first: str, is_jump: bool = False) -> list[str]:
    """The command that reaches the last of `hops`. ssh keeps the first value that it is given for an option."""
    settings, hop = config.ssh, hops[-1]
    options = [*_OPTIONS, f"ConnectTimeout={hop.connect_timeout_s or CONNECT_S:.0f}"]
    if settings.known_hosts:
        options.append(_known_hosts_option(settings.known_hosts))
    if settings.user:  # A ControlPath without %r would lend us another account's login.
        options.append("ControlPath=none")
    if len(hops) > 1:  # ProxyJump would pass none of our options on to the jump host's ssh.
        jump = _ssh(config, hops[:-1], "-W", f"[{hop.hostname}]:{hop.port}", is_jump=True)
        options.append("ProxyCommand=" + shlex.join(jump).replace("%", "%%"))
    flags = {"-F": settings.config, "-i": None if is_jump else settings.identity_file, "-l": hop.user, "-p": hop.port}
    stated = [word for flag, value in flags.items() if value for word in (flag, str(value))]
    return ["ssh", *first, "-T", *(f"-o{option}" for option in options), *stated, "--", hop.alias]


def _known_hosts_option(path: str) -> str:
    escaped = re.sub(r'(["\\])', r"\\\1", path).replace("%", "%%")
    return f'UserKnownHostsFile="{escaped}"'


def _explain(config: HostConfig, hops: list[Hop], complaints: str) -> LinkFailure:
    if unknown := re.search(r"host key is known for (\S+)", complaints):
        for count, hop in enumerate(hops, 1):
            names = (hop.host_key_alias, hop.hostname if hop.port == 22 else f"[{hop.hostname}]:{hop.port}")
            if unknown[1].lower() in (name.lower() for name in names if name):
                _offer_key(config, hops[:count])
        return Rejected(f"unknown host key for {unknown[1]}: log in once with `ssh` to check and approve it")
    if changed := re.search(r"ost key for (\S+) has changed", complaints):
        return Rejected(
            f"the host key of {changed[1]} has changed, so it is refused: if the change is expected, "
            f"run `ssh-keygen -R '{changed[1]}'` on your known_hosts file and then `workbench doctor`"
        )
    if "REVOKED" in complaints:
        return Rejected("the host key is revoked, so it is refused: the host needs a new key")
    for line in complaints.splitlines():
        for sign, fix in _FIXES.items():
            if sign in line and sign in ("Permission denied", "Too many authentication failures"):
                # The ssh that waited behind a jump host's adds that its connection has gone.
                by_jump_host = len(hops) > 1 and re.search("kex_exchange_id|UNKNOWN port", complaints) is not None
                return LoginRefused(f"{last_line(line).rstrip('.')}: {fix}", by_jump_host=by_jump_host)
            if sign in line:
                return LinkFailure(f"{last_line(line).rstrip('.')}: {fix}")
    said = last_line(complaints) or "it gave no reason"
    return LinkFailure(f"ssh failed ({said}): check that `ssh -o BatchMode=yes {hops[-1].alias} true` works")


def _offer_key(config: HostConfig, hops: list[Hop]) -> None:
    """Raise the failure that lets `doctor` offer the key. ssh notes it in a scratch file, and shows no credential."""
    with tempfile.TemporaryDirectory() as folder:
        noted = Path(folder, "known_hosts")
        noted.touch()
        options = [_known_hosts_option(str(noted)), "GlobalKnownHostsFile=/dev/null", "ControlPath=none"]
        options += ["StrictHostKeyChecking=accept-new", "PreferredAuthentications=none"]
        with closing(OpensshStream([*_ssh(config, hops, *(f"-o{each}" for each in options)), "true"])) as probe:
            probe.await_login()
        words = noted.read_text().split()
    if len(words) >= 3:
        KnownHosts(hops[-1]).verify(words[1], base64.b64decode(words[2]))
