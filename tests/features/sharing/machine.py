"""Real Unix accounts that exist only in a mount namespace, so that the machine stays as it was."""

import grp
import os
import pwd
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import workbench

GROUP = "researchers"
MEMBERS = ("ada", "bob", "cy", "dee", "lee", "fay")
USERS = ("keeper", "ops", "eve", *MEMBERS)
"""keeper runs the controller and ops is an admin; neither is in the group. Nor is eve. For cy it is the primary one."""
FIRST_ID = 61000


def require_accounts():
    probe = ["unshare", "--mount", "nsenter", "--version"]
    if os.geteuid() != 0 or not shutil.which("setpriv") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("extra accounts need root, for a mount namespace")


def uid_of(user):
    return FIRST_ID + 1 + USERS.index(user)


class Machine:
    """`/tmp` and `/run` are its own. Its users reach `folder`, `also_visible` and this Python, wherever those lie."""

    def __init__(self, folder, also_visible=(), own_network=False):
        require_accounts()
        self.folder = Path(folder).resolve()
        self.folder.chmod(0o755)
        others = [each for each in pwd.getpwall() if each.pw_name not in USERS and each.pw_uid // 100 != 610]
        accounts = [f"{a.pw_name}:x:{a.pw_uid}:{a.pw_gid}::{a.pw_dir}:{a.pw_shell}" for a in others]
        for user in USERS:
            primary = FIRST_ID if user == "cy" else uid_of(user)
            accounts.append(f"{user}:*:{uid_of(user)}:{primary}::{self.home(user)}:/bin/sh")
        (self.folder / "passwd").write_text("\n".join(accounts) + "\n")
        self.set_group(set(MEMBERS) - {"cy"})
        python = [sys.prefix, sys.base_prefix, Path(workbench.__file__).parents[1], Path(__file__).parents[3]]
        steps = [
            ["mount", "-t", "tmpfs", "-o", "mode=755", "none", "/run"],
            ["mkdir", "/run/sshd"],
            *_openings([self.folder, *python, *also_visible]),
            ["mount", "--bind", self.folder / "passwd", "/etc/passwd"],
            ["mount", "--bind", self.folder / "group", "/etc/group"],
        ]
        script = "\n".join(shlex.join(map(str, step)) for step in steps) + "\necho ready; exec cat"
        spaces = ["--mount", *["--net"] * own_network]
        self._holder = subprocess.Popen(
            ["unshare", *spaces, "sh", "-ec", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd="/"
        )
        assert self._holder.stdout.readline() == b"ready\n"
        self.pid = self._holder.pid
        self.enter = ["nsenter", f"--target={self.pid}", *spaces]

    def home(self, user):
        return self.folder / "homes" / user

    def seen(self, path):
        """Where the test finds what the machine has at `path`."""
        return Path(f"/proc/{self._holder.pid}/root{path}")

    def set_group(self, users):
        others = [each for each in grp.getgrall() if each.gr_name not in (GROUP, *USERS) and each.gr_gid // 100 != 610]
        lines = [f"{each.gr_name}:x:{each.gr_gid}:" for each in others]
        lines += [f"{user}:x:{uid_of(user)}:" for user in USERS] + [f"{GROUP}:x:{FIRST_ID}:{','.join(sorted(users))}"]
        (self.folder / "group").write_text("\n".join(lines) + "\n")

    def as_user(self, user, *command):
        group = GROUP if user == "cy" else user
        become = ["setpriv", f"--reuid={user}", f"--regid={group}", "--init-groups"]
        return [*self.enter, *become, "env", "-C", str(self.home(user) / "project"), *map(str, command)]

    def close(self):
        self._holder.communicate()


def _openings(paths):
    """Cover /tmp and each closed folder above `paths` with an open one, which holds only the way to them."""
    children = {Path("/tmp"): set()}
    for path in (Path(each).resolve() for each in paths):
        for child in (path, *path.parents[:-1]):
            if child.parent in children or not child.parent.stat().st_mode & 0o001:
                children.setdefault(child.parent, set()).add(child.name)
        if not path.stat().st_mode & 0o001:
            children.setdefault(path, set()).update(each.name for each in path.iterdir() if each.is_dir())
    for number, (folder, names) in enumerate(sorted(children.items())):
        aside = Path(f"/run/aside/{number}")
        yield ["mkdir", "-p", aside, *(aside.with_suffix(".new") / name for name in ("", *names))]
        yield ["mount", "--rbind", folder, aside]
        yield ["chmod", "1777" if folder == Path("/tmp") else "755", aside.with_suffix(".new")]
        yield ["mount", "--bind", aside.with_suffix(".new"), folder]
        for name in sorted(names):
            yield ["mount", "--rbind", aside / name, folder / name]
