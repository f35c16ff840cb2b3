"""SINGA's job.conf, singa.conf and scheduler.conf, as far as they matter for placing a job."""

import codecs
import re
from collections.abc import Collection
from typing import NamedTuple

from workbench.formats.text.located_values import suggest
from workbench.formats.text.prototext import Entry, only, parse_prototext, walk
from workbench.formats.text.sanitize import plain, quoted
from workbench.formats.text.textfile import MAX_TEXT_BYTES, decode_text, read_bytes
from workbench.model.errors import InputError

_LEAST = {
    "nworker_groups": 1,
    "nserver_groups": 0,
    "nworkers_per_group": 1,
    "nservers_per_group": 0,
    "nworkers_per_procs": 1,
    "nservers_per_procs": 1,
}
_CLUSTER_FIELDS = (
    *_LEAST,
    "server_worker_separate",
    "workspace",
    "sync_freq",
    "start_port",
    "share_memory",
    "poll_time",
)
_PATH_FIELD = re.compile(r"workspace|(\w+_)?path|mean_?file")
_ADDRESS = re.compile(r"(?:hdfs://)?((?:[\w.-]+|\[[0-9a-fA-F:]+\]):([0-9]{1,5}))/?", re.ASCII)


class Figures(NamedTuple):
    runtime_processes: int
    """What SINGA needs, and what is started."""
    min_cpus_per_host: int
    """The CPUs of each process."""
    gpu: list[int]
    hosts_required: int
    """This and `cpus_per_task` are what the Mesos launcher would ask for. They are only reported."""
    cpus_per_task: int

    @property
    def devices(self) -> list[int]:
        """A device may be listed for several workers, and -1 is the CPU."""
        return sorted({device for device in self.gpu if device >= 0})


class JobConf(NamedTuple):
    data: bytes
    name: str | None
    figures: Figures
    paths: list[Entry]
    """The fields that name a file or folder."""
    notes: list[str]


class SingaConf(NamedTuple):
    data: bytes
    zookeeper_host: str
    notes: list[str]


class SchedulerConf(NamedTuple):
    namenode: str | None
    notes: list[str]


def read_job_conf(path: str) -> JobConf:
    data = read_bytes(path, MAX_TEXT_BYTES)
    entries = parse_prototext(decode_text(data, path), path)
    cluster = only(entries, "cluster")
    if cluster is None:
        raise _no_cluster(entries, path)
    _refuse_capitals(entries, ("name", "gpu"))
    _refuse_capitals(cluster.block(), _CLUSTER_FIELDS)
    figures = _figures(cluster, [entry.integer(-1) for entry in entries if entry.name == "gpu"])
    notes = _unknown(cluster.block(), _CLUSTER_FIELDS, "`cluster`") + _mark_notes(data, path)
    if figures.devices != list(range(len(figures.devices))):
        notes.append(
            f"{plain(path)} names GPU {figures.devices[-1]}, but each process sees only its own "
            f"{len(figures.devices)}, numbered from 0. Number the `gpu` fields from 0."
        )
    name = only(entries, "name")
    paths = [entry for entry in walk(entries) if entry.is_string and _PATH_FIELD.fullmatch(entry.name)]
    return JobConf(data, name.text() if name else None, figures, paths, notes)


def parse_singa_conf(data: bytes, source: str) -> SingaConf:
    entries = parse_prototext(decode_text(data, source), source)
    _refuse_capitals(entries, ("zookeeper_host",))
    zookeeper = only(entries, "zookeeper_host")
    notes = _unknown(entries, ("zookeeper_host", "log_dir"), "singa.conf") + _mark_notes(data, source)
    return SingaConf(data, zookeeper.text() if zookeeper else "localhost:2181", notes)


def read_scheduler_conf(path: str) -> SchedulerConf:
    entries = parse_prototext(decode_text(read_bytes(path, MAX_TEXT_BYTES), path), path)
    notes = _unknown(entries, ("namenode", "master", "job_counter"), "scheduler.conf")
    if ignored := [f"`{name}`" for name in ("master", "job_counter") if any(each.name == name for each in entries)]:
        notes.append(f"{plain(path)}: ignoring {' and '.join(ignored)}. Workbench places the job and gives its id.")
    _refuse_capitals(entries, ("namenode",))
    namenode = only(entries, "namenode")
    if namenode is None or not namenode.text().strip():
        return SchedulerConf(None, notes)
    address = _ADDRESS.fullmatch(namenode.text().strip())
    if address is None or not 0 < int(address[2]) < 2**16:
        raise namenode.error(f'must be "HOST:PORT", not {quoted(namenode.text())}.')
    return SchedulerConf(address[1], notes)


def _refuse_capitals(entries: list[Entry], names: tuple[str, ...]) -> None:
    for entry in entries:
        if entry.name not in names and entry.name.lower() in names:
            raise entry.error(f"is not a field: SINGA minds letter case. Did you mean '{entry.name.lower()}'?")


def _no_cluster(entries: list[Entry], path: str) -> InputError:
    import difflib

    for entry in entries:
        if difflib.get_close_matches(entry.name.lower(), ["cluster"], cutoff=0.75):
            return entry.error("is not a field of job.conf. Did you mean 'cluster'?")
    return InputError(f"{plain(path)} has no `cluster` block. Is it the job's file? `cluster {{}}` means one process.")


def _figures(cluster: Entry, gpu: list[int]) -> Figures:
    stated = {name: only(cluster.block(), name) for name in _CLUSTER_FIELDS}
    counts = {name: entry.integer(least) if (entry := stated[name]) else 1 for name, least in _LEAST.items()}
    processes = [_processes(cluster, counts, kind) for kind in ("worker", "server")]
    threads = [counts["nworkers_per_procs"], counts["nservers_per_procs"]]
    separate = stated["server_worker_separate"]
    is_separate = separate is not None and separate.boolean()
    return Figures(
        runtime_processes=sum(processes) if is_separate else max(processes),
        min_cpus_per_host=sum(threads) if is_separate else max(threads),
        gpu=gpu,
        hosts_required=counts["nworker_groups"],
        cpus_per_task=counts["nworkers_per_group"],
    )


def _processes(cluster: Entry, counts: dict[str, int], kind: str) -> int:
    threads, each = counts[f"n{kind}_groups"] * counts[f"n{kind}s_per_group"], counts[f"n{kind}s_per_procs"]
    if threads % each:
        raise cluster.error(
            f"has n{kind}_groups * n{kind}s_per_group = {threads}, which does not divide into processes of "
            f"n{kind}s_per_procs = {each}. Change one of the three."
        )
    return threads // each


def _unknown(entries: list[Entry], known: Collection[str], within: str) -> list[str]:
    return [
        f"{entry.place}: {quoted(entry.name)} is not a field of {within}, and has no effect on the launch. "
        + suggest(entry.name, known)
        for entry in entries
        if entry.name not in known
    ]


def _mark_notes(data: bytes, source: str) -> list[str]:
    """SINGA gets the bytes as they are."""
    if not data.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        return []
    return [f"{plain(source)} starts with a byte order mark, which SINGA may refuse. Save it as plain UTF-8."]
