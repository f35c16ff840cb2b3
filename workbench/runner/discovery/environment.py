"""The environment that tasks start from."""

from __future__ import annotations

import os
import select
import signal
import subprocess
import time
from contextlib import suppress
from typing import Dict, List, Tuple

from ..processes import read_proc

_DEADLINE_S = 10.0
_FENCE = "WORKBENCH-ENVIRONMENT"
# The same words mean the same in sh, csh and fish.
_PRINT_ENVIRONMENT = f"echo {_FENCE}; cat /proc/self/environ; echo {_FENCE}"
_MINIMAL = ("HOME", "LANG", "LOGNAME", "PATH", "SHELL", "USER")
_OF_THE_SESSION = ("_", "OLDPWD", "PWD", "SHLVL", "XDG_SESSION_ID")


Environment = Tuple[Dict[str, str], List[str]]
"""The variables, and any warnings."""


def minimal_environment() -> Environment:
    return {name: os.environ[name] for name in _MINIMAL if name in os.environ}, []


def login_environment() -> Environment:
    """What a login shell exports. If the shell fails, what sshd gave us stands in."""
    given = _parse(read_proc("self/environ"))
    shell = given.get("SHELL") or "/bin/sh"
    try:
        captured = _ask(shell, given)
    except OSError:
        captured = {}
    warnings = []
    if not captured:
        warnings.append(
            f"the login shell {shell} did not give its environment within {_DEADLINE_S:.0f} s, so tasks lack what the "
            "profile sets: make sure that the profile neither waits for input nor starts another shell"
        )
    env = captured or given
    of_the_link = [name for name in given if name.startswith("SSH_") and env.get(name) == given[name]]
    return {name: value for name, value in env.items() if name not in (*_OF_THE_SESSION, *of_the_link)}, warnings


def _parse(block: bytes) -> dict[str, str]:
    pairs = (os.fsdecode(entry).partition("=") for entry in block.split(b"\0"))
    return {name: value for name, equals, value in pairs if name and equals}


def _ask(shell: str, env: dict[str, str]) -> dict[str, str]:
    # csh takes -l only as its sole argument, so it reads the command from standard input.
    is_csh = shell.endswith("csh")
    child = subprocess.Popen(
        [shell, "-l"] if is_csh else [shell, "-l", "-c", _PRINT_ENVIRONMENT],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        env=env,
        cwd=env["HOME"] if os.path.isdir(env.get("HOME", "")) else "/",
        start_new_session=True,
    )
    assert child.stdin and child.stdout
    try:
        with suppress(BrokenPipeError), child.stdin:
            child.stdin.write(f"{_PRINT_ENVIRONMENT}\n".encode() if is_csh else b"")
        return _parse(_read_between_fences(child.stdout.fileno()))
    finally:
        child.stdout.close()
        with suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            child.wait(1)


def _read_between_fences(descriptor: int) -> bytes:
    """It does not wait for the end of the output, which a daemon that the profile started may hold open."""
    deadline = time.monotonic() + _DEADLINE_S
    fence = f"{_FENCE}\n".encode()
    output = b""
    while output.count(fence) < 2:
        left_s = deadline - time.monotonic()
        if left_s <= 0 or not select.select([descriptor], [], [], left_s)[0]:
            return b""
        data = os.read(descriptor, 1 << 16)
        if not data:
            return b""
        output = output[-(4 << 20) :] + data
    return output.split(fence)[1]
