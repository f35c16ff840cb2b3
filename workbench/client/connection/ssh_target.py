"""Where `--connect` leads, and the `ssh` command that gets there."""

import os
import re
import shlex
from typing import NamedTuple

from workbench.formats.text.sanitize import quoted
from workbench.model.errors import InputError

CONNECT, PROGRAM, SSH_OPTIONS = "WORKBENCH_CONNECT", "WORKBENCH_REMOTE_PROGRAM", "WORKBENCH_SSH_OPTIONS"

_FORM = re.compile(r"(?:(\w[\w.@\\$-]*)@)?(?:(\w[\w.+-]*)|\[([\w:.%]+)\])(?::([0-9]{1,5}))?", re.ASCII)
# pip and uv install into a folder that only interactive logins have on their PATH. This suits sh, csh and fish.
_DEFAULT_COMMAND = """exec sh -c 'PATH="$PATH:$HOME/.local/bin"; exec workbench bridge'"""
_REQUIRED = ("RemoteCommand=none", "ClearAllForwardings=yes", "ControlMaster=no")
_UNLESS_STATED = ("ServerAliveInterval=10", "ServerAliveCountMax=3", "ConnectTimeout=20")


class Destination(NamedTuple):
    shown: str
    login: list[str]
    options: list[str]
    command: str
    variables: dict[str, str]
    """Those that lead another process the same way."""

    def ssh_command(self, *, may_prompt: bool) -> list[str]:
        """ssh keeps the first value that it is given for an option."""
        required = _REQUIRED if may_prompt else (*_REQUIRED, "BatchMode=yes")
        first, last = ([f"-o{each}" for each in options] for options in (required, _UNLESS_STATED))
        return ["ssh", *first, *self.options, *last, "-T", *self.login, self.command]


def read_destination(connect: str, program: str | None, ssh_options: str | None) -> Destination:
    found = _FORM.fullmatch(connect.strip())
    if not found or not 0 < int(found[4] or 22) < 2**16:
        raise InputError(
            f"Cannot connect to {quoted(connect)}: --connect and ${CONNECT} take [USER@]HOST[:PORT], "
            "such as ada@head.example.org. An IPv6 address goes in brackets."
        )
    user, name, address, port = found.groups()
    try:
        options = shlex.split(os.environ.get(SSH_OPTIONS, "") if ssh_options is None else ssh_options)
    except ValueError as error:
        raise InputError(f"The ssh options cannot be read: {error}.") from None
    if options and not options[0].startswith("-"):
        raise InputError(f"The ssh options start with {quoted(options[0])}. Write them as for ssh, as in '-J gate'.")
    login = [*(["-l", user] if user else []), *(["-p", port] if port else []), "--", name or address]
    program = program or os.environ.get(PROGRAM)
    variables = {CONNECT: found[0], PROGRAM: program or "", SSH_OPTIONS: shlex.join(options)}
    return Destination(found[0], login, options, f"{program} bridge" if program else _DEFAULT_COMMAND, variables)
