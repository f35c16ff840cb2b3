"""Turn what `sbatch` was given into a request: options become `job_desc` fields, which amend a bare request."""

import os
import re
import shlex
import signal
import socket
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from workbench.formats.slurm import task_layout
from workbench.formats.slurm.job_desc import NICE_OFFSET, NO_VAL, NO_VAL16, amend
from workbench.formats.slurm.passed_on import MAIL_BITS
from workbench.formats.slurm.sbatch_options import NO_EFFECT, REFUSED, TAKES, VARIABLES, Option, read_options
from workbench.formats.slurm.script import as_latin1, read_directives, read_script, runnable
from workbench.formats.slurm.syntax import parse_instant, parse_memory, parse_minutes
from workbench.formats.slurm.task_layout import LAYOUT_FIELDS, Fields
from workbench.formats.text import hostnames
from workbench.formats.text.located_values import is_utf8
from workbench.formats.text.sanitize import quoted
from workbench.formats.text.textfile import read_text
from workbench.formats.text.units import parse_integer
from workbench.model.errors import InputError
from workbench.model.request import JobRequest

STANDARD_INPUT = "standard input"
_MAIL_BITS = MAIL_BITS | {"all": 1295}
LIMITS = ("AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "RSS", "STACK")
_MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")


class Batch(NamedTuple):
    request: JobRequest
    notes: list[str]
    switches: frozenset[str]
    """The names of the options in force, among them those for the client: wait, parsable, quiet and test-only."""


def keyword_options(keywords: Mapping[str, object]) -> list[Option]:
    """From `job_name="x"` or `hold=True`. None and False mean not given."""
    words = [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={_keyword_text(value)}")
        for name, value in keywords.items()
        if value is not None and value is not False
    ]
    return [option for word in words for option in read_options([word])[0]]


def _keyword_text(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def read_batch(
    script: str | None,
    arguments: Sequence[str],
    given: Sequence[Option],
    base: JobRequest,
    text: str | None = None,
    *,
    variables: Mapping[str, str] | None = None,
    read_file: Callable[[str], str] = read_text,
) -> Batch:
    """`base` holds the submitter's folder and environment. `text` is the script, if it did not come from a file.

    `variables` stand in for the environment's `SBATCH_*` ones.
    """
    for word in (script or "", *arguments, *(option.value or "" for option in given)):
        if not is_utf8(word) or "\0" in word:
            raise InputError(f"{quoted(word)} is not UTF-8 text.")
    wrap = next((option.value for option in reversed(given) if option.name == "wrap"), None)
    source, written, notes = script or STANDARD_INPUT, list[Option](), list[str]()
    if wrap is not None:
        if script is not None or arguments or not wrap.strip():
            raise InputError("--wrap takes one command, in quotes, and no script or arguments beside it.")
        request = replace(base, command=wrap, script=f"#!/bin/sh\n{wrap}\n", name="wrap")
    elif script is None and text is None:
        raise InputError("There is nothing to run. Give a script, or --wrap 'COMMAND'.")
    else:
        text = read_script(source) if text is None else text
        name = os.path.basename(script or "sbatch")
        request = replace(base, command=(script or name, *arguments), script=runnable(text, source), name=name)
        if not is_utf8(text):
            request = replace(request, script=as_latin1(request.script or ""), slurm={"encoding": "latin-1"})
        written, notes = read_directives(text, source, pbs=all(option.name != "ignore-pbs" for option in given))
    options = _in_force(written, _from_variables(base.submitter_env if variables is None else variables), given)
    if listing := options.get("nodefile"):
        try:
            options["nodefile"] = listing._replace(value=",".join(read_file(listing.value or "").split()))
        except InputError as error:
            raise listing.error(error) from None
    if _exceeds_its_nodes(options):
        del options["ntasks-per-node"]
        notes.append("--ntasks-per-node is passed over, because --ntasks would not fit on --nodes with it.")
    request = _apply(request, options)
    notes += _no_effect_notes(options)
    if "*" in str(request.slurm.get("features")):
        notes.append("--constraint counts hosts with '*'. Here every host of the job has that feature.")
    return Batch(request, notes, frozenset(options))


def _from_variables(environment: Mapping[str, str]) -> list[Option]:
    stated = [
        (variable, name, environment[variable]) for variable, name in VARIABLES.items() if variable in environment
    ]
    return [
        Option(name, value if TAKES[name] == "=" else None, f"${variable}")
        for variable, name, value in stated
        if (value if TAKES[name] == "=" else value.lower() not in ("0", "no", "false"))
    ]


def _in_force(*sources: Sequence[Option]) -> dict[str, Option]:
    """The last of each name, in the order of their last mention."""
    options: dict[str, Option] = {}
    for source in sources:
        memory = list({option.name: option for option in source if option.name in _MEMORY}.values())
        if len(memory) > 1:
            raise memory[1].error(f"it cannot be combined with --{memory[0].name}. Keep one.")
        for option in source:
            earlier = options.get(option.name)
            if option.name == "mail-type" and earlier is not None and earlier in source:
                option = option._replace(value=f"{earlier.value},{option.value}")
            for name in _MEMORY if option.name in _MEMORY else (option.name,):
                options.pop(name, None)
            options[option.name] = option
    return options


def _exceeds_its_nodes(options: dict[str, Option]) -> bool:
    texts = [options[name].value or "" if name in options else "" for name in ("ntasks", "ntasks-per-node", "nodes")]
    found = [re.fullmatch(r"(?:[0-9]+-)?([1-9][0-9]{0,8})", text) for text in texts]
    return bool(found[0] and found[1] and found[2] and int(found[0][1]) > int(found[1][1]) * int(found[2][1]))


def _no_effect_notes(options: dict[str, Option]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for name in options:
        if name in NO_EFFECT:
            by_reason.setdefault(NO_EFFECT[name], []).append(f"--{name}")
    return [
        f"{' and '.join(names)} {'has' if len(names) == 1 else 'have'} no effect on the lab's own hosts: {reason}."
        for reason, names in by_reason.items()
    ]


def _apply(request: JobRequest, options: dict[str, Option]) -> JobRequest:
    layout: Fields = {}
    request = amend(replace(request, export=True), {"submit_host": socket.gethostname()})
    for option in options.values():
        try:
            fields = _fields(option.name, option.value or "", request.submit_dir)
            layout |= {name: value for name, value in fields.items() if name in LAYOUT_FIELDS}
            request = amend(request, {name: value for name, value in fields.items() if name not in LAYOUT_FIELDS})
            if option.name == "export":
                request = _export(request, option.value or "")
            elif option.name == "deadline":
                request = replace(request, deadline=parse_instant(option.value or ""))
        except InputError as error:
            raise option.error(re.sub(r"^[a-z_]+: ", "", str(error))) from None
    if typed := [f"--{each.name}" + f"={each.value}" * bool(each.value) for each in options.values() if _is_kept(each)]:
        request = amend(request, {"options": shlex.join(typed)})
    if request.hosts:  # A list from elsewhere bounds the job, but in Slurm's the job may have more hosts.
        request = amend(request, {"nodelist": hostnames.compress(request.hosts)})
    if len(request.hosts) > 1 and "min_nodes" not in layout:  # In Slurm the job gets every host that it lists.
        layout["min_nodes"] = len(request.hosts)
    if layout.get("pn_min_cpus", 0) < layout.get("cpus_per_task", 0):
        layout.pop("pn_min_cpus", None)
    if layout.get("min_mem_per_cpu") == 0:
        layout["min_mem_per_node"] = layout.pop("min_mem_per_cpu")
    return amend(task_layout.lay_out(request, layout), {})


def _is_kept(option: Option) -> bool:
    """As typed, for a real Slurm, because no field says all that it does."""
    if option.name in NO_EFFECT:
        return option.name not in (*_FIELDS, *_SWITCHES, "verbose", "get-user-env", "kill-on-invalid-dep")
    return option.name in ("gpus-per-node", "gpu-bind", "distribution") or (
        option.name == "exclusive" and bool(option.value)
    )


def _fields(name: str, value: str, submit_dir: str | None) -> Fields:
    if name in REFUSED:
        raise InputError(f"this cannot be honoured here: {REFUSED[name]}.")
    if name in _FIELDS:
        field, read = _FIELDS[name]
        return {field: read(value)}
    if name == "nodes":
        least, _, most = value.partition("-")
        counts = parse_integer(least, 1, 100_000), parse_integer(most or least, 1, 100_000)
        if counts[0] > counts[1]:
            raise InputError(f"{quoted(value)} is empty. A range runs from low to high.")
        return {"min_nodes": counts[0], "max_nodes": counts[1]}
    if name == "tres-per-task":
        return _tres_per_task(value)
    if name == "propagate":
        return {"propagate": _propagated(value)}
    if name == "chdir":
        return {"work_dir": os.path.normpath(os.path.join(submit_dir or "", value))}
    if name == "exclusive" and value not in ("", "user", "mcs", "topo"):
        raise InputError(f"{quoted(value)} is not one of user, mcs and topo.")
    return _SWITCHES.get(name, {})


def _count(text: str) -> int:
    return parse_integer(text, 1, NO_VAL16 - 1)


def _gpus(text: str) -> str:
    entries = ",".join(f"gres/gpu:{entry}" for entry in text.split(","))
    task_layout.parse_gpus(entries)
    return entries


def _gres(text: str) -> str | None:
    if text.lower() in ("none", ""):
        return None
    for entry in text.split(","):
        if not task_layout.is_gpu(entry):
            raise InputError(f"{quoted(entry)} cannot be honoured here: the only generic resource is gpu.")
    task_layout.parse_gpus(text)
    return task_layout.respell(text, "gres/gpu")


def _tres_per_task(text: str) -> Fields:
    fields: Fields = {}
    for entry in text.split(","):
        if cpus := re.fullmatch("cpu[:=](.*)", entry):
            fields["cpus_per_task"] = _count(cpus[1])
        else:
            fields["tres_per_task"] = _gres(entry)
    return fields


def _propagated(text: str) -> str:
    for name in (text.upper() or "ALL").split(","):
        if name not in ("ALL", "NONE", *LIMITS):
            raise InputError(f"{quoted(name)} is not a limit. Use ALL, NONE or some of {', '.join(LIMITS)}.")
    return text.upper() or "ALL"


def _mail_type(text: str) -> int:
    bits = 0
    for word in text.lower().split(","):
        bits |= _MAIL_BITS.get(word, 0)
    if not bits and "none" not in text.lower():
        raise InputError(f"{quoted(text)} is not a kind of mail. Use BEGIN, END, FAIL, ALL or NONE.")
    return bits


def _open_mode(text: str) -> str:
    if text[:1].lower() not in ("a", "t"):
        raise InputError(f"{quoted(text)} is neither append nor truncate.")
    return "append" if text[0] in "aA" else "truncate"


def _signal(text: str) -> str:
    """As `[B:]NUMBER@SECONDS`."""
    found = re.fullmatch(r"(?:([RB]{1,2}):)?(?:SIG)?(\w{1,9})(?:@([0-9]{1,5}))?", text.upper())
    numbers = {each.name[3:]: each.value for each in signal.Signals} | {str(each): each for each in range(1, 65)}
    if found is None or found[2] not in numbers:
        raise InputError(f"{quoted(text)} is not a signal and a time. Write it like B:USR1@60.")
    return f"{'B:' * ('B' in (found[1] or ''))}{numbers[found[2]]}@{found[3] or 60}"


def _export(request: JobRequest, text: str) -> JobRequest:
    entries = re.findall(r"""(?:[^,'"]|'[^']*'|"[^"]*"|['"])+""", text)
    everything, env = any(entry.upper() == "ALL" for entry in entries), {}
    for entry in entries:
        name, equals, value = entry.partition("=")
        if not name:
            raise InputError(f"{quoted(entry)} has no name. Write NAME=VALUE.")
        if equals:
            env[name] = value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" else value
        elif name in request.submitter_env:
            env[name] = request.submitter_env[name]
    return replace(request, env=env, export=everything, submitter_env=request.submitter_env if everything else {})


_SWITCHES: dict[str, Fields] = {
    "exclusive": {"shared": 0},
    "oversubscribe": {"shared": 1},
    "hold": {"priority": 0},
    "requeue": {"requeue": 1},
    "no-requeue": {"requeue": 0},
    "contiguous": {"contiguous": 1},
}
_TEXTS = (
    "account:account array:array_inx comment:comment constraint:features dependency:dependency error:std_err "
    "exclude:exc_nodes extra:extra input:std_in job-name:name licenses:licenses mail-user:mail_user "
    "mcs-label:mcs_label network:network nodelist:req_nodes output:std_out partition:partition prefer:prefer qos:qos "
    "reservation:reservation wckey:wckey"
)
_COUNTS = (
    "cores-per-socket cpus-per-task ntasks-per-core ntasks-per-node ntasks-per-socket sockets-per-node threads-per-core"
)
_FIELDS: dict[str, tuple[str, Callable[[str], Any]]] = {
    **{pair.split(":")[0]: (pair.split(":")[1], str) for pair in _TEXTS.split()},
    **{name: (name.replace("-", "_"), _count) for name in _COUNTS.split()},
    "begin": ("begin_time", parse_instant),
    "cpus-per-gpu": ("cpus_per_tres", lambda text: f"gres/gpu:{_count(text)}"),
    "gpus": ("tres_per_job", _gpus),
    "gpus-per-node": ("tres_per_node", _gpus),
    "gpus-per-socket": ("tres_per_socket", _gpus),
    "gpus-per-task": ("tres_per_task", _gpus),
    "gres": ("tres_per_node", _gres),
    "mail-type": ("mail_type", _mail_type),
    "mem": ("min_mem_per_node", parse_memory),
    "mem-per-cpu": ("min_mem_per_cpu", parse_memory),
    "mem-per-gpu": ("mem_per_tres", lambda text: f"gres/gpu:{parse_memory(text)}"),
    "mincpus": ("pn_min_cpus", _count),
    "nice": ("nice", lambda text: NICE_OFFSET + parse_integer(text or "100", 3 - NICE_OFFSET, NICE_OFFSET - 3)),
    "nodefile": ("req_nodes", str),
    "ntasks": ("num_tasks", lambda text: parse_integer(text, 1, NO_VAL - 1)),
    "ntasks-per-gpu": ("ntasks_per_tres", _count),
    "open-mode": ("open_mode", _open_mode),
    "priority": ("priority", lambda text: NO_VAL - 1 if text.upper() == "TOP" else parse_integer(text, 0, NO_VAL - 1)),
    "signal": ("signal", _signal),
    "time": ("time_limit", parse_minutes),
    "time-min": ("time_min", parse_minutes),
    "tmp": ("pn_min_tmp_disk", parse_memory),
}
"""For each option: its field, and how its value is read."""
