"""The commands for a shared lab's members."""

from typing import Annotated

import typer

from workbench.cli import output
from workbench.cli.commands.setup import print_findings
from workbench.cli.options import Json, can_ask, complete_hosts, connect, host_names
from workbench.cli.registry import Command
from workbench.formats.text.hostnames import compress
from workbench.model.errors import Refused
from workbench.protocol import views

members = typer.Typer(add_completion=False, rich_markup_mode=None)


def _hosts(member: views.Member, state: str) -> str | None:
    return compress([each.host for each in member.logins if each.state == state]) or None


COLUMNS: output.Columns[views.Member] = {
    "USER": lambda member: member.user,
    "STATUS": lambda member: member.status,
    "ROLES": lambda member: ",".join(member.roles),
    "JOBS": lambda member: member.jobs,
    "RESERVATIONS": lambda member: member.reservations,
    "SERVICES": lambda member: member.services,
    "LOGS IN TO": lambda member: _hosts(member, "ok"),
    "FAILS ON": lambda member: _hosts(member, "failed"),
    "NOT TRIED": lambda member: _hosts(member, "untried"),
}


@members.callback(invoke_without_command=True)
def show(
    context: typer.Context,
    check: Annotated[bool, typer.Option("--check", help="Try the logins now: yours, or an admin's for all.")] = False,
    as_json: Json = False,
) -> None:
    """List a shared lab's members, and where each can log in."""
    if context.invoked_subcommand is None:
        found = connect(context).members(check=check)
        output.report(found, COLUMNS, as_json=as_json, if_empty="The lab has no members.")
        if not check and not as_json and any(_hosts(each, "untried") for each in found):
            output.note("This is how the last logins went. --check tries them now.")


@members.command(cls=Command)
def enroll(
    context: typer.Context,
    hosts: Annotated[list[str] | None, typer.Argument(metavar="[HOST]...", autocompletion=complete_hosts)] = None,
    as_json: Json = False,
) -> None:
    """Let the controller run your jobs as you, on every host.

    It logs in with your own ssh, and adds the controller's key to your ~/.ssh/authorized_keys.
    """
    findings = connect(context).members_enroll(*host_names(hosts or []), note=output.note)
    if not findings:
        output.note("There is nothing to do: your jobs run under the lab's account.")
    if not print_findings(findings, as_json):
        raise typer.Exit(1)


@members.command(cls=Command)
def offboard(
    context: typer.Context,
    user: Annotated[str, typer.Argument(metavar="USER")],
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would end.")] = False,
    as_json: Json = False,
) -> None:
    """End a user's jobs, reservations, services and notices, after showing them."""
    client = connect(context)
    found = client.members_offboard(user, dry_run=True)
    rows = [["job", job.id, job.state, job.name] for job in found.jobs]
    rows += [["reservation", x.id, x.state, f"{x.name}, from {output.when(x.start)}"] for x in found.leases]
    rows += [["service", service.id, service.state, ""] for service in found.services]
    if not as_json:
        output.print_table(rows)
    for line in [*found.notes, *[f"{user} has no job, reservation or service."] * (not rows)]:
        output.note(line)
    if not dry_run:
        if rows and not yes:
            if not can_ask():
                raise Refused(f"Nothing was changed. To end all that {user} has, add --yes.")
            if not typer.confirm(f"End all that {user} has?", err=True):
                raise typer.Exit(1)
        found = client.members_offboard(user)
        output.note(f"{user} is offboarded. Their files on the hosts stay until `retention` clears them.")
    if as_json:
        output.print_json(found)
