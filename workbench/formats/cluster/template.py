"""The cluster file that `init` writes."""

import grp
import json
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from workbench.formats.accounts import user_name
from workbench.formats.cluster.file import built_in_cluster, check_cluster_name, load_cluster, read_cluster
from workbench.formats.cluster.hosts import Destination, check_user, parse_destination, parse_port
from workbench.formats.locations import cluster_path, default_path
from workbench.formats.text import hostnames
from workbench.formats.text.located_values import Node, Reader, from_python
from workbench.formats.text.sanitize import plain
from workbench.formats.text.yaml import parse_yaml
from workbench.model.cluster import Cluster
from workbench.model.errors import InputError, Refused


def _existing_file(node: Node) -> str:
    if not os.path.exists(node.path()):
        raise node.error(f"{plain(node.path())}: no such file.")
    return node.path()


def _existing_group(node: Node) -> str:
    try:
        return grp.getgrnam(node.parse(check_user)).gr_name
    except KeyError:
        raise node.error("this machine has no such Unix group. Make it first, with groupadd.") from None


_ACCESS = """access:
  group: {group}
  owner: {owner}
  run_as: {run_as}
  # For each member. `off` lifts a limit.
  booking_horizon: 30d   # how far ahead they may book
  max_booked: 14d        # their bookings together, in host time
  max_waiting: 10000     # jobs in the queue
  max_staged: 200G       # files on this machine"""

_SETTINGS: dict[str, tuple[str, Reader]] = {
    "group": ("group", _existing_group),
    "run_as": ("run_as", lambda node: node.choice("submitter", "controller")),
    "name": ("name", lambda node: node.parse(check_cluster_name)),
    "port": ("port", lambda node: node.parse(parse_port)),
    "user": ("user", lambda node: node.parse(check_user)),
    "identity_file": ("identity_file", _existing_file),
    "known_hosts": ("known_hosts", Node.path),
    "ssh_config": ("config", _existing_file),
}


class NewCluster:
    """Checked in full when it is made, so that a bad argument leaves no file behind."""

    def __init__(self, path: str | None, hosts: Sequence[str], settings: Mapping[str, object], *, force: bool) -> None:
        self.path = cluster_path(path)
        if not hosts:
            raise InputError("Name at least one host, as you would to ssh.")
        self._ssh = from_python(settings).read(_SETTINGS)
        self._name = self._ssh.pop("name", None)
        self._group, self._run_as = self._ssh.pop("group", None), self._ssh.pop("run_as", None)
        if self._run_as and not self._group:
            raise InputError("--run-as is for a shared lab, so it needs --group.")
        self._hosts = _host_entries(hosts, self._ssh.pop("port", None))
        self._quota: str | None = None
        self._history = "off"
        cluster = read_cluster(parse_yaml(self._text(shared_disk=False), self.path), self.path)
        if not os.path.exists(cluster.state_dir):  # What an earlier file's controller has stored must stay.
            self._history = "730d"
        if os.path.lexists(self.path) and not force:
            raise Refused(f"{self.path} exists. Edit it and run `workbench reload`, or replace it with --force.")
        self._host_count = len(cluster.hosts)
        earlier = self._earlier_cluster(is_default=path is None and self.path == default_path())
        self.replaces = earlier if earlier is not None and earlier.state_dir != cluster.state_dir else None
        """The cluster that commands find now and will no longer find."""

    def _earlier_cluster(self, is_default: bool) -> Cluster | None:
        if not os.path.lexists(self.path):
            return built_in_cluster() if is_default and not os.environ.get("WORKBENCH_CLUSTER") else None
        try:
            return load_cluster(self.path)
        except InputError:
            return None

    def note_sizes(self, cpus: Sequence[float], gpus: Sequence[int]) -> None:
        """Of the hosts that have answered. A role may hold half of the lab, and always its largest host."""
        name, sizes = ("gpus", gpus) if any(gpus) else ("cpus", cpus)
        if any(sizes) and len(cpus) == self._host_count:
            self._quota = f"{name}: {max(*sizes, sum(sizes) // 2):.10g}"

    def write(self, *, shared_disk: bool) -> None:
        path = os.path.realpath(self.path)
        temporary = f"{path}.{os.getpid()}.tmp"
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(temporary, "w", encoding="utf-8") as file:
                file.write(self._text(shared_disk))
            os.replace(temporary, path)
        except OSError as error:
            if os.path.lexists(temporary):
                os.unlink(temporary)
            raise InputError(f"{self.path} cannot be written: {error.strerror}.") from None

    def _text(self, shared_disk: bool) -> str:
        lines = ["# A Workbench cluster. After a change, run `workbench reload`."]
        if self._name:
            lines.append(f"name: {_scalar(self._name)}")
        lines += [
            "",
            "# Whether every host sees this machine's files. If not, jobs carry their folder with them.",
            f"shared_disk: {str(shared_disk).lower()}",
        ]
        if self._ssh:
            lines += ["", "# These override your ssh configuration.", "ssh:"]
            lines += [f"  {key}: {_scalar(value)}" for key, value in self._ssh.items()]
        lines += [
            "",
            "# CPUs and memory are discovered. To offer less, write a host like {name: big, cpus: 8, mem: 32G}.",
            "hosts:",
            *(f"  - {entry}" for entry in self._hosts),
        ]
        return "\n".join([*lines, *self._sharing()]) + "\n"

    def _sharing(self) -> list[str]:
        owner, group = _scalar(user_name(os.getuid())), _scalar(self._group or "GROUP")
        lines = _ACCESS.format(group=group, owner=owner, run_as=self._run_as or "submitter").splitlines()
        if self._quota:
            lines += ["roles:", f'  "*": {{max: {{{self._quota}}}}}   # at one time, for each role without an entry']
        lines.append(f"history: {self._history}   # how long an ended job is listed. `usage` counts it for ever")
        if self._group:
            return ["", *lines]
        return [
            "",
            "# To share the lab with a Unix group, remove the first # of these lines.",
            *(f"# {x}" for x in lines),
        ]


def _host_entries(hosts: Sequence[str], default_port: int | None) -> list[str]:
    destinations = [parse_destination(piece) for text in hosts for piece in hostnames.split(text)]
    ports = {(name, port or default_port) for names, _, port in destinations for name in names}
    uses = Counter(name for name, _ in ports)
    entries: list[str] = []
    listed: set[tuple[str, int | None]] = set()
    for names, user, port in destinations:
        port = port or default_port
        fresh = [name for name in names if (name, port) not in listed]
        listed.update((name, port) for name in fresh)
        # Several ports of one address, as with forwarded ports, are hosts that each need a name.
        shared = [name for name in fresh if uses[name] > 1 and port]
        entries += [_entry(Destination([f"{name}-{port}"], user, port), name) for name in shared]
        if alone := [name for name in fresh if name not in shared]:
            entries.append(_entry(Destination(alone, user, port), None))
    return entries


def _entry(host: Destination, address: str | None) -> str:
    keys = {"name": hostnames.compress(host.names), "address": address, "port": host.port, "user": host.user}
    pairs = [f"{key}: {_scalar(str(value))}" for key, value in keys.items() if value is not None]
    return "{" + ", ".join(pairs) + "}" if len(pairs) > 1 else _scalar(str(keys["name"]))


def _scalar(text: str) -> str:
    is_plain = re.fullmatch(r"[\w/][\w./-]*", text) and text.lower() != "null"
    return text if is_plain else json.dumps(text, ensure_ascii=False)
