"""A request as Slurm's `job_desc` shows it, and the request that results from writing to those fields."""

import math
import shlex
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from workbench.formats.job.arrays import parse_array
from workbench.formats.job.values import read_reservation
from workbench.formats.slurm import gang_arrays, syntax, task_layout
from workbench.formats.slurm.task_layout import GPU_FIELDS, LAYOUT_FIELDS, Fields
from workbench.formats.text import hostnames
from workbench.formats.text.located_values import Node
from workbench.formats.text.sanitize import plain, quoted
from workbench.formats.text.units import LONGEST_S
from workbench.model.errors import InputError
from workbench.model.request import JobRequest

NO_VAL16, NO_VAL, NO_VAL64 = 2**16 - 2, 2**32 - 2, 2**64 - 2
INFINITE = syntax.INFINITE
NICE_OFFSET = 2**31
MEM_PER_CPU = 2**63


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


STRING_FIELDS = _names(
    "account admin_comment alloc_node array_inx batch_features burst_buffer clusters cluster_features comment "
    "container cpus_per_tres dependency exc_nodes extra features gres licenses mail_user mcs_label mem_per_tres name "
    "network partition prefer qos req_nodes reservation script selinux_context std_err std_in std_out tres_bind "
    "tres_freq tres_per_job tres_per_node tres_per_socket tres_per_task wckey work_dir"
)
FIELDS_16 = _names(
    "acctg_freq boards_per_node core_spec cores_per_socket cpus_per_task ntasks_per_board ntasks_per_core "
    "ntasks_per_gpu ntasks_per_node ntasks_per_socket ntasks_per_tres oversubscribe pn_min_cpus reboot requeue shared "
    "sockets_per_board sockets_per_node threads_per_core wait_all_nodes"
)
"""Unset, these read as NO_VAL16."""
FIELDS_32 = _names(
    "cpu_freq_gov cpu_freq_max cpu_freq_min delay_boot het_job_offset max_cpus max_nodes min_cpus min_nodes nice "
    "num_tasks pack_job_offset pn_min_tmp_disk priority req_switch site_factor time_limit time_min wait4switch"
)
"""Unset, these read as NO_VAL."""
FIELDS_64 = _names("pn_min_memory")
"""Unset, it reads as NO_VAL64. `describe` gives only its two views."""
MEMORY_VIEWS = _names("min_mem_per_node min_mem_per_cpu")
"""Numbers that read as nil when unset."""
ZERO_WHEN_UNSET = _names("argc begin_time bitflags contiguous deadline end_time immediate mail_type power_flags")
NUMBER_FIELDS = FIELDS_16 | FIELDS_32 | FIELDS_64 | MEMORY_VIEWS | ZERO_WHEN_UNSET
ALIASES = {"gres": "tres_per_node", "oversubscribe": "shared", "ntasks_per_gpu": "ntasks_per_tres"}
"""`describe` gives only the name on the right. `amend` takes both."""

_COUNTS = LAYOUT_FIELDS - STRING_FIELDS - {"min_mem_per_node"}
_NOT_SLURMS: tuple[str, ...] = ("gpu_type", "export", "open_mode", "signal", "submit_host", "options")
_NOT_SLURMS += ("encoding", "propagate", "umask", "limits", "nodelist", *gang_arrays.FIELDS)
"""What `sbatch` keeps beside the fields."""


def check_kept(slurm: Mapping[str, str | int]) -> None:
    """The scheduler and everybody's `squeue` count with these, so no client may put something else there."""
    for name, value in slurm.items():
        is_number = name in LAYOUT_FIELDS - STRING_FIELDS or name in ("mail_type", "pn_min_tmp_disk")
        if is_number and not (isinstance(value, int) and 0 <= value < 2**63):
            raise InputError(f"Slurm's field {name} takes a whole number, not {quoted(str(value))}.")
        if name in LAYOUT_FIELDS & STRING_FIELDS and not isinstance(value, str):
            raise InputError(f"Slurm's field {name} takes text, such as gpu:2.")
        if name in GPU_FIELDS:
            task_layout.parse_gpus(str(value))


def describe(request: JobRequest, *, gpu_spelling: str = "gres/gpu") -> dict[str, Any]:
    """The fields that are set, in Slurm's names and units. Fractions of a CPU, GPU or minute are rounded up."""
    kept = {name: value for name, value in request.slurm.items() if name not in (*LAYOUT_FIELDS, *_NOT_SLURMS)}
    shared = request.slurm.get("shared")
    fields = {
        "name": request.name,
        "account": request.role,
        "partition": request.partition,
        "comment": request.comment,
        "time_limit": -(-request.time_s // 60) if request.time_s else kept.get("time_limit"),
        "features": _features_text(request),
        "req_nodes": ",".join(request.hosts),
        "exc_nodes": ",".join(request.exclude),
        "begin_time": request.begin or request.at,
        "dependency": syntax.format_dependencies(request),
        "nice": None if request.nice is None else NICE_OFFSET + request.nice,
        "priority": 0 if request.hold else request.priority,
        "requeue": None if request.requeue is None else int(request.requeue),
        "shared": 0 if request.exclusive else shared or None,
        "reservation": request.within and str(request.within),
        "array_inx": request.array and request.array.text,
        "work_dir": request.workdir or request.submit_dir,
        "environment": request.submitter_env | request.env,
    }
    found = kept | fields | _describe_command(request) | _describe_layout(request, gpu_spelling)
    return {name: value for name, value in found.items() if value is not None and value != ""}


def _features_text(request: JobRequest) -> str:
    typed, canonical = str(request.slurm.get("features", "")), syntax.format_features(request.constraints)
    return typed if syntax.format_features(syntax.parse_features(typed)) == canonical else canonical


def _describe_command(request: JobRequest) -> Fields:
    """A shell and a request without a command have no script, which is how policies tell an interactive one."""
    if request.terminal:
        argv = [] if isinstance(request.command, str) else list(request.command)
        return {"script": None, "argc": len(argv), "argv": argv or None}
    if isinstance(request.command, str):
        return {"script": request.script or request.command, "argc": 0}
    words = list(request.command)
    return {"script": request.script or shlex.join(words), "argc": len(words), "argv": words or None}


def _describe_layout(request: JobRequest, gpu_spelling: str) -> Fields:
    fields, nodes = task_layout.stated_fields(request), request.nodes or 1
    if request.gpu_mem_mb and fields.keys().isdisjoint(GPU_FIELDS):
        fields["tres_per_node"] = "gpu:1"
    for name in fields.keys() & STRING_FIELDS:
        fields[name] = task_layout.respell(fields[name], gpu_spelling)
    if "cpus_per_task" in fields:
        fields.setdefault("pn_min_cpus", fields["cpus_per_task"])
    fields.setdefault("min_cpus", task_layout.task_count(fields, nodes) * fields.get("cpus_per_task", 1))
    return fields


def amend(request: JobRequest, writes: Mapping[str, Any]) -> JobRequest:
    """None, an empty string or the field's NO_VAL clears a field. Raises `InputError` for a value with no meaning.

    `environment` is laid over the variables that the task gets, and None for a variable removes it.
    Fields that nothing schedules by are kept in `request.slurm`.
    """
    current, layout = describe(request), Fields()
    for written, given in writes.items():
        try:
            name, value = _normalise(written, given)
            if value == current.get(name) and name != "pn_min_memory":
                continue
            if name == "pn_min_memory":
                layout |= dict.fromkeys(MEMORY_VIEWS)
            elif name in LAYOUT_FIELDS:
                layout[name] = value
            elif name not in ("argv", "argc"):
                request = replace(request, **_changes(request, name, value))
        except InputError as error:
            raise InputError(f"{plain(written)}: {error}") from None
    if layout:
        request = task_layout.lay_out(request, layout)
    try:
        return msgspec.json.decode(msgspec.json.encode(request), type=JobRequest)
    except (msgspec.ValidationError, UnicodeError, OverflowError) as error:
        raise InputError(f"A value is out of range: {error}.") from None


def _normalise(name: str, value: Any) -> tuple[str, Any]:
    name = ALIASES.get(name, name)
    if value is None or value == "" or name in ("environment", "argv"):
        return name, None if value == "" else value
    if name not in NUMBER_FIELDS:
        return name, value if isinstance(value, int) and name not in STRING_FIELDS else _text(name, value)
    number = _whole_number(value)
    unset = NO_VAL16 if name in FIELDS_16 else NO_VAL if name in FIELDS_32 else 0 if name in ZERO_WHEN_UNSET else None
    if number == unset or number >= NO_VAL64 or (number == NO_VAL and name in FIELDS_16 | FIELDS_64):
        return name, None
    if name == "pn_min_memory":
        name, number = ("min_mem_per_cpu" if number >= MEM_PER_CPU else "min_mem_per_node"), number % MEM_PER_CPU
    if name == "min_mem_per_cpu" and number == 0:
        name = "min_mem_per_node"
    if number >= 2**63:
        raise InputError(f"{number} is too large.")
    return name, None if number == 0 and name in _COUNTS else number


def _text(name: str, value: object) -> str:
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    if "\0" in text:
        raise InputError("it cannot hold a NUL character.")
    if name in LAYOUT_FIELDS:
        task_layout.parse_gpus(text)
        return task_layout.respell(text, "gres/gpu")
    return text


def _whole_number(value: Any) -> int:
    try:
        number = value if isinstance(value, int) else math.trunc(float(value))
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{quoted(str(value))} is not a number.") from None
    if number < 0:
        raise InputError(f"{number} is negative.")
    return int(number)


def _changes(request: JobRequest, name: str, value: Any) -> Fields:
    if name == "reservation":
        within = read_reservation(Node(value)) if value else None
        return (
            {"within": None, "within_name": within}
            if isinstance(within, str)
            else {"within": within, "within_name": None}
        )
    if name in _PLAIN:
        attribute, convert, unset = _PLAIN[name]
        return {attribute: unset if value is None else convert(value)}
    match name:
        case "time_limit":
            is_endless = value in (0, INFINITE)
            if value and not is_endless and value * 60 > LONGEST_S:
                raise InputError(f"{value} minutes is too long. The most is 100 years.")
            time_s = value * 60 if value and not is_endless else None
            return {"time_s": time_s, **_keep(request, name, INFINITE if is_endless else None)}
        case "features":
            others = tuple(each for each in request.constraints if not syntax.is_feature(each))
            return {"constraints": others + syntax.parse_features(value or ""), **_keep(request, name, value)}
        case "dependency":
            return syntax.parse_dependencies(value or "")
        case "begin_time":
            return {"at" if request.at is not None and value is not None else "begin": value}
        case "priority":
            return {"hold": value == 0, "priority": request.priority if value == 0 else value}
        case "shared":
            is_whole = value == 0 or request.slurm.get("min_mem_per_node") == 0
            return {"exclusive": is_whole, **_keep(request, name, value)}
        case "environment":
            return _environment(request, value or {})
        case "script":
            return {"script": value} if request.script is not None and value else {}
    return _keep(request, name, value)


def _keep(request: JobRequest, name: str, value: str | int | None) -> Fields:
    others = {key: each for key, each in request.slurm.items() if key != name}
    return {"slurm": others if value is None else others | {name: value}}


def _environment(request: JobRequest, variables: Mapping[str, object]) -> Fields:
    env, inherited = dict(request.env), dict(request.submitter_env)
    for name, value in variables.items():
        if not name or "=" in name or "\0" in name:
            raise InputError(f"{quoted(name)} is not a variable name.")
        if value is None:
            env.pop(name, None)
            inherited.pop(name, None)
        else:
            env[name] = _text("environment", value)
    return {"env": env, "submitter_env": inherited}


def _hosts(text: str) -> tuple[str, ...]:
    return tuple(hostnames.expand(text))


_PLAIN: dict[str, tuple[str, Callable[[Any], object], object]] = {
    "name": ("name", str, None),
    "account": ("role", str.lower, None),
    "partition": ("partition", str, None),
    "comment": ("comment", str, None),
    "work_dir": ("workdir", str, None),
    "req_nodes": ("hosts", _hosts, ()),
    "exc_nodes": ("exclude", _hosts, ()),
    "nice": ("nice", lambda value: value - NICE_OFFSET, None),
    "requeue": ("requeue", bool, None),
    "array_inx": ("array", lambda text: parse_array(text.removesuffix("%0")), None),
}
"""The fields that match one attribute of a request: its name, how to convert to it, and its value when unset."""
