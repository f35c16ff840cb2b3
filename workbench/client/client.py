"""The public Python API, and the only way into the controller. What a method needs is imported when it is called."""

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, cast, overload

from msgspec.structs import replace

from workbench.client.connection.connection import Connection, new_token, start_controller
from workbench.formats.cluster.outline import find_outline
from workbench.formats.text.located_values import Node, from_python, positive
from workbench.formats.text.lua import text_and_source
from workbench.model.errors import InputError, Refused, Unavailable, WorkbenchError
from workbench.model.request import INDEX_LOGINS
from workbench.model.wording import no_such
from workbench.protocol import calls, signposts, views
from workbench.protocol.frames import CHUNK_BYTES
from workbench.version import __version__

if TYPE_CHECKING:
    import pathlib

    from workbench.client.filters import Filters, Words
    from workbench.client.futures.executor import Executor
    from workbench.client.output.batch_output import OutputFiles
    from workbench.client.output.forward import Forward
    from workbench.client.periods import Bound
    from workbench.client.staging.prepared import Submission
    from workbench.client.subscription import Duration, Subscription
    from workbench.formats.job.options import JobFlags, ReservationFlags
    from workbench.simulator.history import History
    from workbench.simulator.results import Result as Simulation

T = TypeVar("T")
Row = TypeVar("Row", views.Lease, views.Job, views.Task)
Path = str | os.PathLike[str]
Target = int | str
"""A job id, or a task as `JOB.INDEX`."""
Progress = Callable[[int, int], None]
"""Called with the bytes done and the bytes in all."""
Note = Callable[[str], None]
"""Called with what the command line would say on standard error."""
Approval = bool | Callable[[views.HostKey], bool]
"""Whether to trust unknown host keys, or a function that decides for each."""

PAGE_ROWS = 1000
LONG_POLL_S = 30.0


class Client:
    """A method for each command, with its flags as keywords. Safe to share between threads.

    `cluster` is a cluster file, found as the command line finds it if left out. The controller starts on the first
    call, unless `start` is false. Failures raise a `WorkbenchError`.

    With `connect` or $WORKBENCH_CONNECT, as `[USER@]HOST[:PORT]`, it logs in there at once with the system's `ssh`, and
    `cluster` is a file on that machine. `connect=""` means this machine, whatever the variable says.
    """

    def __init__(
        self,
        cluster: Path | None = None,
        *,
        start: bool = True,
        connect: str | None = None,
        remote_program: str | None = None,
        ssh_options: str | None = None,
    ) -> None:
        file, tunnel = None if cluster is None else os.fspath(cluster), None
        if connect := os.environ.get("WORKBENCH_CONNECT") if connect is None else connect:
            from workbench.client.connection.ssh_target import read_destination
            from workbench.client.connection.tunnel import Tunnel

            tunnel = Tunnel(read_destination(connect, remote_program, ssh_options), file)
        self._cluster, warning = signposts.locate(file) if tunnel is None else (tunnel.cluster(), tunnel.warning)
        self.warnings = [warning] if warning else []
        """About the cluster file. They are also said on standard error."""
        if warning:
            signposts.warn_once(warning)
        self._connection = Connection(self._cluster, start, tunnel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End this client's connections. Jobs and the controller go on."""
        self._connection.close()
        if self._connection.tunnel is not None:
            self._connection.tunnel.close()

    # Jobs

    def submit(
        self,
        command: Sequence[str] | str | None = None,
        *,
        file: Path | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
        **flags: Unpack["JobFlags"],
    ) -> views.Job:
        """Queue a job. `command` is a list of words, or a string for the shell. `flags` override the job `file`."""
        from workbench.client.staging.submission import prepare_submission

        shared_disk, state_dir = self._cluster.shared_disk, self._cluster.state_dir
        submission = prepare_submission(
            command, file, flags, shared_disk=shared_disk, state_dir=state_dir, dry_run=dry_run, progress=progress
        )
        with closing(submission):
            return self._send(submission, dry_run, progress)

    def sbatch(self, script: Path | None = None, *args: str, dry_run: bool = False, **options: Any) -> views.Job:
        """Queue a Slurm batch script with its arguments. `options` are sbatch's, as in `job_name="fit", hold=True`."""
        from workbench.client.staging.submission import prepare_batch
        from workbench.formats.slurm.sbatch import keyword_options

        path = None if script is None else os.path.expanduser(script)
        submission = prepare_batch(path, list(map(str, args)), keyword_options(options), self._cluster)
        job = self._send(submission, dry_run or "test-only" in submission.switches, None)
        if "wait" in submission.switches and job.id is not None:
            return replace(self._wait_for_batch(job), notes=job.notes)
        return job

    def _wait_for_batch(self, job: views.Job) -> views.Job:
        """An array may consist of several jobs. The first that did not succeed then stands for them."""
        assert job.id is not None
        ended = [self.wait(each) for each in range(int(job.slurm.get("array_first", job.id)), job.id + 1)]
        return next((each for each in ended if each.state != "succeeded"), ended[-1])

    def singa(
        self,
        job_conf: Path,
        *,
        scheduler_conf: Path | None = None,
        singa_conf: Path | None = None,
        program: Path = "singa",
        dry_run: bool = False,
        **flags: Unpack["JobFlags"],
    ) -> views.Job:
        """Run a SINGA job as `run` does, and return it ended. `flags` are `submit`'s, but for what job.conf decides."""
        from workbench.client.output.follow import follow_job
        from workbench.client.singa.launch import SingaLaunch

        launch = SingaLaunch(self._cluster, job_conf, scheduler_conf, singa_conf, program, flags)
        return follow_job(self, launch.submit(self, dry_run))

    def run(
        self,
        command: Sequence[str] | str | None = None,
        *,
        file: Path | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
        **flags: Unpack["JobFlags"],
    ) -> views.Job:
        """Submit, copy the output to this process's, collect, and return the ended job. Ctrl-C cancels it."""
        from workbench.client.output.follow import follow_job

        return follow_job(self, self.submit(command, file=file, dry_run=dry_run, progress=progress, **flags))

    def shell(
        self,
        command: Sequence[str] | str | None = None,
        *,
        keep: bool = False,
        job: Target | None = None,
        patience: float | str | None = None,
        **flags: Unpack["JobFlags"],
    ) -> int:
        """Run a login shell, or `command`, as a job on this process's terminal or pipes. Return its exit status.

        Its host ends it after `patience`, by default 30 seconds, without word from this process, unless `keep` is set.
        With `job` it runs inside that running task, and takes no flag but `env`.
        """
        from workbench.client.output.shell import Shell, enter, read_guest_env, read_patience
        from workbench.client.output.status_line import StatusLine
        from workbench.client.staging.submission import prepare_shell

        patience_s = read_patience(patience)
        if job is not None:
            env = read_guest_env({**flags, "keep": keep or None})
            return enter(self._connection, str(job), command, env, patience_s)
        with closing(prepare_shell(command, flags, self._cluster, keep=keep)) as submission:
            made = self._send(submission, False, None)
        for note in made.notes:
            StatusLine().say(note)
        return Shell(self._connection, made, patience_s, is_new=True, has_command=bool(command)).run()

    def attach(self, job: int) -> int:
        """Go back to a kept shell, or follow any other job as `run` does. Return its exit status, or 0 on detaching.

        Ctrl-C leaves the job running.
        """
        from workbench.client.output.shell import attach

        return attach(self, self._connection, self.show(job))

    def forward(
        self,
        job: Target,
        port: int | str | None = None,
        *,
        timeout: float | str | None = None,
        note: Note | None = None,
    ) -> "Forward":
        """Forward a loopback port here to `[LOCAL:]PORT` of a task or a service, until the result is closed.

        It returns once the task listens, or raises `Refused` after `timeout`. The result has `url` and `port`.
        """
        from workbench.client.output.forward import open_forward

        return open_forward(self._connection, str(job).strip(), port, timeout, note or (lambda _: None))

    def ssh_config(self) -> str:
        """Lines for ssh's configuration, after which `ssh JOB.workbench` lands inside that job. It makes their key."""
        from workbench.client.output.ssh_access import ssh_config

        return ssh_config(self._connection, self._cluster.path)

    def _ssh_proxy(self, name: str, account: str, keys: Path, *, check: bool) -> int:
        from workbench.client.output.ssh_access import runs_as, serve_proxy

        if check:
            return 0 if runs_as(self._connection, name, account) else 1
        return serve_proxy(self._connection, name, account, keys)

    @contextmanager
    def _forwarding(self, job: views.Job, note: Note) -> Iterator[None]:
        from workbench.client.output.forward import forwarding

        with forwarding(self._connection, job, note):
            yield

    def executor(self, *, python: str | None = None, **flags: Unpack["JobFlags"]) -> "Executor":
        """A `concurrent.futures.Executor` whose calls run as tasks with these flags, by the hosts' program `python`."""
        from workbench.client.futures.executor import Executor

        return Executor(self._connection, self.submit, self._cluster.shared_disk, python, flags)

    def wait(self, job: int, *, timeout: float | str | None = None) -> views.Job:
        """Return the job once it has ended, however it did. Raises `TimeoutError` if `timeout` passes first."""
        from workbench.formats.text.units import parse_duration

        timeout_s = parse_duration(timeout) if isinstance(timeout, str) else timeout
        if not isinstance(timeout_s, int | float | None) or math.isnan(timeout_s or 0):
            raise InputError("`timeout` is a number of seconds, or a duration such as '90s'.")
        deadline = time.monotonic() + (float("inf") if timeout_s is None else timeout_s)
        while True:
            found = self._call(calls.Show(job, max(0, min(LONG_POLL_S, deadline - time.monotonic()))))
            if found.state in views.ENDED_STATES and not found.returning_output:
                if self._writes_output:
                    self._output_files(found).fetch(found.notes.append)
                return found
            if time.monotonic() >= deadline:
                raise TimeoutError(f"Job {job} is still {'returning its output' if found.ended_at else found.state}.")

    def cancel(
        self, *jobs: Target, user: "Words" = None, state: "Words" = None, name: str | None = None
    ) -> list[views.Job]:
        """Stop jobs or tasks. Name them, or give `user` for all of theirs, which `state` and `name` narrow."""
        if user is None and state is None and name is None:
            return self._call(calls.Cancel(_targets(jobs, "cancel")))
        if jobs or not user:
            raise InputError("Name the jobs to cancel, or give --user. --state and --name go with --user.")
        found = [str(job.id) for job in self.iter_jobs(user=user, state=state, name=name) if job.ended_at is None]
        return self._call(calls.Cancel(found)) if found else []

    def hold(self, *jobs: Target) -> list[views.Job]:
        """Keep the tasks that have not started from starting."""
        return self._call(calls.Hold(_targets(jobs, "hold")))

    def release(self, *jobs: Target) -> list[views.Job]:
        """Let held tasks start."""
        return self._call(calls.Release(_targets(jobs, "release")))

    def retry(self, *jobs: Target) -> list[views.Job]:
        """Queue again the tasks that failed, timed out or were cancelled. Secrets are read from this environment."""
        ids = {int(word) for job in jobs if (word := str(job).strip().partition(".")[0]).isdecimal() and len(word) < 19}
        from workbench.client.staging.rerun import stale_files_note

        options = {job: self.show(job).options for job in ids}
        names = {name for each in options.values() for name in each.get("secret", ())}
        secrets = {name: os.environ[name] for name in names if name in os.environ}
        logins = {}
        if projects := {job: each["deps"] for job, each in options.items() if INDEX_LOGINS in each.get("secret", ())}:
            from workbench.client.staging.environment import logins_for

            logins = {str(job): logins_for(project) for job, project in projects.items()}
        retried = self._call(calls.Retry(_targets(jobs, "retry"), secrets, logins))
        for job in retried:
            if job.id is not None and job.snapshot is not None:
                with suppress(WorkbenchError):  # The retry has happened, whatever can be told of the folder.
                    job.notes += stale_files_note(self._call(calls.PastJob(job.id)), self._cluster)
        return retried

    def rerun(
        self,
        job: int,
        command: Sequence[str] | str | None = None,
        *,
        failed: bool = False,
        restage: bool = False,
        dry_run: bool = False,
        progress: Progress | None = None,
        **flags: Unpack["JobFlags"],
    ) -> views.Job:
        """Queue a new job with an old one's request and files. `command` and `flags` replace the old ones.

        `failed` takes only the tasks that did not succeed, and `restage` takes today's files.
        """
        from workbench.client.staging.rerun import prepare_rerun

        past = self._call(calls.PastJob(job))
        submission = prepare_rerun(
            past, command, flags, self._cluster, failed=failed, restage=restage, dry_run=dry_run, progress=progress
        )
        with closing(submission):
            return self._send(submission, dry_run, progress)

    def modify(self, *jobs: Target, **flags: Unpack["JobFlags"]) -> list[views.Job]:
        """Change waiting jobs, or a running job's time limit and labels. An empty string clears a field."""
        from workbench.formats.job.reading import read_changes

        return self._call(calls.Modify(_targets(jobs, "modify"), read_changes(flags)))

    def launch(self, job: int, *, on: str | Sequence[str]) -> views.Job:
        """Start a held or waiting job on these hosts now. Raises `Refused` with the reason if it cannot."""
        from workbench.formats.text.hostnames import expand

        hosts = expand(on if isinstance(on, str) else ",".join(on))
        return self._call(calls.Launch(job, hosts))

    def collect(
        self,
        job: Target,
        dir: Path = ".",
        *,
        collect: Sequence[str] = (),
        progress: Progress | None = None,
        note: Note | None = None,
        follow: bool = False,
    ) -> list[str]:
        """Copy results into `dir` and return their paths. The patterns in `collect` replace the job's own.

        With `follow`, it keeps the copy current until the job has ended.
        """
        from workbench.client.output.results import Collector

        collector = Collector(self._connection, str(job), os.fspath(dir), collect, progress, note)
        if follow:
            collector.follow()
        owed = self._output_files(collector.job).fetch(note or (lambda _: None), os.fspath(dir))
        return owed + collector.collect(spared=owed)

    def files(self, job: Target, path: str = ".", *, note: Note | None = None) -> list[views.TaskFile]:
        """The files under a folder or a pattern, where each task runs or ran. `note` hears of silent hosts."""
        from workbench.client.output.results import list_files

        return list_files(self._connection, str(job), os.fspath(path), note or (lambda _: None))

    # Looking

    def hosts(self) -> list[views.Host]:
        """Every host, with its state and what is free on it."""
        return self._call(calls.Hosts())

    def offers(self, *, all: bool = False) -> list[views.Offer]:
        """What is free now and the last 50 decisions, or with `all` the last 500."""
        return self._call(calls.Offers(all))

    def leases(self, *, all: bool = False, **filters: Unpack["Filters"]) -> list[views.Lease]:
        """The leases that are live or ended lately. `filters` are user, mine, state, name and host."""
        return list(self.iter_leases(all=all, **filters))

    def jobs(self, *, all: bool = False, **filters: Unpack["Filters"]) -> list[views.Job]:
        """The jobs that are live or ended lately, or with `all` every one. `filters` are as for `leases`."""
        return list(self.iter_jobs(all=all, **filters))

    def tasks(self, job: int | None = None, *, all: bool = False, **filters: Unpack["Filters"]) -> list[views.Task]:
        """The tasks of one job, or of the jobs that `jobs` lists. `filters` are as for `leases`."""
        return list(self.iter_tasks(job, all=all, **filters))

    def iter_leases(self, *, all: bool = False, **filters: Unpack["Filters"]) -> Iterator[views.Lease]:
        """As `leases`, with only a page of rows in memory at a time."""
        from workbench.client.filters import LEASE_STATES, read_filters

        return self._pages(calls.Leases(all=all, only=read_filters(filters, LEASE_STATES)))

    def iter_jobs(self, *, all: bool = False, **filters: Unpack["Filters"]) -> Iterator[views.Job]:
        """As `jobs`, with only a page of rows in memory at a time."""
        from workbench.client.filters import JOB_STATES, read_filters

        return self._pages(calls.Jobs(all=all, only=read_filters(filters, JOB_STATES)))

    def iter_tasks(
        self, job: int | None = None, *, all: bool = False, **filters: Unpack["Filters"]
    ) -> Iterator[views.Task]:
        """As `tasks`, with only a page of rows in memory at a time."""
        from workbench.client.filters import JOB_STATES, read_filters

        return self._pages(calls.Tasks(job, all=all, only=read_filters(filters, JOB_STATES)))

    def show(self, job: int) -> views.Job:
        """One job, with its request, state and reason."""
        found = self._call(calls.Show(job))
        if self._writes_output and found.state in views.ENDED_STATES:
            found.returning_output |= self._output_files(found).are_owed()
        return found

    def results(self, job: int, *, sort: str | None = None) -> list[views.Result]:
        """Each task's parameters and last metrics. `sort` names one of either; `-loss` puts the highest first."""
        from workbench.client.output.result_table import fetch_results, sort_results

        rows = list(fetch_results(self._connection, job))
        return rows if sort is None else sort_results(rows, sort)

    def metric_history(self, *tasks: Target, keys: Iterable[str] = ()) -> list[views.MetricHistory]:
        """The curves of these tasks, such as `"12.3"`, thinned for plotting. `keys` chooses among the metrics."""
        ids, wanted = list(map(str, tasks)), frozenset([keys] if isinstance(keys, str) else keys)
        pages = (self._call(calls.MetricHistory(ids[first : first + 100], wanted)) for first in range(0, len(ids), 100))
        return [history for page in pages for history in page]

    def why(self, job: int) -> views.Why:
        """What keeps a job from running, and when it should start."""
        return self._call(calls.Why(job))

    def usage(self, *, by: str = "user", since: "Bound" = None, until: "Bound" = None) -> list[views.Usage]:
        """Hours held and left idle, jobs and waits by `user`, `role`, `host` or `gpu-model`, and what is held now."""
        from workbench.client.periods import read_period

        if by not in ("user", "role", "host", "gpu-model"):
            raise InputError(f"Usage is reported by user or by role, host or gpu-model, not by {by!r}.")
        return self._call(calls.Usage(cast(Any, by), *read_period(since, until)))

    def gpus(self) -> list[views.Gpu]:
        """Every GPU, with its holders, its load over the last hour, and the time that it has been idle."""
        return self._call(calls.Gpus())

    def attention(self) -> list[views.Concern]:
        """What an operator should look at, the gravest first."""
        return self._call(calls.Attention())

    def samples(self, job: Target) -> list[views.Sample]:
        """A task's use of CPUs, memory and GPUs over its latest attempt, in up to 120 points."""
        return self._call(calls.Samples(str(job)))

    def activity(self, *targets: Target) -> list[views.Activity]:
        """What up to 200 jobs or tasks use now, and for the first 20 jobs that wait, when they may start."""
        return self._call(calls.Activity(list(map(str, targets))))

    def metrics(self) -> str:
        """The lab's figures in Prometheus's text format."""
        from workbench.client.filters import LIVE_STATES
        from workbench.client.metrics import Figures

        return Figures(self.status(), self.hosts(), self.gpus(), self.usage(), self.jobs(state=LIVE_STATES)).text()

    def events(self, *, follow: bool = False, job: int | None = None, limit: int = 100) -> Iterator[views.Event]:
        """The last `limit` events, oldest first, and with `follow` each one after them."""
        batch = self._call(calls.Events(job, limit))
        last = batch[-1].id if batch else 0
        yield from batch
        while follow:
            batch = self._call(calls.Events(job, PAGE_ROWS, last, LONG_POLL_S))
            last = batch[-1].id if batch else last
            yield from batch

    def changes(
        self,
        cursor: str | None = None,
        *,
        kinds: Iterable[str] = ("hosts", "jobs"),
        tasks_of: int | None = None,
        timeout: float = LONG_POLL_S,
    ) -> views.Changes:
        """Wait for rows to change after `cursor`; without one, return them all at once.

        `kinds` holds any of hosts, jobs, leases, offers and events. Start without a cursor when you change it.
        """
        return self._call(calls.Changes(cast(frozenset[calls.RowKind], frozenset(kinds)), cursor, tasks_of, timeout))

    def logs(
        self,
        job: Target,
        *,
        follow: bool = False,
        stderr: bool = False,
        attempt: int | None = None,
        host: str | None = None,
        tail: int | None = None,
        note: Note | None = None,
    ) -> Iterator[bytes]:
        """A task's output, in pieces. `follow` waits for it to start and end, through retries and broken links.

        The lines of a whole gang or array come with the index in front, and those of an `each_host` job with the host.
        `tail` starts at that many lines before the end of each task's.
        `job` may be a service's id. Its lines come with the host in front, and `host` chooses among them.
        """
        from workbench.client.output.job_logs import read_job_log
        from workbench.client.output.service_logs import names_service, read_service_log

        if tail is not None and (not isinstance(tail, int) or tail < 0):
            raise InputError("`tail` is a number of lines, 0 or more.")
        if names_service(job):
            if attempt is not None:
                raise InputError("`attempt` is for a job's task. For an earlier instance, give its id, such as 12.3.")
            launched = partial(self._call, calls.ServiceTasks(str(job), host))
            return read_service_log(
                self, launched, follow=follow, stderr=stderr, tail=tail, note=note or (lambda _: None)
            )
        if host is not None:
            raise InputError("`host` is for a service. For one task of a job, give its id, such as 12.3.")
        return read_job_log(self, job, follow=follow, stderr=stderr, attempt=attempt, tail=tail, note=note)

    def read_log(
        self,
        job: Target,
        *,
        stderr: bool = False,
        attempt: int | None = None,
        offset: int = 0,
        limit: int = CHUNK_BYTES,
        timeout: float = 0,
    ) -> tuple[views.LogPosition, bytes]:
        """One piece of a log; a negative `offset` counts from its end. Waits up to `timeout` for there to be any."""
        return self._connection.call_for_bytes(calls.ReadLog(str(job), stderr, attempt, offset, limit, timeout))

    # Leases and offers

    def reserve(self, **flags: Unpack["ReservationFlags"]) -> views.Lease:
        """Book resources from `at` or `now`, for the duration `for_` or `until` a time. Raises `Conflict` if taken.

        The other keywords are cpus, mem, gpus, gpu_mem, exclusive, nodes, pack, host, partition, role, name and force,
        open_to, and stage and unpack for files to copy to its hosts ahead of its jobs.
        With `repeat` and `count` it returns the first of the series, whose `occurrences` holds the ids of all.
        """
        from workbench.client.staging.submission import prepare_reservation

        with closing(prepare_reservation(flags, self._cluster.state_dir)) as submission:
            submission.upload(self._connection, token=(token := new_token()))
        book = partial(self._call, calls.Reserve(submission.request, token))
        with self._withdrawing(
            "lease", lambda: f"Lease {self.lease_cancel(book().id, series=True)[0].id} is cancelled."
        ):
            lease = book()
        lease.notes[:0] = submission.notes
        return lease

    def free_slots(self, **flags: Unpack["ReservationFlags"]) -> list[views.FreeSlot]:
        """The first few times, from its start on, in which `reserve` would find room. The policy is not asked."""
        from workbench.formats.job.reading import read_reservation

        return self._call(calls.FreeSlots(read_reservation(flags)))

    def lease_extend(self, id: int, duration: float | str | timedelta, *, force: bool = False) -> views.Lease:
        """Make a reservation, or a job's time limit, longer by `duration`."""
        duration_s = positive(Node.duration)(from_python(duration, "duration"))
        return self._call(calls.LeaseExtend(id, duration_s, new_token(), force))

    def lease_cancel(self, *ids: int, series: bool = False) -> list[views.Lease]:
        """Give up these leases and cancel their jobs. `series` gives up all that is left of their series too."""
        if not ids:
            raise InputError("Name at least one lease to cancel.")
        if series:
            leases = [each for each in self.leases() if each.series is not None]
            firsts = {*ids, *(each.series for each in leases if each.id in ids)}
            ids += tuple(each.id for each in leases if each.series in firsts and each.state in ("booked", "active"))
        return self._call(calls.LeaseCancel(list(ids)))

    def subscribe(self, role: str | None = None, *, offer_timeout: "Duration" = 10) -> "Subscription":
        """Take offers under `role`, by default your own, as a scheduler of your own."""
        from workbench.client.subscription import Subscription

        return Subscription(self._connection, self._cluster, role, offer_timeout)

    # Services

    def services(self) -> list[views.Service]:
        """Every service."""
        return self._call(calls.Services())

    def service(self, id: str) -> views.Service:
        """One service. The leading slash of its id is optional."""
        known, wanted = {service.id: service for service in self.services()}, "/" + id.strip("/")
        if wanted not in known:
            raise Refused(no_such("service", wanted, known))
        return known[wanted]

    def service_apply(
        self, file: Path | Mapping[str, object], *, dry_run: bool = False, progress: Progress | None = None
    ) -> views.ServiceChange:
        """Create or change a service from a Marathon app definition: a JSON or YAML file, or a mapping."""
        from workbench.client.staging.submission import prepare_instance
        from workbench.formats.job.stage import is_url
        from workbench.formats.marathon.app import read_app

        app, token = read_app(file), new_token()

        if app.stage and not dry_run:  # A refusal should come before a long download.
            self._call(calls.ServiceApply(app.definition, token, dry_run=True, preflight=True))
        submission = prepare_instance(app.definition.request, app.stage, self._cluster.state_dir, dry_run, progress)
        with closing(submission):
            if not dry_run:
                submission.upload(self._connection, progress, token)
            unfetched = dry_run and any(is_url(path.source) for path in app.stage)
            definition = replace(app.definition, request=submission.request)
            change = self._call(calls.ServiceApply(definition, token, dry_run, unfetched=unfetched))
        change.notes[:0] = app.notes + submission.notes
        return change

    def service_scale(self, id: str, instances: int, *, dry_run: bool = False) -> views.ServiceChange:
        """Set the number of instances. 0 stops them all and keeps the service."""
        return self._call(calls.ServiceScale(id, instances, new_token(), dry_run))

    def service_restart(self, id: str) -> views.Service:
        """Replace every instance, as an upgrade would."""
        return self._call(calls.ServiceRestart(id, new_token()))

    def service_rollback(self, id: str) -> views.Service:
        """Go back to the version before."""
        return self._call(calls.ServiceRollback(id, new_token()))

    def service_remove(self, id: str) -> views.Service:
        """Stop the instances and forget the service. It is listed until they have stopped."""
        return self._call(calls.ServiceRemove(id))

    # The policy

    def policy_show(self, *, version: int | None = None) -> views.Policy:
        """The policy in force, or an earlier `version` of it."""
        return self._call(calls.PolicyShow(version))

    def policy_history(self) -> list[views.PolicyVersion]:
        """The policy's last 100 versions."""
        return self.policy_show().versions

    def policy_check(self, file: Path | None = None, *, text: str | None = None) -> views.PolicyCheck:
        """Load a script, given as a file or as text, apart from the live one. With neither, the cluster's own."""
        return self._call(calls.PolicyCheck(*text_and_source(file, text)))

    def policy_test(self, file: Path | None = None, *, text: str | None = None, limit: int = 100) -> views.PolicyTrial:
        """Replay the last `limit` submissions, as they were made, through a script. Nothing changes."""
        return self._call(calls.PolicyTest(limit, *text_and_source(file, text)))

    def policy_apply(
        self, file: Path | None = None, *, text: str | None = None, version: int | None = None
    ) -> views.Policy:
        """Put a script, or an earlier `version`, in force. Raises `Refused` if it does not load."""
        return self._call(calls.PolicyApply(*text_and_source(file, text), version))

    def policy_rollback(self) -> views.Policy:
        """Apply the version before the one in force."""
        versions = self.policy_history()
        if len(versions) < 2:
            raise Refused("There is no earlier version of the policy.")
        return self.policy_apply(version=versions[-2].version)

    def policy_remove(self) -> views.Policy:
        """Stop using a policy that was applied. Its versions are kept."""
        return self._call(calls.PolicyRemove())

    # Hosts

    @overload
    def drain(self, *hosts: str, reason: str | None = None) -> list[views.Host]: ...
    @overload
    def drain(self, *hosts: str, reason: str | None = None, **window: Any) -> views.Lease: ...
    def drain(self, *hosts: str, reason: str | None = None, **window: Any) -> list[views.Host] | views.Lease:
        """Start nothing new on these hosts. What runs there goes on.

        With `for_` or `until`, book a maintenance window from `at` or now, and return its lease. `force` requeues the
        jobs that still run when it begins.
        """
        if not (window := {key: value for key, value in window.items() if value is not None and value is not False}):
            return self._call(calls.Drain(list(hosts), reason))
        from workbench.formats.job.reading import read_reservation

        from_python(dict.fromkeys(window)).fields(("at", "for", "for_", "until", "force"), "keyword")
        when = read_reservation(window)
        return self._call(
            calls.Maintain(list(hosts), new_token(), when.at, when.time_s, when.until, reason, when.force)
        )

    def undrain(self, *hosts: str, stop_forgotten: bool = False) -> list[views.Host]:
        """With `stop_forgotten`, only stop the tasks that keep these hosts drained after a restore."""
        return self._call(calls.Undrain(list(hosts), stop_forgotten))

    def declare_dead(self, *hosts: str, dry_run: bool = False) -> list[views.DeadHost]:
        """Give up the tasks of these unreachable hosts as lost. If a host does still run them, they may run twice."""
        return self._call(calls.DeclareDead(list(hosts), dry_run))

    def exec(
        self,
        command: Sequence[str] | str,
        *,
        hosts: Sequence[str] | str = (),
        time: float | str | None = None,
        echo: bool = False,
    ) -> list[views.HostResult]:
        """Run a command on every host at once, full and drained ones too. With `echo`, print its output as it comes."""
        from workbench.client.output.exec_results import host_results
        from workbench.client.output.follow import follow_job
        from workbench.client.staging.submission import prepare_submission

        flags = {"each_host": True, "hosts": hosts or None, "time": time, "no_defaults": True}
        submission = prepare_submission(command, None, flags, shared_disk=True)
        without_resources = replace(submission.request, cpus_milli=0)
        job = self._send(submission._replace(request=without_resources), False, None)
        assert job.id is not None
        try:
            ended = follow_job(self, job) if echo else self.wait(job.id)
        except KeyboardInterrupt:
            with suppress(Refused):  # It has ended already.
                self.cancel(job.id)
            raise
        return host_results(self, ended, with_output=not echo)

    def doctor(self, *, hosts: Sequence[str] = (), accept_host_keys: Approval = False) -> list[views.Finding]:
        """Check the hosts. Approving a jump host's key may bring up the keys behind it, which are offered in turn."""
        seen: set[tuple[str, str]] = set()
        while True:
            findings = self._call(calls.Doctor(cast(list[str], hosts)))
            approved = False
            for key in (finding.unknown_key for finding in findings):
                if key is not None and (key.host, key.fingerprint) not in seen:
                    seen.add((key.host, key.fingerprint))
                    if accept_host_keys(key) if callable(accept_host_keys) else accept_host_keys:
                        self.trust(key)
                        approved = True
            if not approved:
                warnings = self._version_warnings(self._call(calls.Status()).version)
                return [views.Finding(host=None, level="warning", message=each) for each in warnings] + findings

    def trust(self, key: views.HostKey) -> None:
        """Approve a key that `doctor` reported. Refused if the host shows another key by now."""
        self._call(calls.Trust(key.host, key.fingerprint))

    def gc(self, *, older_than: float | str | timedelta | None = None, dry_run: bool = False) -> views.Clearing:
        """Clear the files of jobs that ended more than `older_than` ago, by default the cluster's `retention`."""
        older_than_s = None if older_than is None else from_python(older_than, "older_than").duration()
        return self._call(calls.Gc(older_than_s, dry_run))

    # Members and their notices

    def members(self, *, check: bool = False) -> list[views.Member]:
        """The members, with how their last logins went. `check` tries the caller's own first, or for an admin all."""
        return self._call(calls.Members(check))

    def members_enroll(self, *hosts: str, note: Note | None = None) -> list[views.Finding]:
        """Add the controller's key to the caller's account on these hosts or all, with the caller's own `ssh`."""
        from workbench.client.enrolling import enrol

        def check(host: str) -> views.Finding:
            findings = [each for each in self._call(calls.Doctor([host])) if each.host == host]
            return min(findings, key=lambda each: ("error", "ok", "warning").index(each.level))

        self._refuse_remotely("members enroll")
        return enrol(self._call(calls.Enrolment(list(hosts))), check, note or (lambda _: None))

    def members_offboard(self, user: str, *, dry_run: bool = False) -> views.Offboarding:
        """End a user's jobs, reservations, services and notices. Return them as they were."""
        return self._call(calls.Offboard(user, dry_run))

    def notices(self) -> views.Notices:
        """Where the caller's notices go, for which events, and what the lab opens to them."""
        return self._call(calls.Notices())

    def notices_set(self, to: str | None = None, *, events: Sequence[str] | str = ()) -> views.Notices:
        """Choose the caller's mail address or Apprise URL, and events. What is left out stays as it is."""
        return self._call(calls.NoticesSet(to, [events] if isinstance(events, str) else list(events)))

    def notices_off(self) -> views.Notices:
        """Send the caller no more notices."""
        return self._call(calls.NoticesOff())

    def notices_test(self, *, lab: bool = False) -> list[views.Finding]:
        """Send a notice now, to the caller's address or with `lab` to those of the cluster file."""
        return self._call(calls.NoticesTest(lab))

    # The controller

    def backup(self, folder: Path) -> views.Backup:
        """Copy the lab, with the controller's SSH keys, into a new folder or an earlier backup."""
        self._refuse_remotely("backup")
        from workbench.controller.backups.backup import back_up
        from workbench.formats.cluster.file import find_cluster

        return back_up(find_cluster(self._cluster.path), _folder(folder))

    @classmethod
    def restore(
        cls, folder: Path, *, cluster: Path | None = None, force: bool = False, stop_forgotten: bool = False
    ) -> views.Restoration:
        """Put a backup in place and start its controller. `force` sets aside a store that is there."""
        if os.environ.get("WORKBENCH_CONNECT"):
            raise InputError("`restore` does not work through --connect. Run it on the controller's machine.")
        from workbench.controller.backups.restore import restore

        given = None if cluster is None else os.fspath(cluster)
        report, lab = restore(_folder(folder), given, force=force, stop_forgotten=stop_forgotten)
        if not report.needs_key:
            with cls(lab.path) as client:
                report.held = [job.id for job in client.jobs() if job.id and "held" in job.counts]
        return report

    @classmethod
    def init(
        cls,
        *hosts: str,
        cluster: Path | None = None,
        force: bool = False,
        accept_host_keys: Approval = False,
        **settings: Any,
    ) -> list[views.Finding]:
        """Write a cluster file for `hosts`, check them as `doctor` does, and record whether they share our disk.

        `settings` are name, user, port, identity_file, known_hosts, ssh_config, group and run_as.
        """
        from workbench.formats.cluster.template import NewCluster

        new = NewCluster(None if cluster is None else os.fspath(cluster), hosts, settings, force=force)
        if new.replaces is not None:
            with cls(new.replaces.path, start=False, connect="") as old:
                old._retire()
        new.write(shared_disk=False)
        with cls(new.path, connect="") as client:
            client.reload()
            findings = client.doctor(accept_host_keys=accept_host_keys)
            sharing = {finding.host for finding in findings if finding.shares_disk}
            found = [host for host in client.hosts() if host.cpus]
            new.note_sizes([host.cpus or 0 for host in found], [host.gpus or 0 for host in found])
            new.write(shared_disk=all(host.name in sharing for host in client._cluster.hosts))
            client.reload()
            if client._cluster.access is not None:  # It has limits now that the first look found missing.
                findings = client.doctor()
        return findings

    def up(
        self, *, take_over: bool = False, install: bool = False, uninstall: bool = False, note: Note | None = None
    ) -> views.Status:
        """Start the controller if need be. `take_over` breaks a lock that a dead machine left.

        `install` adds a systemd user unit that starts it at boot, and `uninstall` removes that.
        """
        if install and uninstall:
            raise InputError("Give --install or --uninstall, not both.")
        if take_over or install or uninstall:
            self._refuse_remotely(f"up --{'take-over' if take_over else 'install' if install else 'uninstall'}")
        if take_over and not self._connection.is_running():
            start_controller(self._cluster, take_over=True)
        if install or uninstall:
            from workbench.client.connection.systemd_unit import Unit

            unit = Unit(self._cluster)
            if install:
                notes = unit.install(self.down, self._connection.is_running)
            else:
                notes = [f"Removed {unit.path}." if unit.uninstall() else "No unit was installed."]
            if note is not None:
                note(" ".join(notes))
        self._connection.ensure_running()
        return self.status()

    def status(self) -> views.Status:
        """The controller's version and paths, the cluster's totals, and any warnings."""
        found = self._call(calls.Status())
        found.warnings.extend(self._version_warnings(found.version))
        return found

    def reload(self) -> views.Status:
        """Reread the cluster file. A bad file changes nothing."""
        if self._connection.tunnel is None:
            self._cluster = find_outline(self._cluster.path)
        return self._call(calls.Reload(self._cluster.path))

    def down(self, *, cancel: bool = False) -> bool:
        """Stop the controller; tasks go on unless `cancel`. Return whether there was anything to stop."""
        if not cancel and not self._connection.is_running():
            return False
        stopped = self._call(calls.Down(cancel))
        self._connection.await_exit()
        if stopped.silent_hosts:
            raise Unavailable(
                f"The controller is down, but tasks may still run on {', '.join(stopped.silent_hosts)}, which did not "
                "answer. They are stopped when a controller next reaches them."
            )
        return True

    def history(self, since: "Bound") -> "History":
        """The lab's hosts, roles and settings, and what has run since then, for `replay(set=...)`. For admins."""
        from workbench.client.periods import read_period
        from workbench.protocol import history
        from workbench.simulator.history import History

        start, _ = read_period(since, None, "--history")
        pages = [self._call(history.History(start or 0))]
        while pages[-1].next is not None:
            pages.append(self._call(history.History(start or 0, pages[-1].next)))
        return History(pages[0].lab, [run for page in pages for run in page.runs])

    @staticmethod
    def simulate(
        trace: Path,
        *,
        site: str | None = None,
        config: Path | None = None,
        set: dict[str, Any] | None = None,
        cluster: Path | None = None,
        progress: Progress | None = None,
    ) -> "Simulation":
        """Replay a trace on a virtual clock, with no controller. `set` takes the cluster file's `scheduling` keys."""
        from workbench.simulator.scenario import Scenario

        config, cluster = (None if path is None else os.fspath(path) for path in (config, cluster))
        scenario = Scenario(os.fspath(trace), site, config, cluster)
        return scenario.run(scenario.settings(set or {}), progress)

    # Internal

    def _send(self, submission: "Submission", dry_run: bool, progress: Progress | None) -> views.Job:
        call = calls.Submit(submission.request, new_token())
        if dry_run or submission.request.staged:  # A refusal should come before a long upload.
            job = self._call(replace(call, dry_run=True, preflight=not dry_run))
        if not dry_run:
            submission = submission.with_packages(self._connection, progress)
            call.request = submission.request
            submission.upload(self._connection, progress, call.token)
            call.secrets = dict(submission.secrets)
            with self._withdrawing("job", partial(self._withdraw, call)):
                job = self._call(call)
            if self._connection.tunnel is not None:
                self._output_files(job).expect(submission.request)
        job.notes[:0] = submission.notes
        return job

    @contextmanager
    def _withdrawing(self, thing: str, cancel: Callable[[], str]) -> Iterator[None]:
        """The controller finishes a call whose caller has left. `cancel` repeats it with its token, to learn the id."""
        try:
            yield
        except KeyboardInterrupt:
            from workbench.client.output.status_line import StatusLine

            say, outcome = StatusLine().say, f"The {thing} may have been submitted. `workbench {thing}s` would list it."
            try:
                with suppress(WorkbenchError):
                    if self._connection.is_running():
                        say(f"Taking the {thing} back. Press Ctrl-C again to leave without waiting.")
                        outcome = cancel()
            finally:
                say(outcome)
            raise

    def _withdraw(self, call: calls.Submit) -> str:
        [job] = self.cancel(str(self._call(call).id))
        return job.notes[0] if job.notes else f"Job {job.id} is cancelled."

    def _retire(self) -> None:
        """Stop a controller that no command will find any more."""
        if not self._connection.is_running():
            return
        status = self.status()
        if status.tasks_running or any(job.state not in views.ENDED_STATES for job in self.jobs()):
            raise Refused(
                f"The cluster in use now, {status.cluster}, has jobs or services that the new file would hide. "
                "Wait for them, stop them with `workbench down --cancel`, or write another file with -c."
            )
        self.down()

    def _version_warnings(self, version: str) -> list[str]:
        if version == __version__:
            return []
        fix = "`workbench down` and then `workbench up` replace it, and tasks go on"
        if self._connection.tunnel is not None:
            fix = f"Install the same version here and on {self._connection.tunnel.shown}; there, {fix}"
        return [f"The controller is version {version}, and this client {__version__}. {fix}."]

    def _refuse_remotely(self, command: str) -> None:
        if (tunnel := self._connection.tunnel) is not None:
            raise InputError(f"`{command}` does not work through --connect. Log in to {tunnel.shown} and run it there.")

    @property
    def _writes_output(self) -> bool:
        """Whether the controller may leave a job's output files to this client."""
        return self._connection.tunnel is not None or self._cluster.access is not None

    def _output_files(self, job: views.Job) -> "OutputFiles":
        from workbench.client.output.batch_output import OutputFiles

        return OutputFiles(self._connection, self._cluster, job)

    def _new_files(self, task: str) -> list[str]:
        return [file.path for results in self._call(calls.ListResults(task, [])) for file in results.files]

    def _pages(self, call: calls.Paged[list[Row]]) -> Iterator[Row]:
        after = None
        while True:
            page = self._call(replace(call, after=after, limit=PAGE_ROWS))
            yield from page
            if len(page) < PAGE_ROWS:
                return
            after = str(page[-1].id)

    def _call(self, call: calls.Call[T]) -> T:
        return self._connection.call(call)


def _folder(path: Path) -> "pathlib.Path":
    import pathlib

    if not os.fspath(path):
        raise InputError("The path of the folder is empty.")
    return pathlib.Path(os.path.abspath(os.path.expanduser(path)))


def _targets(jobs: Sequence[Target], verb: str) -> list[str]:
    if not jobs:
        raise InputError(f"Name at least one job to {verb}.")
    return list(map(str, jobs))
