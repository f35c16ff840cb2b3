"""The systemd user unit that starts a cluster's controller at boot."""

import getpass
import os
import re
import shlex
import subprocess
import sys
import time
import zlib
from collections.abc import Callable
from pathlib import Path

from workbench.formats.locations import config_home
from workbench.model.cluster import Cluster
from workbench.model.errors import Refused, Unavailable
from workbench.protocol import shared_socket

START_S = 60
_TOOL_S = 60


class Unit:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        stem = re.sub(r"[^A-Za-z0-9_.-]", "_", cluster.name)
        self.name = f"workbench-{stem}-{zlib.crc32(os.fsencode(os.path.realpath(cluster.state_dir))):08x}.service"
        self.path = Path(config_home(), "systemd/user", self.name)

    def install(self, stop_controller: Callable[[], object], is_running: Callable[[], bool]) -> list[str]:
        """Return what the user should know. A running controller is stopped only once the unit is enabled."""
        shared_socket.check_may_start(self._cluster)
        if problem := _run("systemctl", "--user", "show-environment")[1]:
            line = shlex.join(["env", *self._environment(), *self._command("up")]).replace("%", r"\%")
            raise Refused(
                f"systemd has no user manager here ({problem}), so nothing was installed. "
                f"Add this line with `crontab -e` instead:\n@reboot {line}"
            )
        is_new = not self.path.exists()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(self.text())
        try:
            _systemctl("daemon-reload")
            _systemctl("enable", self.name)
        except Refused:
            if is_new:
                self.path.unlink()
            raise
        stop_controller()
        _systemctl("restart", self.name)
        if not self._comes_up(is_running):
            raise Unavailable(f"{self.name} did not start. See `journalctl --user -u {self.name}`.")
        return [f"Installed {self.path}. The controller logs to `journalctl --user -u {self.name}`.", *_lingering()]

    def uninstall(self) -> bool:
        """Return whether there was a unit. A running controller goes on."""
        if not self.path.exists():
            return False
        _run("systemctl", "--user", "disable", self.name)
        (self.path.parent / "default.target.wants" / self.name).unlink(missing_ok=True)
        self.path.unlink()
        _run("systemctl", "--user", "daemon-reload")
        return True

    def start(self, is_running: Callable[[], bool]) -> bool:
        """Return whether systemd started the controller. If not, a direct start says what is wrong."""
        if not os.path.exists(self.path) or _run("systemctl", "--user", "start", self.name)[1]:
            return False
        return self._comes_up(is_running)

    def _comes_up(self, is_running: Callable[[], bool]) -> bool:
        deadline = time.monotonic() + START_S
        while not is_running():
            if time.monotonic() > deadline or _run("systemctl", "--user", "is-active", self.name)[1]:
                return is_running()
            time.sleep(0.1)
        return True

    def text(self) -> str:
        program, *arguments = self._command("serve")
        lines = [
            "[Unit]",
            f"Description=Workbench controller ({self.name.removesuffix('.service')})",
            "StartLimitIntervalSec=0",
            "",
            "[Service]",
            "ExecStart=" + " ".join([_quote(program), *(_quote(word).replace("$", "$$") for word in arguments)]),
            *(f"Environment={_quote(setting)}" for setting in self._environment()),
            "# Tasks on this machine are in the unit's group, and must outlive the controller and each other.",
            "KillMode=process",
            "OOMPolicy=continue",
            "# `workbench down` ends it with status 0, so it stays down.",
            "Restart=on-failure",
            "RestartSec=10",
            "",
            "[Install]",
            "WantedBy=default.target",
        ]
        return "\n".join(lines) + "\n"

    def _command(self, verb: str) -> list[str]:
        path = self._cluster.path
        return [sys.executable, "-P", "-m", "workbench", *(["-c", path] if path else []), verb]

    def _environment(self) -> list[str]:
        """What decides which programs, code and state folder the controller finds."""
        names = ("PATH", "PYTHONPATH", "XDG_CONFIG_HOME", "XDG_STATE_HOME")
        return [f"{name}={os.environ[name]}" for name in names if os.environ.get(name)]


def _quote(word: str) -> str:
    escaped = re.sub(rb"""[^ -~]|["'\\]""", lambda found: b"\\x%02x" % found[0][0], os.fsencode(word))
    return '"' + escaped.decode().replace("%", "%%") + '"'


def _lingering() -> list[str]:
    user = getpass.getuser()
    if _run("loginctl", "show-user", user, "--property=Linger")[0] == "Linger=yes":
        return []
    return [
        f"Run `loginctl enable-linger {user}`, or ask an admin to. "
        "Until then the controller runs only while you are logged in."
    ]


def _systemctl(*words: str) -> None:
    if problem := _run("systemctl", "--user", *words)[1]:
        raise Refused(f"`systemctl --user {' '.join(words)}` failed: {problem}")


def _run(*command: str) -> tuple[str, str]:
    """Its output, and what went wrong if anything did."""
    try:
        ended = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=_TOOL_S
        )
    except OSError:
        return "", f"there is no {command[0]}"
    except subprocess.TimeoutExpired:
        return "", f"{command[0]} did not answer"
    return ended.stdout.strip(), (ended.stderr.strip() or f"status {ended.returncode}") if ended.returncode else ""
