"""The commands that need nothing but calls, and the one place where their errors become Slurm's."""

from collections.abc import Callable, Sequence
from importlib import import_module

from workbench.model.errors import WorkbenchError
from workbench.slurm_commands.invocation import Failure, Invocation

Command = Callable[[Invocation, Sequence[str]], int]

OF_CALLS = ("sacct", "sacctmgr", "scancel", "scontrol", "sinfo", "squeue")


def execute(run: Invocation, words: Sequence[str], command: Command | None = None) -> int:
    """`command` is for those that are not in `OF_CALLS`."""
    command = command or getattr(import_module(f"workbench.slurm_commands.{run.name}"), run.name)
    try:
        return command(run, words)
    except Failure as failure:
        run.warn(*failure.args)
        return failure.status
    except WorkbenchError as error:
        run.warn(*(f"{run.name}: error: {line}" for line in str(error).splitlines()))
        return 1
