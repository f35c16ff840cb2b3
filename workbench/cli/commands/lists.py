"""The commands that print a table."""

from collections.abc import Iterable
from itertools import chain, islice
from typing import Annotated

import typer

from workbench.cli.options import All, Json, Mine, Name, OnHost, State, User, complete_jobs, connect, job_id
from workbench.cli.output import Columns, amount, cpus_used, elapsed, load, note, report, size, time_left, when
from workbench.client.client import Client
from workbench.client.filters import Filters
from workbench.formats.text.hostnames import compress
from workbench.model.sweep import spelt_out
from workbench.model.wording import counted
from workbench.protocol import views

SPENT_LEASES_SHOWN = 10


def _progress(job: views.Job) -> str:
    return (
        f"{sum(count for state, count in job.counts.items() if state in views.ENDED_STATES)}/{sum(job.counts.values())}"
    )


def _of(used: str | None, asked: str | None) -> str | None:
    return used if asked is None else f"{used or '-'}/{asked}"


def _memory(task: views.Task) -> str | None:
    return _of(
        size(task.used.peak_mem_mb if task.used else None), size(task.asked.mem_mb or None if task.asked else None)
    )


def _gpus(task: views.Task) -> str | None:
    return amount(task.asked.gpus or len(task.gpus) or None) if task.asked else None


def _lease_left(lease: views.Lease) -> str | None:
    return time_left(lease.end) if lease.state in ("active", "suspended") and not lease.open_ended else None


def _gpus_not_offered(host: views.Host) -> str:
    return "; ".join(
        f"GPU {gpu.index}: " + (f"used by {', '.join(map(str, gpu.outside))}" if gpu.outside else gpu.state)
        for gpu in host.gpu_devices
        if host.state == "up" and gpu.state not in ("free", "reserved")
    )


HOST_COLUMNS: Columns[views.Host] = {
    "HOST": lambda host: host.name,
    "STATE": lambda host: host.state,
    "TRANSPORT": lambda host: host.transport,
    "FREE CPUS": lambda host: host.cpus and f"{amount(host.free.cpus)}/{amount(host.cpus)}",
    "FREE MEM": lambda host: host.mem_mb and f"{size(host.free.mem_mb)}/{size(host.mem_mb)}",
    "FREE GPUS": lambda host: f"{amount(host.free.gpus)}/{host.gpus}" if host.gpus else None,
    "FREE DISK": lambda host: size(host.disk_free_mb),
    "CONTAINERS": lambda host: host.attributes.get("container"),
    "TASKS": lambda host: host.tasks,
    "REASON": lambda host: host.reason or _gpus_not_offered(host),
}
GPU_COLUMNS: Columns[tuple[str, views.GpuDevice]] = {
    "HOST": lambda row: row[0],
    "GPU": lambda row: str(row[1].index),
    "MODEL": lambda row: row[1].model,
    "STATE": lambda row: row[1].state,
    "RESERVED": lambda row: f"{row[1].reserved:.0%}",
    "MEM": lambda row: size(row[1].mem_mb),
    "USED": lambda row: size(row[1].used_mem_mb),
    "LOAD": lambda row: None if row[1].utilisation is None else f"{row[1].utilisation}%",
    "USERS": lambda row: ", ".join([*(f"{x.user} (job {x.job})" for x in row[1].holders), *map(str, row[1].outside)]),
}
OFFER_COLUMNS: Columns[views.Offer] = {
    "OFFER": lambda offer: offer.id,
    "HOST": lambda offer: offer.host,
    "ROLE": lambda offer: offer.role,
    "CPUS": lambda offer: amount(offer.cpus),
    "MEM": lambda offer: size(offer.mem_mb),
    "GPUS": lambda offer: amount(offer.gpus or None),
    "UNTIL": lambda offer: when(offer.until),
    "SHARE": lambda offer: None if offer.share is None else f"{offer.share:.0%}",
    "WEIGHT": lambda offer: amount(offer.weight),
    "STATE": lambda offer: offer.state,
    "EXPIRES": lambda offer: when(offer.expires_at if offer.state == "open" else None),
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
    "USER": lambda lease: lease.user,
    "ROLE": lambda lease: lease.role,
    "HOSTS": lambda lease: compress(lease.hosts) or None,
    "CPUS": lambda lease: "all" if lease.exclusive else amount(lease.cpus),
    "MEM": lambda lease: size(lease.mem_mb or None),
    "GPUS": lambda lease: amount(lease.gpus or None),
    "START": lambda lease: when(lease.start),
    "END": lambda lease: "open" if lease.open_ended and lease.state not in ("done", "cancelled") else when(lease.end),
    "LEFT": _lease_left,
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
    "GPUS": lambda job: amount(job.gpus or None),
    "HOSTS": lambda job: compress(job.on_hosts) or None,
    "SUBMITTED": lambda job: when(job.submitted_at),
    "ELAPSED": lambda job: elapsed(job.started_at, job.ended_at),
    "LEFT": lambda job: time_left(job.ends_at, job.expected_start),
    "REASON": lambda job: job.reason or "",
}
TASK_COLUMNS: Columns[views.Task] = {
    "TASK": lambda task: task.id,
    "USER": lambda task: task.user,
    "STATE": lambda task: task.state,
    "HOST": lambda task: f"{task.host} (simulated)" if task.simulated else task.host,
    "ATTEMPT": lambda task: task.attempt or None,
    "EXIT": lambda task: task.exit_code,
    "STARTED": lambda task: when(task.started_at),
    "ELAPSED": lambda task: elapsed(task.started_at, task.ended_at),
    "LEFT": lambda task: time_left(task.ends_at, task.expected_start),
    "CPUS": lambda task: _of(cpus_used(task), amount(task.asked.cpus) if task.asked else None),
    "MEM": _memory,
    "GPUS": _gpus,
    "LOAD": lambda task: task.used and load(task.used.gpu_utilisation),
    "GPU MEM": lambda task: task.used and size(task.used.peak_gpu_mem_mb),
    "REASON": lambda task: task.reason or "",
}
SWEEP_COLUMNS: Columns[views.Task] = {
    "TASK": TASK_COLUMNS["TASK"],
    "PARAMETERS": lambda task: spelt_out(task.params),
    **TASK_COLUMNS,
}


def hosts(
    context: typer.Context,
    gpus: Annotated[bool, typer.Option("--gpus", help="A row for each GPU, with who uses it.")] = False,
    as_json: Json = False,
) -> None:
    """List the hosts and what is free on each."""
    found = connect(context).hosts()
    if gpus and not as_json:
        rows = [(host.name, gpu) for host in found for gpu in host.gpu_devices]
        report(rows, GPU_COLUMNS, as_json=False, if_empty="No host has a GPU.")
    else:
        report(found, HOST_COLUMNS, as_json=as_json, if_empty="No hosts.")
    for line in dict.fromkeys(line for host in found for line in host.notes):
        note(line)


def offers(context: typer.Context, all: All = False, as_json: Json = False) -> None:
    """List the offers: free resources, and who took or declined them."""
    client = connect(context)
    report(client.offers(all=all), OFFER_COLUMNS, as_json=as_json, if_empty=_nothing("offers", all))
    _note_simulated(client, as_json)


def leases(
    context: typer.Context,
    all: All = False,
    user: User = None,
    mine: Mine = False,
    state: State = None,
    name: Name = None,
    host: OnHost = None,
    as_json: Json = False,
) -> None:
    """List the leases: who holds which resources, and until when."""
    client = connect(context)
    only = Filters(user=user, mine=mine, state=state, name=name, host=host)
    shown: Iterable[views.Lease] = client.iter_leases(all=all, **only)
    hidden: set[int] = set()
    if not all and not as_json:
        # Each task of an array has a lease, and hundreds that have ended would bury the bookings.
        found = list(shown)
        spent = [each.id for each in found if each.kind == "best-effort" and each.state in ("done", "cancelled")]
        hidden = set(spent[:-SPENT_LEASES_SHOWN])
        shown = [each for each in found if each.id not in hidden]
    report(shown, LEASE_COLUMNS, as_json=as_json, if_empty=_nothing("leases", all, only))
    if hidden:
        note(f"--all lists {counted(len(hidden), 'more lease')} of tasks that have ended.")
    _note_simulated(client, as_json)


def jobs(
    context: typer.Context,
    all: All = False,
    user: User = None,
    mine: Mine = False,
    state: State = None,
    name: Name = None,
    host: OnHost = None,
    as_json: Json = False,
) -> None:
    """List the jobs.

    Examples:
      workbench jobs --mine --state waiting,running
      workbench jobs --all --json
    """
    client = connect(context)
    only = Filters(user=user, mine=mine, state=state, name=name, host=host)
    report(client.iter_jobs(all=all, **only), JOB_COLUMNS, as_json=as_json, if_empty=_nothing("jobs", all, only))
    _note_simulated(client, as_json)


def tasks(
    context: typer.Context,
    job: Annotated[str | None, typer.Argument(metavar="[JOB]", autocompletion=complete_jobs)] = None,
    all: All = False,
    user: User = None,
    mine: Mine = False,
    state: State = None,
    name: Name = None,
    host: OnHost = None,
    as_json: Json = False,
) -> None:
    """List the tasks of one job, or of all.

    CPUS and MEM show what a task used, and after the slash what it asked for. LOAD is its GPUs' mean load.
    """
    wanted = None if job is None else job_id(job)
    only = Filters(user=user, mine=mine, state=state, name=name, host=host)
    found = connect(context).iter_tasks(wanted, all=all, **only)
    first = list(islice(found, 1))
    columns = SWEEP_COLUMNS if wanted is not None and first and first[0].params else TASK_COLUMNS
    report(chain(first, found), columns, as_json=as_json, if_empty=_nothing("tasks", all or wanted is not None, only))


def _note_simulated(client: Client, as_json: bool) -> None:
    if not as_json and (status := client.status()).simulated:
        note(f"Simulated hosts, which run nothing: {status.simulated} of {status.hosts}.")


def _nothing(things: str, all: bool, only: Filters | None = None) -> str:
    things += " match" * any((only or {}).values())
    return f"No {things}." if all else f"No live or recent {things}. --all lists older ones too."
