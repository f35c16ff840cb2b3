"""The commands that book, extend and cancel leases."""

import re
import shlex
from typing import Annotated, Any

import typer

from workbench.cli import output
from workbench.cli.job_flags import given_flags, takes_reservation_flags
from workbench.cli.options import Json, connect
from workbench.cli.registry import Command
from workbench.formats.text.hostnames import compress
from workbench.formats.text.sanitize import plain, quoted
from workbench.model.errors import InputError
from workbench.protocol import views

lease = typer.Typer(help="Extend or cancel a lease.", add_completion=False, rich_markup_mode=None)


@takes_reservation_flags
def reserve(context: typer.Context, as_json: Json = False, **flags: Any) -> None:
    """Book resources for a stretch of time, and print the lease's id.

    Give --at or --now, and --for or --until. Run jobs in it with `workbench submit --in ID`.

    Examples:
      workbench reserve --at 'fri 18:00' --until 'sat 8:00' --gpus 4 --cpus 16 --mem 64G
      workbench reserve --now --for 2h --host gpu1 --exclusive
      workbench reserve --at 'tue 10:00' --for 2h --gpus 4 --repeat weekly --count 12 --name ml101 --open-to students
    """
    booked = connect(context).reserve(**given_flags(flags))
    more = f", and {len(booked.occurrences) - 1} more {flags['repeat']}" if len(booked.occurrences) > 1 else ""
    output.note(f"Booked {_resources(booked)} {_window(booked)}{more}.")
    for note in booked.notes:
        output.note(note)
    if as_json:
        output.print_json(booked)
    else:
        within = shlex.quote(booked.name) if more and flags["name"] else booked.id
        output.note(f"Run jobs in it with `workbench submit --in {within} -- COMMAND`.")
        print(*booked.occurrences or [booked.id], sep="\n")


@lease.command(cls=Command)
def extend(
    context: typer.Context,
    lease: Annotated[str, typer.Argument(metavar="ID")],
    duration: Annotated[str, typer.Argument(metavar="DURATION")],
    force: Annotated[
        bool, typer.Option("--force", help="Requeue jobs without a time limit that are in the way.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Make a reservation, or a job's time limit, longer by this much.

    Examples:
      workbench lease extend 7 30m
    """
    longer = connect(context).lease_extend(_lease_id(lease), duration, force=force)
    for note in longer.notes:
        output.note(note)
    if as_json:
        output.print_json(longer)
    else:
        print(f"Lease {longer.id} " + (f"now ends at {output.when(longer.end)}." if longer.end else "was extended."))


@lease.command(cls=Command)
def cancel(
    context: typer.Context,
    leases: Annotated[list[str], typer.Argument(metavar="ID...")],
    series: Annotated[bool, typer.Option("--series", help="Also cancel all that is left of its series.")] = False,
    as_json: Json = False,
) -> None:
    """Give leases up. The jobs under them are cancelled too."""
    cancelled = connect(context).lease_cancel(*map(_lease_id, leases), series=series)
    if as_json:
        output.print_json(cancelled)
    for each in cancelled:
        for note in each.notes:
            output.note(note)
        if not as_json and not each.notes:
            stopping = "" if each.state in ("done", "cancelled") else "; its tasks are stopping"
            print(plain(f"Lease {each.id} was cancelled{stopping}."))


def _lease_id(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text.strip()):
        raise InputError(f"{quoted(text)} is not a lease id, such as 7. `workbench leases` lists them.")
    return int(text)


def _resources(booked: views.Lease) -> str:
    hosts = compress(booked.hosts)
    if booked.exclusive:
        return f"all of {hosts}"
    parts = [f"{output.amount(booked.cpus)} CPU{'s' * (booked.cpus != 1)}"]
    if booked.mem_mb:
        parts.append(f"{output.size(booked.mem_mb)} of memory")
    if booked.gpus:
        parts.append(f"{output.amount(booked.gpus)} GPU{'s' * (booked.gpus != 1)}")
    each = ", ".join(parts)
    return f"{booked.nodes} nodes of {each} on {hosts}" if booked.nodes > 1 else f"{each} on {hosts}"


def _window(booked: views.Lease) -> str:
    return f"from {output.when(booked.start)} to {output.when(booked.end)}"
