"""Marathon's app definitions, as JSON, YAML or a Python mapping."""

import os
import re
from collections.abc import Mapping
from math import ceil
from typing import Any, NamedTuple

from msgspec.structs import replace

from workbench.formats.job.options import OPTIONS
from workbench.formats.job.stage import ARCHIVE_SUFFIXES, StagePath, is_url, public_url, read_stage
from workbench.formats.job.variables import read_env
from workbench.formats.marathon.checks import read_health_check, read_ports, read_readiness_check
from workbench.formats.marathon.container import read_container
from workbench.formats.marathon.fields import between, entries, is_set, read_fields, seconds, whole
from workbench.formats.marathon.unsupported import NO_EFFECT, check_limits, refuse_other_kinds
from workbench.formats.text.json import looks_like_json, parse_json
from workbench.formats.text.located_values import Node, from_python
from workbench.formats.text.sanitize import quoted
from workbench.formats.text.textfile import read_text
from workbench.formats.text.yaml import parse_yaml
from workbench.model.errors import InputError
from workbench.model.request import JobRequest
from workbench.model.service import MOST_INSTANCES, Definition
from workbench.model.service_instance import Instance

DEFAULT_MEM_MB = 128

_AS_IN_JOBS = "cpus gpu_mem constraints host exclude partition setup workdir stage unpack"
_REPORTED = """version versionInfo tasks tasksStaged tasksRunning tasksHealthy tasksUnhealthy deployments
    lastTaskFailure taskStats readinessCheckResults"""
"""What Marathon adds to an app that it exports."""
_FIELDS = f"""id cmd args instances mem disk gpus env labels healthChecks readinessChecks fetch uris portDefinitions
    ports requirePorts upgradeStrategy backoffSeconds backoffFactor maxLaunchDelaySeconds taskKillGracePeriodSeconds
    killSelection unreachableStrategy acceptedResourceRoles role container executor
    {_AS_IN_JOBS} {" ".join(NO_EFFECT)} {_REPORTED}"""
_JOB_FIELDS = {name: field for field in OPTIONS for name in (field.name, *field.aliases)}
_SEGMENT = r"[a-z0-9](?:[a-z0-9.-]*[a-z0-9])?"


class App(NamedTuple):
    definition: Definition
    stage: tuple[StagePath, ...]
    notes: list[str]


def read_app(source: str | os.PathLike[str] | Mapping[str, object]) -> App:
    root = from_python(source) if isinstance(source, Mapping) else _load(os.path.expanduser(source))
    if isinstance(root.value, list):
        raise root.error("this is a list. Put each app in a file of its own.")
    if list(root.mapping()) == ["app"]:
        root = root.mapping()["app"]
    refuse_other_kinds(root)
    notes: list[str] = []
    app = read_fields(root, _FIELDS, notes)
    if "id" not in app:
        raise root.error("an app needs an `id`, such as /lab/web.")
    contained = read_container(app, notes)
    image = None
    if contained is not None:
        app = {
            name: node for name, node in app.items() if name != "networks" and not (contained.ports and name == "ports")
        }
        app |= contained.ports
        given = [name for name in ("cmd", "args") if name in app and is_set(app[name])]
        image = replace(contained.container, keeps_entrypoint="cmd" not in given, has_no_command=not given)
        if "setup" in app and image.keeps_entrypoint:
            raise app["setup"].error("in a container this needs a `cmd`, since it cannot go before an entry point.")
    check_limits(app, notes)
    instance = _instance(app, notes)
    stated = {_JOB_FIELDS[key].attribute: _JOB_FIELDS[key].read(app[key]) for key in _AS_IN_JOBS.split() if key in app}
    stage = stated.pop("stage", ()) + stated.pop("unpack", ())
    stage += tuple(
        path for name in ("fetch", "uris") for each in entries(app.get(name)) for path in _fetch(each, notes)
    )
    if stated.get("cpus_milli") == 1000:  # Writing a default out is no reason to replace the instances.
        del stated["cpus_milli"]
    request = JobRequest(
        command=(image.name,) if image and image.has_no_command else _command(root, app),
        image=image,
        name=instance.service,
        instance=instance,
        mem_mb=(app["mem"].size() or None) if "mem" in app else DEFAULT_MEM_MB,
        gpus_milli=(_JOB_FIELDS["gpus"].read(app["gpus"]) or None) if "gpus" in app else None,
        env=_env(app["env"]) if "env" in app else {},
        role=_role(app, notes),
        **stated,
    )
    count = _count(app["instances"]) if "instances" in app else 1
    if count is None and "upgradeStrategy" in app:
        notes.append(str(app["upgradeStrategy"].error('this has no effect: "*" upgrades one host at a time.')))
    management = _restarts(app) | _upgrades(app, notes) | _unreachable(app.get("unreachableStrategy"), notes)
    return App(Definition(request=request, instances=count, **management), tuple(dict.fromkeys(stage)), notes)


def _load(path: str) -> Node:
    text, folder = read_text(path), os.path.dirname(os.path.abspath(path))
    if looks_like_json(text):
        try:
            return parse_json(text, path, folder)
        except InputError:
            if not path.lower().endswith((".yaml", ".yml")):
                raise
    # To YAML a bare * starts an alias. An indented one may be a line of a script, unless all the keys are indented.
    indent = min((len(spaces) for spaces in re.findall(r"(?m)^( *)\w", text)), default=0)
    star = rf"(?im)^( {{{indent}}}instances *:[ \t]+|\{{(?:.*, *)? *instances: +)\*(?=[ \t]*(?:$|[#,}}]))"
    return parse_yaml(re.sub(star, r'\1"*"', text), path, folder)


def _id(node: Node) -> str:
    path = node.word().strip().strip("/")
    if len(path) > 200 or not all(re.fullmatch(_SEGMENT, segment) for segment in path.split("/")):
        raise node.error(
            f"{quoted(node.text())} is not an id. Write a short path such as /lab/web, whose parts hold a-z, 0-9, "
            "'-' and '.', and start and end with a letter or digit."
        )
    return f"/{path}"


def _command(root: Node, app: dict[str, Node]) -> tuple[str, ...] | str:
    given = [name for name in ("cmd", "args") if name in app and is_set(app[name])]
    if not given:
        raise root.error("an app needs `cmd`, a line for the shell, or `args`, a list of words.")
    if len(given) > 1:
        raise app["args"].error("an app has `cmd` or `args`, never both. Keep one.")
    if given == ["cmd"]:
        return app["cmd"].word()
    if not isinstance(app["args"].value, list):
        raise app["args"].error("expected a list of words. A line for the shell goes under `cmd`.")
    program, *arguments = app["args"].value
    return program.word(), *(word.text() for word in arguments)


def _count(node: Node) -> int | None:
    if node.text().strip().lower() in ("*", "-1", "all"):
        return None
    try:
        return whole(node, 0, MOST_INSTANCES)
    except InputError as error:
        raise InputError(f'{error} For one on every host, write "*".') from None


def _instance(app: dict[str, Node], notes: list[str]) -> Instance:
    ports = read_ports(app, notes)
    is_required = "requirePorts" in app and app["requirePorts"].boolean()
    if not is_required and (number := next((port.number for port in ports if port.number), None)):
        notes.append(f"Without `requirePorts`, port {number} is not held. Each instance finds its own port in $PORT0.")
    labels = app["labels"].mapping() if "labels" in app else {}
    grace = app.get("taskKillGracePeriodSeconds")
    return Instance(
        service=_id(app["id"]),
        ports=ports,
        require_ports=is_required,
        health_checks=tuple(read_health_check(each, ports, notes) for each in entries(app.get("healthChecks"))),
        readiness_checks=tuple(
            read_readiness_check(each, ports, notes) for each in entries(app.get("readinessChecks"))
        ),
        kill_grace_s=3 if grace is None else ceil(seconds(grace)),
        labels={each._replace(value=name).word(): each.text() for name, each in labels.items() if not each.is_null},
        disk_mb=app["disk"].size() if "disk" in app else 0,
    )


def _env(node: Node) -> dict[str, str]:
    if isinstance(node.value, dict):
        for value in node.value.values():
            if isinstance(value.value, dict) and "secret" in value.value:
                raise value.error("Workbench has no secret store. Have `setup` read the value from a file on the host.")
        node = node._replace(value={name: value for name, value in node.value.items() if not value.is_null})
    return read_env(node, passes_on=False)


def _role(app: dict[str, Node], notes: list[str]) -> str | None:
    """A role may use what is reserved for it and what is not reserved at all, so one name says everything."""
    accepted = [entry.word() for entry in entries(app.get("acceptedResourceRoles"))]
    own = [app["role"].word()] if "role" in app else []
    role = next((name for name in (*own, *accepted) if name != "*"), None)
    if accepted and set(accepted) != {"*", role or "*"}:
        message = f"instances may use what is not reserved, and what is reserved for {quoted(role or '')} alone."
        notes.append(str(app["acceptedResourceRoles"].error(message)))
    return role


def _fetch(entry: Node, notes: list[str]) -> tuple[StagePath, ...]:
    is_object = isinstance(entry.value, dict)
    keys = read_fields(entry, "uri extract executable cache destPath", notes) if is_object else {"uri": entry}
    if "uri" not in keys:
        raise entry.error("this needs a `uri`.")
    uri = keys["uri"].word().strip()
    name = os.path.basename((public_url(uri) if is_url(uri) else uri).rstrip("/"))
    is_executable = "executable" in keys and keys["executable"].boolean()
    extracts = not is_executable and ("extract" not in keys or keys["extract"].boolean())
    to = keys["destPath"] if "destPath" in keys and is_set(keys["destPath"]) else entry._replace(value=name or ".")
    staged = {"source": keys["uri"], "to": to, "executable": from_python(is_executable)}
    if extracts and name.lower().endswith(ARCHIVE_SUFFIXES):
        # `destPath` names the archive itself. What it holds lands in the sandbox.
        staged = {"source": keys["uri"], "unpack": from_python(True)}
    return read_stage(entry._replace(value=staged))


def _restarts(app: dict[str, Node]) -> dict[str, Any]:
    times = {"backoffSeconds": "backoff_s", "maxLaunchDelaySeconds": "max_delay_s"}
    stated: dict[str, Any] = {attribute: seconds(app[name]) for name, attribute in times.items() if name in app}
    if "backoffFactor" in app:
        stated["backoff_factor"] = between(app["backoffFactor"], 1, 1000)
    if "killSelection" in app:
        stated["kill_oldest_first"] = app["killSelection"].choice("youngest_first", "oldest_first") == "oldest_first"
    return stated


def _upgrades(app: dict[str, Node], notes: list[str]) -> dict[str, Any]:
    shares = {"minimumHealthCapacity": "min_health", "maximumOverCapacity": "max_over"}
    keys = read_fields(app.get("upgradeStrategy", Node({})), " ".join(shares), notes)
    return {shares[name]: between(node, 0, 1) for name, node in keys.items()}


def _unreachable(node: Node | None, notes: list[str]) -> dict[str, Any]:
    if node is None:
        return {}
    if isinstance(node.value, str):
        node.choice("disabled")
        return {"inactive_after_s": None, "expunge_after_s": None}
    keys = read_fields(node, "inactiveAfterSeconds expungeAfterSeconds", notes)
    inactive_s = ceil(seconds(keys["inactiveAfterSeconds"])) if "inactiveAfterSeconds" in keys else 0
    expunge_s = ceil(seconds(keys["expungeAfterSeconds"])) if "expungeAfterSeconds" in keys else inactive_s
    if expunge_s < inactive_s:
        raise keys["expungeAfterSeconds"].error("this must be at least `inactiveAfterSeconds`.")
    return {"inactive_after_s": inactive_s, "expunge_after_s": expunge_s}
