"""The public Python API, and the only way into the controller."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec

from workbench.client.methods.base import LONG_POLL_S, Approval, Note, Path, Progress, Target, new_token
from workbench.client.methods.controller import ControllerMethods
from workbench.client.methods.leases import LeaseMethods
from workbench.client.methods.looking import LookingMethods
from workbench.client.methods.offers import OfferMethods
from workbench.client.methods.policy import PolicyMethods
from workbench.client.methods.services import ServiceMethods
from workbench.model.errors import InputError, Refused
from workbench.protocol import views
from workbench.protocol.frames import CHUNK_BYTES

if TYPE_CHECKING:
    from workbench.client.staging.submission import Submission
    from workbench.simulator.results import Result as Simulation


class Client(ControllerMethods, LeaseMethods, LookingMethods, OfferMethods, PolicyMethods, ServiceMethods):
    """A method for each command, with its flags as keywords. Safe to share between threads.

    `cluster` is a cluster file, found as the command line finds it if left out. The controller starts on the first
    call, unless `start` is false. Failures raise a `WorkbenchError`.

    With `connect` or $WORKBENCH_CONNECT, as `[USER@]HOST[:PORT]`, it logs in there at once with the system's `ssh`, and
    `cluster` is a file on that machine. `connect=""` means this machine, whatever the variable says.
    """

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

        `settings` are name, user, port, identity_file, known_hosts and ssh_config.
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
            if all(host.name in sharing for host in client._cluster.hosts):
                new.write(shared_disk=True)
                client.reload()
        return findings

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

    # Logs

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
            launched = partial(self._call, "service_tasks", list[views.Task], id=job, host=host)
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
        arguments = {"target": str(job), "stderr": stderr, "attempt": attempt, "offset": offset, "limit": limit}
        result, data = self._connection.call("read_log", arguments | {"wait_s": timeout}, repeatable=True)
        return msgspec.json.decode(result, type=views.LogPosition), data

    # Jobs

    def submit(
        self,
        command: Sequence[str] | str | None = None,
        *,
        file: Path | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
        **flags: Any,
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
            return msgspec.structs.replace(self.wait(job.id), notes=job.notes)
        return job

    def singa(
        self,
        job_conf: Path,
        *,
        scheduler_conf: Path | None = None,
        singa_conf: Path | None = None,
        program: Path = "singa",
        dry_run: bool = False,
        **flags: Any,
    ) -> views.Job:
        """Run a SINGA job as `run` does, and return it ended. `flags` are `submit`'s, but for what job.conf decides."""
        from workbench.client.output.follow import follow_job
        from workbench.client.singa.launch import SingaLaunch

        launch = SingaLaunch(self._cluster, job_conf, scheduler_conf, singa_conf, program, flags)
        return follow_job(self, launch.submit(self, dry_run))

    def _send(self, submission: "Submission", dry_run: bool, progress: Progress | None) -> views.Job:
        arguments: dict[str, Any] = {"request": submission.request, "token": new_token()}
        if dry_run or submission.request.staged:  # A refusal should come before a long upload.
            job = self._call("submit", views.Job, **arguments, dry_run=True, preflight=not dry_run)
        if not dry_run:
            submission.upload(self._connection, progress, arguments["token"])
            if submission.secrets:
                arguments["secrets"] = submission.secrets
            with self._withdrawing("job", partial(self._withdraw, arguments)):
                job = self._call("submit", views.Job, **arguments)
            if self._connection.tunnel is not None:
                self._output_files(job).expect(submission.request)
        job.notes[:0] = submission.notes
        return job

    def _withdraw(self, arguments: dict[str, Any]) -> str:
        [job] = self.cancel(str(self._call("submit", views.Job, **arguments).id))
        return job.notes[0] if job.notes else f"Job {job.id} is cancelled."

    def run(self, command: Sequence[str] | str | None = None, **flags: Any) -> views.Job:
        """Submit, copy the output to this process's, collect, and return the ended job. Ctrl-C cancels it."""
        from workbench.client.output.follow import follow_job

        return follow_job(self, self.submit(command, **flags))

    def shell(
        self, command: Sequence[str] | str | None = None, *, patience: float | str | None = None, **flags: Any
    ) -> int:
        """Run a login shell, or `command`, as a job on this process's terminal or pipes. Return its exit status.

        Its host ends it after `patience`, by default 30 seconds, without word from this process.
        """
        from workbench.client.output.shell import Shell, read_patience
        from workbench.client.output.status_line import StatusLine
        from workbench.client.staging.submission import prepare_shell

        patience_s = read_patience(patience)
        with closing(prepare_shell(command, flags, self._cluster)) as submission:
            job = self._send(submission, False, None)
        assert job.id is not None
        for note in job.notes:
            StatusLine().say(note)
        return Shell(self._connection, job.id, patience_s, has_command=bool(command)).follow_job()

    def wait(self, job: int, *, timeout: float | str | None = None) -> views.Job:
        """Return the job once it has ended, however it did. Raises `TimeoutError` if `timeout` passes first."""
        from workbench.formats.text.units import parse_duration

        timeout_s = parse_duration(timeout) if isinstance(timeout, str) else timeout
        if not isinstance(timeout_s, int | float | None) or math.isnan(timeout_s or 0):
            raise InputError("`timeout` is a number of seconds, or a duration such as '90s'.")
        deadline = time.monotonic() + (float("inf") if timeout_s is None else timeout_s)
        while True:
            found = self._call("show", views.Job, job=job, wait_s=max(0, min(LONG_POLL_S, deadline - time.monotonic())))
            if found.state in views.ENDED_STATES and not found.returning_output:
                if self._writes_output:
                    self._output_files(found).fetch(found.notes.append)
                return found
            if time.monotonic() >= deadline:
                raise TimeoutError(f"Job {job} is still {'returning its output' if found.ended_at else found.state}.")

    def cancel(self, *jobs: Target) -> list[views.Job]:
        return self._change_jobs("cancel", jobs)

    def hold(self, *jobs: Target) -> list[views.Job]:
        """Keep the tasks that have not started from starting."""
        return self._change_jobs("hold", jobs)

    def release(self, *jobs: Target) -> list[views.Job]:
        return self._change_jobs("release", jobs)

    def modify(self, *jobs: Target, **flags: Any) -> list[views.Job]:
        """Change waiting jobs, or a running job's time limit and labels. An empty string clears a field."""
        from workbench.formats.job.changes import read_changes

        if not jobs:
            raise InputError("Name at least one job to modify.")
        return self._call("modify", list[views.Job], targets=[str(job) for job in jobs], changes=read_changes(flags))

    def retry(self, *jobs: Target) -> list[views.Job]:
        """Queue again the tasks that failed, timed out or were cancelled. Secrets are read from this environment."""
        ids = {int(word) for job in jobs if (word := str(job).strip().partition(".")[0]).isdecimal() and len(word) < 19}
        secrets = {name: os.environ[name] for job in ids for name in self.show(job).secret if name in os.environ}
        return self._change_jobs("retry", jobs, **{"secrets": secrets} if secrets else {})

    def collect(
        self,
        job: Target,
        dir: Path = ".",
        *,
        collect: Sequence[str] = (),
        progress: Progress | None = None,
        note: Note | None = None,
    ) -> list[str]:
        """Copy results into `dir` and return their paths. The patterns in `collect` replace the job's own."""
        from workbench.client.output.results import download_results

        number, owed = str(job).strip().partition(".")[0], []
        if number.isdecimal() and len(number) < 19:
            owed = self._output_files(self._call("show", views.Job, job=int(number))).fetch(
                note or (lambda _: None), os.fspath(dir)
            )
        return owed + download_results(self._connection, str(job), os.fspath(dir), collect, progress, note, owed)

    def _new_files(self, task: str) -> list[str]:
        from workbench.client.output.results import TaskResults

        listed = self._call("list_results", list[TaskResults], target=task, patterns=[])
        return [file.path for results in listed for file in results.files]

    # Hosts

    def drain(self, *hosts: str, reason: str | None = None) -> list[views.Host]:
        """Start nothing new on these hosts. What runs there goes on."""
        return self._call("drain", list[views.Host], hosts=hosts, reason=reason)

    def undrain(self, *hosts: str) -> list[views.Host]:
        return self._call("undrain", list[views.Host], hosts=hosts)

    def declare_dead(self, *hosts: str, dry_run: bool = False) -> list[views.DeadHost]:
        """Give up the tasks of these unreachable hosts as lost. If a host does still run them, they may run twice."""
        return self._call("declare_dead", list[views.DeadHost], hosts=hosts, dry_run=dry_run)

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

        flags = {"each_host": True, "hosts": hosts or None, "time": time}
        submission = prepare_submission(command, None, flags, shared_disk=True)
        without_resources = msgspec.structs.replace(submission.request, cpus_milli=0)
        job = self._send(submission._replace(request=without_resources), False, None)
        assert job.id is not None
        try:
            ended = follow_job(self, job) if echo else self.wait(job.id)
        except KeyboardInterrupt:
            with suppress(Refused):  # It has ended already.
                self.cancel(job.id)
            raise
        return host_results(self, ended, with_output=not echo)

    def gc(self, *, older_than: float | str | timedelta | None = None, dry_run: bool = False) -> views.Clearing:
        """Clear the files of jobs that ended more than `older_than` ago, by default the cluster's `retention`."""
        from workbench.formats.text.located_values import from_python

        older_than_s = None if older_than is None else from_python(older_than, "older_than").duration()
        return self._call("gc", views.Clearing, older_than_s=older_than_s, dry_run=dry_run)

    def _change_jobs(self, operation: str, jobs: Sequence[Target], **more: Any) -> list[views.Job]:
        if not jobs:
            raise InputError(f"Name at least one job to {operation}.")
        return self._call(
            operation, list[views.Job], repeatable=operation != "retry", targets=[str(job) for job in jobs], **more
        )
