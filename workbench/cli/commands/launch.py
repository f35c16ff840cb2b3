"""The command that starts a job on chosen hosts."""

from typing import Annotated

import typer

from workbench.cli import output
from workbench.cli.options import Job, Json, complete_hosts, connect, job_id


def launch(
    context: typer.Context,
    job: Job,
    on: Annotated[
        list[str], typer.Option("--on", metavar="HOST,...", help="Where to start it.", autocompletion=complete_hosts)
    ],
    as_json: Json = False,
) -> None:
    """Start a held or waiting job on chosen hosts now, or say why not.

    It goes ahead of the queue. An array starts one task on each host that has room.

    Examples:
      workbench launch 12 --on gpu3
      workbench launch 13 --on 'gpu[1-2],big'
    """
    launched = connect(context).launch(job_id(job), on=on)
    for note in launched.notes:
        output.note(note)
    if as_json:
        output.print_json(launched)
    else:
        print(f"Job {launched.id} was launched.")
