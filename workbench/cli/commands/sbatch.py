"""`sbatch`, which reads its command line as Slurm's does."""

import sys
from collections.abc import Callable
from functools import cache, partial

import typer

from workbench.cli import output
from workbench.cli.commands.submit import exit_status, print_dry_run
from workbench.cli.options import connect
from workbench.cli.registry import UnparsedCommand, unparsed_words
from workbench.client.client import Client
from workbench.client.output.status_line import StatusLine
from workbench.formats.slurm.sbatch_options import Option, read_options
from workbench.formats.slurm.script import decode_script
from workbench.formats.text.textfile import MAX_TEXT_BYTES
from workbench.model.errors import InputError
from workbench.protocol import views
from workbench.version import __version__


def sbatch(context: typer.Context) -> None:
    """Queue a Slurm batch script.

    It takes Slurm's options, on the command line, in SBATCH_* variables and in #SBATCH lines, and also --dry-run and
    --json. Without a script or --wrap, it reads the script from standard input.

    Examples:
      workbench sbatch train.sbatch --epochs 10
      workbench sbatch -J fit -t 2:00:00 -c 4 --mem 8G --gres gpu:1 -a 0-9 -o 'logs/%x-%a.out' fit.sh
      workbench sbatch --parsable -d afterok:12 --wrap 'python report.py'
    """
    options, words = read_options(unparsed_words(context))
    names = {option.name for option in options}
    if names & {"help", "usage", "version"}:
        print(f"workbench {__version__}" if "version" in names else context.get_help())
        return
    client = cache(partial(connect, context))
    job, switches = submit_script(client, options, words)
    for note in job.notes if "quiet" not in switches else ():
        output.note(note)
    if "json" in switches:
        output.print_json(job)
    elif job.id is None:
        print_dry_run(job)
    elif "parsable" in switches or "quiet" not in switches:
        print(job.id if "parsable" in switches else f"Submitted batch job {job.id}")
    if "wait" in switches and job.id is not None:
        sys.stdout.flush()
        raise typer.Exit(exit_status(client()._wait_for_batch(job)))


def submit_script(
    client: Callable[[], Client], options: list[Option], words: list[str]
) -> tuple[views.Job, frozenset[str]]:
    """Return the job, and the names of the options in force."""
    from workbench.client.staging.submission import prepare_batch

    text = None if words or any(option.name == "wrap" for option in options) else _standard_input()
    if words[:1] == ["/dev/stdin"]:  # It may be a socket or another user's pipe, which cannot be opened again.
        text = _standard_input()
    submission = prepare_batch(words[0] if words else None, words[1:], options, client()._cluster, text)
    with StatusLine() as status:
        job = client()._send(submission, "test-only" in submission.switches, status.transfer("Capturing files"))
    return job, submission.switches


def _standard_input() -> str:
    data = b"" if sys.stdin.isatty() else sys.stdin.buffer.read(MAX_TEXT_BYTES + 1)
    if not data:
        raise InputError("There is nothing to run. Give a script, pipe one in, or use --wrap 'COMMAND'.")
    if len(data) > MAX_TEXT_BYTES:
        raise InputError(f"The script on standard input is larger than {MAX_TEXT_BYTES // 2**20} MiB.")
    return decode_script(data, "standard input")


vars(sbatch).update(command_class=UnparsedCommand)
