"""The command that makes a new job from an old one."""

from typing import Annotated, Any

import typer

from workbench.cli.commands.submit import DryRun, print_submitted
from workbench.cli.job_flags import WordsCommand, given_flags, given_words, takes_job_flags
from workbench.cli.options import Job, Json, connect, job_id
from workbench.client.output.status_line import StatusLine


class RerunCommand(WordsCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", "JOB", "[-- COMMAND...]"]


@takes_job_flags
def rerun(
    context: typer.Context,
    job: Job,
    failed: Annotated[bool, typer.Option("--failed", help="Only the tasks that did not succeed.")] = False,
    restage: Annotated[bool, typer.Option("--restage", help="Take today's files, not the old job's.")] = False,
    dry_run: DryRun = False,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Queue a new job with an old one's request and files, and print its id.

    Flags, and a command after --, replace the old ones. An empty value clears one, as in --after ''.

    Examples:
      workbench rerun 12 --failed --mem 16G
      workbench rerun 12 --failed --restage
    """
    with StatusLine() as status:
        new = connect(context).rerun(
            job_id(job),
            given_words(context),
            failed=failed,
            restage=restage,
            dry_run=dry_run,
            progress=status.transfer("Capturing files"),
            **given_flags(flags),
        )
    print_submitted(new, dry_run, as_json)


vars(rerun).update(command_class=RerunCommand)
