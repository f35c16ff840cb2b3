"""The ports of an app definition, and the health and readiness checks that use them."""

import re
from typing import Any

from workbench.formats.marathon.fields import entries, read_fields, seconds, whole
from workbench.formats.text.located_values import Node, positive
from workbench.formats.text.sanitize import quoted
from workbench.model.service_instance import Check, Port

MOST_PORTS = 100

_PROTOCOLS = ("http", "https", "tcp", "command", "mesos_http", "mesos_https", "mesos_tcp")
_HEALTH_FIELDS = """protocol path portIndex port command gracePeriodSeconds intervalSeconds timeoutSeconds
    maxConsecutiveFailures delaySeconds ignoreHttp1xx ipProtocol"""
_READINESS_FIELDS = (
    "name protocol path portName intervalSeconds timeoutSeconds httpStatusCodesForReady preserveLastResponse"
)


def read_ports(app: dict[str, Node], notes: list[str]) -> tuple[Port, ...]:
    listed = app.get("portDefinitions", app.get("ports"))
    if listed is None:
        return (Port(name="default"),)
    ports = [_port(entry, notes) for entry in entries(listed)]
    older = [_port(entry, []).number for entry in entries(app.get("ports"))]
    if older and older != [port.number for port in ports]:
        raise app["ports"].error("this disagrees with `portDefinitions`. Keep one.")
    if len(ports) > MOST_PORTS:
        raise listed.error(f"an instance has at most {MOST_PORTS} ports.")
    for values in ([str(port.number or "") for port in ports], [port.name or "" for port in ports]):
        if twice := next((value for value in values if value and values.count(value) > 1), None):
            raise listed.error(f"{quoted(twice)} is listed twice. Keep one.")
    return tuple(ports)


def _port(entry: Node, notes: list[str]) -> Port:
    is_object = isinstance(entry.value, dict)
    keys = read_fields(entry, "port name protocol labels", notes) if is_object else {"port": entry}
    if "protocol" in keys:
        keys["protocol"].choice("tcp", "udp", "udp,tcp", "tcp,udp")
    name = keys["name"].word() if "name" in keys else None
    if name is not None and not re.fullmatch(r"[A-Za-z0-9_-]+", name):
        raise keys["name"].error(f"{quoted(name)} is not a port name. Use letters, digits, '-' and '_'.")
    return Port(whole(keys["port"], 0, 65535) if "port" in keys else 0, name)


def read_health_check(entry: Node, ports: tuple[Port, ...], notes: list[str]) -> Check:
    keys = read_fields(entry, _HEALTH_FIELDS, notes)
    implied = "command" if "command" in keys else "http"
    protocol = keys["protocol"].choice(*_PROTOCOLS) if "protocol" in keys else implied
    stated: dict[str, Any] = _shared(keys) | {"protocol": protocol.removeprefix("mesos_")}
    if protocol == "command" or protocol.startswith("mesos_"):
        stated["delay_s"] = seconds(keys["delaySeconds"]) if "delaySeconds" in keys else 15
    if "gracePeriodSeconds" in keys:
        stated["grace_s"] = seconds(keys["gracePeriodSeconds"])
    if "maxConsecutiveFailures" in keys:
        stated["max_failures"] = whole(keys["maxConsecutiveFailures"], 0, 10**9)
    if protocol == "command":
        stated["command"] = _command(keys.get("command"), entry, notes)
    elif "port" in keys:
        stated["port"] = whole(keys["port"], 1, 65535)
    else:
        stated["port_index"] = whole(keys["portIndex"], 0, MOST_PORTS) if "portIndex" in keys else 0
        if stated["port_index"] >= len(ports):
            raise keys.get("portIndex", entry).error(
                f"the app has no port at index {stated['port_index']}. Add one to `portDefinitions`, or give `port`."
            )
    return Check(**stated)


def _command(node: Node | None, check: Node, notes: list[str]) -> str:
    if node is not None and isinstance(node.value, dict):
        node = read_fields(node, "value", notes).get("value")
    if node is None:
        raise check.error('a COMMAND check needs one, as in "command": {"value": "test -e ready"}.')
    return node.word()


def read_readiness_check(entry: Node, ports: tuple[Port, ...], notes: list[str]) -> Check:
    keys = read_fields(entry, _READINESS_FIELDS, notes)
    names = [port.name for port in ports]
    name = keys["portName"].word() if "portName" in keys else names[0] if len(names) == 1 else "http-api"
    if name not in names:
        raise keys.get("portName", entry).error(f"no port is named {quoted(str(name))}. Name one in `portDefinitions`.")
    stated: dict[str, Any] = {"interval_s": 30, "timeout_s": 10, "max_failures": 0, "port_index": names.index(name)}
    if "protocol" in keys:
        stated["protocol"] = keys["protocol"].choice("http", "https")
    statuses = tuple(whole(status, 100, 599) for status in entries(keys.get("httpStatusCodesForReady")))
    return Check(**stated | _shared(keys), statuses=statuses or (200,))


def _shared(keys: dict[str, Node]) -> dict[str, Any]:
    times = {"intervalSeconds": "interval_s", "timeoutSeconds": "timeout_s"}
    stated = {attribute: positive(seconds)(keys[name]) for name, attribute in times.items() if name in keys}
    if "path" in keys:
        path = keys["path"].text()
        if not re.fullmatch(r"[!-~]*", path):
            raise keys["path"].error(f"{quoted(path)} is not a URL's path. Percent-encode spaces and other letters.")
        stated["path"] = "/" + path.removeprefix("/")
    return stated
