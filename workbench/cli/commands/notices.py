"""The commands with which a user chooses their notices."""

from typing import Annotated

import typer

from workbench.cli import output
from workbench.cli.options import Json, connect
from workbench.cli.registry import Command
from workbench.protocol import views

notices = typer.Typer(add_completion=False, rich_markup_mode=None)


@notices.callback(invoke_without_command=True)
def show(context: typer.Context, as_json: Json = False) -> None:
    """Show or choose where your notices go, and for which events."""
    if context.invoked_subcommand is None:
        _print(connect(context).notices(), as_json)


@notices.command("set", cls=Command)
def choose(
    context: typer.Context,
    to: Annotated[str | None, typer.Argument(metavar="[ADDRESS]")] = None,
    events: Annotated[
        list[str] | None, typer.Option("--events", metavar="EVENTS", help="Default: your jobs' ends, and all warnings.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Choose a mail address or an Apprise URL, and the events to hear of.

    Examples:
      workbench notices set ada@example.org
      workbench notices set --events 'job.failed,gpu.idle,maintenance.*'
    """
    _print(connect(context).notices_set(to, events=events or ()), as_json)


@notices.command(cls=Command)
def off(context: typer.Context, as_json: Json = False) -> None:
    """Get no notices, but for batch jobs that ask for mail."""
    _print(connect(context).notices_off(), as_json)


@notices.command(cls=Command)
def test(
    context: typer.Context,
    lab: Annotated[bool, typer.Option("--lab", help="To the cluster file's addresses, in place of yours.")] = False,
    as_json: Json = False,
) -> None:
    """Send a notice now, and say how that went."""
    findings = connect(context).notices_test(lab=lab)
    output.print_json(findings) if as_json else output.print_table([each.level, each.message] for each in findings)
    if any(each.level == "error" for each in findings):
        raise typer.Exit(1)


def _print(found: views.Notices, as_json: bool) -> None:
    if as_json:
        output.print_json(found)
        return
    urls = ["any Apprise URL" if each == "*" else f"{each}..." for each in found.schemes]
    output.print_fields(
        {
            "To": found.to or "nowhere; `workbench notices set ADDRESS` chooses",
            "Events": ", ".join(found.events),
            "Waiting": found.waiting or None,
            "Problem": found.problem,
            "Open to you": ", ".join([*(f"NAME@{each}" for each in found.domains), *urls]) or "nothing; ask an admin",
        }
    )
