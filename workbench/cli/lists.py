"""The commands that print a table."""

from typing import Annotated

import typer

from workbench.api import views
from workbench.cli.options import All, Json, complete_jobs, connect, job_id
from workbench.cli.output import Columns, amount, elapsed, report, size, when
from workbench.formats.hostnames import compress


def _progress(job: views.Job) -> str:
    return (
        f"{sum(count for state, count in job.counts.items() if state in views.ENDED_STATES)}/{sum(job.counts.values())}"
    )


HOST_COLUMNS: Columns[views.Host] = {
    "HOST": lambda host: host.name,
    "STATE": lambda host: host.state,
    "TRANSPORT": lambda host: host.transport,
    "FREE CPUS": lambda host: host.cpus and f"{amount(host.free.cpus)}/{amount(host.cpus)}",
    "FREE MEM": lambda host: host.mem_mb and f"{size(host.free.mem_mb)}/{size(host.mem_mb)}",
    "TASKS": lambda host: host.tasks,
    "REASON": lambda host: host.reason or "",
}
OFFER_COLUMNS: Columns[views.Offer] = {
    "OFFER": lambda offer: offer.id,
    "HOST": lambda offer: offer.host,
    "ROLE": lambda offer: offer.role,
    "CPUS": lambda offer: amount(offer.cpus),
    "MEM": lambda offer: size(offer.mem_mb),
    "UNTIL": lambda offer: when(offer.until),
    "STATE": lambda offer: offer.state,
    "JOB": lambda offer: offer.job,
    "REASON": lambda offer: offer.reason or "",
}
LEASE_COLUMNS: Columns[views.Lease] = {
    "LEASE": lambda lease: lease.id,
    "KIND": lambda lease: lease.kind,
    "STATE": lambda lease: lease.state,
    "JOB": lambda lease: lease.job,
    "IN": lambda lease: lease.within,
    "NAME": lambda lease: lease.name,
    "ROLE": lambda lease: lease.role,
    "HOSTS": lambda lease: compress(lease.hosts) or None,
    "CPUS": lambda lease: "all" if lease.exclusive else amount(lease.cpus),
    "MEM": lambda lease: size(lease.mem_mb or None),
    "GPUS": lambda lease: amount(lease.gpus or None),
    "START": lambda lease: when(lease.start),
    "END": lambda lease: "open" if lease.open_ended and lease.state not in ("done", "cancelled") else when(lease.end),
    "REASON": lambda lease: lease.reason or "",
}
JOB_COLUMNS: Columns[views.Job] = {
    "JOB": lambda job: job.id,
    "NAME": lambda job: job.name,
    "USER": lambda job: job.user,
    "STATE": lambda job: job.state,
    "ENDED": _progress,
    "CPUS": lambda job: amount(job.cpus),
    "MEM": lambda job: size(job.mem_mb),
    "SUBMITTED": lambda job: when(job.submitted_at),
    "ELAPSED": lambda job: elapsed(job.started_at, job.ended_at),
    "REASON": lambda job: job.reason or "",
}
TASK_COLUMNS: Columns[views.Task] = {
    "TASK": lambda task: task.id,
    "STATE": lambda task: task.state,
    "HOST": lambda task: task.host,
    "ATTEMPT": lambda task: task.attempt or None,
    "EXIT": lambda task: task.exit_code,
    "STARTED": lambda task: when(task.started_at),
    "ELAPSED": lambda task: elapsed(task.started_at, task.ended_at),
    "REASON": lambda task: task.reason or "",
}


def hosts(context: typer.Context, as_json: Json = False) -> None:
    """List the hosts and what is free on each."""
    report(connect(context).hosts(), HOST_COLUMNS, as_json=as_json, if_empty="No hosts.")


def offers(context: typer.Context, all: All = False, as_json: Json = False) -> None:
    """List the offers: free resources, and who took or declined them."""
    report(connect(context).offers(all=all), OFFER_COLUMNS, as_json=as_json, if_empty=_nothing("offers", all))


def leases(context: typer.Context, all: All = False, as_json: Json = False) -> None:
    """List the leases: who holds which resources, and until when."""
    report(connect(context).leases(all=all), LEASE_COLUMNS, as_json=as_json, if_empty=_nothing("leases", all))


def jobs(context: typer.Context, all: All = False, as_json: Json = False) -> None:
    """List the jobs.

    Examples:
      workbench jobs
      workbench jobs --all --json
    """
    report(connect(context).jobs(all=all), JOB_COLUMNS, as_json=as_json, if_empty=_nothing("jobs", all))


def tasks(
    context: typer.Context,
    job: Annotated[str | None, typer.Argument(metavar="[JOB]", autocompletion=complete_jobs)] = None,
    all: All = False,
    as_json: Json = False,
) -> None:
    """List the tasks of one job, or of all."""
    wanted = None if job is None else job_id(job)
    report(connect(context).tasks(wanted, all=all), TASK_COLUMNS, as_json=as_json, if_empty=_nothing("tasks", all))


def _nothing(things: str, all: bool) -> str:
    return f"No {things}." if all else f"No live or recent {things}. --all lists older ones too."
