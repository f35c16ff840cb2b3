"""The commands that lead into a running job."""

from pathlib import Path
from typing import Annotated

import typer

from workbench.cli import output
from workbench.cli.options import Job, complete_jobs, connect, job_id


def attach(context: typer.Context, job: Job) -> None:
    """Go back to a kept shell, or follow a job as `run` does.

    Ctrl-\\ detaches from a shell, and Ctrl-C from any other job. The job goes on.

    Examples:
      workbench attach 23
    """
    raise typer.Exit(connect(context).attach(job_id(job)))


def forward(
    context: typer.Context,
    job: Annotated[str, typer.Argument(metavar="JOB[.INDEX]|SERVICE", autocompletion=complete_jobs)],
    port: Annotated[str | None, typer.Argument(metavar="[[LOCAL:]PORT]")] = None,
    timeout: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Give up if the job does not listen within this long.")
    ] = None,
) -> None:
    """Forward a loopback port here to a task, and print its URL.

    It waits for the task to listen, and goes on until Ctrl-C or the job's end. Without a port, it takes the job's
    first --port, or the service's first port.

    Examples:
      workbench forward 23 8888
      workbench forward 23.4 16006:6006
      workbench forward /web
    """
    with connect(context).forward(job, port, timeout=timeout, note=output.note) as opened:
        output.note(f"Forwarding to port {opened.remote_port} of task {opened.task} on {opened.host}. Ctrl-C ends it.")
        print(opened.url, flush=True)
        output.note(opened.wait() or "")


def ssh_config(context: typer.Context) -> None:
    """Print ssh_config lines after which `ssh JOB.workbench` lands inside that job.

    Then rsync, scp and editors that work over SSH do too.

    Examples:
      workbench ssh-config >> ~/.ssh/config
      ssh 23.workbench
    """
    print(connect(context).ssh_config(), end="")


def ssh_proxy(
    context: typer.Context,
    name: str,
    account: str,
    keys: Annotated[str, typer.Option()],
    check: Annotated[bool, typer.Option("--check", help="Only say by the status whether it runs as ACCOUNT.")] = False,
) -> None:
    """Join standard input and output to an SSH server inside a job, for the lines of `ssh-config`."""
    raise typer.Exit(connect(context)._ssh_proxy(name, account, Path(keys), check=check))
