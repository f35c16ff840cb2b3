"""The commands that start, inspect and stop the controller."""

import time
from typing import Annotated

import typer

from workbench.cli import output
from workbench.cli.options import Json, TakeOver, can_ask, connect
from workbench.protocol import views

_CONNECTING_S = 10


def up(
    context: typer.Context,
    take_over: TakeOver = False,
    install: Annotated[bool, typer.Option("--install", help="Start it at boot, as a systemd user unit.")] = False,
    uninstall: Annotated[bool, typer.Option("--uninstall", help="Remove that unit. The controller goes on.")] = False,
    as_json: Json = False,
) -> None:
    """Start the controller, if it is not running.

    Any command that needs it does this too.
    """
    client = connect(context)
    found = client.up(take_over=take_over, install=install, uninstall=uninstall, note=output.note)
    if found.hosts_up < found.hosts:
        deadline = time.monotonic() + _CONNECTING_S
        while any(host.state == "connecting" for host in client.hosts()) and time.monotonic() < deadline:
            time.sleep(0.2)
        found = client.status()
    print_status(found, as_json)
    if found.hosts_up < found.hosts and not as_json:
        output.note("The controller keeps trying the hosts that are not up. `workbench hosts` shows how each stands.")


def status(context: typer.Context, as_json: Json = False) -> None:
    """Show the controller and the cluster's totals."""
    print_status(connect(context).status(), as_json)


def down(
    context: typer.Context,
    cancel: Annotated[bool, typer.Option("--cancel", help="Cancel all jobs and leases, and stop the runners.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    as_json: Json = False,
) -> None:
    """Stop the controller.

    Running tasks go on, and the next command picks them up again. Nothing new starts until then.
    """
    client = connect(context)
    if cancel and not yes and can_ask():
        found = client.status()
        question = (
            f"Cancel {found.tasks_running:,} running and {found.tasks_waiting:,} waiting tasks, and any reservations?"
        )
        if (found.tasks_running or found.tasks_waiting) and not typer.confirm(question, err=True):
            raise typer.Exit(1)
    stopped = client.down(cancel=cancel)
    if as_json:
        output.print_json({"stopped": stopped})
    elif not stopped:
        output.note("The controller is not running.")
    else:
        output.note(f"The controller is down. {'No task is left running' if cancel else 'Any running tasks go on'}.")


def print_status(found: views.Status, as_json: bool) -> None:
    if as_json:
        output.print_json(found)
        return
    output.print_fields(
        {
            "Cluster": found.cluster,
            "File": found.cluster_file or "none; this machine alone",
            "Controller": f"pid {found.pid}, version {found.version}, up {output.elapsed(found.started_at, None)}",
            "State": found.state_dir,
            "Socket": found.socket,
            "Hosts": f"{found.hosts_up} of {found.hosts} up" + f", {found.simulated} simulated" * bool(found.simulated),
            "CPUs": f"{output.amount(found.free.cpus)} of {output.amount(found.total.cpus)} free",
            "Memory": f"{output.size(found.free.mem_mb)} of {output.size(found.total.mem_mb)} free",
            "GPUs": f"{output.amount(found.free.gpus)} of {output.amount(found.total.gpus)} free"
            if found.total.gpus
            else None,
            "Tasks": f"{found.tasks_running:,} running, {found.tasks_waiting:,} waiting",
        }
    )
    for warning in found.warnings:
        output.note(f"Warning: {warning}")
