"""The commands that apply, change and list services."""

import shlex
from typing import Annotated

import msgspec
import typer

from workbench.cli import output
from workbench.cli.options import Json, complete_services, connect
from workbench.cli.registry import Command
from workbench.client.output.status_line import StatusLine
from workbench.formats.text.hostnames import compress
from workbench.formats.text.located_values import Node
from workbench.formats.text.sanitize import plain
from workbench.model.service import MOST_INSTANCES
from workbench.protocol import views

service = typer.Typer(
    help="Apply, scale, restart, roll back or remove a service.", add_completion=False, rich_markup_mode=None
)

Id = Annotated[str, typer.Argument(metavar="ID", autocompletion=complete_services)]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would start and stop, and change nothing.")]

SERVICE_COLUMNS: output.Columns[views.Service] = {
    "SERVICE": lambda row: row.id,
    "STATE": lambda row: row.state,
    "INSTANCES": lambda row: row.instances,
    "HEALTHY": lambda row: f"{row.healthy}/{row.desired}",
    "VERSION": lambda row: row.version,
    "RESTARTS": lambda row: row.restarts,
    "HOSTS": lambda row: compress(dict.fromkeys(task.host for task in row.tasks if task.host)) or None,
    "REASON": lambda row: row.reason or "",
}
REPLICA_COLUMNS: output.Columns[views.Replica] = {
    "HOST": lambda row: row.host,
    "TASK": lambda row: row.task,
    "STATE": lambda row: row.state.replace("_", " "),
    "VERSION": lambda row: "current" if row.is_current else "old",
    "PORTS": lambda row: ",".join(map(str, row.ports)) or None,
    "UP": lambda row: output.elapsed(row.started_at, None),
    "RETRY": lambda row: output.when(row.next_retry),
    "REASON": lambda row: row.reason or "",
}


def services(
    context: typer.Context,
    id: Annotated[str | None, typer.Argument(metavar="[ID]", autocompletion=complete_services)] = None,
    as_json: Json = False,
) -> None:
    """List services, or show one with its state on each host."""
    client = connect(context)
    if id is None:
        hint = "There are no services. `workbench service apply FILE` starts one."
        output.report(client.services(), SERVICE_COLUMNS, as_json=as_json, if_empty=hint)
    elif as_json:
        output.print_json(client.service(id))
    else:
        _print_service(client.service(id))


@service.command(cls=Command)
def apply(
    context: typer.Context,
    file: Annotated[str, typer.Argument(metavar="FILE")],
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Create or change a service from a Marathon app definition, in JSON or YAML.

    Applying the same file again changes nothing.

    Examples:
      workbench service apply monitor.yaml --dry-run
      workbench service apply web.json
    """
    with StatusLine() as status:
        change = connect(context).service_apply(file, dry_run=dry_run, progress=status.transfer("Capturing files"))
    _print_change(change, as_json)


@service.command(cls=Command)
def scale(
    context: typer.Context,
    id: Id,
    instances: Annotated[str, typer.Argument(metavar="N")],
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Set the number of instances. 0 stops them all and keeps the service."""
    count = Node(instances, "instances").integer(0, MOST_INSTANCES)
    _print_change(connect(context).service_scale(id, count, dry_run=dry_run), as_json)


@service.command(cls=Command)
def restart(context: typer.Context, id: Id, as_json: Json = False) -> None:
    """Replace every instance, as an upgrade would."""
    _print_outcome(connect(context).service_restart(id), "is restarting", as_json)


@service.command(cls=Command)
def rollback(context: typer.Context, id: Id, as_json: Json = False) -> None:
    """Go back to the version before."""
    _print_outcome(connect(context).service_rollback(id), "is going back to the version before", as_json)


@service.command(cls=Command)
def remove(context: typer.Context, id: Id, as_json: Json = False) -> None:
    """Stop every instance and forget the service."""
    _print_outcome(connect(context).service_remove(id), "is being removed", as_json)


def _print_outcome(changed: views.Service, what: str, as_json: bool) -> None:
    if as_json:
        output.print_json(changed)
    else:
        print(plain(f"{changed.id} {what}."))


def _print_change(change: views.ServiceChange, as_json: bool) -> None:
    for note in change.notes:
        output.note(note)
    if as_json:
        own = {} if change.service is None else msgspec.structs.asdict(change.service)
        output.print_json(own | msgspec.structs.asdict(change))
        return
    print(plain(f"{change.id} {'would be' if change.dry_run else 'is'} {change.change}."))
    verbs = ("Would start", "Would stop") if change.dry_run else ("Starting", "Stopping")
    for verb, hosts in zip(verbs, (change.starts, change.stops), strict=True):
        if hosts:
            where = "" if None in hosts else f" on {compress(dict.fromkeys(filter(None, hosts)))}"
            print(plain(f"{verb} {len(hosts):,} instance{'s' * (len(hosts) > 1)}{where}."))


def _print_service(found: views.Service) -> None:
    output.print_fields(
        {
            "Service": found.id,
            "State": found.state,
            "Reason": found.reason,
            "Instances": f"{found.instances} ({found.healthy} of {found.desired} healthy)",
            "Version": f"{found.version}, as job {found.job}",
            "Changed": output.when(found.changed_at),
            "Command": found.command if isinstance(found.command, str) else shlex.join(found.command),
            "User": found.user,
            "Role": found.role,
            "CPUs": output.amount(found.cpus),
            "Memory": output.size(found.mem_mb) or "no limit",
            "GPUs": output.amount(found.gpus or None),
            "Constraints": " ".join(found.constraints),
            "Labels": " ".join(f"{name}={value}" for name, value in found.labels.items()),
            "Restarts": found.restarts,
        }
    )
    if found.replicas:
        print()
        output.report(found.replicas, REPLICA_COLUMNS, as_json=False, if_empty="")
