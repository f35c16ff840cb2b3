"""Starts a guest in a running task. As the supervisor's child, it is counted, suspended and ended with the task."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

from .. import processes
from ..frames import Message
from ..messages import Launch
from ..records import Folder, Record
from ..spawn import image_shell_words, own_environment, shell_words
from . import in_container

# No login shell, whose profile would put its own PATH in place of the task's.
SHELL = ["/bin/sh", "-c", 'exec "${SHELL:-/bin/sh}"']
_WITHOUT_SETUP = (
    'echo "workbench: what the setup sets is missing here: it still runs, or the task hides it" >&2; exec "$@"'
)


def enter(order: Message, launch: Launch, record: Record, folder: Folder, login_env: dict[str, str], pid: int) -> None:
    """`pid` is the task's main process."""
    entry, program = order["entry"], [sys.executable, "-IS", os.path.abspath(sys.argv[0])]
    command = [*program, "sshd", folder.root, *entry["ssh"]] if "ssh" in entry else entry.get("command") or SHELL
    words = shell_words(command, login_env) if isinstance(command, str) else command
    env = _environment_of(pid, record)
    if "container_entry" in record:
        env = {**login_env, **own_environment(launch, record, folder), in_container.GUEST: order["socket"]}
        if "ssh" not in entry:
            asked = entry.get("command") or ""
            variables = in_container.with_mark(order["socket"], entry.get("env", {}))
            inside = image_shell_words(asked) if isinstance(asked, str) else asked
            words = [*record["container_entry"], *variables, *inside]
    if env is None:
        env = {**login_env, **own_environment(launch, record, folder)}
        if launch.get("setup"):
            words = ["/bin/sh", "-c", _WITHOUT_SETUP, "sh", *words]
    env.update(entry.get("env", {}))
    with suppress(OSError, ValueError):  # The runner reports that no shell came.
        try:
            os.chdir(record["workdir"])
            os.posix_spawn(program[0], [*program, "terminal", "guest", order["socket"], *words], env, setpgroup=0)
        finally:
            os.chdir("/")


def _environment_of(pid: int, record: Record) -> dict[str, str] | None:
    """As the setup left it. Running that again could undo the task's work."""
    env = processes.environment_of(pid)
    is_whole = env.get("WORKBENCH_SANDBOX") == record["sandbox"] and "WORKBENCH_KEEP_0" not in env
    return env if is_whole else None
