"""The command that runs something on every host."""

from typing import Annotated

import typer

from workbench.cli import output
from workbench.cli.options import Json, complete_hosts, connect, host_names
from workbench.cli.registry import Command
from workbench.formats.text.hostnames import compress

HostList = Annotated[
    list[str] | None,
    typer.Option(
        "--hosts", "--host", metavar="HOSTS", help="Only these, such as 'gpu[1-2],big'.", autocompletion=complete_hosts
    ),
]


class _ExecCommand(Command):
    allow_interspersed_args = False  # What follows the program's name is the program's.


def exec(
    context: typer.Context,
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    hosts: HostList = None,
    time: Annotated[str | None, typer.Option("--time", metavar="DURATION", help="Stop it after this long.")] = None,
    as_json: Json = False,
) -> None:
    """Run a command on every host, at once.

    It takes no resources, so it runs on full and drained hosts too. The exit status is 1 unless it succeeded on all.

    Examples:
      workbench exec -- df -h /scratch
      workbench exec --hosts 'gpu[1-4]' -- sh -c 'nvidia-smi -L | wc -l'
    """
    results = connect(context).exec(command, hosts=host_names(hosts or []), time=time, echo=not as_json)
    if as_json:
        output.print_json(results)
    faults: dict[str, list[str]] = {}
    for result in results:
        if result.state != "succeeded":
            faults.setdefault(f"{result.state.replace('_', ' ')}: {result.reason}", []).append(result.host)
    for fault, names in faults.items():
        output.note(f"{compress(names)} {fault}")
    raise typer.Exit(1 if faults else 0)


vars(exec).update(command_class=_ExecCommand)
