"""The commands that queue a job."""

from typing import Annotated, Any

import typer

from workbench.cli import output
from workbench.cli.job_flags import JobFile, job_arguments, takes_job_flags
from workbench.cli.options import Json, connect
from workbench.client.client import Client
from workbench.client.output.exit_status import exit_code
from workbench.client.output.status_line import StatusLine
from workbench.protocol import views

DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the job as it would be admitted, and submit nothing.")]


@takes_job_flags
def submit(
    context: typer.Context, file: JobFile = None, dry_run: DryRun = False, as_json: Json = False, **flags: Any
) -> None:
    """Queue a job and print its id.

    The words after -- reach the program exactly as given, with no shell. Flags override the job file.

    Examples:
      workbench submit --cpus 4 --mem 8G --time 2h -- python train.py --epochs 10
      workbench submit --array 0-99%8 -- sh -c 'python fit.py --seed $WORKBENCH_TASK_INDEX'
      workbench submit sweep.yaml --after 12
    """
    arguments = job_arguments(context, file, flags)
    print_submitted(_submit(connect(context), arguments, dry_run), dry_run, as_json)


def print_submitted(job: views.Job, dry_run: bool, as_json: bool) -> None:
    for note in job.notes:
        output.note(note)
    if as_json:
        output.print_json(job)
    elif dry_run:
        print_dry_run(job)
    else:
        if job.lease_kind in ("reservation", "deadline") and job.expected_start is not None:
            output.note(f"Booked for {output.when(job.expected_start)}, as lease {job.lease}.")
        output.note(f"Starts in {job.starts_in.rstrip('.')}.")
        print(job.id)


@takes_job_flags
def run(context: typer.Context, file: JobFile = None, dry_run: DryRun = False, **flags: Any) -> None:
    """Run a job, show its output and pass on its exit code.

    Ctrl-C cancels the job. What --collect names is copied into this folder at the end.

    Examples:
      workbench run -- python train.py
      workbench run --host gpu1 --setup 'conda activate ml' --collect 'out/*' -- python train.py
    """
    from workbench.client.output.follow import follow_job

    arguments = job_arguments(context, file, flags)
    client = connect(context)
    job = _submit(client, arguments, dry_run)
    if dry_run:
        for note in job.notes:
            output.note(note)
        print_dry_run(job)
        return
    raise typer.Exit(exit_status(follow_job(client, job)))


def exit_status(ended: views.Job) -> int:
    """The job's own exit code. A job that did not succeed is also reported."""
    if ended.state == "succeeded":
        return 0
    output.note(output.outcome(ended))
    return exit_code(ended)


def _submit(client: Client, arguments: dict[str, Any], dry_run: bool) -> views.Job:
    with StatusLine() as status:
        return client.submit(**arguments, dry_run=dry_run, progress=status.transfer("Capturing files"))


def print_dry_run(job: views.Job) -> None:
    from workbench.cli.commands.details import print_job

    print_job(job, [])
