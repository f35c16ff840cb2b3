"""The table of job options, from which flags, job files, keywords, forms, `modify`, `show` and redaction follow."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple, TypedDict

from workbench.formats.job import likely_mistakes, sweeps, values
from workbench.formats.job.inputs import read_inputs
from workbench.formats.job.ports import read_ports
from workbench.formats.job.stage import read_data, read_stage, read_unpack
from workbench.formats.job.surroundings import read_deps, read_image
from workbench.formats.job.variables import read_env, read_env_files, read_secret_names
from workbench.formats.text.constraints import read_constraints
from workbench.formats.text.hostnames import compress
from workbench.formats.text.located_values import Node, Reader, positive
from workbench.model.request import MOST_IN_A_SERIES, ChangeRules, JobRequest

RESOURCES, LEASE, PLACE = "Resources", "Time and preemption", "Where"
QUEUE, SURROUNDINGS = "Queueing", "Files and environment"


class JobOption(NamedTuple):
    name: str
    """The key of job files, the keyword of `Client.submit` and the flag of `submit` and `run`."""
    attribute: str
    """Of `JobRequest`, or of `JobSpec` for what the client deals with."""
    read: Reader
    metavar: str
    help: str
    section: str
    kind: Literal["value", "list", "switch"] = "value"
    aliases: tuple[str, ...] = ()
    change: Literal["never", "waiting", "always"] = "never"
    public: bool = False
    """Whether the other members of a lab see it."""
    label: str = ""
    """In `show` and the details pane. Without one it is left out, or shown as part of another."""
    json: str = ""
    """Its own field in a job's JSON. Without one, an option that has a label is under `options` there."""
    format: Callable[[Any], str] = str
    """From its value in the JSON to what the flag takes."""
    notes: Callable[[Node], Iterable[str]] | None = None
    not_for: str = ""
    """Among `shell` and `singa`, the commands that lack it."""
    reserve: str | bool = False
    """Whether `reserve` has it, or its help there."""

    def value(self, job: Any) -> Any:
        """Of a job as clients see it."""
        return getattr(job, self.json) if self.json else job.options.get(self.name)

    def text(self, job: Any) -> str:
        return self.format(value) if (value := self.value(job)) else ""


# fmt: off
OPTIONS = (
    JobOption("cpus", "cpus_milli", positive(Node.cpus), "N", "CPUs for each task, such as 4 or 0.5. Default: 1.",
              RESOURCES, change="waiting", public=True, label="CPUs", json="cpus", format=values.write_number,
              not_for="singa", reserve="CPUs on each node. Default: 1, or one for each GPU."),
    JobOption("mem", "mem_mb", positive(Node.size), "SIZE",
              "Memory for each task, such as 4G. Going over stops the task.", RESOURCES, change="waiting", public=True,
              label="Memory", json="mem_mb", format=values.write_size, notes=likely_mistakes.bare_size,
              reserve="Memory on each node. Jobs in the reservation can ask only for memory that it holds."),
    JobOption("gpus", "gpus_milli", values.read_gpus, "N", "GPUs for each task: whole ones, or a fraction of one.",
              RESOURCES, change="waiting", public=True, label="GPUs", json="gpus", format=values.write_number,
              not_for="singa", reserve="GPUs on each node."),
    JobOption("gpu_mem", "gpu_mem_mb", positive(Node.size), "SIZE", "Memory that each GPU must have, such as 24G.",
              RESOURCES, change="waiting", public=True, label="GPU memory", json="gpu_mem_mb", format=values.write_size,
              notes=likely_mistakes.bare_size, reserve=True),
    JobOption("nodes", "nodes", lambda node: node.integer(1, 100_000), "N",
              "Start N tasks together, each on a host of its own.", RESOURCES, change="waiting", public=True,
              label="Nodes", json="nodes", format=lambda nodes: str(nodes) * (nodes > 1), not_for="shell singa",
              reserve="This many nodes, each on a host of its own. Default: 1."),
    JobOption("pack", "pack", Node.boolean, "", "Let the nodes share hosts.", RESOURCES, "switch", change="waiting",
              public=True, json="pack", not_for="shell", reserve=True),
    JobOption("exclusive", "exclusive", Node.boolean, "", "Take a whole host for each task.", RESOURCES, "switch",
              change="waiting", public=True, json="exclusive", reserve="Take a whole host for each node."),
    JobOption("array", "array", sweeps.read_array, "RANGE",
              "One task for each index, such as 0-99, or 0-99%8 for eight at a time. For a sweep, just %8.", RESOURCES,
              public=True, label="Array", json="array", not_for="shell singa"),
    JobOption("grid", "grid", sweeps.read_grid, "NAME=VALUES",
              "One task for each combination, such as lr=0.1,0.01 or seed=0-4. {NAME} in the command is replaced.",
              RESOURCES, "list", label="Grid", format=values.write_words, notes=sweeps.grid_notes,
              not_for="shell singa"),
    JobOption("params", "params", sweeps.read_params, "FILE.csv",
              "One task for each row. The first line names the parameters.", RESOURCES, label="Parameters",
              not_for="shell singa"),
    JobOption("each_host", "each_host", Node.boolean, "", "One task on every matching host.", RESOURCES, "switch",
              public=True, json="each_host", not_for="shell singa"),

    JobOption("time", "time_s", positive(Node.duration), "DURATION", "Stop each task after this long, such as 1h30m.",
              LEASE, change="always", public=True, label="Time limit", json="time_s", format=values.write_duration),
    JobOption("resume", "resume", lambda node: node.integer(0, 10_000), "N",
              "At the time limit, checkpoint the task and queue it again, up to N times.", LEASE, change="waiting",
              public=True, label="Resume", not_for="shell"),
    JobOption("at", "at", values.read_instant, "TIME", "Start exactly then, such as 14:00, 'fri 18:00' or +2h.", LEASE,
              public=True, label="Start at", json="at", format=values.write_instant, not_for="shell", reserve=True),
    JobOption("now", "now", Node.boolean, "", "Start at once, or be refused.", LEASE, "switch", reserve=True),
    JobOption("deadline", "deadline", values.read_instant, "TIME", "Be done by then, or be refused. Needs --time.",
              LEASE, public=True, label="Deadline", json="deadline", format=values.write_instant, not_for="shell"),
    JobOption("in", "within", values.read_reservation, "LEASE",
              "Run in this reservation, given by id or name, and end with it.", LEASE, aliases=("in_",),
              change="waiting", public=True, label="In reservation", json="within"),
    JobOption("preempt", "preempt", lambda node: node.choice("never", "suspend", "checkpoint", "requeue"), "MODE",
              "How it makes room for a booking: never (the default), suspend, checkpoint or requeue.", LEASE,
              change="waiting", public=True, label="Preempt", json="preempt",
              format=lambda mode: mode * (mode != "never"), not_for="shell"),
    JobOption("force", "force", Node.boolean, "",
              "Let a booking requeue jobs without a time limit that are in its way.", LEASE, "switch", reserve=True),

    JobOption("host", "hosts", values.read_hosts, "HOSTS", "Use only these hosts, such as 'gpu[1-2],big'.", PLACE,
              "list", ("hosts",), "waiting", public=True, label="May use", json="hosts", format=compress, reserve=True),
    JobOption("exclude", "exclude", values.read_hosts, "HOSTS", "Keep off these hosts.", PLACE, "list",
              change="waiting", public=True, label="May not use", json="exclude", format=compress, reserve=True),
    JobOption("constraint", "constraints", read_constraints, "FIELD:OPERATOR[:VALUE]",
              "Choose hosts by name or attribute, such as rack:IS:a or 'hostname:LIKE:gpu.*'.", PLACE, "list",
              ("constraints",), "waiting", public=True, label="Constraints", json="constraints",
              format=values.write_words, reserve=True),
    JobOption("partition", "partition", Node.word, "NAME", "Use this partition.", PLACE, change="waiting", public=True,
              label="Partition", json="partition", reserve=True),

    JobOption("name", "name", Node.word, "TEXT", "What lists call the job.", QUEUE, change="always", public=True,
              label="Name", json="name", reserve="What lists call the reservation."),
    JobOption("role", "role", Node.word, "NAME", "Whose share it counts towards. Default: your own.", QUEUE,
              aliases=("account",), change="waiting", public=True, label="Role", json="role", reserve=True),
    JobOption("nice", "nice", lambda node: node.integer(-(2**31), 2**31), "N",
              "Let your jobs with a lower number go first.", QUEUE, change="always", public=True, label="Nice",
              json="nice"),
    JobOption("comment", "comment", Node.text, "TEXT", "A note kept with the job.", QUEUE, change="always",
              public=True, label="Comment", json="comment"),
    JobOption("after", "after", values.read_after, "JOB", "Start once this job has succeeded.", QUEUE, "list",
              change="waiting", public=True, label="After", json="after", format=values.write_words, not_for="shell"),
    JobOption("retries", "retries", lambda node: node.integer(0, 1_000_000), "N",
              "Run a failed task again, up to N times.", QUEUE, change="always", public=True, label="Retries",
              json="retries", not_for="shell"),
    JobOption("hold", "hold", Node.boolean, "", "Wait for `workbench release`.", QUEUE, "switch", not_for="shell"),

    JobOption("env", "env", read_env, "NAME[=VALUE]", "Set a variable, or pass on your value of it.", SURROUNDINGS,
              "list", change="waiting", label="Environment", json="env", format=values.write_env),
    JobOption("env_file", "env_file", read_env_files, "FILE", "Set the variables of a dotenv file.", SURROUNDINGS,
              "list"),
    JobOption("secret", "secret", read_secret_names, "NAME",
              "Pass on a variable whose value is never shown, and is erased when the job ends.", SURROUNDINGS, "list",
              label="Secrets", format=values.write_words),
    JobOption("export", "export", Node.boolean, "", "Pass on your whole environment.", SURROUNDINGS, "switch",
              public=True, json="export"),
    JobOption("no_defaults", "no_defaults", Node.boolean, "", "Ignore the project's .workbench.yaml.", SURROUNDINGS,
              "switch", not_for="singa"),
    JobOption("deps", "deps", read_deps, "PATH",
              "Run in the environment that this project, lock file, requirements file or script describes.",
              SURROUNDINGS, label="Packages", not_for="singa"),
    JobOption("image", "image", read_image, "REF",
              "Run in a container: a registry's reference, a .sif file, or an OCI or Docker archive.", SURROUNDINGS,
              label="Image", not_for="singa"),
    JobOption("setup", "setup", values.read_setup, "COMMAND",
              "Run this first, in a bash login shell, such as 'conda activate ml'.", SURROUNDINGS, "list",
              change="waiting", label="Setup", json="setup", notes=likely_mistakes.as_typed),
    JobOption("workdir", "workdir", Node.word, "FOLDER", "Start in this folder of the host.", SURROUNDINGS,
              change="waiting", public=True, json="workdir", not_for="singa"),
    JobOption("stage", "stage", read_stage, "PATH_OR_URL", "Carry this file, folder or URL to the host, as it is now.",
              SURROUNDINGS, "list", label="Staged", json="stage", format=values.write_words,
              reserve="Copy this file, folder or URL to its hosts ahead of the jobs that will stage it."),
    JobOption("unpack", "unpack", read_unpack, "PATH_OR_URL",
              "Carry what this tar, zip or gz archive holds to the host.", SURROUNDINGS, "list",
              reserve="Copy what this archive holds to its hosts ahead of the jobs that will unpack it."),
    JobOption("data", "data", read_data, "PATH_OR_URL[:NAME]",
              "Read-only input, kept once on each host and seen in the sandbox as NAME.", SURROUNDINGS, "list",
              label="Data", format=values.write_words,
              reserve="Copy this data to its hosts ahead of the jobs that will name it."),
    JobOption("from", "inputs", read_inputs, "JOB[.INDEX]:PATH",
              "Start once that job has succeeded, with its file or folder PATH in the sandbox.", SURROUNDINGS, "list",
              ("from_",), label="From", format=values.write_words, not_for="shell singa"),
    JobOption("collect", "collect", values.read_patterns, "GLOB", "Results to bring back, such as 'out/*.csv'.",
              SURROUNDINGS, "list", change="always", public=True, label="Collect", json="collect",
              format=values.write_words, notes=likely_mistakes.several_patterns, not_for="shell"),
    JobOption("port", "ports", read_ports, "[LOCAL:]PORT",
              "Forward this port to here while attached. auto picks a free one on the host and sets $PORT.",
              SURROUNDINGS, "list", label="Ports", format=values.write_words, not_for="singa"),
)
RESERVATION_OPTIONS = (
    *(each if each.reserve is True else each._replace(help=each.reserve) for each in OPTIONS if each.reserve),
    JobOption("for", "time_s", positive(Node.duration), "DURATION", "How long it lasts, such as 2h.", LEASE,
              aliases=("for_", "duration", "time")),
    JobOption("until", "until", values.read_instant, "TIME", "When it ends.", LEASE),
    JobOption("repeat", "repeat", lambda node: node.choice("weekly", "daily"), "weekly|daily",
              "Book a series at this time of day, whole or not at all. Needs --count.", LEASE),
    JobOption("count", "count", lambda node: node.integer(1, MOST_IN_A_SERIES), "N", "How many the series has.", LEASE),
    JobOption("open_to", "open_to", Node.word, "ROLE", "Let this role's members submit into it, or with '*' anyone.",
              QUEUE),
)
# fmt: on
SHELL_OPTIONS = tuple(each for each in OPTIONS if "shell" not in each.not_for)
SINGA_OPTIONS = tuple(each for each in OPTIONS if "singa" not in each.not_for)
CHANGE_OPTIONS = tuple(each for each in OPTIONS if each.change != "never")
CHANGE_RULES = ChangeRules(
    # The others are set only by batch scripts and the policy.
    labels=frozenset({each.attribute for each in OPTIONS if each.change == "always"} - {"time_s"})
    | {"priority", "requeue", "slurm"},
    fixed=frozenset(each.attribute for each in OPTIONS if each.change == "never" and each.name != "no_defaults")
    | {"origin", "rerun_of", "completes", "until", "staged", "repeats", "open_to"},
)
_WITHOUT_A_FIELD = tuple(each for each in OPTIONS if each.label and not each.json)


def options_without_a_field(request: JobRequest) -> dict[str, Any]:
    return {each.name: _as_typed(value) for each in _WITHOUT_A_FIELD if (value := getattr(request, each.attribute))}


def _as_typed(value: object) -> object:
    """A record that defines `__str__` is shown as its flag takes it."""
    if isinstance(value, tuple):
        return [_as_typed(each) for each in value]
    return str(value) if "__str__" in vars(type(value)) and not isinstance(value, str) else value


Number = float | str | None
Whole = int | str | None
Span = float | str | timedelta | None
Instant = str | datetime | None
Words = str | Sequence[str] | None
Path = str | os.PathLike[str]
Files = Path | Mapping[str, object] | Sequence[Path | Mapping[str, object]] | None


class JobFlags(TypedDict, total=False):
    """The options as keywords. Each also takes the text of its flag, and None leaves it unset."""

    cpus: Number
    mem: Number
    gpus: Number
    gpu_mem: Number
    nodes: Whole
    pack: bool | None
    exclusive: bool | None
    array: Whole
    grid: Words | Mapping[str, object]
    params: Path | None
    each_host: bool | None
    time: Span
    resume: Whole
    at: Instant
    now: bool | None
    deadline: Instant
    in_: Whole
    preempt: str | None
    force: bool | None
    host: Words
    hosts: Words
    exclude: Words
    constraint: Words | Sequence[Sequence[str]]
    constraints: Words | Sequence[Sequence[str]]
    partition: str | None
    name: str | None
    role: str | None
    account: str | None
    nice: Whole
    comment: str | None
    after: Whole | Sequence[int | str]
    retries: Whole
    hold: bool | None
    env: Words | Mapping[str, object]
    env_file: Path | Sequence[Path] | None
    secret: Words
    export: bool | None
    no_defaults: bool | None
    deps: Path | None
    image: Path | None
    setup: Words
    workdir: Path | None
    stage: Files
    unpack: Files
    data: Files
    from_: Words
    collect: Words
    port: Whole | Sequence[int | str]


class ReservationFlags(JobFlags, total=False):
    for_: Span
    duration: Span
    until: Instant
    repeat: str | None
    count: Whole
    open_to: str | None
