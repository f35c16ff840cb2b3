"""Slurm's commands. Each reads its own command line, as Slurm's does."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from workbench.cli import output
from workbench.cli.options import connect
from workbench.cli.registry import UnparsedCommand, unparsed_words
from workbench.client.client import Client
from workbench.model.errors import InputError, Refused, WorkbenchError
from workbench.slurm_commands.commands import execute
from workbench.slurm_commands.invocation import Invocation

if TYPE_CHECKING:
    from workbench.slurm_commands.allocation import Allocation

Own = Callable[[Callable[[], Client], Invocation, Sequence[str]], int]
_WAY = ("cluster", "connect", "remote_program", "ssh_options")


def slurm_commands(context: typer.Context, folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Put programs with the names of Slurm's commands in DIR, for the PATH.

    They are sbatch, srun, salloc, squeue, sacct, scancel, scontrol, sinfo and sacctmgr. With -c or --connect before the
    command, they keep to that cluster. No file that it did not write is replaced.

    Examples:
      workbench slurm-commands ~/.local/bin
      workbench --connect ada@head slurm-commands ~/lab/bin
    """
    from workbench.slurm_commands.programs import write_programs

    given = {name: context.find_root().params.get(name) for name in _WAY}
    if given["cluster"] and not os.environ.get("WORKBENCH_CONNECT"):
        given |= {"cluster": os.path.abspath(os.path.expanduser(given["cluster"])), "connect": ""}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in given.items() if value is not None]
    folder = folder.expanduser().absolute()
    paths = write_programs(folder, flags)
    print(*paths, sep="\n")
    if str(folder) not in os.get_exec_path():
        output.note(f'Put the folder on your PATH: export PATH="{folder}:$PATH"')


def _command(name: str, text: str, own: Own | None = None) -> Callable[[typer.Context], None]:
    def command(context: typer.Context) -> None:
        if name in ("srun", "salloc") and unparsed_words(context)[:1] in (["--help"], ["-h"]):
            print(context.get_help())
            return
        client = cache(partial(connect, context))

        def call(call: Any) -> Any:
            return client()._call(call)

        run = Invocation(name, call, os.environ, sys.stdout, sys.stderr)
        raise typer.Exit(execute(run, unparsed_words(context), own and partial(own, client)))

    command.__doc__ = text
    vars(command).update(command_class=UnparsedCommand)
    return command


def _sbatch(client: Callable[[], Client], run: Invocation, words: Sequence[str]) -> int:
    from workbench.cli.commands.sbatch import submit_script
    from workbench.cli.commands.submit import exit_status
    from workbench.formats.slurm.sbatch_options import read_options
    from workbench.slurm_commands import sbatch
    from workbench.slurm_commands.allocation import answer_at_once

    try:
        options, rest = read_options(words)
        answer_at_once(run, {option.name for option in options})
        job, switches = submit_script(client, options, rest)
    except (InputError, Refused) as error:
        raise sbatch.refusal(run, error) from None
    sbatch.announce(run, job, switches)
    return exit_status(client()._wait_for_batch(job)) if "wait" in switches and job.id is not None else 0


def _srun(client: Callable[[], Client], run: Invocation, words: Sequence[str]) -> int:
    from workbench.slurm_commands.allocation import Guest, read_srun

    asked = read_srun(run, words)
    return (
        client().shell(asked.command, job=asked.target) if isinstance(asked, Guest) else _allocate(client(), run, asked)
    )


def _salloc(client: Callable[[], Client], run: Invocation, words: Sequence[str]) -> int:
    from workbench.slurm_commands.allocation import read_salloc

    asked = read_salloc(run, words)
    return _allocate(client(), run, asked)


def _allocate(client: Client, run: Invocation, asked: "Allocation") -> int:
    from workbench.client.output.shell import Shell, await_running, read_patience
    from workbench.client.staging.submission import prepare_allocation
    from workbench.slurm_commands.sbatch import refusal

    try:
        with closing(prepare_allocation(asked, client._cluster)) as submission:
            job = client._send(submission, False, None)
    except (InputError, Refused) as error:
        raise refusal(run, error, "Unable to allocate resources") from None
    run.warn(*(f"{run.name}: {note}" for note in job.notes if "quiet" not in submission.switches))
    if asked.has_terminal:
        return Shell(client._connection, job, read_patience(None), is_new=True, has_command=bool(asked.command)).run()
    try:
        await_running(client._connection, f"{job.id}", lambda _: run.warn(f"salloc: Pending job allocation {job.id}"))
    except BaseException:
        with suppress(WorkbenchError):
            client.cancel(str(job.id))
        raise
    run.warn(f"salloc: Granted job allocation {job.id}")
    return 0


slurm_sbatch = _command("sbatch", "sbatch with Slurm's messages and exit statuses.", _sbatch)
srun = _command(
    "srun",
    """Run a step as a job of its own, or inside one with --jobid, as Slurm's does.

    It takes Slurm's options, and then the command.

    Examples:
      workbench srun -n 4 --mem 2G python ranks.py
      workbench srun --gres gpu:1 -t 60 --pty bash
      workbench srun --jobid 12 --overlap nvidia-smi
    """,
    _srun,
)
salloc = _command(
    "salloc",
    """Hold hosts for a shell or a command, in which srun starts steps.

    It takes Slurm's options, and then the command, if any.

    Examples:
      workbench salloc -N 2 -t 30
    """,
    _salloc,
)
squeue = _command("squeue", "List waiting and running jobs, as Slurm's does.")
sacct = _command("sacct", "List jobs with their ends and what they used, as Slurm's does.")
scancel = _command("scancel", "Cancel or signal jobs, as Slurm's does.")
scontrol = _command("scontrol", "Show, hold, release, requeue and update, as Slurm's does.")
sinfo = _command("sinfo", "List partitions and nodes, as Slurm's does.")
sacctmgr = _command("sacctmgr", "List users and their accounts, which are roles, as Slurm's does.")
