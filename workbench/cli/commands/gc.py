"""The command that clears old jobs' files."""

from typing import Annotated

import typer

from workbench.cli import output
from workbench.cli.options import Json, connect
from workbench.formats.text.units import format_bytes
from workbench.protocol import views

SPARED_SHOWN = 10


def gc(
    context: typer.Context,
    older_than: Annotated[
        str | None,
        typer.Option("--older-than", metavar="DURATION", help="Since a job ended. Default: the cluster's retention."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would go, and remove nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Clear old sandboxes, logs and staged content.

    Live work is spared, and so are results that --collect asked for and nobody has collected.

    Examples:
      workbench gc --dry-run
      workbench gc --older-than 2d
    """
    clearing = connect(context).gc(older_than=older_than, dry_run=dry_run)
    if as_json:
        output.print_json(clearing)
    else:
        _print(clearing)
    unfinished = [host for host in clearing.hosts if host.error]
    for host in unfinished:
        output.note(f"Left for later on {host.host}: {host.error}")
    if unfinished:
        raise typer.Exit(1)


def _print(clearing: views.Clearing) -> None:
    jobs, on_hosts = len(clearing.jobs), sum(host.freed_bytes for host in clearing.hosts)
    print(
        f"{'Would clear' if clearing.dry_run else 'Cleared'} {jobs:,} job{'s' * (jobs != 1)}: "
        f"{format_bytes(on_hosts)} on hosts and {format_bytes(clearing.controller_freed_bytes)} on the controller."
    )
    for spared in clearing.spared[:SPARED_SHOWN]:
        print(f"Spared job {spared.job}: {spared.reason}.")
    if len(clearing.spared) > SPARED_SHOWN:
        print(f"Spared {len(clearing.spared) - SPARED_SHOWN:,} more, which --json lists.")
