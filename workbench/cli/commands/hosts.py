"""The commands that take hosts out of use and put them back."""

from typing import Annotated

import typer

from workbench.cli.commands.lists import HOST_COLUMNS
from workbench.cli.options import Hosts, Json, can_ask, connect, host_names
from workbench.cli.output import note, print_json, report
from workbench.model.wording import counted


def drain(
    context: typer.Context,
    hosts: Hosts,
    reason: Annotated[str | None, typer.Option("--reason", metavar="TEXT", help="Shown beside the host.")] = None,
    as_json: Json = False,
) -> None:
    """Start nothing new on these hosts.

    What runs there goes on.

    Examples:
      workbench drain 'gpu[1-2]' --reason 'new driver'
    """
    changed = connect(context).drain(*host_names(hosts), reason=reason)
    report(changed, HOST_COLUMNS, as_json=as_json, if_empty="No host changed.")


def undrain(context: typer.Context, hosts: Hosts, as_json: Json = False) -> None:
    """Let these hosts take work again."""
    report(connect(context).undrain(*host_names(hosts)), HOST_COLUMNS, as_json=as_json, if_empty="No host changed.")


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
