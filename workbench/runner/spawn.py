"""Starts a task's main process, in its folder and with its environment."""

from __future__ import annotations

import errno
import os
import re
import signal
from contextlib import suppress

from . import limits, setup_script
from .messages import Launch
from .records import Folder, Record

_OURS = re.compile(r"WORKBENCH_.*|CUDA_VISIBLE_DEVICES")
_ONE_COMMAND = re.compile(r"\s*([\w./+-]+)(?: [^\n;&|`$(]*)?\s*")
_RUN_OTHERS = ("exit", "return", "exec", "eval", "source", ".", "command", "builtin", "time", "wait")


class CannotRun(Exception):
    """The program is missing or not executable: the task's own failure, and not the host's."""

    def __init__(self, exit_code: int, detail: str) -> None:
        super().__init__(detail)
        self.exit_code = exit_code


def choose_workdir(launch: Launch, sandbox: str) -> str:
    workdir, submit_dir = launch.get("workdir"), launch.get("submit_dir")
    if workdir:
        return os.path.join(os.path.expanduser("~"), os.path.expanduser(workdir))
    has_files = launch.get("manifest") and not launch.get("only_carries")
    if not has_files and submit_dir and os.path.isdir(submit_dir) and os.access(submit_dir, os.X_OK):
        return submit_dir
    return sandbox


def with_home_environment(launch: Launch, login_env: dict[str, str]) -> Launch:
    """The submitter's HOME and PATH mean something only in their home. A laptop's may have the same path as ours."""
    theirs = launch.get("home_env")
    if not theirs:
        return launch
    if theirs.get("HOME") != login_env.get("HOME"):
        # A batch script that runs where it was submitted counts on its programs there, as under Slurm.
        is_in_place = launch.get("shared_disk") and os.path.isdir(launch.get("submit_dir") or "")
        if not is_in_place or not launch.get("batch", {}).get("script") or "PATH" not in theirs:
            return launch
        theirs = {"PATH": theirs["PATH"]}
    if not launch.get("shared_disk") and not os.path.isdir(launch.get("submit_dir") or ""):
        return launch
    merged = launch.copy()
    merged["env"] = {**theirs, **launch["env"]}
    return merged


def own_environment(launch: Launch, record: Record, folder: Folder) -> dict[str, str]:
    """What is laid over the login environment."""
    return {
        **({"MESOS_SANDBOX": record["sandbox"]} if "checks" in launch else {}),
        **(launch.get("env") or {}),
        **{name: value for name, value in launch.get("secrets", {}).items() if not _OURS.fullmatch(name)},
        **({"PORT": str(record["port"])} if "port" in record else {}),
        "WORKBENCH_SANDBOX": record["sandbox"],
        "WORKBENCH_CHECKPOINT_DIR": folder.checkpoint(launch.get("task") or launch["key"]),
        "WORKBENCH_METRICS": os.devnull if "checks" in launch else folder.attempt(launch["key"], "metrics"),
        "PWD": record["workdir"],
    }


def spawn(launch: Launch, record: Record, folder: Folder, login_env: dict[str, str], pipes: list[int]) -> int:
    """Return the pid. Raise CannotRun, or OSError or ValueError if the host cannot start the task.

    Output goes to the two `pipes`, or to the attempt's log files if there are none.
    """
    own_env = own_environment(launch, record, folder)
    with suppress(FileExistsError):
        os.mkdir(own_env["WORKBENCH_CHECKPOINT_DIR"])
    env = {**login_env, **own_env}
    logs = list(map(os.dup, pipes))
    try:
        for stream in () if pipes else ("stdout", "stderr"):
            logs.append(os.open(folder.attempt(launch["key"], stream), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600))
        _enter(record["workdir"])
        batch = launch.get("batch", {})
        if list(batch.get("files", ())) == ["stdout"]:
            os.dup2(logs[0], logs[1], inheritable=False)
        if "stdin" in batch:
            logs.append(os.open(batch["stdin"], os.O_RDONLY | os.O_NONBLOCK))
            os.set_blocking(logs[2], True)
        words = _words(launch, login_env, folder.attempt(launch["key"], "no_program"))
        if launch.get("setup"):
            env.update({f"WORKBENCH_KEEP_{n}": f"{name}={value}" for n, (name, value) in enumerate(own_env.items())})
        with limits.passing_on(batch.get("umask"), batch.get("limits", {})):
            pid = _start(words, env, logs)
        limits.limit_cpu(pid, batch.get("limits", {}))
        return pid
    except CannotRun as failure:
        if failure.exit_code == 127 and (hint := missing_program_hint(launch, login_env)):
            failure.args = (f"{failure}; {hint}",)
        os.write(logs[1], os.fsencode(f"workbench: {failure}\n"))
        raise
    finally:
        os.chdir("/")
        for descriptor in logs:
            os.close(descriptor)


def _program(launch: Launch) -> str:
    """The one program that the command starts. Empty for a line in which the shell may do more."""
    command = launch["command"]
    if not isinstance(command, str):
        return command[0]
    simple = _ONE_COMMAND.fullmatch(command)
    return simple[1] if simple and simple[1] not in _RUN_OTHERS else ""


def program_was_missing(launch: Launch, record: Record, folder: Folder, login_env: dict[str, str]) -> bool:
    """After a status of 127 from a shell that stood between us and the program."""
    if "image" in launch:  # No other host would find it either.
        return False
    if launch.get("setup"):
        return os.path.exists(folder.attempt(launch["key"], "no_program"))
    if "batch" in launch or not isinstance(launch["command"], str) or not (program := _program(launch)):
        return False
    if "/" in program:
        return not os.path.lexists(os.path.join(record["workdir"], program))
    return not _find(program, {**login_env, **launch.get("env", {})}.get("PATH", os.defpath))


def missing_program_hint(launch: Launch, login_env: dict[str, str]) -> str | None:
    """The likely cause of a status of 127."""
    command, path = launch["command"], {**login_env, **launch.get("env", {})}.get("PATH", os.defpath)
    first = "" if isinstance(command, str) else command[0]
    text = launch.get("batch", {}).get("script") or (command if isinstance(command, str) else " ".join(command))
    if "image" in launch:
        return None
    if "$" in path:
        return "its PATH holds a `$`, which `env` does not expand: set it with `export` in the setup"
    if re.match(r"\w+=", first):
        return "no shell reads the command, so set variables with --env"
    if " " in first:
        return "no shell splits the command, so give its words apart, without the quotes"
    if not launch.get("setup") and re.search(r"(?<![\w./-])python(\s|$)", text) and not _find("python", path):
        return "this host has python3 but no python: write python3" if _find("python3", path) else None
    return None


def missing_module_hint(launch: Launch, record: Record, folder: Folder) -> str | None:
    """For a task that died for want of a package, beside a file that lists its project's."""
    names = ("pyproject.toml", "requirements.txt", "environment.yml")
    listed = next((name for name in names if os.path.exists(f"{record['workdir']}/{name}")), None)
    for stream in ("stderr", "stdout") if listed and not launch.keys() & {"deps", "image"} else ():
        with suppress(OSError), open(folder.attempt(launch["key"], stream), "rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 2048))
            if b"ModuleNotFoundError: " in log.read():
                return f"a module is missing: add `--deps .` to run in the environment that {listed} describes"
    return None


def _enter(workdir: str) -> None:
    try:
        os.chdir(workdir)
    except OSError as error:
        problem = "does not exist" if error.errno == errno.ENOENT else f"cannot be entered ({error.strerror})"
        raise ValueError(f"the working folder {workdir} {problem} on this host") from None


def _words(launch: Launch, login_env: dict[str, str], mark: str) -> list[str]:
    command, setup = launch["command"], launch.get("setup")
    if not command:
        raise ValueError("the command is empty")
    if not isinstance(command, str) and not setup:
        return command
    words = shell_words(command, login_env) if isinstance(command, str) else command
    if not setup:
        return words
    bash = _bash(login_env)
    if not bash:
        raise ValueError("a setup command needs bash, which this host lacks")
    return setup_script.around(words, setup, bash, os.getcwd(), _program(launch), mark)


def words_in_container(launch: Launch, folder: Folder) -> list[str]:
    """Its shell is not a login shell, whose profile would put its own PATH in place of the image's."""
    command, setup = launch["command"], launch.get("setup")
    if launch["image"].get("has_no_command"):
        return []
    words = image_shell_words(command) if isinstance(command, str) else command
    if not setup:
        return words
    mark = folder.attempt(launch["key"], "no_program")
    bash, _login, *rest = setup_script.around(words, setup, "bash", ".", _program(launch), mark)
    return [bash, *rest]


def image_shell_words(line: str = "") -> list[str]:
    """With the image's bash if it has one. Without a `line`, the shell reads its standard input."""
    return ["/bin/sh", "-c", 'exec "$(command -v bash || echo /bin/sh)" "$@"', "sh", *(["-c", line] if line else [])]


def shell_words(command: str, env: dict[str, str]) -> list[str]:
    return [_bash(env) or "/bin/sh", "-c", "--", command]


def _bash(env: dict[str, str]) -> str | None:
    return _find("bash", f"{env.get('PATH', '')}:/usr/bin:/bin", absolute_only=True)


def _find(program: str, search_path: str, absolute_only: bool = False) -> str | None:
    """As a shell does: the first executable match, or else the first match."""
    fallback = None
    for place in search_path.split(":"):
        path = f"{place or '.'}/{program}"
        if (path.startswith("/") or not absolute_only) and os.path.isfile(path):
            if os.access(path, os.X_OK):
                return path
            fallback = fallback or path
    return fallback


def _start(words: list[str], env: dict[str, str], logs: list[int]) -> int:
    name = words[0]
    program = name if "/" in name else _find(name, env.get("PATH", os.defpath))
    if program is None:
        raise CannotRun(127, f"{name}: command not found")
    try:
        return os.posix_spawn(
            program,
            words,
            env,
            file_actions=[(os.POSIX_SPAWN_DUP2, file, (1, 2, 0)[place]) for place, file in enumerate(logs)],
            setpgroup=0,  # So that `kill 0` in a task spares its supervisor.
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these two.
        )
    except OSError as error:
        if error.errno == errno.ENOEXEC and program != "/bin/sh":
            return _start(["/bin/sh", "--", program, *words[1:]], env, logs)
        if error.errno in (errno.EAGAIN, errno.ENOMEM):
            raise
        if error.errno == errno.ENOENT and os.path.exists(program):
            hint = "the interpreter on its first line was not found (does the file have Windows line endings?)"
            raise CannotRun(127, f"{name}: {hint}") from None
        raise CannotRun(127 if error.errno == errno.ENOENT else 126, f"{name}: {error.strerror}") from None
