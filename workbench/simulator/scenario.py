"""Put a trace, a site and settings together, and run them."""

from collections.abc import Callable, Mapping
from functools import partial
from math import ceil

from msgspec.structs import replace

from workbench.formats.cluster.file import find_cluster
from workbench.formats.cluster.scheduling import read_scheduling
from workbench.formats.text.located_values import Node, from_python
from workbench.formats.traces.detect import read_trace
from workbench.formats.traces.haizea import HaizeaConfig, read_haizea_config
from workbench.formats.traces.site import UNCOUNTED_MB, parse_site, site_of_cluster, with_gpus, without_gpus
from workbench.formats.traces.workload import Request, Trace
from workbench.model.cluster import HostConfig, Scheduling
from workbench.model.host import Host, Inventory
from workbench.model.lease import WHOLE_GPU
from workbench.simulator.engine import Engine, Progress
from workbench.simulator.results import Result, Site, replay, summarise


class Scenario:
    """Everything but the settings, so that one reading of the files serves several runs."""

    def __init__(self, path: str, site: str | None = None, config: str | None = None, cluster: str | None = None):
        self.config = HaizeaConfig() if config is None else read_haizea_config(config)
        trace = read_trace(path)
        self.notes = [*self.config.notes, *trace.notes]
        self.hosts, source = self._choose_site(site, trace, cluster)
        self.site = Site(len(self.hosts), sum(host.cpus_milli for host in self.hosts) / 1000, source)
        self.skipped = list(trace.skipped.values())
        requests = trace.requests
        if self.config.injection_path is not None:
            injected = read_trace(self.config.injection_path)
            requests += [replace(request, id=request.id + trace.entries) for request in injected.requests]
            self.skipped += injected.skipped.values()
            self.notes += injected.notes
        self.requests = [_adjusted(request, self.config) for request in requests]
        if (hosts := with_gpus(self.hosts)) is not None and any(host.gpus for host in hosts):
            self.hosts, self.requests = hosts, [_with_gpus(request) for request in self.requests]
        if not requests:
            self.notes.append(f"{path} holds no requests to simulate.")

    def settings(self, changes: Mapping[str, object]) -> Scheduling:
        """The configuration's settings with `changes`, under the cluster file's `scheduling` keys, on top."""
        keys = {key.strip().lower().replace("-", "_"): value for key, value in changes.items()}
        return read_scheduling(from_python(keys), self.config.scheduling)

    def prepare(self, changes: Mapping[str, object]) -> Callable[[Progress | None], Result]:
        """Check the changes now, and return what runs with them."""
        return partial(self.run, self.settings(changes))

    def run(self, settings: Scheduling, progress: Progress | None = None) -> Result:
        config = self.config
        hosts = [Host(HostConfig(name=f"host{number}"), each, link="up") for number, each in enumerate(self.hosts, 1)]
        engine = Engine(hosts, settings, config.overrides, admits_reservations=config.admits_reservations)
        leases = replay(engine, self.requests, progress)
        summary = summarise(leases, self.site.cpus, sum(skipped.count for skipped in self.skipped))
        return Result(summary=summary, site=self.site, skipped=self.skipped, notes=self.notes, leases=leases)

    def _choose_site(self, site: str | None, trace: Trace, cluster: str | None) -> tuple[list[Inventory], str]:
        if site is not None:
            return Node(site, "--site").parse(parse_site), "--site"
        if trace.site is not None:
            if self.config.site not in (None, trace.site):
                self.notes.append("The trace has a site of its own, so the `resources` option was ignored.")
            return trace.site, "the trace"
        if self.config.site is not None:
            return self.config.site, "--config"
        if trace.processors:
            return [Inventory(trace.processors * 1000, UNCOUNTED_MB)], "the trace's header"
        found = find_cluster(cluster)
        source = found.path or "this machine"
        hosts = site_of_cluster(found)
        self.notes.append(f"The trace names no site, so it is taken from {source}. --site gives another.")
        return hosts, source


def _with_gpus(request: Request) -> Request:
    counters = dict(request.shape.counters)
    if "gpu" not in counters:
        return request
    others = tuple(without_gpus(counters).items())
    return replace(request, shape=replace(request.shape, gpus_milli=counters["gpu"] * WHOLE_GPU, counters=others))


def _adjusted(request: Request, config: HaizeaConfig) -> Request:
    if config.mem_mb is not None:
        request = replace(request, shape=replace(request.shape, mem_mb=config.mem_mb))
    if config.overhead_for == "all" or (config.overhead_for == "besteffort" and request.kind == "best-effort"):
        duration_s, real_s = (
            ceil(seconds * (100 + config.slowdown_percent) / 100) + config.boot_s
            for seconds in (request.duration_s, request.real_s)
        )
        request = replace(request, duration_s=duration_s, real_s=real_s)
    return request
