"""`scancel`."""

import signal
from collections.abc import Sequence
from typing import Literal

from workbench.model.errors import Refused
from workbench.protocol import calls, slurm
from workbench.slurm_commands import rows
from workbench.slurm_commands.invocation import Failure, Invocation, Options
from workbench.slurm_commands.rows import Id, Row

_OPTIONS = (
    "A:account= b:batch M:clusters+ ctld f:full H:hurry me n:name= jobname= w:nodelist= p:partition= q:qos= Q:quiet "
    "R:reservation= s:signal= t:state= u:user= v:verbose wckey="
)
_VARIABLES = (
    "SCANCEL_ACCOUNT:account SCANCEL_NAME:name SCANCEL_PARTITION:partition SCANCEL_QOS:qos SCANCEL_STATE:state "
    "SCANCEL_USER:user"
)
_FILTERS = ("account", "me", "name", "jobname", "nodelist", "partition", "qos", "reservation", "state", "user", "wckey")
_NOT_NOW = 228


def scancel(run: Invocation, words: Sequence[str]) -> int:
    options, rest = run.read_options(words, _OPTIONS, _VARIABLES)
    bad = next((word for word in rest if not rows.read_ids(word)), None)  # An empty one is an unset variable.
    if bad is not None or (ids := rows.read_ids(",".join(rest))) is None:
        raise run.error(f"Invalid job id {rest[0] if bad is None else bad}")
    if step := next((word for word in rest if "." in word), None):
        raise run.error(f"{step}: a single step cannot be cancelled here. Name the job, or end that srun")
    if empty := [name for name in _FILTERS if name != "me" and name in options and not options.items_of(name)]:
        raise run.error(f"--{empty[0]} is empty")  # Or an unset variable would cancel everything.
    if not ids and options.keys().isdisjoint(_FILTERS):
        raise run.error("No job identification provided")
    number = _read_signal(options["signal"]) if "signal" in options else None
    found, spared = _chosen(run, options, ids)
    status, live = 0, {key for row in found for key in (row.job.id, row.part.id)}
    for job_id in dict.fromkeys(job_id for job_id, _ in ids if job_id not in live):
        if number and "quiet" not in options and options.keys().isdisjoint(_FILTERS):
            status = _complain(run, job_id, "Invalid job id specified")
        elif "verbose" in options:
            _complain(run, job_id, "Job/step already completing or completed")
    if number is None or (number == signal.SIGKILL and "batch" not in options):
        whole = {job_id for job_id, index in ids if index is None} if ids else {row.job.id for row in found}
        return max(status, _cancel(run, options, found, whole - spared))
    to: Literal["steps", "script", "all"] = "all" if "full" in options else "script" if "batch" in options else "steps"
    started = {row.job.id for row in found if row.part.started_at}
    for row in found:
        if row.part.started_at:
            try:
                run.call(slurm.SignalJob(row.target, number, to))
            except Refused as error:
                status = _complain(run, row.id, str(error))
        elif row.job.id not in started:
            status = _complain(run, row.id, "Job can not be altered now, try again later") * _NOT_NOW
    return status


def _chosen(run: Invocation, options: Options, ids: list[Id]) -> tuple[list[Row], set[int]]:
    """Also the jobs of which a filter has left something out."""
    users = run.users(options)
    if not ids and not users and run.site.user not in run.site.admins:
        users = frozenset([run.site.user])
    names = frozenset(filter(None, [options.get("name"), options.get("jobname")]))
    live = [row for row in rows.fetch(run, ids, None, users, names).rows if not row.has_ended]
    try:
        states = rows.read_states(options.items_of("state"))
    except KeyError as error:
        raise run.error(f"Invalid job state specified: {error.args[0]}") from None
    states |= {"CONFIGURING"} if "RUNNING" in states else set()
    found = [row for row in rows.matching(live, options, run.hosts(options)) if row.state in states or not states]
    return found, {row.job.id for row in set(live) - set(found)}


def _cancel(run: Invocation, options: Options, found: list[Row], whole: set[int]) -> int:
    """One call for each owner, so that a refusal for another's job stops none of the caller's own."""
    by_user: dict[str, dict[str, None]] = {}
    for row in found:
        tasks = row.each_task() if row.part.ranges else [row]
        targets = [str(row.whole)] if row.job.id in whole else [each.target for each in tasks]
        by_user.setdefault(row.job.user, {}).update(dict.fromkeys(targets))
        if "verbose" in options:
            run.warn(f"scancel: Terminating job {row.id}")
    status = 0
    for named in by_user.values():
        try:
            run.call(calls.Cancel(list(named)))
        except Refused as error:
            status = _complain(run, next(iter(named)).replace(".", "_"), f"Access/permission denied. {error}")
    return status


def _complain(run: Invocation, job: object, problem: str) -> int:
    run.warn(f"scancel: error: Kill job error on job id {job}: {problem}")
    return 1


def _read_signal(text: str) -> int:
    numbers = {name[3:]: each.value for name, each in signal.Signals.__members__.items()}
    numbers |= {str(each): each for each in range(1, 65)}
    if (number := numbers.get(text.strip().upper().removeprefix("SIG"))) is None:
        raise Failure(f"Unknown job signal: {text}")
    if number == signal.SIGSTOP:
        raise Failure("scancel: error: STOP is not offered, since srun could not pass it on. Send TSTP")
    return number
