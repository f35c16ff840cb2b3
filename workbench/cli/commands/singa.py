"""`singa`, which has the flags and exit status of SINGA's Mesos launcher."""

from datetime import datetime
from typing import Annotated, Any

import msgspec
import typer

from workbench.cli import output
from workbench.cli.commands.submit import DryRun, exit_status, print_dry_run
from workbench.cli.job_flags import given_flags, with_options
from workbench.cli.options import connect
from workbench.cli.registry import Command, unknown_flag
from workbench.client.output.status_line import StatusLine
from workbench.formats.job.options import SINGA_OPTIONS
from workbench.formats.text.located_values import suggest
from workbench.formats.text.sanitize import quoted
from workbench.model.errors import InputError, WorkbenchError


class _LauncherCommand(Command):
    """Every failure exits 1, bad usage too."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words = list(args)
        try:
            return super().parse_args(ctx, args)
        except typer.TyperException as error:
            message = error.format_message()
            if (flag := unknown_flag(error)) and not flag.startswith("--"):
                # The parser takes an unknown word with one dash for a run of letters.
                known = [name for each in self.get_params(ctx) for name in each.opts if name.startswith("-")]
                typed = (word.partition("=")[0] for word in words if word.startswith("-") and not word[1:].isdigit())
                word = next((word for word in typed if word not in known), flag)
                message = f"There is no flag {quoted(word)}. {suggest(word, known)}"
            usage = f"Usage: {ctx.command_path} JOB.conf [-scheduler_conf FILE] [-singa_conf FILE] [OPTIONS]"
            raise WorkbenchError(f"{message}\n{usage}") from None

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise WorkbenchError(str(error)) from None


def _file_option(name: str, help: str) -> Any:
    return typer.Option(f"-{name}", f"--{name.replace('_', '-')}", metavar="FILE", help=help)


def singa(
    context: typer.Context,
    job_conf: Annotated[str, typer.Argument(metavar="JOB.conf")],
    scheduler_conf: Annotated[
        str | None, _file_option("scheduler_conf", "Names the HDFS namenode. Default: ./scheduler.conf, if it exists.")
    ] = None,
    singa_conf: Annotated[
        str | None, _file_option("singa_conf", "Names ZooKeeper. Default: the one on HDFS, else the last one given.")
    ] = None,
    program: Annotated[str, typer.Option("--program", metavar="PATH", help="Run this in place of `singa`.")] = "singa",
    dry_run: DryRun = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the dry run as JSON.")] = False,
    **flags: Any,
) -> None:
    """Run an Apache SINGA job, as its Mesos launcher did.

    It starts as many processes as the `cluster` block needs, shows their output, and exits 0 if all succeed and 1 if
    not. Ctrl-C cancels the job.

    Examples:
      workbench singa job.conf -singa_conf singa.conf
      workbench singa examples/cifar10/job.conf --stage examples/cifar10 --pack --time 2h
      workbench singa job.conf --dry-run --json
    """
    from workbench.client.output.follow import follow_job
    from workbench.client.singa.launch import SingaLaunch

    if as_json and not dry_run:
        raise InputError("--json goes with --dry-run. For a job that ran, use `workbench show JOB --json`.")
    client = connect(context)
    launch = SingaLaunch(client._cluster, job_conf, scheduler_conf, singa_conf, program, given_flags(flags))
    with StatusLine() as status:
        job = launch.submit(client, dry_run, status.transfer("Capturing files"))
    if not dry_run:
        raise typer.Exit(min(exit_status(follow_job(client, job)), 1))
    for note in job.notes:
        output.note(note)
    if as_json:
        fields = msgspec.to_builtins(job, builtin_types=(datetime,))
        output.print_json(fields | {"name": launch.conf.name, **launch.conf.figures._asdict(), "job": job})
    else:
        print_dry_run(job)


vars(singa).update(command_class=_LauncherCommand)
with_options(singa, SINGA_OPTIONS)
