"""`sinfo`, and the nodes that it and `scontrol` show."""

import math
import re
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from workbench.protocol import calls, views
from workbench.protocol.slurm import SlurmPartition
from workbench.slurm_commands import columns, spelling
from workbench.slurm_commands.columns import Field
from workbench.slurm_commands.invocation import Invocation, Options

_OPTIONS = (
    "a:all d:dead e:exact o:format= O:Format= hide R:list-reasons local l:long M:clusters+ noconvert N:Node n:nodes= "
    "h:noheader p:partition+ r:responding S:sort= t:states+ s:summarize"
)
_LAYOUTS = {
    (): "%9P %.5a %.10l %.6D %.6t %N",
    ("long",): "%9P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N",
    ("summarize",): "%9P %.5a %.10l %.16F %N",
    ("Node",): "%#N %.6D %.#P %6t",
    ("Node", "long"): "%#N %.6D %.#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E",
    ("list-reasons",): "%20E %9u %19H %N",
    ("list-reasons", "long"): "%20E %12U %19H %6t %N",
}
_SHORT_STATES = {"allocated": "alloc", "mixed": "mix", "draining": "drng", "drained": "drain", "unknown*": "unk*"}


class Node(NamedTuple):
    host: views.Host
    partitions: list[str]

    @property
    def cpus(self) -> int:
        return math.ceil(self.host.cpus or 0)

    @property
    def is_responding(self) -> bool:
        return self.host.state not in ("connecting", "unreachable")

    @property
    def taken(self) -> views.Resources:
        host = self.host
        if not self.is_responding:
            return views.Resources()
        cpus, gpus = self.cpus - int(host.free.cpus), (host.gpus or 0) - int(host.free.gpus)
        return views.Resources(cpus=cpus, mem_mb=(host.mem_mb or 0) - host.free.mem_mb, gpus=gpus)

    @property
    def state(self) -> str:
        if self.host.state != "up":
            return {"connecting": "unknown*", "unreachable": "down*"}.get(self.host.state, self.host.state)
        return "idle" if not self.taken.cpus else "allocated" if self.taken.cpus >= self.cpus else "mixed"

    @property
    def free_mem_mb(self) -> int | str:
        used_mb = self.host.used_mem_mb
        return "N/A" if used_mb is None else max(0, (self.host.mem_mb or 0) - used_mb)

    @property
    def load(self) -> str:
        return "N/A" if self.host.used_cpus is None else f"{self.host.used_cpus:.2f}"

    @property
    def features(self) -> str:
        """The words of `--constraint` that the cluster file gives as such."""
        return ",".join(re.findall(r"[^,\s]+", self.host.attributes.get("features", ""))) or "(null)"

    def gres(self, count: float | None) -> str:
        """With a type that `--gres` takes."""
        words = re.findall("[a-z0-9]+", self.host.attributes.get("gpu_model", "").lower())
        words = [word for word in words if word not in ("nvidia", "geforce", "tesla")]
        kind = "_".join(words[: next((at + 1 for at, word in enumerate(words) if re.search("[0-9]", word)), None)])
        return ":".join(filter(None, ["gpu", kind, str(count)])) if self.host.gpus else "(null)"


def nodes_of(run: Invocation) -> list[Node]:
    """The login node of a Slurm partition is no place to run."""
    hosts = [host for host in run.call(calls.Hosts()) if host.attributes.get("kind") != "login node"]
    members = [(each.name, set(each.hosts)) for each in run.site.partitions]
    return [
        Node(host, [name for name, own in members if host.name in own or name in host.partitions]) for host in hosts
    ]


class Line(NamedTuple):
    partition: SlurmPartition
    nodes: list[Node]

    def least(self, value: Callable[[Node], float | None]) -> str:
        """With a + if they differ."""
        values = {value(node) or 0 for node in self.nodes} or {0}
        return f"{min(values)}{'+' * (len(values) > 1)}"

    def between(self, value: Callable[[Node], int | str]) -> str:
        values = sorted({value(node) for node in self.nodes} - {"N/A"}, key=float) or ["N/A"]
        return "-".join(map(str, dict.fromkeys([values[0], values[-1]])))

    def first(self, value: Callable[[Node], str], without: str = "n/a") -> str:
        return value(self.nodes[0]) if self.nodes else without

    def node_counts(self) -> list[int]:
        busy = sum(node.state in ("allocated", "mixed", "draining") for node in self.nodes)
        idle = sum(node.state == "idle" for node in self.nodes)
        return [busy, idle, len(self.nodes) - busy - idle, len(self.nodes)]

    def cpu_counts(self) -> list[int]:
        busy, total = sum(int(node.taken.cpus) for node in self.nodes), sum(node.cpus for node in self.nodes)
        idle = sum(int(node.host.free.cpus) for node in self.nodes if node.host.state == "up")
        return [busy, idle, total - busy - idle, total]


def _slashed(counts: list[int]) -> str:
    return "/".join(map(str, counts))


def _short_state(node: Node) -> str:
    return _SHORT_STATES.get(node.state, node.state)


_SUMMED = ("NODES", "NODES(A/I)", "NODES(A/I/O/T)", "CPUS(A/I/O/T)", "NODELIST")
_RANGED = ("CPUS", "MEMORY", "CORES", "S:C:T", "FREE_MEM", "CPU_LOAD")
"""Nodes that differ in these share a line, unless it is to be exact."""
FIELDS: list[Field[Line]] = [
    Field("a", "available", "AVAIL", lambda _: "up"),
    Field("b", "features_act", "ACTIVE_FEATURES", lambda line: line.first(lambda node: node.features)),
    Field("c", "cpus", "CPUS", lambda line: line.least(lambda node: node.cpus)),
    Field("d", "disk", "TMP_DISK", lambda _: 0),
    Field("e", "freemem", "FREE_MEM", lambda line: line.between(lambda node: node.free_mem_mb)),
    Field("f", "features", "AVAIL_FEATURES", lambda line: line.first(lambda node: node.features)),
    Field("g", "groups", "GROUPS", lambda _: "all"),
    Field("h", "oversubscribe", "OVERSUBSCRIBE", lambda _: "NO"),
    Field("l", "time", "TIMELIMIT", lambda line: spelling.short_span(line.partition.max_time_s, "infinite")),
    Field("m", "memory", "MEMORY", lambda line: line.least(lambda node: node.host.mem_mb)),
    Field("n", "nodehost", "HOSTNAMES", lambda line: line.first(lambda node: node.host.name)),
    Field("o", "nodeaddr", "NODE_ADDR", lambda line: line.first(lambda node: node.host.name)),
    Field("r", "root", "ROOT", lambda _: "no"),
    Field("s", "size", "JOB_SIZE", lambda _: "1-infinite"),
    Field("t", "statecompact", "STATE", lambda line: line.first(_short_state)),
    Field("u", "user", "USER", lambda _: "Unknown"),
    Field("w", "weight", "WEIGHT", lambda _: 1),
    Field("z", "socketcorethread", "S:C:T", lambda line: f"1:{line.least(lambda node: node.cpus)}:1"),
    Field("A", "nodeai", "NODES(A/I)", lambda line: _slashed(line.node_counts()[:2])),
    Field("C", "cpusstate", "CPUS(A/I/O/T)", lambda line: _slashed(line.cpu_counts())),
    Field("D", "nodes", "NODES", lambda line: len(line.nodes)),
    Field("E", "reason", "REASON", lambda line: line.first(lambda node: node.host.reason or "none", "none")),
    Field("F", "nodeaiot", "NODES(A/I/O/T)", lambda line: _slashed(line.node_counts())),
    Field("G", "gres", "GRES", lambda line: line.first(lambda node: node.gres(node.host.gpus), "(null)")),
    Field("H", "timestamp", "TIMESTAMP", lambda _: "Unknown"),
    Field("L", "defaulttime", "DEFAULTTIME", lambda line: spelling.short_span(line.partition.default_time_s, "n/a")),
    Field("N", "nodelist", "NODELIST", lambda line: spelling.host_list(node.host.name for node in line.nodes)),
    Field("O", "cpusload", "CPU_LOAD", lambda line: line.between(lambda node: node.load)),
    Field("P", "partition", "PARTITION", lambda line: line.partition.name + "*" * line.partition.default),
    Field("R", "partitionname", "PARTITION", lambda line: line.partition.name),
    Field("T", "statelong state", "STATE", lambda line: line.first(lambda node: node.state)),
    Field("U", "userlong", "USER", lambda _: "Unknown"),
    Field("X", "sockets", "SOCKETS", lambda _: 1),
    Field("Y", "cores", "CORES", lambda line: line.least(lambda node: node.cpus)),
    Field("Z", "threads", "THREADS", lambda _: 1),
    Field("", "allocmem", "ALLOCMEM", lambda line: line.first(lambda node: str(node.taken.mem_mb))),
    Field("", "gresused", "GRES_USED", lambda line: line.first(lambda node: node.gres(node.taken.gpus), "(null)")),
]


def sinfo(run: Invocation, words: Sequence[str]) -> int:
    options, _ = run.read_options(words, _OPTIONS, "SINFO_FORMAT:format SINFO_PARTITION:partition SINFO_SORT:sort")
    default = _LAYOUTS[max((modes for modes in _LAYOUTS if options.keys() >= set(modes)), key=len)]
    nodes, wanted = _chosen(run, options), options.items_of("partition")
    partitions = [each for each in run.site.partitions if each.name in wanted or not wanted]
    widest = max([9, *(len(each.name) + each.default for each in partitions)])
    fields = [*FIELDS, Field[Line]("V", "cluster", "CLUSTER", lambda _: run.site.name)]
    layout = columns.read_layout(run, options, default.replace("%9P", f"%{widest}P"), fields, "node")
    unkeyed = _SUMMED + (() if "exact" in options else _RANGED)
    keys = [column.field.value for column in layout.columns if column.field.header not in unkeyed]
    lines: dict[object, Line] = {}
    listed: set[tuple[object, str]] = set()
    for partition in partitions:
        for node in (each for each in nodes if partition.name in each.partitions):
            alone = Line(partition, [node])
            key = (partition.name, node.host.name) if "Node" in options else tuple(value(alone) for value in keys)
            if (key, node.host.name) not in listed:
                listed.add((key, node.host.name))
                lines.setdefault(key, Line(partition, [])).nodes.append(node)
    found = list(lines.values())
    order = options.get("sort", "N" * ("Node" in options)).replace("#P", "")
    columns.sort(run, found, order, {field.letter: _natural(field.value) for field in fields})
    if "long" in options and "noheader" not in options:
        run.print(time.strftime("%a %b %d %H:%M:%S %Y"))
    layout.print(run, found, header="noheader" not in options)
    return 0


def _natural(value: Callable[[Line], object]) -> Callable[[Line], str]:
    return lambda line: re.sub("[0-9]+", lambda digits: digits[0].zfill(20), str(value(line)))


def _chosen(run: Invocation, options: Options) -> list[Node]:
    named, states = run.hosts(options, "nodes"), {word.lower() for word in options.items_of("states")} - {"all"}
    known = {"idle", "down", "unknown", "unk", *_SHORT_STATES, *_SHORT_STATES.values(), "maint", "resv", "comp", "fail"}
    if unknown := states - known:
        raise run.error(f"Invalid node state specified: {min(unknown)}")
    if "list-reasons" in options and not states:
        states = {"down", "drain"}
    states |= {"draining"} if "drain" in states else set()
    states |= {"mixed"} if states & {"alloc", "allocated"} else set()
    return [
        node
        for node in nodes_of(run)
        if (not named or node.host.name in named)
        and (not states or states & {node.state.rstrip("*"), _short_state(node).rstrip("*")})
        and ("dead" if node.is_responding else "responding") not in options
    ]
