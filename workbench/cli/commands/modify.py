"""The command that changes jobs in the queue."""

from typing import Annotated, Any

import typer

from workbench.cli import output
from workbench.cli.job_flags import given_flags, takes_change_flags
from workbench.cli.options import Json, complete_jobs, connect, target


@takes_change_flags
def modify(
    context: typer.Context,
    jobs: Annotated[list[str], typer.Argument(metavar="JOB...", autocompletion=complete_jobs)],
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Change waiting jobs, or a running job's time limit.

    Only what you give changes, and an empty value clears a field. The policy sees each change.

    Examples:
      workbench modify 12 --time 8h
      workbench modify 13 14 --partition long --mem 32G --host ''
    """
    changed = connect(context).modify(*map(target, jobs), **given_flags(flags))
    if as_json:
        output.print_json(changed)
    for job in changed:
        for note in job.notes:
            output.note(note)
        if not as_json:
            print(f"Job {job.id} was modified.")
