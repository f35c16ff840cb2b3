"""An app's `container`: its image, volumes and port mappings."""

from typing import Any, NamedTuple

from msgspec.structs import replace

from workbench.formats.job.surroundings import read_image
from workbench.formats.marathon.fields import entries, is_set, read_fields, whole
from workbench.formats.text.located_values import Node, from_python
from workbench.model.container import MOST_VOLUMES, Container, PortMapping, Volume

_UNSAFE = {
    "privileged": "a privileged container would have the powers of root on the host",
    "parameters": "these go to `docker run` unchecked, and could undo how an instance is limited and stopped",
    "linuxInfo": "Workbench sets no seccomp profile and shares no IPC namespace between instances",
    "credential": "Workbench keeps no login for a registry. Log in on the hosts, as with `podman login`",
    "pullConfig": "Workbench keeps no login for a registry. Log in on the hosts, as with `podman login`",
    "appc": "no runtime here runs AppC images",
}
_BOTH = "portMappings forcePullImage"


class Contained(NamedTuple):
    container: Container
    ports: dict[str, Node]
    """What takes the place of the app's own `portDefinitions` and `requirePorts`."""


def read_container(app: dict[str, Node], notes: list[str]) -> Contained | None:
    """None if it names no image, and so is an ordinary command."""
    if "container" not in app:
        return None
    outer = _known(app["container"], f"type docker appc volumes linuxInfo {_BOTH}")
    keys = outer | _known(
        outer.get("docker", Node({})), f"image network privileged parameters credential pullConfig {_BOTH}"
    )
    kind = keys["type"].choice("mesos", "docker") if "type" in keys else "mesos"
    volumes = tuple(_volume(each, has_image="image" in keys) for each in entries(keys.get("volumes")))
    if "image" not in keys or (container := read_image(keys["image"])) is None:
        if kind == "docker" or any(name in keys and is_set(keys[name]) for name in ("docker", "appc")):
            raise app["container"].error("this asks for a container, but `docker.image` names none.")
        for name in ("portMappings", "linuxInfo"):
            if name in keys and is_set(keys[name]):
                notes.append(str(keys[name].error("this has no effect: with no image, instances are plain processes.")))
        return None
    for name, reason in _UNSAFE.items():
        if name in keys and is_set(keys[name]) and (name != "privileged" or keys[name].boolean()):
            raise keys[name].error(f"{reason}. Take `{name}` out.")
    if len(volumes) > MOST_VOLUMES:
        raise keys["volumes"].error(f"a container has at most {MOST_VOLUMES} volumes.")
    always_pull = "forcePullImage" in keys and keys["forcePullImage"].boolean() and container.kind == "registry"
    container, listed = replace(container, volumes=volumes, always_pull=always_pull), entries(keys.get("portMappings"))
    if not _is_bridged(app, keys):
        if listed:
            notes.append(str(keys["portMappings"].error("this has no effect on the host's network.")))
        return Contained(container, {})
    if container.runtimes() == ("apptainer",):
        raise keys["image"].error("only Apptainer runs this image, and it maps no ports. Use the host's network.")
    mappings = [_mapping(each, notes) for each in listed]
    ports = {
        "portDefinitions": keys.get("portMappings", app["container"])._replace(value=[port for _, port in mappings]),
        "requirePorts": from_python(True),
    }
    return Contained(replace(container, mappings=tuple(mapping for mapping, _ in mappings)), ports)


def _known(node: Node, names: str) -> dict[str, Node]:
    """An unknown key is refused, since it may be an image or a restriction under a name that we do not know."""
    unknown: list[str] = []
    keys = read_fields(node, names, unknown)
    if unknown:
        raise node.error(
            f"a container holds only these: {', '.join(names.split())}. {unknown[0].partition(' is ignored')[0]}."
        )
    return keys


def _is_bridged(app: dict[str, Node], keys: dict[str, Node]) -> bool:
    modes = [
        read_fields(each, "mode", []).get("mode", from_python("container")) for each in entries(app.get("networks"))
    ]
    modes += [keys["network"]] if "network" in keys else []
    for mode in modes:
        if mode.choice("host", "bridge", "container/bridge", "user", "container") in ("user", "container"):
            where = mode if mode.key else app["networks"]
            raise where.error("Workbench has no networks that span hosts. Use the host's network, or a bridge.")
    return (
        any(mode.text().strip().lower() != "host" for mode in modes)
        if modes
        else bool(entries(keys.get("portMappings")))
    )


def _mapping(entry: Node, notes: list[str]) -> tuple[PortMapping, Node]:
    keys = read_fields(entry, "containerPort hostPort servicePort protocol name labels networkNames", notes)
    if "servicePort" in keys and whole(keys["servicePort"], 0, 65535):
        notes.append(str(keys["servicePort"].error("this has no effect: there is no load balancer.")))
    protocols: Any = keys["protocol"].choice("tcp", "udp", "udp,tcp", "tcp,udp") if "protocol" in keys else "tcp"
    inside = whole(keys["containerPort"], 0, 65535) if "containerPort" in keys else 0
    port = {name: keys[key] for name, key in (("port", "hostPort"), ("name", "name")) if key in keys}
    return PortMapping(inside, tuple(protocols.split(","))), entry._replace(value=port)


def _volume(entry: Node, *, has_image: bool) -> Volume:
    keys = read_fields(entry, "containerPath hostPath mode persistent external secret", [])
    if (kind := next((each for each in ("persistent", "external", "secret") if each in keys), None)) or not has_image:
        instead = "a `hostPath`" if has_image else "a folder of the host, with `workdir` or by its full path"
        raise entry.error(
            f"Workbench has no {kind or 'mounted'} volumes{'' if kind else ' without an image'}, so the app's data "
            f"would not be where it expects. Take the volume out, and use {instead}."
        )
    if not keys.keys() >= {"hostPath", "containerPath"}:
        raise entry.error("a volume needs a `hostPath` and a `containerPath`.")
    is_read_only = "mode" in keys and keys["mode"].choice("ro", "rw") == "ro"
    return Volume(keys["hostPath"].word(), keys["containerPath"].word(), is_read_only)
