"""Job files, flags and keywords, which all become a `JobRequest` through one table of fields."""

import os
from collections.abc import Callable, Container, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from workbench.formats.job import likely_mistakes
from workbench.formats.job.arrays import parse_array
from workbench.formats.job.stage import StagePath as StagePath
from workbench.formats.job.stage import read_stage, read_unpack
from workbench.formats.job.variables import read_env, read_env_files, read_secret_names
from workbench.formats.text import hostnames
from workbench.formats.text.constraints import read_constraints
from workbench.formats.text.located_values import Node, Reader, from_python, is_utf8, positive
from workbench.formats.text.sanitize import quoted
from workbench.formats.text.times import parse_time
from workbench.formats.text.units import parse_thousandths
from workbench.model.errors import InputError
from workbench.model.request import LARGEST, LAST_INSTANT, Dependency, JobRequest


class Field(NamedTuple):
    """A key of job files, a keyword of `Client.submit` and a flag of `submit` and `run`."""

    name: str
    attribute: str
    """Of `JobRequest`, or of `JobSpec` for what the client deals with."""
    read: Reader
    metavar: str
    help: str
    section: str
    kind: Literal["value", "list", "switch"] = "value"
    aliases: tuple[str, ...] = ()


class JobSpec(NamedTuple):
    request: JobRequest
    stage: tuple[StagePath, ...] = ()
    notes: tuple[str, ...] = ()
    secrets: Mapping[str, str] = {}
    secret_files: frozenset[str] = frozenset()
    """The dotenv files that secrets came from, by their real paths."""


def _command(node: Node) -> tuple[str, ...] | str:
    if not isinstance(node.value, list):
        return node.word()
    words = tuple(word.text() for word in node.value)
    if not words or not words[0]:
        raise node.error("this is empty. Name a program to run.")
    return words


def _hosts(node: Node) -> tuple[str, ...]:
    names: list[str] = []
    for entry in node.one_or_more():
        names += entry.parse(hostnames.expand)
        if len(names) > hostnames.MAX_HOSTS:
            raise entry.error(f"this list names more than {hostnames.MAX_HOSTS:,} hosts.")
    return tuple(dict.fromkeys(names))


def _after(node: Node) -> tuple[Dependency, ...]:
    ids = [entry._replace(value=word) for entry in node.one_or_more() for word in entry.text().split(",")]
    return tuple(Dependency(job) for job in dict.fromkeys(entry.integer(1, LARGEST) for entry in ids))


def _setup(node: Node) -> str:
    return "\n".join(line.text() for line in node.one_or_more())


def read_patterns(node: Node) -> tuple[str, ...]:
    for entry in node.one_or_more():
        if entry.word().startswith(("/", "~/")) or ".." in entry.word().split("/"):
            raise entry.error(f"{quoted(entry.word())} leads outside the task's folder. Give a relative pattern.")
    return tuple(entry.word() for entry in node.one_or_more())


def _instant(node: Node, after: int | None = None) -> int:
    """A clock time or weekday means the first one from `after` on, which is now unless given."""
    now = datetime.now(UTC)
    if after is not None and not node.text().strip().lower().startswith(("+", "now", "today", "tomorrow")):
        now = datetime.fromtimestamp(after, UTC)
    instant = int(node.parse(lambda text: parse_time(text, now.astimezone())).timestamp())
    if not 0 <= instant <= LAST_INSTANT:
        raise node.error(f"{quoted(node.text())} is not between the years 1970 and 9998.")
    return instant


RESOURCES, LEASE, PLACE = "Resources", "Time and preemption", "Where"
QUEUE, SURROUNDINGS = "Queueing", "Files and environment"

# fmt: off
FIELDS = (
    Field("cpus", "cpus_milli", positive(Node.cpus), "N", "CPUs for each task, such as 4 or 0.5. Default: 1.",
          RESOURCES),
    Field("mem", "mem_mb", positive(Node.size), "SIZE", "Memory for each task, such as 4G. Going over stops the task.",
          RESOURCES),
    Field("gpus", "gpus_milli", lambda node: node.parse(lambda text: parse_thousandths(text, "GPUs")), "N",
          "GPUs for each task: whole ones, or a fraction of one.", RESOURCES),
    Field("gpu_mem", "gpu_mem_mb", positive(Node.size), "SIZE", "Memory that each GPU must have, such as 24G.",
          RESOURCES),
    Field("nodes", "nodes", lambda node: node.integer(1, 100_000), "N",
          "Start N tasks together, each on a host of its own.", RESOURCES),
    Field("pack", "pack", Node.boolean, "", "Let the nodes share hosts.", RESOURCES, "switch"),
    Field("exclusive", "exclusive", Node.boolean, "", "Take a whole host for each task.", RESOURCES, "switch"),
    Field("array", "array", lambda node: node.parse(parse_array), "RANGE",
          "One task for each index, such as 0-99, or 0-99%8 for eight at a time.", RESOURCES),
    Field("each_host", "each_host", Node.boolean, "", "One task on every matching host.", RESOURCES, "switch"),
    Field("time", "time_s", positive(Node.duration), "DURATION", "Stop each task after this long, such as 1h30m.",
          LEASE),
    Field("at", "at", _instant, "TIME", "Start exactly then, such as 14:00, 'fri 18:00' or +2h.", LEASE),
    Field("now", "now", Node.boolean, "", "Start at once, or be refused.", LEASE, "switch"),
    Field("deadline", "deadline", _instant, "TIME", "Be done by then, or be refused. Needs --time.", LEASE),
    Field("in", "within", lambda node: node.integer(1, LARGEST), "LEASE", "Run in this reservation, and end with it.",
          LEASE, aliases=("in_",)),
    Field("preempt", "preempt", lambda node: node.choice("never", "suspend", "checkpoint", "requeue"), "MODE",
          "How it makes room for a booking: never (the default), suspend, checkpoint or requeue.", LEASE),
    Field("force", "force", Node.boolean, "", "Let a booking requeue jobs without a time limit that are in its way.",
          LEASE, "switch"),
    Field("host", "hosts", _hosts, "HOSTS", "Use only these hosts, such as 'gpu[1-2],big'.", PLACE, "list",
          aliases=("hosts",)),
    Field("exclude", "exclude", _hosts, "HOSTS", "Keep off these hosts.", PLACE, "list"),
    Field("constraint", "constraints", read_constraints, "FIELD:OPERATOR[:VALUE]",
          "Choose hosts by name or attribute, such as rack:IS:a or 'hostname:LIKE:gpu.*'.", PLACE, "list",
          aliases=("constraints",)),
    Field("partition", "partition", Node.word, "NAME", "Use this partition.", PLACE),
    Field("name", "name", Node.word, "TEXT", "What lists call the job.", QUEUE),
    Field("role", "role", Node.word, "NAME", "Whose share it counts towards. Default: your own.", QUEUE,
          aliases=("account",)),
    Field("nice", "nice", lambda node: node.integer(-(2**31), 2**31), "N",
          "Let your jobs with a lower number go first.", QUEUE),
    Field("comment", "comment", Node.text, "TEXT", "A note kept with the job.", QUEUE),
    Field("after", "after", _after, "JOB", "Start once this job has succeeded.", QUEUE, "list"),
    Field("retries", "retries", lambda node: node.integer(0, 1_000_000), "N",
          "Run a failed task again, up to N times.", QUEUE),
    Field("hold", "hold", Node.boolean, "", "Wait for `workbench release`.", QUEUE, "switch"),
    Field("env", "env", read_env, "NAME[=VALUE]", "Set a variable, or pass on your value of it.", SURROUNDINGS, "list"),
    Field("env_file", "env_file", read_env_files, "FILE", "Set the variables of a dotenv file.", SURROUNDINGS, "list"),
    Field("secret", "secret", read_secret_names, "NAME",
          "Pass on a variable whose value is never shown, and is erased when the job ends.", SURROUNDINGS, "list"),
    Field("export", "export", Node.boolean, "", "Pass on your whole environment.", SURROUNDINGS, "switch"),
    Field("setup", "setup", _setup, "COMMAND", "Run this first, in a bash login shell, such as 'conda activate ml'.",
          SURROUNDINGS, "list"),
    Field("workdir", "workdir", Node.word, "FOLDER", "Start in this folder of the host.", SURROUNDINGS),
    Field("stage", "stage", read_stage, "PATH_OR_URL", "Carry this file, folder or URL to the host, as it is now.",
          SURROUNDINGS, "list"),
    Field("unpack", "unpack", read_unpack, "PATH_OR_URL", "Carry what this tar, zip or gz archive holds to the host.",
          SURROUNDINGS, "list"),
    Field("collect", "collect", read_patterns, "GLOB", "Results to bring back, such as 'out/*.csv'.", SURROUNDINGS,
          "list"),
)

_RESERVATION_HELP = {
    "cpus": "CPUs on each node. Default: 1, or one for each GPU.",
    "mem": "Memory on each node. Jobs in the reservation can ask only for memory that it holds.",
    "gpus": "GPUs on each node.",
    "gpu_mem": None,
    "nodes": "This many nodes, each on a host of its own. Default: 1.",
    "pack": None,
    "exclusive": "Take a whole host for each node.",
    "at": None,
    "now": None,
    "force": None,
    "host": None,
    "exclude": None,
    "constraint": None,
    "partition": None,
    "name": "What lists call the reservation.",
    "role": None,
    "stage": "Copy this file, folder or URL to its hosts ahead of the jobs that will stage it.",
    "unpack": "Copy what this archive holds to its hosts ahead of the jobs that will unpack it.",
}
RESERVATION_FIELDS = (
    *(field._replace(help=_RESERVATION_HELP[field.name] or field.help)
      for field in FIELDS if field.name in _RESERVATION_HELP),
    Field("for", "time_s", positive(Node.duration), "DURATION", "How long it lasts, such as 2h.", LEASE,
          aliases=("for_", "duration", "time")),
    Field("until", "until", _instant, "TIME", "When it ends.", LEASE),
)
_NOT_FOR_SHELLS = (
    "nodes", "pack", "array", "each_host", "at", "deadline", "preempt", "after", "retries", "hold", "collect",
)
SHELL_FIELDS = tuple(field for field in FIELDS if field.name not in _NOT_FOR_SHELLS)
# fmt: on

Readers = dict[str, tuple[str, Reader]]


def _readers(fields: tuple[Field, ...]) -> Readers:
    return {name: (field.attribute, field.read) for field in fields for name in (field.name, *field.aliases)}


_READERS: Readers = {"command": ("command", _command)} | _readers(FIELDS)
_NOTES: dict[str, Callable[[Node], Iterable[str]]] = {
    "command": likely_mistakes.command_words,
    "setup": likely_mistakes.as_typed,
    "mem": likely_mistakes.bare_size,
    "gpu_mem": likely_mistakes.bare_size,
    "env": likely_mistakes.unexpanded,
    "collect": likely_mistakes.several_patterns,
}


def read_reservation(flags: Mapping[str, object]) -> JobRequest:
    return read_reservation_files(flags).request


def read_reservation_files(flags: Mapping[str, object]) -> JobSpec:
    root = _keywords(flags)
    stated = _read_fields(root, "keyword", _readers(RESERVATION_FIELDS))
    if "at" in stated and "until" in stated:  # So that `--at 'fri 18:00' --until 23:00` ends on that Friday.
        stated["until"] = _instant(root.mapping()["until"], after=stated["at"])
    stage = stated.pop("stage", ()) + stated.pop("unpack", ())
    return JobSpec(JobRequest(command=(), **stated), stage, tuple(_notes(root)))


def read_job(command: object, file: str | None, flags: Mapping[str, object]) -> JobSpec:
    """`command` and `flags` replace what the job `file` says, except that `env` adds to it. None means not given."""
    layers = []
    if file is not None:
        from workbench.formats.text.yaml import load_yaml

        layers.append(load_yaml(file))
    spec = _read_layers(JobRequest(command=()), [*layers, _keywords({**flags, "command": command})])
    if not spec.request.command:
        if file is None:
            raise InputError("There is nothing to run. Give a command or a job file.")
        raise InputError(f"{file}: a job file needs a `command`, such as `command: [python, train.py]`.")
    return spec


def read_keywords(flags: Mapping[str, object], fields: tuple[Field, ...]) -> dict[str, Any]:
    return _read_fields(_keywords(flags), "keyword", _readers(fields))


def override(request: JobRequest, flags: Mapping[str, object]) -> JobSpec:
    """`flags` replace what the request says, except that `env` adds to it."""
    return _read_layers(request, [_keywords(flags)])


def _read_layers(request: JobRequest, layers: list[Node]) -> JobSpec:
    """A later layer's keys replace an earlier one's, but its variables and secrets are added."""
    stated: dict[str, Any] = {}
    env, names = dict(request.env), dict.fromkeys(request.secret)
    filed: dict[str, Node] = {}
    read = [_read_fields(layer, "key" if layer.source else "keyword") for layer in layers]
    notes = [note for layer in layers[:-1] for note in _notes(layer, read[-1].keys() - {"env"})] + _notes(layers[-1])
    for given in read:
        stated |= given
        filed |= given.get("env_file", {})
        env |= {name: place.text() for name, place in given.get("env_file", {}).items()} | given.get("env", {})
        names |= dict.fromkeys(given.get("secret", ()))
    stated.pop("env_file", None)
    secrets = {name: _secret_value(name, env.pop(name, None)) for name in names}
    notes += [note for name in env if name in filed for note in likely_mistakes.unexpanded_in_file(name, filed[name])]
    secret_files = frozenset(os.path.realpath(filed[name].source or "") for name in names if name in filed)
    stage = stated.pop("stage", ()) + stated.pop("unpack", ())
    request = replace(request, **stated | {"env": env, "secret": tuple(names)})
    return JobSpec(request, stage, (*notes, *likely_mistakes.separate_worlds(request)), secrets, secret_files)


def _secret_value(name: str, stated: str | None) -> str:
    value = os.environ.get(name) if stated is None else stated
    if value is None:
        raise InputError(f"secret: {name} is not set. Export it, or put it in an --env-file.")
    if not is_utf8(value):
        raise InputError(f"secret: the value of {name} is not valid UTF-8.")
    return value


def _notes(layer: Node, replaced: Container[str] = ()) -> list[str]:
    nodes = [(key, node) for key, node in layer.mapping().items() if key in _NOTES and not node.is_null]
    return [note for key, node in nodes if _READERS[key][0] not in replaced for note in _NOTES[key](node)]


def _keywords(flags: Mapping[str, object]) -> Node:
    return from_python({key: each.isoformat() if isinstance(each, datetime) else each for key, each in flags.items()})


def _read_fields(root: Node, noun: str, readers: Readers = _READERS) -> dict[str, Any]:
    stated: dict[str, Any] = {}
    keys: dict[str, str] = {}
    for key, node in root.fields(readers, noun).items():
        attribute, read = readers[key]
        if keys.setdefault(attribute, key) != key:
            raise node.error(f"this means the same as `{keys[attribute]}`. Keep one.")
        stated[attribute] = read(node)
    return stated
