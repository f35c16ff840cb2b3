"""Let the controller log in as a member, by adding its key to their account on each host with their own `ssh`."""

import shlex
import subprocess
import tempfile
from collections.abc import Callable

from workbench.protocol import views

_ADD_LINE = """
umask 077; mkdir -p "$HOME/.ssh" && cd "$HOME/.ssh" && touch authorized_keys || exit
grep -qxF -- "$1" authorized_keys && exit
if [ -n "$(tail -c 1 authorized_keys)" ]; then echo >>authorized_keys; fi
printf '%s\\n' "$1" >>authorized_keys
"""


def enrol(
    ways: list[views.Enrolment], check: Callable[[str], views.Finding], note: Callable[[str], None]
) -> list[views.Finding]:
    """A host may hold each refused login against the controller, so it tries one first only where that may work."""
    findings, has_added, may_share_home = [], False, True
    for way in ways:
        if way.has_worked or (has_added and may_share_home):
            if (finding := check(way.host)).level == "ok":
                findings.append(finding)
                continue
            may_share_home = may_share_home and way.has_worked
        note(f"Adding the controller's key to your ~/.ssh/authorized_keys on {way.host}.")
        if (problem := _add_key(way)) is None:
            findings.append(check(way.host))
            has_added = True
        else:
            message = f"your own ssh failed ({problem}). Add this line to ~/.ssh/authorized_keys there: {way.line}"
            findings.append(views.Finding(host=way.host, level="error", message=message))
    return findings


def _add_key(way: views.Enrolment) -> str | None:
    """The script goes on standard input, since the login shell may be of any kind. ssh asks on the terminal."""
    with tempfile.NamedTemporaryFile("w") as known_hosts:
        known_hosts.write(way.known_hosts)
        known_hosts.flush()
        options = way.ssh_options | {"GlobalKnownHostsFile": known_hosts.name, "ConnectTimeout": "20"}
        command = ["ssh", "-T", *(f"-o{name}={value}" for name, value in options.items()), "--", way.alias, "sh"]
        script = f"set -- {shlex.quote(way.line)}\n{_ADD_LINE}"
        try:
            done = subprocess.run(command, input=script, capture_output=True, text=True, errors="replace")
        except OSError as error:
            return error.strerror
    return (done.stderr.strip().rpartition("\n")[2] or f"exit {done.returncode}") if done.returncode else None
