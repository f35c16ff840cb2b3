"""Turning SINGA's three files into a gang, and keeping HDFS as the Mesos launcher did."""

import os
import posixpath
from collections.abc import Callable, Mapping
from typing import Protocol

from msgspec.structs import replace

from workbench.client.output.follow import _exit_for
from workbench.client.output.signals import handling_interrupts
from workbench.client.singa import hdfs as hdfs_store
from workbench.client.singa.hdfs import HDFS_SINGA_CONF, Hdfs
from workbench.client.staging.manifest import Scratch
from workbench.client.staging.prepared import Submission
from workbench.client.staging.snapshot import Item, capture
from workbench.client.staging.submission import prepare_submission
from workbench.formats import singa
from workbench.formats.job.options import SINGA_OPTIONS
from workbench.formats.job.reading import read_keywords
from workbench.formats.text.sanitize import plain, quoted
from workbench.formats.text.textfile import MAX_TEXT_BYTES, read_bytes
from workbench.model.cluster import Cluster
from workbench.model.errors import InputError, Refused, WorkbenchError
from workbench.model.request import Staged
from workbench.protocol import views

Path = str | os.PathLike[str]
Progress = Callable[[int, int], None] | None

# The script is a constant: the program and its arguments arrive as "$@", which the shell does not parse.
# Rank 0 has the gang's address. Each other rank takes the one that it would reach rank 0 from; no packet is sent.
_START = (
    'host=localhost; [ -z "$WORKBENCH_RANK" ] || host=$MASTER_ADDR; '
    '[ "${WORKBENCH_RANK:-0}" = 0 ] || host=$(python3 -IS -c "import socket as s, sys; '
    "a = min(s.getaddrinfo(sys.argv[1], 9, type=s.SOCK_DGRAM)); u = s.socket(*a[:2]); u.connect(a[4]); "
    'print(u.getsockname()[0])" "$host" 2>/dev/null || uname -n); '
    'exec "$@" -singa_job "$WORKBENCH_JOB_ID" -host "$host"'
)


class JobQueue(Protocol):
    """The part of `Client` that this needs."""

    def _send(self, submission: Submission, dry_run: bool, progress: Progress) -> views.Job: ...

    def release(self, *jobs: int | str) -> list[views.Job]: ...

    def cancel(self, *jobs: int | str) -> list[views.Job]: ...


class SingaLaunch:
    """Making one reads and checks the local files, and contacts nothing."""

    def __init__(
        self,
        cluster: Cluster,
        job_conf: Path,
        scheduler_conf: Path | None,
        singa_conf: Path | None,
        program: Path,
        flags: Mapping[str, object],
    ) -> None:
        read_keywords(flags, SINGA_OPTIONS)
        self._cluster = cluster
        self._flags = {name: value for name, value in flags.items() if value is not None}
        self._program = os.fspath(program)
        if not self._program or self._program.startswith("-"):
            raise InputError(f"{quoted(self._program)} is not a program. Give its name or path.")
        self._source = os.path.expanduser(job_conf)
        self.conf = singa.read_job_conf(self._source)
        self._notes = list(self.conf.notes)
        self._namenode = None
        if scheduler_conf is not None or os.path.lexists("scheduler.conf"):
            path = "scheduler.conf" if scheduler_conf is None else os.path.expanduser(scheduler_conf)
            self._namenode, notes = singa.read_scheduler_conf(path)
            self._notes += notes
        self._given = None if singa_conf is None else _read_singa_conf(os.path.expanduser(singa_conf))

    def submit(self, client: JobQueue, dry_run: bool, progress: Progress = None) -> views.Job:
        hdfs = Hdfs(self._namenode) if self._namenode and not dry_run else None
        submission = self._prepare(self._given or self._kept_singa_conf(hdfs), dry_run, progress)
        try:
            if hdfs is None:
                job = client._send(submission, dry_run, progress)
            else:
                job = self._submit_and_upload(client, submission, hdfs, progress)
        except Refused as error:
            error.args = ("\n".join([str(error), *submission.notes]),)
            raise
        finally:
            submission.close()
        if self._given and not dry_run:
            try:
                hdfs_store.remember(self._cluster, self._given.data)
            except OSError as error:
                job.notes.append(f"singa.conf was not remembered ({error.strerror}). Give it again next time.")
        return job

    def _kept_singa_conf(self, hdfs: Hdfs | None) -> singa.SingaConf | None:
        """None only in a dry run that would have to ask HDFS."""
        if self._namenode and hdfs is None:
            self._notes.append(f"A real run reads hdfs://{self._namenode}{HDFS_SINGA_CONF}. A dry run does not.")
            return None
        if hdfs and (data := hdfs.read(HDFS_SINGA_CONF)) is not None:
            return singa.parse_singa_conf(data, hdfs.url + HDFS_SINGA_CONF)
        path = hdfs_store.remembered_path(self._cluster)
        if not os.path.exists(path):
            where = f", and {hdfs.url}{HDFS_SINGA_CONF} does not exist" if hdfs else ""
            missing = f"No singa.conf has been given for this cluster{where}. Name one with -singa_conf FILE."
            raise InputError("\n".join([missing, *self._notes]))
        if hdfs:
            self._notes.append(f"{hdfs.url}{HDFS_SINGA_CONF} does not exist. Using the last singa.conf given.")
        return _read_singa_conf(path)

    def _prepare(self, singa_conf: singa.SingaConf | None, dry_run: bool, progress: Progress) -> Submission:
        figures, flags, program = self.conf.figures, dict(self._flags), self._program
        if "/" in program and not os.path.isabs(program) and os.path.isfile(program):
            stage = flags.get("stage", [])
            flags["stage"] = [*(stage if isinstance(stage, list | tuple) else [stage]), program]
            if os.path.normpath(program).startswith("../"):
                program = "./" + os.path.basename(program)
        flags |= {"nodes": figures.runtime_processes, "cpus": figures.min_cpus_per_host, "no_defaults": True}
        flags |= {"gpus": len(figures.devices)} if figures.devices else {}
        flags.setdefault("name", plain(self.conf.name or "").strip()[:60] or "singa")
        cluster = self._cluster
        submission = prepare_submission(
            ["sh"],
            None,
            flags,
            shared_disk=cluster.shared_disk,
            state_dir=cluster.state_dir,
            dry_run=dry_run,
            progress=progress,
        )
        files = {"job.conf": self.conf.data} | ({"singa.conf": singa_conf.data} if singa_conf else {})
        submission = _with_bytes(submission, files)
        command = ("/bin/sh", "-c", _START, "singa", program, "-conf", "./job.conf", "-singa_conf", "./singa.conf")
        notes = [
            *self._notes,
            *self._singa_conf_notes(singa_conf),
            *submission.notes,
            *self._path_notes(submission.items),
        ]
        return submission._replace(request=replace(submission.request, command=command), notes=[self._needs(), *notes])

    def _needs(self) -> str:
        figures = self.conf.figures
        processes, cpus, gpus = figures.runtime_processes, figures.min_cpus_per_host, len(figures.devices)
        each = f"{cpus} CPU{'s' * (cpus > 1)}" + f" and {gpus} GPU{'s' * (gpus > 1)}" * (gpus > 0)
        if processes == 1:
            return f"SINGA needs 1 process, with {each}."
        return f"SINGA needs {processes} processes, each with {each}" + (
            "." if self._flags.get("pack") else " on a host of its own. --pack lets them share hosts."
        )

    def _singa_conf_notes(self, conf: singa.SingaConf | None) -> list[str]:
        if conf is None:
            return []
        is_remote = any(host.transport != "local" for host in self._cluster.hosts)
        is_loopback = conf.zookeeper_host.strip().lower().startswith(("localhost", "127."))
        if not (is_remote and is_loopback and self.conf.figures.runtime_processes > 1):
            return conf.notes
        return [
            *conf.notes,
            f"zookeeper_host is {quoted(conf.zookeeper_host)}, which is another machine on each host. "
            "Unless those form one ensemble, name one that all hosts reach in singa.conf.",
        ]

    def _path_notes(self, staged: Mapping[str, Item]) -> list[str]:
        paths = dict.fromkeys(posixpath.normpath(each.text()) for each in self.conf.paths if "://" not in each.text())
        missing = [path for path in paths if path != "." and not path.startswith("/") and path not in staged]
        if not missing:
            return []
        return [
            f"{plain(self._source)} names relative paths that are not staged: {', '.join(map(plain, missing))}. "
            "Add them with --stage, or use absolute paths that every host has."
        ]

    def _submit_and_upload(self, client: JobQueue, submission: Submission, hdfs: Hdfs, progress: Progress) -> views.Job:
        """The job's file is named after its id, so the job waits, held, until the file is there."""
        request = submission.request
        is_booking = request.now or request.at is not None or request.deadline is not None  # These cannot be held.
        # A hold that the user or the policy wants is not ours to release.
        holds = not is_booking and client._send(submission, True, None).state != "held"
        held = submission._replace(request=replace(request, hold=True))
        job = client._send(held if holds else submission, False, progress)
        assert job.id is not None
        files = {f"/singa/{job.id}/job.conf": self.conf.data}
        try:
            with handling_interrupts(_leave):
                hdfs.write(files | ({HDFS_SINGA_CONF: self._given.data} if self._given else {}))
                return replace(client.release(job.id)[0], notes=job.notes) if holds and job.state == "held" else job
        except BaseException as error:
            try:
                client.cancel(job.id)
                fate = f"Job {job.id} was cancelled."
            except WorkbenchError:
                fate = f"Job {job.id} could not be cancelled. Try `workbench cancel {job.id}`."
            if isinstance(error, WorkbenchError):
                error.args = (f"{error}\n{fate}",)
            raise


def _leave(signal_number: int, _frame: object) -> None:
    raise _exit_for(signal_number)


def _read_singa_conf(path: str) -> singa.SingaConf:
    return singa.parse_singa_conf(read_bytes(path, MAX_TEXT_BYTES), path)


def _with_bytes(submission: Submission, files: Mapping[str, bytes]) -> Submission:
    """Stage the very bytes that were checked. They take the place of namesakes in a staged folder."""
    staged, items, scratch = submission.request.staged, dict(submission.items), submission.scratch or Scratch()
    folder = scratch.new_folder()
    for name, data in files.items():
        if name in items and items[name].kind == "folder":
            raise InputError(f"A staged folder is called {name}, which is the name of SINGA's file. Rename it.")
        with open(f"{folder}/{name}", "wb") as file:
            items[name] = Item(file.name, "file", 0o644, file.write(data))
    contents, sizes = capture(items), [item.size for item in items.values() if item.kind == "file"]
    staged = Staged(contents[-1].hash, len(sizes), sum(sizes), (*(staged.sources if staged else ()), *files))
    request = replace(submission.request, staged=staged)
    return submission._replace(request=request, contents=contents, scratch=scratch, items=items)
