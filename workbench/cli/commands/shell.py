"""The command that opens a terminal on a host."""

from typing import Annotated, Any

import typer

from workbench.cli.job_flags import given_flags, given_words, takes_shell_flags
from workbench.cli.options import connect

Patience = Annotated[
    str | None,
    typer.Option(
        metavar="DURATION", help="End the shell once its host has not heard from you this long. Default: 30s."
    ),
]


@takes_shell_flags
def shell(context: typer.Context, patience: Patience = None, **flags: Any) -> None:
    """Open a shell on a host, with resources of its own.

    It is a job, so it waits its turn. Leaving it frees what it took, and passes on its exit code.

    Examples:
      workbench shell --gpus 1 --time 2h
      workbench shell --in 14
      workbench shell --host gpu1 -- htop
    """
    raise typer.Exit(connect(context).shell(given_words(context), patience=patience, **given_flags(flags)))
