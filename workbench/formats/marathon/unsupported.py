"""What Marathon offers and Workbench does not: refused where ignoring it would do harm, and noted elsewhere."""

from workbench.formats.marathon.fields import entries, folded, is_set, read_fields
from workbench.formats.text.located_values import Node

NO_EFFECT = {
    "user": "instances run under the account that Workbench uses on each host",
    "dependencies": "services start independently of each other",
    "networks": "instances use the host's network",
    "ipAddress": "instances use the host's network and address",
    "secrets": "there is no secret store",
    "residency": "instances are not tied to the host that they first ran on",
    "check": "only `healthChecks` and `readinessChecks` are run",
    "tty": "instances have no terminal",
    "storeUrls": "there is no artifact store; `fetch` carries files to the hosts",
    "resourceLimits": "`mem` is the memory limit, and CPUs are counted but not limited",
    "executorResources": "there is no executor to set resources aside for",
}
_FREE_FORM = ("env", "labels", "secrets")
_IMAGE_KEYS = ("image", "docker", "appc", "dockerimage", "containerimage")


def refuse_other_kinds(root: Node) -> None:
    keys = {folded(key): node for key, node in root.mapping().items() if is_set(node)}
    if "containers" in keys:
        raise keys["containers"].error(
            "this is a pod, which Workbench does not run. Write an app for each of its containers."
        )
    if group := keys.get("apps") or keys.get("groups") or keys.get("pods"):
        raise group.error("this is a group of apps. Put each app in a file of its own.")
    others = {
        key: node for key, node in root.mapping().items() if folded(key) != "container" or isinstance(node.value, str)
    }
    if image := _image(root._replace(value=others)):
        raise image.error(
            "this looks like a container image in the wrong place, and its command must not run on the bare host. "
            'Write "container": {"docker": {"image": "NAME"}}.'
        )


def _image(node: Node) -> Node | None:
    """Looks under unknown keys too, so that a misspelt `container` cannot let the command through."""
    if isinstance(node.value, list):
        return next(filter(None, map(_image, node.value)), None)
    if isinstance(node.value, str):
        return None
    for key, value in node.value.items():
        name = folded(key)
        if not is_set(value) or name in _FREE_FORM:
            continue
        if found := _image(value):
            return found
        if name in _IMAGE_KEYS or (name == "container" and isinstance(value.value, str)):
            return value
    return None


def check_limits(app: dict[str, Node], notes: list[str]) -> None:
    if "executor" in app and app["executor"].text() not in ("", "//cmd"):
        raise app["executor"].error("Workbench runs no Mesos executors. Take this out to run `cmd` itself.")
    for name, reason in NO_EFFECT.items():
        if name in app and is_set(app[name]) and not (name == "networks" and _is_host_network(app[name])):
            notes.append(str(app[name].error(f"this has no effect: {reason}.")))


def _is_host_network(networks: Node) -> bool:
    return all(read_fields(entry, "mode", []).get("mode", entry).value == "host" for entry in entries(networks))
