"""The command that opens a terminal on a host."""

from typing import Annotated, Any

import typer

from workbench.cli.job_flags import given_flags, given_words, takes_shell_flags
from workbench.cli.options import complete_jobs, connect

Patience = Annotated[
    str | None,
    typer.Option(
        metavar="DURATION", help="End the shell once its host has not heard from you this long. Default: 30s."
    ),
]


Keep = Annotated[bool, typer.Option("--keep", help="Let it outlive this terminal. `workbench attach` goes back to it.")]
Inside = Annotated[
    str | None,
    typer.Option(
        metavar="JOB[.INDEX]",
        help="Open it inside this running task, and take no resources.",
        autocompletion=complete_jobs,
    ),
]


@takes_shell_flags
def shell(
    context: typer.Context, keep: Keep = False, job: Inside = None, patience: Patience = None, **flags: Any
) -> None:
    """Open a shell on a host, with resources of its own or inside a running job.

    It is a job, so it waits its turn. Leaving it frees what it took, and passes on its exit code.

    Examples:
      workbench shell --gpus 1 --time 2h
      workbench shell --gpus 1 --time 8h --keep
      workbench shell --job 23 -- nvidia-smi
      workbench shell --in 14
      workbench shell --host gpu1 -- htop
    """
    words = given_words(context)
    raise typer.Exit(connect(context).shell(words, keep=keep, job=job, patience=patience, **given_flags(flags)))
