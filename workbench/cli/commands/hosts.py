"""The commands that take hosts out of use and put them back."""

from typing import Annotated

import typer

from workbench.cli.commands.lists import HOST_COLUMNS
from workbench.cli.options import Hosts, Json, can_ask, connect, host_names
from workbench.cli.output import note, print_json, report, when
from workbench.formats.text.hostnames import compress
from workbench.model.wording import counted


def drain(
    context: typer.Context,
    hosts: Hosts,
    reason: Annotated[str | None, typer.Option("--reason", metavar="TEXT", help="Shown beside the host.")] = None,
    at: Annotated[
        str | None, typer.Option("--at", metavar="TIME", help="When the window begins. Default: now.")
    ] = None,
    for_: Annotated[str | None, typer.Option("--for", metavar="DURATION", help="How long the window lasts.")] = None,
    until: Annotated[str | None, typer.Option("--until", metavar="TIME", help="When the window ends.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Requeue the jobs that still run when it begins.")] = False,
    as_json: Json = False,
) -> None:
    """Start nothing new on these hosts, from now on or for a maintenance window.

    What runs there goes on. A window is a lease, whose id is printed. It ends by itself.

    Examples:
      workbench drain 'gpu[1-2]' --reason 'new driver'
      workbench drain 'gpu[1-8]' --at 'tue 9:00' --for 4h
    """
    client, names = connect(context), host_names(hosts)
    if at is None and for_ is None and until is None and not force:
        report(client.drain(*names, reason=reason), HOST_COLUMNS, as_json=as_json, if_empty="No host changed.")
        return
    window = client.drain(*names, reason=reason, at=at, for_=for_, until=until, force=force)
    note(f"Closed for maintenance from {when(window.start)} to {when(window.end)}: {compress(window.hosts)}.")
    for line in window.notes or ["No running job or booking is in its way."]:
        note(line)
    print_json(window) if as_json else print(window.id)


def undrain(
    context: typer.Context,
    hosts: Hosts,
    stop_forgotten: Annotated[
        bool, typer.Option("--stop-forgotten", help="After a restore: do so by stopping what began after the backup.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Let these hosts take work again, also before their maintenance window is over."""
    changed = connect(context).undrain(*host_names(hosts), stop_forgotten=stop_forgotten)
    report(changed, HOST_COLUMNS, as_json=as_json, if_empty="No host changed.")
    if stop_forgotten and changed:
        note("Those tasks are being stopped. Each host takes work again once they are gone.")


def declare_dead(
    context: typer.Context,
    hosts: Hosts,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")] = False,
    as_json: Json = False,
) -> None:
    """Give up the tasks of unreachable hosts as lost.

    They run again elsewhere if they have retries left. Make sure that the host is really off: one that is only cut off
    still runs them. If it answers again, they are stopped there before it takes new work.

    Examples:
      workbench declare-dead gpu3
    """
    client, names = connect(context), host_names(hosts)
    if not yes and can_ask():
        tasks = counted(sum(len(host.lost) for host in client.declare_dead(*names, dry_run=True)), "task")
        warning = "A host that is only cut off still runs its tasks, so they could run twice."
        if not typer.confirm(f"{warning}\nDeclare {', '.join(names)} dead, and give up {tasks}?", err=True):
            raise typer.Exit(1)
    declared = client.declare_dead(*names)
    if as_json:
        print_json(declared)
        return
    for host in declared:
        note(f"{host.name} is declared dead. Tasks lost: {', '.join(host.lost) or 'none'}.")
