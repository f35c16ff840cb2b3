"""Job files, flags and keywords, which all become a `JobRequest` through the table of options."""

import os
from collections.abc import Container, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from msgspec.structs import replace

from workbench.formats.job import likely_mistakes, sweeps
from workbench.formats.job.defaults import find_defaults
from workbench.formats.job.options import CHANGE_OPTIONS, OPTIONS, RESERVATION_OPTIONS, JobOption
from workbench.formats.job.placeholders import names_used
from workbench.formats.job.series import repeats
from workbench.formats.job.stage import StagePath
from workbench.formats.job.values import read_command, read_instant
from workbench.formats.job.variables import holds_a_secret
from workbench.formats.text.located_values import Node, Reader, from_python, is_utf8
from workbench.formats.text.sanitize import plain
from workbench.model.errors import InputError
from workbench.model.request import JobRequest


class JobSpec(NamedTuple):
    request: JobRequest
    stage: tuple[StagePath, ...] = ()
    notes: tuple[str, ...] = ()
    secrets: Mapping[str, str] = {}
    secret_files: frozenset[str] = frozenset()
    """The dotenv files that secrets came from, by their real paths."""
    carried_files: frozenset[str] = frozenset()
    """Those that travel beside the sandbox, such as an image."""
    has_defaults: bool = False
    """It was read in a project that has a `.workbench.yaml`."""


Readers = dict[str, tuple[str, Reader]]


def _readers(options: tuple[JobOption, ...]) -> Readers:
    return {name: (option.attribute, option.read) for option in options for name in (option.name, *option.aliases)}


_READERS: Readers = {"command": ("command", read_command)} | _readers(OPTIONS)
_NOTES = {"command": likely_mistakes.command_words} | {each.name: each.notes for each in OPTIONS if each.notes}


def read_reservation(flags: Mapping[str, object]) -> JobRequest:
    return read_reservation_files(flags).request


def read_reservation_files(flags: Mapping[str, object]) -> JobSpec:
    root = _keywords(flags)
    stated = _read_fields(root, "keyword", _readers(RESERVATION_OPTIONS))
    if "at" in stated and "until" in stated:  # So that `--at 'fri 18:00' --until 23:00` ends on that Friday.
        stated["until"] = read_instant(root.mapping()["until"], after=stated["at"])
    stage = _pop_files(stated)
    repeat, count = stated.pop("repeat", None), stated.pop("count", None)
    request = JobRequest(command=(), **stated)
    if repeat or count:
        request = replace(request, repeats=repeats(request, repeat, count, flags.get("at")))
    return JobSpec(request, stage, tuple(_notes(root)))


def read_job(
    command: object, file: str | None, flags: Mapping[str, object], defaults_for: tuple[JobOption, ...] = ()
) -> JobSpec:
    """`command` and `flags` replace what the job `file` says, except that `env` adds to it. None means not given.

    Under both lie the project's defaults for the options `defaults_for`.
    """
    layers = []
    if file is not None:
        from workbench.formats.text.yaml import load_yaml

        layers.append(load_yaml(file))
    layers.append(_keywords({**flags, "command": command}))
    spec = _with_defaults(JobRequest(command=()), layers, defaults_for)
    if not spec.request.command:
        if file is None:
            raise InputError("There is nothing to run. Give a command or a job file.")
        raise InputError(f"{file}: a job file needs a `command`, such as `command: [python, train.py]`.")
    return spec


def read_keywords(flags: Mapping[str, object], options: tuple[JobOption, ...]) -> dict[str, Any]:
    return _read_fields(_keywords(flags), "keyword", _readers(options))


def override(request: JobRequest, flags: Mapping[str, object]) -> JobSpec:
    """`flags` replace what a batch script's request says, and the project's defaults fill in what that leaves out."""
    blank = JobRequest(command=())
    stated = {name for name in blank.__struct_fields__ if getattr(request, name) != getattr(blank, name)}
    unstated = tuple(each for each in OPTIONS if each.attribute not in stated - {"env"})
    spec = _with_defaults(request, [_keywords(flags)], unstated)
    if own := {name: value for name, value in request.env.items() if spec.request.env.get(name, value) != value}:
        given = _read_layers(blank, [_keywords(flags)]).request.env
        spec = spec._replace(request=replace(spec.request, env=spec.request.env | own | given))
    return spec


def _with_defaults(request: JobRequest, layers: list[Node], options: tuple[JobOption, ...]) -> JobSpec:
    switches = (layer.mapping().get("no_defaults") for layer in layers)
    if not options or any(each is not None and not each.is_null and each.boolean() for each in switches):
        return _read_layers(request, layers)
    if (root := find_defaults()) is None:
        return _read_layers(request, layers)
    wanted = _readers(options)
    kept = {key: node for key, node in root.fields(_READERS).items() if key in wanted}
    spec = _read_layers(request, [root._replace(value=kept), *layers])._replace(has_defaults=True)
    note = f"Using the defaults in {plain(os.path.relpath(root.source or ''))}."
    return spec._replace(notes=(note, *spec.notes)) if kept else spec


def read_rerun(request: JobRequest, command: object, flags: Mapping[str, object]) -> JobSpec:
    """As `override`, but an empty value clears a field, and a `grid` replaces only the parameters that it names."""
    blank = JobRequest(command="")
    cleared = {name for name, value in flags.items() if name in _READERS and value in ("", [], (), [""])}
    attributes = {_READERS[name][0] for name in cleared} & set(blank.__struct_fields__)
    given = {name: value for name, value in flags.items() if name not in cleared}
    if command is not None and request.script is not None:
        if isinstance(request.command, str) or not isinstance(command, list | tuple):
            raise InputError("The job ran a batch script, so only the script's arguments can be replaced.")
        command = [request.command[0], *command]
    emptied = replace(request, **{name: getattr(blank, name) for name in attributes})
    chosen = {name: given.pop(name, None) for name in ("array", "grid", "params")}
    swept = sweeps.changed_sweep(request, emptied, _read_fields(_keywords(chosen), "keyword"))
    spec = _read_layers(swept, [_keywords({**given, "command": command})], is_rerun=True)
    if lost := names_used(spec.request) & (set(request.parameter_names) - set(swept.parameter_names)):
        raise InputError(f"The command uses {{{min(lost)}}}, which the new sweep lacks. Give it with --grid.")
    return spec._replace(notes=(*_notes(_keywords(chosen)), *spec.notes))


def _read_layers(request: JobRequest, layers: list[Node], is_rerun: bool = False) -> JobSpec:
    """A later layer's keys replace an earlier one's, but its variables and secrets are added."""
    stated: dict[str, Any] = {}
    env, names = dict(request.env), dict.fromkeys(request.secret)
    filed: list[Node] = []
    read = [_read_fields(layer, "key" if layer.source else "keyword") for layer in layers]
    for given in read:
        filed += (places := given.pop("env_file", []))
        given.pop("no_defaults", None)
        stated |= given
        env |= {place.key: place.text() for place in places} | given.get("env", {})
        names |= dict.fromkeys(given.get("secret", ()))
    secrets = {name: _secret_value(name, env.pop(name, None)) for name in names}
    secrets |= {name: env.pop(name) for name, value in list(env.items()) if holds_a_secret(value, secrets.values())}
    binds_one = (each for each in filed if each.key in secrets or holds_a_secret(each.text(), secrets.values()))
    secret_files = frozenset(os.path.realpath(each.source or "") for each in binds_one)

    notes = [note for layer in layers[:-1] for note in _notes(layer, read[-1].keys())] + _notes(layers[-1])
    for node in (layer.mapping().get("env") for layer in layers):
        notes += likely_mistakes.unexpanded(node, env) if node is not None and not node.is_null else ()
    notes += [note for place in filed for note in likely_mistakes.unexpanded_in_file(place, env)]
    stage = _pop_files(stated)
    request = replace(request, **stated | {"env": env, "secret": tuple(secrets)})
    request = sweeps.with_array(request, may_choose=is_rerun)
    notes += sweeps.unused_parameters(request)
    return JobSpec(request, stage, (*notes, *likely_mistakes.separate_worlds(request)), secrets, secret_files)


def _pop_files(stated: dict[str, Any]) -> tuple[StagePath, ...]:
    return tuple(path for key in ("stage", "unpack", "data") for path in stated.pop(key, ()))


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
    if "within" in stated:  # Both are stated, so that either replaces the other from an earlier layer.
        within = stated["within"]
        stated |= {"within": None, "within_name": within} if isinstance(within, str) else {"within_name": None}
    return stated


def read_changes(flags: Mapping[str, object]) -> dict[str, Any]:
    """New values by attribute of `JobRequest`. None means not given, and an empty string or list clears one."""
    for option in OPTIONS:
        if option.change == "never" and flags.get(option.name) is not None:
            raise InputError(f"A job's `{option.name}` cannot be modified. Cancel the job and submit it again.")
    readers, blank = _readers(CHANGE_OPTIONS), JobRequest(command="")
    cleared = {name for name, value in flags.items() if name in readers and value in ("", [], (), [""])}
    changes = read_keywords({name: flags[name] for name in flags if name not in cleared}, CHANGE_OPTIONS)
    changes |= {readers[name][0]: getattr(blank, readers[name][0]) for name in cleared}
    if changes.get("within_name") is None:
        changes.pop("within_name", None)
    if not changes:
        raise InputError("Say what to change, such as --time 2h.")
    return changes
