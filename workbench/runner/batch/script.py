"""Sets a batch script up to run: its copy on this host, its interpreter, Slurm's commands and `module`."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
from contextlib import suppress
from typing import Callable

from .. import processes
from ..messages import Launch
from ..records import Folder, Record
from ..sockets import socket_name
from ..spawn import shell_words
from . import job_commands, kept_files

_USES_MODULES = re.compile(r"^[^#\n]*\b(module|ml)[ \t]", re.MULTILINE)
_REPLACES_PATH = re.compile(r"^[^#\n]*(/etc/profile(?!\.d)|\bPATH=(?!\S*\$\{?PATH\b))", re.MULTILINE)
# Run in a login shell, this hands the script the functions that the profile defined for `module`.
_EXPORT_MODULES = (
    "for workbench_name in $(compgen -A function); do "
    'case $workbench_name in *module*|ml|_ml*) export -f "$workbench_name";; esac; done'
)


def prepare(
    launch: Launch,
    record: Record,
    folder: Folder,
    login_env: dict[str, str],
    contain: Callable[[Launch], Launch] | None = None,
) -> Launch:
    """The launch that runs the script, or the same one if it has none. A terminal stays outside a container."""
    if record["workdir"] == record["sandbox"] and "task" in launch and ("hold" in launch or "batch" in launch):
        kept_files.point_to(folder, launch["task"], record["sandbox"])
    if launch.get("hold"):
        return _holder(launch, record["key"], folder)
    prepared = _script(launch, record, folder, login_env)
    if contain:
        # The host's PATH and modules stay out.
        submit_dir = {name: value for name, value in prepared["env"].items() if name == "SLURM_SUBMIT_DIR"}
        prepared["env"], prepared["setup"] = {**launch["env"], **submit_dir}, launch.get("setup")
        prepared = contain(prepared)
    return _terminal(prepared, record["key"], folder, login_env) if launch.get("terminal") else prepared


def _script(launch: Launch, record: Record, folder: Folder, login_env: dict[str, str]) -> Launch:
    script = launch["batch"].get("script") if "batch" in launch else None
    if script is None:
        return launch
    place = folder.attempt(record["key"], "batch")
    os.makedirs(f"{place}/bin")
    if launch["batch"].get("is_latin1"):
        with suppress(UnicodeError):  # A policy may have written other characters since.
            script = script.encode("latin-1").decode(errors="surrogateescape")
    _write_program(f"{place}/script", script)
    # The line is split as the kernel does it, but here, so that the folder need not allow programs to run.
    interpreter = script.partition("\n")[0][2:].strip().split(None, 1)
    setup, bash = launch.get("setup"), shutil.which("bash", path=f"{login_env.get('PATH', '')}:/usr/bin:/bin")
    if bash and "image" not in launch and _USES_MODULES.search(script):
        setup = f"{_EXPORT_MODULES}\n{setup or ''}"
        if interpreter[0] in ("/bin/sh", "/usr/bin/sh"):  # Other shells cannot inherit a function.
            interpreter[:1] = [bash, "--posix"]
    if setup and "umask" in launch["batch"]:  # The profile may have set another.
        setup = f"umask {launch['batch']['umask']:04o}\n{setup}"
    arguments = [] if isinstance(launch["command"], str) else launch["command"][1:]
    prepared = launch.copy()
    prepared["command"], prepared["setup"] = [*interpreter, f"{place}/script", *arguments], setup
    prepared["env"] = _environment(launch.get("env") or {}, record, place, login_env)
    if launch["batch"].get("has_real_srun"):
        prepared["env"]["WORKBENCH_REAL_SLURM"] = "1"
    else:
        job_commands.install(place, f"{_socket_name(folder)} {record['key']}", prepared["env"], has_srun=True)
        _keep_commands_first(prepared, place, script, interpreter)
    return prepared


def _keep_commands_first(launch: Launch, place: str, script: str, interpreter: list[str]) -> None:
    """A profile may set PATH afresh, and so may the script."""
    env, first = launch["env"], f'PATH={shlex.quote(f"{place}/bin")}:"$PATH"'
    if re.search(r"(?<!\S)(-[a-z]*l[a-z]*|--login)\b", " ".join(interpreter)):  # bash reads this after the profile.
        own = env.get("BASH_ENV")
        rest = f'BASH_ENV={shlex.quote(own)}; [ ! -r "$BASH_ENV" ] || . "$BASH_ENV"' if own else "unset BASH_ENV"
        _write_program(f"{place}/after-profile", f"{first}\n{rest}\n")
        env["BASH_ENV"] = f"{place}/after-profile"
    if _REPLACES_PATH.search(script):  # Only then, since after `srun &` the `$!` of a function is not that of srun.
        for name in os.listdir(f"{place}/bin"):
            env[f"BASH_FUNC_{name}%%"] = f'() {{ {shlex.quote(f"{place}/bin/{name}")} "$@"\n}}'


def _holder(launch: Launch, key: str, folder: Folder) -> Launch:
    place = folder.attempt(key, "batch")
    prepared = launch.copy()
    prepared["env"] = dict(launch.get("env") or {})
    job_commands.install(place, f"{_socket_name(folder)} {key}", prepared["env"], has_srun=False)
    prepared["command"] = [
        sys.executable,
        "-IS",
        os.path.abspath(sys.argv[0]),
        "hold",
        place,
        _socket_name(folder, key),
    ]
    return prepared


def _terminal(launch: Launch, key: str, folder: Folder, login_env: dict[str, str]) -> Launch:
    command, prepared = launch["command"], launch.copy()
    words = shell_words(command, login_env) if isinstance(command, str) else command
    kind = "kept" if launch.get("keep") else "plain"
    server = [sys.executable, "-IS", os.path.abspath(sys.argv[0]), "terminal", kind, _socket_name(folder, key)]
    prepared["command"] = [*server, *words]
    return prepared


def _socket_name(folder: Folder, key: str = "") -> str:

    return socket_name(folder.root, key)


def _write_program(path: str, text: str) -> None:
    with open(path, "x", encoding="utf-8", errors="surrogateescape") as file:
        file.write(text)
    os.chmod(path, 0o700)


def _environment(given: dict[str, str], record: Record, place: str, login_env: dict[str, str]) -> dict[str, str]:
    env = dict(given)
    folders = f"{place}/bin:{env.get('PATH', '')}:{login_env.get('PATH', os.defpath)}".split(":")
    env["PATH"] = ":".join(dict.fromkeys(filter(None, folders)))
    for name, fallback in (("TMPDIR", "/tmp"), ("HOME", "/")):
        if not os.path.isdir(env.get(name, "")):
            env[name] = login_env.get(name, fallback)
    if record["workdir"] == record["sandbox"]:  # So that `cd $SLURM_SUBMIT_DIR` finds the staged files.
        env["SLURM_SUBMIT_DIR"] = record["sandbox"]
    return env


def running_sruns(folder: Folder, key: str) -> list[int]:
    marker = os.fsencode(f"\0srun\0{folder.attempt(key, 'batch')}\0")
    return [
        int(pid) for pid in os.listdir("/proc") if pid.isdigit() and marker in processes.read_proc(f"{pid}/cmdline")
    ]
