"""The commands that take hosts out of use and put them back."""

from typing import Annotated

import typer

from workbench.cli.lists import HOST_COLUMNS
from workbench.cli.options import Hosts, Json, connect, host_names
from workbench.cli.output import report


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
