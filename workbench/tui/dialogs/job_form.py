"""The submit form's text, apart from its widgets: to flags, to a command line, and back from a job."""

import os
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from workbench.formats.job.options import OPTIONS, JobOption
from workbench.formats.job.reading import read_job
from workbench.formats.job.stage import is_url
from workbench.model.errors import InputError
from workbench.protocol.views import Job

Form = Mapping[str, str | bool]
"""What was typed or ticked, by the name of the flag, the `command` and the `file`."""

_OPTIONS = {field.name: field for field in OPTIONS}
_QUOTED = re.compile(r"""'[^']*'|"[^"$`\\]*\"""")
_PARAMETER = re.compile(r"\{\w+\}")
_PLAIN_WORDS = re.compile(r"[\w@%+:,./-]+( [\w@%+=:,./ -]*)?")
_SHELL_WORDS = frozenset({".", "source", "exit", "exec", "cd", "export", "ulimit", "umask", "time", "eval", ":"})


def command_of(form: Form) -> list[str] | str:
    """Words if that is all there is, so that no shell is involved; else the line, for the shell."""
    line = str(form.get("command", "")).strip()
    if _PLAIN_WORDS.fullmatch(_PARAMETER.sub("_", _QUOTED.sub("_", line))) and line.split()[0] not in _SHELL_WORDS:
        return shlex.split(line)
    return line


def file_of(form: Form) -> str | None:
    return os.path.expanduser(str(form.get("file", "")).strip()) or None


def flags_of(form: Form) -> dict[str, Any]:
    return {name: _flag(_OPTIONS[name], value) for name, value in _filled(form).items()}


def _filled(form: Form) -> Form:
    return {name: value for name, value in form.items() if name in _OPTIONS and value and str(value).strip()}


def _flag(field: JobOption, value: str | bool) -> object:
    if isinstance(value, bool):
        return value
    if field.kind != "list" or field.metavar == "COMMAND":
        return value.strip()
    try:
        return shlex.split(value)
    except ValueError:
        raise InputError("A quote is not closed, or a backslash ends the line.") from None


def check(form: Form) -> dict[str, str]:
    """What is wrong with each field, by the rules that `submit` applies."""
    file, errors = file_of(form), {}
    if file and not os.path.isfile(file):
        errors["file"] = f"{file} is not a file. Name a job file or a batch script."
    elif not file and not command_of(form):
        errors["command"] = "Type the command to run, or name a file."
    return errors | check_flags(form)


def check_flags(form: Form) -> dict[str, str]:
    errors = {}
    for name, value in _filled(form).items():
        # A bare throttle is right only for a sweep, which another field or the file may make.
        sweep = {"grid": "any=1"} if name == "array" and str(value).strip().startswith("%") else {}
        try:
            read_job("true", None, flags_of({name: value, **sweep}))
        except InputError as error:
            errors[name] = re.sub(rf"^`?(--)?{name}(\[\d+\])?`?: ", "", str(error))
    return errors


def flag_words(form: Form) -> list[str]:
    words = []
    for name, typed in _filled(form).items():
        try:
            value = _flag(_OPTIONS[name], typed)
        except InputError:
            value = typed
        for one in value if isinstance(value, list) else [value]:
            words += [f"--{name.replace('_', '-')}", *([] if one is True else [str(one)])]
    return words


def command_line(form: Form) -> str:
    """The same submission, as typed at a shell."""
    words, command = ["workbench", "submit", *flag_words(form)], command_of(form)
    if file := file_of(form):
        words.append(file)
    if not command:
        return shlex.join(words) + ("" if file else " -- COMMAND")
    return shlex.join([*words, "--", *(["bash", "-c", command] if isinstance(command, str) else command)])


def form_of(job: Job, *, is_own: bool = True) -> Form:
    """A form that asks for what `job` did, but for a start or deadline that has passed.

    Another user's folder, reservation and role are theirs, and are left out.
    """
    command, script = job.command, ""
    if job.batch and not isinstance(command, str) and command:
        script, command = _from_submit_dir(job, command[0]), command[1:]
    form = {each.name: bool(each.value(job)) if each.kind == "switch" else each.text(job) for each in OPTIONS}
    return form | {
        "command": command if isinstance(command, str) else shlex.join(command),
        "file": script,
        "in": form["in"] if is_own else "",
        "array": "" if job.each_host else _array_of(job),
        "at": form["at"] if _is_to_come(job.at) else "",
        "deadline": form["deadline"] if _is_to_come(job.deadline) else "",
        "now": job.lease_kind == "immediate",
        "hold": job.state == "held",
        "role": job.role if is_own and job.role != job.user else "",
        "workdir": job.workdir or _original_folder(job) if is_own else "",
        "stage": shlex.join(_from_submit_dir(job, path) for path in job.stage),
    }


def _array_of(job: Job) -> str:
    """A whole sweep keeps only its throttle. Its indexes would cut short a grid that is then made larger."""
    indexes, percent, throttle = (job.array or "").partition("%")
    sweep: dict[str, object] = {name: job.options[name] for name in ("grid", "params") if name in job.options}
    with suppress(InputError):  # The file of parameters is gone, which the form will say.
        if sweep and (whole := read_job("true", None, sweep).request.array) and whole.text == indexes:
            return percent + throttle
    return job.array or ""


def _from_submit_dir(job: Job, path: str) -> str:
    here = os.path.realpath(job.submit_dir or ".") == os.path.realpath(".")
    return path if here or is_url(path) else os.path.join(job.submit_dir or "", path)


def _is_to_come(instant: datetime | None) -> bool:
    return instant is not None and instant > datetime.now(UTC)


def _original_folder(job: Job) -> str:
    """The clone is submitted from this folder, so its relative paths would otherwise name other files."""
    folder = job.submit_dir or ""
    is_elsewhere = (job.starts_in or "").startswith(folder) and os.path.realpath(folder) != os.path.realpath(".")
    return folder if is_elsewhere else ""
