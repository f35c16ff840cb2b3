"""Job files, flags and keywords, which all become a `JobRequest` through one table of fields."""

import os
import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from workbench.core.errors import InputError
from workbench.core.request import LARGEST, Dependency, JobRequest
from workbench.formats import hostnames
from workbench.formats.arrays import parse_array
from workbench.formats.nodes import Node, Reader, from_python, positive
from workbench.formats.plain import plain, quoted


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


class StagePath(NamedTuple):
    source: str
    """An absolute path on this machine."""
    lands_at: str
    """Its path in the sandbox. Empty for the sandbox itself."""


class JobSpec(NamedTuple):
    request: JobRequest
    stage: tuple[StagePath, ...] = ()


def _command(node: Node) -> tuple[str, ...] | str:
    if not isinstance(node.value, list):
        return node.word()
    words = tuple(word.text() for word in node.value)
    if not words or not words[0]:
        raise node.error("this is empty. Name a program to run.")
    return words


def _hosts(node: Node) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for entry in node.one_or_more() for name in entry.parse(hostnames.expand)))


def _after(node: Node) -> tuple[Dependency, ...]:
    ids = [entry._replace(value=word) for entry in node.one_or_more() for word in entry.text().split(",")]
    return tuple(Dependency(job) for job in dict.fromkeys(entry.integer(1, LARGEST) for entry in ids))


def _env(node: Node) -> dict[str, str]:
    if isinstance(node.value, dict):
        return {_variable(name, value): value.text() for name, value in node.value.items()}
    env = {}
    for entry in node.one_or_more():
        name, equals, value = entry.text().partition("=")
        if not equals:
            raise entry.error(f"{quoted(name)} has no value. Write NAME=VALUE.")
        env[_variable(name, entry)] = value
    return env


def _variable(name: str, place: Node) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise place.error(f"{quoted(name)} is not a variable name. Use letters, digits and '_', with no digit first.")
    return name


def _setup(node: Node) -> str:
    return "\n".join(line.text() for line in node.one_or_more())


def _stage(node: Node) -> tuple[StagePath, ...]:
    return tuple(dict.fromkeys(map(_stage_path, node.one_or_more())))


def _stage_path(entry: Node) -> StagePath:
    source = entry.path()
    if not os.path.exists(source):
        raise entry.error(f"{plain(source)}: no such file or folder.")
    if source == os.path.abspath(entry.folder):
        return StagePath(source, "")
    written = os.path.normpath(os.path.expanduser(entry.text()))
    leads_out = os.path.isabs(written) or written.split("/")[0] == ".."
    return StagePath(source, os.path.basename(source) if leads_out else written)


def read_patterns(node: Node) -> tuple[str, ...]:
    for entry in node.one_or_more():
        if entry.word().startswith(("/", "~/")) or ".." in entry.word().split("/"):
            raise entry.error(f"{quoted(entry.word())} leads outside the task's folder. Give a relative pattern.")
    return tuple(entry.word() for entry in node.one_or_more())


RESOURCES, PLACE, QUEUE, SURROUNDINGS = "Resources", "Where", "Queueing", "Files and environment"

# fmt: off
FIELDS = (
    Field("cpus", "cpus_milli", positive(Node.cpus), "N", "CPUs for each task, such as 4 or 0.5. Default: 1.",
          RESOURCES),
    Field("mem", "mem_mb", positive(Node.size), "SIZE", "Memory for each task, such as 4G. Going over stops the task.",
          RESOURCES),
    Field("exclusive", "exclusive", Node.boolean, "", "Take a whole host for each task.", RESOURCES, "switch"),
    Field("array", "array", lambda node: node.parse(parse_array), "RANGE",
          "One task for each index, such as 0-99, or 0-99%8 for eight at a time.", RESOURCES),
    Field("time", "time_s", positive(Node.duration), "DURATION", "Stop each task after this long, such as 1h30m.",
          RESOURCES),
    Field("host", "hosts", _hosts, "HOSTS", "Use only these hosts, such as 'gpu[1-2],big'.", PLACE, "list",
          aliases=("hosts",)),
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
    Field("env", "env", _env, "NAME=VALUE", "Set a variable.", SURROUNDINGS, "list"),
    Field("export", "export", Node.boolean, "", "Pass on your whole environment.", SURROUNDINGS, "switch"),
    Field("setup", "setup", _setup, "COMMAND", "Run this first, in a bash login shell, such as 'conda activate ml'.",
          SURROUNDINGS, "list"),
    Field("workdir", "workdir", Node.word, "FOLDER", "Start in this folder of the host.", SURROUNDINGS),
    Field("stage", "stage", _stage, "PATH", "Carry this file or folder to the host, as it is now.", SURROUNDINGS,
          "list"),
    Field("collect", "collect", read_patterns, "GLOB", "Results to bring back, such as 'out/*.csv'.", SURROUNDINGS,
          "list"),
)
# fmt: on

_READERS: dict[str, tuple[str, Reader]] = {"command": ("command", _command)} | {
    name: (field.attribute, field.read) for field in FIELDS for name in (field.name, *field.aliases)
}


def read_job(command: object, file: str | None, flags: Mapping[str, object]) -> JobSpec:
    """`command` and `flags` replace what the job `file` says, except that `env` adds to it. None means not given."""
    stated: dict[str, Any] = {}
    if file is not None:
        from workbench.formats.yamlfile import load_yaml

        stated = _read_fields(load_yaml(file), "key")
    given = _read_fields(from_python({**flags, "command": command}), "keyword")
    stated |= given | {"env": stated.get("env", {}) | given.get("env", {})}
    if "command" not in stated:
        if file is None:
            raise InputError("There is nothing to run. Give a command or a job file.")
        raise InputError(f"{file}: a job file needs a `command`, such as `command: [python, train.py]`.")
    stage = stated.pop("stage", ())
    return JobSpec(JobRequest(**stated), stage)


def _read_fields(root: Node, noun: str) -> dict[str, Any]:
    stated: dict[str, Any] = {}
    keys: dict[str, str] = {}
    for key, node in root.fields(_READERS, noun).items():
        attribute, read = _READERS[key]
        if keys.setdefault(attribute, key) != key:
            raise node.error(f"this means the same as `{keys[attribute]}`. Keep one.")
        stated[attribute] = read(node)
    return stated
